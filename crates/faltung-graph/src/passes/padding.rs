//! Zeros that `Pad` adds to the input of a convolution become that convolution's own padding.

use faltung::{PadMode, Result};
use faltung_core::PerDim;

use super::matcher::{Matcher, Replacement};
use crate::graph::{ABSENT, Node, Op, Padding};

pub(super) fn into_conv(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    Ok(merged(matcher, node))
}

fn merged(matcher: &Matcher<'_>, node: &Node) -> Option<Replacement> {
    let (Op::Conv(conv), pad) = (&node.op, matcher.sole(node.input(0))?) else { return None };
    let (Padding::Explicit(own), None) = (&conv.window.padding, &conv.transposed) else {
        return None;
    };
    let mut total = zeros_added(matcher, pad)?;
    if !own.is_empty() && own.len() != total.len() {
        return None;
    }
    for (total, own) in total.iter_mut().zip(own) {
        *total = [total[0].checked_add(own[0])?, total[1].checked_add(own[1])?];
    }
    let mut conv = conv.clone();
    conv.window.padding = Padding::Explicit(total);
    let mut replacement = Replacement { op: Op::Conv(conv), ..node.into() };
    replacement.set_input(0, pad.input(0));
    Some(replacement)
}

/// What a node adds to each spatial axis, if it only adds zeros, and only there.
fn zeros_added(matcher: &Matcher<'_>, pad: &Node) -> Option<PerDim<[usize; 2]>> {
    let (Op::Pad(PadMode::Constant(_)), ABSENT) = (&pad.op, pad.input(3)) else { return None };
    let is_zero = pad.input(2) == ABSENT || matcher.scalar(pad.input(2), pad.input(2)) == Some(0.0);
    let pads = matcher.values.constant(pad.input(1)).filter(|_| is_zero)?.to_vec::<i64>().ok()?;
    let ([0, 0, lows @ ..], [0, 0, highs @ ..]) = pads.split_at(pads.len() / 2) else {
        return None;
    };
    let ends = |(&low, &high): (&i64, &i64)| Some([low.try_into().ok()?, high.try_into().ok()?]);
    (lows.len() == highs.len()).then(|| lows.iter().zip(highs).map(ends).collect())?
}
