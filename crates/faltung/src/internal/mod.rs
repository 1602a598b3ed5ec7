//! For faltung's own crates, which are released together with this one. It may change at any time.

mod ranks;
mod variables;

use faltung_core::{Array, SparseRows};
pub use faltung_core::{text, warn};
pub use ranks::*;
pub use variables::*;

pub use crate::context::{
    is_direct_conv, is_replaying, replace_direct_conv, with_grad_enabled, with_pool,
};
pub use crate::io::elements::widen_integers;
pub use crate::io::json::read as read_json;
pub use crate::io::shards::WEIGHT_FILES;
pub use crate::names::{first_names, name_text};
pub use crate::ops::{FusedConv, FusedInput, is_broadcast_to};
pub use crate::optim::update::Update;
use crate::{Device, Result, Tensor};

pub use faltung_cpu::fork;

pub mod headroom {
    pub use crate::headroom::{check_room, exhausted, spend, zeroed_vec};
}

pub mod trace {
    pub use crate::trace::{
        Node, Op, Operand, Statistics, Tape, check_readable, identity, is_traced, positions,
    };
}

pub fn array(tensor: &Tensor) -> &Array {
    tensor.array()
}

/// [`array`] for code that reads no elements, which a trace therefore allows.
pub fn memory(tensor: &Tensor) -> &Array {
    tensor.memory()
}

pub fn tensor(array: Array, device: Device) -> Tensor {
    Tensor::from_array(array, device)
}

/// [`Tensor::to_bytes`] into memory that is already there.
pub fn download(tensor: &Tensor, bytes: &mut [u8]) -> Result<()> {
    tensor.detach().to_device(Device::cpu())?.download(bytes)
}

/// The tensor itself if its memory is not shared, and otherwise a copy.
pub fn owned(mut tensor: Tensor) -> Result<Tensor> {
    if tensor.array_mut().is_some() { Ok(tensor) } else { tensor.deep_clone() }
}

/// Whether both are the same elements of the same memory.
pub fn is_same_view(a: &Tensor, b: &Tensor) -> bool {
    a.shares_memory(b) && a.layout() == b.layout()
}

/// Whether another tensor has this one's memory.
pub fn is_shared(tensor: &Tensor) -> bool {
    tensor.is_shared()
}

/// A tensor with the shape and the place in the autograd graph of `tensor`, which does not keep its
/// elements alive.
pub fn without_data(tensor: &Tensor) -> Result<Tensor> {
    let zero = Tensor::zeros_with([], crate::Create::like(tensor))?;
    Ok(zero.expand(tensor.shape())?.with_edge(tensor.edge().cloned()))
}

/// The product of `matrix` and each line of floats along `dim`.
pub fn resample(tensor: &Tensor, dim: isize, matrix: SparseRows) -> Result<Tensor> {
    tensor.resample(dim, matrix)
}

/// [`Tensor::prelu`] with slopes that broadcast.
pub fn prelu(tensor: &Tensor, slopes: &Tensor) -> Result<Tensor> {
    tensor.with_slopes(slopes)
}

/// Has a profiler count what happens, until the result is dropped, as one operation.
#[inline]
pub fn profile(operation: &'static str, node: &str) -> impl Sized + use<> {
    crate::profile::step(operation, node)
}

/// Writes any file atomically.
pub fn save_bytes(bytes: &[u8], path: impl AsRef<std::path::Path>) -> Result<()> {
    crate::io::save_bytes(bytes, path)
}
