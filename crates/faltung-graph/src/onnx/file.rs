//! A decoded file, and what can be told of it without lowering its graph.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use faltung::{Error, ErrorKind, Result};
use faltung_core::{bail, ensure};
use prost::Message;
use prost::bytes::Bytes;

use super::Element;
use super::proto::{
    FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSet, TensorProto, ValueInfo, text,
};
use crate::{Dim, Metadata, Port};

/// What the tensors that loading makes may take, beyond a multiple of the file's own size.
const BASE_BUDGET: usize = 512 << 20;
/// Packed integers grow as they are widened, and again with each step that dequantises them.
const BUDGET_PER_BYTE: usize = 64;

#[derive(Clone)]
pub(crate) struct File {
    /// All but the main graph.
    pub(super) model: ModelProto,
    pub(super) graph: GraphProto,
    /// The bytes of the file and of its external weights.
    pub(super) size: usize,
}

/// Local functions by their domain, name and overload.
pub(super) struct Functions<'a>(HashMap<[&'a str; 3], &'a FunctionProto>);

impl File {
    /// Reads the file at `path`, but not its external weights.
    pub fn open(path: &Path) -> Result<File> {
        File::decode(read(path)?)
    }

    pub fn decode(bytes: impl Into<Bytes>) -> Result<File> {
        let bytes: Bytes = bytes.into();
        ensure!(!bytes.is_empty(), Format, "the file is empty");
        let size = bytes.len();
        let mut model = match ModelProto::decode(bytes.clone()) {
            Ok(model) => model,
            Err(error) if error.to_string().contains("recursion limit") => {
                bail!(Format, "{}", super::import::TOO_DEEP)
            }
            Err(_) => bail!(Format, "{}", explain(&bytes)),
        };
        match model.graph.take() {
            Some(graph) if !model.opset_import.is_empty() => Ok(File { model, graph, size }),
            _ => bail!(Format, "{}", explain(&bytes)),
        }
    }

    pub fn encode(mut self) -> Result<Vec<u8>> {
        self.model.graph = Some(self.graph);
        let size = self.model.encoded_len();
        let fits = i32::try_from(size).is_ok();
        ensure!(fits, Unsupported, "an ONNX file holds 2 GiB, but this model takes {size} bytes");
        Ok(self.model.encode_to_vec())
    }

    /// The bytes that the constants made from this file may take.
    pub fn budget(&self) -> usize {
        self.size.saturating_mul(BUDGET_PER_BYTE).saturating_add(BASE_BUDGET)
    }

    /// The inputs that have no initializer.
    pub fn inputs(&self) -> Vec<Port> {
        let graph = &self.graph;
        let sparse = graph.sparse_initializer.iter().map(|own| &own.values);
        let given: HashSet<_> =
            graph.initializer.iter().chain(sparse).map(|own| &own.name).collect();
        graph.input.iter().filter(|input| !given.contains(&input.name)).map(port).collect()
    }

    pub fn outputs(&self) -> Vec<Port> {
        self.graph.output.iter().map(port).collect()
    }

    pub fn metadata(&self) -> Metadata {
        let model = &self.model;
        Metadata {
            producer_name: text(&model.producer_name),
            producer_version: text(&model.producer_version),
            domain: text(&model.domain),
            version: model.model_version.unwrap_or_default(),
            description: text(&model.doc_string),
            graph_name: text(&self.graph.name),
            graph_description: text(&self.graph.doc_string),
            opset: standard_opset(&model.opset_import).unwrap_or_default(),
            properties: model.metadata_props.iter().map(|entry| entry.text()).collect(),
        }
    }

    /// The number of nodes of each operator. The body of a function counts once, if it is called.
    pub fn operators(&self) -> BTreeMap<String, usize> {
        let (mut counts, mut functions) = (BTreeMap::new(), self.functions());
        let mut pending = Vec::from_iter(&self.graph.node);
        let mut called = HashSet::new();
        while let Some(node) = pending.pop() {
            pending.extend(node.graphs().flat_map(|graph| &graph.node));
            if let Some(function) = functions.0.remove(&Functions::key(node)) {
                called.insert(Functions::key(node));
                pending.extend(&function.node);
            } else if !called.contains(&Functions::key(node)) {
                *counts.entry(node.operator()).or_default() += 1;
            }
        }
        counts
    }

    /// The number of elements in initializers and `Constant` nodes.
    pub fn count_weights(&mut self) -> u64 {
        let elements = |tensor: &&mut TensorProto| {
            tensor.dims.iter().fold(1u64, |count, &size| count.saturating_mul(size as u64))
        };
        self.tensors().iter().map(elements).fold(0, u64::saturating_add)
    }

    pub(super) fn functions(&self) -> Functions<'_> {
        let all = self.model.functions.iter();
        Functions(all.map(|own| ([&*own.domain, &own.name, &own.overload], own)).collect())
    }

    /// Every tensor in the file.
    pub(super) fn tensors(&mut self) -> Vec<&mut TensorProto> {
        let (mut tensors, mut attributes) = (Vec::new(), Vec::new());
        for function in &mut self.model.functions {
            attributes.extend(&mut function.attribute_proto);
            attributes.extend(function.node.iter_mut().flat_map(|node| &mut node.attribute));
        }
        let (mut graphs, mut sparse) = (vec![&mut self.graph], Vec::new());
        while !(graphs.is_empty() && attributes.is_empty()) {
            for graph in graphs.drain(..) {
                tensors.extend(&mut graph.initializer);
                sparse.extend(&mut graph.sparse_initializer);
                attributes.extend(graph.node.iter_mut().flat_map(|node| &mut node.attribute));
            }
            for attribute in attributes.drain(..) {
                tensors.extend(attribute.t.as_deref_mut());
                sparse.extend(attribute.sparse_tensor.as_deref_mut());
                graphs.extend(attribute.g.as_deref_mut());
            }
        }
        tensors.extend(sparse.into_iter().flat_map(|own| [&mut own.values, &mut own.indices]));
        tensors
    }
}

impl<'a> Functions<'a> {
    fn key(node: &NodeProto) -> [&str; 3] {
        [&node.domain, &node.op_type, &node.overload]
    }

    pub fn called_by(&self, node: &'a NodeProto) -> Option<&'a FunctionProto> {
        self.0.get(&Functions::key(node)).copied()
    }
}

pub(super) fn standard_opset(imports: &[OperatorSet]) -> Option<i64> {
    imports.iter().rfind(|own| matches!(&*own.domain, "" | "ai.onnx")).map(|own| own.version)
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::new(ErrorKind::Io, error.to_string()))
}

/// The message for a file that Git LFS has not replaced by its content, if `bytes` are one.
pub(super) fn lfs_pointer(bytes: &[u8]) -> Option<&'static str> {
    let message = "it is a Git LFS pointer and not the content; run `git lfs pull`";
    bytes.starts_with(b"version https://git-lfs").then_some(message)
}

/// Why `bytes` do not decode.
fn explain(bytes: &[u8]) -> &'static str {
    let other = match bytes {
        _ if bytes.trim_ascii_start().starts_with(b"<") => "it is a web page, not an ONNX file",
        [b'P', b'K', 3, 4, ..] => "it is a ZIP archive, such as a PyTorch file, not an ONNX file",
        [0x1f, 0x8b, ..] => "it is compressed with gzip; unpack it first",
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => "it is in ONNX Runtime's .ort format, not ONNX",
        _ => "the file is damaged or cut short, or is not an ONNX file",
    };
    lfs_pointer(bytes).unwrap_or(other)
}

pub(super) fn port(info: &ValueInfo) -> Port {
    let declared = info.r#type.as_ref();
    let tensor = declared.and_then(|own| own.tensor.as_ref());
    let container = declared.and_then(|own| {
        let kinds = [
            (own.sequence.is_some(), "sequence"),
            (own.optional.is_some(), "optional"),
            (own.map.is_some(), "map"),
            (own.sparse_tensor.is_some(), "sparse tensor"),
        ];
        kinds.into_iter().find_map(|(is_set, kind)| is_set.then_some(kind))
    });
    let dims = tensor.and_then(|own| own.shape.as_ref()).map(|shape| {
        let dims = shape.dim.iter().map(|dim| match (dim.dim_value, &dim.dim_param) {
            (Some(size), _) => usize::try_from(size).map_or(Dim::Open, Dim::Fixed),
            (None, Some(name)) if !name.is_empty() => Dim::Named(name.clone()),
            _ => Dim::Open,
        });
        dims.collect()
    });
    let element = Element(tensor.map_or(0, |own| own.elem_type));
    Port { name: info.name.clone(), element, container, shape: dims }
}
