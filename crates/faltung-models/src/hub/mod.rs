//! Files from Hugging Face, through the cache that Python's libraries use.

mod cache;
mod client;
mod download;
mod environment;
mod retry;

use std::cell::OnceCell;
use std::io;
use std::path::{Path, PathBuf};

use cache::Cache;
use client::Client;
use download::download;
use faltung::{Error, ErrorKind, Result};
use faltung_core::bail;

use crate::name::Name;

pub(crate) struct Repository {
    name: Name,
    cache: Cache,
    /// The commit of the first file that was found. All later files come from the same commit, even
    /// if the branch has moved on.
    commit: OnceCell<String>,
    /// Made for the first request, so that a cached model needs no certificates.
    client: OnceCell<Client>,
}

impl Repository {
    pub fn new(name: Name) -> Result<Repository> {
        let cache = Cache::of(&name.repository)?;
        Ok(Repository { name, cache, commit: OnceCell::new(), client: OnceCell::new() })
    }

    /// The first of these files that is cached, or else the first that the repository has.
    pub fn file(&self, files: &[&str]) -> Result<Option<PathBuf>> {
        if let Some(path) = self.cached(files) {
            return Ok(Some(path));
        }
        if let Some(variable) = environment::offline() {
            let (file, folder) = (files[0], self.cache.folder.display());
            bail!(Io, "{variable} forbids downloads, and the cache {folder} has no {file}");
        }
        let fetch = |file: &&str| {
            let subject = format!("there is no such folder, and Hugging Face did not give {file}");
            self.fetch(file).map_err(|error| error.about(subject)).transpose()
        };
        files.iter().find_map(fetch).transpose()
    }

    fn cached(&self, files: &[&str]) -> Option<PathBuf> {
        let commit =
            self.commit.get().cloned().or_else(|| self.cache.commit(&self.name.revision))?;
        let mut paths = files.iter().map(|file| self.cache.path(&commit, file));
        paths.find(|path| path.is_file()).inspect(|_| _ = self.commit.set(commit.clone()))
    }

    fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let (client, Name { repository, revision }) = (self.client()?, &self.name);
        let revision = self.commit.get().unwrap_or(revision);
        let Some(remote) = client.describe(repository, revision, file)? else { return Ok(None) };
        self.cache.add(file, &remote, |path| download(client, file, &remote, path))?;
        if self.commit.set(remote.commit.clone()).is_ok() {
            self.cache.set_commit(revision, &remote.commit)?;
        }
        Ok(Some(self.cache.path(&remote.commit, file)))
    }

    fn client(&self) -> Result<&Client> {
        match self.client.get() {
            Some(client) => Ok(client),
            None => Client::new().map(|client| self.client.get_or_init(|| client)),
        }
    }
}

fn failed_at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error::new(ErrorKind::Io, format!("{}: {error}", path.display()))
}
