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
    /// `x` is readable, the operands cover the block, and no other thread uses the one that is written.
    pub unsafe fn sweep(
        &mut self,
        problem: &Problem,
        block: &Block,
        vectors: &Range<usize>,
        operands: Operands,
    ) -> Result<()> {
        let Sweeper { cpu, layout, ref mut tables, .. } = *self;
        let (&Problem { axes: axes @ [.., above, along], inputs, outputs, .. }, size) =
            (problem, blocks::size(block));
        let channels = layout.channels(problem, vectors, inputs);
        let region = Region::new(problem.x, &axes, block, channels.clone());
        let window = match region.unpadded() {
            Some(window) if window.channel_stride == 1 || channels.len() == 1 => window,
            // SAFETY: the caller's promise.
            _ => unsafe { region.stage(cpu, None, &mut self.staged)? },
        };
        // The taps of a run are `spacing` apart in the kernel, and so one position apart in the input.
        let (step, [.., row_stride, tap_step]) =
            (window.position_strides[AXES - 1], window.tap_strides);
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

        let prefetch = Prefetch {
            first: match above.kernel {
                1 => {
                    step.wrapping_mul(8).wrapping_add(tap_step.wrapping_mul(along.kernel as isize))
                }
                taps => row_stride.wrapping_mul(taps as isize),
            },
            // Under a long depthwise kernel, the processor has time to find the pixels itself.
            rows: if inputs > 1 || along.kernel <= 3 { above.stride.min(above.kernel) } else { 0 },
            row_stride,
            pixels: along.stride.min(along.kernel),
            pixel_stride: tap_step,
        };
        let (spacing, groups_in_vector, permutations) =
            (spacing * layout.lanes, layout.groups, &self.permutations[..]);
        let mut strip = Strip {
            x: window.start,
            step,
            spacing,
            inputs,
            outputs,
            groups,
            groups_in_vector,
            permutations,
            prefetch,
            operands,
        };
        for row in 0..size[0] * size[1] * size[2] {
            let mut index = [row / size[2] / size[1], row / size[2] % size[1], row % size[2], 0];
            let [first, second, third] =
                [0, 1, 2].map(|axis| axes[axis].taps_inside(block[axis].start + index[axis]));
            tables.rows.clear();
            for (i, j) in first.flat_map(|i| second.clone().map(move |j| (i, j))) {
                let in_w = |k: usize| {
                    ((i * axes[1].kernel + j) * above.kernel + k) * along.kernel * layout.lanes
                };
                tables.rows.extend(
                    third.clone().map(|k| (offset([i, j, k, 0], window.tap_strides), in_w(k))),
                );
            }
            let mut was_inside = false;
            while index[AXES - 1] < size[AXES - 1] {
                // Two multipliers with a latency of four need about eight sums.
                let width = match size[AXES - 1] - index[AXES - 1] {
                    left @ 7.. if is_tuned && !left.is_multiple_of(8) && left.is_multiple_of(7) => {
                        7
                    }
                    8.. if is_tuned => 8,
                    4.. => 4,
                    _ => 1,
                };
                let first = block[AXES - 1].start + index[AXES - 1];
                let is_inside = along.source(first, 0) >= 0
                    && along.source(first + width - 1, along.kernel.saturating_sub(1))
                        < along.input as isize;
                if !(is_inside && was_inside) {
                    tables.list_runs(problem, layout.lanes, first..first + width, tap_step);
                }
                strip.x = window.start.offset(offset(index, window.position_strides));
                strip.operands.y = operands.y.at(offset(index, operands.y_strides), 0);
                // SAFETY: the caller's promise; the strip lies in the block, and runs leave out padding.
                unsafe { strip.run(cpu.isa, width, &tables.runs) };
                (index[AXES - 1], was_inside) = (index[AXES - 1] + width, is_inside);
            }
        }
        Ok(())
    }
}

impl Tables {
    fn list_runs(
        &mut self,
        problem: &Problem,
        lanes: usize,
        positions: Range<usize>,
        tap_step: isize,
    ) {
        let (along, all_taps) = (&problem.axes[AXES - 1], problem.taps());
        self.runs.clear();
        for &(tap, taps) in &self.cuts {
            let (source, count) = (along.source(positions.start, tap), positions.len() + taps - 1);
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
            for input in 0..problem.inputs {
                let (x, w) =
                    (tap_step.wrapping_mul(tap as isize), (input * all_taps + tap) * lanes);
                self.runs.extend(self.rows.iter().map(|row| TapRun {
                    x: x.wrapping_add(row.0),
                    w: w + row.1,
                    input,
                    taps,
                    inside,
                }));
            }
        }
    }
}

/// An offset that overflows lies in the padding, and is never used.
#[inline]
fn offset(index: [usize; AXES], strides: [isize; AXES]) -> isize {
    (0..AXES)
        .fold(0, |sum, axis| sum.wrapping_add(strides[axis].wrapping_mul(index[axis] as isize)))
}
