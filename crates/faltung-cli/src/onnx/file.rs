//! An ONNX file on this machine or on Hugging Face.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use faltung_graph::Model;
use faltung_models::fetch;

use crate::terminal::relay_warnings;
use crate::text::name_text;

pub struct OnnxFile {
    pub path: PathBuf,
    origin: Option<Origin>,
}

/// Where on Hugging Face a file came from.
struct Origin {
    /// `OWNER/REPO@COMMIT`. The weights must be of the file's commit, even if its branch has moved.
    snapshot: String,
    /// The file's folder in the repository, part by part.
    folder: Vec<String>,
}

impl OnnxFile {
    /// The file at this path, or if there is none, `OWNER/REPO[@REVISION]/PATH` on Hugging Face.
    pub fn find(name: &Path) -> Result<OnnxFile> {
        let text = name_text(name);
        if name.is_dir() {
            bail!("{text} is a folder; give the ONNX file in it");
        }
        if !matches!(name.try_exists(), Ok(false)) {
            return Ok(OnnxFile { path: name.into(), origin: None });
        }
        let parts = Vec::from_iter(text.split('/'));
        let is_local = name.has_root() || text.starts_with('.');
        if is_local || parts.len() < 3 || Path::new(parts[0]).join(parts[1]).exists() {
            bail!("there is no file {text}; one on Hugging Face is named OWNER/REPO/PATH");
        }
        let (repository, inside) = (parts[..2].join("/"), &parts[2..]);
        let fetched = relay_warnings(|| fetch(&repository, &inside.join("/")));
        let path = fetched.with_context(|| format!("there is no file {text}"))?;

        // The cache holds it as `snapshots/COMMIT/PATH`.
        let commit = path.ancestors().nth(inside.len()).and_then(Path::file_name);
        let commit = name_text(commit.context("the cache has no folder for the file's commit")?);
        let bare = repository.split_once('@').map_or(&*repository, |(bare, _)| bare);
        let folder = inside[..inside.len() - 1].iter().map(|&part| part.into()).collect();
        Ok(OnnxFile { path, origin: Some(Origin { snapshot: format!("{bare}@{commit}"), folder }) })
    }

    /// For a file from Hugging Face, puts the files with its external weights beside it.
    pub fn fetch_weights(&self) -> Result<()> {
        let Some(Origin { snapshot, folder }) = &self.origin else { return Ok(()) };
        let summary = faltung_graph::inspect(&self.path)?;
        // Loading will refuse such a file, so its weights are not worth a download.
        if !summary.unsupported.is_empty() {
            return Ok(());
        }
        for file in &summary.external_files {
            let own = file.split('/').filter(|part| !matches!(*part, "" | "."));
            let parts = Vec::from_iter(folder.iter().map(String::as_str).chain(own));
            let fetched = relay_warnings(|| fetch(snapshot, &parts.join("/")));
            fetched.context("the model's external weights are missing")?;
        }
        Ok(())
    }

    pub fn load(&self) -> Result<Model> {
        Ok(relay_warnings(|| Model::load(&self.path))?)
    }
}
