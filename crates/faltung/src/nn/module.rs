use std::collections::{BTreeMap, HashSet};
use std::fmt::{Display, Write};

use faltung_core::{Result, ensure};

use super::Param;
use crate::Tensor;
use crate::ops::named;

/// Tensors by their dotted names, such as `blocks.3.conv.weight`.
pub type StateDict = BTreeMap<String, Tensor>;

/// Something that holds parameters. Implement it with [`module!`](crate::module).
pub trait Module {
    /// Shows `visitor` each field that is a module. All other methods are written on this one.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// The parameters with their dotted names, in the order of the fields. One that is shared comes
    /// once, under its first name.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let layers = vec![nn::Linear::new(2, 3)?];
    /// assert_eq!(layers.named_parameters()[1].0, "0.bias");
    /// # Ok::<(), Error>(())
    /// ```
    fn named_parameters(&self) -> Vec<(String, Param)> {
        let (mut all, mut seen) = (entries(self), HashSet::new());
        all.retain(|(_, param)| seen.insert(param.address()));
        all
    }

    /// The parameters, each once.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// assert_eq!(nn::Linear::new(2, 3)?.parameters().len(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    fn parameters(&self) -> Vec<Param> {
        self.named_parameters().into_iter().map(|(_, param)| param).collect()
    }

    /// The current values under PyTorch's names, untracked. Later training does not change them.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// assert_eq!(nn::Linear::new(2, 3)?.state_dict()["weight"].shape(), [3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    fn state_dict(&self) -> StateDict {
        entries(self).into_iter().map(|(name, param)| (name, param.get().detach())).collect()
    }

    /// Takes all values from `state`. If a tensor is missing, extra or of another shape, the error
    /// names each such one, and nothing changes.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let (layer, other) = (nn::Linear::new(2, 3)?, nn::Linear::new(2, 3)?);
    /// layer.load_state_dict(&other.state_dict())?;
    /// assert_eq!(layer.weight.get(), other.weight.get());
    /// # Ok::<(), Error>(())
    /// ```
    fn load_state_dict(&self, state: &StateDict) -> Result<()> {
        named("load_state_dict", || {
            let entries = entries(self);
            let names: HashSet<&String> = entries.iter().map(|(name, _)| name).collect();
            let misfit = |(name, param): &(String, Param)| match (state.get(name), param.get()) {
                (None, _) => Some(format!("{name} is missing")),
                (Some(new), own) if new.shape() == own.shape() => None,
                (Some(new), own) => {
                    Some(format!("{name} has the shape {:?}, not {:?}", new.shape(), own.shape()))
                }
            };
            let extra = state
                .keys()
                .filter(|name| !names.contains(name))
                .map(|name| format!("{name} is not in the module"));
            let faults: Vec<String> = entries.iter().filter_map(misfit).chain(extra).collect();
            ensure!(faults.is_empty(), Shape, "{}", faults.join("; "));
            entries.iter().try_for_each(|(name, param)| param.set(&state[name]))
        })
    }
}

/// Every parameter under each of its names.
fn entries(module: &(impl Module + ?Sized)) -> Vec<(String, Param)> {
    let mut all = Vec::new();
    let found = &mut |name: &str, param: &Param| all.push((name.to_owned(), param.clone()));
    module.visit(&mut Visitor { path: String::new(), found });
    all
}

/// Walks through a [`Module`], and keeps track of the dotted name.
pub struct Visitor<'a> {
    path: String,
    found: &'a mut dyn FnMut(&str, &Param),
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
    /// assert!(
    ///     nn::Module::state_dict(&Scale(nn::Param::new(Tensor::ones([2])?)?))
    ///         .contains_key("gamma")
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn field(&mut self, name: impl Display, module: &(impl Module + ?Sized)) {
        let len = self.path.len();
        _ = write!(self.path, "{}{name}", if len == 0 { "" } else { "." });
        module.visit(self);
        self.path.truncate(len);
    }
}

/// Makes a struct a [`Module`](crate::nn::Module), with its parameters named after these fields.
///
/// A field may be a [`Param`](crate::nn::Param), another module, or an `Option`, `Box`, `Vec`,
/// array or pair of those. Fields that are not listed are neither trained nor saved.
///
/// ```
/// # use faltung::*;
/// use nn::Module;
/// struct Stack {
///     layers: Vec<nn::Linear>,
///     scale: f64,
/// }
/// module!(Stack { layers });
///
/// let stack = Stack { layers: vec![nn::Linear::new(2, 2)?], scale: 0.5 };
/// assert!(stack.state_dict().contains_key("layers.0.weight"));
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! module {
    ($type:ty { $($field:ident),* $(,)? }) => {
        impl $crate::nn::Module for $type {
            fn visit(&self, _visitor: &mut $crate::nn::Visitor<'_>) {
                $(_visitor.field(stringify!($field).trim_start_matches("r#"), &self.$field);)*
            }
        }
    };
}

impl Module for Param {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        (visitor.found)(&visitor.path, self);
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
