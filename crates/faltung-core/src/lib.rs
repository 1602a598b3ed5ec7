//! What the `faltung` crate and its devices share.
//!
//! Programs use `faltung`, which re-exports what they need. This crate is for those who implement
//! a [`Backend`].

#![forbid(unsafe_code)]

mod array;
mod backend;
#[doc(hidden)]
pub mod budget;
mod dtype;
mod error;
mod geometry;
mod kernel;
mod layout;
mod sparse;
#[doc(hidden)]
pub mod text;
mod warning;

pub use array::{Array, Buffer};
pub use backend::Backend;
pub use dtype::{DType, Element};
pub use error::{Error, ErrorKind, Result};
pub use geometry::{Axis, ConvGeometry, Pass};
pub use half::{bf16, f16};
pub use kernel::{Border, ConvCall, Descent, Fused, Line, Map, Reduce};
pub use layout::{Layout, PerDim, broadcast_shapes};
pub use sparse::SparseRows;
pub use warning::{catch_warnings, warn};
