//! An operation that some pass looks for becomes its typed [`Op`]. Any other calls the table.

use std::sync::Arc;

use faltung::{Activation, Create, PadMode, Result, Tensor};
use faltung_bindings::{Operation, Value};
use faltung_core::{PerDim, bail};
use smallvec::smallvec;

use super::{Argument, Kind, Slot};
use crate::graph::{
    ABSENT, Binary, Convolution, Id, Ids, Op, Padding, Reduction, Statistics, Transposed, Unary,
    Values, Window,
};
use crate::program::{Args, IntoResults};

pub(super) fn lower(
    values: &mut Values,
    operation: &'static Operation,
    arguments: Vec<Argument>,
) -> (Op, Ids) {
    let typed = Call { values, operation, arguments: &arguments }.typed();
    typed.unwrap_or_else(|| {
        let mut inputs = Ids::new();
        arguments.iter().for_each(|argument| argument.list_slots(&mut inputs));
        let function = move |args: &mut Args<'_>| {
            let indices = &mut (0..args.len());
            let values = arguments.iter().map(|argument| argument.value(args, indices));
            let mut tensors = Vec::new();
            list_tensors(operation.call(&values.collect::<Result<Vec<_>>>()?)?, &mut tensors)?;
            Ok(tensors.into_results())
        };
        (Op::Call { function: Arc::new(function), is_pure: true }, inputs)
    })
}

fn list_tensors(result: Value, tensors: &mut Vec<Tensor>) -> Result<()> {
    match result {
        Value::Tensor(tensor) => tensors.push(tensor),
        Value::Updated(tensor, updates) => {
            tensors.extend([tensor].into_iter().chain(updates.into_iter().map(|own| own.1)));
        }
        Value::List(items) => items.into_iter().try_for_each(|own| list_tensors(own, tensors))?,
        other => bail!(Unsupported, "it gives {other}, and not tensors"),
    }
    Ok(())
}

impl Argument {
    fn list_slots(&self, ids: &mut Ids) {
        match self {
            Argument::Slot(slot) => ids.push(slot.id),
            Argument::Literal(_) => {}
            Argument::List(items) => items.iter().for_each(|item| item.list_slots(ids)),
        }
    }

    /// Its value in a run. Each slot takes the next of the step's `indices`.
    fn value(&self, args: &Args<'_>, indices: &mut std::ops::Range<usize>) -> Result<Value> {
        Ok(match self {
            Argument::Literal(value) => value.clone(),
            Argument::List(items) => Value::List(
                items.iter().map(|own| own.value(args, indices)).collect::<Result<_>>()?,
            ),
            Argument::Slot(slot) => {
                let index = indices.next().expect("each slot is an input");
                match args.tensor(index)? {
                    tensor if slot.kind.is_some() => Value::Tensor(tensor.clone()),
                    number if number.dtype().is_float() => Value::Float(args.float(index)?),
                    _ => Value::Int(args.int(index)?),
                }
            }
        })
    }
}

/// Its methods give `None` for an argument that the typed operation cannot take.
struct Call<'a> {
    values: &'a mut Values,
    operation: &'static Operation,
    arguments: &'a [Argument],
}

impl Call<'_> {
    fn typed(&mut self) -> Option<(Op, Ids)> {
        match self.operation.name {
            "conv1d" | "conv2d" | "conv3d" => self.conv(false),
            "conv_transpose1d" | "conv_transpose2d" | "conv_transpose3d" => self.conv(true),
            "linear" if self.tensor("weight")?.1.rank == 2 => {
                Some((Op::Linear(Activation::Identity), self.ids(&["input", "weight", "bias"])?))
            }
            "matmul" => Some((Op::MatMul, self.ids(&["input", "other"])?)),
            "batch_norm" => self.norm(self.flag("training")?.then_some(Statistics::OfBatch)),
            "instance_norm" => {
                self.norm(self.flag("use_input_stats")?.then_some(Statistics::OfInstance))
            }
            "group_norm" => {
                self.norm(Some(Statistics::OfGroups(self.int("num_groups")?.try_into().ok()?)))
            }
            "add" if self.number("alpha")? == 1.0 => self.binary(Binary::Add),
            "sub" if self.number("alpha")? == 1.0 => self.binary(Binary::Sub),
            "mul" => self.binary(Binary::Mul),
            "div" if self.is_none("rounding_mode") => self.binary(Binary::Div),
            "cat" => self.cat(),
            "pad" => self.pad(),
            "mean" if self.is_none("dtype") => {
                let axes = self.ints("dim")?;
                let (kind, keep) = (Reduction::Mean, self.flag("keepdim")?);
                let inputs = smallvec![self.tensor("input")?.0, self.constant(axes)?];
                Some((Op::Reduce { kind, keep, empty_is_all: true }, inputs))
            }
            "adaptive_avg_pool1d" => self.global_mean(1),
            "adaptive_avg_pool2d" => self.global_mean(2),
            "adaptive_avg_pool3d" => self.global_mean(3),
            _ => {
                let op = Op::Unary(Unary::Activation(self.activation()?));
                let (x, kind) = self.tensor("input")?;
                kind.dtype.is_float().then(|| (op, smallvec![x]))
            }
        }
    }

    fn activation(&self) -> Option<Activation> {
        Some(match self.operation.name {
            "relu" => Activation::Relu,
            "relu6" => Activation::Relu6,
            "leaky_relu" => Activation::LeakyRelu(self.number("negative_slope")?),
            "elu" => Activation::Elu(self.number("alpha")?),
            "gelu" if self.text("approximate")? == "tanh" => Activation::GeluTanh,
            "gelu" => Activation::Gelu,
            "silu" => Activation::Silu,
            "mish" => Activation::Mish,
            "hardswish" => Activation::Hardswish,
            "hardsigmoid" => Activation::Hardsigmoid,
            "sigmoid" => Activation::Sigmoid,
            "tanh" => Activation::Tanh,
            _ => return None,
        })
    }

    fn conv(&self, is_transposed: bool) -> Option<(Op, Ids)> {
        let rank = self.tensor("weight")?.1.rank;
        let each = |name| {
            let counts = self.ints(name)?.into_iter().map(|own| usize::try_from(own).ok());
            let counts = counts.collect::<Option<PerDim<usize>>>()?;
            Some(if let [all] = counts[..] { smallvec![all; rank.checked_sub(2)?] } else { counts })
        };
        let padding = match self.text("padding") {
            Some("same") => Padding::Same { upper: true },
            Some(_) => Padding::Explicit(PerDim::new()),
            None => Padding::Explicit(each("padding")?.iter().map(|&own| [own; 2]).collect()),
        };
        let transposed = match is_transposed {
            true => Some(Transposed {
                output_padding: each("output_padding")?,
                output_size: PerDim::new(),
            }),
            false => None,
        };
        let convolution = Convolution {
            window: Window { strides: each("stride")?, dilations: each("dilation")?, padding },
            groups: self.int("groups")?.try_into().ok()?,
            transposed,
            input_activation: Activation::Identity,
            activation: Activation::Identity,
        };
        let inputs = self.ids(&["input", "weight", "bias"])?;
        (self.tensor("input")?.1.rank == rank).then(|| (Op::Conv(Box::new(convolution)), inputs))
    }

    /// Without `own` statistics, it uses the running ones.
    fn norm(&mut self, own: Option<Statistics>) -> Option<(Op, Ids)> {
        let (statistics, eps) = (own.unwrap_or(Statistics::Running), self.number("eps")?);
        let mut inputs = self.ids(&["input", "weight", "bias"])?;
        if let Some(running) = self.ids(&["running_mean", "running_var"]) {
            let momentum = match self.get("momentum")? {
                &Argument::Slot(Slot { id, kind: None }) => id,
                _ => self.constant(self.number("momentum")?)?,
            };
            inputs.extend([ABSENT, running[0], running[1], momentum]);
        }
        Some((Op::Norm { statistics, eps, activation: Activation::Identity }, inputs))
    }

    /// The typed operation takes floats of one dtype.
    fn binary(&mut self, op: Binary) -> Option<(Op, Ids)> {
        let dtype = self.tensor("input").or(self.tensor("other"))?.1.dtype;
        let mut operand = |name| match self.tensor(name) {
            Some((id, kind)) => (kind.dtype == dtype).then_some(id),
            None => {
                let tensor = Tensor::full_with([], self.number(name)?, Create::new().dtype(dtype));
                Some(self.values.add_constant(tensor.ok()?))
            }
        };
        let inputs = smallvec![operand("input")?, operand("other")?];
        dtype.is_float().then_some((Op::Binary(op), inputs))
    }

    fn cat(&self) -> Option<(Op, Ids)> {
        let Argument::List(items) = self.get("tensors")? else { return None };
        let inputs = items.iter().map(|item| Some(item.tensor()?.0)).collect::<Option<_>>()?;
        Some((Op::Concat { axis: self.int("dim")?.try_into().ok()? }, inputs))
    }

    /// Zeros, which a convolution can take into its own padding.
    fn pad(&mut self) -> Option<(Op, Ids)> {
        let ((x, Kind { rank, .. }), ends) = (self.tensor("input")?, self.ints("pad")?);
        let is_zero = self.is_none("value") || self.number("value")? == 0.0;
        if self.text("mode")? != "constant" || !is_zero {
            return None;
        }
        let end = |side: usize, dim: usize| *ends.get(2 * (rank - 1 - dim) + side).unwrap_or(&0);
        let pads = (0..2).flat_map(|side| (0..rank).map(move |dim| end(side, dim)));
        Some((Op::Pad(PadMode::Constant(0.0)), smallvec![x, self.constant(Vec::from_iter(pads))?]))
    }

    fn global_mean(&self, spatial_rank: usize) -> Option<(Op, Ids)> {
        let (x, kind) = self.tensor("input")?;
        let is_global = self.ints("output_size")?.iter().all(|&size| size == 1);
        (is_global && kind.rank == spatial_rank + 2).then(|| (Op::GlobalMean, smallvec![x]))
    }

    fn constant(&mut self, data: impl faltung::Data) -> Option<Id> {
        Some(self.values.add_constant(Tensor::new(data).ok()?))
    }

    fn get(&self, name: &str) -> Option<&Argument> {
        self.arguments.get(self.operation.parameters.iter().position(|own| own.name == name)?)
    }

    fn tensor(&self, name: &str) -> Option<(Id, Kind)> {
        self.get(name)?.tensor()
    }

    /// Tensors that may be left out.
    fn ids(&self, names: &[&str]) -> Option<Ids> {
        let id = |&name| Some(if self.is_none(name) { ABSENT } else { self.tensor(name)?.0 });
        names.iter().map(id).collect()
    }

    fn literal(&self, name: &str) -> Option<&Value> {
        if let Argument::Literal(value) = self.get(name)? { Some(value) } else { None }
    }

    fn is_none(&self, name: &str) -> bool {
        matches!(self.literal(name), Some(Value::None))
    }

    fn flag(&self, name: &str) -> Option<bool> {
        if let &Value::Bool(flag) = self.literal(name)? { Some(flag) } else { None }
    }

    fn text(&self, name: &str) -> Option<&str> {
        if let Value::Text(text) = self.literal(name)? { Some(text) } else { None }
    }

    fn int(&self, name: &str) -> Option<i64> {
        if let &Value::Int(int) = self.literal(name)? { Some(int) } else { None }
    }

    fn number(&self, name: &str) -> Option<f64> {
        if let &Value::Float(float) = self.literal(name)? {
            Some(float)
        } else {
            Some(self.int(name)? as f64)
        }
    }

    /// One integer, or a list of them.
    fn ints(&self, name: &str) -> Option<Vec<i64>> {
        let int = |value: &Value| if let &Value::Int(int) = value { Some(int) } else { None };
        match self.literal(name)? {
            Value::List(items) => items.iter().map(int).collect(),
            one => Some(vec![int(one)?]),
        }
    }
}

impl Argument {
    fn tensor(&self) -> Option<(Id, Kind)> {
        if let &Argument::Slot(Slot { id, kind }) = self { Some((id, kind?)) } else { None }
    }
}
