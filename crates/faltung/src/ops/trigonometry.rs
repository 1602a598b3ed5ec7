//! Inverse trigonometric and hyperbolic functions. All but `atan` are made of other functions, in
//! forms that neither cancel nor overflow early.

use std::f64::consts::LN_2;

use faltung_core::{Map, Result};

use super::elementwise::as_float;
use super::named;
use super::unary::Save;
use crate::Tensor;

/// From here on, `asinh x` and `acosh x` both round to `ln 2x`.
const LARGE: f64 = 1e9;

impl Tensor {
    /// The arcsine of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 1.])?.asin()?, [0., std::f64::consts::FRAC_PI_2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn asin(&self) -> Result<Tensor> {
        self.composed(
            "asin",
            |x| x.div(one_minus_square(x)?.sqrt()?)?.atan(),
            |grad, x| grad.mul(one_minus_square(x)?.rsqrt()?),
        )
    }

    /// The arccosine of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., -1.])?.acos()?, [0., std::f64::consts::PI]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn acos(&self) -> Result<Tensor> {
        self.composed(
            "acos",
            |x| x.subtracted_from(1)?.div(x.add(1)?)?.sqrt()?.atan()?.mul(2),
            |grad, x| grad.mul(one_minus_square(x)?.rsqrt()?)?.neg(),
        )
    }

    /// The arctangent of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 1.])?.atan()?, [0., std::f64::consts::FRAC_PI_4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn atan(&self) -> Result<Tensor> {
        self.unary("atan", Map::Atan, Save::Input, |grad, x| grad.div(x.square()?.add(1)?))
    }

    /// The hyperbolic sine of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., -1000.])?.sinh()?, [0., f64::NEG_INFINITY]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sinh(&self) -> Result<Tensor> {
        self.composed("sinh", |x| x.tanh()?.mul(x.cosh()?), |grad, x| grad.mul(x.cosh()?))
    }

    /// The hyperbolic cosine of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0.])?.cosh()?, [1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cosh(&self) -> Result<Tensor> {
        let formula = |x: &Tensor| {
            // `eˣ` would overflow before its half does.
            let root = &x.abs()?.mul(0.5)?.exp()?;
            root.mul(0.5)?.mul(root)?.add_scaled(root.square()?.reciprocal()?, 0.5)
        };
        self.composed("cosh", formula, |grad, x| grad.mul(x.sinh()?))
    }

    /// The inverse hyperbolic sine of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 1e-20])?.asinh()?, [0., 1e-20]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn asinh(&self) -> Result<Tensor> {
        let formula = |x: &Tensor| {
            let (size, square) = (&x.abs()?, &x.square()?);
            let moderate = square.div(square.add(1)?.sqrt()?.add(1)?)?.add(size)?.log1p()?;
            logarithmic_if_large(size, &moderate)?.mul(x.sign()?)
        };
        self.composed("asinh", formula, |grad, x| grad.mul(x.square()?.add(1)?.rsqrt()?))
    }

    /// The inverse hyperbolic cosine of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1.])?.acosh()?, [0.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn acosh(&self) -> Result<Tensor> {
        let formula = |x: &Tensor| {
            let excess = &x.sub(1)?;
            logarithmic_if_large(x, &excess.sqrt()?.mul(x.add(1)?.sqrt()?)?.add(excess)?.log1p()?)
        };
        self.composed("acosh", formula, |grad, x| grad.mul(x.sub(1)?.mul(x.add(1)?)?.rsqrt()?))
    }

    /// The inverse hyperbolic tangent of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 1.])?.atanh()?, [0., f64::INFINITY]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn atanh(&self) -> Result<Tensor> {
        self.composed(
            "atanh",
            |x| x.log1p()?.sub(x.neg()?.log1p()?)?.mul(0.5),
            |grad, x| grad.div(one_minus_square(x)?),
        )
    }

    /// Applies `formula` in at least `f32`, with the gradient `rule(grad, input)`.
    fn composed(
        &self,
        name: &'static str,
        formula: fn(&Tensor) -> Result<Tensor>,
        rule: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        named(name, || {
            let dtype = as_float(self.dtype());
            let output = formula(&self.detach().to_dtype(dtype)?.widened()?)?.to_dtype(dtype)?;
            self.with_rule(name, &output, Save::Input, rule)
        })
    }
}

/// `1 - x²`, which stays accurate near ±1.
fn one_minus_square(x: &Tensor) -> Result<Tensor> {
    x.subtracted_from(1)?.mul(x.add(1)?)
}

/// `ln 2x` where `x` is [`LARGE`], and `moderate` elsewhere.
fn logarithmic_if_large(x: &Tensor, moderate: &Tensor) -> Result<Tensor> {
    x.log()?.add(LN_2)?.where_or(&x.gt(LARGE)?, moderate)
}
