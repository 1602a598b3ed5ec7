//! NumPy arrays in and out of calls that take only microseconds. It uses the C side of NumPy's
//! array interface, `__array_struct__`, which costs a tenth of the dict in `__array_interface__`.

use std::ffi::{c_char, c_int};
use std::ptr::NonNull;
use std::sync::Arc;

use faltung::{DType, Device, internal};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyString, PyTuple};

use super::numpy::{self, kind};
use super::{Foreign, Lender};
use crate::error::raise;

/// Up to this many bytes, a copy is cheaper than handing memory over.
const SMALL: usize = 32 << 10;
const NOT_SWAPPED: c_int = 0x200;

/// The start of NumPy's `PyArrayInterface`.
#[repr(C)]
struct Interface {
    two: c_int,
    rank: c_int,
    kind: c_char,
    item_size: c_int,
    flags: c_int,
    shape: *const isize,
    strides: *const isize,
    data: *mut u8,
}

/// What these conversions need from the module, looked up once.
pub struct NumPy {
    ndarray: Py<PyAny>,
    empty: Py<PyAny>,
    array_struct: Py<PyString>,
    dtypes: Vec<(DType, Py<PyAny>)>,
}

/// Whether [`NumPy::array`] copies this tensor.
pub fn is_small(tensor: &faltung::Tensor) -> bool {
    tensor.numel() * tensor.dtype().size() <= SMALL
}

impl NumPy {
    pub fn import(py: Python<'_>) -> PyResult<NumPy> {
        use DType::{Bool, F16, F32, F64, I32, I64, U8};
        let module = py.import("numpy")?;
        let entry = |dtype: DType| {
            let code = format!("{}{}", kind(dtype), dtype.size());
            Ok((dtype, module.call_method1("dtype", (code,))?.unbind()))
        };
        let dtypes = [F32, I64, I32, Bool, U8, F16, F64].into_iter().map(entry);
        Ok(NumPy {
            ndarray: module.getattr("ndarray")?.unbind(),
            empty: module.getattr("empty")?.unbind(),
            array_struct: PyString::intern(py, "__array_struct__").unbind(),
            dtypes: dtypes.collect::<PyResult<_>>()?,
        })
    }

    /// Calls `read` with the description of `array`, which must be exactly an `ndarray`.
    fn with_interface<R>(
        &self,
        array: &Bound<'_, PyAny>,
        read: impl FnOnce(&Interface) -> R,
    ) -> PyResult<R> {
        let capsule = array.getattr(&self.array_struct)?.cast_into::<PyCapsule>()?;
        let interface: NonNull<Interface> = capsule.pointer_checked(None)?.cast();
        // SAFETY: an ndarray's capsule owns such a struct, and lives until `read` returns.
        Ok(read(unsafe { interface.as_ref() }))
    }

    /// A tensor in the memory of `value`, if that is an `ndarray` of `dtype`, in the machine's byte
    /// order, whose strides are whole elements.
    pub fn borrow(
        &self,
        value: &Bound<'_, PyAny>,
        dtype: DType,
    ) -> PyResult<Option<faltung::Tensor>> {
        if !value.get_type().is(&self.ndarray) {
            return Ok(None);
        }
        let size = dtype.size() as isize;
        let foreign = self.with_interface(value, |interface| {
            let list = |start: *const isize| {
                // SAFETY: each list has `rank` items.
                (0..interface.rank as isize).map(move |dim| unsafe { *start.offset(dim) })
            };
            let fits = interface.kind == kind(dtype) as c_char
                && interface.item_size as isize == size
                && interface.flags & NOT_SWAPPED != 0
                && list(interface.strides).all(|bytes| bytes % size == 0);
            fits.then(|| Foreign {
                first: interface.data,
                dtype,
                shape: list(interface.shape).map(|len| len as usize).collect(),
                strides: list(interface.strides).map(|bytes| bytes / size).collect(),
                lender: Arc::new(Lender { object: value.clone().unbind(), is_writable: false }),
            })
        })?;
        foreign.map(|foreign| Ok(internal::tensor(foreign.array()?, Device::cpu()))).transpose()
    }

    /// A writable, row-major array that shares its memory with nothing. A large tensor that is
    /// row-major and alone in its memory gives that memory to the array.
    pub fn array<'py>(
        &self,
        py: Python<'py>,
        tensor: faltung::Tensor,
    ) -> PyResult<Bound<'py, PyAny>> {
        let entry = self.dtypes.iter().find(|(dtype, _)| *dtype == tensor.dtype());
        let Some((_, dtype)) = entry.filter(|_| is_small(&tensor)) else {
            return numpy::into_array(py, tensor);
        };
        let array = self.empty.bind(py).call1((PyTuple::new(py, tensor.shape())?, dtype))?;
        let len = tensor.numel() * tensor.dtype().size();
        let first = self.with_interface(&array, |interface| interface.data)?;
        // SAFETY: the array has `len` bytes in a row, and no other reference to it exists yet.
        let bytes = unsafe {
            first.write_bytes(0, len);
            std::slice::from_raw_parts_mut(first, len)
        };
        internal::download(&tensor, bytes).map_err(raise)?;
        Ok(array)
    }
}
