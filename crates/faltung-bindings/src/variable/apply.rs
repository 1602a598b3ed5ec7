//! Calls an operation on variables, and gives its results the memory that PyTorch would.

use std::sync::Arc;

use faltung::internal::{self, History};
use faltung::{Result, Tensor, is_grad_enabled};
use faltung_core::{Layout, bail};

use super::{Root, Step, Variable, View, enlist, layout_of, lock, unborrowed};
use crate::operation::{Body, Kind};
use crate::{Operation, Value};

/// What an operation on variables gives.
#[expect(missing_docs, reason = "the others are named after what they hold")]
pub enum Outcome {
    /// The first argument itself.
    First,
    Variable(Variable),
    List(Vec<Outcome>),
    /// Values, and the indices that they came from.
    Indexed(Variable, Variable),
    /// Anything that holds no tensor.
    Plain(Value),
}

/// The tensor or the tensors that a view operation gives.
pub(super) fn tensors(result: Value) -> Vec<Tensor> {
    match result {
        Value::List(items) => items.into_iter().flat_map(tensors).collect(),
        Value::Tensor(tensor) => vec![tensor],
        _ => unreachable!("a view operation gives tensors"),
    }
}

impl Operation {
    /// Calls it with a value for each parameter. `variables` has, for each value that is a tensor,
    /// the variable that it was read from.
    pub fn apply(
        &'static self,
        mut arguments: Vec<Value>,
        variables: &[Option<&Variable>],
    ) -> Result<Outcome> {
        let first = variables.first().copied().flatten();
        let during = |error: faltung::Error| error.during(self.name);
        if let Some(target) = first.filter(|_| self.is_in_place(&arguments)) {
            // This clone of the target would keep its memory from being overwritten.
            arguments.remove(0);
            match (&self.body, &arguments[..]) {
                (Body::Track, &[Value::Bool(tracked)]) => target.set_tracked(tracked),
                (Body::Track, _) => bail!(DType, "{}: it takes a bool", self.name),
                _ => target.update(move |own| self.call_in_place(own, &arguments)),
            }
            .map_err(during)?;
            return Ok(Outcome::First);
        }
        let result = self.call(&arguments)?;
        let Body::Function(kind, _) = self.body else {
            unreachable!("only a function can be called")
        };
        let outcome = match (kind, first, result) {
            (_, _, Value::Updated(result, changes)) => {
                drop(arguments);
                self.store(changes, variables)?;
                fresh(result.into(), None)
            }
            (Kind::Function, _, result) => fresh(result, None),
            (Kind::Pointwise, _, result) | (_, None, result) => fresh(result, Some(variables)),
            (kind, Some(first), result) => self.view_or_copy(kind, first, arguments, result),
        };
        outcome.map_err(during)
    }

    /// Writes new values to the arguments of these names, such as batch norm's running statistics.
    fn store(&self, changes: Vec<(&str, Tensor)>, variables: &[Option<&Variable>]) -> Result<()> {
        for (name, new) in changes {
            let index = self.parameters.iter().position(|own| own.name == name);
            if let Some(target) = index.and_then(|index| variables[index]) {
                faltung::no_grad(|| target.update(move |own| own.copy_(new)))?;
            }
        }
        Ok(())
    }

    fn view_or_copy(
        &'static self,
        kind: Kind,
        first: &Variable,
        mut arguments: Vec<Value>,
        result: Value,
    ) -> Result<Outcome> {
        let (view, Value::Tensor(input)) = (first.view(), arguments.remove(0)) else {
            unreachable!("a variable's value is a tensor")
        };
        let is_unchanged = matches!(&result, Value::Tensor(own)
            if own.shares_memory(&input) && layout_of(own) == layout_of(&input));
        let layouts = match (kind, &result) {
            (Kind::Detach, _) => return Ok(Outcome::Variable(first.detach())),
            (Kind::Convert, _) if is_unchanged => return Ok(Outcome::First),
            (Kind::Convert, _) => return fresh(result, Some(&[Some(first)])),
            (Kind::Contiguous, _) if !view.layout.is_contiguous() => None,
            (Kind::Contiguous, _) if is_unchanged => return Ok(Outcome::First),
            (Kind::Contiguous, _) => Some(vec![view.layout.clone()]),
            (Kind::Reshape, Value::Tensor(own)) => {
                view.layout.reshape(own.shape())?.map(|own| vec![own])
            }
            _ => {
                // A view operation reads no elements, so it can be tried on any strides.
                let tried = match input.strides() == view.layout.strides() {
                    true => result.clone(),
                    false => {
                        let array = internal::memory(&input).view(view.layout.clone());
                        let stand_in = internal::tensor(array, input.device());
                        self.call(&[&[stand_in.into()], &arguments[..]].concat())?
                    }
                };
                Some(tensors(tried).iter().map(|own| layout_of(own).clone()).collect())
            }
        };
        let Some(layouts) = layouts else { return fresh(result, None) };

        let (is_list, rest) = (matches!(result, Value::List(_)), Arc::<[Value]>::from(arguments));
        let mut state = lock(&view.memory.state);
        // Another thread may have written since the input was read, and then cleared its cache.
        let is_current = lock(&view.cached).as_ref().is_some_and(|own| own.shares_memory(&input));
        let results = tensors(result).into_iter().zip(layouts).enumerate();
        let mut views = results.map(|(index, (value, layout))| {
            let step = Step { operation: self, rest: rest.clone(), index };
            let steps = Vec::from_iter(view.steps.iter().cloned().chain([step]));
            // A view from under `no_grad` is cut off from the history of a tracked tensor.
            let root = match is_grad_enabled() || !input.is_tracked() {
                true => view.root.clone(),
                false => Root::new(History::default(), steps.len()),
            };
            let own = view.derive(root, steps, layout);
            if is_current {
                *lock(&own.cached) = Some(value);
                enlist(&mut state.readers, Arc::downgrade(&own));
            }
            Outcome::Variable(Variable::of(own))
        });
        Ok(if is_list {
            Outcome::List(views.collect())
        } else {
            views.next().expect("there is one")
        })
    }
}

/// Gives each tensor of a result new memory: in the order of the first of the `operands` that has
/// its shape, and otherwise in row-major order.
fn fresh(result: Value, operands: Option<&[Option<&Variable>]>) -> Result<Outcome> {
    let variable = |value: Tensor| {
        let value = unborrowed(value)?;
        let mut layouts = operands.unwrap_or_default().iter().flatten().map(|own| own.layout());
        let layout = match layouts.find(|own| own.shape() == value.shape() && !own.is_broadcast()) {
            Some(like) if !like.is_contiguous() => like.dense_like(value.shape()),
            _ => Layout::contiguous(value.shape()),
        };
        Result::Ok(Variable::of(View::fresh(value, layout?, None)))
    };
    Ok(match result {
        Value::Tensor(tensor) => Outcome::Variable(variable(tensor)?),
        Value::Indexed(values, indices) => Outcome::Indexed(variable(values)?, variable(indices)?),
        Value::List(items) => {
            Outcome::List(items.into_iter().map(|own| fresh(own, operands)).collect::<Result<_>>()?)
        }
        other => Outcome::Plain(other),
    })
}
