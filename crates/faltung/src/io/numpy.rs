//! NumPy's `.npy`, which is a Python dict as text and then the elements, and `.npz`, a zip of
//! those.

use std::io::{Read, Seek, Write};

use faltung_core::{DType, Error, ErrorKind, Result, bail, ensure};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::archive::member;
use super::elements::Stored::{self, Same, Signed, Unsigned};
use super::elements::little_endian;
use super::entries::{Entries, Entry};
use super::{about, damaged, failed, read_bytes, read_number};
use crate::Tensor;
use crate::nn::StateDict;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

const TYPES: [(&str, Stored); 12] = [
    ("b1", Same(DType::Bool)),
    ("u1", Same(DType::U8)),
    ("i4", Same(DType::I32)),
    ("i8", Same(DType::I64)),
    ("f2", Same(DType::F16)),
    ("f4", Same(DType::F32)),
    ("f8", Same(DType::F64)),
    ("i1", Signed(1)),
    ("i2", Signed(2)),
    ("u2", Unsigned(2)),
    ("u4", Unsigned(4)),
    ("u8", Unsigned(8)),
];

pub(super) fn read(mut file: impl Read) -> Result<Entry> {
    let start = read_bytes(&mut file, 8)?;
    ensure!(start.starts_with(MAGIC), Format, "it is not a .npy file");
    let len = read_number(&mut file, if start[6] == 1 { 2 } else { 4 })?;
    ensure!(len < 1 << 16, Format, "its header has {len} bytes, and a plain array's under 64 KiB");
    let header =
        String::from_utf8_lossy(&read_bytes(&mut file, len)?).replace('"', "'").replace(' ', "");
    if header.contains("'descr':[") {
        return Ok(Entry::Skipped("a structured array".into()));
    }
    let Some((descr, is_fortran, mut shape)) = parse(&header) else {
        bail!(Format, "its header is not that of a plain array: {:.200}", header.trim());
    };
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let Some((_, stored)) = TYPES.iter().find(|(own, _)| *own == code) else {
        let is_text = code.starts_with(['U', 'S']);
        let kind = if is_text { "text".into() } else { format!("the dtype {descr:.200}") };
        return Ok(Entry::Skipped(kind));
    };
    if is_fortran {
        shape.reverse();
    }
    let entry = stored.read(&mut file, &shape, descr.starts_with('>'))?;
    // Reading to the end makes the zip reader verify its checksum.
    file.read(&mut [0]).map_err(failed)?;
    match entry {
        Entry::Tensor(tensor) if is_fortran => {
            tensor.permute(Vec::from_iter((0..shape.len() as isize).rev())).map(Entry::Tensor)
        }
        entry => Ok(entry),
    }
}

/// The dtype, whether the first dimension is the innermost, and the shape.
fn parse(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    let after = |key: &str| Some(header.split_once(key)?.1);
    let sizes = after("'shape':(")?.split_once(')')?.0.split_terminator(',');
    // Python 2 wrote an L after its long integers.
    let shape = sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    let is_fortran = after("'fortran_order':")?.starts_with("True");
    Some((after("'descr':'")?.split_once('\'')?.0, is_fortran, shape))
}

pub(super) fn write(file: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let Some((code, _)) = TYPES.iter().find(|(_, own)| *own == Same(tensor.dtype())) else {
        return write(file, &tensor.to_dtype(DType::F32)?);
    };
    let shape: String = tensor.shape().iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // The elements start at a multiple of 64, after 10 bytes, the header and a line break.
    let width = (header.len() + 11).next_multiple_of(64) - 11;
    let header = format!("{header:width$}\n");
    let start = [MAGIC, &[1, 0], &(header.len() as u16).to_le_bytes(), header.as_bytes()].concat();
    file.write_all(&start).map_err(failed)?;
    file.write_all(&little_endian(tensor)?).map_err(failed)
}

pub(super) fn read_archive(archive: &mut ZipArchive<impl Read + Seek>) -> Result<Entries> {
    let names = archive.file_names().map(|name| Ok(name.map_err(damaged)?.to_string()));
    let names = names.collect::<Result<Vec<_>>>()?;
    if let Some(file) = names.first().filter(|_| !names.iter().any(|file| file.ends_with(".npy"))) {
        bail!(Format, "it is a zip file, but not NumPy's or PyTorch's: it holds {file}");
    }
    let entry = |file: &String| match file.strip_suffix(".npy") {
        Some(name) => Ok((name.to_owned(), about(name, || read(member(archive, file)?))?)),
        None => Ok((file.clone(), Entry::Skipped("a file that is not an array".into()))),
    };
    names.iter().map(entry).collect()
}

pub(super) fn write_archive(file: &mut (impl Write + Seek), state: &StateDict) -> Result<()> {
    let unwritten = |error: zip::result::ZipError| Error::new(ErrorKind::Io, error.to_string());
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut archive = ZipWriter::new(file);
    for (name, tensor) in state {
        archive.start_file(format!("{name}.npy"), options.large_file(true)).map_err(unwritten)?;
        write(&mut archive, tensor)?;
    }
    archive.finish().map(drop).map_err(unwritten)
}
