//! Benchmarks of the CPU's planner. `docs/kernels.md` explains their output.
//!
//! ```text
//! cargo run --release -p bench-kernels -- splitting [THREADS [LAYER..]]
//! cargo run --release -p bench-kernels -- algorithms [THREADS [LAYER..]]
//! ```

mod algorithms;
mod layers;
mod splitting;

use std::error::Error;

use faltung_cpu::Cpu;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let threads = arguments.get(1).map(|threads| threads.parse()).transpose()?;
    let (cpu, mut layers) = (Cpu::detect()?, layers::all());
    if let [_, _, names @ ..] = &arguments[..]
        && !names.is_empty()
    {
        layers.retain(|layer| names.iter().any(|name| name == layer.name));
    }
    println!("{}, {}", cpu.model(), cpu.isa());
    match arguments.first().map(String::as_str) {
        _ if layers.is_empty() => return Err("layers.csv has no layer of that name".into()),
        Some("splitting") => splitting::report(cpu.with_threads(threads.unwrap_or(64)), &layers)?,
        Some("algorithms") => algorithms::report(cpu.with_threads(threads.unwrap_or(1)), &layers)?,
        _ => return Err("the first argument must be splitting or algorithms".into()),
    }
    Ok(())
}

/// The geometric mean, the median and the largest of some ratios.
fn summary(ratios: &[f64]) -> String {
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    let (mut sorted, count) = (ratios.to_vec(), ratios.len());
    sorted.sort_by(f64::total_cmp);
    let median = sorted[(count - 1) / 2].midpoint(sorted[count / 2]);
    format!("mean {mean:.3}x, median {median:.2}x, worst {:.2}x", sorted[count - 1])
}
