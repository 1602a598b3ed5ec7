//! What `torch.save` writes: a pickle whose tensors are views of storages that lie beside it, in a
//! zip archive, or before PyTorch 1.6, after it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Seek};

use faltung_core::{DType, Layout, Result, bail, ensure};
use zip::ZipArchive;

use super::archive::member;
use super::elements::Stored::{self, Same, Signed, Unsigned};
use super::pickle::{Id, Pickle, Value};
use super::{about, damaged, failed, read_bytes, read_number};
use crate::Tensor;
use crate::nn::StateDict;

/// The pickle of protocol 2 that starts a legacy file has this number.
const MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];

const WRAPPER: &str = "torch._tensor._rebuild_from_type_v2";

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

/// The folder of an archive in which PyTorch put all, with its slash.
pub(super) fn folder_in(archive: &ZipArchive<impl Read + Seek>) -> Option<String> {
    let mut names = archive.file_names().flatten();
    names.find_map(|name| Some(format!("{}/", name.strip_suffix("/data.pkl")?)))
}

pub(super) fn read_archive(
    archive: &mut ZipArchive<impl Read + Seek>,
    folder: &str,
) -> Result<StateDict> {
    ensure!(
        archive.index_for_name(&format!("{folder}constants.pkl")).is_none(),
        Format,
        "it is a TorchScript program; convert it in Python with \
         torch.save(torch.jit.load(path).state_dict(), new_path)"
    );
    let order = member(archive, &format!("{folder}byteorder")).and_then(|file| read_bytes(file, 3));
    let big_endian = order.is_ok_and(|order| order == b"big");
    let (pickle, root) =
        Pickle::read(&mut BufReader::new(member(archive, &format!("{folder}data.pkl"))?))?;
    let contents = Contents::of(&pickle, root)?;
    let mut storages = BTreeMap::new();
    for (&key, &(stored, len)) in &contents.storages {
        let name = &format!("{folder}data/{key}");
        storages
            .insert(key, about(name, || stored.read(member(archive, name)?, &[len], big_endian))?);
    }
    contents.viewing(&storages)
}

pub(super) fn read_legacy(mut file: impl BufRead) -> Result<StateDict> {
    let start = file.fill_buf().map_err(failed)?;
    ensure!(
        start.windows(MAGIC.len()).take(16).any(|bytes| bytes == MAGIC),
        Format,
        "it is a pickle, but not one that torch.save wrote"
    );
    // That number, a version and a description of the machine come first.
    (0..3).try_for_each(|_| Pickle::read(&mut file).map(drop))?;
    let (pickle, root) = Pickle::read(&mut file)?;
    let (contents, (order, keys)) = (Contents::of(&pickle, root)?, Pickle::read(&mut file)?);
    let mut storages = BTreeMap::new();
    for key in order.list(keys).into_iter().flatten().filter_map(|&key| order.text(key)) {
        let len = read_number(&mut file, 8)? as usize;
        let Some((&key, (stored, _))) = contents.storages.get_key_value(key) else {
            bail!(Format, "it holds tensors inside other objects than dicts and lists");
        };
        storages.insert(key, stored.read(&mut file, &[len], false)?);
    }
    contents.viewing(&storages)
}

/// What a pickle says, before any storage is read.
#[derive(Default)]
struct Contents<'a> {
    numbers: StateDict,
    views: BTreeMap<String, View<'a>>,
    /// The type and the number of the elements in each storage.
    storages: BTreeMap<&'a str, (Stored, usize)>,
    /// The summed length of the names so far. Shared lists could make endlessly many.
    effort: usize,
}

struct View<'a> {
    storage: &'a str,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
    /// PyTorch negates lazily, as in the imaginary part of a conjugate.
    is_negated: bool,
}

impl<'a> Contents<'a> {
    fn of(pickle: &'a Pickle, root: Id) -> Result<Contents<'a>> {
        let mut contents = Contents::default();
        contents.collect(pickle, root, "", 0)?;
        Ok(contents)
    }

    fn collect(&mut self, pickle: &'a Pickle, id: Id, name: &str, depth: usize) -> Result<()> {
        self.effort += name.len() + 128;
        ensure!(
            depth < 64 && self.effort < 1 << 27,
            Format,
            "its containers hold more than a million values, or are nested 64 deep"
        );
        let mut inner = |key: &dyn std::fmt::Display, id| {
            let dot = if name.is_empty() { "" } else { "." };
            self.collect(pickle, id, &format!("{name}{dot}{key}"), depth + 1)
        };
        let number = match &pickle.values[id] {
            Value::List(items) => return (0..).zip(items).try_for_each(|(at, &id)| inner(&at, id)),
            Value::Dict(items) => {
                return (0..).zip(items.chunks_exact(2)).try_for_each(|(at, pair)| {
                    match &pickle.values[pair[0]] {
                        Value::Text(key) => inner(key, pair[1]),
                        Value::Int(key) => inner(key, pair[1]),
                        _ => inner(&at, pair[1]),
                    }
                });
            }
            &Value::Call { function, arguments, state } => {
                let call =
                    (pickle.global(function).unwrap_or(""), pickle.list(arguments).unwrap_or(&[]));
                return self.object(pickle, call, state, name, depth);
            }
            &Value::Bool(value) => Tensor::new(value)?,
            &Value::Int(value) => Tensor::new(value)?,
            &Value::Float(value) => Tensor::new(value)?,
            _ => return Ok(()),
        };
        self.check_new(name)?;
        self.numbers.insert(name.into(), number);
        Ok(())
    }

    fn object(
        &mut self,
        pickle: &'a Pickle,
        (function, arguments): (&str, &[Id]),
        state: Option<Id>,
        name: &str,
        depth: usize,
    ) -> Result<()> {
        match (function.strip_prefix("torch._utils._rebuild_"), arguments) {
            (Some("tensor" | "tensor_v2" | "tensor_v3"), _) => {
                self.check_new(name)?;
                let dtype = arguments.get(6).filter(|_| function.ends_with("v3")).copied();
                let view = about(name, || self.view(pickle, arguments, dtype))?;
                self.views.insert(name.into(), view);
                Ok(())
            }
            (Some("parameter" | "parameter_with_state"), &[tensor, ..]) => {
                self.collect(pickle, tensor, name, depth + 1)
            }
            // A subclass of tensors, or a tensor with attributes.
            (_, &[inner, _, arguments, _]) if function == WRAPPER && depth < 64 => {
                let call =
                    (pickle.global(inner).unwrap_or(""), pickle.list(arguments).unwrap_or(&[]));
                self.object(pickle, call, None, name, depth + 1)
            }
            (Some(kind), _) => bail!(Format, "{name} is no plain dense tensor, but a {kind}"),
            _ => {
                let Some(state) = state else { return Ok(()) };
                let Value::Dict(fields) = &pickle.values[state] else { return Ok(()) };
                let key = if name.is_empty() { String::new() } else { format!("[{name:?}]") };
                ensure!(
                    !fields.iter().any(|&field| pickle.text(field) == Some("_parameters")),
                    Format,
                    "it holds a whole pickled model, which only its own Python code can rebuild. If \
                     you trust the file, convert it there with \
                     torch.save(torch.load(path, weights_only=False){key}.state_dict(), new_path)"
                );
                self.collect(pickle, state, name, depth + 1)
            }
        }
    }

    fn view(
        &mut self,
        pickle: &'a Pickle,
        arguments: &[Id],
        dtype: Option<Id>,
    ) -> Result<View<'a>> {
        let sizes = |id| -> Option<Vec<usize>> {
            pickle
                .list(id)
                .filter(|sizes| sizes.len() <= 64)?
                .iter()
                .map(|&size| pickle.size(size))
                .collect()
        };
        let parts = || {
            let &[storage, offset, shape, strides, ..] = arguments else { return None };
            let Value::Persistent(storage) = pickle.values[storage] else { return None };
            let &[_, kind, key, _, len, ref window @ ..] = pickle.list(storage)? else {
                return None;
            };
            // In the oldest files a storage may be a window of another.
            let start =
                window.first().and_then(|&window| pickle.size(*pickle.list(window)?.get(1)?));
            let offset = pickle.size(offset)?.checked_add(start.unwrap_or(0))?;
            let view = View {
                storage: pickle.text(key)?,
                offset,
                shape: sizes(shape)?,
                strides: sizes(strides)?,
                is_negated: matches!(&pickle.values[*arguments.last()?],
                    Value::Dict(notes) if notes.iter().take(4).any(|&key| pickle.text(key) == Some("neg"))),
            };
            Some((view, pickle.global(dtype.unwrap_or(kind))?, pickle.size(len)?))
        };
        let (view, kind, len) =
            parts().ok_or_else(|| damaged("the tensor is described wrongly"))?;
        let Some(&(_, stored)) = TYPES.iter().find(|(own, _)| kind.rsplit('.').next() == Some(own))
        else {
            bail!(Format, "no tensor has the type {kind}");
        };
        // A storage without a type of its own counts bytes.
        let storage = (stored, if dtype.is_some() { len / stored.size() } else { len });
        let known = *self.storages.entry(view.storage).or_insert(storage);
        ensure!(known == storage, Format, "it shares its memory with a tensor of another dtype");
        Ok(view)
    }

    fn check_new(&self, name: &str) -> Result<()> {
        let is_taken = self.numbers.contains_key(name) || self.views.contains_key(name);
        ensure!(!is_taken, Format, "two values would both get the name {name}");
        Ok(())
    }

    fn viewing(self, storages: &BTreeMap<&str, Tensor>) -> Result<StateDict> {
        let mut state = self.numbers;
        for (name, View { storage, offset, shape, strides, is_negated }) in self.views {
            let tensor = about(&name, || {
                let storage =
                    storages.get(storage).ok_or_else(|| damaged("its elements are missing"))?;
                let layout = Layout::strided(&shape, &strides, offset, storage.numel());
                let view = storage.with_layout(layout.map_err(damaged)?);
                if is_negated { view.neg() } else { Ok(view) }
            })?;
            state.insert(name, tensor);
        }
        Ok(state)
    }
}
