//! Quantisation. Products of integers are summed in `f64`, where they are exact.
//!
//! The operators of the `com.microsoft` domain are those that ONNX Runtime's quantiser writes.

use faltung::{DType, Result, Tensor};
use faltung_core::{bail, ensure};
use smallvec::smallvec;

use super::layers::convolution;
use super::{Lower, Node, OPERATORS as ALL, Table};
use crate::graph::{ABSENT, Binary, Id, Ids, Op};
use crate::onnx::Element;
use crate::program::{Args, axis};

pub(super) const OPERATORS: Table = &[
    ("ConvInteger", |node| integer_conv(node, [0, 2, 1, 3]).map(|sums| to_int32(node, sums))),
    ("DequantizeLinear", dequantize_linear),
    ("DynamicQuantizeLinear", dynamic_quantize_linear),
    ("MatMulInteger", |node| {
        Ok(integer_matmul(node, [0, 2, 1, 3])).map(|sums| to_int32(node, sums))
    }),
    ("QLinearConv", quantized_conv),
    ("QLinearMatMul", quantized_matmul),
    ("QuantizeLinear", quantize_linear),
    ("com.microsoft.DequantizeLinear", dequantize_linear),
    ("com.microsoft.QGemm", quantized_gemm),
    ("com.microsoft.QLinearAdd", |node| through_floats(node, "Add", 0..6, 6)),
    ("com.microsoft.QLinearAveragePool", |node| channels_first(node, "AveragePool")),
    ("com.microsoft.QLinearConcat", |node| through_floats(node, "Concat", 2..node.inputs.len(), 0)),
    ("com.microsoft.QLinearGlobalAveragePool", |node| channels_first(node, "GlobalAveragePool")),
    ("com.microsoft.QLinearLeakyRelu", |node| through_floats(node, "LeakyRelu", 0..3, 3)),
    ("com.microsoft.QLinearMul", |node| through_floats(node, "Mul", 0..6, 6)),
    ("com.microsoft.QLinearSigmoid", |node| through_floats(node, "Sigmoid", 0..3, 3)),
    ("com.microsoft.QLinearSoftmax", quantized_softmax),
    ("com.microsoft.QuantizeLinear", quantize_linear),
];

/// Which elements share a scale and a zero point, unless all do.
#[derive(Clone, Copy)]
struct Granularity {
    axis: i64,
    /// 0 if all of an index along the axis do.
    block: usize,
}

impl Granularity {
    fn along(axis: i64) -> Granularity {
        Granularity { axis, block: 0 }
    }

    fn read(node: &mut Node) -> Result<Granularity> {
        let block = node.optional_size("block_size")?.unwrap_or(0);
        Ok(Granularity { axis: node.int("axis", 1)?, block })
    }

    /// Makes a scale or a zero point broadcast against `x`.
    fn spread(self, parameter: &Tensor, x: &Tensor) -> Result<Tensor> {
        if parameter.numel() == 1 {
            return parameter.reshape([0usize; 0]);
        }
        let dim = axis(self.axis, x.rank())?;
        if self.block > 0 {
            let blocks =
                Tensor::arange(0, x.shape()[dim] as i64, 1)?.div_floor(self.block as i64)?;
            return parameter.index_select(dim as isize, &blocks.to_device(x.device())?);
        }
        if parameter.rank() > 1 {
            return Ok(parameter.clone());
        }
        let size = |own| if own == dim { x.shape()[dim] } else { 1 };
        parameter.reshape(Vec::from_iter((dim..x.rank()).map(size)))
    }

    /// `x - zero_point`, as floats.
    fn centre(self, x: &Tensor, zero_point: Option<&Tensor>, dtype: DType) -> Result<Tensor> {
        let floats = x.to_dtype(dtype)?;
        zero_point
            .map_or(Ok(floats.clone()), |own| floats.sub(self.spread(own, x)?.to_dtype(dtype)?))
    }

    /// Of `x, scale, zero_point?`.
    fn dequantize(self, args: &Args<'_>) -> Result<Tensor> {
        let (x, scale) = (args.tensor(0)?, args.tensor(1)?);
        self.centre(x, args.optional(2)?, scale.dtype())?.mul(self.spread(scale, x)?)
    }

    /// Of `x, scale, zero_point?`.
    fn quantize(self, args: &Args<'_>, element: Element) -> Result<Tensor> {
        let x = args.tensor(0)?;
        let zero_point = args.optional(2)?.map(|own| self.spread(own, x)).transpose()?;
        saturate(&x.div(self.spread(args.tensor(1)?, x)?)?, zero_point.as_ref(), element)
    }
}

/// Rounds to even, adds the zero point, and clamps to the range of `element`.
fn saturate(x: &Tensor, zero_point: Option<&Tensor>, element: Element) -> Result<Tensor> {
    let Some([low, high]) = element.range() else {
        bail!(Unsupported, "faltung quantises to integers only, and not to {element}");
    };
    let rounded = x.round()?;
    let shifted = zero_point.map_or(Ok(rounded.clone()), |own| rounded.add(own))?;
    shifted.clamp(low, high)?.to_dtype(element.dtype()?)
}

/// The type of the zero point at this input, or `default` without one.
fn quantized_type(node: &Node, zero_point: usize, default: Element) -> Element {
    if node.input(zero_point) == ABSENT { default } else { node.element(zero_point) }
}

fn quantize_linear(node: &mut Node) -> Result<Ids> {
    // Only 8-bit floats can do without saturation, and the division is done in at least `f32`.
    node.ignore(&["saturate", "precision"]);
    let element = node.type_attribute("output_dtype", quantized_type(node, 2, Element::UINT8))?;
    let granularity = Granularity::read(node)?;
    node.giving(&[element]).call(move |args| granularity.quantize(args, element))
}

fn dequantize_linear(node: &mut Node) -> Result<Ids> {
    let element = node.type_attribute("output_dtype", node.element(1))?;
    let granularity = Granularity::read(node)?;
    node.giving(&[element])
        .call(move |args| granularity.dequantize(args)?.to_dtype(element.computed()?))
}

fn dynamic_quantize_linear(node: &mut Node) -> Result<Ids> {
    node.giving(&[Element::UINT8, Element::FLOAT, Element::UINT8]).map(|x| {
        let (low, high) = (x.min()?.clamp_max(0)?, x.max()?.clamp_min(0)?);
        let scale = high.sub(&low)?.div(255)?.masked_fill(&high.eq(&low)?, 1)?;
        let zero_point = saturate(&low.neg()?.div(&scale)?, None, Element::UINT8)?;
        Ok([saturate(&x.div(&scale)?, Some(&zero_point), Element::UINT8)?, scale, zero_point])
    })
}

/// An input less its zero point, which is one number or a list along `axis`. It is a step of its
/// own, so that it is folded for a weight.
fn centred(node: &mut Node, [input, zero_point]: [usize; 2], axis: i64) -> Id {
    node.step(Element::DOUBLE, &[node.input(input), node.input(zero_point)], move |args| {
        Granularity::along(axis).centre(args.tensor(0)?, args.optional(1)?, DType::F64)
    })
}

/// The exact sums, given the places of the input, its zero point, the weight and its zero point.
fn integer_conv(node: &mut Node, [x, x_zero, weight, weight_zero]: [usize; 4]) -> Result<Id> {
    let operands = [centred(node, [x, x_zero], 1), centred(node, [weight, weight_zero], 0)];
    let op = convolution(node, None)?;
    let sums = node.push(op, &operands, &[Element::DOUBLE])[0];
    // The error in `f64` is far below one half, so rounding gives the exact integer sum.
    Ok(node.step(Element::DOUBLE, &[sums], |args| args.tensor(0)?.round()))
}

/// Like [`integer_conv`].
fn integer_matmul(node: &mut Node, [a, a_zero, b, b_zero]: [usize; 4]) -> Id {
    let operands = [centred(node, [a, a_zero], -2), centred(node, [b, b_zero], -1)];
    node.push(Op::MatMul, &operands, &[Element::DOUBLE])[0]
}

fn to_int32(node: &mut Node, sums: Id) -> Ids {
    let convert = |args: &mut Args<'_>| args.tensor(0)?.to_dtype(DType::I64)?.to_dtype(DType::I32);
    smallvec![node.step(Element::INT32, &[sums], convert)]
}

/// Scales the sums of a `QLinear` product to its result. `axes` are those of the result along which
/// the scales of the two operands may vary.
fn requantize(node: &mut Node, sums: Id, axes: [i64; 2]) -> Ids {
    let element = quantized_type(node, 7, node.element(0));
    let [a, b, scale, zero_point, bias] = [1, 4, 6, 7, 8].map(|input| node.input(input));
    let result = node.step(element, &[sums, a, b, scale, zero_point, bias], move |args| {
        let sums = args.tensor(0)?;
        let along = |input, axis| Granularity::along(axis).spread(args.tensor(input)?, sums);
        let sums = if args.has(5) { sums.add(along(5, axes[1])?)? } else { sums.clone() };
        let factor = along(1, axes[0])?.mul(along(2, axes[1])?)?.div(along(3, axes[0])?)?;
        let zero_point = args.has(4).then(|| along(4, axes[0])).transpose()?;
        saturate(&sums.to_dtype(DType::F32)?.mul(factor)?, zero_point.as_ref(), element)
    });
    smallvec![result]
}

fn quantized_conv(node: &mut Node) -> Result<Ids> {
    let sums = integer_conv(node, [0, 2, 3, 5])?;
    Ok(requantize(node, sums, [1, 1]))
}

fn quantized_matmul(node: &mut Node) -> Result<Ids> {
    let sums = integer_matmul(node, [0, 2, 3, 5]);
    Ok(requantize(node, sums, [-2, -1]))
}

fn quantized_gemm(node: &mut Node) -> Result<Ids> {
    for (input, name) in [(0, "transA"), (3, "transB")] {
        if node.flag(name, false)? {
            let turned = node.push(Op::Permute(None), &[node.input(input)], &[node.element(input)]);
            node.set_input(input, turned[0]);
        }
    }
    let alpha = Tensor::new(node.float("alpha", 1.0)? as f32)?;
    let alpha = node.importer.constant(alpha, Element::FLOAT);
    let scale = node.push(Op::Binary(Binary::Mul), &[node.input(1), alpha], &[Element::FLOAT])[0];
    let sums = integer_matmul(node, [0, 2, 3, 5]);
    let [bias, result_scale, result_zero] = [6, 7, 8].map(|input| node.input(input));
    if result_scale == ABSENT {
        let result = node.step(Element::FLOAT, &[sums, bias, scale, node.input(4)], |args| {
            let sums = args.tensor(0)?.add(args.optional(1)?.cloned().unwrap_or(0.into()))?;
            sums.to_dtype(DType::F32)?.mul(args.tensor(2)?.mul(args.tensor(3)?)?)
        });
        return Ok(smallvec![result]);
    }
    for (input, id) in [(1, scale), (6, result_scale), (7, result_zero), (8, bias)] {
        node.set_input(input, id);
    }
    Ok(requantize(node, sums, [-2, -1]))
}

/// Dequantises the `operands`, each of which is followed by its scale and zero point, applies a
/// float operator, and quantises with the scale at the input `result`.
fn through_floats(
    node: &mut Node,
    operator: &str,
    operands: std::ops::Range<usize>,
    result: usize,
) -> Result<Ids> {
    let (whole, lower): (_, Lower) = (Granularity::along(1), ALL[operator]);
    let element = node.element(operands.start);
    let (scale, zero_point) = (node.input(result), node.input(result + 1));
    let dequantize = |first: usize| {
        let inputs = [first, first + 1, first + 2].map(|input| node.input(input));
        node.step(Element::FLOAT, &inputs, move |args| whole.dequantize(args))
    };
    node.inputs = operands.step_by(3).map(dequantize).collect();
    let floats = lower(node.giving(&[Element::FLOAT]))?[0];
    Ok(smallvec![
        node.step(element, &[floats, scale, zero_point], move |args| whole.quantize(args, element))
    ])
}

fn channels_first(node: &mut Node, operator: &str) -> Result<Ids> {
    ensure!(
        !node.flag("channels_last", false)?,
        Unsupported,
        "faltung needs channels_last to be 0"
    );
    through_floats(node, operator, 0..3, 3)
}

fn quantized_softmax(node: &mut Node) -> Result<Ids> {
    node.opset = node.int("opset", node.opset)?;
    through_floats(node, "Softmax", 0..3, 3)
}
