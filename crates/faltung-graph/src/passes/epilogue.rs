//! Moves a residual and an activation into the convolution or linear layer before them.

use faltung::{Activation, Result};

use super::matcher::{Matcher, Replacement, operands};
use crate::graph::{ABSENT, Binary, Id, Node, Op, Unary};

/// The layer that makes a value for one use only, if it has no activation yet.
fn open_layer<'a>(matcher: &'a Matcher<'_>, id: Id) -> Option<&'a Node> {
    matcher.sole(id).filter(|node| match &node.op {
        Op::Conv(conv) => conv.activation == Activation::Identity,
        op => matches!(op, Op::Linear(Activation::Identity)),
    })
}

pub(super) fn residual(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    Ok(operands(node, Binary::Add).find_map(|[sum, residual]| {
        let layer = open_layer(matcher, sum).filter(|layer| layer.input(3) == ABSENT)?;
        let mut replacement = Replacement::from(layer);
        replacement.set_input(3, residual);
        Some(replacement)
    }))
}

pub(super) fn activation(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    let Op::Unary(Unary::Activation(activation)) = node.op else { return Ok(None) };
    Ok(open_layer(matcher, node.input(0)).map(|layer| {
        let mut replacement = Replacement::from(layer);
        match &mut replacement.op {
            Op::Conv(conv) => conv.activation = activation,
            op => *op = Op::Linear(activation),
        }
        replacement
    }))
}
