//! Walks over a block in strips, and lists the taps of each that lie in the input. So the input is
//! read where it lies, without padding.

use std::ops::Range;

use faltung_core::Result;

use super::Packing;
use super::strip::{ALL, Ahead, Operands, Run, Strip, is_tuned};
use crate::Cpu;
use crate::conv::blocks::{self, Block};
use crate::conv::problem::{AXES, Problem};
use crate::conv::window::Region;
use crate::memory::Scratch;
use crate::simd::{Float, Permutation};
use crate::threads::pieces;

/// What a thread keeps from one block to the next.
pub(super) struct Sweeper<T> {
    staged: Scratch<T>,
    /// For each input of a group, what brings it to the lanes of the group's outputs.
    routes: Vec<Permutation>,
    /// The first tap and the length of each run in a row of the kernel.
    cuts: Vec<(usize, usize)>,
    /// The offsets in `x` and in `w` of the kernel's rows that meet the input.
    rows: Vec<(isize, usize)>,
    runs: Vec<Run>,
}

impl<T: Float> Sweeper<T> {
    pub fn new(problem: &Problem, packing: &Packing) -> Result<Self> {
        let routes = (0..problem.inputs).map(|input| packing.route::<T>(problem, input)).collect();
        Ok(Sweeper {
            staged: Scratch::new(0)?,
            routes,
            cuts: Vec::new(),
            rows: Vec::new(),
            runs: Vec::new(),
        })
    }

    /// For some vectors of a block, writes `y`, or for a `GRADIENT` adds to the sums of `w`.
    ///
    /// # Safety
    /// `x` is readable, the operands cover the block, and no other thread uses the one that is
    /// written.
    pub unsafe fn sweep<const GRADIENT: bool>(
        &mut self,
        cpu: Cpu,
        problem: &Problem,
        packing: &Packing,
        block: &Block,
        vectors: &Range<usize>,
        operands: Operands<T>,
    ) -> Result<()> {
        let (Problem { axes, inputs, outputs, .. }, size) = (problem, blocks::size(block));
        let region = Region {
            image: &problem.x,
            axes,
            block,
            channels: packing.channels(problem, vectors, *inputs),
        };
        let window = match region.unpadded::<T>() {
            Some(window) if window.channel_stride == 1 || region.channels.len() == 1 => window,
            // SAFETY: the caller's promise.
            _ => unsafe {
                region.stage(cpu.isa, cpu.pitch::<T>(region.channels.len()), &mut self.staged)?
            },
        };
        let (along, step, tap_step) =
            (&axes[AXES - 1], window.position_strides[AXES - 1], window.tap_strides[AXES - 1]);
        let spacing = along.stride / along.dilation;
        let slides = along.stride.is_multiple_of(along.dilation)
            && step == tap_step.wrapping_mul(spacing as isize);
        let spacing = if slides { spacing.min(along.kernel) } else { along.kernel };
        let tuned = is_tuned::<T>(cpu.isa.is_fused());
        self.cuts.clear();
        for phase in 0..spacing {
            let runs =
                pieces(0..(along.kernel - phase).div_ceil(spacing), if tuned { 5 } else { 2 });
            self.cuts.extend(runs.map(|run| (phase + run.start * spacing, run.len())));
        }

        let above = &axes[AXES - 2];
        let mut strip = Strip {
            x: window.start,
            step,
            spacing: spacing * packing.lanes,
            inputs: *inputs,
            outputs: *outputs,
            groups: packing.channels(problem, vectors, 1).len(),
            packed: packing.groups,
            ahead: Ahead {
                first: 0,
                rows: if *inputs > 1 || along.kernel <= 3 {
                    above.stride.min(above.kernel)
                } else {
                    0
                },
                row: window.tap_strides[AXES - 2],
                pixels: along.stride.min(along.kernel),
                pixel: tap_step,
            },
            adds: false,
            operands,
        };
        strip.ahead.first = match above.kernel {
            1 => step.wrapping_mul(8).wrapping_add(tap_step.wrapping_mul(along.kernel as isize)),
            taps => strip.ahead.row.wrapping_mul(taps as isize),
        };
        for row in 0..size[0] * size[1] * size[2] {
            let index = [row / size[2] / size[1], row / size[2] % size[1], row % size[2]];
            let [first, second, third] =
                [0, 1, 2].map(|axis| axes[axis].taps_inside(block[axis].start + index[axis]));
            self.rows.clear();
            for (i, j) in first.flat_map(|i| second.clone().map(move |j| (i, j))) {
                let in_w = |k: usize| {
                    ((i * axes[1].kernel + j) * axes[2].kernel + k) * along.kernel * packing.lanes
                };
                self.rows.extend(
                    third.clone().map(|k| (offset([i, j, k, 0], window.tap_strides), in_w(k))),
                );
            }
            let (mut column, mut was_inside) = (0, false);
            while column < size[AXES - 1] {
                // Two multipliers with a latency of four need about eight sums.
                let width = match size[AXES - 1] - column {
                    left @ 7.. if tuned && !left.is_multiple_of(8) && left.is_multiple_of(7) => 7,
                    8.. if tuned => 8,
                    4.. => 4,
                    _ => 1,
                };
                let first = block[AXES - 1].start + column;
                let inside = along.source(first, 0) >= 0
                    && along.source(first + width - 1, along.kernel.saturating_sub(1))
                        < along.input as isize;
                if !(inside && was_inside) {
                    self.list_runs(problem, packing, first..first + width, tap_step);
                }
                let index = [index[0], index[1], index[2], column];
                strip.x = window.start.wrapping_offset(offset(index, window.position_strides));
                strip.operands.y = operands.y.wrapping_offset(offset(index, operands.y_strides));
                // SAFETY: the caller's promise; the strip lies in the block, and runs leave out the
                // padding.
                unsafe { strip.run_in_pieces::<GRADIENT>(cpu, width, &self.runs, &self.routes) };
                (column, was_inside) = (column + width, inside);
            }
        }
        Ok(())
    }

    fn list_runs(
        &mut self,
        problem: &Problem,
        packing: &Packing,
        positions: Range<usize>,
        tap_step: isize,
    ) {
        let along = &problem.axes[AXES - 1];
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
                let (x, w) = (
                    tap_step.wrapping_mul(tap as isize),
                    (input * problem.taps() + tap) * packing.lanes,
                );
                self.runs.extend(self.rows.iter().map(|row| Run {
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
