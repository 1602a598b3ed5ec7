//! The loop that both passes share: a strip of outputs stays in registers while the input slides
//! by.
//!
//! Each pixel is loaded once for a run of up to five taps. Pixels in the padding are skipped, so
//! the input is read where it lies.

use std::ops::Range;

use faltung_core::Result;

use super::Packing;
use crate::Cpu;
use crate::conv::blocks::{self, Block};
use crate::conv::problem::{AXES, Problem};
use crate::conv::window::Region;
use crate::memory::Scratch;
use crate::simd::{Float, Permutation, Simd, Vector, vectorize};
use crate::threads::pieces;

/// The other two operands of a block, from its first channel on.
#[derive(Clone, Copy)]
pub(super) struct Operands<T> {
    pub y: *mut T,
    pub y_strides: [isize; AXES],
    /// Packed weights, or their sums, and the distance from one vector's to the next.
    pub w: *mut T,
    pub w_len: usize,
    pub bias: Option<*const T>,
}

/// Taps of one row of the kernel, for one input, that lie as far apart as the positions do.
#[derive(Clone, Copy)]
struct Run {
    /// The offsets of the first tap.
    x: isize,
    w: usize,
    input: usize,
    taps: usize,
    /// A bit for each of the pixels under the strip that lies in the input, or `ALL`.
    inside: u32,
}

const ALL: u32 = u32::MAX;
/// The most runs in one running sum, which bounds its rounding.
const MAX_RUNS: usize = 256;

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

/// Whether a kernel is compiled for wide strips and long runs. They would not repay their build
/// time in `f64`, or on the portable vectors.
const fn is_tuned(element: usize, vector: usize) -> bool {
    element == 4 && vector > 16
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
        let tuned = is_tuned(size_of::<T>(), packing.lanes * size_of::<T>());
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

/// A loop that is written out. The compiler would keep the longer ones, and their sums, in memory.
macro_rules! unroll {
    ($index:ident in [$($value:literal)*] $body:block) => {
        $({
            let $index: usize = $value;
            $body
        })*
    };
}

/// A few neighbouring outputs, with all their vectors.
#[derive(Clone, Copy)]
struct Strip<T> {
    x: *const T,
    /// The distance in `x` between positions, and in `w` between the taps of a run.
    step: isize,
    spacing: usize,
    inputs: usize,
    outputs: usize,
    /// The groups in all, and those in one vector.
    groups: usize,
    packed: usize,
    ahead: Ahead,
    /// Whether `y` holds earlier terms.
    adds: bool,
    operands: Operands<T>,
}

/// The pixels that are fetched with each position: those that the one below it, or in one dimension
/// the next strip, is the first to read. Both counts come with the distance between their pixels.
/// Long depthwise kernels leave the processor time to find them itself.
#[derive(Clone, Copy)]
struct Ahead {
    first: isize,
    rows: usize,
    row: isize,
    pixels: usize,
    pixel: isize,
}

impl<T: Float> Strip<T> {
    #[inline]
    unsafe fn run_in_pieces<const GRADIENT: bool>(
        &self,
        cpu: Cpu,
        width: usize,
        runs: &[Run],
        routes: &[Permutation],
    ) {
        let (first, rest) = runs.split_at(runs.len().min(MAX_RUNS));
        // SAFETY: the caller's promise.
        unsafe {
            self.run::<GRADIENT>(cpu, width, first, routes);
            for runs in rest.chunks(MAX_RUNS) {
                Strip { adds: true, operands: Operands { bias: None, ..self.operands }, ..*self }
                    .run::<GRADIENT>(cpu, width, runs, routes);
            }
        }
    }

    #[inline]
    unsafe fn run<const GRADIENT: bool>(
        &self,
        cpu: Cpu,
        width: usize,
        runs: &[Run],
        routes: &[Permutation],
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match width {
                8 => vectorize!(cpu.isa, |simd| self.vectors::<_, GRADIENT, 8>(simd, runs, routes)),
                7 => vectorize!(cpu.isa, |simd| self.vectors::<_, GRADIENT, 7>(simd, runs, routes)),
                4 => vectorize!(cpu.isa, |simd| self.vectors::<_, GRADIENT, 4>(simd, runs, routes)),
                _ => vectorize!(cpu.isa, |simd| self.vectors::<_, GRADIENT, 1>(simd, runs, routes)),
            }
        }
    }

    #[inline(always)]
    unsafe fn vectors<S: Simd, const GRADIENT: bool, const N: usize>(
        self,
        simd: S,
        runs: &[Run],
        routes: &[Permutation],
    ) {
        if const { N > 4 && !is_tuned(size_of::<T>(), size_of::<S::u32s>()) } {
            unreachable!("no strip is this wide");
        }
        let Operands { mut w, w_len, bias, y, y_strides: [.., y_step] } = self.operands;
        let mut group = 0;
        while group < self.groups {
            let groups = self.packed.min(self.groups - group);
            let (x, y, filled) = (
                self.x.wrapping_add(group * self.inputs),
                y.wrapping_add(group * self.outputs),
                groups * self.outputs,
            );
            self.fetch::<S, N>(simd, x);
            // SAFETY: `y` and the bias have `filled` more channels, and `x` has these groups.
            unsafe {
                let bias = match bias {
                    Some(bias) => Vector::load_up_to(simd, bias.add(group * self.outputs), filled),
                    None => Vector::zero(simd),
                };
                let mut held = [bias; N];
                for (position, value) in
                    held.iter_mut().enumerate().take(if GRADIENT { N } else { 0 })
                {
                    *value = Vector::load_up_to(simd, y.offset(position as isize * y_step), filled);
                }
                if groups == Vector::<T, S>::LANES {
                    self.slide_all::<S, GRADIENT, N>(
                        simd,
                        &mut held,
                        x,
                        w,
                        runs,
                        #[inline(always)]
                        |x, _| Vector::load(simd, x),
                    );
                } else {
                    self.slide_all::<S, GRADIENT, N>(
                        simd,
                        &mut held,
                        x,
                        w,
                        runs,
                        #[inline(always)]
                        |x, input| {
                            Vector::load_first(simd, x, groups * self.inputs)
                                .permute(routes.get_unchecked(input))
                        },
                    );
                }
                for (position, value) in held.iter().enumerate().take(if GRADIENT { 0 } else { N })
                {
                    let y = y.offset(position as isize * y_step);
                    if self.adds { *value + Vector::load_up_to(simd, y, filled) } else { *value }
                        .store_up_to(y, filled);
                }
            }
            (group, w) = (group + groups, w.wrapping_add(w_len));
        }
    }

    #[inline(always)]
    fn fetch<S: Simd, const N: usize>(&self, simd: S, x: *const T) {
        let (mut row, ahead) = (x.wrapping_offset(self.ahead.first), self.ahead);
        for _ in 0..ahead.rows {
            let mut pixel = row;
            for _ in 0..ahead.pixels {
                (0..N as isize).for_each(|position| {
                    simd.prefetch(pixel.wrapping_offset(self.step.wrapping_mul(position)))
                });
                pixel = pixel.wrapping_offset(ahead.pixel);
            }
            row = row.wrapping_offset(ahead.row);
        }
    }

    /// `load(pixel, input)` brings one input of each group to the lanes.
    #[inline(always)]
    unsafe fn slide_all<S: Simd, const GRADIENT: bool, const N: usize>(
        &self,
        simd: S,
        held: &mut [Vector<T, S>; N],
        x: *const T,
        w: *mut T,
        runs: &[Run],
        load: impl Fn(*const T, usize) -> Vector<T, S> + Copy,
    ) {
        for run in runs {
            macro_rules! slide {
                ($taps:literal, $inside:expr) => {
                    // SAFETY: the run has this many taps, and those pixels.
                    unsafe {
                        self.slide::<S, GRADIENT, N, $taps>(
                            simd,
                            held,
                            x.wrapping_offset(run.x),
                            w.add(run.w),
                            $inside,
                            #[inline(always)]
                            |x| load(x, run.input),
                        )
                    }
                };
            }
            match (run.taps, run.inside) {
                (3, ALL) if const { N > 4 } => slide!(3, ALL),
                (4, ALL) if const { N > 4 } => slide!(4, ALL),
                (5, ALL) if const { N > 4 } => slide!(5, ALL),
                (2, ALL) if const { N > 4 } => slide!(2, ALL),
                (1, ALL) if const { N > 4 } => slide!(1, ALL),
                (3, inside) if const { is_tuned(size_of::<T>(), size_of::<S::u32s>()) } => {
                    slide!(3, inside)
                }
                (4, inside) if const { is_tuned(size_of::<T>(), size_of::<S::u32s>()) } => {
                    slide!(4, inside)
                }
                (5, inside) if const { is_tuned(size_of::<T>(), size_of::<S::u32s>()) } => {
                    slide!(5, inside)
                }
                (2, inside) => slide!(2, inside),
                (_, inside) => slide!(1, inside),
            }
        }
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]
    unsafe fn slide<S: Simd, const GRADIENT: bool, const N: usize, const TAPS: usize>(
        &self,
        simd: S,
        held: &mut [Vector<T, S>; N],
        mut x: *const T,
        w: *mut T,
        inside: u32,
        load: impl Fn(*const T) -> Vector<T, S>,
    ) {
        let mut taps = [Vector::zero(simd); TAPS];
        // SAFETY: `w` has these taps, and the pixels that are loaded lie in the input.
        unsafe {
            for tap in 0..if GRADIENT { 0 } else { TAPS } {
                taps[tap] = Vector::load(simd, w.add(tap * self.spacing));
            }
            unroll!(pixel in [0 1 2 3 4 5 6 7 8 9 10 11] {
                x = if pixel > 0 { x.wrapping_offset(self.step) } else { x };
                if pixel < N + TAPS - 1 && inside & (1 << pixel) != 0 {
                    let value = load(x);
                    for tap in 0..TAPS {
                        match pixel.wrapping_sub(tap) {
                            position if position >= N => {}
                            position if GRADIENT => taps[tap] = value.mul_add(held[position], taps[tap]),
                            position => held[position] = value.mul_add(taps[tap], held[position]),
                        }
                    }
                }
            });
            for tap in 0..if GRADIENT { TAPS } else { 0 } {
                let sum = w.add(tap * self.spacing);
                (Vector::load(simd, sum) + taps[tap]).store(sum);
            }
        }
    }
}
