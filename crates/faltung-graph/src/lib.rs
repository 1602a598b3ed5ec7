//! Runs, fine-tunes and saves ONNX models with faltung, and makes them from its modules by
//! [tracing](trace()).
//!
//! ```no_run
//! use faltung::Tensor;
//! use faltung_graph::Model;
//!
//! let model = Model::load("detector.onnx")?;
//! let outputs = model.run([("x", Tensor::randn([1, 3, 480, 640])?)])?;
//! println!("{:?}", outputs[0].shape());
//! # Ok::<(), faltung::Error>(())
//! ```
//!
//! A file is imported into a graph of a few operations, rewritten by passes, and compiled into a
//! list of steps. Each step calls tensor operations, so a model runs on any device and can be
//! differentiated. `docs/onnx.md` lists the operators and the limits.

#![forbid(unsafe_code)]

mod graph;
mod model;
mod onnx;
mod passes;
mod port;
mod program;
mod summary;
#[doc(hidden)]
pub mod torch;
mod trace;

pub use model::{Load, Model, Outputs};
pub use port::{Dim, Port};
pub use summary::{Metadata, Summary, inspect};
pub use trace::{Trace, trace, trace_with};
