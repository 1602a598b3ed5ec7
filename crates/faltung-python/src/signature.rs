//! An operation's signature in Python's syntax.

use faltung_bindings::{Operation, Place, Type, Value};

/// The signature for `inspect`.
pub fn plain(operation: &Operation, place: Place) -> String {
    parameters(operation, place, |_| String::new())
}

/// The signature for a stub.
pub fn annotated(operation: &Operation, place: Place) -> String {
    let parameters = parameters(operation, place, |takes| format!(": {}", annotation(takes)));
    format!("{parameters} -> {}", annotation(operation.returns))
}

fn parameters(operation: &Operation, place: Place, annotate: impl Fn(Type) -> String) -> String {
    let mut all = Vec::new();
    for parameter in operation.parameters {
        let star = if matches!(parameter.takes, Type::Variadic(_)) { "*" } else { "" };
        let default =
            parameter.default.map_or(String::new(), |default| format!("={}", literal(&default())));
        all.push(format!("{star}{}{}{default}", parameter.name, annotate(parameter.takes)));
    }
    if place == Place::Method {
        all[0] = "self".into();
    }
    format!("({})", all.join(", "))
}

/// The package has its own `bool` and `float`, so the built-in ones are qualified.
fn annotation(takes: Type) -> String {
    match takes {
        Type::None => "None".into(),
        Type::Bool => "builtins.bool".into(),
        Type::Int | Type::Count => "builtins.int".into(),
        Type::Float => "builtins.float".into(),
        Type::Text => "str".into(),
        Type::Tensor => "Tensor".into(),
        Type::Generator => "Generator".into(),
        Type::Indexed => "_Indexed".into(),
        Type::Any => "Any".into(),
        Type::DType => "_DType".into(),
        Type::List(&item) => format!("Sequence[{}]", annotation(item)),
        Type::Variadic(&item) => format!("{0} | Sequence[{0}]", annotation(item)),
        Type::Either(types) => {
            types.iter().map(|&one| annotation(one)).collect::<Vec<_>>().join(" | ")
        }
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::None => "None".into(),
        Value::Bool(true) => "True".into(),
        Value::Bool(false) => "False".into(),
        other => other.to_string(),
    }
}
