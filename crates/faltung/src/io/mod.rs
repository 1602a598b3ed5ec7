//! Tensors in files: safetensors, NumPy's and PyTorch's.
//!
//! Reading a file never runs anything that is in it. Writing one is atomic: whatever happens, the
//! path holds the old file or the new one, whole.
//!
//! Integers that have no [`DType`](crate::DType) are widened as they are read: `i8`, `i16` and
//! `u16` to `i32`, and `u32` and `u64` to `i64`, if they fit. What no tensor can hold is skipped,
//! with a [warning](crate::catch_warnings) that names it.

mod archive;
mod atomic;
mod checkpoint;
pub(crate) mod elements;
mod entries;
pub(crate) mod json;
mod numpy;
mod pytorch;
mod safetensors;
pub(crate) mod shards;

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

pub use checkpoint::Checkpoint;
use faltung_core::{Error, ErrorKind, Result, bail, ensure, warn};
pub use shards::save_sharded;

use self::entries::Entries;
use crate::Tensor;
use crate::nn::StateDict;
use crate::ops::named;

/// Extensions that suggest another format. [`save`] writes safetensors under them, and warns.
const MISLEADING: [&str; 10] =
    ["bin", "ckpt", "tar", "pkl", "pickle", "pt2", "h5", "keras", "onnx", "gguf"];

/// Reads the tensors of a safetensors, `.npz` or PyTorch file, whatever it is called. The path may
/// also be the index of a sharded model, or a folder laid out as on Hugging Face.
///
/// What PyTorch saved may be nested in dicts and lists, whose keys are joined by dots. Plain
/// numbers become tensors without dimensions. Text, objects, and tensors that are complex, sparse,
/// quantised or of 8-bit floats are skipped with a [warning](crate::catch_warnings).
///
/// ```
/// # use faltung::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("state.npz");
/// io::save(&[("ids".into(), Tensor::new([1, 2])?)].into(), &path)?;
/// assert_eq!(io::load(&path)?["ids"], [1, 2]);
/// # Ok::<(), Error>(())
/// ```
pub fn load(path: impl AsRef<Path>) -> Result<StateDict> {
    let path = path.as_ref();
    let entries = in_file("load", path, || {
        if path.is_dir() {
            shards::read_folder(path)
        } else if has_extension(path, "json") {
            shards::read_index(path)
        } else {
            read_file(path)
        }
    })?;
    Ok(entries::tensors(entries, &format!("load: {}", path.display())))
}

/// Reads the tensors of a safetensors, `.npz` or PyTorch file that is in memory.
///
/// ```
/// # use faltung::*;
/// let state = nn::StateDict::from([("x".into(), Tensor::randn([2, 3])?)]);
/// assert_eq!(io::from_bytes(&io::to_bytes(&state)?)?, state);
/// # Ok::<(), faltung::Error>(())
/// ```
pub fn from_bytes(bytes: &[u8]) -> Result<StateDict> {
    Ok(entries::tensors(named("load", || read(Cursor::new(bytes)))?, "load"))
}

/// The bytes of a safetensors file.
///
/// ```
/// # use faltung::*;
/// assert_eq!(io::to_bytes(&nn::StateDict::new())?[8], b'{');
/// # Ok::<(), faltung::Error>(())
/// ```
pub fn to_bytes(state: &StateDict) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    named("save", || safetensors::write(&mut bytes, state, &safetensors::Notes::new()))?;
    Ok(bytes)
}

fn read_file(path: &Path) -> Result<Entries> {
    read(open(path)?)
}

fn read(mut file: impl BufRead + Seek) -> Result<Entries> {
    match file.fill_buf().map_err(failed)? {
        [] => bail!(Format, "the file is empty"),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Ok(safetensors::read(file)?.0),
        [b'P', b'K', 3 | 5, ..] => {
            let mut archive = archive::open(file)?;
            match pytorch::folder_in(&archive) {
                Some(folder) => pytorch::read_archive(&mut archive, &folder),
                None => numpy::read_archive(&mut archive),
            }
        }
        [0x80, 2..=5, ..] => pytorch::read_legacy(file),
        start if start.starts_with(numpy::MAGIC) => {
            bail!(Format, "it holds one array without a name; read it with io::load_tensor")
        }
        start if start.starts_with(b"version https://git-lfs") => {
            bail!(Format, "it is only a pointer to the real file; fetch that with `git lfs pull`")
        }
        _ => bail!(Format, "it is not a safetensors, NumPy or PyTorch file"),
    }
}

/// Writes a safetensors file, or an `.npz` file if the path ends so. PyTorch reads the former with
/// `safetensors.torch.load_file`. A name that suggests another format, such as
/// `pytorch_model.bin`, gets a safetensors file too, and a [warning](crate::catch_warnings).
///
/// ```
/// # use faltung::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("state.safetensors");
/// let state = nn::StateDict::from([("x".into(), Tensor::randn([2, 3])?)]);
/// io::save(&state, &path)?;
/// assert_eq!(io::load(&path)?, state);
/// # Ok::<(), Error>(())
/// ```
pub fn save(state: &StateDict, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    in_file("save", path, || {
        ensure!(
            !["pt", "pth", "npy", "json"].iter().any(|extension| has_extension(path, extension)),
            Argument,
            "that format is not written; end the name in .safetensors or .npz"
        );
        atomic::write(path, |file| match has_extension(path, "npz") {
            true => numpy::write_archive(file, state),
            false => safetensors::write(file, state, &safetensors::Notes::new()),
        })
    })?;
    if MISLEADING.iter().any(|extension| has_extension(path, extension)) {
        warn(format!(
            "save: {}: it is a safetensors file despite its name, so programs that go by the name, \
             or call torch.load, cannot read it; end the name in .safetensors",
            path.display()
        ));
    }
    Ok(())
}

/// Reads a `.npy` file, in either byte order and either order of elements, or a lone tensor that
/// PyTorch saved.
///
/// ```
/// # use faltung::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("x.npy");
/// io::save_tensor(&Tensor::new([[1., 2.]])?, &path)?;
/// assert_eq!(io::load_tensor(&path)?, [[1., 2.]]);
/// # Ok::<(), Error>(())
/// ```
pub fn load_tensor(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    in_file("load_tensor", path, || {
        let mut file = open(path)?;
        if file.fill_buf().map_err(failed)?.starts_with(numpy::MAGIC) {
            return numpy::read(file)?.required();
        }
        match read_file(path)?.remove("") {
            Some(lone) => lone.required(),
            None => bail!(Format, "it holds tensors by name; read it with io::load"),
        }
    })
}

/// Writes a `.npy` file. NumPy has no `bf16`, so that is written as `f32`.
///
/// ```
/// # use faltung::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("x.npy");
/// io::save_tensor(&Tensor::new([true, false])?, &path)?;
/// assert_eq!(io::load_tensor(&path)?.dtype(), DType::Bool);
/// # Ok::<(), Error>(())
/// ```
pub fn save_tensor(tensor: &Tensor, path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    in_file("save_tensor", path, || {
        ensure!(has_extension(path, "npy"), Argument, "the name must end in .npy");
        atomic::write(path, |file| numpy::write(file, tensor))
    })
}

/// Writes any file atomically.
pub(crate) fn save_bytes(bytes: &[u8], path: impl AsRef<Path>) -> Result<()> {
    use std::io::Write;
    let path = path.as_ref();
    in_file("save", path, || atomic::write(path, |file| file.write_all(bytes).map_err(failed)))
}

/// The tensors whose names start with `prefix`, without it.
///
/// ```
/// # use faltung::*;
/// let state = [("ema.w", 1), ("model.w", 2)].map(|(name, x)| (name.into(), x.into()));
/// assert_eq!(io::under(&state.into(), "model.")["w"], 2);
/// # Ok::<(), Error>(())
/// ```
pub fn under(state: &StateDict, prefix: &str) -> StateDict {
    let inner = |(name, tensor): (&String, &Tensor)| {
        Some((name.strip_prefix(prefix)?.to_owned(), tensor.clone()))
    };
    state.iter().filter_map(inner).collect()
}

/// Runs the body of the public operation `name`, whose errors then name it and the file.
pub(crate) fn in_file<T>(
    name: &'static str,
    path: &Path,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    about(crate::names::name_text(path), body).map_err(|error| error.during(name))
}

/// Runs `body`, and prefixes its errors with the name of a file or a tensor.
fn about<T>(subject: impl std::fmt::Display, body: impl FnOnce() -> Result<T>) -> Result<T> {
    body().map_err(|error| error.about(subject))
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn open(path: &Path) -> Result<BufReader<File>> {
    File::open(path).map(BufReader::new).map_err(failed)
}

/// Reads the next `len` bytes. `len` may come from a damaged header, so at most 64 MiB are reserved
/// before the bytes have arrived.
fn read_bytes(reader: impl Read, len: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    _ = bytes.try_reserve_exact(len.min(1 << 26) as usize);
    reader.take(len).read_to_end(&mut bytes).map_err(failed)?;
    ensure!(bytes.len() as u64 == len, Format, "the file is truncated");
    Ok(bytes)
}

/// Passes over the next `len` bytes.
fn skip_bytes(reader: impl Read, len: u64) -> Result<()> {
    let skipped = std::io::copy(&mut reader.take(len), &mut std::io::sink()).map_err(failed)?;
    ensure!(skipped == len, Format, "the file is truncated");
    Ok(())
}

/// The next `len` bytes, at most 8, as a little-endian number.
fn read_number(reader: impl Read, len: u64) -> Result<u64> {
    Ok(read_bytes(reader, len)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}

pub(crate) fn failed(error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::InvalidData | std::io::ErrorKind::InvalidInput => damaged(error),
        std::io::ErrorKind::OutOfMemory => too_large(),
        _ => Error::new(ErrorKind::Io, error.to_string()),
    }
}

pub(crate) fn too_large() -> Error {
    Error::new(ErrorKind::OutOfMemory, "there is not enough memory for its contents")
}

fn damaged(error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Format, format!("the file is truncated or damaged: {error}"))
}
