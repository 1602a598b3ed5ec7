//! The ONNX models that JavaScript holds handles to.

use std::cell::RefCell;
use std::collections::BTreeMap;

use faltung::Result;
use faltung_graph::{Dim, Metadata, Model, Port};
use serde_json::{Value as Json, json};

use crate::slots::Slot;
use crate::table::dtype_name;

thread_local! {
    static MODELS: RefCell<BTreeMap<usize, Model>> = RefCell::default();
}

pub fn load(bytes: &[u8]) -> Result<Json> {
    let model = Model::from_bytes(bytes)?;
    let handle = MODELS.with_borrow(|all| all.last_key_value().map_or(0, |(last, _)| last + 1));
    let reply = json!({
        "handle": handle,
        "inputs": Json::from_iter(model.inputs().iter().map(port)),
        "outputs": Json::from_iter(model.outputs().iter().map(port)),
        "metadata": metadata(model.metadata()),
    });
    MODELS.with_borrow_mut(|all| all.insert(handle, model));
    Ok(reply)
}

pub fn run(handle: usize, inputs: Vec<(String, usize)>) -> Result<Json> {
    let inputs = inputs.into_iter().map(|(name, tensor)| Ok((name, Slot::at(tensor).tensor()?)));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    MODELS.with_borrow(|all| {
        let model = &all[&handle];
        let outputs = model.outputs().iter().zip(model.run(inputs)?);
        Ok(outputs.map(|(port, own)| json!([port.name(), Slot::new(own).new_handle()])).collect())
    })
}

pub fn release(handle: usize) {
    MODELS.with_borrow_mut(|all| all.remove(&handle));
}

fn port(port: &Port) -> Json {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(size) => json!(size),
        Dim::Named(name) => json!(name),
        _ => Json::Null,
    };
    json!({
        "name": port.name(),
        "elementType": port.element_type(),
        "dtype": port.dtype().and_then(dtype_name),
        "shape": port.shape().map(|dims| Json::from_iter(dims.iter().map(dim))),
    })
}

fn metadata(metadata: &Metadata) -> Json {
    json!({
        "producerName": metadata.producer_name,
        "producerVersion": metadata.producer_version,
        "domain": metadata.domain,
        "version": metadata.version,
        "description": metadata.description,
        "graphName": metadata.graph_name,
        "graphDescription": metadata.graph_description,
        "opset": metadata.opset,
        "properties": metadata.properties,
    })
}
