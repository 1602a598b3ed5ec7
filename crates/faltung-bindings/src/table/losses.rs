use faltung::{DType, Loss, Reduction, Result, Tensor};

use super::{choice, counts, invalid};
use crate::operation::table;
use crate::value::{Either, Many};

type Lengths<'a> = Either<Many<usize>, &'a Tensor>;

table! {
    Function [Functional] {
        /// The squared difference below `beta`, and its magnitude above.
        smooth_l1_loss(input: &Tensor, target: &Tensor, reduction: &str = "mean", beta: f64 = 1.0)
            => input.smooth_l1_loss_with(target, beta, loss(reduction, None)?);
        /// The Kullback-Leibler divergence of log-probabilities from the target.
        kl_div(input: &Tensor, target: &Tensor, reduction: &str = "mean", log_target: bool = false)
            => {
            let target = if log_target { target.exp()? } else { target.clone() };
            match reduction {
                "batchmean" => input.kl_div_with(&target, loss("sum", None)?)?
                    .div(*input.shape().first().unwrap_or(&1) as f64),
                _ => input.kl_div_with(&target, loss(reduction, None)?),
            }
        };
        /// Connectionist temporal classification of (time, batch, class). The targets are padded
        /// rows, or all in one vector.
        ctc_loss(log_probs: &Tensor, targets: &Tensor, input_lengths: Lengths,
            target_lengths: Lengths, blank: usize = 0, reduction: &str = "mean",
            zero_infinity: bool = false) => {
            let options = loss(reduction, None)?.zero_infinity(zero_infinity);
            let lengths = [counts(input_lengths)?, counts(target_lengths)?];
            ctc(log_probs, targets, &lengths, blank, options)
        };
        /// The cross-entropy between scores (batch, class, ...) and labels or probabilities.
        cross_entropy(input: &Tensor, target: &Tensor, weight: Option<&Tensor> = None,
            ignore_index: i64 = -100, reduction: &str = "mean", label_smoothing: f64 = 0.0)
            => input.cross_entropy_with(target, loss(reduction, weight)?.ignore_index(ignore_index)
                .label_smoothing(label_smoothing));
        /// The negative of the log-probabilities (batch, class, ...) at the labels.
        nll_loss(input: &Tensor, target: &Tensor, weight: Option<&Tensor> = None,
            ignore_index: i64 = -100, reduction: &str = "mean")
            => input.nll_loss_with(target, loss(reduction, weight)?.ignore_index(ignore_index));
        /// The squared difference.
        mse_loss(input: &Tensor, target: &Tensor, reduction: &str = "mean")
            => input.mse_loss_with(target, loss(reduction, None)?);
        /// The absolute difference.
        l1_loss(input: &Tensor, target: &Tensor, reduction: &str = "mean")
            => input.l1_loss_with(target, loss(reduction, None)?);
        /// The cross-entropy between the sigmoids of scores and probabilities.
        binary_cross_entropy_with_logits(input: &Tensor, target: &Tensor,
            weight: Option<&Tensor> = None, reduction: &str = "mean",
            pos_weight: Option<&Tensor> = None) => {
            let options = pos_weight.into_iter().fold(loss(reduction, weight)?, Loss::pos_weight);
            input.binary_cross_entropy_with_logits_with(target, options)
        };
    }
}

const REDUCTIONS: [(&str, Reduction); 3] =
    [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];

fn ctc(
    logs: &Tensor,
    targets: &Tensor,
    both @ [lengths, sizes]: &[Vec<usize>; 2],
    blank: usize,
    options: Loss,
) -> Result<Tensor> {
    if logs.rank() == 2 {
        return ctc(&logs.unsqueeze(1)?, targets, both, blank, options)?.squeeze(..);
    }
    let (all, mut start) = (targets.to_dtype(DType::I64)?.to_vec::<i64>()?, 0usize);
    let labels = sizes.iter().map(|&size| {
        let room = if let &[_, width] = targets.shape() { width } else { size };
        let own = all.get(start..)?.get(..room)?.get(..size);
        start += room;
        own
    });
    match labels.collect::<Option<Vec<_>>>() {
        Some(labels) => logs.ctc_loss_with(&labels, lengths, blank, options),
        None => invalid(format!(
            "the targets {:?} are too few for the lengths {sizes:?}",
            targets.shape()
        )),
    }
}

fn loss(reduction: &str, weight: Option<&Tensor>) -> Result<Loss> {
    let options = Loss::new().reduction(choice("reduction", reduction, &REDUCTIONS)?);
    Ok(weight.into_iter().fold(options, Loss::weight))
}
