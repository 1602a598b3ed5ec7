//! Zero-copy exchange of tensors with other libraries, in both directions.

pub mod dlpack;
pub mod ndarray;
pub mod numpy;

use std::sync::Arc;

use faltung::{DType, Device, internal};
use faltung_core::Array;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::aliases::{Aliases, Lender};
use crate::error::raise;
use crate::tensor::Tensor;

/// A view of memory that another library owns. Its strides count elements.
pub struct Foreign {
    first: *const u8,
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<isize>,
    lender: Arc<Lender>,
}

impl Foreign {
    pub fn array(self) -> PyResult<Array> {
        let Foreign { first, dtype, shape, strides, lender } = self;
        // SAFETY: both protocols promise that the elements last as long as the lender. As with any
        // array in Python, it is the program's task not to write them during a call that reads
        // them.
        unsafe { faltung_cpu::borrow(first, dtype, (&shape, &strides), Box::new(lender)) }
            .map_err(raise)
    }

    fn tensor(self) -> PyResult<Tensor> {
        let aliases = Aliases::of(&self.lender);
        Ok(Tensor::with_aliases(aliases, internal::tensor(self.array()?, Device::cpu())))
    }

    /// A copy of integers whose type no tensor has. The last dimension holds each one's bytes.
    fn widened(self, is_signed: bool) -> PyResult<Tensor> {
        let bytes = internal::tensor(self.array()?, Device::cpu());
        let (&size, shape) = bytes.shape().split_last().expect("the bytes have a dimension");
        let bytes = bytes.to_bytes().map_err(raise)?;
        let wide = internal::widen_integers(&bytes, is_signed, size, shape).map_err(raise)?;
        wide.map(Tensor::new).ok_or_else(|| {
            PyValueError::new_err("from_dlpack: the uint64 array has values that int64 cannot hold")
        })
    }
}

/// Keeps a tensor's memory alive, and counts as an alias of it, while another library has a view of
/// it.
pub struct Lent {
    loan: faltung_cpu::Loan,
    _aliases: Aliases,
}

impl Lent {
    pub fn new(array: Array, aliases: Aliases) -> Lent {
        Lent { loan: faltung_cpu::Loan::new(array), _aliases: aliases }
    }
}
