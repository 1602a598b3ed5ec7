//! Finds activations that a file spells out in several nodes.
//!
//! GELU, SiLU, Mish and hard swish are each `x` times a gate of `x`. Exporters order the factors and
//! place the constants in many ways, so a candidate is first brought into one form:
//! `x * (scale * core(polynomial(x)) + offset)`.

use std::array;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use faltung::{Activation, Result};
use smallvec::smallvec;

use super::matcher::{Matcher, Replacement, operands};
use crate::graph::{ABSENT, Binary, Id, Node, Op, Unary};

/// No exporter takes more nodes for one part of an activation.
const MAX_STEPS: usize = 6;

/// `scale * of + offset`
#[derive(Clone, Copy)]
struct Affine {
    of: Id,
    scale: f64,
    offset: f64,
}

pub(super) fn recognise(matcher: &mut Matcher<'_>, node: &Node) -> Result<Option<Replacement>> {
    Ok(clamp(matcher, node)
        .or_else(|| maximum(matcher, node))
        .or_else(|| gated(matcher, node))
        .map(|(x, activation)| Replacement {
            op: Op::Unary(Unary::Activation(activation)),
            inputs: smallvec![x],
            ..node.into()
        }))
}

/// The bounds of a `Clamp` of floats, if they are constants.
fn bounds(matcher: &Matcher<'_>, node: &Node) -> Option<[f64; 2]> {
    let Op::Clamp = node.op else { return None };
    let bound = |index| matcher.scalar(node.input(index), node.input(index));
    let high = if node.input(2) == ABSENT { f64::INFINITY } else { bound(2)? };
    Some([bound(1).filter(|&low| low <= high)?, high])
}

fn clamp(matcher: &Matcher<'_>, node: &Node) -> Option<(Id, Activation)> {
    match bounds(matcher, node)? {
        [0.0, 6.0] => Some((node.input(0), Activation::Relu6)),
        [0.0, f64::INFINITY] => Some((node.input(0), Activation::Relu)),
        _ => None,
    }
}

/// `max(x, 0)`, or `max(x, slope * x)`.
fn maximum(matcher: &Matcher<'_>, node: &Node) -> Option<(Id, Activation)> {
    operands(node, Binary::Max).find_map(|[x, other]| match cubic(matcher, other, x, MAX_STEPS)? {
        [0.0, 0.0, 0.0, 0.0] if matcher.floats(other).is_some() => Some((x, Activation::Relu)),
        [0.0, slope, 0.0, 0.0] if 0.0 < slope && slope < 1.0 => {
            Some((x, Activation::LeakyRelu(slope)))
        }
        _ => None,
    })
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
    for _ in 0..MAX_STEPS {
        let Some(step) = matcher.sole(all.of).and_then(|node| affine_step(matcher, node)) else {
            break;
        };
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

        let [scale, offset] = [gate.scale, gate.offset].map(|own| own * x.scale * outer);
        Some((x.of, identify(matcher, core, x.of, [scale, offset])?))
    })
}

/// The coefficients of a value that is a polynomial in `x` of at most the third degree.
fn cubic(matcher: &Matcher<'_>, id: Id, x: Id, steps: usize) -> Option<[f64; 4]> {
    if id == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if let Some(number) = matcher.scalar(id, x) {
        return Some([number, 0.0, 0.0, 0.0]);
    }
    let Node { op: Op::Binary(op), inputs, .. } = matcher.producer(id)? else { return None };
    let operand = |index| cubic(matcher, *inputs.get(index)?, x, steps.checked_sub(1)?);
    let product = |a: [f64; 4], b: [f64; 4]| {
        let degree = |own: [f64; 4]| own.iter().rposition(|&term| term != 0.0).unwrap_or(0);
        let term = |power: usize| (0..=power).map(|own| a[own] * b[power - own]).sum();
        (degree(a) + degree(b) < 4).then(|| array::from_fn(term))
    };
    // Terms that cancel may be there for their rounding.
    let sum = |a: [f64; 4], b: [f64; 4]| {
        let cancels = a.iter().zip(b).any(|(a, b)| a * b < 0.0);
        (!cancels).then(|| array::from_fn(|power| a[power] + b[power]))
    };
    match (op, operand(0)?, operand(1)?) {
        (Binary::Add, a, b) => sum(a, b),
        (Binary::Sub, a, b) => sum(a, b.map(|term| -term)),
        (Binary::Mul, a, b) => product(a, b),
        (Binary::Div, a, [divisor, 0.0, 0.0, 0.0]) => Some(a.map(|term| term / divisor)),
        (Binary::Pow, a, [2.0, 0.0, 0.0, 0.0]) => product(a, a),
        (Binary::Pow, a, [3.0, 0.0, 0.0, 0.0]) => product(product(a, a)?, a),
        _ => None,
    }
}

/// The activation of `x` whose gate is `scale * core + offset`.
fn identify(matcher: &Matcher<'_>, core: &Node, x: Id, outer: [f64; 2]) -> Option<Activation> {
    use Activation::*;

    let is_softplus =
        |own: &Node| matches!(own.op, Op::Unary(Unary::Softplus)) && own.input(0) == x;
    if matches!(core.op, Op::Unary(Unary::Activation(Tanh)))
        && matcher.sole(core.input(0)).is_some_and(is_softplus)
    {
        return is_near(outer, [1.0, 0.0]).then_some(Mish);
    }
    let inner = cubic(matcher, core.input(0), x, MAX_STEPS)?;
    let is = |slope: f64, cubed: f64, gate: [f64; 2]| {
        is_near(inner, [0.0, slope, 0.0, slope * cubed]) && is_near(outer, gate)
    };
    // Whether `clamp(line, low, high) * scale + offset` is `clamp(x / 6 + 0.5, 0, 1)`.
    let ramp = |line: [f64; 4], [low, high]: [f64; 2]| {
        let [scale, offset] = outer;
        let mut line = line.map(|term| term * scale);
        line[0] += offset;
        let bounds = [low, high].map(|bound| bound * scale + offset);
        (is_near(line, [0.5, 1.0 / 6.0, 0.0, 0.0]) && is_near(bounds, [0.0, 1.0]))
            .then_some(Hardswish)
    };
    match core.op {
        Op::Unary(Unary::Erf) => is(FRAC_1_SQRT_2, 0.0, [0.5; 2]).then_some(Gelu),
        Op::Unary(Unary::Activation(Tanh)) => {
            is(FRAC_2_SQRT_PI * FRAC_1_SQRT_2, 0.044715, [0.5; 2]).then_some(GeluTanh)
        }
        Op::Unary(Unary::Activation(Sigmoid)) => is(1.0, 0.0, [1.0, 0.0]).then_some(Silu),
        Op::Unary(Unary::Activation(Relu6)) => ramp(inner, [0.0, 6.0]),
        Op::Unary(Unary::Activation(Hardsigmoid)) => {
            let [shift, slope, square, cube] = inner.map(|term| term / 6.0);
            ramp([shift + 0.5, slope, square, cube], [0.0, 1.0])
        }
        _ => ramp(inner, bounds(matcher, core)?),
    }
}

/// Whether they differ by no more than constants that were rounded to `f32` do.
fn is_near<const N: usize>(found: [f64; N], wanted: [f64; N]) -> bool {
    found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() <= 3e-7 * wanted.abs())
}
