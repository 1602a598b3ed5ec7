//! Functions of each element.

use faltung_core::{DType, Map, Result, ensure};

use super::elementwise::{as_float, map, map_as};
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
            let output = &map_as(op, &[self], as_float(self.dtype()))?;
            let saved = match save {
                Save::Input => self,
                Save::Output => output,
            };
            Record::new(name, output)
                .input(self, [saved], move |grad, [saved]| rule(grad, saved))
                .finish()
        })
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
            ensure!(self.dtype() != DType::Bool, DType, "bool has no sign");
            Record::new("neg", &map(Map::Neg, &[self])?)
                .input(self, [], |grad, []| grad.neg())
                .finish()
        })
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
            Record::new("square", &map_as(Map::Mul, &[self, self], dtype)?)
                .input(self, [self], |grad, [input]| grad.mul(input.mul(2)?))
                .finish()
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
        self.unary("sqrt", Map::Sqrt, Save::Output, |grad, root| grad.div(root.mul(2)?))
    }

    /// The exponential of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([0.])?.exp()?, [1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn exp(&self) -> Result<Tensor> {
        self.unary("exp", Map::Exp, Save::Output, |grad, output| grad.mul(output))
    }

    /// The natural logarithm of each element.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 0.])?.log()?, [0., f64::NEG_INFINITY]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn log(&self) -> Result<Tensor> {
        self.unary("log", Map::Log, Save::Input, |grad, input| grad.div(input))
    }

    /// Each element, or 0 where it is negative.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([-1., 2.])?.relu()?, [0., 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn relu(&self) -> Result<Tensor> {
        named("relu", || {
            ensure!(self.dtype() != DType::Bool, DType, "bool has no sign");
            let output = &map(Map::Relu, &[self])?;
            Record::new("relu", output)
                .input(self, [output], |grad, [output]| relu_grad(grad, output))
                .finish()
        })
    }
}

fn relu_grad(grad: &Tensor, output: &Tensor) -> Result<Tensor> {
    Record::new("relu_grad", &map(Map::ReluGrad, &[grad, output])?)
        .input(grad, [output], |grad, [output]| relu_grad(grad, output))
        .input(output, [], |grad, []| grad.zeros_like())
        .finish()
}
