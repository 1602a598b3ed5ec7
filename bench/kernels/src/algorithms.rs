//! The cost model against the clock: each pass runs by the algorithms that are estimated to be best.

use faltung_core::Result;
use faltung_cpu::Cpu;

use crate::layers::{Case, Layer, fastest};
use crate::summary;

/// Candidates beyond this many, or estimated at over this multiple of the best, are not timed.
const MOST: usize = 5;
const HOPELESS: f64 = 2.5;

pub fn report(cpu: Cpu, layers: &[Layer]) -> Result<()> {
    let mut losses = Vec::new();
    for (layer, pass) in layers.iter().flat_map(|layer| layer.passes.map(|pass| (layer, pass))) {
        let case = Case::new(layer.geometry, pass, false)?;
        let mut candidates = cpu.conv_algorithms(&case.call(), &case.layout);
        candidates.sort_by(|a, b| a.1.total_cmp(&b.1));
        let best = candidates[0].1;
        candidates.truncate(MOST);
        candidates.retain(|(_, cycles)| *cycles <= HOPELESS * best);
        let run = |own: usize| cpu.conv_by(&case.call(), &case.layout, Some(candidates[own].0));
        let seconds = fastest(candidates.len(), |own| run(own).map(drop))?;
        let loss = seconds[0] / seconds.iter().copied().fold(f64::INFINITY, f64::min);
        println!("{}, {pass:?}: the choice takes {loss:.2}x the fastest", layer.name);
        for ((algorithm, cycles), seconds) in candidates.iter().zip(seconds) {
            let (micros, rate) = (seconds * 1e6, cycles / seconds / 1e9);
            println!("{micros:10.0} µs {rate:6.2} estimated cycles/ns  {algorithm:?}");
        }
        losses.push(loss);
    }
    println!("the choice against the fastest: {}", summary(&losses));
    Ok(())
}
