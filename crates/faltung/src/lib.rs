//! Tensors with automatic differentiation, PyTorch's semantics and fast CPU convolutions.
//!
//! ```
//! use faltung::{Conv, Pool, Tensor, keep};
//!
//! let x = Tensor::randn([8, 3, 32, 32])?;
//! let w = Tensor::randn([16, 3, 3, 3])?.requires_grad()?;
//! let y = x.conv2d(&w, None, Conv::new().stride(2).padding(1))?;
//! let y = y.relu()?.max_pool2d(Pool::new(3).stride(2).ceil_mode(true))?;
//! let centred = &y - y.mean(keep([2, 3]))?;
//! let grads = centred.square()?.mean(..)?.backward()?;
//! assert_eq!(grads.get(&w)?.shape(), [16, 3, 3, 3]);
//! # Ok::<(), faltung::Error>(())
//! ```
//!
//! Operations have PyTorch's names, argument order and results. Three things differ:
//!
//! - **Nothing writes through a view.** A [`Tensor`] is a value. Methods that end in `_` change the
//!   one tensor that they are called on, and reuse its memory only if no other can see that.
//! - **Gradients are returned**, as [`Grads`], and not stored in the tensors.
//! - **Memory order is automatic.** A convolution returns its channels innermost, and later
//!   operations keep that order. Shapes are always `[batch, channel, ..]`.
//!
//! Whatever can fail returns a [`Result`]. Only the operators `+ - * /` panic, as integer division
//! does; [`add`](Tensor::add), [`sub`](Tensor::sub), [`mul`](Tensor::mul) and
//! [`div`](Tensor::div) do not.

#![forbid(unsafe_code)]

mod arguments;
pub mod autograd;
mod context;
pub mod data;
mod device;
mod generator;
mod headroom;
#[cfg(feature = "image")]
pub mod image;
#[doc(hidden)]
pub mod internal;
pub mod io;
mod names;
pub mod nn;
mod ops;
pub mod optim;
mod profile;
mod ranks;
mod task;
mod tensor;
mod trace;

pub use arguments::{Dims, Integer, PerAxis, Sizes, Slice, keep, step};
pub use autograd::Grads;
pub use context::{
    empty_cache, is_grad_enabled, manual_seed, no_grad, num_threads, set_direct_conv,
    set_grad_enabled, set_num_threads, with_direct_conv, with_generator, with_threads,
};
pub use device::Device;
pub use faltung_core::{DType, Element, Error, ErrorKind, Result, bf16, catch_warnings, f16};
pub use generator::Generator;
pub use ops::{
    Activation, Attention, Combine, Conv, Create, GridPadding, GridSample, Interpolation, Lookup,
    Loss, Norm, PadMode, Pool, Reduction, Resize, RoiAlign, Stft,
};
pub use profile::{Profile, Profiler};
pub use task::{Task, spawn};
pub use tensor::{Data, Tensor};
