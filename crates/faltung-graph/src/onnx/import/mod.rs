//! Lowers a file's nodes to the graph's operations.
//!
//! Each family of operators has a file with a table of them. An entry is a function from a
//! [`Node`] to the values of its outputs. An attribute that the function does not read is an
//! error, so a file never means more than faltung understood.

mod attention;
mod control;
mod create;
mod elementwise;
mod index;
mod layers;
mod loss;
mod node;
mod norm;
mod order;
mod pool;
mod quantize;
mod recurrent;
mod reduce;
mod resize;
mod scope;
mod sequence;
mod shape;
mod signal;
mod vision;

use std::collections::HashMap;
use std::sync::LazyLock;

use faltung::Result;
use faltung_core::{bail, ensure};
use node::Node;
use scope::Importer;
pub(super) use scope::TOO_DEEP;

use super::{Element, File, Weight};
use crate::Port;
use crate::graph::{Block, Graph, Id, Ids, Origin};

type Lower = fn(&mut Node<'_, '_>) -> Result<Ids>;
type Table = &'static [(&'static str, Lower)];

static OPERATORS: LazyLock<HashMap<&str, Lower>> = LazyLock::new(|| {
    let families = [
        attention::OPERATORS,
        control::OPERATORS,
        create::OPERATORS,
        elementwise::OPERATORS,
        index::OPERATORS,
        layers::OPERATORS,
        loss::OPERATORS,
        norm::OPERATORS,
        pool::OPERATORS,
        quantize::OPERATORS,
        recurrent::OPERATORS,
        reduce::OPERATORS,
        resize::OPERATORS,
        sequence::OPERATORS,
        shape::OPERATORS,
        signal::OPERATORS,
        vision::OPERATORS,
    ];
    families.into_iter().flatten().copied().collect()
});

pub(crate) fn is_supported(operator: &str) -> bool {
    OPERATORS.contains_key(operator)
}

/// The graph from the `inputs`, and after them the `weights`, to the `outputs`. An output that
/// declares no element type gets the one that it turns out to have.
pub(crate) fn import(
    file: &File,
    weights: &[Weight],
    inputs: &[Port],
    outputs: &mut [Port],
) -> Result<Graph> {
    ensure!(!outputs.is_empty(), Format, "the graph has no outputs");
    for port in inputs.iter().chain(&*outputs) {
        if let Some(kind) = port.container {
            bail!(
                Unsupported,
                "inputs and outputs must be tensors, but {:?} is a {kind}",
                port.name
            );
        }
    }
    let mut importer = Importer::new(file)?;
    let (mut given, mut named) = (Ids::new(), Vec::new());
    for port in inputs {
        let about = |error: faltung::Error| error.about(format_args!("the input {:?}", port.name));
        let id = importer.variable(port.element).map_err(about)?;
        importer.values[id].min_rank = port.shape().map_or(0, <[_]>::len);
        given.push(id);
        named.push((&*port.name, convert(&mut importer, id, port, Element::computed)?));
    }
    for weight in weights {
        given.push(importer.parameter(weight)?);
    }
    let results = importer.graph(&file.graph, named)?;
    let finish = |(id, port): (Id, &mut Port)| {
        let (name, found) = (&port.name, importer.element(id));
        ensure!(
            [Element::UNDEFINED, found].contains(&port.element),
            Format,
            "the output {name:?} is declared as {}, but the graph makes it {found}",
            port.element
        );
        port.element = found;
        convert(&mut importer, id, port, Element::dtype)
    };
    let outputs = results.into_iter().zip(outputs).map(finish).collect::<Result<_>>()?;
    let body = Block { inputs: given, nodes: importer.nodes, outputs };
    Ok(Graph { values: importer.values, body })
}

/// Converts between a port's dtype and the one in which the graph computes it, if they differ.
fn convert(
    importer: &mut Importer<'_>,
    id: Id,
    port: &Port,
    target: fn(Element) -> Result<faltung::DType>,
) -> Result<Id> {
    if port.element.dtype()? == port.element.computed()? {
        return Ok(id);
    }
    let dtype = target(port.element)?;
    let op = node::function(move |args| args.tensor(0)?.to_dtype(dtype));
    let origin = Origin { operator: "Cast", name: port.name().into() };
    let converted = importer.push(op, &[id], &[port.element], &origin)[0];
    importer.values[converted].min_rank = importer.values[id].min_rank;
    Ok(converted)
}
