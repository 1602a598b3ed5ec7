//! Adds nodes and constants to a graph, and names their values.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use faltung::internal::trace::identity;
use faltung::{Create, DType, Result, Tensor};

use super::Interface;
use crate::onnx::Element;
use crate::onnx::proto::{Attribute, NodeProto, TensorProto};
use crate::trace::{Constant, Linear, PerRun, Source, Step, Traced};

/// The name of a value. An empty one stands for an input that is left out.
pub(super) type Name = Arc<str>;

/// The value of an attribute.
pub(super) enum Setting {
    Float(f64),
    Int(i64),
    Text(&'static str),
    Ints(Vec<i64>),
}

pub(super) struct Writer<'a> {
    pub traced: &'a Traced,
    /// The value of each step so far.
    pub results: Vec<Name>,
    nodes: Vec<NodeProto>,
    initializers: Vec<TensorProto>,
    /// The constants that are written, by the identities of their tensors.
    constants: HashMap<(PerRun<usize>, DType), Name>,
    /// The user's names, which no other value may get.
    reserved: HashSet<&'a str>,
    count: usize,
    /// An input whose first dimension is the batch.
    open_input: Option<Name>,
    /// The batch size as a vector of one element, once it is needed.
    batch: Option<Name>,
}

impl<'a> Writer<'a> {
    pub fn new(traced: &'a Traced, interface: &'a Interface<'_>) -> Writer<'a> {
        let inputs = interface.inputs.iter().map(|input| input.0);
        Writer {
            traced,
            results: Vec::new(),
            nodes: Vec::new(),
            initializers: Vec::new(),
            constants: HashMap::new(),
            reserved: inputs.chain(interface.outputs.iter().map(String::as_str)).collect(),
            count: 0,
            open_input: interface.inputs.iter().find(|input| input.2).map(|input| input.0.into()),
            batch: None,
        }
    }

    pub fn finish(self) -> (Vec<NodeProto>, Vec<TensorProto>) {
        (self.nodes, self.initializers)
    }

    fn new_name(&mut self, stem: &str) -> String {
        loop {
            self.count += 1;
            let name = format!("{stem}_{}", self.count);
            if !self.reserved.contains(&*name) {
                return name;
            }
        }
    }

    /// Adds a node with one output.
    pub fn node(
        &mut self,
        operator: &str,
        inputs: &[Name],
        attributes: impl IntoIterator<Item = (&'static str, Setting)>,
    ) -> Name {
        let name = self.new_name(operator);
        self.nodes.push(NodeProto {
            input: inputs.iter().map(|input| input.to_string()).collect(),
            output: vec![name.clone()],
            name: name.clone(),
            op_type: operator.into(),
            attribute: attributes.into_iter().map(attribute).collect(),
            ..NodeProto::default()
        });
        name.into()
    }

    /// Gives the last node one more output.
    pub fn further_output(&mut self) -> Name {
        let name = self.new_name("result");
        self.nodes.last_mut().expect("a node was added").output.push(name.clone());
        name.into()
    }

    /// Adds a node that takes all inputs of `step`, in the dtype of its result.
    pub fn simple(
        &mut self,
        operator: &str,
        step: &Step,
        attributes: impl IntoIterator<Item = (&'static str, Setting)>,
    ) -> Result<Name> {
        let inputs = self.inputs(step, step.dtype)?;
        Ok(self.node(operator, &inputs, attributes))
    }

    /// Makes a value available under the name of an output.
    pub fn rename(&mut self, value: &Name, output: &str) {
        self.node("Identity", std::slice::from_ref(value), []);
        self.nodes.last_mut().expect("it was just added").output = vec![output.into()];
    }

    pub fn inputs(&mut self, step: &Step, dtype: DType) -> Result<Vec<Name>> {
        step.inputs.iter().map(|source| self.value(source, dtype)).collect()
    }

    /// The value of `source`, converted to `dtype`.
    pub fn value(&mut self, source: &Source, dtype: DType) -> Result<Name> {
        match source {
            &Source::Step(index) => {
                Ok(self.cast(self.results[index].clone(), self.traced.dtype(source), dtype))
            }
            Source::Constant(values) => {
                let key = (values.each_ref().map(identity), dtype);
                if !self.constants.contains_key(&key) {
                    let name = self.constant(values, dtype)?;
                    self.constants.insert(key, name);
                }
                Ok(self.constants[&key].clone())
            }
        }
    }

    pub fn cast(&mut self, value: Name, from: DType, to: DType) -> Name {
        let code = Setting::Int(Element::of(to).0.into());
        if from == to { value } else { self.node("Cast", &[value], [("to", code)]) }
    }

    fn constant(&mut self, values: &PerRun<Tensor>, dtype: DType) -> Result<Name> {
        Ok(match Constant::of(values, self.traced.batches)? {
            Constant::Fixed(tensor) => self.tensor(&tensor.to_dtype(dtype)?)?,
            Constant::Repeated(core, shape) => {
                let inputs = [self.tensor(&core.to_dtype(dtype)?)?, self.linear(&shape)?];
                self.node("Expand", &inputs, [])
            }
            Constant::Number(rule) => {
                let inputs = [self.linear(&rule)?, self.ints(vec![1; values[0].rank()])?];
                let number = self.node("Reshape", &inputs, []);
                self.cast(number, DType::I64, dtype)
            }
        })
    }

    pub fn tensor(&mut self, tensor: &Tensor) -> Result<Name> {
        let name = self.new_name("constant");
        self.initializers.push(TensorProto {
            name: name.clone(),
            dims: tensor.shape().iter().map(|&size| size as i64).collect(),
            data_type: Element::of(tensor.dtype()).0,
            raw_data: Some(tensor.to_bytes()?.into()),
            ..TensorProto::default()
        });
        Ok(name.into())
    }

    pub fn ints(&mut self, values: impl IntoIterator<Item = i64>) -> Result<Name> {
        self.tensor(&Tensor::new(Vec::from_iter(values))?)
    }

    pub fn number(&mut self, value: f64, dtype: DType) -> Result<Name> {
        self.tensor(&Tensor::full_with([], value, Create::new().dtype(dtype))?)
    }

    /// A vector of sizes, which is computed from the batch size if it differs between the runs.
    pub fn sizes(&mut self, sizes: PerRun<&[usize]>) -> Result<Name> {
        self.linear(&Linear::of_shapes(sizes, self.traced.batches)?)
    }

    /// The vector is joined from its elements, which lets other tools infer the fixed ones.
    fn linear(&mut self, Linear { offsets, slopes }: &Linear) -> Result<Name> {
        let Some(input) =
            self.open_input.clone().filter(|_| slopes.iter().any(|&slope| slope != 0))
        else {
            return self.ints(offsets.iter().copied());
        };
        let batch = match self.batch.clone() {
            Some(batch) => batch,
            None => self.node("Shape", &[input], [("end", Setting::Int(1))]),
        };
        self.batch = Some(batch.clone());
        let mut elements = Vec::new();
        for (&offset, &slope) in offsets.iter().zip(slopes) {
            let mut element = if slope == 0 { self.ints([offset])? } else { batch.clone() };
            for (operator, operand, neutral) in [("Mul", slope, 1), ("Add", offset, 0)] {
                if slope != 0 && operand != neutral {
                    let inputs = [element, self.ints([operand])?];
                    element = self.node(operator, &inputs, []);
                }
            }
            elements.push(element);
        }
        Ok(self.node("Concat", &elements, [("axis", Setting::Int(0))]))
    }
}

/// The codes are those of `AttributeProto.AttributeType`.
fn attribute((name, setting): (&str, Setting)) -> Attribute {
    let blank = Attribute { name: name.into(), ..Attribute::default() };
    match setting {
        Setting::Float(float) => Attribute { r#type: 1, f: Some(float as f32), ..blank },
        Setting::Int(int) => Attribute { r#type: 2, i: Some(int), ..blank },
        Setting::Text(text) => Attribute { r#type: 3, s: Some(text.into()), ..blank },
        Setting::Ints(ints) => Attribute { r#type: 7, ints, ..blank },
    }
}

impl From<usize> for Setting {
    fn from(count: usize) -> Setting {
        Setting::Int(count as i64)
    }
}

impl From<bool> for Setting {
    fn from(flag: bool) -> Setting {
        Setting::Int(flag.into())
    }
}
