//! How a pickle describes a dense tensor and its storage.

use faltung_core::{DType, Layout, Result};

use super::pickle::{Id, Pickle, Value};
use crate::Tensor;
use crate::io::damaged;
use crate::io::elements::Stored::{self, Same, Signed, Unsigned};

/// The classes of storages, and the dtypes that have no class of their own.
const TYPES: [(&str, Stored); 13] = [
    ("BoolStorage", Same(DType::Bool)),
    ("ByteStorage", Same(DType::U8)),
    ("IntStorage", Same(DType::I32)),
    ("LongStorage", Same(DType::I64)),
    ("HalfStorage", Same(DType::F16)),
    ("BFloat16Storage", Same(DType::BF16)),
    ("FloatStorage", Same(DType::F32)),
    ("DoubleStorage", Same(DType::F64)),
    ("CharStorage", Signed(1)),
    ("ShortStorage", Signed(2)),
    ("uint16", Unsigned(2)),
    ("uint32", Unsigned(4)),
    ("uint64", Unsigned(8)),
];

pub(super) struct Storage<'a> {
    pub key: &'a str,
    /// The name of its class, without the module.
    class: &'a str,
    len: usize,
    /// The offset into the root storage. Only in the oldest files can a storage be a view of
    /// another.
    start: usize,
}

impl<'a> Storage<'a> {
    pub fn at(pickle: &'a Pickle, id: Id) -> Option<Storage<'a>> {
        let Value::Persistent(description) = pickle.values[id] else { return None };
        let &[_, class, key, _, len, ref window @ ..] = pickle.list(description)? else {
            return None;
        };
        let start = window.first().and_then(|&window| pickle.size(*pickle.list(window)?.get(1)?));
        Some(Storage {
            key: pickle.text(key)?,
            class: pickle.global(class)?.rsplit('.').next()?,
            len: pickle.size(len)?,
            start: start.unwrap_or(0),
        })
    }

    pub fn element_size(&self) -> Option<usize> {
        match self.class {
            "UntypedStorage" | "QInt8Storage" | "QUInt8Storage" => Some(1),
            "QUInt4x2Storage" | "QUInt2x4Storage" => Some(1),
            "QInt32Storage" => Some(4),
            "ComplexFloatStorage" => Some(8),
            "ComplexDoubleStorage" => Some(16),
            class => stored(class).map(Stored::size),
        }
    }
}

fn stored(name: &str) -> Option<Stored> {
    TYPES.iter().find(|(own, _)| *own == name).map(|&(_, stored)| stored)
}

pub(super) struct View<'a> {
    pub storage: Storage<'a>,
    /// The dtype, if the storage is untyped. Its length is then in bytes.
    dtype: Option<&'a str>,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
    /// PyTorch's negative bit, which marks a view that is negated lazily, such as the imaginary
    /// part of a conjugate.
    is_negated: bool,
}

impl<'a> View<'a> {
    /// From the arguments of `_rebuild_tensor`, whose third version also takes a dtype.
    pub fn of(pickle: &'a Pickle, arguments: &[Id], has_dtype: bool) -> Option<View<'a>> {
        let sizes = |id| -> Option<Vec<usize>> {
            let sizes = pickle.list(id).filter(|sizes| sizes.len() <= 64)?;
            sizes.iter().map(|&size| pickle.size(size)).collect()
        };
        let &[storage, offset, shape, strides, ..] = arguments else { return None };
        let storage = Storage::at(pickle, storage)?;
        let dtype = match has_dtype {
            true => pickle.global(*arguments.get(6)?)?.rsplit('.').next(),
            false => None,
        };
        let is_negated = matches!(&pickle.values[*arguments.last()?], Value::Dict(notes)
            if notes.iter().take(4).any(|&key| pickle.text(key) == Some("neg")));
        Some(View {
            offset: pickle.size(offset)?.checked_add(storage.start)?,
            shape: sizes(shape)?,
            strides: sizes(strides)?,
            storage,
            dtype,
            is_negated,
        })
    }

    /// The name of the elements' type.
    pub fn dtype(&self) -> &'a str {
        match self.dtype.unwrap_or(self.storage.class) {
            "ComplexFloatStorage" => "complex64",
            "ComplexDoubleStorage" => "complex128",
            name => name,
        }
    }

    /// The type and the number of the storage's elements, if a tensor can hold them.
    pub fn elements(&self) -> Option<(Stored, usize)> {
        let (stored, len) = (stored(self.dtype())?, self.storage.len);
        Some((stored, if self.dtype.is_some() { len / stored.size() } else { len }))
    }

    pub fn tensor(&self, storage: &Tensor) -> Result<Tensor> {
        let layout = Layout::strided(&self.shape, &self.strides, self.offset, storage.numel());
        let view = storage.with_layout(layout.map_err(damaged)?);
        if self.is_negated { view.neg() } else { Ok(view) }
    }
}
