//! Zero-copy exchange of tensors with other libraries, in both directions.

pub mod dlpack;
pub mod ndarray;
pub mod numpy;

use std::sync::Arc;

use faltung::{DType, Device, internal};
use faltung_bindings::{Observer, Variable};
use faltung_core::Array;
use faltung_cpu::{Cpu, Loan};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::raise;
use crate::tensor::Tensor;

/// The Python object that owns the memory which a buffer borrows. Dropping it never waits for the
/// GIL.
struct Lender {
    #[expect(dead_code, reason = "it keeps the memory alive")]
    object: Py<PyAny>,
    is_writable: bool,
}

/// `target` must lie in memory that its owner allows writes to.
fn overwrite(target: &Array, source: &Array) -> faltung::Result<()> {
    let cpu = Cpu::detect()?.with_threads(faltung::num_threads());
    // SAFETY: both callers pass writable memory. As with any array in Python, it is the program's
    // task not to use it on another thread during a write.
    unsafe { faltung_cpu::overwrite(cpu, target, source) }
}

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
        let overwrite = self.lender.is_writable.then_some(overwrite as _);
        let value = internal::tensor(self.array()?, Device::cpu());
        Ok(Tensor::of(Variable::borrowed(value, overwrite)))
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

/// Keeps a tensor's memory alive while another library has a view of it.
pub struct Lent {
    loan: Loan,
    /// The tensor whose later values that library should see.
    source: Option<Variable>,
}

impl Lent {
    /// Lends memory that no tensor has.
    pub fn new(array: Array) -> Arc<Lent> {
        Arc::new(Lent { loan: Loan::new(array), source: None })
    }

    /// Lends the memory of a tensor's current `value`.
    fn of(tensor: &Tensor, value: &faltung::Tensor) -> Arc<Lent> {
        let (loan, source) = (Loan::new(internal::array(value).clone()), tensor.variable.detach());
        let lent = Arc::new(Lent { loan, source: Some(source) });
        tensor.variable.observe(Arc::downgrade(&lent) as _);
        lent
    }
}

impl Observer for Lent {
    /// A write has gone to a copy, since the loan shared the memory. It is repeated here, unless a
    /// gradient rule still needs the old values.
    fn changed(&self) -> faltung::Result<()> {
        let (array, Some(source)) = (self.loan.array(), &self.source) else { return Ok(()) };
        if array.buffer.is_borrowed() || array.layout.may_overlap() || !self.loan.is_abandoned() {
            return Ok(());
        }
        overwrite(array, internal::array(&source.value()?))
    }
}
