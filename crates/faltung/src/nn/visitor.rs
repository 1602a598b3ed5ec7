//! The traversal of a module's fields, with which all methods of [`Module`] are implemented.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};

use super::state::Cell;
use super::{Buffer, Mode, Module, Param};
use crate::Tensor;
use crate::ops::AllReduce;

/// Walks through a [`Module`], and keeps track of the dotted name.
pub struct Visitor<'a> {
    path: String,
    /// The other name under which a file may hold the field that is being visited.
    alias: Option<String>,
    is_optional: bool,
    found: &'a mut dyn FnMut(&str, Found<'_>),
}

/// What a traversal reports.
pub(super) enum Found<'a> {
    /// The start of a module of this type.
    Kind(&'a str),
    Tensor(Slot<&'a Cell<Tensor>>),
    Mode(&'a Cell<bool>),
    /// A batch norm's all-reduce, which is set if its statistics are synchronised over ranks.
    AllReduce(&'a Cell<Option<AllReduce>>),
}

/// A parameter or a buffer.
pub(super) struct Slot<C = Cell<Tensor>> {
    pub cell: C,
    pub is_param: bool,
    pub is_shard: bool,
    pub alias: Option<String>,
    /// Whether a file may lack it.
    pub is_optional: bool,
}

pub(super) fn walk(module: &(impl Module + ?Sized), mut found: impl FnMut(&str, Found<'_>)) {
    let found = &mut found;
    module.visit(&mut Visitor { path: String::new(), alias: None, is_optional: false, found });
}

/// Every parameter and buffer, under each of its names.
pub(super) fn slots(module: &(impl Module + ?Sized)) -> Vec<(String, Slot)> {
    let mut all = Vec::new();
    walk(module, |name, found| {
        if let Found::Tensor(Slot { cell, is_param, is_shard, alias, is_optional }) = found {
            all.push((
                name.to_owned(),
                Slot { cell: cell.clone(), is_param, is_shard, alias, is_optional },
            ));
        }
    });
    all
}

impl Visitor<'_> {
    /// Visits `module` under `name`. Call this to implement [`Module`] with names of your own.
    ///
    /// ```
    /// # use faltung::*;
    /// struct Scale(nn::Param);
    /// impl nn::Module for Scale {
    ///     fn visit(&self, visitor: &mut nn::Visitor) {
    ///         visitor.field("gamma", &self.0);
    ///     }
    /// }
    /// let scale = Scale(nn::Param::new(Tensor::ones([2])?)?);
    /// assert!(nn::Module::state_dict(&scale).contains_key("gamma"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn field(&mut self, name: impl Display, module: &(impl Module + ?Sized)) {
        let len = self.path.len();
        _ = write!(self.path, "{}{name}", if len == 0 { "" } else { "." });
        module.visit(self);
        self.path.truncate(len);
    }

    /// Says what a [summary](Module::summary) calls the module that is being visited.
    ///
    /// ```
    /// # use faltung::*;
    /// struct Nothing;
    /// impl nn::Module for Nothing {
    ///     fn visit(&self, visitor: &mut nn::Visitor) {
    ///         visitor.kind("Identity");
    ///     }
    /// }
    /// assert!(nn::Module::summary(&Nothing).starts_with("Identity"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn kind(&mut self, kind: &str) {
        (self.found)(&self.path, Found::Kind(kind));
    }

    /// A field that is saved under the first name, and loads from either.
    pub(super) fn field_with_alias(&mut self, [name, alias]: [&str; 2], module: &impl Module) {
        let dot = if self.path.is_empty() { "" } else { "." };
        self.alias = Some(format!("{}{dot}{alias}", self.path));
        self.field(name, module);
        self.alias = None;
    }

    /// A field that keeps its value if a file lacks it.
    pub(super) fn optional_field(&mut self, name: &str, module: &impl Module) {
        self.is_optional = true;
        self.field(name, module);
        self.is_optional = false;
    }

    pub(super) fn all_reduce(&mut self, cell: &Cell<Option<AllReduce>>) {
        (self.found)(&self.path, Found::AllReduce(cell));
    }

    fn tensor(&mut self, cell: &Cell<Tensor>, param: Option<&Param>) {
        let (is_param, is_shard) = (param.is_some(), param.is_some_and(|param| param.is_shard));
        let slot = Slot {
            cell,
            is_param,
            is_shard,
            alias: self.alias.take(),
            is_optional: self.is_optional,
        };
        (self.found)(&self.path, Found::Tensor(slot));
    }
}

/// Makes a struct a [`Module`](crate::nn::Module), with its parameters named after these fields.
///
/// | form | for |
/// |---|---|
/// | `module!(Net { conv, head })` | a struct whose fields are all listed |
/// | `module!(Net { conv, head, .. })` | one with other fields, which are neither trained nor saved |
/// | `module!(impl[M: Module, const N: usize] Stack<M, N> { layers })` | a generic struct |
///
/// A listed field may be any of these, nested to any depth:
///
/// | type of `field` | names in the `state_dict` |
/// |---|---|
/// | [`Param`](crate::nn::Param), [`Buffer`](crate::nn::Buffer) | `field` |
/// | [`Mode`](crate::nn::Mode) | none; [`train`](crate::nn::Module::train) and [`eval`](crate::nn::Module::eval) set it |
/// | another module | `field.weight` and so on |
/// | `Option<M>`, `Box<M>`, `Box<dyn Layer>`, `&M` | those of what it holds, and none for `None` |
/// | `Vec<M>`, `[M; N]`, `Box<[M]>`, a pair `(A, B)` | `field.0.weight`, `field.1.weight` and so on |
/// | `BTreeMap<K, M>`, with a key that has `Display` | `field.KEY.weight` |
///
/// A field such as `r#in` is named without its `r#`. For a tuple struct, an enum, or names that differ
/// from the fields', implement `Module` with [`Visitor::field`](crate::nn::Visitor::field).
///
/// ```
/// # use faltung::*;
/// use nn::Module;
/// struct Stack {
///     layers: Vec<nn::Linear>,
///     scale: f64,
/// }
/// module!(Stack { layers, .. });
///
/// let stack = Stack { layers: vec![nn::Linear::new(2, 2)?], scale: 0.5 };
/// assert!(stack.state_dict().contains_key("layers.0.weight"));
/// # Ok::<(), Error>(())
/// ```
///
/// Without the `..`, a forgotten layer does not compile, with a message about "inaccessible fields":
///
/// ```compile_fail
/// struct Pair {
///     first: faltung::nn::Linear,
///     second: faltung::nn::Linear,
/// }
/// faltung::module!(Pair { first });
/// ```
#[macro_export]
macro_rules! module {
    (@impl[$($generics:tt)*] $type:ty { $($field:ident)* } $($rest:tt)?) => {
        impl<$($generics)*> $crate::nn::Module for $type {
            fn visit(&self, visitor: &mut $crate::nn::Visitor<'_>) {
                let Self { $($field: _,)* $($rest)? } = self;
                visitor.kind(stringify!($type));
                $(visitor.field(stringify!($field).trim_start_matches("r#"), &self.$field);)*
            }
        }
    };
    (impl $generics:tt $type:ty { $($field:ident),* $(,)? }) => {
        $crate::module!(@impl $generics $type { $($field)* });
    };
    (impl $generics:tt $type:ty { $($field:ident,)* .. }) => {
        $crate::module!(@impl $generics $type { $($field)* } ..);
    };
    ($type:ty { $($fields:tt)* }) => {
        $crate::module!(impl[] $type { $($fields)* });
    };
}

impl Module for Param {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.tensor(&self.cell, Some(self));
    }
}

impl Module for Buffer {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.tensor(&self.0, None);
    }
}

impl Module for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (visitor.found)(&visitor.path, Found::Mode(&self.0));
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        if let Some(module) = self {
            module.visit(visitor);
        }
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().enumerate().for_each(|(index, module)| visitor.field(index, module));
    }
}

impl<K: Display, M: Module> Module for BTreeMap<K, M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|(name, module)| visitor.field(name, module));
    }
}

impl<A: Module, B: Module> Module for (A, B) {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.field(0, &self.0);
        visitor.field(1, &self.1);
    }
}

macro_rules! transparent {
    ($([$($generics:tt)*] $type:ty => $inner:ty;)*) => {$(
        impl<$($generics)*> Module for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                <$inner>::visit(self, visitor);
            }
        }
    )*};
}

transparent! {
    [M: Module] Vec<M> => [M];
    [M: Module, const N: usize] [M; N] => [M];
    [M: Module + ?Sized] Box<M> => M;
    [M: Module + ?Sized] &M => M;
}
