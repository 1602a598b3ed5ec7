//! The CPU back end of faltung: vector kernels, threads and memory.
//!
//! Programs use the `faltung` crate. This one offers [`Cpu`], a
//! [`Backend`](faltung_core::Backend) that has every kernel.
//!
//! Each entry point asserts that its arrays lie inside their buffers and have the shapes that the
//! call implies. Past that point, kernels work on raw addresses.

mod address;
mod backend;
mod conv;
mod copy;
mod cpu;
mod fft;
mod fork;
mod index;
mod map;
mod math;
mod matmul;
mod memory;
mod number;
mod peak;
mod pool;
mod random;
mod reduce;
mod simd;
mod stream;
mod threads;
mod tile;
mod walk;

pub use cpu::Cpu;
pub use random::Distribution;

pub(crate) fn tune(name: &'static str, default: usize) -> usize {
    static VARS: std::sync::LazyLock<Vec<(String, usize)>> = std::sync::LazyLock::new(|| {
        std::env::vars()
            .filter_map(|(k, v)| Some((k.strip_prefix("T_")?.to_string(), v.parse().ok()?)))
            .collect()
    });
    VARS.iter().find(|v| v.0 == name).map_or(default, |v| v.1)
}
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
