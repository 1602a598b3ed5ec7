#![allow(missing_docs, reason = "each case is a test, and is named after what it covers")]

mod composed;
mod operations;
mod sizes;
mod values;

pub use composed::*;
use faltung::{Data, Result, Tensor};
pub use operations::*;
pub use sizes::*;
pub use values::*;

/// Data on the device of `other`.
fn beside(other: &Tensor, data: impl Data) -> Result<Tensor> {
    Tensor::new(data)?.to_device(other.device())
}
