//! Resolves names, through nested graphs and calls of local functions.

use std::collections::HashMap;
use std::mem::replace;
use std::ops::RangeInclusive;

use faltung::{Result, Tensor};
use faltung_core::{bail, budget, ensure};
use prost::Message;

use super::order::sorted;
use super::{Node, OPERATORS};
use crate::graph::{self, ABSENT, Id, Ids, Op, Origin, Values};
use crate::onnx::file::{Functions, standard_opset};
use crate::onnx::proto::{Attribute, FunctionProto, GraphProto, NodeProto, TensorProto};
use crate::onnx::{Element, File, Weight};

const OPSETS: RangeInclusive<i64> = 7..=29;
/// `prost` decodes 100 levels of messages, and each nested graph takes three.
const MAX_DEPTH: usize = 30;
pub(in crate::onnx) const TOO_DEEP: &str = "its graphs or functions nest more than 30 deep";
/// What a node of an inlined function is taken to need, beyond its encoded size.
const NODE_BYTES: usize = 4 << 10;

pub(super) type Attributes<'a> = Vec<(&'a str, &'a Attribute)>;

pub(super) struct Importer<'a> {
    pub values: Values,
    /// The nodes of the block that is being built.
    pub nodes: Vec<graph::Node>,
    /// The type of each value. That of a sequence is the type of its tensors.
    elements: Vec<Element>,
    functions: Functions<'a>,
    /// The inputs that stand for trained constants, by the addresses of their messages.
    parameters: HashMap<usize, Id>,
    context: Context<'a>,
    depth: usize,
}

/// What the main graph, or one call of a function, can refer to.
struct Context<'a> {
    opset: i64,
    /// The values by name, with the innermost graph's last.
    scopes: Vec<HashMap<&'a str, Id>>,
    /// The attributes of the call.
    attributes: Attributes<'a>,
}

impl<'a> Importer<'a> {
    pub fn new(file: &'a File) -> Result<Importer<'a>> {
        let opset = checked(standard_opset(&file.model.opset_import).unwrap_or(*OPSETS.end()))?;
        Ok(Importer {
            values: Values::new(),
            nodes: Vec::new(),
            elements: vec![Element::UNDEFINED],
            functions: file.functions(),
            parameters: HashMap::new(),
            context: Context { opset, scopes: Vec::new(), attributes: Vec::new() },
            depth: 0,
        })
    }

    pub fn element(&self, id: Id) -> Element {
        self.elements[id.0]
    }

    /// A value that no node makes.
    pub fn variable(&mut self, element: Element) -> Result<Id> {
        element.dtype()?;
        Ok(self.value(element))
    }

    fn value(&mut self, element: Element) -> Id {
        self.elements.push(element);
        self.values.add()
    }

    pub fn parameter(&mut self, weight: &Weight) -> Result<Id> {
        let id = self.variable(weight.element)?;
        self.values[id].min_rank = weight.value.rank();
        self.parameters.insert(weight.address, id);
        Ok(id)
    }

    pub fn constant(&mut self, tensor: Tensor, element: Element) -> Id {
        let id = self.value(element);
        self.values.set_constant(id, tensor);
        id
    }

    /// A tensor of the file, as a constant or as the parameter that stands for it.
    pub fn stored(&mut self, tensor: &TensorProto) -> Result<Id> {
        match self.parameters.get(&std::ptr::from_ref(tensor).addr()) {
            Some(&id) => Ok(id),
            None => Ok(self.constant(tensor.read()?, tensor.element())),
        }
    }

    /// Adds a node to the current block, with an output of each of these types.
    pub fn push(&mut self, op: Op, inputs: &[Id], results: &[Element], origin: &Origin) -> Ids {
        let outputs = Ids::from_iter(results.iter().map(|&element| self.value(element)));
        let origin = origin.clone();
        let node = graph::Node { op, inputs: inputs.into(), outputs: outputs.clone(), origin };
        self.values.infer(&node);
        self.nodes.push(node);
        outputs
    }

    /// Adds the nodes of a graph whose inputs are `named` to the current block, and gives its
    /// outputs.
    pub fn graph(&mut self, graph: &'a GraphProto, named: Vec<(&'a str, Id)>) -> Result<Ids> {
        self.context.scopes.push(HashMap::new());
        named.into_iter().try_for_each(|(name, id)| self.define(name, id))?;
        let about = |name: &str, error: faltung::Error| error.about(format_args!("{name:?}"));
        for tensor in &graph.initializer {
            let id = self.stored(tensor).map_err(|error| about(&tensor.name, error))?;
            self.define(&tensor.name, id)?;
        }
        for sparse in &graph.sparse_initializer {
            let dense = sparse.read().map_err(|error| about(&sparse.values.name, error))?;
            let id = self.constant(dense, sparse.values.element());
            self.define(&sparse.values.name, id)?;
        }
        let outputs = self.body(&graph.node, graph.output.iter().map(|output| &output.name))?;
        self.context.scopes.pop();
        Ok(outputs)
    }

    fn body(
        &mut self,
        nodes: &'a [NodeProto],
        outputs: impl Iterator<Item = &'a String>,
    ) -> Result<Ids> {
        ensure!(self.depth <= MAX_DEPTH, Format, "{TOO_DEEP}");
        self.depth += 1;
        for node in sorted(nodes)? {
            let about = format_args!("node {:?} ({})", node.label(), node.op_type);
            self.node(node).map_err(|error| error.about(about))?;
        }
        self.depth -= 1;
        outputs.map(|name| self.find(name)).collect()
    }

    fn node(&mut self, proto: &'a NodeProto) -> Result<()> {
        let input = |name: &String| if name.is_empty() { Ok(ABSENT) } else { self.find(name) };
        let inputs = proto.input.iter().map(input).collect::<Result<Ids>>()?;
        let attributes = self.resolve(&proto.attribute)?;
        let outputs = match self.functions.called_by(proto) {
            Some(function) => self.inline(function, &inputs, attributes)?,
            None => {
                let Some((&operator, lower)) = OPERATORS.get_key_value(&*proto.operator()) else {
                    bail!(Unsupported, "faltung lacks this operator");
                };
                let origin = Origin { operator, name: proto.label().into() };
                let (opset, outputs) = (self.context.opset, &proto.output);
                Node::new(self, origin, opset, inputs, outputs, attributes).lower(*lower)?
            }
        };
        for (index, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let Some(&id) = outputs.get(index) else {
                bail!(Unsupported, "faltung does not compute its output {name:?}");
            };
            self.define(name, id)?;
        }
        Ok(())
    }

    /// Replaces references to the attributes of the call, and leaves out those that it lacks.
    fn resolve(&self, attributes: &'a [Attribute]) -> Result<Attributes<'a>> {
        let mut resolved = Vec::new();
        for own in attributes {
            let mut given = self.context.attributes.iter();
            if own.ref_attr_name.is_empty() {
                resolved.push((&*own.name, own));
            } else if let Some(&(_, value)) = given.find(|(name, _)| *name == own.ref_attr_name) {
                ensure!(value.g.is_none(), Unsupported, "a function cannot be given a graph");
                budget::charge(value.encoded_len())?;
                resolved.push((&*own.name, value));
            }
        }
        Ok(resolved)
    }

    fn inline(
        &mut self,
        function: &'a FunctionProto,
        inputs: &[Id],
        mut attributes: Attributes<'a>,
    ) -> Result<Ids> {
        let mut nodes = Vec::from_iter(&function.node);
        let mut size = function.encoded_len();
        while let Some(node) = nodes.pop() {
            nodes.extend(node.graphs().flat_map(|graph| &graph.node));
            size = size.saturating_add(NODE_BYTES);
        }
        budget::charge(size).map_err(|error| error.about("its functions expand too far"))?;

        attributes.extend(function.attribute_proto.iter().map(|own| (&*own.name, own)));
        let opset = checked(standard_opset(&function.opset_import).unwrap_or(self.context.opset))?;
        let given = inputs.iter().copied().chain(std::iter::repeat(ABSENT));
        let scopes = vec![function.input.iter().map(String::as_str).zip(given).collect()];
        let caller = replace(&mut self.context, Context { opset, scopes, attributes });
        let outputs = self.body(&function.node, function.output.iter())?;
        self.context = caller;
        Ok(outputs)
    }

    fn define(&mut self, name: &'a str, id: Id) -> Result<()> {
        let scope = self.context.scopes.last_mut().expect("a graph or a function is open");
        ensure!(scope.insert(name, id).is_none(), Format, "two values have the name {name:?}");
        Ok(())
    }

    fn find(&self, name: &str) -> Result<Id> {
        match self.context.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            Some(&id) => Ok(id),
            None => bail!(Format, "no node, input or initializer gives the value {name:?}"),
        }
    }
}

fn checked(opset: i64) -> Result<i64> {
    let (first, last) = OPSETS.into_inner();
    ensure!(
        OPSETS.contains(&opset),
        Unsupported,
        "it uses opset {opset}, but faltung reads {first} to {last}; onnx.version_converter \
         converts between them"
    );
    Ok(opset)
}
