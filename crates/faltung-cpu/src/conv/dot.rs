//! A forward pass with so few output channels that a GEMM's vectors would be mostly empty.
//!
//! Here a vector runs along the sum instead. The taps of one row of the kernel, with all their
//! inputs, are adjacent in a channels-last image, so each result is a few dot products.

use std::sync::Arc;

use faltung_core::{DType, Result};

use super::plan::{Context, Step};
use super::problem::Problem;
use super::rounding::{Doubt, check_corners};
use crate::gemm::{Format, Packed, Workspace, run_tasks};
use crate::runtime::memory::PackedCache;
use crate::runtime::{Cpu, Work};
use crate::simd::{Ptr, Simd, Vector, vectorize};
use crate::view::blocks::{Block, Blocks};
use crate::view::walk::fill_offsets;
use crate::view::{AXES, Address, Filter, Region, dense_strides, staged_pixels};

/// The positions that share each load of the weights.
const POSITIONS: usize = 8;
/// The most terms in the running sum of one lane, which bounds its rounding.
pub(super) const MAX_TERMS: usize = 2048;

/// It takes one group, and sums of `f32`.
pub(super) struct Dot {
    cpu: Cpu,
    problem: Problem,
    blocks: Blocks,
}

/// `y[position] = Σ x[position + run + i] w[run, i]`, where positions and runs are offsets.
struct Products<'a> {
    x: Ptr<f32>,
    w: Ptr<f32>,
    y: Ptr<f32>,
    /// The offsets of the positions in `x` and in `y`.
    positions: [&'a [isize]; 2],
    runs: &'a [isize],
    run_len: usize,
}

impl Dot {
    pub fn new(cpu: Cpu, work: Work, problem: Problem) -> Dot {
        let (axes, pixel) = (&problem.axes, 4 * problem.inputs);
        let fits = |size| {
            staged_pixels(axes, size).saturating_mul(pixel) <= cpu.cache / 2
                && size.iter().product::<usize>() <= 4096
        };
        let blocks = Blocks::new(problem.extent(), axes, &fits);
        let split = work.blocked([blocks.count(), 1, 1]).split(cpu);
        Dot { cpu: split.cpu, problem, blocks: blocks.refined(split.counts[0], axes) }
    }

    /// The weights as `[output][tap][input]`.
    ///
    /// # Safety
    /// `w` is readable.
    unsafe fn pack(&self, cache: Option<&PackedCache>) -> Result<Arc<Packed>> {
        let Dot { cpu, ref problem, .. } = *self;
        let cache = cache.map(|cache| (cache, problem.key(cpu, DType::F32, Format::Dot)));
        let terms = problem.taps() * problem.inputs;
        Packed::get(cache, DType::F32, problem.outputs * terms, &|start| {
            let taps = dense_strides(problem.kernel(), problem.inputs);
            let to = Filter { start, group: 0, output: terms as isize, input: 1, taps };
            // SAFETY: the caller's promise, and the scratch has room for all weights.
            unsafe { problem.all_weights().copy_to(cpu.isa, to) };
            Ok(false)
        })
    }

    /// # Safety
    /// As for [`Step::run`], and no other thread has this block.
    unsafe fn compute(
        &self,
        Workspace { a, c, a_rows, a_depth, c_rows, .. }: &mut Workspace,
        block: &Block,
        weights: Address,
        context: Context,
    ) -> Result<()> {
        let Dot { cpu, problem: ref problem @ Problem { inputs, outputs, .. }, .. } = *self;
        let target = context.epilogue.target(problem.y, block, 0..outputs, c)?;
        let region = Region::new(problem.x, &problem.axes, block, 0..inputs);
        // SAFETY: the caller's promise, and the tables cover the window and the target.
        unsafe {
            let window = match region.in_place() {
                Some(window) if window.channel_stride == 1 || inputs == 1 => window,
                _ => region.stage(cpu, Some(inputs), a)?,
            };
            let (mut kernel, mut run_len) = (problem.kernel(), inputs);
            if window.tap_strides[AXES - 1] == inputs as isize {
                run_len *= std::mem::replace(&mut kernel[AXES - 1], 1);
            }
            window.position_offsets(block, a_rows);
            fill_offsets(a_depth, &kernel, &window.tap_strides);
            fill_offsets(c_rows, &target.size, &target.sums.strides);
            for output in 0..outputs {
                let products = Products {
                    x: window.start.cast(),
                    w: weights.add(output * problem.taps() * inputs).cast(),
                    y: target.sums.at_channel(output).start().cast(),
                    positions: [a_rows, c_rows],
                    runs: a_depth,
                    run_len,
                };
                vectorize!(cpu.isa, |simd| products.run(simd));
            }
            target.finish(cpu.isa)
        }
    }
}

impl Step for Dot {
    unsafe fn run(&self, context: Context) -> Result<Doubt> {
        // SAFETY: the caller's promise; each block is one task, and is checked after all have ended.
        unsafe {
            let weights = self.pack(context.cache)?;
            run_tasks(self.cpu, self.blocks.count(), &|workspace, task| {
                self.compute(workspace, &self.blocks.get(task), weights.start, context)
            })?;
            Ok(check_corners(&self.problem.axes, self.problem.y, self.problem.outputs))
        }
    }
}

impl Products<'_> {
    /// # Safety
    /// `x` and `w` have all runs, and `y` is writable at each position.
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S) {
        let Products { x, y, positions: [sources, sinks], runs, run_len, .. } = *self;
        let lanes = Vector::<f32, S>::LANES;
        for (sources, sinks) in sources.chunks(POSITIONS).zip(sinks.chunks(POSITIONS)) {
            // The last position is repeated to fill the tile.
            let mut starts = [x; POSITIONS];
            for i in 0..POSITIONS {
                starts[i] = x.offset(sources[i.min(sources.len() - 1)]);
            }
            let (mut sums, mut w) = ([Vector::zero(simd); POSITIONS], self.w);
            // SAFETY: the caller's promise; no load goes beyond the end of a run.
            unsafe {
                for &run in runs {
                    let (mut at, end) = (run, run + run_len as isize);
                    while at + lanes as isize <= end {
                        let weights = Vector::load(simd, w);
                        for i in 0..POSITIONS {
                            sums[i] =
                                Vector::load(simd, starts[i].offset(at)).mul_add(weights, sums[i]);
                        }
                        (at, w) = (at + lanes as isize, w.add(lanes));
                    }
                    if let rest @ 1.. = run_len % lanes {
                        let weights = Vector::load_first(simd, w, rest);
                        for i in 0..POSITIONS {
                            let values = Vector::load_first(simd, starts[i].offset(at), rest);
                            sums[i] = values.mul_add(weights, sums[i]);
                        }
                        w = w.add(rest);
                    }
                }
                for i in 0..POSITIONS {
                    y.offset(sinks[i.min(sinks.len() - 1)]).write(sums[i].sum());
                }
            }
        }
    }
}
