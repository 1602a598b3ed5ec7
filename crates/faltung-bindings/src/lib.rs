//! faltung's operations as a table, with PyTorch's names, keywords and defaults.
//!
//! A package for another language converts its arguments to [`Value`]s and its results back. It
//! gets every function, method, docstring and type declaration from [`operations`]. Its tensor
//! class wraps a [`Variable`].

mod operation;
mod optimizer;
mod table;
mod value;
mod variable;

pub use faltung::internal::Update;
pub use operation::{Operation, Parameter, Place};
pub use optimizer::OptimizerConfig;
pub use table::operations;
pub use value::{Type, Value};
pub use variable::{Observer, Outcome, Variable};
