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
    // A last row of zeros is for the ids that are of no class.
    let table = weight.transpose(0, 1)?.contiguous()?.pad([0, 0, 0, 1])?;
    let inputs = smallvec![ids, classes, matcher.values.add_constant(table), node.input(2)];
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

/// Of `ids, classes, table, bias?`.
fn lookup(args: &Args<'_>) -> Result<Tensor> {
    let (ids, classes, table) = (args.tensor(0)?, args.tensor(1)?, args.tensor(2)?);
    let count = classes.numel();
    let mut rows = if ids.shape().last() == Some(&1) && ids.rank() >= classes.rank() {
        let (ids, last) = (ids.squeeze(-1)?, count as i64);
        ids.clamp_max(last)?.masked_fill(&ids.lt(0)?, last)?.embedding(table)?
    } else {
        ids.eq(classes)?.to_dtype(DType::F32)?.matmul(&table.narrow(0, 0, count)?)?
    };
    args.optional(3)?.into_iter().try_for_each(|bias| rows.add_(bias))?;
    Ok(rows)
}
