//! Writes a trace as a file with standard operators.
//!
//! A traced model is then loaded from that file like any other. So it gets the same fusions, and
//! what it computes is what other runtimes will compute.

mod elementwise;
mod layers;
mod shape;
mod writer;

use std::collections::BTreeMap;

use faltung::internal::trace::Op;
use faltung::{DType, Result, Tensor};
use faltung_core::Map;
use writer::{Name, Writer};

use super::proto::{
    Dimension, Entry, GraphProto, ModelProto, OperatorSet, Shape, TensorType, TypeProto, ValueInfo,
};
use super::{Element, File};
use crate::trace::{Linear, PerRun, Step, Traced};

/// The first version with a `GroupNormalization` that has a weight for each channel.
const OPSET: i64 = 21;
/// The version of the format that came with that opset.
const IR_VERSION: i64 = 10;
const BATCH: &str = "batch";

/// What the user says of a traced model.
pub(crate) struct Interface<'a> {
    /// The name and an example of each input, and whether its first dimension is the batch.
    pub inputs: Vec<(&'a str, &'a Tensor, bool)>,
    pub outputs: &'a [String],
    pub properties: &'a BTreeMap<String, String>,
}

pub(crate) fn export(traced: &Traced, interface: &Interface<'_>) -> Result<File> {
    let mut writer = Writer::new(traced, interface);
    for step in &traced.steps {
        let about = |error: faltung::Error| error.about(step.name());
        let result = write_step(&mut writer, step, interface).map_err(about)?;
        writer.results.push(result);
    }
    let mut graph = GraphProto { name: "traced".into(), ..GraphProto::default() };
    for &(name, example, is_open) in &interface.inputs {
        let mut dims = Vec::from_iter(example.shape().iter().map(|&size| fixed(size)));
        dims.iter_mut().take(usize::from(is_open)).for_each(|first| *first = named(BATCH.into()));
        graph.input.push(value_info(name, example.dtype(), dims));
    }
    for (name, source) in interface.outputs.iter().zip(&traced.outputs) {
        let dtype = traced.dtype(source);
        let value = writer
            .value(source, dtype)
            .map_err(|error| error.about(format_args!("the output {name:?}")))?;
        writer.rename(&value, name);
        graph.output.push(value_info(
            name,
            dtype,
            dimensions(name, traced.shapes(source), traced.batches),
        ));
    }
    (graph.node, graph.initializer) = writer.finish();

    let property = |(key, value): (&String, &String)| Entry {
        key: Some(key.clone().into()),
        value: Some(value.clone().into()),
    };
    let model = ModelProto {
        ir_version: Some(IR_VERSION),
        producer_name: "faltung".into(),
        producer_version: env!("CARGO_PKG_VERSION").into(),
        opset_import: vec![OperatorSet { domain: String::new(), version: OPSET }],
        metadata_props: interface.properties.iter().map(property).collect(),
        ..ModelProto::default()
    };
    Ok(File { size: prost::Message::encoded_len(&graph), model, graph })
}

fn write_step(writer: &mut Writer<'_>, step: &Step, interface: &Interface<'_>) -> Result<Name> {
    match step.op {
        Op::Input(index) => Ok(interface.inputs[index].0.into()),
        Op::Map(function, dtype) => elementwise::map(writer, step, function, dtype),
        Op::Cast => elementwise::map(writer, step, Map::Copy, step.dtype),
        Op::Softplus => writer.simple("Softplus", step, []),
        Op::Reshape => shape::reshape(writer, step),
        Op::Expand => shape::expand(writer, step),
        Op::Permute(ref order) => shape::permute(writer, step, order),
        Op::Slice { dim, step: stride } => shape::slice(writer, step, dim, stride),
        Op::Concat(dim) => writer.simple("Concat", step, [("axis", dim.into())]),
        Op::Pad(mode, ref ends) => shape::pad(writer, step, mode, ends),
        Op::Positions => shape::positions(writer, step),
        Op::IndexSelect(dim) => shape::indexed(writer, step, "Gather", dim, None),
        Op::Gather(dim) => shape::indexed(writer, step, "GatherElements", dim, None),
        Op::Scatter { dim, sums } => {
            shape::indexed(writer, step, "ScatterElements", dim, sums.then_some("add"))
        }
        Op::Reduce { kind, ref dims, keep } => layers::reduce(writer, step, kind, dims, keep),
        Op::CumSum(dim) => layers::cumsum(writer, step, dim),
        Op::TopK { dim, largest } => layers::top_k(writer, step, dim, largest),
        Op::Softmax { dim, log } => {
            writer.simple(if log { "LogSoftmax" } else { "Softmax" }, step, [("axis", dim.into())])
        }
        Op::Rfft => layers::rfft(writer, step),
        Op::MatMul => writer.simple("MatMul", step, []),
        Op::Linear => layers::linear(writer, step),
        Op::Conv { ref axes, groups, is_transposed: false } => {
            layers::conv(writer, step, axes, groups)
        }
        Op::Conv { ref axes, groups, .. } => layers::conv_transpose(writer, step, axes, groups),
        Op::MaxPool(ref axes) => layers::max_pool(writer, step, axes),
        Op::AvgPool(ref axes) => {
            let attributes =
                layers::window(axes).into_iter().chain([("count_include_pad", true.into())]);
            writer.simple("AveragePool", step, attributes)
        }
        Op::Resize { mode, align_corners } => layers::resize(writer, step, mode, align_corners),
        Op::GridSample { mode, padding, align_corners } => {
            layers::grid_sample(writer, step, mode, padding, align_corners)
        }
        Op::Norm { statistics, eps } => layers::norm(writer, step, statistics, eps),
    }
}

/// The dimensions of the output `name`.
fn dimensions(name: &str, shapes: PerRun<&[usize]>, batches: PerRun<usize>) -> Vec<Dimension> {
    let dimension = |dim: usize| {
        let sizes = shapes.map(|shape| [shape[dim] as i64]);
        match Linear::fit(sizes.each_ref().map(|size| &size[..]), batches) {
            Some(rule) if rule.slopes == [0] => fixed(shapes[0][dim]),
            Some(rule) if rule.slopes == [1] && rule.offsets == [0] => named(BATCH.into()),
            _ => named(format!("{name}_dim_{dim}")),
        }
    };
    (0..shapes[0].len()).map(dimension).collect()
}

fn fixed(size: usize) -> Dimension {
    Dimension { dim_value: Some(size as i64), ..Dimension::default() }
}

fn named(name: String) -> Dimension {
    Dimension { dim_param: Some(name), ..Dimension::default() }
}

fn value_info(name: &str, dtype: DType, dim: Vec<Dimension>) -> ValueInfo {
    let tensor = TensorType { elem_type: Element::of(dtype).0, shape: Some(Shape { dim }) };
    let r#type = Some(TypeProto { tensor: Some(tensor), ..TypeProto::default() });
    ValueInfo { name: name.into(), r#type, ..ValueInfo::default() }
}
