//! Recurrent layers.

use faltung::{Create, Result, Tensor};
use faltung_core::{bail, ensure};

use super::node::Kind;
use super::{Node, Table};
use crate::graph::Ids;
use crate::onnx::proto::text;
use crate::program::Args;

pub(super) const OPERATORS: Table =
    &[("GRU", gru), ("LSTM", lstm), ("RNN", |node| recurrent(node, Cell::Plain, &["Tanh"]))];

#[derive(Clone, Copy)]
enum Cell {
    Plain,
    Gru { resets_after_product: bool },
    Lstm { couples_gates: bool },
}

type Function = Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>;

struct Layer {
    cell: Cell,
    /// Whether each direction runs backwards.
    reversed: &'static [bool],
    /// Those of each direction, one direction after the other.
    functions: Vec<Function>,
    clip: Option<f64>,
    is_batch_first: bool,
}

/// What one direction's steps use.
struct Direction<'a> {
    layer: &'a Layer,
    functions: &'a [Function],
    weight: Tensor,
    /// Only a GRU keeps this apart from the input's bias.
    bias: Option<Tensor>,
    peepholes: Option<Vec<Tensor>>,
}

fn gru(node: &mut Node) -> Result<Ids> {
    let resets_after_product = node.flag("linear_before_reset", false)?;
    recurrent(node, Cell::Gru { resets_after_product }, &["Sigmoid", "Tanh"])
}

fn lstm(node: &mut Node) -> Result<Ids> {
    let couples_gates = node.flag("input_forget", false)?;
    recurrent(node, Cell::Lstm { couples_gates }, &["Sigmoid", "Tanh", "Tanh"])
}

fn recurrent(node: &mut Node, cell: Cell, defaults: &[&str]) -> Result<Ids> {
    // It only repeats a size of the weights.
    node.ignore(&["hidden_size"]);
    let directions: [(_, &[_]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let reversed = node.choice("direction", &directions)?;
    let count = defaults.len() * reversed.len();
    let names: Vec<String> = match node.attribute("activations", Kind::Strings)? {
        Some(given) => given.strings.iter().map(|name| text(name)).collect(),
        None => defaults.repeat(reversed.len()).into_iter().map(String::from).collect(),
    };
    ensure!(names.len() >= count, Format, "it needs {count} activations, but has {names:?}");
    let mut alphas = node.floats("activation_alpha")?.unwrap_or_default().iter();
    let mut betas = node.floats("activation_beta")?.unwrap_or_default().iter();
    let functions = names[..count].iter().map(|name| function(name, &mut alphas, &mut betas));
    let layer = Layer {
        cell,
        reversed,
        functions: functions.collect::<Result<_>>()?,
        clip: node.optional_float("clip")?,
        is_batch_first: node.flag("layout", false)?,
    };
    node.call(move |args| layer.run(args))
}

/// Each function that has parameters takes the next ones.
fn function<'a>(
    name: &str,
    alphas: &mut impl Iterator<Item = &'a f32>,
    betas: &mut impl Iterator<Item = &'a f32>,
) -> Result<Function> {
    let name = name.to_ascii_lowercase();
    let (alpha, beta) = match &*name {
        "affine" | "scaledtanh" => (Some(1.0), Some(if name == "affine" { 0.0 } else { 1.0 })),
        "hardsigmoid" => (Some(0.2), Some(0.5)),
        "leakyrelu" => (Some(0.01), None),
        "thresholdedrelu" | "elu" => (Some(1.0), None),
        _ => (None, None),
    };
    let alpha = alpha.map_or(0.0, |default| alphas.next().map_or(default, |&own| own.into()));
    let beta = beta.map_or(0.0, |default| betas.next().map_or(default, |&own| own.into()));
    Ok(match &*name {
        "relu" => Box::new(Tensor::relu),
        "tanh" => Box::new(Tensor::tanh),
        "sigmoid" => Box::new(Tensor::sigmoid),
        "softplus" => Box::new(Tensor::softplus),
        "softsign" => Box::new(|x| x.div(x.abs()?.add(1)?)),
        "affine" => Box::new(move |x| x.mul(alpha)?.add(beta)),
        "leakyrelu" => Box::new(move |x| x.leaky_relu(alpha)),
        "thresholdedrelu" => Box::new(move |x| x.where_or(&x.gt(alpha)?, 0)),
        "scaledtanh" => Box::new(move |x| x.mul(beta)?.tanh()?.mul(alpha)),
        "hardsigmoid" => Box::new(move |x| x.mul(alpha)?.add(beta)?.clamp(0, 1)),
        "elu" => Box::new(move |x| x.elu(alpha)),
        _ => bail!(Unsupported, "faltung does not know the activation {name:?}"),
    })
}

impl Layer {
    /// All hidden states, the last one, and for an LSTM the last cell state.
    fn run(&self, args: &Args<'_>) -> Result<Vec<Tensor>> {
        let directions = (0..self.reversed.len()).map(|index| self.run_direction(args, index));
        let directions = directions.collect::<Result<Vec<_>>>()?;
        let join = |output: usize| {
            let parts = Vec::from_iter(directions.iter().map(|own| &own[output]));
            let stacked = Tensor::stack(&parts, -3)?;
            match (self.is_batch_first, output) {
                (false, _) => Ok(stacked),
                (true, 0) => stacked.permute([2, 0, 1, 3]),
                (true, _) => stacked.transpose(0, 1),
            }
        };
        (0..directions[0].len()).map(join).collect()
    }

    fn run_direction(&self, args: &Args<'_>, index: usize) -> Result<Vec<Tensor>> {
        let batch_dim = isize::from(self.is_batch_first);
        let x = args.tensor(0)?.transpose(0, batch_dim)?;
        let own = |input| args.optional(input)?.map(|all| all.select(0, index)).transpose();
        let weight = args.tensor(2)?.select(0, index)?;
        let (steps, batch, hidden) = (x.size(0)?, x.size(1)?, weight.size(1)?);
        let (gates, states) = match self.cell {
            Cell::Plain => (1, 1),
            Cell::Gru { .. } => (3, 1),
            Cell::Lstm { .. } => (4, 2),
        };
        let fits = x.rank() == 3 && weight.shape() == [gates * hidden, hidden] && hidden > 0;
        ensure!(fits, Shape, "it cannot take {:?} with the weight {:?}", x.shape(), weight.shape());

        let biases = own(3)?.map(|both| both.reshape([2, gates * hidden])).transpose()?;
        let (input_bias, bias) = match (biases, self.cell) {
            (None, _) => (None, None),
            (Some(both), Cell::Gru { .. }) => (Some(both.select(0, 0)?), Some(both.select(0, 1)?)),
            (Some(both), _) => (Some(both.sum(0)?), None),
        };
        let inputs = x.linear(&args.tensor(1)?.select(0, index)?, input_bias.as_ref())?;
        let peepholes = own(7)?.map(|all| all.reshape([3, hidden])?.unbind(0)).transpose()?;
        let count = self.functions.len() / self.reversed.len();
        let functions = &self.functions[index * count..][..count];
        let direction = Direction { layer: self, functions, weight, bias, peepholes };

        let initial = |input: usize| match args.optional(input)? {
            Some(all) => all.select(batch_dim, index)?.expand([batch, hidden]),
            None => Tensor::zeros_with([batch, hidden], Create::like(&x)),
        };
        let mut state = (5..5 + states).map(initial).collect::<Result<Vec<_>>>()?;
        let shortest = args.optional_ints(4)?.into_iter().flatten().min().unwrap_or(i64::MAX);
        let mut outputs = Vec::new();
        for step in 0..steps {
            let step = if self.reversed[index] { steps - 1 - step } else { step };
            let next = direction.advance(&inputs.select(0, step)?, &state)?;
            if (step as i64) < shortest {
                outputs.push(next[0].clone());
                state = next;
                continue;
            }
            let is_running = &args.tensor(4)?.unsqueeze(1)?.gt(step as i64)?;
            outputs.push(next[0].where_or(is_running, 0)?);
            for (old, new) in state.iter_mut().zip(next) {
                *old = new.where_or(is_running, &*old)?;
            }
        }
        if self.reversed[index] {
            outputs.reverse();
        }
        let all = match steps {
            0 => Tensor::zeros_with([0, batch, hidden], Create::like(&x)),
            _ => Tensor::stack(&outputs, 0),
        };
        state.insert(0, all?);
        Ok(state)
    }
}

impl Direction<'_> {
    fn gate(&self, function: usize, sum: &Tensor) -> Result<Tensor> {
        match self.layer.clip {
            Some(limit) => self.functions[function](&sum.clamp(-limit, limit)?),
            None => self.functions[function](sum),
        }
    }

    /// The next state. `input` is already multiplied by its weight.
    fn advance(&self, input: &Tensor, state: &[Tensor]) -> Result<Vec<Tensor>> {
        let (last, size) = (&state[0], self.weight.shape()[1]);
        let sums = || last.linear(&self.weight, None)?.add(input);
        match self.layer.cell {
            Cell::Plain => Ok(vec![self.gate(0, &sums()?)?]),
            Cell::Gru { resets_after_product } => {
                let product = |hidden: &Tensor, start: usize, len: usize| {
                    let bias = self.bias.as_ref().map(|bias| bias.narrow(0, start, len));
                    hidden.linear(&self.weight.narrow(0, start, len)?, bias.transpose()?.as_ref())
                };
                let gates =
                    self.gate(0, &product(last, 0, 2 * size)?.add(input.slice(1, ..2 * size)?)?)?;
                let (update, reset) = (gates.slice(1, ..size)?, gates.slice(1, size..)?);
                let recalled = match resets_after_product {
                    true => product(last, 2 * size, size)?.mul(reset)?,
                    false => product(&last.mul(reset)?, 2 * size, size)?,
                };
                let candidate = self.gate(1, &recalled.add(input.slice(1, 2 * size..)?)?)?;
                Ok(vec![last.sub(&candidate)?.mul(update)?.add(candidate)?])
            }
            Cell::Lstm { couples_gates } => {
                // The order is input, output, forget and cell.
                let sums = sums()?.split(size, 1)?;
                let gate = |index: usize, memory: &Tensor| match &self.peepholes {
                    Some(all) => self.gate(0, &sums[index].add(memory.mul(&all[index])?)?),
                    None => self.gate(0, &sums[index]),
                };
                let admit = gate(0, &state[1])?;
                let retain = if couples_gates { admit.neg()?.add(1)? } else { gate(2, &state[1])? };
                let memory = state[1].mul(retain)?.add(self.gate(1, &sums[3])?.mul(admit)?)?;
                Ok(vec![gate(1, &memory)?.mul(self.functions[2](&memory)?)?, memory])
            }
        }
    }
}
