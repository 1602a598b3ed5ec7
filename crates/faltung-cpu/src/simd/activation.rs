//! The common activations on `f32`, as the prologue and the epilogue of a product apply them.
//!
//! A formula is a long chain of dependent instructions, so the kernel takes four vectors through it
//! side by side. Sigmoids are within 4 units of the last place. GELU is within `3e-7 |x|`, which
//! in its negative tail is an absolute error and not a relative one, as with PyTorch's `erf`.

#![expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LOG2_E};
use std::ops::{Add, Div, Mul, Sub};

use faltung_core::Map;

use super::{Isa, MAX_LANES, Ptr, Simd, Vector, vectorize};

/// An activation that this kernel has. `Map::Copy` is the identity.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Activation(Map);

/// `to[row, column] = activation(from[row, column] * scale[column] + shift[column])`
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub to: Ptr<f32>,
    pub from: Ptr<f32>,
    /// The distances between the rows of `to` and of `from`.
    pub pitches: [isize; 2],
    pub rows: usize,
    pub columns: usize,
    pub scale: Option<Ptr<f32>>,
    pub shift: Option<Ptr<f32>>,
}

impl Rows {
    pub fn in_place(start: Ptr<f32>, pitch: isize, rows: usize, columns: usize) -> Rows {
        let pitches = [pitch; 2];
        Rows { to: start, from: start, pitches, rows, columns, scale: None, shift: None }
    }
}

impl Activation {
    pub fn new(op: Map) -> Option<Activation> {
        use Map::*;
        let is_known = matches!(op, Copy | Relu | Relu6 | LeakyRelu(_) | Hardsigmoid | Hardswish)
            || matches!(op, Sigmoid | Silu | Gelu | GeluTanh | Mish);
        is_known.then_some(Activation(op))
    }

    /// Maps `len` adjacent elements.
    ///
    /// # Safety
    /// As for [`apply`](Self::apply).
    pub unsafe fn apply_flat(self, isa: Isa, to: Ptr<f32>, from: Ptr<f32>, len: usize) {
        let (rows, rest) = (len / (4 * MAX_LANES), len % (4 * MAX_LANES));
        let most = Rows { from, ..Rows::in_place(to, 4 * MAX_LANES as isize, rows, 4 * MAX_LANES) };
        let [to, from] = [to, from].map(|start| start.add(len - rest));
        // SAFETY: the caller's promise; the two parts cover the elements.
        unsafe {
            self.apply(isa, &most);
            self.apply(isa, &Rows { to, from, rows: 1, columns: rest, ..most });
        }
    }

    /// # Safety
    /// All that `rows` describes is readable, and `to` is writable and this thread's. It is `from`
    /// itself, or does not overlap it.
    pub unsafe fn apply(self, isa: Isa, rows: &Rows) {
        if rows.rows == 0 || rows.columns == 0 {
            return;
        }
        macro_rules! table {
            ($($op:pat => |$x:ident| $formula:expr,)*) => {
                // SAFETY: the caller's promise.
                vectorize!(isa, |simd| unsafe {
                    match self.0 {
                        $($op => rows.map(simd, #[inline(always)] |$x| $formula),)*
                        _ => unreachable!("`new` takes no other"),
                    }
                })
            };
        }
        let (low, high) = match self.0 {
            Map::Relu => (0.0, f32::INFINITY),
            Map::Relu6 => (0.0, 6.0),
            _ => (f32::NEG_INFINITY, f32::INFINITY),
        };
        table! {
            Map::Copy | Map::Relu | Map::Relu6 => |x| x.clamp(low, high),
            Map::LeakyRelu(slope) => |x| x.if_positive(x, x * x.of(slope as f32)),
            Map::Hardsigmoid => |x| x.hardsigmoid(),
            Map::Hardswish => |x| x * x.hardsigmoid(),
            Map::Sigmoid => |x| x.of(1.0) / (x.of(1.0) + x.exp_times(-1.0)),
            Map::Silu => |x| x / (x.of(1.0) + x.exp_times(-1.0)),
            Map::Gelu => |x| x.gelu(),
            Map::GeluTanh => |x| {
                let slope = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
                let argument = x * (x * x).polynomial([slope, slope * 0.044715]);
                x / (x.of(1.0) + argument.exp_times(-1.0))
            },
            Map::Mish => |x| {
                // `tanh(ln(1 + e))` is `n / (n + 2)`, with `n = e (e + 2)`.
                let e = x.clamp(f32::NEG_INFINITY, 20.0).exp_times(1.0);
                let n = e * (e + x.of(2.0));
                x * (n / (n + x.of(2.0)))
            },
        }
    }
}

impl Rows {
    /// # Safety
    /// As for [`Activation::apply`], and there is a row.
    #[inline(always)]
    unsafe fn map<S: Simd>(&self, simd: S, formula: impl Fn(Four<S>) -> Four<S>) {
        let Rows { to, from, pitches, rows, columns, scale, shift } = *self;
        let lanes = Vector::<f32, S>::LANES;
        let mut first = 0;
        while first < rows {
            // The last row is repeated to make four. All are loaded before any is stored.
            let (mut sinks, mut sources) = ([to; 4], [from; 4]);
            for i in 0..4 {
                let row = (first + i).min(rows - 1) as isize;
                (sinks[i], sources[i]) =
                    (to.offset(row * pitches[0]), from.offset(row * pitches[1]));
            }
            let mut column = 0;
            while column < columns {
                let count = columns - column;
                let mut x = Four(simd, [Vector::zero(simd); 4]);
                // SAFETY: the caller's promise; no more than the columns that are left are touched.
                unsafe {
                    for i in 0..4 {
                        x.1[i] = Vector::load_up_to(simd, sources[i].add(column), count);
                    }
                    if let Some(scale) = scale {
                        x = x * Four(simd, [Vector::load_up_to(simd, scale.add(column), count); 4]);
                    }
                    if let Some(shift) = shift {
                        x = x + Four(simd, [Vector::load_up_to(simd, shift.add(column), count); 4]);
                    }
                    let y = formula(x);
                    for i in 0..4 {
                        y.1[i].store_up_to(sinks[i].add(column), count);
                    }
                }
                column += lanes;
            }
            first += 4;
        }
    }
}

/// Four vectors that go through the same instructions.
#[derive(Clone, Copy)]
struct Four<S: Simd>(S, [Vector<f32, S>; 4]);

/// The `Four` whose vector `$i` is `$each`.
macro_rules! four {
    ($like:expr, |$i:ident| $each:expr) => {{
        let mut result = $like;
        for $i in 0..4 {
            result.1[$i] = $each;
        }
        result
    }};
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<S: Simd> $trait for Four<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                four!(self, |i| self.1[i].$method(other.1[i]))
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

/// Adding this rounds a small number `n`, and leaves the exponent field of `2ⁿ` in the low bits.
const ROUNDER: f32 = ((3 << 22) + 127) as f32;

impl<S: Simd> Four<S> {
    #[inline(always)]
    fn of(self, value: f32) -> Self {
        Four(self.0, [Vector::splat(self.0, value); 4])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        four!(self, |i| self.1[i].mul_add(factor.1[i], addend.1[i]))
    }

    /// Keeps NaN.
    #[inline(always)]
    fn clamp(self, low: f32, high: f32) -> Self {
        four!(self, |i| self.1[i].clamp(self.of(low).1[i], self.of(high).1[i]))
    }

    #[inline(always)]
    fn if_positive(self, then: Self, otherwise: Self) -> Self {
        four!(self, |i| self.1[i].if_positive(then.1[i], otherwise.1[i]))
    }

    /// `coefficients[0] + coefficients[1] * self + ..`
    #[inline(always)]
    fn polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut sum = self.of(coefficients[N - 1]);
        for k in (0..N - 1).rev() {
            sum = sum.mul_add(self, self.of(coefficients[k]));
        }
        sum
    }

    /// The same in a loop that stays one. Unrolled, the compiler would finish each vector before it
    /// starts the next, and the processor would wait for each result.
    #[inline(always)]
    fn long_polynomial(self, coefficients: &[f32]) -> Self {
        let (&highest, others) = coefficients.split_last().expect("there are some");
        let mut sum = self.of(highest);
        for &coefficient in std::hint::black_box(others).iter().rev() {
            sum = sum.mul_add(self, self.of(coefficient));
        }
        sum
    }

    #[inline(always)]
    fn hardsigmoid(self) -> Self {
        self.polynomial([0.5, 1.0 / 6.0]).clamp(0.0, 1.0)
    }

    /// `2ⁿ`, where this is `n + ROUNDER`. It is 0 for -127, and infinite for 128.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        four!(self, |i| self.1[i].low_bits_as_exponent())
    }

    /// `exp(sign * self)`, which has no subnormal results. The coefficients here and below minimise
    /// the largest error.
    #[inline(always)]
    fn exp_times(self, sign: f32) -> Self {
        let x = if sign > 0.0 { self.clamp(-88.0, 89.0) } else { self.clamp(-89.0, 88.0) };
        let shifted = x.mul_add(self.of(sign * LOG2_E), self.of(ROUNDER));
        let n = shifted - self.of(ROUNDER);
        // Without a fused multiply-add, only a factor with few bits gives an exact product.
        let leading = if S::FUSED { LN_2 } else { 355.0 / 512.0 };
        let rest = (std::f64::consts::LN_2 - f64::from(leading)) as f32;
        let r = n.mul_add(self.of(-sign * rest), n.mul_add(self.of(-sign * leading), x));
        let terms =
            [1.0, sign * 0.9999997, 0.4999915, sign * 0.16667636, 0.04189793, sign * 0.008290316];
        r.polynomial(terms) * shifted.power_of_two()
    }

    /// `max(x, 0) - |x| Φ(-|x|)`, where the logarithm of that tail is close to a polynomial.
    #[inline(always)]
    fn gelu(self) -> Self {
        const LOG2_OF_TAIL: [f32; 7] =
            [-1.0, -1.151117, -0.45908126, -0.05293071, 0.0077284435, -0.0006498477, 1.8106057e-05];
        const EXP2: [f32; 6] =
            [1.0, LN_2 - 1.8e-7, 0.24022242, 0.055507336, 0.009671513, 0.001326473];
        // At the bound the logarithm rounds to -127, which makes the tail zero.
        let distance = four!(self, |i| self.1[i].abs()).clamp(f32::NEG_INFINITY, 12.32);
        let logarithm = distance.long_polynomial(&LOG2_OF_TAIL);
        let shifted = logarithm + self.of(ROUNDER);
        let fraction = logarithm - (shifted - self.of(ROUNDER));
        let scale = (self.of(0.0) - distance) * shifted.power_of_two();
        let positive = four!(self, |i| self.1[i].without_negatives());
        fraction.long_polynomial(&EXP2).mul_add(scale, positive)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Apply;

    #[test]
    fn each_is_near_its_formula_in_f64() {
        use Map::*;
        let special = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -3.0, 3.0, 12.32, -12.32];
        let grid = (-9000..9000).map(|step| step as f32 / 97.0);
        let all = (0..=u32::MAX).step_by(65_521).map(f32::from_bits).chain(grid).chain(special);
        let x = Vec::from_iter(all);
        let wide = Vec::from_iter(x.iter().map(|&own| f64::from(own)));
        let ops = [Relu, Relu6, LeakyRelu(-0.5), Hardsigmoid, Hardswish, Sigmoid, Silu, Mish];
        for (isa, op) in Isa::available()
            .flat_map(|isa| ops.into_iter().chain([Gelu, GeluTanh]).map(move |op| (isa, op)))
        {
            let (mut got, mut exact) = (x.clone(), Vec::with_capacity(x.len()));
            let start = Ptr::new(got.as_mut_ptr(), x.len());
            f64::apply(isa, op, &[&wide[..]; _], &mut exact.spare_capacity_mut()[..x.len()])
                .unwrap();
            // SAFETY: both vectors have as many elements as `x`, and `exact` has just got them.
            unsafe {
                exact.set_len(x.len());
                Activation::new(op).unwrap().apply_flat(isa, start, start, x.len());
            }
            for ((&x, got), want) in wide.iter().zip(got).zip(exact) {
                let limit = match op {
                    Gelu | GeluTanh | Hardswish => 3e-7 * x.abs(),
                    Hardsigmoid => 1e-7,
                    _ => 4.8e-7 * want.abs(),
                };
                // The limit of GELU at minus infinity is 0, where its formula gives NaN.
                let want = if op == Gelu && x == f64::NEG_INFINITY { 0.0 } else { want };
                let is_same = f64::from(got) == want || (got.is_nan() && want.is_nan());
                let is_near = want.is_finite() && (f64::from(got) - want).abs() <= limit + 1e-35;
                assert!(is_same || is_near, "{op:?} of {x} on {}: {got}, {want}", isa.name());
                assert!(x > -200.0 || want != 0.0 || got == 0.0 || x.is_nan(), "{op:?} of {x}");
            }
        }
    }
}
