//! Which constants of a file are trained, and where their new values go.

use std::collections::{HashMap, HashSet};

use faltung::{Result, Tensor};

use super::proto::{GraphProto, NodeProto, TensorProto};
use super::{Element, File};

/// A constant that becomes a parameter.
pub(crate) struct Weight {
    /// Its name in the file, with a suffix if two branches use the same.
    pub name: String,
    pub value: Tensor,
    pub(super) element: Element,
    /// The address of its message, by which the importer knows it.
    pub(super) address: usize,
}

/// How a node uses an input. A later variant overrides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// It is trained if it has more than one element.
    Operand,
    Weight,
    /// A size, a bound or a statistic, which is not trained.
    Setting,
}

impl File {
    /// The float constants that training changes. This must be called before the import.
    pub fn weights(&mut self) -> Result<Vec<Weight>> {
        untie(&mut self.graph);
        let mut seen = HashMap::<String, usize>::new();
        let weight = |(name, tensor): (String, &mut TensorProto)| {
            let earlier = seen.entry(name.clone()).and_modify(|count| *count += 1).or_default();
            Ok(Weight {
                value: tensor.read().map_err(|error| error.about(format_args!("{name:?}")))?,
                name: if *earlier == 0 { name } else { format!("{name}#{earlier}") },
                element: tensor.element(),
                address: std::ptr::from_mut(tensor).addr(),
            })
        };
        self.trained().into_iter().map(weight).collect()
    }

    /// The bytes of this file with new `values` for its [`weights`](File::weights).
    pub fn with_weights(&self, values: &[Tensor]) -> Result<Vec<u8>> {
        let mut copy = self.clone();
        copy.trained().into_iter().zip(values).try_for_each(|((_, own), new)| own.write(new))?;
        copy.encode()
    }

    fn trained(&mut self) -> Vec<(String, &mut TensorProto)> {
        let mut roles = HashMap::new();
        find_roles(&self.graph, &mut roles);
        let mut all = Vec::new();
        constants(&mut self.graph, &mut all);
        all.retain(|(name, tensor)| {
            let is_single = tensor.dims.iter().all(|&size| size == 1);
            let is_trained = match roles.get(name) {
                Some(Role::Operand) => !is_single && !tensor.dims.contains(&0),
                role => role == Some(&Role::Weight),
            };
            is_trained && tensor.element().is_float()
        });
        all
    }
}

fn role(node: &NodeProto, input: usize) -> Role {
    match (&*node.op_type, input) {
        ("BatchNormalization", 3..) | ("NonMaxSuppression", 2..) | ("RotaryEmbedding", 1..) => {
            Role::Setting
        }
        ("Resize" | "Upsample" | "Clip" | "Pad" | "Pow" | "OneHot" | "STFT" | "CastLike", 1..) => {
            Role::Setting
        }
        ("Attention", 3) | ("LSTM", 5 | 6) | ("GRU" | "RNN", 5) => Role::Setting,
        (name, _) if name.starts_with("QLinear") => Role::Setting,
        ("QuantizeLinear" | "DequantizeLinear", 1..) => Role::Setting,
        ("Conv" | "ConvTranspose" | "Gemm" | "MatMul" | "PRelu", 1..) => Role::Weight,
        (name, 1..) if name.ends_with("Normalization") => Role::Weight,
        _ => Role::Operand,
    }
}

fn find_roles(graph: &GraphProto, roles: &mut HashMap<String, Role>) {
    for node in &graph.node {
        for (index, name) in node.input.iter().enumerate() {
            let known = roles.entry(name.clone()).or_insert(Role::Operand);
            *known = role(node, index).max(*known);
        }
        node.graphs().for_each(|inner| find_roles(inner, roles));
    }
}

/// Collects the initializers and the tensors of `Constant` nodes, by the names of their values.
fn constants<'a>(graph: &'a mut GraphProto, all: &mut Vec<(String, &'a mut TensorProto)>) {
    all.extend(graph.initializer.iter_mut().map(|tensor| (tensor.name.clone(), tensor)));
    for node in &mut graph.node {
        let name = node.output.first().filter(|_| node.op_type == "Constant");
        for attribute in &mut node.attribute {
            all.extend(name.cloned().zip(attribute.t.as_deref_mut()));
            attribute.g.iter_mut().for_each(|inner| constants(inner, all));
        }
    }
}

/// PyTorch's exporter stores weights that happen to be equal once, and names the others with
/// `Identity` nodes. This gives each its own initializer again, so that they train apart.
fn untie(graph: &mut GraphProto) {
    let stored: HashMap<_, _> = graph.initializer.iter().map(|own| (&own.name, own)).collect();
    let outputs: HashSet<_> = graph.output.iter().map(|output| &output.name).collect();
    let mut copies = Vec::new();
    graph.node.retain(|node| {
        if let ("Identity", [input], [output]) = (&*node.op_type, &*node.input, &*node.output)
            && let Some(&tensor) = stored.get(input)
            && !outputs.contains(output)
        {
            copies.push(TensorProto { name: output.clone(), ..tensor.clone() });
            return false;
        }
        true
    });
    graph.initializer.extend(copies);
}
