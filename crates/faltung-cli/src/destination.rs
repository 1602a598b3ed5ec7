//! The file that a command writes.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::text::name_text;

/// Refuses a destination before any time is spent on the model.
pub fn check(path: &Path, overwrite: bool) -> Result<()> {
    let name = name_text(path);
    ensure!(!path.is_dir(), "{name} is a folder; give --out the name of a file");
    let is_free = overwrite || path.symlink_metadata().is_err();
    ensure!(is_free, "{name} exists; give --overwrite (which replaces it) or another --out");
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(folder.is_none_or(Path::is_dir), "the folder for {name} does not exist");
    Ok(())
}
