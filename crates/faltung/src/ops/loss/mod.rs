//! Losses.

mod ctc;
mod options;

use faltung_core::{DType, PerDim, Result, ensure};
pub use options::{Loss, Reduction};

use super::index::{check_indices, gather};
use super::{named, same_floats};
use crate::Tensor;

impl Tensor {
    /// The mean cross-entropy between scores `[batch, class, ..]`, or `[class]`, and a target. The
    /// scores need not be normalised. The target is either labels, without the class dimension, or
    /// probabilities in the scores' shape.
    ///
    /// ```
    /// # use faltung::*;
    /// let scores = Tensor::new([[0., 0.], [5., 5.]])?;
    /// assert_eq!(scores.cross_entropy(&Tensor::new([0, 1])?)?, 2f64.ln());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cross_entropy(&self, target: &Tensor) -> Result<Tensor> {
        self.cross_entropy_with(target, Loss::new())
    }

    /// [`cross_entropy`](Tensor::cross_entropy) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// let (scores, labels) = (Tensor::new([[0., 0.], [5., 5.]])?, Tensor::new([0, 1])?);
    /// let sum = scores.cross_entropy_with(&labels, Loss::new().reduction(Reduction::Sum))?;
    /// assert_eq!(sum, 2. * 2f64.ln());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cross_entropy_with(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        named("cross_entropy", || {
            options.takes_only(&["weight", "ignore_index", "label_smoothing"])?;
            let classes = Classes::new(self, &options)?;
            let logs = self.widened()?.log_softmax(classes.dim as isize)?;
            let loss = match target.dtype().is_float() {
                true => classes.against_probabilities(&logs, target)?,
                false => classes.against_labels(&logs, target)?,
            };
            loss.to_dtype(self.dtype())
        })
    }

    /// The mean of `-self[label]` for log-probabilities `[batch, class, ..]`, or `[class]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[-1., -2.], [-3., -4.]])?.nll_loss(&Tensor::new([0, 1])?)?, 2.5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn nll_loss(&self, labels: &Tensor) -> Result<Tensor> {
        self.nll_loss_with(labels, Loss::new())
    }

    /// [`nll_loss`](Tensor::nll_loss) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// let (logs, labels) = (Tensor::new([[-1., -2.], [-3., -4.]])?, Tensor::new([0, 1])?);
    /// assert_eq!(logs.nll_loss_with(&labels, Loss::new().ignore_index(1))?, 1.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn nll_loss_with(&self, labels: &Tensor, options: Loss) -> Result<Tensor> {
        named("nll_loss", || {
            options.takes_only(&["weight", "ignore_index"])?;
            Classes::new(self, &options)?
                .against_labels(&self.widened()?, labels)?
                .to_dtype(self.dtype())
        })
    }

    /// The mean squared difference.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 3.])?.mse_loss(&Tensor::new([0., 0.])?)?, 5.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn mse_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.mse_loss_with(target, Loss::new())
    }

    /// [`mse_loss`](Tensor::mse_loss) with another reduction.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([1., 3.])?
    ///         .mse_loss_with(&Tensor::new(0.)?, Loss::new().reduction(Reduction::Sum))?,
    ///     10.
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn mse_loss_with(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        named("mse_loss", || self.distance(target, &options, Tensor::square))
    }

    /// The mean absolute difference.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., -3.])?.l1_loss(&Tensor::new([0., 0.])?)?, 2.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn l1_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.l1_loss_with(target, Loss::new())
    }

    /// [`l1_loss`](Tensor::l1_loss) with another reduction.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([1., -3.])?
    ///         .l1_loss_with(&Tensor::new(0.)?, Loss::new().reduction(Reduction::Sum))?,
    ///     4.
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn l1_loss_with(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        named("l1_loss", || self.distance(target, &options, Tensor::abs))
    }

    /// The mean of half the squared difference where the difference is below 1, and elsewhere of
    /// its magnitude less one half.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([1., 3.])?.smooth_l1_loss(&Tensor::new([0., 0.])?)?, 1.5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn smooth_l1_loss(&self, target: &Tensor) -> Result<Tensor> {
        self.smooth_l1_loss_with(target, 1.0, Loss::new())
    }

    /// [`smooth_l1_loss`](Tensor::smooth_l1_loss) with another reduction, that turns from quadratic
    /// to linear at a difference of `beta`.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, each) = (Tensor::new([1., 3.])?, Loss::new().reduction(Reduction::None));
    /// assert_eq!(x.smooth_l1_loss_with(&Tensor::new([0., 0.])?, 2., each)?, [0.25, 2.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn smooth_l1_loss_with(&self, target: &Tensor, beta: f64, options: Loss) -> Result<Tensor> {
        named("smooth_l1_loss", || {
            ensure!(beta >= 0.0, Argument, "beta must not be negative, but it is {beta}");
            self.distance(target, &options, |difference| {
                let size = difference.abs()?;
                let square = difference.square()?.mul(if beta > 0.0 { 0.5 / beta } else { 0.0 })?;
                square.where_or(&size.lt(beta)?, size.sub(0.5 * beta)?)
            })
        })
    }

    /// The mean over all elements of `target * (log(target) - self)`, for log-probabilities and
    /// target probabilities. A probability of zero adds nothing.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([-2., -9.])?.kl_div(&Tensor::new([1., 0.])?)?, 1.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn kl_div(&self, target: &Tensor) -> Result<Tensor> {
        self.kl_div_with(target, Loss::new())
    }

    /// [`kl_div`](Tensor::kl_div) with another reduction. The sum is the Kullback-Leibler divergence.
    ///
    /// ```
    /// # use faltung::*;
    /// let (logs, target) = (Tensor::new([-2., -9.])?, Tensor::new([1., 0.])?);
    /// assert_eq!(logs.kl_div_with(&target, Loss::new().reduction(Reduction::Sum))?, 2.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn kl_div_with(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        named("kl_div", || {
            let logs = target.masked_fill(&target.eq(0)?, 1)?.log()?;
            self.distance(&logs, &options, |difference| difference.mul(target)?.neg())
        })
    }

    fn distance(
        &self,
        target: &Tensor,
        options: &Loss,
        measure: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        options.takes_only(&[])?;
        let (own, other) = (self.shape(), target.shape());
        let both = faltung_core::broadcast_shapes(own, other)?;
        let count: usize = both.iter().fold(1, |count, &size| size.saturating_mul(count));
        ensure!(
            count <= self.numel().max(target.numel()),
            Shape,
            "the input {own:?} and the target {other:?} would both be broadcast, to {both:?}; expand them if you mean that"
        );
        let dtype = super::elementwise::promoted(&[self, target]);
        ensure!(
            dtype.is_float(),
            DType,
            "the input or the target must hold floats, but they are {} and {}",
            self.dtype(),
            target.dtype()
        );
        options.reduce(measure(&self.widened()?.sub(target.widened()?)?)?)?.to_dtype(dtype)
    }

    /// The mean cross-entropy between the sigmoids of these scores and probabilities of the same
    /// shape.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([0.])?.binary_cross_entropy_with_logits(&Tensor::new([1.])?)?,
    ///     2f64.ln()
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn binary_cross_entropy_with_logits(&self, target: &Tensor) -> Result<Tensor> {
        self.binary_cross_entropy_with_logits_with(target, Loss::new())
    }

    /// [`binary_cross_entropy_with_logits`](Tensor::binary_cross_entropy_with_logits) with options.
    /// Its weights broadcast to the elements.
    ///
    /// ```
    /// # use faltung::*;
    /// let (scores, target) = (Tensor::new([0.])?, Tensor::new([1.])?);
    /// assert_eq!(
    ///     scores.binary_cross_entropy_with_logits_with(&target, Loss::new().weight(2))?,
    ///     2. * 2f64.ln()
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn binary_cross_entropy_with_logits_with(
        &self,
        target: &Tensor,
        options: Loss,
    ) -> Result<Tensor> {
        named("binary_cross_entropy_with_logits", || {
            options.takes_only(&["weight", "pos_weight"])?;
            same_floats([("input", self)])?;
            same_floats([("target", target)])?;
            let (shape, own) = (self.shape(), target.shape());
            ensure!(
                shape == own,
                Shape,
                "the target must have the input's shape {shape:?}, but has {own:?}"
            );
            let (scores, probabilities) = (self.widened()?, target.widened()?);
            // Beyond 40, the softplus equals its argument even in `f64`.
            let mut neg_log_sigmoid = scores.neg()?.softplus_with(1.0, 40.0)?;
            if let Some(weight) = &options.pos_weight {
                neg_log_sigmoid.mul_(probabilities.mul(weight.sub(1)?)?.add(1)?)?;
            }
            let mut losses = probabilities.subtracted_from(1)?.mul(scores)?.add(neg_log_sigmoid)?;
            options.weight.iter().try_for_each(|weight| losses.mul_(weight))?;
            options.reduce(losses)?.to_dtype(target.dtype())
        })
    }
}

/// A loss over classes, from the logarithms of their probabilities.
struct Classes<'a> {
    dim: usize,
    count: usize,
    /// The weights of the classes, in a shape that broadcasts against the scores.
    weight: Option<Tensor>,
    options: &'a Loss,
}

impl<'a> Classes<'a> {
    fn new(scores: &Tensor, options: &'a Loss) -> Result<Self> {
        same_floats(
            [("input", scores)]
                .into_iter()
                .chain(options.weight.iter().map(|weight| ("weight", weight))),
        )?;
        ensure!(scores.rank() > 0, Shape, "the input needs a dimension for the classes");
        let smoothing = options.label_smoothing;
        ensure!(
            (0.0..=1.0).contains(&smoothing),
            Argument,
            "label_smoothing must be from 0 to 1, but it is {smoothing}"
        );
        let dim = usize::from(scores.rank() > 1);
        let (count, mut column) = (scores.shape()[dim], PerDim::from_elem(1, scores.rank()));
        column[dim] = count;
        let weight = options.weight.as_ref().map(|weight| {
            let shape = weight.shape();
            ensure!(
                shape == [count],
                Shape,
                "there are {count} classes, but the weight's shape is {shape:?}"
            );
            weight.widened()?.reshaped(&column)
        });
        Ok(Classes { dim, count, weight: weight.transpose()?, options })
    }

    fn weighted(&self, logs: &Tensor) -> Result<Tensor> {
        self.weight.as_ref().map_or_else(|| Ok(logs.clone()), |weight| logs.mul(weight))
    }

    fn against_probabilities(&self, logs: &Tensor, target: &Tensor) -> Result<Tensor> {
        let (shape, own) = (logs.shape(), target.shape());
        ensure!(
            own == shape,
            Shape,
            "a target of floats must have the input's shape {shape:?}, but has {own:?}; labels \
             are integers"
        );
        ensure!(
            self.options.ignore_index.is_none_or(|label| label < 0),
            Argument,
            "probabilities have no label to ignore"
        );
        let smoothing = self.options.label_smoothing;
        let target = target.widened()?.mul(1.0 - smoothing)?.add(smoothing / self.count as f64)?;
        self.options.reduce(self.weighted(logs)?.mul(target)?.sum(self.dim as isize)?.neg()?)
    }

    fn against_labels(&self, logs: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let labels = &if labels.dtype() == DType::U8 {
            labels.to_dtype(DType::I64)?
        } else {
            labels.clone()
        };
        check_indices("target", labels)?;
        let (dim, shape, own) = (self.dim as isize, logs.shape(), labels.shape());
        let expected = [&shape[..self.dim], &shape[self.dim + 1..]].concat();
        ensure!(
            own == expected,
            Shape,
            "the input {shape:?} needs labels of the shape {expected:?}, but they have {own:?}"
        );

        let counted = &labels.ne(self.options.ignore_index.unwrap_or(-100))?;
        let index = &labels.where_or(counted, 0)?.unsqueeze(dim)?;
        let pick = |table: &Tensor| gather(table, self.dim, index)?.squeeze(dim);
        let (logs, smoothing) = (&self.weighted(logs)?, self.options.label_smoothing);
        let mut losses = pick(logs)?.neg()?;
        if smoothing > 0.0 {
            losses = losses.mul(1.0 - smoothing)?.add_scaled(logs.mean(dim)?, -smoothing)?;
        }
        let losses = losses.where_or(counted, 0)?;
        if self.options.reduction != Reduction::Mean {
            return self.options.reduce(losses);
        }
        let total = match &self.weight {
            Some(weight) => pick(&weight.expanded(shape)?)?.where_or(counted, 0)?.sum(..)?,
            None => counted.sum(..)?,
        };
        losses.sum(..)?.div(total)
    }
}
