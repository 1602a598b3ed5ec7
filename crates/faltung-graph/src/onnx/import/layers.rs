//! Convolutions and matrix products.

use faltung::{Activation, Conv, Create, Result, Tensor};
use faltung_core::{PerDim, ensure};
use smallvec::smallvec;

use super::node::required;
use super::{Node, Table};
use crate::graph::{ABSENT, Binary, Convolution, Id, Ids, Op, Padding, Transposed, Window};

pub(super) const OPERATORS: Table = &[
    ("CausalConvWithState", causal_conv),
    ("Conv", |node| conv(node, None)),
    ("ConvTranspose", conv_transpose),
    ("Det", |node| node.map(Tensor::det)),
    ("Einsum", einsum),
    ("Gemm", gemm),
    ("GroupedMatMul", grouped_matmul),
    ("MatMul", |node| node.wrapping().op(Op::MatMul, 2)),
];

/// The attributes that convolutions and poolings share.
pub(super) fn window(node: &mut Node) -> Result<Window> {
    let (strides, dilations) = (node.sizes("strides")?, node.sizes("dilations")?);
    let are_positive = !strides.contains(&0) && !dilations.contains(&0);
    ensure!(are_positive, Format, "its strides and dilations must be positive");
    let pads = node.sizes("pads")?;
    ensure!(pads.len() % 2 == 0, Format, "its pads {pads:?} are not two for each axis");
    let (lows, highs) = pads.split_at(pads.len() / 2);
    let explicit =
        Padding::Explicit(lows.iter().zip(highs).map(|(&low, &high)| [low, high]).collect());
    let modes = [
        ("NOTSET", &explicit),
        ("", &explicit),
        ("VALID", &Padding::Explicit(PerDim::new())),
        ("SAME_UPPER", &Padding::Same { upper: true }),
        ("SAME_LOWER", &Padding::Same { upper: false }),
    ];
    Ok(Window { strides, dilations, padding: node.choice("auto_pad", &modes)?.clone() })
}

pub(super) fn convolution(node: &mut Node, transposed: Option<Transposed>) -> Result<Op> {
    // It only repeats the weight's shape.
    node.ignore(&["kernel_shape"]);
    let (window, groups) = (window(node)?, node.count("group", Some(1))?);
    Ok(Op::Conv(Box::new(Convolution {
        window,
        groups,
        transposed,
        input_activation: Activation::Identity,
        activation: Activation::Identity,
    })))
}

fn conv(node: &mut Node, transposed: Option<Transposed>) -> Result<Ids> {
    let op = convolution(node, transposed)?;
    node.op(op, 3)
}

fn conv_transpose(node: &mut Node) -> Result<Ids> {
    let (output_padding, output_size) =
        (node.sizes("output_padding")?, node.sizes("output_shape")?);
    conv(node, Some(Transposed { output_padding, output_size }))
}

fn causal_conv(node: &mut Node) -> Result<Ids> {
    let words =
        [("none", Activation::Identity), ("silu", Activation::Silu), ("swish", Activation::Silu)];
    let (activation, dilation) =
        (node.choice("activation", &words)?, node.count("dilation", Some(1))?);
    node.call(move |args| {
        let (x, weight) = (args.tensor(0)?, args.tensor(1)?);
        let (channels, length) = (x.size(1)?, x.size(2)?);
        let history = weight.size(2)?.saturating_sub(1).saturating_mul(dilation);
        let past = match args.optional(3)? {
            Some(past) => past.clone(),
            None => Tensor::zeros_with([x.size(0)?, channels, history], Create::like(x))?,
        };
        ensure!(past.size(2)? == history, Shape, "its state must have {history} steps");
        let all = Tensor::cat(&[&past, x], 2)?;
        let options = Conv::new().groups(channels).dilation(dilation);
        let output = match x.numel() {
            0 => x.clone(),
            _ => all.fused_conv(weight, args.optional(2)?, options, None, activation)?,
        };
        Ok([output, all.slice(2, length..)?])
    })
}

fn einsum(node: &mut Node) -> Result<Ids> {
    let equation = required("equation", node.text("equation")?)?;
    node.wrapping().call(move |args| Tensor::einsum(&equation, &args.tensors()?))
}

fn gemm(node: &mut Node) -> Result<Ids> {
    node.check_same_type(0..3)?;
    let (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
    let mut operand = |index: usize, name: &str| -> Result<Id> {
        let (id, element) = (node.input(index), node.element(index));
        Ok(match node.flag(name, false)? {
            true => node.step(element, &[id], |args| match args.tensor(0)? {
                vector if vector.rank() == 1 => Ok(vector.clone()),
                matrix => matrix.transpose(-2, -1),
            }),
            false => id,
        })
    };
    let operands = [operand(0, "transA")?, operand(1, "transB")?];
    let product = node.wrapping().emit(Op::MatMul, &operands);
    let product = scaled(node, product, alpha)?;
    if node.input(2) == ABSENT || beta == 0.0 {
        return Ok(smallvec![product]);
    }
    let bias = scaled(node, node.input(2), beta)?;
    Ok(smallvec![node.emit(Op::Binary(Binary::Add), &[product, bias])])
}

fn scaled(node: &mut Node, id: Id, factor: f64) -> Result<Id> {
    if factor == 1.0 {
        return Ok(id);
    }
    let is_exact = node.element(0).is_float() || factor.fract() == 0.0;
    ensure!(is_exact, Unsupported, "faltung cannot scale integers by {factor}");
    let factor = node.scalar(factor)?;
    Ok(node.emit(Op::Binary(Binary::Mul), &[id, factor]))
}

fn grouped_matmul(node: &mut Node) -> Result<Ids> {
    let is_transposed = node.flag("transB", false)?;
    node.call(move |args| {
        let (x, weights, groups) = (args.tensor(0)?, args.tensor(1)?, args.tensor(2)?);
        let weights = if is_transposed { weights.clone() } else { weights.transpose(1, 2)? };
        let (rows, choices, width) = (groups.size(0)?, groups.size(1)?, weights.size(1)?);
        let (groups, count) = (groups.flatten(0, -1)?, weights.size(0)?);
        let is_known = groups.ge(0)?.logical_and(&groups.lt(count as i64)?)?.all(..)?;
        ensure!(is_known.item::<bool>()?, Index, "an index is not among the {count} groups");
        let mut results = Tensor::zeros_with([rows * choices, width], Create::like(x))?;
        for group in 0..count {
            let places = groups.eq(group as i64)?.nonzero()?.flatten(0, -1)?;
            let tokens = x.index_select(0, &places.div_floor(choices.max(1) as i64)?)?;
            let bias = args.optional(3)?.map(|bias| bias.select(0, group)).transpose()?;
            let products = tokens.linear(&weights.select(0, group)?, bias.as_ref())?;
            results = results.index_add(0, &places, &products)?;
        }
        results.reshape([rows, choices, width])
    })
}
