//! `w[input, tap] = Σ x[input, position + tap] y[position]`, lane by lane.

use std::ops::Range;

use faltung_core::{Axis, Result};

use super::Packing;
use super::strip::Operands;
use super::sweep::Sweeper;
use crate::Cpu;
use crate::address::Address;
use crate::conv::blocks::Blocks;
use crate::conv::partial::{self, Summand};
use crate::conv::problem::Problem;
use crate::conv::window::Region;
use crate::copy::copy_strided;
use crate::finish::Finish;
use crate::memory::Scratch;
use crate::simd::Float;
use crate::threads::share;

/// Computes `w`.
///
/// # Safety
/// `x` and `y` are readable, and `w` is writable.
pub(in crate::conv) unsafe fn weight_grad<T: Float>(cpu: Cpu, problem: &Problem) -> Result<()> {
    let packing = Packing::new(cpu.isa.lanes::<T>(), problem).expect("a group fits a vector");
    let chunks = packing.chunks(problem);
    let parts = partial::parts(cpu, chunks);
    let blocks = packing
        .blocks::<T>(cpu, problem.extent(), problem, parts)
        .balanced(cpu.with_threads(parts), 1);
    // SAFETY: the caller's promise.
    unsafe {
        partial::sum_units::<T>(
            cpu,
            &Job { cpu, problem, packing, chunks, blocks },
            chunks,
            blocks.count(),
        )
    }
}

/// A unit is a chunk of vectors. Its sums are laid out like their packed weights.
struct Job<'a> {
    cpu: Cpu,
    problem: &'a Problem,
    packing: Packing,
    chunks: usize,
    blocks: Blocks,
}

impl Job<'_> {
    fn vectors(&self, unit: usize) -> Range<usize> {
        share(self.packing.vectors, self.chunks, unit)
    }
}

impl<T: Float> Summand<T> for Job<'_> {
    type Worker = (Sweeper<T>, Scratch<T>);

    fn worker(&self) -> Result<Self::Worker> {
        Ok((Sweeper::new(self.problem, &self.packing)?, Scratch::new(0)?))
    }

    fn len(&self, unit: usize) -> usize {
        self.vectors(unit).len() * self.packing.weights_len(self.problem)
    }

    unsafe fn sum(
        &self,
        (sweeper, staged): &mut Self::Worker,
        unit: usize,
        blocks: Range<usize>,
        sums: *mut T,
    ) -> Result<()> {
        let Job { cpu, problem, ref packing, .. } = *self;
        let (vectors, len) = (self.vectors(unit), Summand::<T>::len(self, unit));
        let (axes, terms) = (&problem.extent().map(Axis::pointwise), Scratch::<T>::new(len)?);
        // SAFETY: the caller's promise, and the scratch has room for the unit.
        unsafe {
            sums.write_bytes(0, len);
            for block in blocks.map(|index| self.blocks.get(index)) {
                let region = Region {
                    image: &problem.y,
                    axes,
                    block: &block,
                    channels: packing.channels(problem, &vectors, problem.outputs),
                };
                let y = region.open_adjacent(cpu, staged)?;
                // Each block starts its own sums, which keeps the rounding of long ones small.
                terms.start().write_bytes(0, len);
                let operands = Operands {
                    y: y.start.cast_mut(),
                    y_strides: y.position_strides,
                    w: terms.start(),
                    w_len: packing.weights_len(problem),
                    bias: None,
                    finish: Finish::NOTHING,
                };
                sweeper.sweep::<true>(cpu, problem, packing, &block, &vectors, operands)?;
                partial::add(cpu, sums, terms.start(), 0..len);
            }
        }
        Ok(())
    }

    unsafe fn finish(&self, _: &mut Self::Worker, unit: usize, sums: *mut T) -> Result<()> {
        for (index, vector) in self.vectors(unit).enumerate() {
            let (to, dims) = self.packing.weights(self.problem, vector);
            let from =
                Address::new(sums.wrapping_add(index * self.packing.weights_len(self.problem)));
            // SAFETY: the vector's weights are this unit's own.
            unsafe {
                copy_strided(
                    self.cpu.isa,
                    to,
                    from,
                    dims.map(|(size, packed, own)| (size, own, packed)),
                )
            };
        }
        Ok(())
    }
}
