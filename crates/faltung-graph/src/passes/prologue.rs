//! Moves what makes the input of a convolution into its prologue: an activation, before that a
//! scale and a shift, and before those a concatenation of channels.

use faltung::{Activation, DType, Result, Tensor};

use super::matcher::{Matcher, Replacement, operands};
use crate::graph::{Binary, Convolution, Id, Node, Op, Unary};

pub(super) fn into_conv(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    // Each phase of a transposed convolution would compute the input again.
    let Op::Conv(conv) = &node.op else { return Ok(None) };
    let weight = matcher.floats(node.input(1)).filter(|own| own.dtype() == DType::F32);
    let rank = weight.map(Tensor::rank);
    let (None, Some(rank @ 3..=5)) = (&conv.transposed, rank) else { return Ok(None) };
    let (mut conv, mut fused, mut x) = (conv.clone(), Replacement::from(node), node.input(0));

    if let Some(last) = matcher.sole(x)
        && let Op::Unary(Unary::Activation(activation)) = last.op
        && !matches!(activation, Activation::Tanh | Activation::Elu(_))
    {
        (conv.input_activation, x) = (activation, last.input(0));
    }
    if let Some((input, factors)) = batch_norm(matcher, x, rank)? {
        let [scale, shift] = factors.map(|factor| matcher.values.add_constant(factor));
        fused.set_input(Convolution::SCALE, scale);
        fused.set_input(Convolution::SHIFT, shift);
        x = input;
    } else {
        if let Some([input, shift]) = with_constant(matcher, x, Binary::Add) {
            fused.set_input(Convolution::SHIFT, shift);
            x = input;
        }
        if let Some([input, scale]) =
            with_constant(matcher, x, Binary::Mul).or_else(|| gated(matcher, x))
        {
            fused.set_input(Convolution::SCALE, scale);
            x = input;
        }
    }
    fused.set_input(0, x);
    if let Some(Node { op: Op::Concat { axis }, inputs, .. }) = matcher.sole(x)
        && [1, 1 - rank as isize].contains(axis)
        && (*axis == 1 || matcher.values[x].min_rank == rank)
    {
        fused.set_input(0, inputs[0]);
        (Convolution::PARTS..)
            .zip(&inputs[1..])
            .for_each(|(index, &id)| fused.set_input(index, id));
    }
    Ok(Some(Replacement { op: Op::Conv(conv), ..fused }))
}

/// The input of the batch norm that makes `id`, and its scale and shift for `rank` dimensions.
fn batch_norm(matcher: &Matcher<'_>, id: Id, rank: usize) -> Result<Option<(Id, [Tensor; 2])>> {
    let Some(node) = matcher.sole(id) else { return Ok(None) };
    let Some([scale, shift]) = super::affine::of_batch_norm(matcher, node)? else {
        return Ok(None);
    };
    let shape = Vec::from_iter((1..rank).map(|dim| if dim == 1 { -1 } else { 1 }));
    Ok(Some((node.input(0), [scale.reshape(&*shape)?, shift.reshape(shape)?])))
}

/// The other operand and the constant, if `op` of those makes `id`.
fn with_constant(matcher: &Matcher<'_>, id: Id, op: Binary) -> Option<[Id; 2]> {
    operands(matcher.sole(id)?, op).find(|&[_, constant]| matcher.floats(constant).is_some())
}

/// The input and the gate of a squeeze-and-excite block that makes `id`.
fn gated(matcher: &Matcher<'_>, id: Id) -> Option<[Id; 2]> {
    operands(matcher.sole(id)?, Binary::Mul).find(|&[_, gate]| matcher.values[gate].is_pooled)
}
