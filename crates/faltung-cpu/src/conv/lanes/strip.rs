//! The kernel of both passes: a strip of outputs stays in registers while the input slides by, and
//! each pixel is loaded once for a run of up to five taps.

use crate::Cpu;
use crate::conv::problem::AXES;
use crate::finish::Finish;
use crate::simd::{Float, Permutation, Simd, Vector, vectorize};

/// The other two operands of a block, from its first channel on.
#[derive(Clone, Copy)]
pub(super) struct Operands<T> {
    pub y: *mut T,
    pub y_strides: [isize; AXES],
    /// Packed weights, or their sums, and the distance from one vector's to the next.
    pub w: *mut T,
    pub w_len: usize,
    pub bias: Option<*const T>,
    pub finish: Finish<T>,
}

/// Taps of one row of the kernel, for one input, that lie as far apart as the positions do.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The offsets of the first tap.
    pub x: isize,
    pub w: usize,
    pub input: usize,
    pub taps: usize,
    /// A bit for each of the pixels under the strip that lies in the input, or `ALL`.
    pub inside: u32,
}

pub(super) const ALL: u32 = u32::MAX;
/// The most runs in one running sum, which bounds its rounding.
const MAX_RUNS: usize = 256;

/// Whether a kernel is compiled for wide strips and long runs. They would not repay their build
/// time in `f64`, or on the portable vectors.
pub(super) const fn is_tuned<T>(is_fused: bool) -> bool {
    size_of::<T>() == 4 && is_fused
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
pub(super) struct Strip<T> {
    pub x: *const T,
    /// The distance in `x` between positions, and in `w` between the taps of a run.
    pub step: isize,
    pub spacing: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// The groups in all, and those in one vector.
    pub groups: usize,
    pub packed: usize,
    pub ahead: Ahead,
    /// Whether `y` holds earlier terms.
    pub adds: bool,
    pub operands: Operands<T>,
}

/// The pixels that are fetched with each position: those that the one below it, or in one dimension
/// the next strip, is the first to read. Both counts come with the distance between their pixels.
/// Long depthwise kernels leave the processor time to find them itself.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    pub first: isize,
    pub rows: usize,
    pub row: isize,
    pub pixels: usize,
    pub pixel: isize,
}

impl<T: Float> Strip<T> {
    #[inline]
    pub unsafe fn run_in_pieces<const GRADIENT: bool>(
        &self,
        cpu: Cpu,
        width: usize,
        runs: &[Run],
        routes: &[Permutation],
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            if runs.len() <= MAX_RUNS {
                return self.run::<GRADIENT>(cpu, width, runs, routes);
            }
            for (piece, own) in runs.chunks(MAX_RUNS).enumerate() {
                let mut strip = Strip { adds: piece > 0, ..*self };
                strip.operands.bias.take_if(|_| piece > 0);
                strip.operands.finish =
                    self.operands.finish.if_last((piece + 1) * MAX_RUNS >= runs.len());
                strip.run::<GRADIENT>(cpu, width, own, routes);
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
        if const { N > 4 && !is_tuned::<T>(S::FUSED) } {
            unreachable!("no strip is this wide");
        }
        let Operands { mut w, w_len, bias, finish, y, y_strides: [.., y_step] } = self.operands;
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
                if !GRADIENT {
                    let at = |position| y.wrapping_offset(position as isize * y_step);
                    if self.adds {
                        unroll!(position in [0 1 2 3 4 5 6 7] {
                            if position < N {
                                held[position] = held[position] + Vector::load_up_to(simd, at(position), filled);
                            }
                        });
                    }
                    match filled == Vector::<T, S>::LANES {
                        true => finish.store(
                            simd,
                            [held],
                            #[inline(always)]
                            |_, v| (at(v), Vector::<T, S>::LANES),
                        ),
                        false => finish.store(
                            simd,
                            [held],
                            #[inline(always)]
                            |_, v| (at(v), filled),
                        ),
                    }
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
                (3, inside) if const { is_tuned::<T>(S::FUSED) } => {
                    slide!(3, inside)
                }
                (4, inside) if const { is_tuned::<T>(S::FUSED) } => {
                    slide!(4, inside)
                }
                (5, inside) if const { is_tuned::<T>(S::FUSED) } => {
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
                            position if GRADIENT
                                => taps[tap] = value.mul_add(held[position], taps[tap]),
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
