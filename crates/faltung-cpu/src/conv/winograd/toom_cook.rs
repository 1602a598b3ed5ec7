//! The three Toom-Cook matrices of Winograd's algorithm, applied to one row of vectors.
//!
//! With `P` points, `P - r + 1` outputs of `r` taps take `P` multiplications. `G` evaluates a
//! polynomial at the points, and `A` is the same for another degree. `Bᵀ` holds their Lagrange
//! polynomials.
//!
//! ```text
//! y = Aᵀ (G w ⊙ Bᵀ x)        dw = Aᵀ (G dy ⊙ Bᵀ x)
//! ```
//!
//! The points are pairs `±a`, then 0 if `P` is even, and last infinity. A pair shares its even and
//! odd terms, which halves the arithmetic. All loops here have constant bounds and coefficients,
//! and compile to straight formulas.

use crate::simd::{Simd, Vector};

pub(super) type Lanes<S> = Vector<f32, S>;

pub(super) const MAX_POINTS: usize = 8;
const MAX_PAIRS: usize = 3;

/// The coefficients for `P` points.
pub(super) struct Points<const P: usize>;

impl<const P: usize> Points<P> {
    const PAIRS: usize = (P - 1) / 2;
    /// 1 if zero is a point, and else 0.
    const ZERO: usize = (P - 1) % 2;
    /// The `a` of each pair: the sixteenths that amplify rounding errors least, over all schemes.
    const A: [f64; MAX_PAIRS] = match P {
        5 => [0.5, 1.1875, 0.0],
        6 => [0.6875, 1.4375, 0.0],
        _ => [1.0, 0.5, 2.0],
    };

    /// `POWERS[j][k] = aⱼᵏ`
    const POWERS: [[f32; MAX_POINTS]; MAX_PAIRS] = {
        let (mut powers, mut i) = ([[1.0; MAX_POINTS]; MAX_PAIRS], 0);
        while i < MAX_PAIRS * MAX_POINTS {
            let (j, k) = (i / MAX_POINTS, i % MAX_POINTS);
            powers[j][k] = if k == 0 { 1.0 } else { powers[j][k - 1] * Self::A[j] as f32 };
            i += 1;
        }
        powers
    };

    /// For each `j`, the coefficients in `x²` of `Qⱼ = Π (x² - aᵢ²)` over all `i` but `j`, and the
    /// factor that makes the basis polynomials of `±aⱼ` one there. Row `PAIRS` leaves out no `i`,
    /// and has the factor for the point zero.
    const PRODUCTS: [([f32; MAX_PAIRS + 1], f32); MAX_PAIRS + 1] = {
        let (mut rows, mut j) = ([([0.0; MAX_PAIRS + 1], 0.0); MAX_PAIRS + 1], 0);
        while j <= Self::PAIRS {
            let at = if j < Self::PAIRS { Self::A[j] } else { 0.0 };
            let pair = if Self::ZERO == 1 { 2.0 * at * at } else { 2.0 * at };
            let mut value = if j == Self::PAIRS { 1.0 } else { pair };
            let (mut q, mut i) = ([1.0, 0.0, 0.0, 0.0], 0);
            while i < Self::PAIRS {
                if i != j {
                    let root = Self::A[i] * Self::A[i];
                    q = [-root * q[0], q[0] - root * q[1], q[1] - root * q[2], q[2] - root * q[3]];
                    value *= at * at - root;
                }
                i += 1;
            }
            rows[j] = ([q[0] as f32, q[1] as f32, q[2] as f32, q[3] as f32], (1.0 / value) as f32);
            j += 1;
        }
        rows
    };

    /// `Bᵀ`: weighs `P` pixels by the coefficients of each point's Lagrange polynomial.
    #[inline(always)]
    pub fn basis<S: Simd>(simd: S, x: [Lanes<S>; P]) -> [Lanes<S>; P] {
        let mut result = x;
        for j in 0..Self::PAIRS {
            let ((q, scale), a) = (Self::PRODUCTS[j], Self::POWERS[j][1]);
            let low = weigh(simd, &q[..Self::PAIRS], &x[Self::ZERO..]);
            let high = weigh(simd, &q[..Self::PAIRS], &x[Self::ZERO + 1..]);
            let (even, odd) = if Self::ZERO == 1 {
                ((high, scale), (low, scale * a))
            } else {
                ((low, scale * a), (high, scale))
            };
            let shared = even.0 * Lanes::splat(simd, even.1);
            result[2 * j] = odd.0.mul_add(Lanes::splat(simd, odd.1), shared);
            result[2 * j + 1] = odd.0.mul_add(Lanes::splat(simd, -odd.1), shared);
        }
        let (q, scale) = Self::PRODUCTS[Self::PAIRS];
        if Self::ZERO == 1 {
            for k in 1..=Self::PAIRS {
                let sum = if k == 1 { x[0] } else { result[P - 2] };
                result[P - 2] = x[2 * k].mul_add(Lanes::splat(simd, q[k] * scale), sum);
            }
        }
        result[P - 1] = weigh(simd, &q[..=Self::PAIRS], &x[Self::ZERO..]);
        result
    }

    /// `G`: the polynomial with `N` coefficients at each point. At infinity it is the last one.
    #[inline(always)]
    pub fn evaluate<S: Simd, const N: usize>(simd: S, c: [Lanes<S>; N]) -> [Lanes<S>; P] {
        let mut result = [c[0]; P];
        for j in 0..Self::PAIRS {
            let (powers, mut sums) = (Self::POWERS[j], [c[0], c[1 % N]]);
            for k in 2..N {
                sums[k % 2] = c[k].mul_add(Lanes::splat(simd, powers[k - k % 2]), sums[k % 2]);
            }
            result[2 * j] = sums[1].mul_add(Lanes::splat(simd, powers[1]), sums[0]);
            result[2 * j + 1] = sums[1].mul_add(Lanes::splat(simd, -powers[1]), sums[0]);
        }
        result[P - 1] = c[N - 1];
        result
    }

    /// `Aᵀ`, the transpose of [`evaluate`](Self::evaluate): the sums of `value * pointᵏ`.
    #[inline(always)]
    pub fn moments<S: Simd, const N: usize>(simd: S, values: [Lanes<S>; P]) -> [Lanes<S>; N] {
        let mut result = [values[P - 1]; N];
        for j in 0..Self::PAIRS {
            let terms = [values[2 * j] + values[2 * j + 1], values[2 * j] - values[2 * j + 1]];
            for k in 0..N {
                let (term, power) = (terms[k % 2], Lanes::splat(simd, Self::POWERS[j][k]));
                result[k] = match (j, k) {
                    (0, 0) if Self::ZERO == 1 => term + values[P - 2],
                    (0, 0) => term,
                    (_, 0) => term + result[0],
                    (0, _) if k < N - 1 => term * power,
                    _ => term.mul_add(power, result[k]),
                };
            }
        }
        result
    }
}

/// `Σ q[k] x[2k]`, where the last of `q` is 1.
#[inline(always)]
fn weigh<S: Simd>(simd: S, q: &[f32], x: &[Lanes<S>]) -> Lanes<S> {
    let mut sum = x[2 * (q.len() - 1)];
    for k in (0..q.len() - 1).rev() {
        sum = x[2 * k].mul_add(Lanes::splat(simd, q[k]), sum);
    }
    sum
}
