//! The inputs and outputs that a model declares.

use std::fmt;

use faltung::{DType, Result, Tensor};
use faltung_core::ensure;

use crate::onnx::Element;

/// An input or an output of a model. It prints as its type and shape: `float [batch, 3, ?, ?]`.
#[derive(Clone, Debug)]
pub struct Port {
    pub(crate) name: String,
    pub(crate) element: Element,
    /// What it is, if not a tensor.
    pub(crate) container: Option<&'static str>,
    pub(crate) shape: Option<Vec<Dim>>,
}

/// The size of one dimension of a [`Port`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// This size and no other.
    Fixed(usize),
    /// Any size. The file gives it a name, such as `batch`.
    Named(String),
    /// Any size.
    Open,
}

impl Port {
    /// The name in the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// ONNX's name for the type of the elements, such as `float` or `int8`.
    pub fn element_type(&self) -> &str {
        self.container.unwrap_or(self.element.name())
    }

    /// The dtype of the tensors that go in or come out, or `None` if faltung cannot hold them.
    /// Integer types that faltung lacks are held in `i32`, and `uint32` in `i64`.
    pub fn dtype(&self) -> Option<DType> {
        self.element.dtype().ok()
    }

    /// The dimensions, unless the file leaves even their number open.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }

    /// Fails unless this input takes `tensor`.
    pub(crate) fn check(&self, tensor: &Tensor) -> Result<()> {
        let (name, dtype, shape) = (&self.name, tensor.dtype(), tensor.shape());
        let wanted = self.element.dtype()?;
        ensure!(
            dtype == wanted,
            DType,
            "the input {name:?} takes {self}, as a tensor of {wanted}, but got {dtype} {shape:?}"
        );
        let fits = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(own) if own != size);
        let all_fit = |dims: &[Dim]| dims.len() == shape.len() && dims.iter().zip(shape).all(fits);
        ensure!(
            self.shape().is_none_or(all_fit),
            Shape,
            "the input {name:?} takes {self}, but got the shape {shape:?}"
        );
        if self.element.is_widened() {
            let overflows = self.element.wrap(tensor)?.ne(tensor)?.any(..)?.item::<bool>()?;
            let element = self.element;
            ensure!(
                !overflows,
                Argument,
                "the input {name:?} has values that {element} cannot hold"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.element_type())?;
        let Some(dims) = &self.shape else { return Ok(()) };
        write!(f, " [{}]", Vec::from_iter(dims.iter().map(Dim::to_string)).join(", "))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Dim::Fixed(size) => write!(f, "{size}"),
            Dim::Named(name) => f.write_str(name),
            Dim::Open => f.write_str("?"),
        }
    }
}
