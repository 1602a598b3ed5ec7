//! The work that splitting adds: each 2D layer is planned for many threads, and all its tasks run on
//! one. That time is divided by the time of the plan for one thread.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use faltung_core::{Backend, ConvGeometry, Result};
use faltung_cpu::Cpu;

use crate::layers::{Case, Layer, fastest};
use crate::summary;

/// A plan may leave threads idle if each would have less than this many seconds of work.
const LITTLE_WORK: f64 = 20e-6;

/// The name, the batch size, the number of passes, and whether packed weights are kept.
const SETTINGS: [(&str, usize, usize, bool); 3] = [
    ("batch 1, inference", 1, 1, true),
    ("batch 1, forward in training", 1, 1, false),
    ("batch 8, three passes", 8, 3, false),
];

thread_local! {
    /// For each number of threads, the seconds of the parallel regions that asked for so many.
    static REGIONS: RefCell<HashMap<usize, Duration>> = RefCell::default();
}

fn on_one_thread(threads: usize, work: &(dyn Fn(usize) + Sync)) {
    let start = Instant::now();
    work(0);
    REGIONS.with_borrow_mut(|regions| *regions.entry(threads).or_default() += start.elapsed());
}

pub fn report(cpu: Cpu, layers: &[Layer]) -> Result<()> {
    let (cpus, threads) =
        ([cpu.with_threads(1), cpu.with_pool(on_one_thread)], cpu.threads() as f64);
    for (title, batch, passes, is_cached) in SETTINGS {
        println!("\n{title}, for {threads} threads: µs on one, ratio, and each pass's plan");
        let mut ratios = Vec::new();
        for layer in layers.iter().filter(|layer| layer.geometry.rank == 2) {
            let (mut whole, mut split, mut plans) = (0.0, 0.0, String::new());
            for &pass in &layer.passes[..passes] {
                let mut geometry: ConvGeometry = layer.geometry;
                geometry.batch = batch;
                let case = Case::new(geometry, pass, is_cached)?;
                REGIONS.take();
                let seconds =
                    fastest(2, |own| cpus[own].conv(&case.call(), &case.layout).map(drop))?;
                // A plan counts with the threads of the regions in which it spends most time.
                let longest = REGIONS.take().into_iter().max_by_key(|region| region.1);
                let used = longest.map_or(1.0, |(threads, _)| threads as f64);
                let idleness =
                    if seconds[0] / threads < LITTLE_WORK { 1.0 } else { threads / used };
                (whole, split) = (whole + seconds[0], split + seconds[1] * idleness);
                let name = cpus[1].conv_algorithm(&case.call(), &case.layout);
                plans += &format!("  {name} on {used:.0}: {:.2}x", seconds[1] / seconds[0]);
            }
            println!("{:18}{:8.0}{:7.2}x{plans}", layer.name, whole * 1e6, split / whole);
            ratios.push(split / whole);
        }
        println!("{title}: {}", summary(&ratios));
    }
    Ok(())
}
