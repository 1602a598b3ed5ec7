//! Operators that map each element on its own.

use faltung::{Activation, DType, Result, Tensor};
use faltung_core::ensure;
use smallvec::smallvec;

use super::node::required;
use super::{Node, Table};
use crate::graph::{Binary, Id, Ids, Op, Unary};
use crate::onnx::Element;

pub(super) const OPERATORS: Table = &[
    ("Abs", |node| node.wrapping().map(Tensor::abs)),
    ("Acos", |node| node.map(Tensor::acos)),
    ("Acosh", |node| node.map(Tensor::acosh)),
    ("Add", |node| binary(node, Binary::Add)),
    ("And", |node| pair(node, Tensor::logical_and)),
    ("Asin", |node| node.map(Tensor::asin)),
    ("Asinh", |node| node.map(Tensor::asinh)),
    ("Atan", |node| node.map(Tensor::atan)),
    ("Atanh", |node| node.map(Tensor::atanh)),
    ("BitCast", bit_cast),
    ("BitShift", bit_shift),
    ("BitwiseAnd", |node| pair(node, |a, b| a.bitwise_and(b))),
    ("BitwiseNot", |node| node.wrapping().map(Tensor::bitwise_not)),
    ("BitwiseOr", |node| pair(node, |a, b| a.bitwise_or(b))),
    ("BitwiseXor", |node| pair(node, |a, b| a.bitwise_xor(b))),
    ("Cast", |node| node.type_attribute("to", Element::UNDEFINED).and_then(|to| cast(node, to))),
    ("CastLike", |node| cast(node, node.element(1))),
    ("Ceil", |node| node.map(Tensor::ceil)),
    ("Celu", celu),
    ("Clip", clip),
    ("Cos", |node| node.map(Tensor::cos)),
    ("Cosh", |node| node.map(Tensor::cosh)),
    ("Div", |node| binary(node, Binary::Div)),
    ("Elu", |node| {
        node.float("alpha", 1.0).and_then(|alpha| activation(node, Activation::Elu(alpha)))
    }),
    ("Equal", equal),
    ("Erf", |node| unary(node, Unary::Erf)),
    ("Exp", |node| node.map(Tensor::exp)),
    ("Expm1", |node| node.map(Tensor::expm1)),
    ("Floor", |node| node.map(Tensor::floor)),
    ("GeGLU", |node| gated(node, gelu)),
    ("Gelu", |node| Ok(smallvec![gelu(node)?])),
    ("Greater", |node| compare(node, |a, b| a.gt(b))),
    ("GreaterOrEqual", |node| compare(node, |a, b| a.ge(b))),
    ("HardSigmoid", hard_sigmoid),
    ("HardSwish", |node| activation(node, Activation::Hardswish)),
    ("Identity", |node| Ok(smallvec![node.input(0)])),
    ("IsInf", is_inf),
    ("IsNaN", |node| node.giving(&[Element::BOOL]).map(Tensor::isnan)),
    ("LeakyRelu", leaky_relu),
    ("Less", |node| compare(node, |a, b| a.lt(b))),
    ("LessOrEqual", |node| compare(node, |a, b| a.le(b))),
    ("Log", |node| node.map(Tensor::log)),
    ("Log1p", |node| node.map(Tensor::log1p)),
    ("Max", |node| Ok(smallvec![fold(node, Binary::Max)?])),
    ("Mean", mean),
    ("Min", |node| Ok(smallvec![fold(node, Binary::Min)?])),
    ("Mish", |node| activation(node, Activation::Mish)),
    ("Mod", modulo),
    ("Mul", |node| binary(node, Binary::Mul)),
    ("Neg", |node| unary(node.wrapping(), Unary::Neg)),
    ("Not", |node| node.map(Tensor::logical_not)),
    ("Or", |node| pair(node, Tensor::logical_or)),
    ("PRelu", |node| pair(node, faltung::internal::prelu)),
    ("Pow", |node| node.wrapping().op(Op::Binary(Binary::Pow), 2)),
    ("Reciprocal", |node| node.map(Tensor::reciprocal)),
    ("Relu", |node| activation(node, Activation::Relu)),
    ("Round", |node| node.map(Tensor::round)),
    ("Selu", selu),
    ("Shrink", shrink),
    ("Sigmoid", |node| activation(node, Activation::Sigmoid)),
    ("Sign", |node| node.map(|x| x.where_or(&x.isnan()?, x.sign()?))),
    ("Sin", |node| node.map(Tensor::sin)),
    ("Sinh", |node| node.map(Tensor::sinh)),
    ("Softplus", |node| unary(node, Unary::Softplus)),
    ("Softsign", |node| node.map(|x| x.div(x.abs()?.add(1)?))),
    ("Sqrt", |node| unary(node, Unary::Sqrt)),
    ("Sub", |node| binary(node, Binary::Sub)),
    ("Sum", |node| Ok(smallvec![fold(node, Binary::Add)?])),
    ("SwiGLU", |node| gated(node, swish)),
    ("Swish", |node| Ok(smallvec![swish(node)?])),
    ("Tan", |node| node.map(Tensor::tan)),
    ("Tanh", |node| activation(node, Activation::Tanh)),
    ("ThresholdedRelu", thresholded_relu),
    ("Where", select),
    ("Xor", |node| pair(node, Tensor::logical_xor)),
];

type Pairwise = fn(&Tensor, &Tensor) -> Result<Tensor>;

fn unary(node: &mut Node, op: Unary) -> Result<Ids> {
    node.op(Op::Unary(op), 1)
}

fn activation(node: &mut Node, activation: Activation) -> Result<Ids> {
    unary(node, Unary::Activation(activation))
}

fn binary(node: &mut Node, op: Binary) -> Result<Ids> {
    node.check_same_type(0..2)?;
    node.wrapping().op(Op::Binary(op), 2)
}

fn pair(node: &mut Node, compute: Pairwise) -> Result<Ids> {
    node.check_same_type(0..2)?;
    node.call(move |args| compute(args.tensor(0)?, args.tensor(1)?))
}

fn compare(node: &mut Node, compute: Pairwise) -> Result<Ids> {
    pair(node.giving(&[Element::BOOL]), compute)
}

fn equal(node: &mut Node) -> Result<Ids> {
    node.check_same_type(0..2)?;
    node.giving(&[Element::BOOL]).op(Op::Equal, 2)
}

/// Combines any number of inputs.
fn fold(node: &mut Node, op: Binary) -> Result<Id> {
    node.check_same_type(0..node.inputs.len())?;
    let (first, count) = (node.input(0), node.inputs.len());
    let combine = |total, index| node.emit(Op::Binary(op), &[total, node.input(index)]);
    Ok((1..count).fold(first, combine))
}

fn mean(node: &mut Node) -> Result<Ids> {
    let (sum, count) = (fold(node, Binary::Add)?, node.scalar(node.inputs.len() as f64)?);
    Ok(smallvec![node.emit(Op::Binary(Binary::Div), &[sum, count])])
}

fn modulo(node: &mut Node) -> Result<Ids> {
    match node.flag("fmod", false)? {
        true => pair(node, |a, b| a.fmod(b)),
        false => pair(node, |a, b| a.remainder(b)),
    }
}

fn bit_shift(node: &mut Node) -> Result<Ids> {
    let direction = required("direction", node.text("direction")?)?;
    ensure!(["LEFT", "RIGHT"].contains(&&*direction), Format, "its direction is {direction:?}");
    match &*direction {
        "LEFT" => pair(node.wrapping(), |a, b| a.bitwise_left_shift(b)),
        _ => pair(node, |a, b| a.bitwise_right_shift(b)),
    }
}

fn cast(node: &mut Node, to: Element) -> Result<Ids> {
    // Only 8-bit floats heed these.
    node.ignore(&["saturate", "round_mode"]);
    if to == node.element(0) {
        return Ok(smallvec![node.input(0)]);
    }
    if to == Element::FLOAT {
        return Ok(node.push(Op::ToFloat, &[node.input(0)], &[to]));
    }
    Ok(smallvec![node.step(to, &[node.input(0)], move |args| to.cast(args.tensor(0)?))])
}

fn bit_cast(node: &mut Node) -> Result<Ids> {
    let (from, to) = (node.element(0), node.type_attribute("to", Element::UNDEFINED)?);
    let bits = |element: Element| element.integer().map(|(bits, _)| bits);
    if bits(from).is_some() && bits(from) == bits(to) {
        return cast(node, to);
    }
    let (source, target) = (from.dtype()?, to.dtype()?);
    let fits = source.size() == target.size() && !from.is_widened() && !to.is_widened();
    ensure!(fits && target != DType::Bool, Unsupported, "faltung cannot read {from} as {to}");
    node.giving(&[to]).map(move |x| {
        let bytes = x.to_dtype(source)?.to_bytes()?;
        Tensor::from_bytes(&bytes, target, x.shape())?.to_dtype(to.computed()?)
    })
}

fn select(node: &mut Node) -> Result<Ids> {
    node.check_same_type(1..3)?;
    let element = node.element(1);
    node.giving(&[element]).call(|args| args.tensor(1)?.where_or(args.tensor(0)?, args.tensor(2)?))
}

fn clip(node: &mut Node) -> Result<Ids> {
    node.float_as_input("min", 1)?;
    node.float_as_input("max", 2)?;
    node.check_same_type(0..3)?;
    node.op(Op::Clamp, 3)
}

fn is_inf(node: &mut Node) -> Result<Ids> {
    let negative = node.flag("detect_negative", true)?;
    let positive = node.flag("detect_positive", true)?;
    let sought = |is_wanted, value| if is_wanted { value } else { f64::NAN };
    let [low, high] = [sought(negative, f64::NEG_INFINITY), sought(positive, f64::INFINITY)];
    node.giving(&[Element::BOOL]).map(move |x| x.eq(low)?.logical_or(&x.eq(high)?))
}

fn leaky_relu(node: &mut Node) -> Result<Ids> {
    let slope = node.float("alpha", 0.01)?;
    activation(node, Activation::LeakyRelu(slope))
}

fn hard_sigmoid(node: &mut Node) -> Result<Ids> {
    let (slope, offset) = (node.float("alpha", 0.2)?, node.float("beta", 0.5)?);
    let scaled = |node: &mut Node, factor: f64| -> Result<Id> {
        let (x, number) = (node.input(0), node.scalar(factor)?);
        Ok(if factor as f32 == 1.0 { x } else { node.emit(Op::Binary(Binary::Mul), &[x, number]) })
    };
    // The usual slopes, 0.2 and 1/6, become PyTorch's `hardsigmoid` of a scaled input. A later pass
    // folds that scale into the layer before.
    if offset == 0.5 && [0.2, 1.0 / 6.0].iter().any(|usual| (slope - usual).abs() < 1e-6) {
        let x = scaled(node, 6.0 * slope)?;
        node.set_input(0, x);
        return activation(node, Activation::Hardsigmoid);
    }
    let (x, offset) = (scaled(node, slope)?, node.scalar(offset)?);
    let line = node.emit(Op::Binary(Binary::Add), &[x, offset]);
    let [low, high] = [node.scalar(0.0)?, node.scalar(1.0)?];
    Ok(smallvec![node.emit(Op::Clamp, &[line, low, high])])
}

fn celu(node: &mut Node) -> Result<Ids> {
    let alpha = node.float("alpha", 1.0)?;
    node.map(move |x| x.relu()?.add(x.div(alpha)?.expm1()?.mul(alpha)?.clamp_max(0)?))
}

fn selu(node: &mut Node) -> Result<Ids> {
    let (alpha, gamma) = (node.float("alpha", 1.673_263_2)?, node.float("gamma", 1.050_701)?);
    node.map(move |x| x.elu(alpha)?.mul(gamma))
}

fn shrink(node: &mut Node) -> Result<Ids> {
    let (bias, threshold) = (node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    node.wrapping().map(move |x| {
        let below = x.add(bias)?.where_or(&x.lt(-threshold)?, 0)?;
        x.sub(bias)?.where_or(&x.gt(threshold)?, below)?.to_dtype(x.dtype())
    })
}

fn thresholded_relu(node: &mut Node) -> Result<Ids> {
    let threshold = node.float("alpha", 1.0)?;
    node.map(move |x| x.where_or(&x.gt(threshold)?, 0))
}

fn gelu(node: &mut Node) -> Result<Id> {
    let forms = [("none", Activation::Gelu), ("tanh", Activation::GeluTanh)];
    let activation = node.choice("approximate", &forms)?;
    Ok(node.emit(Op::Unary(Unary::Activation(activation)), &[node.input(0)]))
}

fn swish(node: &mut Node) -> Result<Id> {
    let (x, alpha) = (node.input(0), node.float("alpha", 1.0)?);
    let alpha = node.scalar(alpha)?;
    let scaled = node.emit(Op::Binary(Binary::Mul), &[x, alpha]);
    let gate = node.emit(Op::Unary(Unary::Activation(Activation::Sigmoid)), &[scaled]);
    Ok(node.emit(Op::Binary(Binary::Mul), &[x, gate]))
}

/// The second input, times an activation of the first.
fn gated(node: &mut Node, gate: fn(&mut Node) -> Result<Id>) -> Result<Ids> {
    let gate = gate(node)?;
    Ok(smallvec![node.emit(Op::Binary(Binary::Mul), &[gate, node.input(1)])])
}
