//! One row of the table, and the macro that writes rows.

use std::sync::PoisonError;

use faltung::{Error, ErrorKind, Result, Tensor};

use crate::value::{Argument, Type, Value};

/// A namespace in which a package exposes an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// At the top of the package.
    Top,
    /// On tensors, with the tensor as its first argument.
    Method,
    /// In `nn.functional`.
    Functional,
    /// In `nn.grad`.
    Grad,
    /// In `fft`.
    Fft,
}

/// A parameter of an operation.
pub struct Parameter {
    /// Its keyword.
    pub name: &'static str,
    /// The type that it accepts.
    pub takes: Type,
    /// Its default value, if it is optional.
    pub default: Option<fn() -> Value>,
}

/// An operation that other languages can call.
pub struct Operation {
    /// PyTorch's name for it.
    pub name: &'static str,
    /// Its docstring. Each line starts with a space.
    pub doc: &'static str,
    /// The namespaces that expose it.
    pub places: &'static [Place],
    /// Its parameters. An operation in place has its target first.
    pub parameters: &'static [Parameter],
    /// What it returns.
    pub returns: Type,
    pub(crate) body: Body,
}

pub(crate) enum Body {
    Function(Kind, fn(&[Value]) -> Result<Value>),
    InPlace(fn(&mut Tensor, &[Value]) -> Result<()>),
    /// It starts or stops tracking its first argument, as its second says.
    Track,
}

/// How PyTorch's result lies in memory, and whether that is the first argument's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// New and row-major.
    Function,
    /// New, in the order of the first tensor of its shape.
    Pointwise,
    /// The argument itself if there is nothing to do, and otherwise as `Pointwise`.
    Convert,
    /// Always a view.
    View,
    /// A view if the strides allow it.
    Reshape,
    /// The argument itself if that is row-major.
    Contiguous,
    /// A view with an autograd history of its own.
    Detach,
}

impl Operation {
    /// Whether the call replaces its first argument: always for a name that ends in `_`, and else
    /// when it has the argument `inplace`.
    pub fn is_in_place(&self, arguments: &[Value]) -> bool {
        let asked = |(parameter, value): (&Parameter, _)| {
            matches!(value, &Value::Bool(true)) && parameter.name == "inplace"
        };
        !matches!(self.body, Body::Function(..)) || self.parameters.iter().zip(arguments).any(asked)
    }

    /// Calls an operation that is not in place, with a value for each parameter.
    pub fn call(&self, arguments: &[Value]) -> Result<Value> {
        // Check for free memory here too. Some operations, such as `detach`, cannot fail in Rust
        // and so never check, yet their results take memory.
        faltung::internal::headroom::spend(0).map_err(|error| error.during(self.name))?;
        match self.body {
            Body::Function(_, body) => {
                match arguments.iter().find(|value| matches!(value, Value::Generator(_))) {
                    Some(Value::Generator(generator)) => faltung::with_generator(
                        &mut generator.lock().unwrap_or_else(PoisonError::into_inner),
                        || body(arguments),
                    ),
                    _ => body(arguments),
                }
            }
            _ => Err(Error::new(ErrorKind::Argument, "it needs a tensor to change")),
        }
        .map_err(|error| error.during(self.name))
    }

    /// Calls an operation in place on `target`, with a value for each further parameter.
    pub fn call_in_place(&self, target: &mut Tensor, rest: &[Value]) -> Result<()> {
        if let Body::InPlace(body) = self.body {
            return body(target, rest).map_err(|error| error.during(self.name));
        }
        // A twin that works in place takes the same arguments, less `inplace`.
        let is_twin = |own: &&Operation| own.name.strip_suffix('_') == Some(self.name);
        if let Some(twin) = crate::table::activation::OPERATIONS.iter().find(is_twin) {
            return twin.call_in_place(target, rest);
        }
        let Value::Tensor(result) = self.call(&[&[target.clone().into()], rest].concat())? else {
            unreachable!("what takes `inplace` returns a tensor");
        };
        // Assigning the result would lose a leaf's identity, or under `no_grad` the target's
        // autograd edge. `copy_` keeps those, and refuses to change a leaf while gradients are
        // recorded.
        if target.leaf().is_some() || target.is_tracked() != result.is_tracked() {
            return target.copy_(result).map_err(|error| error.during(self.name));
        }
        *target = result;
        Ok(())
    }
}

/// The next argument, as the type of the parameter `name`.
pub(crate) fn next<'a, T: Argument<'a>>(
    arguments: &mut std::slice::Iter<'a, Value>,
    name: &str,
) -> Result<T> {
    let value = arguments.next().expect("each parameter has a value");
    T::read(value).ok_or_else(|| mismatch(name, T::TYPE, value))
}

#[cold]
fn mismatch(name: &str, takes: Type, value: &Value) -> Error {
    fn is_negative(value: &Value) -> bool {
        matches!(value, Value::Int(..0))
            || matches!(value, Value::List(items) if items.iter().any(is_negative))
    }
    let takes = takes.to_string();
    let out_of_range = is_negative(value) && takes.contains(&Type::Count.to_string());
    let kind = if out_of_range { ErrorKind::Argument } else { ErrorKind::DType };
    Error::new(kind, format!("{name} must be {takes}, but it is {value}"))
}

/// Defines `OPERATIONS` from blocks of rows. A block starts with its [`Kind`], `InPlace` or `Track`, and its
/// [`Place`]s. A row returns a tensor unless it says otherwise:
///
/// ```text
/// Function [Top, Method] {
///     /// What it does.
///     name(parameter: Type, other: Type = default) => expression;
/// }
/// ```
macro_rules! table {
    ($($kind:ident $places:tt {$(
        $(#[doc = $doc:literal])+
        $name:ident($($parameters:tt)*) $(-> $returns:ty)? => $body:expr;
    )*})*) => {
        pub(crate) static OPERATIONS: &[$crate::Operation] = &[$($($crate::Operation {
            name: table!(@name $name),
            doc: concat!($($doc, "\n"),+),
            places: table!(@places $places),
            parameters: table!(@parameters $($parameters)*),
            returns: <table!(@returns $($returns)?) as $crate::value::Returned>::TYPE,
            body: table!(@body $kind ($($parameters)*) table!(@returns $($returns)?), $body),
        },)*)*];
    };
    (@name r#where) => { "where" };
    (@name $name:ident) => { stringify!($name) };
    (@places [$($place:ident),*]) => { &[$($crate::Place::$place),*] };
    (@returns) => { faltung::Tensor };
    (@returns $type:ty) => { $type };
    (@default) => { None };
    (@default $default:expr) => { Some(|| $crate::Value::from($default)) };
    (@parameters $($name:ident: $type:ty $(= $default:expr)?),*) => {
        &[$($crate::Parameter {
            name: stringify!($name),
            takes: <$type as $crate::value::Argument>::TYPE,
            default: table!(@default $($default)?),
        }),*]
    };
    (@body Track $parameters:tt $returns:ty, $body:expr) => { $crate::operation::Body::Track };
    (@body InPlace ($target:ident: $_type:ty $(,
        $name:ident: $type:ty $(= $default:expr)?)*) $returns:ty, $body:expr) => {
        $crate::operation::Body::InPlace(|$target, arguments| {
            let _arguments = &mut arguments.iter();
            $(
                #[allow(unused_variables, reason = "some change nothing")]
                let $name: $type = $crate::operation::next(_arguments, stringify!($name))?;
            )*
            $body
        })
    };
    (@body $kind:ident ($($name:ident: $type:ty $(= $default:expr)?),*) $returns:ty, $body:expr)
        => {
        $crate::operation::Body::Function($crate::operation::Kind::$kind, |arguments| {
            let _arguments = &mut arguments.iter();
            $(
                #[allow(unused_variables,
                    reason = "some are read by the caller, or change nothing")]
                let $name: $type = $crate::operation::next(_arguments, stringify!($name))?;
            )*
            #[allow(clippy::redundant_closure_call, reason = "a row may return early")]
            let result: faltung::Result<$returns> = (|| $body)();
            result.map($crate::Value::from)
        })
    };
}
pub(crate) use table;
