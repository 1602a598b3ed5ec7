//! Weights that lie in other files.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use faltung::{Error, ErrorKind, Result};
use faltung_core::{bail, ensure};
use prost::bytes::Bytes;

use super::File;
use super::file::{lfs_pointer, read};
use super::proto::TensorProto;

const EXTERNAL: i32 = 1;

impl File {
    /// The names of the files with external weights, relative to the model's folder.
    pub fn external_files(&mut self) -> Vec<String> {
        let external = self.tensors().into_iter().filter(|own| own.data_location == EXTERNAL);
        BTreeSet::from_iter(external.filter_map(|own| own.entry("location"))).into_iter().collect()
    }

    /// Puts all external weights into their tensors. A model that came as bytes has no `path`.
    pub fn read_external(&mut self, path: Option<&Path>) -> Result<()> {
        let mut files = BTreeMap::<PathBuf, Bytes>::new();
        for tensor in self.tensors().into_iter().filter(|own| own.data_location == EXTERNAL) {
            let location = tensor.entry("location").unwrap_or_default();
            let Some(path) = path else {
                bail!(Format, "its weights are in the file {location:?}, so load it by its path");
            };
            let mut fill = || {
                let bytes = match files.entry(locate(path, &location)?) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let bytes = read(new.key())?;
                        new.insert(bytes.into())
                    }
                };
                tensor.take_from(bytes)
            };
            fill().map_err(|error| error.about(format_args!("the weights in {location:?}")))?;
        }
        self.size += files.values().map(Bytes::len).sum::<usize>();
        Ok(())
    }
}

impl TensorProto {
    fn entry(&self, key: &str) -> Option<String> {
        let mut entries = self.external_data.iter().map(|entry| entry.text());
        entries.find(|(own, _)| own == key).map(|(_, value)| value)
    }

    fn take_from(&mut self, file: &Bytes) -> Result<()> {
        if let Some(message) = lfs_pointer(file) {
            bail!(Format, "{message}");
        }
        let number = |key: &str| match self.entry(key).map(|own| (own.parse::<usize>(), own)) {
            Some((Err(_), own)) => bail!(Format, "the {key} of {:?} is {own:?}", self.name),
            parsed => Ok(parsed.and_then(|(number, _)| number.ok())),
        };
        let start = number("offset")?.unwrap_or(0);
        let (size, name) = (file.len(), &self.name);
        let end = number("length")?.map_or(size.max(start), |length| start.saturating_add(length));
        ensure!(end <= size, Format, "the file has {size} bytes, but {name:?} ends at {end}");
        self.raw_data = Some(file.slice(start..end));
        self.external_data.clear();
        self.data_location = 0;
        Ok(())
    }
}

/// The real path of the file at `location`, which must lie in the folder of the model at `path`.
/// If the model is a symbolic link, as in Hugging Face's cache, it may lie beside its target too.
fn locate(path: &Path, location: &str) -> Result<PathBuf> {
    let outside = "they must lie inside the model's folder";
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(Path::new(location).components().all(is_plain), Format, "{outside}");
    let real = |path: &Path| {
        path.canonicalize().map_err(|error| Error::new(ErrorKind::Io, error.to_string()))
    };
    let folder = real(&path.with_file_name("."))?;
    let file = real(&folder.join(location))?;
    let is_inside = file.starts_with(&folder) || file.parent() == real(path)?.parent();
    ensure!(is_inside, Format, "{outside}");
    ensure!(file.is_file(), Io, "it is not a regular file");
    Ok(file)
}
