use faltung::{Loss, Reduction, Result, Tensor};

use super::choice;
use crate::operation::table;

table! {
    Function [Functional] {
        /// The cross-entropy between scores (batch, class, ...) and labels or probabilities.
        cross_entropy(input: &Tensor, target: &Tensor, weight: Option<&Tensor> = None, ignore_index: i64 = -100, reduction: &str = "mean", label_smoothing: f64 = 0.0)
            => input.cross_entropy_with(target, loss(reduction, weight)?.ignore_index(ignore_index).label_smoothing(label_smoothing));
    }
}

fn loss(reduction: &str, weight: Option<&Tensor>) -> Result<Loss> {
    let choices = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let options = Loss::new().reduction(choice("reduction", reduction, &choices)?);
    Ok(weight.into_iter().fold(options, Loss::weight))
}
