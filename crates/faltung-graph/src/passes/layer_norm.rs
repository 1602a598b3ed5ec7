//! Finds a layer norm that a file spells out, and moves a scale and a bias after one into it.

use faltung::{Result, Tensor};
use smallvec::smallvec;

use super::matcher::{Matcher, Replacement, operands};
use crate::graph::{ABSENT, Binary, Id, Node, Op, Reduction, Unary};

/// `(x - mean(x)) / sqrt(mean((x - mean(x))²) + eps)`, along one axis.
pub(super) fn recognise(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    Ok(standardised(matcher, node).map(|(x, axis, eps)| Replacement {
        op: Op::LayerNorm { axis, is_single: true, eps },
        inputs: smallvec![x],
        ..node.into()
    }))
}

fn standardised(matcher: &Matcher<'_>, node: &Node) -> Option<(Id, isize, f64)> {
    let [centred, deviation] = operands(node, Binary::Div).next()?;
    let (x, axis) = less_mean(matcher, centred)?;
    let root = matcher.sole(deviation).filter(|own| matches!(own.op, Op::Unary(Unary::Sqrt)))?;
    let (variance, eps) = operands(matcher.sole(root.input(0))?, Binary::Add)
        .find_map(|[variance, eps]| Some((variance, matcher.scalar(eps, variance)?)))?;
    let (squares, same_axis) = mean(matcher, variance)?;
    let square = matcher.sole(squares)?;
    let is_square = match square.op {
        Op::Binary(Binary::Mul) => square.input(0) == square.input(1),
        Op::Binary(Binary::Pow) => matcher.scalar(square.input(1), x) == Some(2.0),
        _ => false,
    };
    // Some exporters subtract the mean a second time for the variance.
    let is_same = same_axis == axis && less_mean(matcher, square.input(0))? == (x, axis);
    (is_square && is_same).then_some((x, axis, eps))
}

/// The input and the axis, if `id` is an input less its mean.
fn less_mean(matcher: &Matcher<'_>, id: Id) -> Option<(Id, isize)> {
    let [x, average] = operands(matcher.producer(id)?, Binary::Sub).next()?;
    mean(matcher, average).filter(|&(of, _)| of == x)
}

fn mean(matcher: &Matcher<'_>, id: Id) -> Option<(Id, isize)> {
    let node = matcher.producer(id)?;
    let Op::Reduce { kind: Reduction::Mean, keep: true, .. } = node.op else { return None };
    let axes = matcher.values.constant(node.input(1)).filter(|own| own.numel() == 1);
    Some((node.input(0), axes.map(Tensor::item::<i64>)?.ok()?.try_into().ok()?))
}

pub(super) fn absorb(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    let into = |op, input: usize| {
        operands(node, op).find_map(|[normal, constant]| {
            let norm = matcher.sole(normal).filter(|own| matches!(own.op, Op::LayerNorm { .. }))?;
            let is_free = (input..3).all(|later| norm.input(later) == ABSENT);
            matcher.floats(constant).filter(|_| is_free)?;
            let mut replacement = Replacement::from(norm);
            replacement.set_input(input, constant);
            Some(replacement)
        })
    };
    Ok(into(Binary::Mul, 1).or_else(|| into(Binary::Add, 2)))
}
