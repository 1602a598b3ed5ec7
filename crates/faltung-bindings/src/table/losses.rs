use faltung::{Loss, Reduction, Result, Tensor};

use super::choice;
use crate::operation::table;

table! {
    Function [Functional] {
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

fn loss(reduction: &str, weight: Option<&Tensor>) -> Result<Loss> {
    let choices = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let options = Loss::new().reduction(choice("reduction", reduction, &choices)?);
    Ok(weight.into_iter().fold(options, Loss::weight))
}
