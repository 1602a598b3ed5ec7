//! The backward pass of the common activations on `f32`, with the sums that the layer before needs
//! for its bias and its scale. A slope is within 2e-6 of the exact one.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use faltung_core::Map;

use super::activation::GELU_TANH;
use super::four::{Four, four, four_rows};
use super::{Isa, MAX_LANES, Ptr, Simd, Vector, vectorize};

/// The gradient of an activation that this kernel has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slope(Map);

/// `to[row, column] = grad[row, column] * slope(at[row, column] * scale[column] + shift[column])`,
/// on matrices whose rows are adjacent.
#[derive(Clone, Copy)]
pub(crate) struct GradRows {
    pub to: Ptr<f32>,
    pub grad: Ptr<f32>,
    pub at: Ptr<f32>,
    pub rows: usize,
    pub columns: usize,
    /// The scale and the shift.
    pub factors: Option<[Ptr<f32>; 2]>,
    /// A vector to which each column's `Σ to` is added.
    pub sums: Option<Ptr<f32>>,
    pub products: Option<Products>,
}

/// `Σ to (with - centre)` of each column is added to `sums`.
#[derive(Clone, Copy)]
pub(crate) struct Products {
    pub sums: Ptr<f32>,
    pub with: Ptr<f32>,
    pub centre: Ptr<f32>,
}

impl Slope {
    pub fn new(op: Map) -> Option<Slope> {
        use Map::*;
        let is_known = matches!(op, ReluGrad | Relu6Grad | LeakyReluGrad(_) | HardswishGrad)
            || matches!(op, SiluGrad | GeluGrad | GeluTanhGrad);
        is_known.then_some(Slope(op))
    }

    /// Maps `len` adjacent elements.
    ///
    /// # Safety
    /// As for [`apply`](Self::apply).
    pub unsafe fn apply_flat(self, isa: Isa, starts: [Ptr<f32>; 3], len: usize) {
        let width = 4 * MAX_LANES;
        let most = len - len % width;
        for (first, rows, columns) in [(0, len / width, width), (most, 1, len - most)] {
            let [to, grad, at] = starts.map(|start| start.add(first));
            let (factors, sums, products) = (None, None, None);
            let rows = GradRows { to, grad, at, rows, columns, factors, sums, products };
            // SAFETY: the caller's promise; the two parts cover the elements.
            unsafe { self.apply(isa, &rows) };
        }
    }

    /// # Safety
    /// All that `rows` describes is readable. `to` and the sums are writable and this thread's. `to`
    /// is `grad` itself, or overlaps nothing.
    pub unsafe fn apply(self, isa: Isa, rows: &GradRows) {
        macro_rules! table {
            ($($op:pat => |$grad:ident, $x:ident| $formula:expr,)*) => {
                // SAFETY: the caller's promise.
                vectorize!(isa, |simd| unsafe {
                    match self.0 {
                        $($op => rows.map(simd, #[inline(always)] |$grad, $x| $formula),)*
                        _ => unreachable!("`new` takes no other"),
                    }
                })
            };
        }
        let ceiling = if self.0 == Map::Relu6Grad { 6.0 } else { f32::NAN };
        table! {
            Map::ReluGrad | Map::Relu6Grad => |grad, x| grad.where_inside(x, 0.0, ceiling),
            Map::LeakyReluGrad(slope) => |grad, x| x.if_positive(grad, grad * x.of(slope as f32)),
            Map::HardswishGrad => |grad, x| {
                let rising = grad * x.polynomial([0.5, 1.0 / 3.0]);
                (x.of(3.0) - x).if_positive(rising, grad).where_inside(x, -3.0, f32::NAN)
            },
            Map::SiluGrad => |grad, x| grad * x.gated_slope(x),
            Map::GeluGrad => |grad, x| grad * x.gelu_slope(),
            Map::GeluTanhGrad => |grad, x| {
                let ([linear, cubic], square) = (GELU_TANH, x * x);
                let growth = x * square.polynomial([linear, 3.0 * cubic]);
                grad * (x * square.polynomial(GELU_TANH)).gated_slope(growth)
            },
        }
    }
}

impl GradRows {
    /// # Safety
    /// As for [`Slope::apply`].
    #[inline(always)]
    unsafe fn map<S: Simd>(&self, simd: S, formula: impl Fn(Four<S>, Four<S>) -> Four<S>) {
        let GradRows { to, grad, at, rows, columns, factors, sums, products } = *self;
        let mut first = 0;
        while first < rows {
            let (pitch, distinct) = (columns as isize, rows - first);
            let sinks = four_rows(to, pitch, first, rows);
            let (grads, points) =
                (four_rows(grad, pitch, first, rows), four_rows(at, pitch, first, rows));
            let mut column = 0;
            while column < columns {
                let count = columns - column;
                // SAFETY: the caller's promise; no more than the columns that are left are touched.
                unsafe {
                    let mut x = Four::load(simd, points, column, count);
                    if let Some([scale, shift]) = factors {
                        x = x * Four::repeat(simd, scale.add(column), count)
                            + Four::repeat(simd, shift.add(column), count);
                    }
                    let result = formula(Four::load(simd, grads, column, count), x);
                    result.store(sinks, column, count);
                    if let Some(sums) = sums {
                        result.add_to(sums.add(column), distinct, count);
                    }
                    if let Some(Products { sums, with, centre }) = products {
                        let starts = four_rows(with, pitch, first, rows);
                        let centred = Four::load(simd, starts, column, count)
                            - Four::repeat(simd, centre.add(column), count);
                        (result * centred).add_to(sums.add(column), distinct, count);
                    }
                }
                column += Vector::<f32, S>::LANES;
            }
            first += 4;
        }
    }
}

impl<S: Simd> Four<S> {
    /// Adds the first `distinct` of the four vectors to the `count` elements at `sums`.
    ///
    /// # Safety
    /// Those are readable and writable.
    #[inline(always)]
    unsafe fn add_to(self, sums: Ptr<f32>, distinct: usize, count: usize) {
        let [a, b, c, d] = self.1;
        let sum = match distinct {
            4.. => (a + b) + (c + d),
            3 => a + b + c,
            2 => a + b,
            _ => a,
        };
        // SAFETY: the caller's promise.
        unsafe { (Vector::load_up_to(self.0, sums, count) + sum).store_up_to(sums, count) };
    }

    /// Zero where `x` is at most `low` or at least `high`, which NaN never is.
    #[inline(always)]
    fn where_inside(self, x: Self, low: f32, high: f32) -> Self {
        let (low, high) = (Vector::splat(self.0, low), Vector::splat(self.0, high));
        four!(self, |i| self.1[i].keep(!x.1[i].outside(low, high)))
    }

    /// The derivative of `x sigmoid(self)`, where `growth` is `x` times the derivative of `self`.
    #[inline(always)]
    fn gated_slope(self, growth: Self) -> Self {
        let gate = self.sigmoid();
        gate * (self.of(1.0) - gate).mul_add(growth, self.of(1.0))
    }

    /// `Φ(x) + x φ(x)`. The tail `Φ(-|x|)` is formula 7.1.26 of Abramowitz and Stegun, which shares
    /// its exponential with the density `φ`.
    #[inline(always)]
    fn gelu_slope(self) -> Self {
        const TAIL: [f32; 6] = [0.0, 0.1274148, -0.14224836, 0.7107069, -0.72657603, 0.5307027];
        let distance = four!(self, |i| self.1[i].abs());
        let t = self.of(1.0) / distance.polynomial([1.0, 0.3275911 * FRAC_1_SQRT_2]);
        let peak = self.of(-FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0);
        let bell = (self * self * self.of(0.5)).exp_times(-1.0);
        let of_negative = bell * distance.mul_add(peak, t.polynomial(TAIL));
        self.if_positive(self.of(1.0) - of_negative, of_negative)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Apply;

    #[test]
    fn each_is_near_its_formula_in_f64() {
        use Map::*;
        let grid = (-9000..9000).map(|step| step as f32 / 97.0);
        let x = Vec::from_iter(grid.chain([f32::NAN, -3.0, 3.0, 6.0, 1e-30, 1e10, -1e10]));
        let wide = Vec::from_iter(x.iter().map(|&own| f64::from(own)));
        let ops = [ReluGrad, Relu6Grad, LeakyReluGrad(-0.5), HardswishGrad, SiluGrad, GeluGrad];
        for (isa, op) in Isa::available()
            .flat_map(|isa| ops.into_iter().chain([GeluTanhGrad]).map(move |op| (isa, op)))
        {
            let (mut got, mut exact) = (vec![1f32; x.len()], Vec::with_capacity(x.len()));
            let [grad, at] =
                [got.as_mut_ptr().cast_const(), x.as_ptr()].map(|start| Ptr::new(start, x.len()));
            let operands = [&vec![1.0; x.len()][..], &wide, &wide, &wide, &wide];
            f64::apply(isa, op, &operands, &mut exact.spare_capacity_mut()[..x.len()]).unwrap();
            // SAFETY: all vectors have as many elements as `x`, and `exact` has just got them.
            unsafe {
                exact.set_len(x.len());
                Slope::new(op).unwrap().apply_flat(isa, [grad, grad, at], x.len());
            }
            for ((x, got), want) in x.iter().zip(got).zip(exact) {
                let is_near = (f64::from(got) - want).abs() <= 2e-6;
                let name = isa.name();
                assert!(is_near || (got.is_nan() && want.is_nan()), "{op:?} of {x} on {name}");
            }
        }
    }
}
