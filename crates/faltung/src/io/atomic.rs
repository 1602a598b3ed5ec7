//! Replacing a file all at once.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use faltung_core::{Error, ErrorKind, Result, bail, ensure};

use super::failed;

const PREFIX: &str = ".faltung-";
const SUFFIX: &str = ".partial";

/// Calls `fill` to write a temporary file beside `path`, syncs that to disk, and renames it to
/// `path`.
pub(super) fn write(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
) -> Result<()> {
    // If `path` is a symbolic link, replace the file that it points at.
    let path = &fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let old = fs::metadata(path).ok();
    if let Some(old) = &old {
        ensure!(old.is_file(), Io, "it exists, and is not a regular file");
        ensure!(!old.permissions().readonly(), Io, "it is read-only");
    }
    let Some(folder) = path.parent() else { bail!(Io, "it is not the name of a file") };
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    remove_abandoned(folder);

    let name = format!("{PREFIX}{:016x}{SUFFIX}", RandomState::new().hash_one(0));
    let partial = Partial(folder.join(name));
    let file = File::create_new(&partial.0).map_err(|error| {
        Error::new(ErrorKind::Io, format!("cannot write in {}: {error}", folder.display()))
    })?;
    // The lock keeps `remove_abandoned` away from this file. On a file system without locks, that
    // function cannot lock it either, and so removes nothing.
    _ = file.lock();
    if let Some(old) = old {
        _ = file.set_permissions(old.permissions());
    }
    let mut writer = BufWriter::new(&file);
    fill(&mut writer)?;
    writer.flush().and_then(|()| file.sync_all()).map_err(failed)?;
    fs::rename(&partial.0, path).map_err(failed)?;
    // This makes the new name survive a power cut, on systems that can open a folder.
    _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(())
}

/// A file that is removed unless it has been renamed.
struct Partial(PathBuf);

impl Drop for Partial {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// Removes the temporary files of writers that were killed: those that have data and are not
/// locked. A live writer locks its file before it writes the first byte.
fn remove_abandoned(folder: &Path) {
    let is_partial = |name: &OsStr| {
        name.to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX))
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if is_partial(&entry.file_name())
            && entry.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            _ = fs::remove_file(entry.path());
        }
    }
}
