//! What a file says of itself.

use std::collections::BTreeMap;
use std::path::Path;

use faltung::Result;

use crate::Port;
use crate::model::in_file;
use crate::onnx::{File, is_supported};

/// The descriptive fields of an ONNX file. Those that it lacks are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The tool that wrote the file.
    pub producer_name: String,
    /// That tool's version.
    pub producer_version: String,
    /// The model's namespace, such as `org.example`.
    pub domain: String,
    /// The model's own version.
    pub version: i64,
    /// The model's documentation.
    pub description: String,
    /// The name of the main graph.
    pub graph_name: String,
    /// The documentation of the main graph.
    pub graph_description: String,
    /// The version of the standard operators.
    pub opset: i64,
    /// Whatever else the author stored, such as labels.
    pub properties: BTreeMap<String, String>,
}

/// What [`inspect`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The inputs that a caller must give.
    pub inputs: Vec<Port>,
    /// The outputs.
    pub outputs: Vec<Port>,
    /// The descriptive fields.
    pub metadata: Metadata,
    /// The number of nodes of each operator. One outside the standard has its domain in front.
    pub operators: BTreeMap<String, usize>,
    /// The operators that faltung lacks.
    pub unsupported: Vec<String>,
    /// The number of elements in all constants.
    pub weight_count: u64,
    /// The files that hold weights, relative to the model's folder.
    pub external_files: Vec<String>,
}

/// Describes an ONNX file, even one that faltung cannot run. It does not read external weights.
pub fn inspect(path: impl AsRef<Path>) -> Result<Summary> {
    in_file("inspect", path.as_ref(), || {
        let mut file = File::open(path.as_ref())?;
        let operators = file.operators();
        Ok(Summary {
            inputs: file.inputs(),
            outputs: file.outputs(),
            metadata: file.metadata(),
            unsupported: operators.keys().filter(|name| !is_supported(name)).cloned().collect(),
            operators,
            weight_count: file.count_weights(),
            external_files: file.external_files(),
        })
    })
}
