//! Connectionist temporal classification.

use faltung_core::{DType, Result, bail, ensure};

use crate::ops::{named, same_floats};
use crate::{Loss, PadMode, Reduction, Tensor};

/// Stands for the logarithm of zero, at which gradients would be NaN.
const IMPOSSIBLE: f64 = -1e30;

impl Tensor {
    /// The negative log-likelihood of each sample's `labels` over their number, averaged over the
    /// batch. These are log-probabilities `[time, batch, class]`, of which each sample has its
    /// `lengths`. Class 0 is the blank. A sample that is too short for its labels has an infinite
    /// loss, and no gradient.
    ///
    /// ```
    /// # use faltung::*;
    /// let logs = Tensor::new([[[-1., -2.]], [[-3., -4.]]])?;
    /// assert_eq!(logs.ctc_loss(&[&[]], &[2])?, 4.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ctc_loss(&self, labels: &[&[i64]], lengths: &[usize]) -> Result<Tensor> {
        self.ctc_loss_with(labels, lengths, 0, Loss::new())
    }

    /// [`ctc_loss`](Tensor::ctc_loss) with another blank, another reduction or
    /// [`zero_infinity`](Loss::zero_infinity). Only the mean divides by the number of labels.
    ///
    /// ```
    /// # use faltung::*;
    /// let logs = Tensor::new([[[-1., -2.]], [[-3., -4.]]])?;
    /// let each = Loss::new().reduction(Reduction::None);
    /// assert_eq!(logs.ctc_loss_with(&[&[]], &[2], 1, each)?, [6.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn ctc_loss_with(
        &self,
        labels: &[&[i64]],
        lengths: &[usize],
        blank: usize,
        options: Loss,
    ) -> Result<Tensor> {
        named("ctc_loss", || {
            options.takes_only(&["zero_infinity"])?;
            same_floats([("input", self)])?;
            let &[steps, batch, classes] = self.shape() else {
                bail!(Shape, "the input must be [time, batch, class], but is {:?}", self.shape())
            };
            ensure!(
                labels.len() == batch && lengths.len() == batch,
                Shape,
                "the batch has {batch} samples, but {} targets and {} lengths",
                labels.len(),
                lengths.len()
            );
            let longest = lengths.iter().copied().max().unwrap_or(0);
            ensure!(longest <= steps, Shape, "a length is {longest}, but there are {steps} steps");
            ensure!(blank < classes, Index, "the blank {blank} is none of the {classes} classes");

            // The states are the labels with a blank before, between and after them. A path may skip
            // a blank between two labels that differ.
            let count = 2 * labels.iter().map(|own| own.len()).max().unwrap_or(0) + 1;
            let (mut states, mut may_skip) =
                (vec![blank as i64; batch * count], vec![false; batch * count]);
            for (sample, own) in labels.iter().enumerate() {
                for (place, &label) in own.iter().enumerate() {
                    let state = sample * count + 2 * place + 1;
                    (states[state], may_skip[state]) =
                        (label, place > 0 && own[place - 1] != label);
                }
            }
            let place = |own: Tensor| own.reshape((batch, -1))?.to_device(self.device());
            let states = place(Tensor::new(states)?)?.expand([steps, batch, count])?;
            let may_skip = place(Tensor::new(may_skip)?)?;
            let lengths =
                place(Tensor::new(Vec::from_iter(lengths.iter().map(|&own| own as i64)))?)?;
            let emissions = self.to_dtype(DType::F64)?.gather(2, &states)?.clamp_min(IMPOSSIBLE)?;

            // Before the first step, all paths are in the first state.
            let never = PadMode::Constant(IMPOSSIBLE);
            let start = lengths.zeros_like()?.to_dtype(DType::F64)?;
            let mut paths = start.pad_with([0, count as isize - 1], never)?;
            for (step, emitted) in (0..longest as i64).zip(emissions.unbind(0)?) {
                let padded = paths.pad_with([2, 0], never)?;
                let skipping = padded.narrow(1, 0, count)?.where_or(&may_skip, IMPOSSIBLE)?;
                let arrivals =
                    Tensor::stack(&[&paths, &padded.narrow(1, 1, count)?, &skipping], 0)?;
                paths =
                    arrivals.logsumexp(0)?.add(emitted)?.where_or(&lengths.gt(step)?, &paths)?;
            }
            // A path ends in the last label or in the blank after it.
            let ends =
                labels.iter().flat_map(|own| [0, 1].map(|extra| 2 * own.len() as i64 + extra));
            let ends = place(Tensor::new(Vec::from_iter(ends))?)?;
            let losses = paths.pad_with([1, 0], never)?.gather(1, &ends)?.logsumexp(1)?.neg()?;
            let too_short = if options.zero_infinity { 0.0 } else { f64::INFINITY };
            let mut losses = losses.masked_fill(&losses.gt(-IMPOSSIBLE / 2.0)?, too_short)?;
            if options.reduction == Reduction::Mean {
                let counts = Vec::from_iter(labels.iter().map(|own| own.len().max(1) as i64));
                losses = losses.div(Tensor::new(counts)?.to_device(self.device())?)?;
            }
            options.reduce(losses)?.to_dtype(self.dtype())
        })
    }
}
