//! Reductions, products, windows and norms.

use faltung::internal::trace::Statistics;
use faltung::{DType, GridPadding, Interpolation, Result, Tensor};
use faltung_core::{Axis, Reduce, bail, ensure};

use super::shape::pads;
use super::writer::{Name, Setting, Writer};
use crate::trace::Step;

/// The first input in a dtype that runtimes can put in order, and that dtype.
fn ordered(writer: &mut Writer<'_>, step: &Step) -> Result<(Name, DType)> {
    let dtype = match writer.traced.dtype(&step.inputs[0]) {
        DType::Bool | DType::U8 => DType::I32,
        dtype => dtype,
    };
    Ok((writer.value(&step.inputs[0], dtype)?, dtype))
}

pub(super) fn reduce(
    writer: &mut Writer<'_>,
    step: &Step,
    kind: Reduce,
    dims: &[usize],
    keep: bool,
) -> Result<Name> {
    let (operator, (x, dtype)) = match kind {
        Reduce::Max => ("ReduceMax", ordered(writer, step)?),
        Reduce::Min => ("ReduceMin", ordered(writer, step)?),
        Reduce::ArgMax | Reduce::ArgMin => {
            let operator = if kind == Reduce::ArgMax { "ArgMax" } else { "ArgMin" };
            let inputs = [ordered(writer, step)?.0];
            return Ok(writer.node(
                operator,
                &inputs,
                [("axis", dims[0].into()), ("keepdims", keep.into())],
            ));
        }
        _ => {
            let operator = match kind {
                Reduce::Sum => "ReduceSum",
                Reduce::Mean => "ReduceMean",
                Reduce::Prod => "ReduceProd",
                Reduce::SumOfSquares => "ReduceSumSquare",
                _ => bail!(Unsupported, "ONNX has no reduction like {kind:?}"),
            };
            (operator, (writer.value(&step.inputs[0], step.dtype)?, step.dtype))
        }
    };
    let result = match dims {
        [] if kind == Reduce::SumOfSquares => writer.node("Mul", &[x.clone(), x], []),
        [] => x,
        _ => {
            let inputs = [x, writer.ints(dims.iter().map(|&dim| dim as i64))?];
            writer.node(operator, &inputs, [("keepdims", keep.into())])
        }
    };
    Ok(writer.cast(result, dtype, step.dtype))
}

pub(super) fn cumsum(writer: &mut Writer<'_>, step: &Step, dim: usize) -> Result<Name> {
    let inputs =
        [writer.value(&step.inputs[0], step.dtype)?, writer.tensor(&Tensor::new(dim as i64)?)?];
    Ok(writer.node("CumSum", &inputs, []))
}

pub(super) fn top_k(
    writer: &mut Writer<'_>,
    step: &Step,
    dim: usize,
    largest: bool,
) -> Result<Name> {
    let inputs = [
        ordered(writer, step)?.0,
        writer.sizes(step.shapes.each_ref().map(|shape| &shape[dim..=dim]))?,
    ];
    writer.node("TopK", &inputs, [("axis", dim.into()), ("largest", largest.into())]);
    Ok(writer.further_output())
}

/// `DFT` takes `[batch, samples, parts]`.
pub(super) fn rfft(writer: &mut Writer<'_>, step: &Step) -> Result<Name> {
    let source = &step.inputs[0];
    let samples = writer.traced.shapes(source)[0].last().map_or(1, |&size| size as i64);
    let inputs = [writer.value(source, step.dtype)?, writer.ints([-1, samples, 1])?];
    let signals = writer.node("Reshape", &inputs, []);
    let spectra = writer.node("DFT", &[signals], [("onesided", true.into())]);
    let shape = writer.sizes(step.shapes.each_ref().map(|shape| &**shape))?;
    Ok(writer.node("Reshape", &[spectra, shape], []))
}

pub(super) fn linear(writer: &mut Writer<'_>, step: &Step) -> Result<Name> {
    let ranks = Vec::from_iter(step.inputs.iter().map(|own| writer.traced.shapes(own)[0].len()));
    if let [2, 2] | [2, 2, 1] = ranks[..] {
        return writer.simple("Gemm", step, [("transB", true.into())]);
    }
    let inputs = writer.inputs(step, step.dtype)?;
    let weight = writer.node("Transpose", &inputs[1..2], []);
    let product = writer.node("MatMul", &[inputs[0].clone(), weight], []);
    Ok(inputs[2..].iter().fold(product, |sum, bias| writer.node("Add", &[sum, bias.clone()], [])))
}

/// How far the last window reaches beyond the input. It is negative if some input is left over.
fn overhang(axis: &Axis) -> isize {
    axis.source(axis.output - 1, axis.kernel - 1) + 1 - axis.input as isize
}

/// The padding of both ends. Of the high ends that give as many windows, it is the one nearest to
/// the low end.
fn padding(axis: &Axis) -> [isize; 2] {
    [axis.padding, axis.padding.clamp(overhang(axis), overhang(axis) + axis.stride as isize - 1)]
}

fn attributes(axes: &[Axis], ends: impl Fn(&Axis) -> [isize; 2]) -> [(&'static str, Setting); 4] {
    let each = |size: fn(&Axis) -> usize| {
        Setting::Ints(axes.iter().map(|axis| size(axis) as i64).collect())
    };
    let side =
        |side: usize| axes.iter().map(|axis| ends(axis)[side].max(0) as i64).collect::<Vec<_>>();
    [
        ("kernel_shape", each(|axis| axis.kernel)),
        ("strides", each(|axis| axis.stride)),
        ("dilations", each(|axis| axis.dilation)),
        ("pads", Setting::Ints([side(0), side(1)].concat())),
    ]
}

/// The attributes of a convolution or a pooling, without any negative padding.
pub(super) fn window(axes: &[Axis]) -> [(&'static str, Setting); 4] {
    attributes(axes, padding)
}

pub(super) fn max_pool(writer: &mut Writer<'_>, step: &Step, axes: &[Axis]) -> Result<Name> {
    if axes.iter().all(|axis| padding(axis).iter().all(|&end| end < axis.kernel as isize)) {
        return writer.simple("MaxPool", step, window(axes));
    }
    // ONNX Runtime refuses a padding that reaches the kernel's size, which dilation allows.
    let ends = Vec::from_iter(axes.iter().rev().map(padding));
    let lowest =
        writer.number(if step.dtype.is_float() { f64::NEG_INFINITY } else { 0.0 }, step.dtype)?;
    ensure!(
        step.dtype.is_float() || step.dtype == DType::U8,
        Unsupported,
        "ONNX pools only floats and bytes"
    );
    let operands = [writer.value(&step.inputs[0], step.dtype)?, pads(writer, step, &ends)?, lowest];
    let padded = writer.node("Pad", &operands, []);
    Ok(writer.node("MaxPool", &[padded], attributes(axes, |_| [0; 2])))
}

pub(super) fn conv(
    writer: &mut Writer<'_>,
    step: &Step,
    axes: &[Axis],
    groups: usize,
) -> Result<Name> {
    let mut inputs = writer.inputs(step, step.dtype)?;
    let cuts = Vec::from_iter(axes.iter().rev().map(|axis| padding(axis).map(|end| end.min(0))));
    if cuts.iter().any(|ends| *ends != [0; 2]) {
        let operands = [inputs[0].clone(), pads(writer, step, &cuts)?];
        inputs[0] = writer.node("Pad", &operands, []);
    }
    Ok(writer.node("Conv", &inputs, window(axes).into_iter().chain([("group", groups.into())])))
}

pub(super) fn conv_transpose(
    writer: &mut Writer<'_>,
    step: &Step,
    axes: &[Axis],
    groups: usize,
) -> Result<Name> {
    let inputs = writer.inputs(step, step.dtype)?;
    // An `output_padding` takes back part of the high padding, but only less than a stride.
    let high = |axis: &Axis| padding(axis)[1].max(0).min(overhang(axis) + axis.stride as isize - 1);
    let extra = axes.iter().map(|axis| (high(axis) - overhang(axis)) as i64).collect();
    let further = [("group", groups.into()), ("output_padding", Setting::Ints(extra))];
    let attributes = attributes(axes, |axis| [axis.padding, high(axis)]).into_iter().chain(further);
    let zeros = axes.iter().rev().map(|axis| [axis.padding, high(axis)].map(|end| (-end).max(0)));
    let zeros = Vec::from_iter(zeros);
    if zeros.iter().all(|ends| *ends == [0; 2]) {
        return Ok(writer.node("ConvTranspose", &inputs, attributes));
    }
    let operands =
        [writer.node("ConvTranspose", &inputs[..2], attributes), pads(writer, step, &zeros)?];
    let result = writer.node("Pad", &operands, []);
    let Some(bias) = inputs.get(2) else { return Ok(result) };
    let shape = writer.ints([-1].into_iter().chain(axes.iter().map(|_| 1)))?;
    let bias = writer.node("Reshape", &[bias.clone(), shape], []);
    Ok(writer.node("Add", &[result, bias], []))
}

pub(super) fn resize(
    writer: &mut Writer<'_>,
    step: &Step,
    mode: Interpolation,
    align_corners: bool,
) -> Result<Name> {
    let (mode, coordinates) = match mode {
        Interpolation::Nearest => ("nearest", "asymmetric"),
        _ => ("linear", if align_corners { "align_corners" } else { "half_pixel" }),
    };
    let (source, none) = (&step.inputs[0], Name::from(""));
    let mut inputs = vec![writer.value(source, step.dtype)?, none.clone()];
    let (from, to) = (writer.traced.shapes(source)[0], &step.shapes[0]);
    // Factors need no batch size. A power of two is exact, and so gives the right size everywhere.
    let is_exact =
        |(from, to): (&usize, &usize)| *from > 0 && to % from == 0 && (to / from).is_power_of_two();
    if from.iter().zip(to).all(is_exact) {
        let factors = Vec::from_iter(from.iter().zip(to).map(|(from, to)| (to / from) as f32));
        inputs.push(writer.tensor(&Tensor::new(factors)?)?);
    } else {
        inputs.extend([none, writer.sizes(step.shapes.each_ref().map(|shape| &**shape))?]);
    }
    let texts = [
        ("mode", mode),
        ("coordinate_transformation_mode", coordinates),
        ("nearest_mode", "floor"),
    ];
    Ok(writer.node("Resize", &inputs, texts.map(|(name, text)| (name, Setting::Text(text)))))
}

pub(super) fn grid_sample(
    writer: &mut Writer<'_>,
    step: &Step,
    mode: Interpolation,
    padding: GridPadding,
    align_corners: bool,
) -> Result<Name> {
    let padding = match padding {
        GridPadding::Zeros => "zeros",
        GridPadding::Border => "border",
        GridPadding::Reflection => "reflection",
        _ => bail!(Unsupported, "ONNX has no padding like {padding:?}"),
    };
    let attributes = [
        ("mode", Setting::Text(if mode == Interpolation::Nearest { "nearest" } else { "linear" })),
        ("padding_mode", Setting::Text(padding)),
        ("align_corners", align_corners.into()),
    ];
    writer.simple("GridSample", step, attributes)
}

pub(super) fn norm(
    writer: &mut Writer<'_>,
    step: &Step,
    statistics: Statistics,
    eps: f64,
) -> Result<Name> {
    let shape = &step.shapes[0];
    let (operator, setting) = match statistics {
        Statistics::Running => ("BatchNormalization", None),
        Statistics::OfGroups(groups) if groups != shape[1] || shape.len() < 3 => {
            ("GroupNormalization", Some(("num_groups", groups.into())))
        }
        Statistics::OfInstance | Statistics::OfGroups(_) => ("InstanceNormalization", None),
        Statistics::OfLayer(dims) => {
            ("LayerNormalization", Some(("axis", Setting::Int(-(dims as i64)))))
        }
    };
    writer.simple(operator, step, setting.into_iter().chain([("epsilon", Setting::Float(eps))]))
}
