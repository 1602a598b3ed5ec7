//! A call of one of the table's operations.

use std::rc::Rc;

use faltung::{DType, Result};
use faltung_bindings::{Operation, Outcome, Parameter, Type, Value};
use faltung_core::{bail, ensure};
use serde_json::{Map, Value as Json, json};

use crate::slots::Slot;
use crate::table::{camel_case, dtype_named};

pub fn call(
    operation: &'static Operation,
    given: Vec<Json>,
    options: Map<String, Json>,
) -> Result<Json> {
    let during = |error: faltung::Error| error.during(operation.name);
    let given = bind(operation.parameters, given, options).map_err(during)?;
    let are_integers = has_integer_operands(operation, &given);
    let read = |(parameter, json): (&Parameter, &Option<Json>)| match (json, parameter.default) {
        (Some(Json::Number(number)), _) if !are_integers && is_operand(parameter.takes) => {
            Ok(number.as_f64().map_or(Value::None, Value::Float))
        }
        (Some(json), _) => value(json, parameter.takes),
        (None, Some(default)) => Ok(default()),
        (None, None) => bail!(Argument, "{} is missing", camel_case(parameter.name)),
    };
    let arguments = operation.parameters.iter().zip(&given).map(read);
    let arguments = arguments.collect::<Result<Vec<_>>>().map_err(during)?;
    let slots = Vec::from_iter(given.iter().map(|json| json.as_ref().and_then(slot)));
    let variables = Vec::from_iter(slots.iter().map(|slot| Some(&slot.as_ref()?.variable)));
    let is_in_place = operation.is_in_place(&arguments);
    Ok(match (operation.apply(arguments, &variables)?, slots.first()) {
        (Outcome::First, _) if is_in_place => json!({ "argument": 0 }),
        (Outcome::First, Some(Some(first))) => first.clone().new_handle(),
        (outcome, _) => reply(outcome),
    })
}

/// Whether whole numbers count as integer operands. JavaScript cannot tell `2` from `2.0`, so they
/// count as floats, which keeps arithmetic on `u8` pixels from wrapping. The exceptions are
/// `arange`, in-place operations, and calls with an `i32` or `i64` tensor.
fn has_integer_operands(operation: &Operation, given: &[Option<Json>]) -> bool {
    let mut dtypes = given
        .iter()
        .flatten()
        .filter_map(slot)
        .flat_map(|slot| slot.tensor())
        .map(|own| own.dtype());
    operation.name == "arange"
        || operation.name.ends_with('_')
        || dtypes.any(|dtype| matches!(dtype, DType::I32 | DType::I64))
}

fn is_operand(takes: Type) -> bool {
    matches!(takes, Type::Either(all) if all == [Type::Tensor, Type::Float] || is_operand(all[0]))
}

/// What was given for each parameter, by position or by name.
fn bind(
    parameters: &[Parameter],
    given: Vec<Json>,
    mut options: Map<String, Json>,
) -> Result<Vec<Option<Json>>> {
    let (count, mut given, mut bound) = (given.len(), given.into_iter(), Vec::new());
    for parameter in parameters {
        let name = camel_case(parameter.name);
        let by_name = options.remove(&name);
        let by_position = match parameter.takes {
            Type::Variadic(_) if given.len() != 1 && by_name.is_none() => {
                Some(Json::from_iter(&mut given))
            }
            _ => given.next().filter(|json| json.get("absent").is_none()),
        };
        ensure!(by_name.is_none() || by_position.is_none(), Argument, "{name} is given twice");
        bound.push(by_position.or(by_name));
    }
    let most = parameters.len();
    ensure!(given.len() == 0, Argument, "it takes at most {most} arguments, not {count}");
    if let Some(unknown) = options.keys().next() {
        let known = Vec::from_iter(parameters.iter().map(|own| camel_case(own.name))).join(", ");
        bail!(Argument, "it has no option {unknown}, only {known}");
    }
    Ok(bound)
}

fn slot(json: &Json) -> Option<Rc<Slot>> {
    Some(Slot::at(json.get("tensor")?.as_u64()? as usize))
}

fn value(json: &Json, takes: Type) -> Result<Value> {
    fn takes_dtype(takes: &Type) -> bool {
        *takes == Type::DType || matches!(takes, Type::Either(all) if all.iter().any(takes_dtype))
    }
    Ok(match json {
        Json::Null => Value::None,
        &Json::Bool(value) => Value::Bool(value),
        // Go through `f64`: JavaScript prints the shortest digits that identify a double, and above
        // 2⁵³ those differ from its exact integer value.
        Json::Number(number) => match number.as_f64().unwrap_or(f64::NAN) {
            whole if number.is_i64() => Value::Int(whole as i64),
            other => Value::Float(other),
        },
        Json::String(text) => match dtype_named(text) {
            Ok(dtype) if takes_dtype(&takes) => Value::DType(dtype),
            _ => Value::Text(text.clone()),
        },
        Json::Array(items) => {
            Value::List(items.iter().map(|item| value(item, takes)).collect::<Result<_>>()?)
        }
        // Numbers that JSON cannot carry, such as NaN and the infinities, arrive as
        // `{"number": text}`.
        Json::Object(_) => match (slot(json), json["number"].as_str()) {
            (Some(slot), _) => Value::Tensor(slot.tensor()?),
            (None, Some(text)) => {
                text.parse().map_or(Value::Float(text.parse().unwrap_or(f64::NAN)), Value::Int)
            }
            (None, None) => Value::None,
        },
    })
}

fn reply(outcome: Outcome) -> Json {
    let handle = |variable| Slot::of(variable).new_handle();
    match outcome {
        Outcome::Variable(variable) => handle(variable),
        Outcome::Indexed(values, indices) => {
            json!({ "values": handle(values), "indices": handle(indices) })
        }
        Outcome::List(items) => items.into_iter().map(reply).collect(),
        Outcome::Plain(Value::Text(text)) => text.into(),
        _ => Json::Null,
    }
}
