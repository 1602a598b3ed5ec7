//! The common activations on `f32`, as the prologue and the epilogue of a product apply them.
//!
//! Sigmoids are within 4 units of the last place. GELU is within `3e-7 |x|`. In its negative tail it is
//! also within 0.05% or 4e-8, whichever is more, as the tests of the ONNX standard require.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2};

use faltung_core::Map;

use super::four::{Four, ROUNDER, four, four_rows};
use super::{Isa, MAX_LANES, Ptr, Simd, Vector, vectorize};

/// The approximate GELU is `x sigmoid(a x + b x³)`, with these `a` and `b`.
pub(super) const GELU_TANH: [f32; 2] = {
    let slope = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    [slope, slope * 0.044715]
};

/// An activation that this kernel has. `Map::Copy` is the identity.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Activation(Map);

/// `to[row, column] = activation(from[row, column] * scale[column] + shift[column]
/// + residual[row, column])`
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
    /// It has the pitch of `to`.
    pub residual: Option<Ptr<f32>>,
}

impl Rows {
    pub fn in_place(start: Ptr<f32>, pitch: isize, rows: usize, columns: usize) -> Rows {
        let (pitches, [scale, shift, residual]) = ([pitch; 2], [None; 3]);
        Rows { to: start, from: start, pitches, rows, columns, scale, shift, residual }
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
            Map::Sigmoid => |x| x.sigmoid(),
            Map::Silu => |x| x / (x.of(1.0) + x.exp_times(-1.0)),
            Map::Gelu => |x| x.gelu(),
            Map::GeluTanh => |x| {
                let argument = x * (x * x).polynomial(GELU_TANH);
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
        let Rows { to, from, pitches, rows, columns, scale, shift, residual } = *self;
        let mut first = 0;
        while first < rows {
            let sinks = four_rows(to, pitches[0], first, rows);
            let sources = four_rows(from, pitches[1], first, rows);
            let mut column = 0;
            while column < columns {
                let count = columns - column;
                // SAFETY: the caller's promise; no more than the columns that are left are touched.
                unsafe {
                    let mut x = Four::load(simd, sources, column, count);
                    if let Some(scale) = scale {
                        x = x * Four::repeat(simd, scale.add(column), count);
                    }
                    if let Some(shift) = shift {
                        x = x + Four::repeat(simd, shift.add(column), count);
                    }
                    if let Some(residual) = residual {
                        let starts = four_rows(residual, pitches[0], first, rows);
                        x = x + Four::load(simd, starts, column, count);
                    }
                    formula(x).store(sinks, column, count);
                }
                column += Vector::<f32, S>::LANES;
            }
            first += 4;
        }
    }
}

impl<S: Simd> Four<S> {
    #[inline(always)]
    fn hardsigmoid(self) -> Self {
        self.polynomial([0.5, 1.0 / 6.0]).clamp(0.0, 1.0)
    }

    /// `max(x, 0) - |x| Φ(-|x|)`, where the logarithm of that tail is close to a polynomial.
    #[inline(always)]
    fn gelu(self) -> Self {
        const LOG2_OF_TAIL: [f32; 7] =
            [-1.0, -1.1511209, -0.45904744, -0.05301976, 0.007824112, -0.0006938135, 2.5229583e-05];
        const EXP2: [f32; 6] =
            [1.0, LN_2 - 1.8e-7, 0.24022242, 0.055507336, 0.009671513, 0.001326473];
        // At the bound the logarithm rounds to -127, which makes the tail zero.
        let distance = four!(self, |i| self.1[i].abs()).clamp(f32::NEG_INFINITY, 13.33);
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
        let special = [f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -3.0, 3.0, 13.33, -13.33];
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
                    Gelu => (3e-7 * x.abs()).min(5.1e-4 * want.abs() + 4e-8),
                    GeluTanh | Hardswish => 3e-7 * x.abs(),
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
