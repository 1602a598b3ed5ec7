//! A product with a constant matrix becomes a linear layer, which keeps its weight packed.

use faltung::{Activation, Result};
use smallvec::smallvec;

use super::matcher::{Matcher, Replacement};
use crate::graph::{Node, Op};

pub(super) fn from_matmul(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    let matrix = matcher.floats(node.input(1)).filter(|matrix| matrix.rank() == 2);
    let (Op::MatMul, Some(matrix)) = (&node.op, matrix) else { return Ok(None) };
    let weight = matcher.values.add_constant(matrix.transpose(0, 1)?);
    Ok(Some(Replacement {
        op: Op::Linear(Activation::Identity),
        inputs: smallvec![node.input(0), weight],
        ..node.into()
    }))
}
