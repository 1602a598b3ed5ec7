//! Arguments and results whose types are known only at run time.

use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex};

use faltung::{DType, Generator, Tensor};

/// An argument or a result.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each variant is named after what it holds")]
pub enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    Tensor(Tensor),
    DType(DType),
    Generator(Arc<Mutex<Generator>>),
    List(Vec<Value>),
    /// Values, and the indices that they came from.
    Indexed(Tensor, Tensor),
    /// A result, and new values for the arguments of these names.
    Updated(Tensor, Vec<(&'static str, Tensor)>),
}

/// The values that a parameter takes or an operation returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Only [`Value::None`].
    None,
    /// A truth value.
    Bool,
    /// An integer.
    Int,
    /// An integer that is not negative.
    Count,
    /// Any number.
    Float,
    /// A string.
    Text,
    /// A tensor.
    Tensor,
    /// A dtype.
    DType,
    /// A generator of random numbers.
    Generator,
    /// Values with their indices.
    Indexed,
    /// A result whose type depends on the arguments.
    Any,
    /// Any number of one type.
    List(&'static Type),
    /// A list that may also be given as all the remaining arguments.
    Variadic(&'static Type),
    /// One of several.
    Either(&'static [Type]),
}

impl Type {
    /// Whether a value of this type may be a tensor, or hold one.
    pub fn has_tensors(self) -> bool {
        match self {
            Type::List(item) | Type::Variadic(item) => item.has_tensors(),
            Type::Either(types) => types.iter().any(|own| own.has_tensors()),
            own => own == Type::Tensor,
        }
    }
}

impl Value {
    /// Replaces each untracked tensor without dimensions by its number, as PyTorch takes those too.
    pub fn unwrap_scalars(&mut self) {
        match self {
            Value::List(items) => items.iter_mut().for_each(Value::unwrap_scalars),
            Value::Tensor(own) if own.rank() == 0 && !own.is_tracked() => {
                let number = match own.dtype().is_float() {
                    true => own.item().map(Value::Float),
                    false => own.item().map(Value::Int),
                };
                number.into_iter().for_each(|number| *self = number);
            }
            _ => {}
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::None => write!(f, "nothing"),
            Type::Bool => write!(f, "a bool"),
            Type::Int => write!(f, "an integer"),
            Type::Count => write!(f, "an integer that is not negative"),
            Type::Float => write!(f, "a number"),
            Type::Text => write!(f, "a string"),
            Type::Tensor => write!(f, "a tensor"),
            Type::DType => write!(f, "a dtype"),
            Type::Generator => write!(f, "a generator"),
            Type::Indexed => write!(f, "values and indices"),
            Type::Any => write!(f, "anything"),
            Type::List(item) | Type::Variadic(item) => write!(f, "a list in which each is {item}"),
            Type::Either(types) => {
                write!(f, "{}", types.iter().map(Type::to_string).collect::<Vec<_>>().join(", or "))
            }
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::None => write!(f, "nothing"),
            Value::Bool(value) => write!(f, "{value}"),
            Value::Int(value) => write!(f, "{value}"),
            Value::Float(value) => write!(f, "{value:?}"),
            Value::Text(text) => write!(f, "{text:?}"),
            Value::Tensor(tensor) => write!(f, "a tensor of the shape {:?}", tensor.shape()),
            Value::DType(dtype) => write!(f, "{dtype}"),
            Value::Generator(_) => write!(f, "a generator"),
            Value::Indexed(..) | Value::Updated(..) => write!(f, "a result"),
            Value::List(items) => {
                write!(f, "[{}]", items.iter().map(Value::to_string).collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// A Rust type that a parameter can have.
pub(crate) trait Argument<'a>: Sized {
    const TYPE: Type;

    fn read(value: &'a Value) -> Option<Self>;
}

/// A tensor, or a plain number.
pub(crate) struct Operand(pub Tensor);

/// A list, or a single item that stands for one.
pub(crate) struct Many<T>(pub Vec<T>);

/// A list that may also be given as all the remaining arguments.
pub(crate) struct Variadic<T>(pub Vec<T>);

/// The type of a `generator` parameter. It holds nothing, since `Operation::call` installs the
/// generator before the body runs.
pub(crate) struct Random;

/// A result, and new values for the arguments of these names.
pub(crate) struct Updated(pub Tensor, pub Vec<(&'static str, Tensor)>);

/// A parameter that takes two types.
pub(crate) enum Either<A, B> {
    Left(A),
    Right(B),
}

macro_rules! arguments {
    ($($([$($generic:ident),*])? $type:ty: $kind:expr, $($pattern:pat => $result:expr),+;)*) => {$(
        impl<'a, $($($generic: Argument<'a>),*)?> Argument<'a> for $type {
            const TYPE: Type = $kind;

            fn read(value: &'a Value) -> Option<Self> {
                #[allow(unreachable_patterns, reason = "some types have a pattern for every value")]
                match value {
                    $($pattern => Some($result),)+
                    _ => None,
                }
            }
        }
    )*};
}

arguments! {
    bool: Type::Bool, &Value::Bool(value) => value;
    i64: Type::Int, &Value::Int(value) => value;
    isize: Type::Int, &Value::Int(value) => value.try_into().ok()?;
    usize: Type::Count, &Value::Int(value) => value.try_into().ok()?;
    f64: Type::Float, &Value::Float(value) => value, &Value::Int(value) => value as f64,
        &Value::Bool(value) => value.into();
    Random: Type::Either(&[Type::Generator, Type::None]), Value::Generator(_) | Value::None
        => Random;
    DType: Type::DType, &Value::DType(dtype) => dtype;
    &'a str: Type::Text, Value::Text(text) => text;
    &'a Tensor: Type::Tensor, Value::Tensor(tensor) => tensor;
    Operand: Type::Either(&[Type::Tensor, Type::Float]),
        Value::Tensor(tensor) => Operand(tensor.clone()),
        &Value::Bool(value) => Operand(value.into()),
        &Value::Int(value) => Operand(value.into()),
        &Value::Float(value) => Operand(value.into());
}

macro_rules! generic_arguments {
    ($(<$($generic:ident),*> $type:ty: $kind:expr, |$value:ident| $read:expr;)*) => {$(
        impl<'a, $($generic: Argument<'a>),*> Argument<'a> for $type {
            const TYPE: Type = $kind;

            fn read($value: &'a Value) -> Option<Self> {
                $read
            }
        }
    )*};
}

generic_arguments! {
    <T> Option<T>: Type::Either(&[T::TYPE, Type::None]), |value| match value {
        Value::None => Some(None),
        _ => T::read(value).map(Some),
    };
    <T> Vec<T>: Type::List(&T::TYPE), |value| match value {
        Value::List(items) => items.iter().map(T::read).collect(),
        _ => None,
    };
    <T> Many<T>: Type::Either(&[T::TYPE, Type::List(&T::TYPE)]), |value| {
        T::read(value).map(|item| vec![item]).or_else(|| Vec::read(value)).map(Many)
    };
    <T> Variadic<T>: Type::Variadic(&T::TYPE),
        |value| Many::read(value).map(|Many(items)| Variadic(items));
    <A, B> Either<A, B>: Type::Either(&[A::TYPE, B::TYPE]), |value| {
        A::read(value).map(Either::Left).or_else(|| B::read(value).map(Either::Right))
    };
}

impl From<Operand> for Tensor {
    fn from(operand: Operand) -> Tensor {
        operand.0
    }
}

/// A Rust type that an operation can return.
pub(crate) trait Returned: Into<Value> {
    const TYPE: Type;
}

impl Returned for Value {
    const TYPE: Type = Type::Any;
}

macro_rules! returned {
    ($($type:ty: $kind:expr, $convert:expr;)*) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Value {
                $convert(value)
            }
        }

        impl Returned for $type {
            const TYPE: Type = $kind;
        }
    )*};
}

returned! {
    bool: Type::Bool, Value::Bool;
    i64: Type::Int, Value::Int;
    f64: Type::Float, Value::Float;
    &str: Type::Text, |text: &str| Value::Text(text.into());
    String: Type::Text, Value::Text;
    Tensor: Type::Tensor, Value::Tensor;
    Vec<Tensor>: Type::List(&Type::Tensor), list;
    (Tensor, Tensor): Type::Indexed, |(values, indices)| Value::Indexed(values, indices);
    Updated: Type::Tensor, |Updated(result, changes)| Value::Updated(result, changes);
    Vec<String>: Type::List(&Type::Text), list;
    Option<Infallible>: Type::None, |_| Value::None;
}

fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
    Value::List(items.into_iter().map(T::into).collect())
}
