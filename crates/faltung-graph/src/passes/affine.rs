//! Folds a batch norm, a scale or a bias after a convolution or a linear layer into its weights.

use faltung::{Activation, Create, DType, Result, Tensor};

use super::matcher::{Matcher, Replacement, operands};
use crate::graph::{ABSENT, Binary, Id, Node, Op, Statistics};

/// A layer with constant weights and no epilogue.
struct Layer<'a> {
    node: &'a Node,
    weight: &'a Tensor,
    bias: Option<&'a Tensor>,
    channels: usize,
    /// The number of dimensions after the channels of the result.
    spatial_rank: usize,
    /// A lower bound on the rank of the result.
    min_rank: usize,
    /// The groups of a transposed convolution.
    transposed_groups: Option<usize>,
}

/// A factor and a term, each with one element or one for each channel.
type Change = [Option<Tensor>; 2];

pub(super) fn into_weights(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    for index in 0..2 {
        let Some(layer) = Layer::making(matcher, node.input(index)) else { continue };
        let Some(change) = layer.change_by(matcher, node)? else { continue };
        let Some((weight, bias)) = layer.changed(change)? else { continue };
        let mut replacement = Replacement::from(layer.node);
        replacement.set_input(1, matcher.values.add_constant(weight));
        replacement.set_input(2, matcher.values.add_constant(bias));
        return Ok(Some(replacement));
    }
    Ok(None)
}

/// The factor and the term for each channel, if the node is a batch norm with constant operands.
pub(super) fn of_batch_norm(matcher: &Matcher<'_>, node: &Node) -> Result<Option<[Tensor; 2]>> {
    let vectors = [1, 2, 4, 5].map(|index| matcher.floats(node.input(index)));
    let Op::Norm { statistics: Statistics::Running, eps, .. } = &node.op else {
        return Ok(None);
    };
    let [Some(scale), Some(bias), Some(mean), Some(variance)] = vectors else { return Ok(None) };
    let is_alike = |own: &Tensor| own.shape() == [scale.numel()] && own.dtype() == DType::F32;
    if !vectors.into_iter().flatten().all(is_alike) {
        return Ok(None);
    }
    let factor = scale.div(variance.add(*eps)?.sqrt()?)?;
    Ok(Some([factor.clone(), bias.sub(mean.mul(factor)?)?]))
}

impl<'a> Layer<'a> {
    fn making(matcher: &'a Matcher<'_>, id: Id) -> Option<Layer<'a>> {
        let node = matcher.sole(id).filter(|node| node.input(3) == ABSENT)?;
        let weight =
            matcher.floats(node.input(1)).filter(|own| own.rank() >= 2 && own.numel() > 0)?;
        let transposed_groups = match &node.op {
            Op::Linear(Activation::Identity) => None,
            Op::Conv(conv) if conv.activation == Activation::Identity && weight.rank() > 2 => {
                conv.transposed.as_ref().map(|_| conv.groups)
            }
            _ => return None,
        };
        let channels = match transposed_groups {
            Some(groups) => {
                weight.shape()[0].is_multiple_of(groups).then(|| weight.shape()[1] * groups)?
            }
            None => weight.shape()[0],
        };
        let bias = match node.input(2) {
            ABSENT => None,
            id => Some(
                matcher
                    .floats(id)
                    .filter(|bias| bias.shape() == [channels] && bias.dtype() == weight.dtype())?,
            ),
        };
        let (spatial_rank, min_rank) = (weight.rank() - 2, matcher.values[id].min_rank);
        Some(Layer { node, weight, bias, channels, spatial_rank, min_rank, transposed_groups })
    }

    /// A constant as a vector, if it varies along the result's channels at most.
    fn per_channel(&self, constant: &Tensor) -> Option<Tensor> {
        let sizes = constant.shape().iter().rev().enumerate();
        let fits = |(dim, &size)| size == 1 || (dim == self.spatial_rank && size == self.channels);
        let is_valid = constant.rank() <= self.min_rank && sizes.into_iter().all(fits);
        (is_valid && constant.dtype() == self.weight.dtype())
            .then(|| constant.reshape([-1]).ok())?
    }

    fn change_by(&self, matcher: &Matcher<'_>, node: &Node) -> Result<Option<Change>> {
        let result = self.node.outputs[0];
        // The channels of a linear layer are its last dimension, and a batch norm's its second.
        if let Some([factor, term]) = of_batch_norm(matcher, node)? {
            let is_same = factor.numel() == self.channels && factor.dtype() == self.weight.dtype();
            return Ok((is_same && self.spatial_rank > 0).then_some([Some(factor), Some(term)]));
        }
        let with = |op| {
            let mut own = operands(node, op).filter(|&[first, _]| first == result);
            own.find_map(|[_, constant]| self.per_channel(matcher.floats(constant)?))
        };
        let factor =
            with(Binary::Mul).map(Ok).or_else(|| with(Binary::Div).map(|own| own.reciprocal()));
        let term = with(Binary::Add).map(Ok).or_else(|| with(Binary::Sub).map(|own| own.neg()));
        let change = [factor.transpose()?, term.transpose()?];
        Ok(change.iter().any(Option::is_some).then_some(change))
    }

    /// The new weight and bias. There are none if some would not be finite, since they would then
    /// spoil other results than the nodes on their own do.
    fn changed(&self, [factor, term]: Change) -> Result<Option<(Tensor, Tensor)>> {
        let zeros = Tensor::zeros_with([self.channels], Create::like(self.weight))?;
        let (mut weight, mut bias) = (self.weight.clone(), self.bias.unwrap_or(&zeros).clone());
        if let Some(factor) = factor {
            let (shape, factor) = (self.weight.shape(), factor.expand([self.channels])?);
            let spread =
                |leading: &[usize]| factor.reshape([leading, &vec![1; self.spatial_rank]].concat());
            weight = match self.transposed_groups {
                Some(groups) => {
                    let grouped =
                        weight.reshape([&[groups, shape[0] / groups], &shape[1..]].concat())?;
                    grouped.mul(spread(&[groups, 1, shape[1]])?)?.reshape(shape)?
                }
                None => weight.mul(spread(&[self.channels, 1])?)?,
            };
            bias = bias.mul(&factor)?;
            // A factor of at most 1 overflows nothing, and is the usual one.
            let is_small = factor.abs()?.le(1)?.all(..)?.item::<bool>()?;
            if !is_small && !weight.sum(..)?.add(bias.sum(..)?)?.isfinite()?.item::<bool>()? {
                return Ok(None);
            }
        }
        Ok(Some((weight, term.map_or(Ok(bias.clone()), |term| bias.add(term))?)))
    }
}
