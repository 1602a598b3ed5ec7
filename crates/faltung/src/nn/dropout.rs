use faltung_core::{Result, ensure};

use super::{Mode, layer};
use crate::ops::named;
use crate::trace;
use crate::{Create, Tensor};

/// Zeroes part of its input while training: see [`Tensor::dropout`].
#[derive(Clone, Debug)]
pub struct Dropout {
    p: f64,
    whole_channels: bool,
    mode: Mode,
}

crate::module!(Dropout { mode, .. });
layer!(for Dropout);

impl Dropout {
    /// Drops each element with the chance `p`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Dropout::new(0.5).forward(&Tensor::ones([100])?)?.max()?, 2.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(p: f64) -> Dropout {
        Dropout { p, whole_channels: false, mode: Mode::default() }
    }

    /// Drops whole channels of `[batch, channel, ..]`, as PyTorch's `Dropout1d` to `Dropout3d` do.
    ///
    /// ```
    /// # use faltung::*;
    /// let y = nn::Dropout::channels(0.5).forward(&Tensor::ones([4, 8, 5])?)?;
    /// assert_eq!(y.amin(2)?, y.amax(2)?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn channels(p: f64) -> Dropout {
        Dropout { whole_channels: true, ..Dropout::new(p) }
    }

    /// The input with parts dropped and the rest scaled up, or as it is under evaluation.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Dropout::new(1.).forward(&Tensor::ones([2])?)?, [0., 0.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        named("Dropout", || match (self.mode.is_training(), self.whole_channels) {
            (false, _) => Ok(input.clone()),
            (true, false) => input.dropout(self.p),
            (true, true) => {
                let mut shape = input.shape().to_vec();
                ensure!(
                    shape.len() >= 2,
                    Shape,
                    "the input must be [batch, channel, ..], but its shape is {shape:?}"
                );
                if self.p > 0.0 {
                    trace::refuse_training(input)?;
                }
                shape[2..].fill(1);
                input.mul(Tensor::ones_with(shape, Create::like(input))?.dropout(self.p)?)
            }
        })
    }
}
