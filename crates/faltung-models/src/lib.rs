//! Published networks for [`faltung`], under the names that their reference implementations give
//! the weights.
//!
//! ```no_run
//! let classifier = faltung_models::Classifier::load("timm/resnet18.a1_in1k")?.folded()?;
//! let best = &classifier.classify(&faltung::image::load("cat.jpg")?)?[0];
//! println!("{}: {:.2}", best.label, best.probability);
//! # Ok::<(), faltung::Error>(())
//! ```
//!
//! A model is loaded from a folder, or if there is none of that name, from Hugging Face, as
//! `OWNER/NAME` or `OWNER/NAME@REVISION`. [`fetch`] gives any one of its files. Downloads need the
//! default feature `hub`. They are kept in the cache that Python uses too, and follow the same
//! variables, such as `HF_HOME`, `HF_TOKEN` and `HF_HUB_OFFLINE`. What is in the cache is used
//! without asking for a newer version.

#![forbid(unsafe_code)]

mod classifier;
mod conv_norm;
mod convnext;
mod efficientnet;
#[cfg(feature = "hub")]
mod hub;
mod name;
mod network;
mod resnet;
mod small;
mod source;
mod unet;
mod wav2vec2;

pub use classifier::{Classifier, Prediction};
pub use resnet::ResNet;
#[doc(hidden)]
pub use resnet::Variant;
pub use source::fetch;
pub use unet::{UNet, UNet2d, UNet3d};
pub use wav2vec2::Wav2Vec2;
