//! One repository's part of the cache, laid out as Python's `huggingface_hub` lays it out:
//!
//! ```text
//! models--OWNER--NAME/refs/REVISION           the commit of a branch or tag
//! models--OWNER--NAME/blobs/ETAG              a file's content
//! models--OWNER--NAME/snapshots/COMMIT/FILE   a link to the blob
//! .locks/models--OWNER--NAME/ETAG.lock        locked while the blob is downloaded
//! ```

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::symlink;
#[cfg(windows)]
use std::os::windows::fs::symlink_file as symlink;
use std::path::{Path, PathBuf};

use faltung::{Result, internal};

use super::client::RemoteFile;
use super::{environment, failed_at};
use crate::name::is_component;

pub(super) struct Cache {
    pub folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn of(repository: &str) -> Result<Cache> {
        let (root, name) = (environment::cache()?, repository.replace('/', "--"));
        let name = format!("models--{name}");
        Ok(Cache { folder: root.join(&name), locks: root.join(".locks").join(name) })
    }

    /// The commit that a revision had when it was last asked for.
    pub fn commit(&self, revision: &str) -> Option<String> {
        if matches!(revision.len(), 40 | 64) && revision.chars().all(|own| own.is_ascii_hexdigit())
        {
            return Some(revision.to_lowercase());
        }
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| is_component(commit))
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        let path = self.folder.join("refs").join(revision);
        create_parent(&path)?;
        internal::save_bytes(commit.as_bytes(), path)
    }

    /// Where a file is, if it is cached.
    pub fn path(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(file)
    }

    /// Adds a file. Unless its content is there already, `download` completes it at the path that
    /// it is given. Of the processes that want one file, one does this, and the others wait.
    pub fn add(
        &self,
        file: &str,
        RemoteFile { commit, etag, .. }: &RemoteFile,
        download: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let (path, blob) = (self.path(commit, file), self.folder.join("blobs").join(etag));
        if path.is_file() {
            return Ok(());
        }
        create_parent(&path)?;
        create_parent(&blob)?;
        let lock = self.lock(etag);
        if path.is_file() {
            return Ok(());
        }
        // Some cluster file systems have no locks. There, each process downloads its own copy.
        let partial = blob.with_file_name(match lock {
            Ok(_) => format!("{etag}.incomplete"),
            Err(_) => format!("{etag}.{:x}.incomplete", RandomState::new().hash_one(())),
        });
        let is_new = !blob.is_file();
        if is_new {
            download(&partial)?;
            // Where the lock did not hold, another process may have finished first.
            if blob.is_file() {
                _ = fs::remove_file(&partial);
            } else if let Err(error) = fs::rename(&partial, &blob)
                && !blob.is_file()
            {
                return Err(failed_at(&blob)(error));
            }
        }
        if path.is_file() || link(file, etag, &path) {
            return Ok(());
        }
        // Without a symbolic link, the snapshot needs the file itself. A new blob is moved there.
        // An older one is copied, since other snapshots may link to it.
        let moved = match is_new {
            true => fs::rename(&blob, &path),
            false => fs::copy(&blob, &partial).and_then(|_| fs::rename(&partial, &path)),
        };
        moved.map_err(failed_at(&path))
    }

    /// Waits for a blob's lock, which lasts until the file is closed.
    fn lock(&self, etag: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let path = self.locks.join(format!("{etag}.lock"));
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        file.lock().map(|()| file)
    }
}

/// Makes `path` a relative link to a blob, and says whether that could be done.
fn link(file: &str, etag: &str, path: &Path) -> bool {
    let ups = file.split('/').map(|_| "..");
    let target = PathBuf::from_iter(ups.chain(["..", "blobs", etag]));
    !environment::is_on("HF_HUB_DISABLE_SYMLINKS")
        && (symlink(target, path).is_ok() || path.is_file())
}

fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| fs::create_dir_all(parent).map_err(failed_at(parent)))
}
