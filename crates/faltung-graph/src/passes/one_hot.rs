//! A linear layer on a one-hot vector, as JAX and Keras write an embedding, becomes a lookup.

use std::sync::Arc;

use faltung::{Activation, DType, Result, Tensor};
use smallvec::smallvec;

use super::matcher::{Matcher, Replacement};
use crate::graph::{ABSENT, Id, Node, Op};
use crate::program::{Args, IntoResults};

pub(super) fn into_lookup(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    let (Op::Linear(Activation::Identity), ABSENT) = (&node.op, node.input(3)) else {
        return Ok(None);
    };
    let (Some([ids, classes]), Some(weight)) =
        (one_hot(matcher, node.input(0)), matcher.floats(node.input(1)))
    else {
        return Ok(None);
    };
    // The product would spread a weight that is not finite to all rows.
    let count = matcher.values.constant(classes).map_or(0, Tensor::numel);
    if weight.size(1)? != count || !weight.isfinite()?.all(..)?.item::<bool>()? {
        return Ok(None);
    }
    // A last row is for the ids that are of no class.
    let mut table = weight.transpose(0, 1)?.contiguous()?.pad([0, 0, 0, 1])?;
    matcher.floats(node.input(2)).into_iter().try_for_each(|bias| table.add_(bias))?;
    let inputs =
        smallvec![ids, classes, node.input(1), node.input(2), matcher.values.add_constant(table)];
    let function = Arc::new(|args: &mut Args<'_>| lookup(args).map(Tensor::into_results));
    Ok(Some(Replacement { op: Op::Call { function, is_pure: true }, inputs, ..node.into() }))
}

/// The ids and the classes, if `id` is 1.0 where they are equal, and the classes are `0, 1, ..`
/// along their last dimension.
fn one_hot(matcher: &Matcher<'_>, id: Id) -> Option<[Id; 2]> {
    let cast = matcher.sole(id).filter(|own| matches!(own.op, Op::ToFloat))?;
    let equal = matcher.sole(cast.input(0)).filter(|own| matches!(own.op, Op::Equal))?;
    let (a, b) = (equal.input(0), equal.input(1));
    let counts_up = |classes: &Tensor| {
        let is_row = classes.shape().last() == Some(&classes.numel());
        let is_index = matches!(classes.dtype(), DType::I32 | DType::I64);
        let values = (is_row && is_index).then(|| classes.to_dtype(DType::I64)?.to_vec::<i64>());
        values.is_some_and(|all| all.is_ok_and(|all| (0..).zip(all).all(|(at, own)| at == own)))
    };
    [[a, b], [b, a]]
        .into_iter()
        .find(|&[_, classes]| matcher.values.constant(classes).is_some_and(counts_up))
}

/// Of `ids, classes, weight, bias?, table`.
fn lookup(args: &Args<'_>) -> Result<Tensor> {
    let (ids, classes) = (args.tensor(0)?, args.tensor(1)?);
    if ids.shape().last() != Some(&1) || ids.rank() < classes.rank() {
        return ids.eq(classes)?.to_dtype(DType::F32)?.linear(args.tensor(2)?, args.optional(3)?);
    }
    let (ids, count) = (ids.squeeze(-1)?, classes.numel() as i64);
    ids.clamp_max(count)?.masked_fill(&ids.lt(0)?, count)?.embedding(args.tensor(4)?)
}
