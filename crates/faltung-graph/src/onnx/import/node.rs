//! One node of a file, as the function that lowers its operator sees it.

use std::mem::{replace, take};
use std::sync::Arc;

use faltung::{Result, Tensor};
use faltung_core::{PerDim, bail, ensure};

use super::Lower;
use super::scope::{Attributes, Importer};
use crate::graph::{ABSENT, Block, Id, Ids, Op, Origin};
use crate::onnx::Element;
use crate::onnx::proto::{Attribute, GraphProto, text};
use crate::program::{Args, IntoResults};

/// The codes of `AttributeProto.AttributeType`.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
    SparseTensor = 11,
    Type = 13,
}

pub(super) struct Node<'i, 'a> {
    pub importer: &'i mut Importer<'a>,
    pub opset: i64,
    pub inputs: Ids,
    /// An output that is not wanted has an empty name.
    outputs: &'a [String],
    origin: Origin,
    /// The attributes that have not been read yet.
    attributes: Attributes<'a>,
    /// The types of the results. The last stands for all later ones.
    results: Vec<Element>,
    can_overflow: bool,
}

pub(super) fn function<R: IntoResults>(
    compute: impl Fn(&mut Args<'_>) -> Result<R> + Send + Sync + 'static,
) -> Op {
    let function = Arc::new(move |args: &mut Args<'_>| compute(args).map(R::into_results));
    Op::Call { function, is_pure: true }
}

impl<'i, 'a> Node<'i, 'a> {
    pub fn new(
        importer: &'i mut Importer<'a>,
        origin: Origin,
        opset: i64,
        inputs: Ids,
        outputs: &'a [String],
        attributes: Attributes<'a>,
    ) -> Self {
        let results = vec![importer.element(inputs.first().copied().unwrap_or(ABSENT))];
        Node { importer, opset, inputs, outputs, origin, attributes, results, can_overflow: false }
    }

    pub fn lower(mut self, lower: Lower) -> Result<Ids> {
        let mut outputs = lower(&mut self)?;
        if let Some((name, _)) = self.attributes.first() {
            bail!(Unsupported, "faltung does not know its attribute {name:?}");
        }
        for id in &mut outputs {
            let element = self.importer.element(*id);
            if self.can_overflow && element.is_widened() {
                *id = self.step(element, &[*id], move |args| element.wrap(args.tensor(0)?));
            }
        }
        Ok(outputs)
    }

    pub fn input(&self, index: usize) -> Id {
        self.inputs.get(index).copied().unwrap_or(ABSENT)
    }

    pub fn set_input(&mut self, index: usize, id: Id) {
        self.inputs.resize(self.inputs.len().max(index + 1), ABSENT);
        self.inputs[index] = id;
    }

    /// The type of an input, which is undefined if that is absent.
    pub fn element(&self, index: usize) -> Element {
        self.importer.element(self.input(index))
    }

    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    pub fn wants(&self, output: usize) -> bool {
        self.outputs.get(output).is_some_and(|name| !name.is_empty())
    }

    /// Fails unless those of these inputs that are there have one type.
    pub fn check_same_type(&self, inputs: impl IntoIterator<Item = usize>) -> Result<()> {
        let all = inputs.into_iter().map(|index| self.element(index));
        let mut present = all.filter(|&element| element != Element::UNDEFINED);
        if let Some(first) = present.next()
            && let Some(other) = present.find(|&other| other != first)
        {
            bail!(DType, "its inputs must have one type, but are {first} and {other}");
        }
        Ok(())
    }
}

/// Attributes. Each can be read once.
impl<'a> Node<'_, 'a> {
    pub fn attribute(&mut self, name: &str, kind: Kind) -> Result<Option<&'a Attribute>> {
        let Some(index) = self.attributes.iter().position(|(own, _)| *own == name) else {
            return Ok(None);
        };
        let (_, attribute) = self.attributes.remove(index);
        let fits = attribute.r#type == kind as i32;
        ensure!(fits, Format, "its attribute {name:?} must be of the type {kind:?}");
        Ok(Some(attribute))
    }

    /// Accepts attributes that make no difference here.
    pub fn ignore(&mut self, names: &[&str]) {
        self.attributes.retain(|(name, _)| !names.contains(name));
    }

    pub fn optional_int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, Kind::Int)?.map(|own| own.i.unwrap_or_default()))
    }

    pub fn int(&mut self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&mut self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn axis(&mut self, name: &str, default: i64) -> Result<isize> {
        Ok(self.int(name, default)?.clamp(i32::MIN.into(), i32::MAX.into()) as isize)
    }

    pub fn optional_size(&mut self, name: &str) -> Result<Option<usize>> {
        self.optional_int(name)?.map(|value| size(name, value)).transpose()
    }

    /// An integer that must be positive. Without a default, it is required.
    pub fn count(&mut self, name: &str, default: Option<usize>) -> Result<usize> {
        let count = required(name, self.optional_size(name)?.or(default))?;
        ensure!(count > 0, Format, "its attribute {name:?} must be positive");
        Ok(count)
    }

    pub fn ints(&mut self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.attribute(name, Kind::Ints)?.map(|own| &*own.ints))
    }

    /// A list without negative numbers, which is empty by default.
    pub fn sizes(&mut self, name: &str) -> Result<PerDim<usize>> {
        self.ints(name)?.unwrap_or_default().iter().map(|&value| size(name, value)).collect()
    }

    pub fn optional_float(&mut self, name: &str) -> Result<Option<f64>> {
        Ok(self.attribute(name, Kind::Float)?.map(|own| own.f.unwrap_or_default().into()))
    }

    pub fn float(&mut self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub fn floats(&mut self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(self.attribute(name, Kind::Floats)?.map(|own| &*own.floats))
    }

    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.attribute(name, Kind::String)?.map(|own| text(own.s.as_deref().unwrap_or(&[]))))
    }

    /// One of some words. The first is the default.
    pub fn choice<T: Copy>(&mut self, name: &str, options: &[(&str, T)]) -> Result<T> {
        let Some(word) = self.text(name)? else { return Ok(options[0].1) };
        match options.iter().find(|(own, _)| *own == word) {
            Some(&(_, value)) => Ok(value),
            None => {
                let words = Vec::from_iter(options.iter().map(|(own, _)| *own)).join(", ");
                bail!(Unsupported, "its attribute {name:?} is {word:?}, and not one of {words}")
            }
        }
    }

    /// An attribute that names an element type. 0 stands for the default too.
    pub fn type_attribute(&mut self, name: &str, default: Element) -> Result<Element> {
        let code = self.optional_int(name)?.filter(|&code| code != 0);
        let element = code.map_or(default, |code| Element(code.try_into().unwrap_or(-1)));
        element.dtype()?;
        Ok(element)
    }

    pub fn graph(&mut self, name: &str) -> Result<&'a GraphProto> {
        required(name, self.attribute(name, Kind::Graph)?.and_then(|own| own.g.as_deref()))
    }

    /// Older opsets have an attribute where newer ones have an input. This makes it that input.
    pub fn ints_as_input(&mut self, name: &str, index: usize) -> Result<()> {
        if let Some(ints) = self.ints(name)? {
            let id = self.importer.constant(Tensor::new(ints)?, Element::INT64);
            self.set_input(index, id);
        }
        Ok(())
    }

    /// [`ints_as_input`](Node::ints_as_input) for a float, which gets the first input's type.
    pub fn float_as_input(&mut self, name: &str, index: usize) -> Result<()> {
        if let Some(value) = self.optional_float(name)? {
            let id = self.scalar(value)?;
            self.set_input(index, id);
        }
        Ok(())
    }
}

/// Building. Results have the type of the first input, unless [`giving`](Node::giving) says
/// otherwise.
impl<'a> Node<'_, 'a> {
    /// Sets the types of the results. The last stands for all later ones.
    pub fn giving(&mut self, results: &[Element]) -> &mut Self {
        self.results = results.into();
        self
    }

    /// Marks an operator whose results may overflow. In integer types that a wider dtype holds,
    /// they are then wrapped.
    pub fn wrapping(&mut self) -> &mut Self {
        self.can_overflow = true;
        self
    }

    /// A constant of the first input's type.
    pub fn scalar(&mut self, value: f64) -> Result<Id> {
        let element = self.element(0);
        Ok(self.importer.constant(Tensor::new(value)?.to_dtype(element.computed()?)?, element))
    }

    pub fn push(&mut self, op: Op, inputs: &[Id], results: &[Element]) -> Ids {
        self.importer.push(op, inputs, results, &self.origin)
    }

    /// Adds an operation with one result.
    pub fn emit(&mut self, op: Op, inputs: &[Id]) -> Id {
        self.push(op, inputs, &[self.results[0]])[0]
    }

    /// Adds a call with one result of this type.
    pub fn step<R: IntoResults>(
        &mut self,
        result: Element,
        inputs: &[Id],
        compute: impl Fn(&mut Args<'_>) -> Result<R> + Send + Sync + 'static,
    ) -> Id {
        self.push(function(compute), inputs, &[result])[0]
    }

    /// Lowers the whole node to `op`, which takes at most `most` inputs and has one result.
    pub fn op(&mut self, op: Op, most: usize) -> Result<Ids> {
        let count = self.inputs.len();
        ensure!(count <= most, Format, "it has {count} inputs, but takes at most {most}");
        Ok(self.whole(op, Some(1)))
    }

    /// Lowers the whole node to a call.
    pub fn call<R: IntoResults>(
        &mut self,
        compute: impl Fn(&mut Args<'_>) -> Result<R> + Send + Sync + 'static,
    ) -> Result<Ids> {
        Ok(self.whole(function(compute), R::COUNT))
    }

    /// [`call`](Node::call) for a function of the first input.
    pub fn map<R: IntoResults>(
        &mut self,
        compute: impl Fn(&Tensor) -> Result<R> + Send + Sync + 'static,
    ) -> Result<Ids> {
        self.call(move |args| compute(args.tensor(0)?))
    }

    /// [`call`](Node::call) for a function that draws random numbers, and so is never folded.
    pub fn draw<R: IntoResults>(
        &mut self,
        compute: impl Fn(&mut Args<'_>) -> Result<R> + Send + Sync + 'static,
    ) -> Result<Ids> {
        // A seed would repeat the numbers of another library's generator only.
        self.ignore(&["seed"]);
        let function = Arc::new(move |args: &mut Args<'_>| compute(args).map(R::into_results));
        Ok(self.whole(Op::Call { function, is_pure: false }, R::COUNT))
    }

    fn whole(&mut self, op: Op, count: Option<usize>) -> Ids {
        let last = self.results[self.results.len() - 1];
        let mut results = self.results.clone();
        results.resize(count.unwrap_or(self.outputs.len()), last);
        self.importer.push(op, &self.inputs, &results, &self.origin)
    }

    /// Builds a block with inputs of these types. `build` gets those, and gives the outputs.
    pub fn block(
        &mut self,
        inputs: &[Element],
        build: impl FnOnce(&mut Self, &[Id]) -> Result<Ids>,
    ) -> Result<Block> {
        let inputs = inputs.iter().map(|&element| self.importer.variable(element));
        let inputs = inputs.collect::<Result<Ids>>()?;
        let outer = take(&mut self.importer.nodes);
        let outputs = build(self, &inputs)?;
        Ok(Block { inputs, nodes: replace(&mut self.importer.nodes, outer), outputs })
    }

    /// Adds the nodes of `graph` on these inputs to the current block.
    pub fn inline(&mut self, graph: &'a GraphProto, inputs: &[Id]) -> Result<Ids> {
        let (declared, given) = (graph.input.len(), inputs.len());
        ensure!(declared == given, Format, "its graph has {declared} inputs, but gets {given}");
        let names = graph.input.iter().map(|input| &*input.name);
        self.importer.graph(graph, names.zip(inputs.iter().copied()).collect())
    }

    pub fn elements(&self, ids: &[Id]) -> Vec<Element> {
        ids.iter().map(|&id| self.importer.element(id)).collect()
    }
}

pub(super) fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    match value {
        Some(value) => Ok(value),
        None => bail!(Format, "its attribute {name:?} is missing"),
    }
}

fn size(name: &str, value: i64) -> Result<usize> {
    let fits = (0..=i32::MAX.into()).contains(&value);
    ensure!(fits, Format, "its attribute {name:?} cannot be {value}");
    Ok(value as usize)
}
