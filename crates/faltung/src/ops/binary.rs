//! Powers, rounding divisions, remainders, maxima, minima and clamps.

use faltung_core::{DType, Map, Result, ensure};

use super::elementwise::{map, map_as, promoted};
use super::named;
use super::unary::Save;
use crate::Tensor;
use crate::autograd::Record;

impl Tensor {
    /// Each element to the power of `exponent`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([2, 3])?.pow(3)?, [8, 27]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pow(&self, exponent: impl Into<Tensor>) -> Result<Tensor> {
        let exponent = &exponent.into();
        named("pow", || {
            let dtype = promoted(&[self, exponent]);
            if exponent.is_number() {
                return self.to_dtype(dtype)?.pow_of_number(exponent);
            }
            ensure!(dtype != DType::Bool, DType, "it takes numbers, but both operands are bool");
            let power = &map(Map::Pow, &[self, exponent])?;
            Record::new("pow", power)
                .input(self, [self, exponent], |grad, [x, n]| {
                    // Where `x` and `n` are both 0, use the exponent 0 in place of -1. Otherwise
                    // the gradient and its own derivative would be 0 times infinity.
                    let constant = &n.eq(0)?.logical_and(&x.eq(0)?)?;
                    let lowered = n.to_dtype(grad.dtype())?.sub(1)?.masked_fill(constant, 0)?;
                    grad.mul(x.pow(lowered)?.mul(n)?)
                })
                .input(exponent, [self, exponent, power], |grad, [x, n, power]| {
                    let flat = &x.eq(0)?.logical_and(&n.ge(0)?)?;
                    grad.mul(power.mul(x.to_dtype(grad.dtype())?.masked_fill(flat, 1)?.log()?)?)
                })
                .finish()
        })
    }

    fn pow_of_number(&self, exponent: &Tensor) -> Result<Tensor> {
        let n = exponent.item::<f64>()?;
        ensure!(
            self.dtype().is_float() || n >= 0.0,
            Argument,
            "integers have no negative power, such as {n}"
        );
        let x = &self.detach();
        let power = match n {
            1.0 => x.deep_clone()?,
            2.0 => x.square()?,
            // The CPU's kernel does the same in one pass.
            3.0 if x.device() != crate::Device::cpu() => {
                x.widened()?.square()?.mul(x)?.to_dtype(x.dtype())?
            }
            0.5 => x.sqrt()?,
            -0.5 => x.rsqrt()?,
            -1.0 => x.reciprocal()?,
            _ => map_as(Map::Pow, &[x, exponent], x.dtype())?,
        };
        self.with_rule("pow", &power, Save::Input, move |grad, x| {
            if n == 0.0 { grad.zeros_like() } else { grad.mul(x.pow(n - 1.0)?.mul(n)?) }
        })
    }

    /// The quotients rounded toward zero: PyTorch's `div` with `rounding_mode="trunc"`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([7, -7])?.div_trunc(2)?, [3, -3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn div_trunc(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.whole_quotient("div_trunc", Map::TruncDiv, &other.into())
    }

    /// The quotients rounded down: PyTorch's `div` with `rounding_mode="floor"`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([7, -7])?.div_floor(2)?, [3, -4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn div_floor(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.whole_quotient("div_floor", Map::FloorDiv, &other.into())
    }

    /// The remainder of [`div_trunc`](Tensor::div_trunc). It has the sign of this tensor.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([7, -7])?.fmod(4)?, [3, -3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn fmod(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.remainder_of("fmod", [Map::Fmod, Map::TruncDiv], &other.into())
    }

    /// The remainder of [`div_floor`](Tensor::div_floor). It has the sign of `other`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([7, -7])?.remainder(4)?, [3, 1]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn remainder(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.remainder_of("remainder", [Map::Remainder, Map::FloorDiv], &other.into())
    }

    fn whole_quotient(&self, name: &'static str, op: Map, other: &Tensor) -> Result<Tensor> {
        named(name, || {
            Record::new(name, &divide(op, self, other)?)
                .input(self, [], |grad, []| grad.zeros_like())
                .input(other, [], |grad, []| grad.zeros_like())
                .finish()
        })
    }

    fn remainder_of(
        &self,
        name: &'static str,
        [op, quotient]: [Map; 2],
        other: &Tensor,
    ) -> Result<Tensor> {
        named(name, || {
            Record::new(name, &divide(op, self, other)?)
                .input(self, [], |grad, []| Ok(grad.clone()))
                .input(other, [self, other], move |grad, [a, b]| {
                    grad.mul(a.whole_quotient(name, quotient, b)?)?.neg()
                })
                .finish()
        })
    }

    /// The larger of each pair, or NaN if either is. Equal ones share the gradient.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 5])?.maximum(3)?, [3, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn maximum(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.extreme_of_two("maximum", Map::Maximum, &other.into(), |own, other| own.lt(other))
    }

    /// The smaller of each pair, or NaN if either is. Equal ones share the gradient.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 5])?.minimum(3)?, [1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn minimum(&self, other: impl Into<Tensor>) -> Result<Tensor> {
        self.extreme_of_two("minimum", Map::Minimum, &other.into(), |own, other| own.gt(other))
    }

    fn extreme_of_two(
        &self,
        name: &'static str,
        op: Map,
        other: &Tensor,
        loses: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let rule = move |grad: &Tensor, [own, other]: &[Tensor; 2]| {
            grad.mul(0.5)?.where_or(&own.eq(other)?, grad)?.masked_fill(&loses(own, other)?, 0)
        };
        named(name, || {
            Record::new(name, &map(op, &[self, other])?)
                .input(self, [self, other], rule)
                .input(other, [other, self], rule)
                .finish()
        })
    }

    /// Each element held between `min` and `max`. If those are the wrong way round, `max` wins.
    ///
    /// An element that equals a limit gets no gradient if that is a number, and shares it with a
    /// tensor.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 5, 9])?.clamp(2, 6)?, [2, 5, 6]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn clamp(&self, min: impl Into<Tensor>, max: impl Into<Tensor>) -> Result<Tensor> {
        let saved @ [_, min, max] = [self, &min.into(), &max.into()];
        let rule = |operand: usize| {
            move |grad: &Tensor, saved: &[Tensor; 3]| clamp_grad(grad, saved, operand)
        };
        named("clamp", || {
            Record::new("clamp", &map(Map::Clamp, &saved)?)
                .input(self, saved, rule(0))
                .input(min, saved, rule(1))
                .input(max, saved, rule(2))
                .finish()
        })
    }

    /// Each element, or `min` where that is larger.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 5])?.clamp_min(2)?, [2, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn clamp_min(&self, min: impl Into<Tensor>) -> Result<Tensor> {
        self.clamp_one_side("clamp_min", Map::Maximum, &min.into(), |own, other| own.lt(other))
    }

    /// Each element, or `max` where that is smaller.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1, 5])?.clamp_max(2)?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn clamp_max(&self, max: impl Into<Tensor>) -> Result<Tensor> {
        self.clamp_one_side("clamp_max", Map::Minimum, &max.into(), |own, other| own.gt(other))
    }

    fn clamp_one_side(
        &self,
        name: &'static str,
        op: Map,
        limit: &Tensor,
        loses: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if !limit.is_number() {
            return self.extreme_of_two(name, op, limit, loses);
        }
        let rule =
            move |grad: &Tensor, [x, limit]: &[Tensor; 2]| grad.where_or(&loses(limit, x)?, 0);
        named(name, || {
            Record::new(name, &map(op, &[self, limit])?).input(self, [self, limit], rule).finish()
        })
    }
}

/// The gradient of one of a clamp's three operands.
fn clamp_grad(grad: &Tensor, [x, min, max]: &[Tensor; 3], operand: usize) -> Result<Tensor> {
    if min.is_number() && max.is_number() {
        return grad.where_or(&x.gt(min)?.logical_and(&x.lt(max)?)?, 0);
    }
    let (apart, at_min, at_max) = (min.lt(max)?, x.eq(min)?, x.eq(max)?);
    let (is_min, is_max) =
        (x.lt(min)?.logical_and(&min.le(max)?)?, x.gt(max)?.logical_or(&max.lt(min)?)?);
    let (taken, tied) = match operand {
        0 => (is_min.logical_or(&is_max)?.logical_not()?, at_min.logical_or(&at_max)?),
        1 => (is_min, at_min),
        _ => (is_max, at_max),
    };
    grad.mul(0.5)?.where_or(&tied.logical_and(&apart)?, grad.where_or(&taken, 0)?)
}

/// A rounding division or its remainder. These are discontinuous, so the operands are first rounded
/// to the common dtype, and not left to the kernel's wider one.
fn divide(op: Map, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let dtype = promoted(&[a, b]);
    ensure!(dtype != DType::Bool, DType, "it takes numbers, but both operands are bool");
    map_as(op, &[&a.detach().to_dtype(dtype)?, &b.detach().to_dtype(dtype)?], dtype)
}
