//! Losses.

use faltung::{DType, Loss, Reduction, Result, Tensor};

use super::reduce::log_softmax;
use super::{Node, Table};
use crate::graph::Ids;
use crate::program::Args;

pub(super) const OPERATORS: Table = &[
    ("NegativeLogLikelihoodLoss", negative_log_likelihood),
    ("SoftmaxCrossEntropyLoss", cross_entropy),
];

fn options(node: &mut Node) -> Result<Loss> {
    let words = [("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)];
    let reduction = node.choice("reduction", &words)?;
    Ok(Loss::new().reduction(reduction).ignore_index(node.int("ignore_index", i64::MIN)?))
}

fn loss(log_chances: &Tensor, options: &Loss, args: &Args<'_>) -> Result<Tensor> {
    let options = args.optional(2)?.into_iter().fold(options.clone(), Loss::weight);
    log_chances.nll_loss_with(&args.tensor(1)?.to_dtype(DType::I64)?, options)
}

fn negative_log_likelihood(node: &mut Node) -> Result<Ids> {
    let options = options(node)?;
    node.call(move |args| loss(args.tensor(0)?, &options, args))
}

fn cross_entropy(node: &mut Node) -> Result<Ids> {
    let options = options(node)?;
    node.call(move |args| {
        let log_chances = log_softmax(args.tensor(0)?, 1)?;
        Ok([loss(&log_chances, &options, args)?, log_chances])
    })
}
