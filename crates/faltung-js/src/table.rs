//! The table of operations under JavaScript's names, from which `js/build` writes the functions.

use faltung::{DType, Result};
use faltung_bindings::{Operation, Parameter, Type, operations};
use faltung_core::bail;
use serde_json::{Value as Json, json};

const DTYPES: [(&str, DType); 8] = [
    ("bool", DType::Bool),
    ("uint8", DType::U8),
    ("int32", DType::I32),
    ("int64", DType::I64),
    ("float16", DType::F16),
    ("bfloat16", DType::BF16),
    ("float32", DType::F32),
    ("float64", DType::F64),
];

pub fn dtype_named(name: &str) -> Result<DType> {
    match DTYPES.iter().find(|(own, _)| *own == name) {
        Some(&(_, dtype)) => Ok(dtype),
        None => bail!(DType, "there is no dtype {name:?}, only {:?}", DTYPES.map(|(name, _)| name)),
    }
}

pub fn dtype_name(dtype: DType) -> Option<&'static str> {
    DTYPES.iter().find(|(_, own)| *own == dtype).map(|&(name, _)| name)
}

/// An underscore at the end stays, as the mark of a change in place.
pub fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut joined = String::from(words.next().unwrap_or_default());
    for word in words {
        let (first, rest) = word.split_at_checked(1).unwrap_or(("_", ""));
        joined.extend([&first.to_uppercase(), rest]);
    }
    joined
}

pub fn describe() -> Json {
    let parameter = |own: &Parameter| {
        json!({
            "name": camel_case(own.name),
            "type": annotation(own.takes),
            "isOptional": own.default.is_some(),
            "isVariadic": matches!(own.takes, Type::Variadic(_)),
        })
    };
    let row = |operation: &Operation| {
        json!({
            "name": camel_case(operation.name),
            "doc": operation.doc,
            "places": Json::from_iter(operation.places.iter().map(|place| format!("{place:?}"))),
            "parameters": Json::from_iter(operation.parameters.iter().map(parameter)),
            "returns": annotation(operation.returns),
        })
    };
    operations().map(row).collect()
}

fn annotation(takes: Type) -> String {
    match takes {
        Type::None => "null".into(),
        Type::Bool => "boolean".into(),
        Type::Int | Type::Count => "number".into(),
        Type::Float => "Scalar".into(),
        Type::Text => "string".into(),
        Type::Tensor => "Tensor".into(),
        Type::DType => "DType".into(),
        Type::Generator => "never".into(),
        Type::Indexed => "Indexed".into(),
        Type::Any => "any".into(),
        Type::List(&item) => format!("readonly ({})[]", annotation(item)),
        Type::Variadic(&item) => annotation(item),
        Type::Either(all) => Vec::from_iter(all.iter().map(|&one| annotation(one))).join(" | "),
    }
}
