//! The ONNX format: reading a file, lowering its graph, writing it with new weights, and making one
//! of a trace.

mod element;
mod export;
mod external;
mod file;
mod import;
mod proto;
mod tensor;
mod weights;

pub(crate) use element::Element;
pub(crate) use export::{Interface, export};
pub(crate) use file::File;
pub(crate) use import::{import, is_supported};
pub(crate) use weights::Weight;
