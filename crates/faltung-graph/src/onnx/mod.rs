//! The ONNX format: reading a file, lowering its graph, and writing it with new weights.

mod element;
mod external;
mod file;
mod import;
mod proto;
mod tensor;
mod weights;

pub(crate) use element::Element;
pub(crate) use file::File;
pub(crate) use import::{import, is_supported};
pub(crate) use weights::Weight;
