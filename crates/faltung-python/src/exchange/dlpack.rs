//! DLPack's capsules, with and without a version. The structures are those of `dlpack.h`.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use faltung::{DType, Device, internal};
use faltung_core::Layout;
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;

use super::{Foreign, Lender, Lent};
use crate::error::raise;
use crate::tensor::Tensor;

pub const CPU: [i32; 2] = [1, 0];
/// The device type of main memory that CUDA has pinned.
const PINNED: i32 = 3;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
const SIGNED: u8 = 0;
const UNSIGNED: u8 = 1;
const TYPE_CODES: [(DType, u8); 8] = [
    (DType::I32, SIGNED),
    (DType::I64, SIGNED),
    (DType::U8, UNSIGNED),
    (DType::F16, 2),
    (DType::F32, 2),
    (DType::F64, 2),
    (DType::BF16, 4),
    (DType::Bool, 6),
];

#[repr(C)]
struct DLTensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Deleter<M> = Option<unsafe extern "C" fn(*mut M)>;

#[repr(C)]
struct DLManagedTensor {
    dl_tensor: DLTensor,
    context: *mut c_void,
    deleter: Deleter<DLManagedTensor>,
}

#[repr(C)]
struct DLManagedTensorVersioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Deleter<DLManagedTensorVersioned>,
    flags: u64,
    dl_tensor: DLTensor,
}

/// What a capsule points at: a managed tensor, with or without a version.
trait Managed: Sized {
    /// The capsule's name before and after it is consumed.
    const NAMES: [&CStr; 2];

    fn new(dl_tensor: DLTensor, flags: u64) -> Self;
    /// The tensor and its flags, or `None` if the major version is not supported.
    fn contents(&self) -> Option<(&DLTensor, u64)>;
    fn deleter(&self) -> Deleter<Self>;
}

impl Managed for DLManagedTensor {
    const NAMES: [&CStr; 2] = [c"dltensor", c"used_dltensor"];

    fn new(dl_tensor: DLTensor, _: u64) -> DLManagedTensor {
        DLManagedTensor { dl_tensor, context: null_mut(), deleter: Some(delete_export) }
    }

    fn contents(&self) -> Option<(&DLTensor, u64)> {
        Some((&self.dl_tensor, 0))
    }

    fn deleter(&self) -> Deleter<DLManagedTensor> {
        self.deleter
    }
}

impl Managed for DLManagedTensorVersioned {
    const NAMES: [&CStr; 2] = [c"dltensor_versioned", c"used_dltensor_versioned"];

    fn new(dl_tensor: DLTensor, flags: u64) -> DLManagedTensorVersioned {
        DLManagedTensorVersioned {
            version: [1, 0],
            context: null_mut(),
            deleter: Some(delete_export),
            flags,
            dl_tensor,
        }
    }

    fn contents(&self) -> Option<(&DLTensor, u64)> {
        (self.version[0] == 1).then_some((&self.dl_tensor, self.flags))
    }

    fn deleter(&self) -> Deleter<DLManagedTensorVersioned> {
        self.deleter
    }
}

/// A capsule that calls the deleter of `managed` when it is destroyed without having been consumed.
///
/// # Safety
/// `managed` points at a valid `M` that the caller owns. The capsule takes over that ownership.
unsafe fn capsule<M: Managed>(py: Python<'_>, managed: *mut M) -> PyResult<Bound<'_, PyAny>> {
    /// The capsule's destructor.
    ///
    /// # Safety
    /// The thread holds the GIL, and `capsule` is a capsule that is being destroyed. If it still
    /// has the name `M::NAMES[0]`, it owns the valid `M` that it points at.
    unsafe extern "C" fn destroy<M: Managed>(capsule: *mut ffi::PyObject) {
        // SAFETY: a capsule that has not been renamed is unconsumed, and owns what it points at.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, M::NAMES[0].as_ptr()) == 1 {
                let managed = ffi::PyCapsule_GetPointer(capsule, M::NAMES[0].as_ptr()).cast::<M>();
                (*managed).deleter().inspect(|delete| delete(managed));
            }
        }
    }
    // SAFETY: the name is static, and the result is a new reference or null.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(managed.cast(), M::NAMES[0].as_ptr(), Some(destroy::<M>)),
        )
    }
}

/// The elements of a capsule.
enum Elements {
    Shared(Foreign),
    /// Integers of a type that has no `DType`, viewed as `u8` with an extra last dimension for each
    /// one's bytes.
    Integers {
        bytes: Foreign,
        is_signed: bool,
    },
}

/// Consumes a capsule whose memory a tensor can share.
pub fn consume(capsule: &Bound<'_, PyAny>) -> PyResult<Foreign> {
    match elements(capsule)? {
        Elements::Shared(foreign) => Ok(foreign),
        Elements::Integers { .. } => {
            Err(PyTypeError::new_err("from_dlpack: no tensor holds integers of this type"))
        }
    }
}

/// Consumes a capsule of either kind.
fn elements(capsule: &Bound<'_, PyAny>) -> PyResult<Elements> {
    consume_as::<DLManagedTensorVersioned>(capsule)
        .or_else(|| consume_as::<DLManagedTensor>(capsule))
        .unwrap_or_else(|| {
            Err(PyValueError::new_err(
                "from_dlpack: the capsule holds no tensor, or was already consumed",
            ))
        })
}

fn consume_as<M: Managed>(given: &Bound<'_, PyAny>) -> Option<PyResult<Elements>> {
    let [name, used] = M::NAMES.map(CStr::as_ptr);
    // SAFETY: a capsule of this name owns an `M`, and hands it over by being renamed.
    (unsafe { ffi::PyCapsule_IsValid(given.as_ptr(), name) } == 1).then(|| unsafe {
        let managed = ffi::PyCapsule_GetPointer(given.as_ptr(), name).cast::<M>();
        ffi::PyCapsule_SetName(given.as_ptr(), used);
        let object = capsule(given.py(), managed)?.unbind();
        let (dl_tensor, flags) = (*managed).contents().ok_or_else(|| {
            PyBufferError::new_err("from_dlpack: only version 1 of DLPack is known")
        })?;
        dl_tensor.elements(Lender { object, is_writable: flags & (READ_ONLY | IS_COPIED) == 0 })
    })
}

impl DLTensor {
    /// # Safety
    /// `shape`, and `strides` unless it is null, point at `rank` numbers. The elements that they
    /// describe stay valid for as long as `lender` lives.
    unsafe fn elements(&self, lender: Lender) -> PyResult<Elements> {
        let DLTensor { device: [device, _], code, bits, lanes, .. } = *self;
        if device != CPU[0] && device != PINNED {
            return Err(PyValueError::new_err(format!(
                "from_dlpack: the tensor must be in main memory, but its device type is {device}"
            )));
        }
        let matches =
            |&(dtype, own): &(DType, u8)| (own, 8 * dtype.size(), 1) == (code, bits.into(), lanes);
        let dtype = TYPE_CODES.into_iter().find(matches).map(|(dtype, _)| dtype);
        let is_integer = matches!((code, bits, lanes), (SIGNED | UNSIGNED, 8 | 16 | 32 | 64, 1));
        if dtype.is_none() && !is_integer {
            let kinds = ["int", "uint", "float", "handle", "bfloat", "complex"];
            let kind = kinds.get(usize::from(code)).unwrap_or(&"special float");
            return Err(PyTypeError::new_err(format!("from_dlpack: no tensor holds {kind}{bits}")));
        }
        let list = |start: *const i64| {
            // SAFETY: each list has `rank` items.
            (0..self.rank as isize).map(move |dim| unsafe { *start.offset(dim) })
        };
        let mut shape: Vec<usize> = list(self.shape).map(|size| size as usize).collect();
        let strides: Vec<isize> = match self.strides.is_null() {
            true => Layout::contiguous(&shape).map_err(raise)?.strides().to_vec(),
            false => list(self.strides).map(|stride| stride as isize).collect(),
        };
        let first = self.data.wrapping_add(self.byte_offset as usize).cast_const();
        let lender = Arc::new(lender);
        if let Some(dtype) = dtype {
            return Ok(Elements::Shared(Foreign { first, dtype, shape, strides, lender }));
        }
        let size = bits / 8;
        shape.push(size.into());
        let in_bytes = |stride: &isize| stride.saturating_mul(size.into());
        let strides = strides.iter().map(in_bytes).chain([1]).collect();
        let bytes = Foreign { first, dtype: DType::U8, shape, strides, lender };
        Ok(Elements::Integers { bytes, is_signed: code == SIGNED })
    }
}

#[pyfunction]
pub fn _from_capsule(capsule: &Bound<'_, PyAny>) -> PyResult<Tensor> {
    match elements(capsule)? {
        Elements::Shared(foreign) => foreign.tensor(),
        Elements::Integers { bytes, is_signed } => bytes.widened(is_signed),
    }
}

/// An exported tensor, with the shape, strides and memory that it points at. `managed` is the first
/// field, so that a pointer to it is also a pointer to the whole struct.
#[repr(C)]
struct Export<M> {
    managed: M,
    lists: [Vec<i64>; 2],
    lent: Arc<Lent>,
}

/// The deleter of the tensors that [`export`] makes.
///
/// # Safety
/// `managed` is the pointer that `export::<M>` put in a capsule, and is not used again after this
/// call.
unsafe extern "C" fn delete_export<M>(managed: *mut M) {
    // SAFETY: `export` leaked this box, and a deleter is called once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

fn export<M: Managed>(py: Python<'_>, lent: Arc<Lent>, flags: u64) -> PyResult<Bound<'_, PyAny>> {
    let array = lent.loan.array();
    let lists: [Vec<i64>; 2] = [
        array.shape().iter().map(|&size| size as i64).collect(),
        array.layout.strides().iter().map(|&stride| stride as i64).collect(),
    ];
    let (_, code) =
        TYPE_CODES.into_iter().find(|own| own.0 == array.dtype).expect("each dtype has a code");
    let dl_tensor = DLTensor {
        data: lent.loan.first(),
        device: CPU,
        rank: array.layout.rank() as i32,
        code,
        bits: 8 * array.dtype.size() as u8,
        lanes: 1,
        shape: lists[0].as_ptr(),
        strides: lists[1].as_ptr(),
        byte_offset: 0,
    };
    let export = Box::new(Export { managed: M::new(dl_tensor, flags), lists, lent });
    // SAFETY: the box is new.
    unsafe { capsule(py, Box::into_raw(export).cast::<M>()) }
}

/// A capsule for an array whose memory nothing else shares, so that the consumer may write to it.
pub fn export_owned(py: Python<'_>, array: faltung_core::Array) -> PyResult<Bound<'_, PyAny>> {
    export::<DLManagedTensor>(py, Lent::new(array), 0)
}

/// The capsule for `__dlpack__`.
pub fn lend<'py>(
    py: Python<'py>,
    tensor: &Tensor,
    is_versioned: bool,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let value = tensor.value()?;
    internal::trace::check_readable(&value).map_err(|error| raise(error.during("__dlpack__")))?;
    let refuse = |reason: &str| Err(PyBufferError::new_err(format!("__dlpack__: {reason}")));
    if value.is_tracked() {
        return refuse("the tensor is tracked for gradients; use detach()");
    }
    if value.device() != Device::cpu() {
        return refuse(&format!("the tensor is on {}; use cpu()", value.device()));
    }
    // Copy if a stride is negative, on which PyTorch aborts the process. Also copy read-only memory
    // for an unversioned capsule, which has no flag to say so.
    let is_read_only =
        internal::array(&value).buffer.is_borrowed() && !tensor.variable.writes_to_lender();
    let needs_copy =
        value.strides().iter().any(|&stride| stride < 0) || (!is_versioned && is_read_only);
    let (lent, flags) = match copy {
        Some(false) if needs_copy => return refuse("only a copy of this tensor can be exported"),
        _ if needs_copy || copy == Some(true) => {
            let copy = py.detach(|| value.deep_clone()).map_err(raise)?;
            (Lent::new(internal::array(&copy).clone()), IS_COPIED)
        }
        _ => (Lent::of(tensor, &value), READ_ONLY),
    };
    if is_versioned {
        export::<DLManagedTensorVersioned>(py, lent, flags)
    } else {
        export::<DLManagedTensor>(py, lent, flags)
    }
}
