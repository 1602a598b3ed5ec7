use faltung_core::{Result, ensure};

use crate::Tensor;

/// How the losses of all elements become the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// Their mean.
    #[default]
    Mean,
    /// Their sum.
    Sum,
    /// They are returned as they are.
    None,
}

/// The options of a loss. One that a loss does not take is an error.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Loss {
    pub(super) reduction: Reduction,
    pub(super) weight: Option<Tensor>,
    pub(super) ignore_index: Option<i64>,
    pub(super) label_smoothing: f64,
    pub(super) pos_weight: Option<Tensor>,
    pub(super) zero_infinity: bool,
}

impl Loss {
    /// The plain mean.
    ///
    /// ```
    /// # use faltung::*;
    /// let (scores, labels) = (Tensor::new([[0., 0.]])?, Tensor::new([1])?);
    /// assert_eq!(scores.cross_entropy_with(&labels, Loss::new())?, 2f64.ln());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Loss {
        Loss::default()
    }

    /// Sets how the losses of all elements become the result.
    ///
    /// ```
    /// # use faltung::*;
    /// let (scores, labels) = (Tensor::zeros([3, 2])?, Tensor::new([1, 0, 1])?);
    /// assert_eq!(
    ///     scores.cross_entropy_with(&labels, Loss::new().reduction(Reduction::None))?.shape(),
    ///     [3]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn reduction(self, reduction: Reduction) -> Loss {
        Loss { reduction, ..self }
    }

    /// Gives each class a weight.
    ///
    /// ```
    /// # use faltung::*;
    /// let options = Loss::new().weight(Tensor::new([1., 3.])?).reduction(Reduction::Sum);
    /// assert_eq!(
    ///     Tensor::new([[0., 0.]])?.cross_entropy_with(&Tensor::new([1])?, options)?,
    ///     3. * 2f64.ln()
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn weight(self, weight: impl Into<Tensor>) -> Loss {
        Loss { weight: Some(weight.into()), ..self }
    }

    /// Sets the label that adds nothing to the loss or its gradient. By default it is -100.
    ///
    /// ```
    /// # use faltung::*;
    /// let (scores, labels) = (Tensor::new([[0., 0.], [9., 0.]])?, Tensor::new([1, 255])?);
    /// assert_eq!(scores.cross_entropy_with(&labels, Loss::new().ignore_index(255))?, 2f64.ln());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ignore_index(self, label: i64) -> Loss {
        Loss { ignore_index: Some(label), ..self }
    }

    /// Spreads this part of each target, from 0 to 1, evenly over all classes.
    ///
    /// ```
    /// # use faltung::*;
    /// let (scores, labels) = (Tensor::new([[100., 0.]])?, Tensor::new([0])?);
    /// assert_eq!(scores.cross_entropy_with(&labels, Loss::new().label_smoothing(0.5))?, 25.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn label_smoothing(self, label_smoothing: f64) -> Loss {
        Loss { label_smoothing, ..self }
    }

    /// Weighs the positive targets of a binary cross-entropy.
    ///
    /// ```
    /// # use faltung::*;
    /// let (scores, target) = (Tensor::new([0., 0.])?, Tensor::new([1., 0.])?);
    /// assert_eq!(
    ///     scores.binary_cross_entropy_with_logits_with(&target, Loss::new().pos_weight(3))?,
    ///     2. * 2f64.ln()
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn pos_weight(self, weight: impl Into<Tensor>) -> Loss {
        Loss { pos_weight: Some(weight.into()), ..self }
    }

    /// In a CTC loss, counts a sample that is too short for its labels as zero, not as infinity.
    ///
    /// ```
    /// # use faltung::*;
    /// let (one_step, options) = (Tensor::zeros([1, 1, 3])?, Loss::new().zero_infinity(true));
    /// assert_eq!(one_step.ctc_loss_with(&[&[1, 2]], &[1], 0, options)?, 0.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn zero_infinity(self, zero_infinity: bool) -> Loss {
        Loss { zero_infinity, ..self }
    }

    pub(super) fn takes_only(&self, names: &[&str]) -> Result<()> {
        let given = [
            ("weight", self.weight.is_some()),
            ("ignore_index", self.ignore_index.is_some()),
            ("label_smoothing", self.label_smoothing != 0.0),
            ("pos_weight", self.pos_weight.is_some()),
            ("zero_infinity", self.zero_infinity),
        ];
        for (name, is_given) in given {
            ensure!(!is_given || names.contains(&name), Argument, "this loss takes no {name}");
        }
        Ok(())
    }

    pub(super) fn reduce(&self, losses: Tensor) -> Result<Tensor> {
        match self.reduction {
            Reduction::Mean => losses.mean(..),
            Reduction::Sum => losses.sum(..),
            Reduction::None => Ok(losses),
        }
    }
}
