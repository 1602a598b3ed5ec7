//! Fourier transforms over powers of two, of a different real signal in each lane.
//!
//! A signal's even and odd elements are the real and imaginary parts of a complex one of half the
//! length, which is what is transformed. [`Fft::correlate`] takes the two halves apart again.
//!
//! The transforms serve correlation, for which the order of the frequencies does not matter. So the
//! forward transform leaves them in digit-reversed order, the inverse takes them so, and nothing is
//! shuffled.

use std::f64::consts::TAU;
use std::sync::OnceLock;

use faltung_core::DType;
use smallvec::SmallVec;

use crate::runtime::fork;
use crate::simd::{Isa, Ptr, Simd, Vector, vectorize};

/// The longest transform.
pub(crate) const MAX_LEN: usize = 1 << 16;
/// So many points fit the L1 cache, and go through all their remaining stages at once.
const LEAF: usize = 128;

/// The transform of a box of real elements in row-major order, along all its axes. A signal has a
/// vector for each element, and so two for each complex point.
pub(crate) struct Fft {
    points: usize,
    stages: SmallVec<[Stage; 12]>,
    /// For each row of the spectrum, the one with the negated frequencies.
    mirror_rows: Vec<usize>,
    /// For each column, the one with the negated frequency, and its own root of unity.
    columns: Vec<(usize, [f32; 2])>,
}

/// Butterflies that cut runs of points into `radix` shorter ones.
struct Stage {
    radix: usize,
    /// A run has `roots.len()` positions along the axis, and `inner` points at each.
    inner: usize,
    roots: &'static [[f32; 2]],
}

impl Fft {
    /// # Panics
    /// Unless the box has a power of two of elements, from 2 to [`MAX_LEN`].
    pub fn new(size: &[usize]) -> Fft {
        let len: usize = size.iter().product();
        assert!(len.is_power_of_two() && (2..=MAX_LEN).contains(&len));
        let last = size.iter().rposition(|&size| size > 1).expect("there are two elements");
        let (outer, width) = (&size[..last], size[last] / 2);
        let (mut stages, mut inner) = (SmallVec::new(), len / 2);
        for &(mut positions) in outer.iter().chain([&width]) {
            inner /= positions;
            while positions > 1 {
                stages.push(Stage { radix: radix(positions), inner, roots: roots(positions) });
                positions /= radix(positions);
            }
        }
        let mirror_rows = outer.iter().fold(vec![0], |rows, &size| {
            let own = mirrors(&frequencies(size));
            rows.iter().flat_map(|row| own.iter().map(move |mirror| row * size + mirror)).collect()
        });
        let (frequencies, roots) = (frequencies(width), roots(width));
        let columns = mirrors(&frequencies).into_iter().zip(frequencies.iter().map(|&k| roots[k]));
        Fft { points: len / 2, stages, mirror_rows, columns: columns.collect() }
    }

    /// The number of real elements.
    pub fn len(&self) -> usize {
        2 * self.points
    }

    /// # Safety
    /// The signal has this length, and no other thread uses it.
    pub unsafe fn forward(&self, isa: Isa, signal: Ptr<f32>) {
        // SAFETY: the caller's promise.
        unsafe { run::<false>(isa, &self.stages, signal, self.points) }
    }

    /// The adjoint of [`forward`](Self::forward).
    ///
    /// # Safety
    /// As for that function.
    pub unsafe fn inverse(&self, isa: Isa, signal: Ptr<f32>) {
        // SAFETY: the caller's promise.
        unsafe { run::<true>(isa, &self.stages, signal, self.points) }
    }

    /// Writes or adds to `sum` the spectrum whose inverse is `c[i] = Σ a[i + k] b[k]`.
    ///
    /// With `⋆` for the correlation of the halves, `c_even = a_even ⋆ b_even + a_odd ⋆ b_odd`, and
    /// `c_odd = a_odd ⋆ b_even + a_even ⋆ b_odd`, whose last term is taken one point further on.
    ///
    /// # Safety
    /// All three have this length, and no other thread uses the sum, which may be `a`.
    pub unsafe fn correlate(&self, isa: Isa, sum: Ptr<f32>, [a, b]: [Ptr<f32>; 2], add: bool) {
        let width = self.columns.len();
        vectorize!(isa, |simd| {
            let scale = Vector::splat(simd, 0.25 / self.points as f32);
            let zero = Complex::splat(simd, [0.0; 2]);
            let rows = self.mirror_rows.iter().enumerate();
            for (row, &mirror_row) in rows.filter(|(own, mirror)| own <= mirror) {
                for (column, &(mirror_column, root)) in self.columns.iter().enumerate() {
                    let point = row * width + column;
                    let mirror = mirror_row * width + mirror_column;
                    if mirror < point {
                        continue;
                    }
                    let root = Complex::splat(simd, root);
                    // SAFETY: the caller's promise. Both points are read before either is written.
                    unsafe {
                        let [a_even, a_odd] = Complex::halves(simd, a, [point, mirror]);
                        let [b_even, b_odd] = Complex::halves(simd, b, [point, mirror]);
                        let even = a_even.times::<true>(b_even).plus_times_conj(a_odd, b_odd);
                        let shifted = a_even.times::<true>(b_odd);
                        let odd = a_odd.times::<true>(b_even).plus_times_conj(shifted, root);
                        let old_point = if add { Complex::load(simd, sum, point) } else { zero };
                        let old_mirror = if add { Complex::load(simd, sum, mirror) } else { zero };
                        let new_point = Complex(even.0 - odd.1, odd.0 + even.1);
                        let new_mirror = Complex(even.0 + odd.1, odd.0 - even.1);
                        new_point.scale_add(scale, old_point).store(sum, point);
                        new_mirror.scale_add(scale, old_mirror).store(sum, mirror);
                    }
                }
            }
        })
    }
}

/// The radix of the first stage on an axis with so many positions.
fn radix(positions: usize) -> usize {
    positions.min(4)
}

/// The frequency that the forward transform leaves at each position of an axis.
fn frequencies(len: usize) -> Vec<usize> {
    if len == 1 {
        return vec![0];
    }
    let (radix, rest) = (radix(len), frequencies(len / radix(len)));
    (0..radix).flat_map(|digit| rest.iter().map(move |rest| digit + radix * rest)).collect()
}

/// For each position, the one that has the negated frequency.
fn mirrors(frequencies: &[usize]) -> Vec<usize> {
    let mut positions = vec![0; frequencies.len()];
    frequencies.iter().enumerate().for_each(|(position, &k)| positions[k] = position);
    frequencies.iter().map(|k| positions[k.wrapping_neg() & (positions.len() - 1)]).collect()
}

/// `exp(-2πi k / len)` for each `k`.
fn roots(len: usize) -> &'static [[f32; 2]] {
    static TABLES: [OnceLock<Vec<[f32; 2]>>; MAX_LEN.ilog2() as usize + 1] =
        [const { OnceLock::new() }; _];
    let root = |k: usize| (-TAU * k as f64 / len as f64).sin_cos();
    let table = || (0..len).map(root).map(|(sin, cos)| [cos as f32, sin as f32]).collect();
    fork::once::<Vec<_>>(&TABLES[len.ilog2() as usize], table)
}

/// Runs `stages` on `len` points, depth first, so that each stage works in the smallest cache it
/// can.
///
/// # Safety
/// The signal has `len` points, and no other thread uses them.
unsafe fn run<const INVERSE: bool>(isa: Isa, stages: &[Stage], signal: Ptr<f32>, len: usize) {
    let Some((stage, rest)) = stages.split_first() else { return };
    let parts = if len > LEAF { stage.radix } else { 1 };
    // SAFETY: the stage and each of the parts stay within the `len` points.
    unsafe {
        if !INVERSE {
            stage.apply::<false>(isa, signal, len);
        }
        for first in (0..len).step_by(len / parts) {
            run::<INVERSE>(isa, rest, signal.add(2 * first * isa.lanes(DType::F32)), len / parts);
        }
        if INVERSE {
            stage.apply::<true>(isa, signal, len);
        }
    }
}

impl Stage {
    /// # Safety
    /// As for [`run`].
    unsafe fn apply<const INVERSE: bool>(&self, isa: Isa, signal: Ptr<f32>, len: usize) {
        let run = self.roots.len() * self.inner;
        let gap = run / self.radix;
        vectorize!(isa, |simd| for position in 0..self.roots.len() / self.radix {
            let twiddle = |power: usize| self.roots[power * position];
            let mut twiddles = [Complex::splat(simd, [0.0; 2]); 3];
            for (to, root) in twiddles.iter_mut().zip([twiddle(1), twiddle(2), twiddle(3)]) {
                *to = Complex::splat(simd, root);
            }
            let mut first = position * self.inner;
            while first < len {
                for point in first..first + self.inner {
                    let twiddles = (position > 0).then_some(twiddles);
                    // SAFETY: a butterfly's points lie in one run.
                    unsafe {
                        match self.radix {
                            2 => butterfly2(simd, signal, point, gap),
                            _ => butterfly4::<_, INVERSE>(simd, signal, point, gap, twiddles),
                        }
                    }
                }
                first += run;
            }
        })
    }
}

/// The radix-2 butterfly. Only an axis's last stage has this radix, so it needs no twiddles.
///
/// # Safety
/// The signal has both points, and no other thread uses them.
#[inline(always)]
unsafe fn butterfly2<S: Simd>(simd: S, signal: Ptr<f32>, point: usize, gap: usize) {
    // SAFETY: the caller's signal has both points.
    unsafe {
        let first = Complex::load(simd, signal, point);
        let [sum, difference] = first.butterfly(Complex::load(simd, signal, point + gap));
        sum.store(signal, point);
        difference.store(signal, point + gap);
    }
}

/// The radix-4 butterfly.
///
/// # Safety
/// The signal has all four points, and no other thread uses them.
#[inline(always)]
unsafe fn butterfly4<S: Simd, const INVERSE: bool>(
    simd: S,
    signal: Ptr<f32>,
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
        if INVERSE && let Some([w1, w2, w3]) = twiddles {
            z = [z[0], z[1].times::<true>(w1), z[2].times::<true>(w2), z[3].times::<true>(w3)];
        }
        let ([even_sum, even], [odd_sum, odd]) = (z[0].butterfly(z[2]), z[1].butterfly(z[3]));
        let [z0, z2] = even_sum.butterfly(odd_sum);
        let minus_i = Complex(even.0 + odd.1, even.1 - odd.0);
        let plus_i = Complex(even.0 - odd.1, even.1 + odd.0);
        z = if INVERSE { [z0, plus_i, z2, minus_i] } else { [z0, minus_i, z2, plus_i] };
        if !INVERSE && let Some([w1, w2, w3]) = twiddles {
            z = [z[0], z[1].times::<false>(w1), z[2].times::<false>(w2), z[3].times::<false>(w3)];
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
    fn splat(simd: S, [re, im]: [f32; 2]) -> Self {
        Complex(Vector::splat(simd, re), Vector::splat(simd, im))
    }

    /// # Safety
    /// The signal has this point.
    #[inline(always)]
    unsafe fn load(simd: S, signal: Ptr<f32>, point: usize) -> Self {
        let (re, im) = (2 * point * S::F32_LANES, (2 * point + 1) * S::F32_LANES);
        // SAFETY: the caller's signal has this point.
        unsafe { Complex(Vector::load(simd, signal.add(re)), Vector::load(simd, signal.add(im))) }
    }

    /// # Safety
    /// The signal has this point, and no other thread uses it.
    #[inline(always)]
    unsafe fn store(self, signal: Ptr<f32>, point: usize) {
        // SAFETY: the caller's signal has this point.
        unsafe {
            self.0.store(signal.add(2 * point * S::F32_LANES));
            self.1.store(signal.add((2 * point + 1) * S::F32_LANES));
        }
    }

    /// Twice the spectra of a signal's even and odd elements, from a point and its mirror image.
    ///
    /// # Safety
    /// The signal has both points.
    #[inline(always)]
    unsafe fn halves(simd: S, signal: Ptr<f32>, [point, mirror]: [usize; 2]) -> [Self; 2] {
        // SAFETY: the caller's signal has both points.
        let (z, w) = unsafe { (Self::load(simd, signal, point), Self::load(simd, signal, mirror)) };
        [Complex(z.0 + w.0, z.1 - w.1), Complex(z.1 + w.1, w.0 - z.0)]
    }

    /// `self + a conj(b)`
    #[inline(always)]
    fn plus_times_conj(self, a: Self, b: Self) -> Self {
        Complex(a.0.mul_add(b.0, a.1.mul_add(b.1, self.0)), a.1.mul_add(b.0, self.1) - a.0 * b.1)
    }

    /// `self * scale + addend`
    #[inline(always)]
    fn scale_add(self, scale: Vector<f32, S>, addend: Self) -> Self {
        Complex(self.0.mul_add(scale, addend.0), self.1.mul_add(scale, addend.1))
    }

    /// The sum and the difference.
    #[inline(always)]
    fn butterfly(self, other: Self) -> [Self; 2] {
        [Complex(self.0 + other.0, self.1 + other.1), Complex(self.0 - other.0, self.1 - other.1)]
    }

    /// `(a + ib) (c + id)`, or `(a + ib) (c - id)` with the conjugate.
    #[inline(always)]
    fn times<const CONJUGATE: bool>(self, other: Self) -> Self {
        let (Complex(a, b), Complex(c, d)) = (self, other);
        match CONJUGATE {
            true => Complex(a.mul_add(c, b * d), b * c - a * d),
            false => Complex(a * c - b * d, a.mul_add(d, b * c)),
        }
    }
}
