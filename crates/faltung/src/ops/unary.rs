//! Functions of each element.

use std::f64::consts::FRAC_2_SQRT_PI;

use faltung_core::{DType, Map, Result, ensure};

use super::elementwise::{as_float, fused_or, map, map_as};
use super::named;
use crate::Tensor;
use crate::autograd::Record;

/// What a gradient rule needs besides the output's gradient.
#[derive(Clone, Copy)]
pub(super) enum Save {
    Input,
    Output,
}

impl Tensor {
    /// Applies `op`, whose gradient is `rule(grad, saved)`. Integers become `f32`.
    #[inline]
    pub(super) fn unary(
        &self,
        name: &'static str,
        op: Map,
        save: Save,
        rule: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        named(name, || {
            self.with_rule(name, &map_as(op, &[self], as_float(self.dtype()))?, save, rule)
        })
    }

    /// Records `output` as an elementwise function of this tensor, with the gradient
    /// `rule(grad, saved)`.
    #[inline]
    pub(super) fn with_rule(
        &self,
        name: &'static str,
        output: &Tensor,
        save: Save,
        rule: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Tensor> {
        let saved = match save {
            Save::Input => self,
            Save::Output => output,
        };
        Record::new(name, output)
            .input(self, [saved], move |grad, [saved]| rule(grad, saved))
            .finish()
    }

    /// Applies a piecewise constant `op`, such as `floor`. It keeps the dtype, and its gradient is
    /// zero.
    fn stepwise(&self, name: &'static str, op: Map) -> Result<Tensor> {
        named(name, || {
            let changes = op == Map::Sign || self.dtype().is_float();
            if op != Map::Sign {
                self.check_not_bool()?;
            }
            Record::new(name, &map(if changes { op } else { Map::Copy }, &[self])?)
                .input(self, [], |grad, []| grad.zeros_like())
                .finish()
        })
    }

    pub(super) fn check_not_bool(&self) -> Result<()> {
        ensure!(self.dtype() != DType::Bool, DType, "it takes numbers, but the input is bool");
        Ok(())
    }

    /// Each element with the opposite sign.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, -2])?.neg()?, [-1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn neg(&self) -> Result<Tensor> {
        named("neg", || {
            self.check_not_bool()?;
            Record::new("neg", &map(Map::Neg, &[self])?)
                .input(self, [], |grad, []| grad.neg())
                .finish()
        })
    }

    /// The magnitude of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, -2])?.abs()?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn abs(&self) -> Result<Tensor> {
        named("abs", || {
            self.check_not_bool()?;
            self.with_rule("abs", &map(Map::Abs, &[self])?, Save::Input, |grad, x| {
                grad.mul(x.sign()?)
            })
        })
    }

    /// The sign of each element, as -1, 0 or 1. That of NaN is 0.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([5, 0, -2])?.sign()?, [1, 0, -1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sign(&self) -> Result<Tensor> {
        self.stepwise("sign", Map::Sign)
    }

    /// Each element rounded down.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1.5, -1.5])?.floor()?, [1., -2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn floor(&self) -> Result<Tensor> {
        self.stepwise("floor", Map::Floor)
    }

    /// Each element rounded up.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1.5, -1.5])?.ceil()?, [2., -1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ceil(&self) -> Result<Tensor> {
        self.stepwise("ceil", Map::Ceil)
    }

    /// Each element rounded to the nearest whole number, or the even one of two.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1.5, 2.5, 2.6])?.round()?, [2., 2., 3.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn round(&self) -> Result<Tensor> {
        self.stepwise("round", Map::Round)
    }

    /// The square of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([3, -2])?.square()?, [9, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn square(&self) -> Result<Tensor> {
        named("square", || {
            let dtype = if self.dtype() == DType::Bool { DType::I64 } else { self.dtype() };
            self.with_rule(
                "square",
                &map_as(Map::Mul, &[self, self], dtype)?,
                Save::Input,
                |grad, x| fused_or(Map::MulScaled(2.0), &[grad, x], || grad.mul(x.mul(2)?)),
            )
        })
    }

    /// The square root of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([9., 4.])?.sqrt()?, [3., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sqrt(&self) -> Result<Tensor> {
        self.unary("sqrt", Map::Sqrt, Save::Output, |grad, y| grad.div(y.mul(2)?))
    }

    /// One over the square root of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([4.])?.rsqrt()?, [0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn rsqrt(&self) -> Result<Tensor> {
        self.unary("rsqrt", Map::Rsqrt, Save::Output, |grad, y| grad.mul(y.pow(3)?)?.mul(-0.5))
    }

    /// One over each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([4.])?.reciprocal()?, [0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reciprocal(&self) -> Result<Tensor> {
        named("reciprocal", || {
            let output = &map_as(Map::Div, &[&1.into(), self], as_float(self.dtype()))?;
            self.with_rule("reciprocal", output, Save::Output, |grad, y| {
                grad.mul(y.square()?)?.neg()
            })
        })
    }

    /// The exponential of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0.])?.exp()?, [1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn exp(&self) -> Result<Tensor> {
        self.unary("exp", Map::Exp, Save::Output, |grad, y| grad.mul(y))
    }

    /// The exponential of each element less one, which stays accurate near zero.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 1e-20])?.expm1()?, [0., 1e-20]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn expm1(&self) -> Result<Tensor> {
        self.unary("expm1", Map::Expm1, Save::Output, |grad, y| grad.mul(y.add(1)?))
    }

    /// The natural logarithm of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 0.])?.log()?, [0., f64::NEG_INFINITY]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn log(&self) -> Result<Tensor> {
        self.unary("log", Map::Log, Save::Input, |grad, x| grad.div(x))
    }

    /// The natural logarithm of one plus each element, which stays accurate near zero.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1e-30])?.log1p()?, [1e-30]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn log1p(&self) -> Result<Tensor> {
        self.unary("log1p", Map::Log1p, Save::Input, |grad, x| grad.div(x.add(1)?))
    }

    /// The sine of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0.])?.sin()?, [0.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sin(&self) -> Result<Tensor> {
        self.unary("sin", Map::Sin, Save::Input, |grad, x| grad.mul(x.cos()?))
    }

    /// The cosine of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0.])?.cos()?, [1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cos(&self) -> Result<Tensor> {
        self.unary("cos", Map::Cos, Save::Input, |grad, x| grad.mul(x.sin()?)?.neg())
    }

    /// The tangent of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0.])?.tan()?, [0.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tan(&self) -> Result<Tensor> {
        self.unary("tan", Map::Tan, Save::Output, |grad, y| grad.mul(y.square()?.add(1)?))
    }

    /// The hyperbolic tangent of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 50.])?.tanh()?, [0., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn tanh(&self) -> Result<Tensor> {
        self.unary("tanh", Map::Tanh, Save::Output, |grad, y| {
            fused_or(Map::TanhGrad, &[grad, y], || grad.mul(y.square()?.subtracted_from(1)?))
        })
    }

    /// `1 / (1 + exp(-x))` of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0.])?.sigmoid()?, [0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sigmoid(&self) -> Result<Tensor> {
        self.unary("sigmoid", Map::Sigmoid, Save::Output, |grad, y| {
            fused_or(Map::SigmoidGrad, &[grad, y], || grad.mul(y.subtracted_from(1)?)?.mul(y))
        })
    }

    /// The error function of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0., 50.])?.erf()?, [0., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn erf(&self) -> Result<Tensor> {
        self.unary("erf", Map::Erf, Save::Input, |grad, x| {
            grad.mul(x.square()?.neg()?.exp()?)?.mul(FRAC_2_SQRT_PI)
        })
    }

    /// Each element with NaN as 0, and infinities as the dtype's largest finite numbers.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([f32::NAN, f32::INFINITY])?.nan_to_num()?, [0., f32::MAX]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn nan_to_num(&self) -> Result<Tensor> {
        self.nan_to_num_with(0.0, None, None)
    }

    /// [`nan_to_num`](Tensor::nan_to_num) with other numbers for NaN, and for either infinity.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([f32::NAN, f32::INFINITY])?.nan_to_num_with(1., Some(2.), None)?,
    ///     [1., 2.]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn nan_to_num_with(
        &self,
        nan: f64,
        positive: Option<f64>,
        negative: Option<f64>,
    ) -> Result<Tensor> {
        named("nan_to_num", || {
            let largest = match self.dtype() {
                DType::F16 => faltung_core::f16::MAX.into(),
                DType::BF16 => faltung_core::bf16::MAX.into(),
                DType::F32 => f32::MAX.into(),
                DType::F64 => f64::MAX,
                _ => return self.deep_clone(),
            };
            let numbers = [nan, positive.unwrap_or(largest), negative.unwrap_or(-largest)];
            let [nan, positive, negative] = &numbers.map(Tensor::from);
            for number in [nan, positive, negative] {
                super::create::check_fits(number, self.dtype())?;
            }
            if !self.needs_rule()
                && let Some(result) =
                    super::elementwise::try_map(Map::NanToNum, &[self, nan, positive, negative])?
            {
                return Ok(result);
            }
            self.masked_fill(&self.isnan()?, nan)?
                .masked_fill(&self.eq(f64::INFINITY)?, positive)?
                .masked_fill(&self.eq(f64::NEG_INFINITY)?, negative)
        })
    }

    pub(crate) fn subtracted_from(&self, number: impl Into<Tensor>) -> Result<Tensor> {
        number.into().sub(self)
    }
}
