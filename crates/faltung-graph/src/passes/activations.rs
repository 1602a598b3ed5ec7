//! Finds activations that a file spells out in several nodes.
//!
//! GELU, SiLU and hard swish are each `x` times a gate of `x`. Exporters order the factors and
//! place the constants in many ways, so a candidate is first brought into one form:
//! `x * (scale * core(slope * x + shift) + offset)`.

use std::f64::consts::FRAC_1_SQRT_2;

use faltung::{Activation, Result};
use smallvec::smallvec;

use super::matcher::{Matcher, Replacement, operands};
use crate::graph::{ABSENT, Binary, Id, Node, Op, Unary};

/// `scale * of + offset`
#[derive(Clone, Copy)]
struct Affine {
    of: Id,
    scale: f64,
    offset: f64,
}

pub(super) fn recognise(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    Ok(clamp(matcher, node).or_else(|| gated(matcher, node)).map(|(x, activation)| Replacement {
        op: Op::Unary(Unary::Activation(activation)),
        inputs: smallvec![x],
        origin: node.origin.clone(),
    }))
}

/// The bounds of a `Clamp` of floats, if they are constants.
fn bounds(matcher: &Matcher<'_>, node: &Node) -> Option<[f64; 2]> {
    let Op::Clamp = node.op else { return None };
    let bound = |index| matcher.scalar(node.input(index), node.input(index));
    Some([bound(1)?, if node.input(2) == ABSENT { f64::INFINITY } else { bound(2)? }])
}

fn clamp(matcher: &Matcher<'_>, node: &Node) -> Option<(Id, Activation)> {
    match bounds(matcher, node)? {
        [0.0, 6.0] => Some((node.input(0), Activation::Relu6)),
        [0.0, f64::INFINITY] => Some((node.input(0), Activation::Relu)),
        _ => None,
    }
}

/// A node that adds or multiplies by a constant number.
fn affine_step(matcher: &Matcher<'_>, node: &Node) -> Option<Affine> {
    let with =
        |op| operands(node, op).find_map(|[of, number]| Some((of, matcher.scalar(number, of)?)));
    let scaled = |(of, scale)| Affine { of, scale, offset: 0.0 };
    let shifted = |(of, offset)| Affine { of, scale: 1.0, offset };
    (with(Binary::Mul).map(scaled))
        .or_else(|| with(Binary::Div).map(|(of, divisor)| scaled((of, 1.0 / divisor))))
        .or_else(|| with(Binary::Add).map(shifted))
        .or_else(|| with(Binary::Sub).map(|(of, number)| shifted((of, -number))))
}

/// A value as an affine function of the first one behind it that is more than a step of that.
fn affine(matcher: &Matcher<'_>, id: Id) -> Affine {
    let mut all = Affine { of: id, scale: 1.0, offset: 0.0 };
    while let Some(step) = matcher.sole(all.of).and_then(|node| affine_step(matcher, node)) {
        let offset = all.scale * step.offset + all.offset;
        all = Affine { of: step.of, scale: all.scale * step.scale, offset };
    }
    all
}

fn gated(matcher: &Matcher<'_>, node: &Node) -> Option<(Id, Activation)> {
    // The product may be followed by constant factors.
    let (outer, product) = match affine_step(matcher, node) {
        Some(last) => {
            let rest = affine(matcher, last.of);
            let is_plain = last.offset == 0.0 && rest.offset == 0.0;
            (last.scale * rest.scale, matcher.sole(rest.of).filter(|_| is_plain)?)
        }
        None => (1.0, node),
    };
    operands(product, Binary::Mul).find_map(|[x, gate]| {
        let (x, gate) = (affine(matcher, x), affine(matcher, gate));
        let core = matcher.sole(gate.of).filter(|_| x.offset == 0.0)?;
        let inner = affine(matcher, core.input(0));
        let [scale, offset] = [gate.scale, gate.offset].map(|own| own * x.scale * outer);
        let form = [inner.scale, inner.offset, scale, offset];
        (inner.of == x.of).then(|| Some((x.of, identify(matcher, core, form)?)))?
    })
}

/// The activation whose gate is `scale * core(slope * x + shift) + offset`.
fn identify(matcher: &Matcher<'_>, core: &Node, form: [f64; 4]) -> Option<Activation> {
    let [slope, shift, scale, offset] = form;
    // A ramp has the form of its own line and bounds.
    let ramp = |[slope, shift, low, high]: [f64; 4]| {
        let line =
            [slope * scale, shift * scale + offset, low * scale + offset, high * scale + offset];
        is_near(line, [1.0 / 6.0, 0.5, 0.0, 1.0]).then_some(Activation::Hardswish)
    };
    match core.op {
        Op::Unary(Unary::Erf) => {
            is_near(form, [FRAC_1_SQRT_2, 0.0, 0.5, 0.5]).then_some(Activation::Gelu)
        }
        Op::Unary(Unary::Activation(Activation::Sigmoid)) => {
            is_near(form, [1.0, 0.0, 1.0, 0.0]).then_some(Activation::Silu)
        }
        Op::Unary(Unary::Activation(Activation::Relu6)) => ramp([slope, shift, 0.0, 6.0]),
        Op::Unary(Unary::HardSigmoid { slope: own, offset: start }) => {
            ramp([own * slope, own * shift + start, 0.0, 1.0])
        }
        _ => bounds(matcher, core).and_then(|[low, high]| ramp([slope, shift, low, high])),
    }
}

/// Whether they differ by no more than constants that were rounded to `f32` do.
fn is_near(found: [f64; 4], wanted: [f64; 4]) -> bool {
    found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() <= 3e-7 * wanted.abs())
}
