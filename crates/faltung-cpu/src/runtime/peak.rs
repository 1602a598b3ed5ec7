//! What the processor is, and the most arithmetic that it can do.

use std::hint::black_box;
use std::time::{Duration, Instant};

use faltung_core::{DType, Result};

use super::{Cpu, topology};
use crate::simd::{Simd, Vector, vectorize};

/// Enough independent sums to keep all multipliers busy, yet few enough for 16 registers.
const SUMS: usize = 12;
const ROUNDS: usize = 100_000;

impl Cpu {
    /// The processor's own name for itself, or else that of its architecture.
    pub fn model(self) -> String {
        topology::model()
    }

    /// The bytes of one core's L2 cache, as the kernels take it to be.
    pub fn cache_bytes(self) -> usize {
        self.cache
    }

    /// Measures the `f32` operations in a second on all threads, with every operand in a register.
    pub fn measure_peak(self) -> Result<f64> {
        let tasks = 8 * self.threads;
        let end = Instant::now() + Duration::from_millis(200);
        let mut best = Duration::MAX;
        while Instant::now() < end {
            let start = Instant::now();
            self.run(tasks, &|tasks| {
                tasks.for_each(|_| vectorize!(self.isa, |simd| multiply_and_add(simd)));
                Ok(())
            })?;
            best = best.min(start.elapsed());
        }
        let per_task = 2.0 * (SUMS * ROUNDS * self.isa.lanes(DType::F32)) as f64;
        Ok(per_task * tasks as f64 / best.as_secs_f64())
    }
}

#[inline(always)]
fn multiply_and_add<S: Simd>(simd: S) {
    let half = Vector::splat(simd, black_box(0.5f32));
    let mut sums = black_box([half; SUMS]);
    for _ in 0..ROUNDS {
        for sum in &mut sums {
            *sum = sum.mul_add(half, half);
        }
    }
    black_box(sums.map(|sum| sum));
}
