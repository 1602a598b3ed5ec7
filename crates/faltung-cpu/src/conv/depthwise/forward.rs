//! `y[position] = Σ x[input, position + tap] w[input, tap]`, lane by lane.

use std::sync::Arc;

use faltung_core::{DType, Result};
use smallvec::SmallVec;

use super::LaneLayout;
use super::microkernel::Operands;
use super::sweep::Sweeper;
use crate::conv::plan::{Context, Step};
use crate::conv::problem::Problem;
use crate::conv::rounding::Doubt;
use crate::gemm::{Format, Key, Packed};
use crate::runtime::memory::{PackedCache, Scratch};
use crate::runtime::{Cpu, Work, share};
use crate::view::blocks::Blocks;
use crate::view::copy::GRAIN;

pub(in crate::conv) struct Forward {
    cpu: Cpu,
    dtype: DType,
    /// Problems with the same channels, none larger than the first. A task computes the same block
    /// of each.
    problems: SmallVec<[Problem; 1]>,
    layout: LaneLayout,
    /// The distance between the packed weights of two vectors, which are `[problem][vector]`.
    pitch: usize,
    blocks: Blocks,
    slices: usize,
}

impl Forward {
    pub fn new(cpu: Cpu, dtype: DType, work: Work, problems: SmallVec<[Problem; 1]>) -> Forward {
        let widest = problems.iter().max_by_key(|own| own.taps()).expect("there is a problem");
        let layout = LaneLayout::new(cpu.isa.lanes(dtype), widest).expect("a group fits a vector");
        let blocks = layout.blocks(cpu, dtype, problems[0].extent(), widest);
        let split = work.blocked([blocks.count(), layout.slices(widest), 1]).split(cpu);
        let blocks = blocks.refined(split.counts[0], &widest.axes);
        let pitch = layout.packed_len(widest);
        Forward { cpu: split.cpu, dtype, problems, layout, pitch, blocks, slices: split.counts[1] }
    }

    /// # Safety
    /// The weights are readable.
    unsafe fn pack(&self, cache: Option<&PackedCache>) -> Result<Arc<Packed>> {
        let Forward { cpu, dtype, ref problems, layout, pitch, .. } = *self;
        let key = || Key {
            weights: problems.iter().map(Problem::all_weights).collect(),
            format: Format::Depthwise,
            lanes: layout.lanes,
        };
        let count = problems.len() * layout.vectors;
        Packed::get(cache.map(|cache| (cache, key())), dtype, count * pitch, &|packed| {
            // SAFETY: the caller's promise, and each index has its own part of the scratch.
            cpu.split(count, GRAIN / pitch.max(1), &|indices| unsafe {
                packed.add(indices.start * pitch).clear(indices.len() * pitch);
                for index in indices {
                    let problem = &problems[index / layout.vectors];
                    let to = layout.packed(problem, packed.add(index * pitch));
                    layout.weights(problem, index % layout.vectors).copy_to(cpu.isa, to);
                }
                Ok(())
            })?;
            Ok(false)
        })
    }
}

impl Step for Forward {
    unsafe fn run(&self, Context { epilogue, cache }: Context) -> Result<Doubt> {
        let Forward { cpu, dtype, layout, pitch: w_pitch, slices, .. } = *self;
        // SAFETY: the caller's promise.
        let packed = unsafe { self.pack(cache)? };
        cpu.run(self.blocks.count() * slices, &|tasks| {
            let mut sweeper = Sweeper::new(cpu, dtype, &self.problems[0], layout);
            let mut scratch = Scratch::default();
            for task in tasks {
                let vectors = &share(layout.vectors, slices, task % slices);
                for (number, problem) in self.problems.iter().enumerate() {
                    let block = self.blocks.get_within(task / slices, problem.extent());
                    let Some(block) = &block else { continue };
                    let channels = layout.channels(vectors, problem.outputs);
                    let mut target = epilogue.target(problem.y, block, channels, &mut scratch)?;
                    let w = packed.start.add((number * layout.vectors + vectors.start) * w_pitch);
                    // SAFETY: the caller's promise; no other task has these channels of this block.
                    unsafe {
                        let (y, y_strides) = (target.sink(cpu.isa), target.sums.strides);
                        let operands = Operands { is_gradient: false, y, y_strides, w, w_pitch };
                        sweeper.sweep(problem, block, vectors, operands)?;
                        target.finish(cpu.isa)?;
                    }
                }
            }
            Ok(())
        })?;
        Ok(Doubt::None)
    }
}
