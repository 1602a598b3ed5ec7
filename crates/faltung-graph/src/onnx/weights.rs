//! Which constants of a file are trained, and where their new values go.

use std::collections::{HashMap, HashSet};

use faltung::{DType, Result, Tensor};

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

/// How a node uses a value. A later variant overrides an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// It is trained if it has more than one element.
    Operand,
    /// It is added to a product, and trained if it has a dimension.
    Bias,
    Weight,
    /// A size, a bound or a statistic, which is not trained.
    Setting,
}

/// A constant with an element as large as this is a mask, and not a weight.
const MASK: f64 = 1e4;

impl File {
    /// The float constants that training changes. This must be called before the import.
    pub fn weights(&mut self) -> Result<Vec<Weight>> {
        untie(&mut self.graph);
        // Before version 4, each initializer had to be an input too.
        self.model.ir_version = self.model.ir_version.max(Some(4));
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
        if !values.is_empty() {
            copy.trained()
                .into_iter()
                .zip(values)
                .try_for_each(|((_, own), new)| own.write(new))?;
        }
        copy.encode()
    }

    fn trained(&mut self) -> Vec<(String, &mut TensorProto)> {
        let mut roles = HashMap::new();
        find_roles(&self.graph, &mut roles);
        let mut all = Vec::new();
        constants(&mut self.graph, &mut all);
        let is_trained = |(name, tensor, is_node): &(String, &mut TensorProto, bool)| {
            let values = tensor.read().ok().filter(|own| own.dtype().is_float())?;
            let [low, high] =
                [values.min(), values.max()].map(|end| end?.to_dtype(DType::F64)?.item::<f64>());
            let (low, high) = (low.ok()?, high.ok()?);
            // Exporters put ones and zeros in `Constant` nodes where a layer has no weights.
            let is_filler = *is_node && low == high && [0.0, 1.0].contains(&low);
            let is_mask = !(-MASK < low && high < MASK);
            Some(match roles.get(name)? {
                Role::Operand => values.numel() > 1 && !is_mask && !is_filler,
                Role::Bias => values.rank() > 0 && !is_mask && !is_filler,
                Role::Weight => !is_filler,
                Role::Setting => false,
            })
        };
        all.retain(|constant| is_trained(constant) == Some(true));
        all.into_iter().map(|(name, tensor, _)| (name, tensor)).collect()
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
        ("QuantizeLinear" | "DequantizeLinear", _) => Role::Setting,
        ("Conv" | "ConvTranspose" | "Gemm" | "MatMul" | "PRelu", 1..) => Role::Weight,
        (name, 1..) if name.ends_with("Normalization") => Role::Weight,
        _ => Role::Operand,
    }
}

/// Goes backwards, so that a node which only converts or rearranges a value passes its role on.
fn find_roles(graph: &GraphProto, roles: &mut HashMap<String, Role>) {
    let products = graph.node.iter().filter(|node| matches!(&*node.op_type, "MatMul" | "Gemm"));
    let products: HashSet<_> = products.flat_map(|node| &node.output).collect();
    for node in graph.node.iter().rev() {
        node.graphs().for_each(|inner| find_roles(inner, roles));
        let own = match &*node.op_type {
            "Cast" | "Concat" | "Expand" | "Identity" | "Reshape" | "Squeeze" | "Transpose"
            | "Unsqueeze" => node.output.first().and_then(|output| roles.get(output)).copied(),
            "Add" if node.input.iter().any(|input| products.contains(input)) => Some(Role::Bias),
            _ => None,
        };
        for (index, name) in node.input.iter().enumerate() {
            let known = roles.entry(name.clone()).or_insert(Role::Operand);
            *known = own.unwrap_or_else(|| role(node, index)).max(*known);
        }
    }
}

/// Collects the initializers and the tensors of `Constant` nodes, by the names of their values, and
/// tells which of the two each is.
fn constants<'a>(graph: &'a mut GraphProto, all: &mut Vec<(String, &'a mut TensorProto, bool)>) {
    all.extend(graph.initializer.iter_mut().map(|tensor| (tensor.name.clone(), tensor, false)));
    for node in &mut graph.node {
        let name = node.output.first().filter(|_| node.op_type == "Constant");
        for attribute in &mut node.attribute {
            all.extend(
                name.zip(attribute.t.as_deref_mut()).map(|(name, own)| (name.clone(), own, true)),
            );
            attribute.g.iter_mut().for_each(|inner| constants(inner, all));
        }
    }
}

/// PyTorch's exporters store equal tensors once. One names the others with `Identity` nodes, and
/// the other lets a weight serve as a statistic too. This gives each its own initializer again.
fn untie(graph: &mut GraphProto) {
    let stored: HashMap<_, _> = graph.initializer.iter().map(|own| (&own.name, own)).collect();
    let outputs: HashSet<_> = graph.output.iter().map(|output| &output.name).collect();
    let mut weights = HashSet::new();
    for node in &graph.node {
        let inputs = node.input.iter().enumerate();
        weights.extend(
            inputs.filter(|own| role(node, own.0) == Role::Weight).map(|own| own.1.clone()),
        );
    }
    let mut copies = Vec::new();
    graph.node.retain_mut(|node| {
        if let ("Identity", [input], [output]) = (&*node.op_type, &*node.input, &*node.output)
            && let Some(&tensor) = stored.get(input)
            && !outputs.contains(output)
        {
            copies.push(TensorProto { name: output.clone(), ..tensor.clone() });
            return false;
        }
        for index in 0..node.input.len() {
            if role(node, index) == Role::Setting
                && weights.contains(&node.input[index])
                && let Some(&tensor) = stored.get(&node.input[index])
            {
                let output = node.output.first().map_or("", String::as_str);
                node.input[index] = format!("{output}/input_{index}");
                copies.push(TensorProto { name: node.input[index].clone(), ..tensor.clone() });
            }
        }
        true
    });
    graph.initializer.extend(copies);
}
