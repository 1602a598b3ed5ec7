//! Walks over a block in strips, and lists the taps of each that lie in the input. So the input is
//! read where it lies, without padding.

use std::ops::Range;

use faltung_core::{DType, Result};

use super::LaneLayout;
use super::microkernel::{ALL, Operands, Prefetch, Strip, TapRun};
use crate::conv::problem::Problem;
use crate::runtime::memory::Scratch;
use crate::runtime::{Cpu, pieces};
use crate::simd::Permutation;
use crate::view::blocks::{self, Block};
use crate::view::{AXES, Region};

/// What a thread keeps from one block to the next.
pub(super) struct Sweeper {
    cpu: Cpu,
    layout: LaneLayout,
    staged: Scratch,
    permutations: Vec<Permutation>,
    tables: Tables,
}

#[derive(Default)]
struct Tables {
    /// The first tap and the length of each run in a row of the kernel.
    cuts: Vec<(usize, usize)>,
    /// The offsets in `x` and in `w` of the kernel's rows that meet the input.
    rows: Vec<(isize, usize)>,
    runs: Vec<TapRun>,
}

impl Sweeper {
    pub fn new(cpu: Cpu, dtype: DType, problem: &Problem, layout: LaneLayout) -> Sweeper {
        let permutations =
            (0..problem.inputs).map(|input| layout.permutation(dtype, problem, input)).collect();
        Sweeper { cpu, layout, staged: Scratch::default(), permutations, tables: Tables::default() }
    }

    /// For some vectors of a block, writes `y`, or for a gradient adds to the sums of `w`.
    ///
    /// # Safety
    /// `x` is readable, the operands cover the block, and the written one is this thread's own.
    pub unsafe fn sweep(
        &mut self,
        problem: &Problem,
        block: &Block,
        vectors: &Range<usize>,
        operands: Operands,
    ) -> Result<()> {
        let Sweeper { cpu, layout, ref mut tables, .. } = *self;
        let Problem { axes: axes @ [.., above, along], inputs, outputs, .. } = *problem;
        let (size, channels) = (blocks::size(block), layout.channels(vectors, inputs));
        let region = Region::new(problem.x, &axes, block, channels.clone());
        let window = match region.unpadded() {
            Some(window) if window.channel_stride == 1 || channels.len() == 1 => window,
            // SAFETY: the caller's promise.
            _ => unsafe { region.stage(cpu, None, &mut self.staged)? },
        };
        // A run's taps are `spacing` apart in the kernel, and so one position apart in the input.
        let [.., step] = window.position_strides;
        let [.., row_stride, tap_step] = window.tap_strides;
        let spacing = along.stride / along.dilation;
        let slides = along.stride.is_multiple_of(along.dilation)
            && step == tap_step.wrapping_mul(spacing as isize);
        let spacing = if slides { spacing.min(along.kernel) } else { along.kernel };
        let (is_tuned, groups) = (cpu.isa.is_tuned(window.start.dtype), channels.len() / inputs);
        let longest = if layout.groups.min(groups) == layout.lanes { 5 } else { 3 };
        tables.cuts.clear();
        for phase in 0..spacing {
            let runs = pieces(0..(along.kernel - phase).div_ceil(spacing), longest);
            tables.cuts.extend(runs.map(|run| (phase + run.start * spacing, run.len())));
        }

        let next_strip =
            step.wrapping_mul(8).wrapping_add(tap_step.wrapping_mul(along.kernel as isize));
        let next_row = row_stride.wrapping_mul(above.kernel as isize);
        let prefetch = Prefetch {
            first: if above.kernel == 1 { next_strip } else { next_row },
            // Under a long depthwise kernel, the processor has time to find the pixels itself.
            rows: if inputs > 1 || along.kernel <= 3 { above.stride.min(above.kernel) } else { 0 },
            row_stride,
            pixels: along.stride.min(along.kernel),
            pixel_stride: tap_step,
            result: operands.y_strides[AXES - 1].wrapping_mul(8),
        };
        let mut strip = Strip {
            x: window.start,
            step,
            spacing: spacing * layout.lanes,
            inputs,
            outputs,
            groups,
            groups_in_vector: layout.groups,
            permutations: &self.permutations,
            prefetch,
            operands,
        };
        for row in 0..size[0] * size[1] * size[2] {
            let mut index = [row / size[2] / size[1], row / size[2] % size[1], row % size[2], 0];
            let inside = |axis: usize| axes[axis].taps_inside(block[axis].start + index[axis]);
            let (first, second, third) = (inside(0), inside(1), inside(2));
            tables.rows.clear();
            for i in first {
                for j in second.clone() {
                    for k in third.clone() {
                        let tap = ((i * axes[1].kernel + j) * above.kernel + k) * along.kernel;
                        let in_x = offset([i, j, k, 0], window.tap_strides);
                        tables.rows.push((in_x, tap * layout.lanes));
                    }
                }
            }
            let mut was_inside = false;
            while index[AXES - 1] < size[AXES - 1] {
                // Two multipliers with a latency of four need about eight sums.
                let left = size[AXES - 1] - index[AXES - 1];
                let width = match left {
                    7.. if is_tuned && !left.is_multiple_of(8) && left.is_multiple_of(7) => 7,
                    8.. if is_tuned => 8,
                    4.. => 4,
                    _ => 1,
                };
                let first = block[AXES - 1].start + index[AXES - 1];
                let last = || along.source(first + width - 1, along.kernel.saturating_sub(1));
                let is_inside = along.source(first, 0) >= 0 && last() < along.input as isize;
                if !(is_inside && was_inside) {
                    tables.list_runs(problem, layout.lanes, first..first + width, tap_step);
                }
                strip.x = window.start.offset(offset(index, window.position_strides));
                strip.operands.y = operands.y.at(offset(index, operands.y_strides), 0);
                // SAFETY: the caller's promise; the strip lies in the block, and runs skip padding.
                unsafe { strip.run(cpu.isa, width, &tables.runs) };
                (index[AXES - 1], was_inside) = (index[AXES - 1] + width, is_inside);
            }
        }
        Ok(())
    }
}

impl Tables {
    /// Lists the runs of taps that meet the input under a strip of positions.
    fn list_runs(&mut self, problem: &Problem, lanes: usize, strip: Range<usize>, tap_step: isize) {
        let (along, all_taps) = (&problem.axes[AXES - 1], problem.taps());
        self.runs.clear();
        for &(tap, taps) in &self.cuts {
            let (source, count) = (along.source(strip.start, tap), strip.len() + taps - 1);
            let before = |pixel: isize| match (pixel - source).max(0) as usize {
                distance if distance >= count.saturating_mul(along.stride) => count,
                distance if distance == 0 || along.stride == 1 => distance,
                distance => distance.div_ceil(along.stride),
            };
            let inside = match before(0)..before(along.input as isize) {
                pixels if pixels.is_empty() => continue,
                pixels if pixels.len() == count => ALL,
                pixels => (1 << pixels.end) - (1 << pixels.start),
            };
            let x = tap_step.wrapping_mul(tap as isize);
            for input in 0..problem.inputs {
                let w = (input * all_taps + tap) * lanes;
                self.runs.extend(self.rows.iter().map(|&(row_x, row_w)| {
                    let (x, w) = (x.wrapping_add(row_x), w + row_w);
                    TapRun { x, w, input, taps, inside }
                }));
            }
        }
    }
}

/// An offset that overflows lies in the padding, and is never used.
#[inline]
fn offset(index: [usize; AXES], strides: [isize; AXES]) -> isize {
    let term = |axis: usize| strides[axis].wrapping_mul(index[axis] as isize);
    (0..AXES).fold(0, |sum, axis| sum.wrapping_add(term(axis)))
}
