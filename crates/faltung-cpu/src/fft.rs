//! Fourier transforms over powers of two, of a different signal in each lane.
//!
//! They serve correlation, for which the order of the frequencies does not matter. So the forward
//! transform leaves them in bit-reversed order, the inverse takes them so, and nothing is shuffled.

use std::f64::consts::TAU;
use std::sync::OnceLock;

use smallvec::SmallVec;

use crate::simd::{Isa, Simd, Vector, vectorize};

/// The longest transform.
pub(crate) const MAX_LEN: usize = 1 << 16;
/// So many points fit the L1 cache, and go through all their remaining stages at once.
const LEAF: usize = 128;

/// A vector of real and one of imaginary parts for each point.
#[derive(Clone, Copy)]
pub(crate) struct Signal {
    pub real: *mut f32,
    pub imaginary: *mut f32,
}

/// The transform of a box of points in row-major order, along all its axes.
pub(crate) struct Fft {
    len: usize,
    stages: SmallVec<[Stage; 12]>,
}

/// Butterflies that cut runs of points into `radix` shorter ones.
struct Stage {
    radix: usize,
    /// A run has `roots.len()` positions along the axis, and `inner` points at each.
    inner: usize,
    roots: &'static [[f32; 2]],
}

impl Fft {
    pub fn new(size: &[usize]) -> Fft {
        let len: usize = size.iter().product();
        assert!(len.is_power_of_two() && len <= MAX_LEN);
        let (mut stages, mut inner) = (SmallVec::new(), len);
        for &(mut positions) in size {
            inner /= positions;
            while positions > 1 {
                let radix = if positions == 2 { 2 } else { 4 };
                stages.push(Stage { radix, inner, roots: roots(positions) });
                positions /= radix;
            }
        }
        Fft { len, stages }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// # Safety
    /// The signal has this length, and no other thread uses it.
    pub unsafe fn forward(&self, isa: Isa, signal: Signal) {
        // SAFETY: the caller's promise.
        unsafe { run::<false>(isa, &self.stages, signal, self.len) }
    }

    /// The adjoint of [`forward`](Self::forward). Is `false` if the spectrum was not finite.
    ///
    /// # Safety
    /// As for that function.
    pub unsafe fn inverse(&self, isa: Isa, signal: Signal) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            run::<true>(isa, &self.stages, signal, self.len);
            // Every frequency reaches the first point.
            vectorize!(isa, |simd| {
                let first = Complex::load(simd, signal, 0);
                ((first.0 + first.1) * Vector::zero(simd)).is_zero()
            })
        }
    }

    /// Writes or adds to `sum` the spectrum whose inverse is `Σ a[i + k] conj(b[k])` at each `i`.
    ///
    /// # Safety
    /// All three have this length, and no other thread uses the sum, which may be `a`.
    pub unsafe fn correlate(&self, isa: Isa, sum: Signal, a: Signal, b: Signal, add: bool) {
        vectorize!(isa, |simd| {
            let (scale, zero) = (Vector::splat(simd, 1.0 / self.len as f32), Vector::zero(simd));
            for point in 0..self.len {
                // SAFETY: the caller's promise.
                unsafe {
                    let product =
                        Complex::load(simd, a, point).times::<true>(Complex::load(simd, b, point));
                    let before =
                        if add { Complex::load(simd, sum, point) } else { Complex(zero, zero) };
                    Complex(product.0.mul_add(scale, before.0), product.1.mul_add(scale, before.1))
                        .store(sum, point);
                }
            }
        })
    }
}

/// `exp(-2πi k / len)` for each `k`.
fn roots(len: usize) -> &'static [[f32; 2]] {
    static TABLES: [OnceLock<Vec<[f32; 2]>>; MAX_LEN.ilog2() as usize + 1] =
        [const { OnceLock::new() }; _];
    let root = |k: usize| (-TAU * k as f64 / len as f64).sin_cos();
    TABLES[len.ilog2() as usize]
        .get_or_init(|| (0..len).map(root).map(|(sin, cos)| [cos as f32, sin as f32]).collect())
}

/// Runs `stages` on `len` points, depth first, so that each stage works in the smallest cache it
/// can.
unsafe fn run<const INVERSE: bool>(isa: Isa, stages: &[Stage], signal: Signal, len: usize) {
    let Some((stage, rest)) = stages.split_first() else { return };
    let parts = if len > LEAF { stage.radix } else { 1 };
    // SAFETY: the stage and each of the parts stay within the `len` points.
    unsafe {
        if !INVERSE {
            stage.apply::<false>(isa, signal, len);
        }
        for first in (0..len).step_by(len / parts) {
            let [real, imaginary] =
                [signal.real, signal.imaginary].map(|part| part.add(first * isa.lanes::<f32>()));
            run::<INVERSE>(isa, rest, Signal { real, imaginary }, len / parts);
        }
        if INVERSE {
            stage.apply::<true>(isa, signal, len);
        }
    }
}

impl Stage {
    unsafe fn apply<const INVERSE: bool>(&self, isa: Isa, signal: Signal, len: usize) {
        let run = self.roots.len() * self.inner;
        let gap = run / self.radix;
        vectorize!(isa, |simd| for position in 0..self.roots.len() / self.radix {
            let root = |power: usize| self.roots[power * position];
            let roots = [root(1), root(2), root(3)];
            let mut twiddles = [Complex(Vector::zero(simd), Vector::zero(simd)); 3];
            for (twiddle, [cos, sin]) in twiddles.iter_mut().zip(roots) {
                *twiddle = Complex(Vector::splat(simd, cos), Vector::splat(simd, sin));
            }
            let mut first = position * self.inner;
            while first < len {
                for point in first..first + self.inner {
                    // SAFETY: a butterfly's points lie in one run.
                    unsafe {
                        match self.radix {
                            2 => butterfly_of_two(simd, signal, point, gap),
                            _ => butterfly_of_four::<_, INVERSE>(
                                simd,
                                signal,
                                point,
                                gap,
                                (position > 0).then_some(twiddles),
                            ),
                        }
                    }
                }
                first += run;
            }
        })
    }
}

/// Only an axis's last stage has this radix, and needs no twiddles.
#[inline(always)]
unsafe fn butterfly_of_two<S: Simd>(simd: S, signal: Signal, point: usize, gap: usize) {
    // SAFETY: the caller's signal has both points.
    unsafe {
        let [sum, difference] =
            Complex::load(simd, signal, point).butterfly(Complex::load(simd, signal, point + gap));
        sum.store(signal, point);
        difference.store(signal, point + gap);
    }
}

#[inline(always)]
unsafe fn butterfly_of_four<S: Simd, const INVERSE: bool>(
    simd: S,
    signal: Signal,
    point: usize,
    gap: usize,
    twiddles: Option<[Complex<S>; 3]>,
) {
    // SAFETY: the caller's signal has all four points.
    unsafe {
        let mut z = [Complex::load(simd, signal, point); 4];
        for (k, z) in z.iter_mut().enumerate().skip(1) {
            *z = Complex::load(simd, signal, point + k * gap);
        }
        if INVERSE && let Some(w) = twiddles {
            z = [
                z[0],
                z[1].times::<true>(w[0]),
                z[2].times::<true>(w[1]),
                z[3].times::<true>(w[2]),
            ];
        }
        let ([even_sum, even], [odd_sum, odd]) = (z[0].butterfly(z[2]), z[1].butterfly(z[3]));
        let [z0, z2] = even_sum.butterfly(odd_sum);
        let (minus_i, plus_i) =
            (Complex(even.0 + odd.1, even.1 - odd.0), Complex(even.0 - odd.1, even.1 + odd.0));
        z = if INVERSE { [z0, plus_i, z2, minus_i] } else { [z0, minus_i, z2, plus_i] };
        if !INVERSE && let Some(w) = twiddles {
            z = [
                z[0],
                z[1].times::<false>(w[0]),
                z[2].times::<false>(w[1]),
                z[3].times::<false>(w[2]),
            ];
        }
        for (k, z) in z.into_iter().enumerate() {
            z.store(signal, point + k * gap);
        }
    }
}

/// The real and the imaginary parts.
#[derive(Clone, Copy)]
struct Complex<S: Simd>(Vector<f32, S>, Vector<f32, S>);

impl<S: Simd> Complex<S> {
    #[inline(always)]
    unsafe fn load(simd: S, signal: Signal, point: usize) -> Self {
        let at = point * S::F32_LANES;
        // SAFETY: the caller's signal has this point.
        unsafe {
            Complex(
                Vector::load(simd, signal.real.add(at)),
                Vector::load(simd, signal.imaginary.add(at)),
            )
        }
    }

    #[inline(always)]
    unsafe fn store(self, signal: Signal, point: usize) {
        // SAFETY: the caller's signal has this point.
        unsafe {
            self.0.store(signal.real.add(point * S::F32_LANES));
            self.1.store(signal.imaginary.add(point * S::F32_LANES));
        }
    }

    /// The sum and the difference.
    #[inline(always)]
    fn butterfly(self, other: Self) -> [Self; 2] {
        [Complex(self.0 + other.0, self.1 + other.1), Complex(self.0 - other.0, self.1 - other.1)]
    }

    /// The product with `other`, or with its conjugate.
    #[inline(always)]
    fn times<const CONJUGATE: bool>(self, other: Self) -> Self {
        match CONJUGATE {
            true => Complex(
                self.0.mul_add(other.0, self.1 * other.1),
                self.1 * other.0 - self.0 * other.1,
            ),
            false => Complex(
                self.0 * other.0 - self.1 * other.1,
                self.0.mul_add(other.1, self.1 * other.0),
            ),
        }
    }
}
