//! Operations that move elements.

use faltung::{DType, PadMode, Result, Tensor};
use faltung_core::{bail, ensure};

use super::writer::{Name, Setting, Writer};
use crate::trace::{PerRun, Source, Step};

/// From this magnitude on, the end of a slice stands for the end of the dimension.
const OPEN_END: u64 = i32::MAX as u64;

fn shapes(step: &Step) -> PerRun<&[usize]> {
    step.shapes.each_ref().map(|shape| &**shape)
}

/// The first input, and whether it has the shape of the result in every run.
fn first(writer: &mut Writer<'_>, step: &Step) -> Result<(Name, bool)> {
    let source = &step.inputs[0];
    Ok((writer.value(source, step.dtype)?, writer.traced.shapes(source) == shapes(step)))
}

pub(super) fn reshape(writer: &mut Writer<'_>, step: &Step) -> Result<Name> {
    let (x, is_same) = first(writer, step)?;
    if is_same {
        return Ok(x);
    }
    let [own, ..] = shapes(step);
    let varies = |dim: usize| shapes(step).iter().any(|shape| shape[dim] != own[dim]);
    let is_empty = shapes(step).iter().any(|shape| shape.contains(&0));
    // With one size that varies, the shape is a constant, which suits other runtimes best.
    let shape = match (0..own.len()).filter(|&dim| varies(dim)).count() {
        1 if !is_empty => {
            writer.ints((0..own.len()).map(|dim| if varies(dim) { -1 } else { own[dim] as i64 }))?
        }
        _ => writer.sizes(shapes(step))?,
    };
    Ok(writer.node("Reshape", &[x, shape], is_empty.then(|| ("allowzero", true.into()))))
}

pub(super) fn expand(writer: &mut Writer<'_>, step: &Step) -> Result<Name> {
    let (x, is_same) = first(writer, step)?;
    if is_same {
        return Ok(x);
    }
    let shape = writer.sizes(shapes(step))?;
    Ok(writer.node("Expand", &[x, shape], []))
}

pub(super) fn permute(writer: &mut Writer<'_>, step: &Step, order: &[usize]) -> Result<Name> {
    if order.is_sorted() {
        return Ok(first(writer, step)?.0);
    }
    let order = order.iter().map(|&dim| dim as i64).collect();
    writer.simple("Transpose", step, [("perm", Setting::Ints(order))])
}

pub(super) fn slice(
    writer: &mut Writer<'_>,
    step: &Step,
    dim: usize,
    stride: isize,
) -> Result<Name> {
    // Until a run reaches a fixed end, the slice seems to grow with the batch for ever.
    let sizes = writer.traced.shapes(&step.inputs[0]).map(|shape| shape[dim] as u64);
    let largest = sizes.into_iter().max().unwrap_or(0);
    for end in &step.inputs[1..] {
        let Source::Constant(values) = end else { continue };
        let ends = values.each_ref().map(|own| own.item::<i64>().map_or(0, i64::unsigned_abs));
        ensure!(
            sizes == [largest; 3]
                || ends != [ends[0]; 3]
                || !(largest..OPEN_END).contains(&ends[0]),
            Unsupported,
            "it cuts at {} a dimension that grows with the batch, but only to {largest} in this \
             trace; give an example with more samples, or name the input as fixed",
            ends[0]
        );
    }
    let inputs = [
        first(writer, step)?.0,
        writer.value(&step.inputs[1], DType::I64)?,
        writer.value(&step.inputs[2], DType::I64)?,
        writer.ints([dim as i64])?,
        writer.ints([stride as i64])?,
    ];
    Ok(writer.node("Slice", &inputs, []))
}

pub(super) fn pad(
    writer: &mut Writer<'_>,
    step: &Step,
    mode: PadMode,
    last_first: &[[isize; 2]],
) -> Result<Name> {
    let mut inputs = vec![first(writer, step)?.0, pads(writer, step, last_first)?];
    let mode = match mode {
        PadMode::Constant(value) => {
            inputs.push(writer.number(value, step.dtype)?);
            "constant"
        }
        PadMode::Reflect => "reflect",
        PadMode::Replicate => "edge",
        PadMode::Circular => "wrap",
        _ => bail!(Unsupported, "ONNX has no padding like {mode:?}"),
    };
    Ok(writer.node("Pad", &inputs, [("mode", Setting::Text(mode))]))
}

/// The second input of a `Pad`: the low ends of all dimensions, and then the high ends.
pub(super) fn pads(
    writer: &mut Writer<'_>,
    step: &Step,
    last_first: &[[isize; 2]],
) -> Result<Name> {
    let end = |side: usize, back: usize| last_first.get(back).map_or(0, |ends| ends[side] as i64);
    let rank = step.shapes[0].len();
    writer.ints((0..2).flat_map(|side| (0..rank).rev().map(move |back| end(side, back))))
}

pub(super) fn positions(writer: &mut Writer<'_>, step: &Step) -> Result<Name> {
    let count = writer.sizes(shapes(step))?;
    let [start, stride] = [0i64, 1].map(|number| writer.tensor(&Tensor::new(number)?));
    let end = writer.node("Squeeze", &[count], []);
    Ok(writer.node("Range", &[start?, end, stride?], []))
}

/// For the operators whose second input is an index.
pub(super) fn indexed(
    writer: &mut Writer<'_>,
    step: &Step,
    operator: &str,
    dim: usize,
    reduction: Option<&'static str>,
) -> Result<Name> {
    let dtypes = [step.dtype, DType::I64, step.dtype];
    let inputs = step.inputs.iter().zip(dtypes).map(|(source, dtype)| writer.value(source, dtype));
    let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
    if let Source::Step(_) = step.inputs[1] {
        // ONNX counts a negative index from the end. It must fail, as it does outside a trace.
        let [zero, beyond] = [0.0, OPEN_END as f64].map(|own| writer.number(own, DType::I64));
        let is_negative = writer.node("Less", &[inputs[1].clone(), zero?], []);
        inputs[1] = writer.node("Where", &[is_negative, beyond?, inputs[1].clone()], []);
    }
    let reduction = reduction.map(|kind| ("reduction", Setting::Text(kind)));
    Ok(writer.node(operator, &inputs, reduction.into_iter().chain([("axis", dim.into())])))
}
