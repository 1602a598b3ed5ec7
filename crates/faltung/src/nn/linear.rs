use faltung_core::Result;

use super::weight_norm::Weighted;
use super::{Param, layer};
use crate::Tensor;
use crate::ops::named;

/// A fully connected layer: see [`Tensor::linear`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Linear {
    /// `[out_features, in_features]`
    pub weight: Param,
    /// `[out_features]`
    pub bias: Option<Param>,
}

crate::module!(Linear { weight, bias });
layer!(for Linear);

impl Linear {
    /// A layer with a bias.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Linear::new(4, 2)?.weight.get().shape(), [2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(in_features: usize, out_features: usize) -> Result<Linear> {
        named("Linear", || {
            let weight = Param::uniform(&[out_features, in_features], in_features as f64)?;
            Ok(Linear { weight, bias: Some(Param::uniform(&[out_features], in_features as f64)?) })
        })
    }

    /// The same layer without its bias.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(nn::Linear::new(4, 2)?.without_bias().bias.is_none());
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn without_bias(self) -> Linear {
        Linear { bias: None, ..self }
    }

    /// Maps `[.., in_features]` to `[.., out_features]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Linear::new(4, 2)?.forward(&Tensor::ones([3, 4])?)?.shape(), [3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.forward_using(input, &self.weight.get())
    }
}

impl Weighted for Linear {
    const OUTPUT_DIM: isize = 0;

    fn parts(&self) -> (&Param, &Option<Param>) {
        (&self.weight, &self.bias)
    }

    fn forward_using(&self, input: &Tensor, weight: &Tensor) -> Result<Tensor> {
        input.linear(weight, self.bias.as_ref().map(Param::get).as_ref())
    }
}
