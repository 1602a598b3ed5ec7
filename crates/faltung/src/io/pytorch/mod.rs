//! What `torch.save` writes: a pickle whose tensors are views of storages that lie beside it, in a
//! zip archive, or before PyTorch 1.6, after it.

mod contents;
mod pickle;
mod view;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Seek};

use faltung_core::{Result, ensure};
use zip::ZipArchive;

use self::contents::Contents;
use self::pickle::Pickle;
use self::view::Storage;
use super::archive::member;
use super::entries::Entries;
use super::{about, damaged, failed, read_bytes, read_number, skip_bytes};

/// The magic number in the first pickle of a legacy file.
const MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];

/// The folder inside a zip archive that holds PyTorch's files, with a trailing slash.
pub(super) fn folder_in(archive: &ZipArchive<impl Read + Seek>) -> Option<String> {
    let mut names = archive.file_names().flatten();
    names.find_map(|name| Some(format!("{}/", name.strip_suffix("/data.pkl")?)))
}

pub(super) fn read_archive(
    archive: &mut ZipArchive<impl Read + Seek>,
    folder: &str,
) -> Result<Entries> {
    ensure!(
        archive.index_for_name(&format!("{folder}constants.pkl")).is_none(),
        Format,
        "it is a TorchScript program; convert it with an older PyTorch, one that still has \
         torch.jit.load: torch.save(torch.jit.load(path).state_dict(), new_path)"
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
    contents.into_entries(&storages)
}

pub(super) fn read_legacy(mut file: impl BufRead) -> Result<Entries> {
    let start = file.fill_buf().map_err(failed)?;
    ensure!(
        start.windows(MAGIC.len()).take(16).any(|bytes| bytes == MAGIC),
        Format,
        "it is a pickle, but not one that torch.save wrote"
    );
    // Skip three pickles: the magic number, a version and a description of the machine.
    (0..3).try_for_each(|_| Pickle::read(&mut file).map(drop))?;
    let (pickle, root) = Pickle::read(&mut file)?;
    let (contents, (order, keys)) = (Contents::of(&pickle, root)?, Pickle::read(&mut file)?);
    // The storages follow each other, so those of skipped values must be passed over.
    let mut element_sizes = BTreeMap::new();
    for storage in (0..pickle.values.len()).filter_map(|id| Storage::at(&pickle, id)) {
        element_sizes.insert(storage.key, storage.element_size());
    }
    let mut storages = BTreeMap::new();
    for key in order.list(keys).into_iter().flatten().filter_map(|&key| order.text(key)) {
        let size = element_sizes.get(key).copied().flatten();
        let size = size.ok_or_else(|| damaged("a storage has no known type"))?;
        let bytes = read_number(&mut file, 8)?.saturating_mul(size as u64);
        match contents.storages.get_key_value(key) {
            Some((&key, &(stored, _))) => {
                let len = bytes / stored.size() as u64;
                storages.insert(key, stored.read(&mut file, &[len as usize], false)?);
                skip_bytes(&mut file, bytes % stored.size() as u64)?;
            }
            None => skip_bytes(&mut file, bytes)?,
        }
    }
    contents.into_entries(&storages)
}
