//! Layers, and the parameters that they hold.
//!
//! A network is a struct of layers, made a [`Module`] by [`module!`](crate::module):
//!
//! ```
//! use faltung::nn::{self, Module};
//! use faltung::{Conv, Result, Tensor};
//!
//! struct Net {
//!     conv: nn::Conv2d,
//!     head: nn::Linear,
//! }
//! faltung::module!(Net { conv, head });
//!
//! impl Net {
//!     fn forward(&self, images: &Tensor) -> Result<Tensor> {
//!         self.head.forward(&self.conv.forward(images)?.relu()?.mean([2, 3])?)
//!     }
//! }
//!
//! let net =
//!     Net { conv: nn::Conv2d::new(3, 8, 3, Conv::new())?, head: nn::Linear::new(8, 10)? };
//! assert_eq!(net.forward(&Tensor::randn([4, 3, 16, 16])?)?.shape(), [4, 10]);
//! assert!(net.state_dict().keys().eq([
//!     "conv.bias",
//!     "conv.weight",
//!     "head.bias",
//!     "head.weight"
//! ]));
//! # Ok::<(), faltung::Error>(())
//! ```

mod conv;
mod linear;
mod module;
mod param;

pub use conv::Conv2d;
pub use linear::Linear;
pub use module::{Module, StateDict, Visitor};
pub use param::Param;
