//! The depthwise micro-kernel, of both passes. A strip of up to eight outputs stays in registers
//! while the input slides by, and each pixel is loaded once for a run of up to five taps.

use crate::gemm::Sink;
use crate::simd::{Float, Isa, Permutation, Ptr, Simd, Vector, is_tuned, vectorize, with_float};
use crate::view::{AXES, Address};

/// The operands of a block beside `x`, from its first channel on.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    /// Whether `y` is read and sums are added to `w`. Otherwise `w` is read and `y` is written.
    pub is_gradient: bool,
    pub y: Sink,
    pub y_strides: [isize; AXES],
    /// Packed weights, or their sums, and the distance from one vector's to the next.
    pub w: Address,
    pub w_pitch: usize,
}

/// Taps of one row of the kernel, for one input, that lie as far apart as the positions do.
#[derive(Clone, Copy)]
pub(super) struct TapRun {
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

/// A few neighbouring outputs, with all their vectors.
#[derive(Clone, Copy)]
pub(super) struct Strip<'a> {
    pub x: Address,
    /// The distance in `x` between positions, and in `w` between the taps of a run.
    pub step: isize,
    pub spacing: usize,
    pub inputs: usize,
    pub outputs: usize,
    /// The groups in all, and those in one vector.
    pub groups: usize,
    pub groups_in_vector: usize,
    /// For each input of a group, what brings it to the lanes of the group's outputs.
    pub permutations: &'a [Permutation],
    pub prefetch: Prefetch,
    pub operands: Operands,
}

/// The pixels that are prefetched with each position: those that the position below it, or in one
/// dimension the next strip, is the first to read.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    pub first: isize,
    pub rows: usize,
    pub row_stride: isize,
    pub pixels: usize,
    pub pixel_stride: isize,
    /// The distance to the results that are prefetched.
    pub result: isize,
}

impl Strip<'_> {
    /// Computes `width` positions, which is 1 or 4, or with tuned kernels also 7 or 8.
    ///
    /// # Safety
    /// The operands have these positions and groups, and `x` has the pixels that the runs mark as
    /// inside. No other thread uses the operand that is written.
    #[inline]
    pub unsafe fn run(&self, isa: Isa, width: usize, runs: &[TapRun]) {
        // SAFETY: the caller's promise.
        unsafe {
            if runs.len() <= MAX_RUNS || self.operands.is_gradient {
                return self.dispatch(isa, width, runs);
            }
            for (piece, own) in runs.chunks(MAX_RUNS).enumerate() {
                let y = self.operands.y.for_terms(piece == 0, (piece + 1) * MAX_RUNS >= runs.len());
                let operands = Operands { y, ..self.operands };
                Strip { operands, ..*self }.dispatch(isa, width, own);
            }
        }
    }

    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn dispatch(&self, isa: Isa, width: usize, runs: &[TapRun]) {
        macro_rules! widths {
            ($T:ident, $($n:literal)*) => {
                match (width, self.operands.is_gradient) {
                    $(($n, false) => vectorize!(isa, |simd| self.vectors::<$T, _, false, $n>(simd, runs)),
                    ($n, true) => vectorize!(isa, |simd| self.vectors::<$T, _, true, $n>(simd, runs)),)*
                    _ => unreachable!("no strip has this width"),
                }
            };
        }
        // SAFETY: the caller's promise.
        with_float!(self.x.dtype, |T| unsafe { widths!(T, 8 7 4 1) })
    }

    /// # Safety
    /// As for [`run`](Self::run), with operands of `T` and a width of `N`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]
    unsafe fn vectors<T: Float, S: Simd, const GRADIENT: bool, const N: usize>(
        self,
        simd: S,
        runs: &[TapRun],
    ) {
        if const { N > 4 && !is_tuned::<T, S>() } {
            unreachable!("only tuned kernels are this wide");
        }
        let Operands { y, w, w_pitch, y_strides: [.., y_step], .. } = self.operands;
        let lanes = Vector::<T, S>::LANES;
        let ((bias, y), mut w, mut group) = (y.take_bias(), w.cast::<T>(), 0);
        let mut pixels = [0; N];
        for position in 0..N {
            pixels[position] = position as isize * y_step;
        }
        while group < self.groups {
            let groups = self.groups_in_vector.min(self.groups - group);
            let x = self.x.cast::<T>().add(group * self.inputs);
            let (channel, filled) = (group * self.outputs, groups * self.outputs);
            self.prefetch::<T, N>(simd, x);
            if const { !GRADIENT } {
                for pixel in pixels {
                    y.prefetch::<T>(simd, pixel.wrapping_add(self.prefetch.result), channel);
                }
            }
            // SAFETY: `y` and the bias have `filled` more channels, and `x` has these groups.
            unsafe {
                let mut held = [[Vector::zero(simd)]; N];
                if const { GRADIENT } {
                    for position in 0..N {
                        let pixel = y.start.cast().offset(pixels[position]);
                        held[position] = [Vector::load_up_to(simd, pixel.add(channel), filled)];
                    }
                } else if let Some(bias) = bias {
                    held = [[Vector::load_up_to(simd, bias.cast().add(channel), filled)]; N];
                }
                let at = [x, w];
                if groups == lanes {
                    self.slide_all::<T, S, GRADIENT, N, false>(simd, &mut held, at, runs, lanes);
                } else {
                    let channels = groups * self.inputs;
                    self.slide_all::<T, S, GRADIENT, N, true>(simd, &mut held, at, runs, channels);
                }
                match filled == lanes {
                    _ if const { GRADIENT } => {}
                    true if const { N > 4 } => y.store(simd, held, pixels, channel, lanes),
                    _ => y.store(simd, held, pixels, channel, filled),
                }
            }
            (group, w) = (group + groups, w.add(w_pitch));
        }
    }

    #[inline(always)]
    fn prefetch<T, const N: usize>(&self, simd: impl Simd, x: Ptr<T>) {
        let mut row = x.offset(self.prefetch.first);
        for _ in 0..self.prefetch.rows {
            let mut pixel = row;
            for _ in 0..self.prefetch.pixels {
                for position in 0..N as isize {
                    simd.prefetch(pixel.offset(self.step.wrapping_mul(position)).unchecked());
                }
                pixel = pixel.offset(self.prefetch.pixel_stride);
            }
            row = row.offset(self.prefetch.row_stride);
        }
    }

    /// Adds all runs. The common ones have code of their own, and the others go one tap at a time.
    ///
    /// # Safety
    /// As for [`slide`](Self::slide), for each run.
    #[inline(always)]
    unsafe fn slide_all<
        T: Float,
        S: Simd,
        const GRADIENT: bool,
        const N: usize,
        const PERMUTES: bool,
    >(
        &self,
        simd: S,
        held: &mut [[Vector<T, S>; 1]; N],
        [x, w]: [Ptr<T>; 2],
        runs: &[TapRun],
        channels: usize,
    ) {
        for run in runs {
            let (x, w) = (x.offset(run.x), w.add(run.w));
            // SAFETY: the caller's promise, and there is a permutation for each input.
            unsafe {
                let source = (channels, self.permutations.get_unchecked(run.input));
                macro_rules! slide {
                    ($taps:literal, $x:expr, $w:expr, $inside:expr) => {
                        self.slide::<T, S, GRADIENT, N, PERMUTES, $taps>(
                            simd,
                            held,
                            [$x, $w],
                            $inside,
                            source,
                        )
                    };
                }
                match (run.taps, run.inside) {
                    (3, ALL) if const { N > 4 } => slide!(3, x, w, ALL),
                    (4, ALL) if const { N > 4 && !PERMUTES } => slide!(4, x, w, ALL),
                    (5, ALL) if const { N > 4 && !PERMUTES } => slide!(5, x, w, ALL),
                    (2, ALL) if const { N > 4 } => slide!(2, x, w, ALL),
                    (1, ALL) if const { N > 4 } => slide!(1, x, w, ALL),
                    (2, inside) if const { N > 4 } => slide!(2, x, w, inside),
                    (3, inside) if const { is_tuned::<T, S>() } => slide!(3, x, w, inside),
                    (4, inside) if const { N > 4 } => slide!(4, x, w, inside),
                    (5, inside) if const { N > 4 } => slide!(5, x, w, inside),
                    (_, inside) if const { N > 4 } => slide!(1, x, w, inside),
                    (taps, inside) => {
                        for tap in 0..taps {
                            slide!(
                                1,
                                x.offset(self.step.wrapping_mul(tap as isize)),
                                w.add(tap * self.spacing),
                                inside >> tap
                            );
                        }
                    }
                }
            }
        }
    }

    /// Multiplies the `N + TAPS - 1` pixels from `x` on with the taps at `w`, and adds to the
    /// `held` outputs. For a gradient it multiplies them with those outputs, and adds to `w`.
    ///
    /// # Safety
    /// `w` has the taps, and each pixel that is `inside` has `channels`, which fill a vector unless
    /// it `PERMUTES`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]
    unsafe fn slide<
        T: Float,
        S: Simd,
        const GRADIENT: bool,
        const N: usize,
        const PERMUTES: bool,
        const TAPS: usize,
    >(
        &self,
        simd: S,
        held: &mut [[Vector<T, S>; 1]; N],
        [mut x, w]: [Ptr<T>; 2],
        inside: u32,
        (channels, permutation): (usize, &Permutation),
    ) {
        let mut taps = [Vector::zero(simd); TAPS];
        // SAFETY: the caller's promise.
        unsafe {
            for tap in 0..if GRADIENT { 0 } else { TAPS } {
                taps[tap] = Vector::load(simd, w.add(tap * self.spacing));
            }
            // The loops are written out, or the compiler would keep the longer ones in memory.
            macro_rules! products {
                ($value:ident, $pixel:literal, $($tap:literal)*) => {$(
                    if const { $tap < TAPS && usize::wrapping_sub($pixel, $tap) < N } {
                        let (tap, [output]) = (&mut taps[$tap % TAPS], &mut held[usize::wrapping_sub($pixel, $tap) % N]);
                        if const { GRADIENT } { *tap = $value.mul_add(*output, *tap) } else { *output = $value.mul_add(*tap, *output) }
                    }
                )*};
            }
            macro_rules! pixels {
                ($($pixel:literal)*) => {$(
                    if const { $pixel < N + TAPS - 1 } {
                        x = if $pixel > 0 { x.offset(self.step) } else { x };
                        if inside & 1 << $pixel != 0 {
                            let value = match const { PERMUTES } {
                                true => Vector::load_first(simd, x, channels).permute(permutation),
                                false => Vector::load(simd, x),
                            };
                            products!(value, $pixel, 0 1 2 3 4);
                        }
                    }
                )*};
            }
            pixels!(0 1 2 3 4 5 6 7 8 9 10 11);
            for tap in 0..if GRADIENT { TAPS } else { 0 } {
                let sum = w.add(tap * self.spacing);
                (Vector::load(simd, sum) + taps[tap]).store(sum);
            }
        }
    }
}
