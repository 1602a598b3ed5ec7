//! Moves a residual and an activation into the layer before them.

use faltung::{Activation, Result};

use super::matcher::{Matcher, Replacement, operands};
use crate::graph::{ABSENT, Binary, Id, Node, Op, Unary};

/// For convolutions and linear layers.
pub(super) fn of_product(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    Ok(absorb(matcher, node, |op| !matches!(op, Op::Norm { .. })))
}

/// For the norms that no convolution has taken into its weights or its prologue.
pub(super) fn of_norm(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    Ok(absorb(matcher, node, |op| matches!(op, Op::Norm { .. })))
}

fn absorb(matcher: &Matcher<'_>, node: &Node, is_wanted: fn(&Op) -> bool) -> Option<Replacement> {
    // The layer that makes a value for one use only, if it has no activation yet.
    let open_layer = |id: Id| {
        let layer = matcher.sole(id).filter(|own| is_wanted(&own.op) && own.outputs[0] == id)?;
        let mut replacement = Replacement::from(layer);
        (*replacement.op.activation_mut()? == Activation::Identity).then_some(replacement)
    };
    if let Op::Unary(Unary::Activation(activation)) = node.op {
        let mut layer = open_layer(node.input(0))?;
        *layer.op.activation_mut()? = activation;
        return Some(layer);
    }
    operands(node, Binary::Add).find_map(|[sum, residual]| {
        let mut layer =
            open_layer(sum).filter(|own| own.inputs.get(3).is_none_or(|&id| id == ABSENT))?;
        layer.set_input(3, residual);
        Some(layer)
    })
}
