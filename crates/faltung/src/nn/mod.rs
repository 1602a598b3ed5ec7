//! Layers, and the parameters that they hold, with PyTorch's names and initial values.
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

mod attention;
mod channel_norm;
mod conv;
mod dropout;
mod embedding;
pub mod init;
mod linear;
mod loading;
mod module;
mod norm;
mod pool;
mod recurrent;
mod sequential;
mod state;
mod summary;
mod visitor;
mod weight_norm;

pub use attention::{AttentionMask, MultiheadAttention};
pub use channel_norm::{
    BatchNorm1d, BatchNorm2d, BatchNorm3d, ChannelNorm, InstanceNorm1d, InstanceNorm2d,
    InstanceNorm3d,
};
pub use conv::{
    Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d, Convolution,
};
pub use dropout::Dropout;
pub use embedding::Embedding;
pub use linear::Linear;
pub use loading::Misfits;
pub use module::{Module, StateDict};
pub(crate) use module::{shard_names, sync_batch_norm};
pub use norm::{GroupNorm, LayerNorm};
pub use pool::{
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveMaxPool1d, AdaptiveMaxPool2d,
    AdaptiveMaxPool3d, AvgPool1d, AvgPool2d, AvgPool3d, MaxPool1d, MaxPool2d, MaxPool3d,
};
pub use recurrent::{Gru, Lstm, Recurrent};
pub use sequential::{Layer, Sequential};
pub use state::{Buffer, Mode, Param};
pub use visitor::Visitor;
pub use weight_norm::{SpectralNorm, WeightNorm};

/// Makes a type with a `forward` method a [`Layer`].
macro_rules! layer {
    ($(impl[$($generics:tt)*])? for $type:ty) => {
        impl<$($($generics)*)?> $crate::nn::Layer for $type {
            fn forward(&self, input: &$crate::Tensor) -> $crate::Result<$crate::Tensor> {
                <$type>::forward(self, input)
            }
        }
    };
}
use layer;
