//! Where a model's files are: in a folder, or on Hugging Face.

use std::fs::File;
use std::path::{Path, PathBuf};

use faltung::nn::StateDict;
use faltung::{Result, Tensor, internal, io};
use faltung_core::{bail, ensure};
use serde::de::DeserializeOwned;

pub(crate) enum Source {
    Folder(PathBuf),
    #[cfg(feature = "hub")]
    Hub {
        owner: String,
        name: String,
    },
}

impl Source {
    /// Runs `read` on the model of this name or path. Errors say which that was.
    pub fn read<T>(model: &Path, read: impl FnOnce(&Source) -> Result<T>) -> Result<T> {
        let result = Source::find(model).and_then(|source| read(&source));
        result.map_err(|error| error.about(model.display()).during("load"))
    }

    fn find(model: &Path) -> Result<Source> {
        if model.is_dir() {
            return Ok(Source::Folder(model.into()));
        }
        if model.exists() {
            bail!(Io, "it is a file; give the folder that holds config.json and the weights");
        }
        let is_name = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|char| char.is_ascii_alphanumeric() || "-_.".contains(char))
        };
        match model.to_str().and_then(|model| model.split_once('/')) {
            #[cfg(feature = "hub")]
            Some((owner, name)) if is_name(owner) && is_name(name) => {
                Ok(Source::Hub { owner: owner.into(), name: name.into() })
            }
            #[cfg(not(feature = "hub"))]
            Some((owner, name)) if is_name(owner) && is_name(name) => {
                bail!(Io, "there is no such folder, and downloads need the feature hub")
            }
            _ => bail!(
                Io,
                "there is no such folder, and it is no Hugging Face name, which starts with an owner such as timm/"
            ),
        }
    }

    /// The first of these files that the model has, or if one is cached, that one.
    fn file(&self, names: &[&str]) -> Result<PathBuf> {
        let found = match self {
            Source::Folder(folder) => {
                names.iter().map(|name| folder.join(name)).find(|path| path.is_file())
            }
            #[cfg(feature = "hub")]
            Source::Hub { owner, name } => download(owner, name, names).or_else(|error| {
                let causes =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                        error.source()
                    });
                let cause = causes.last().map_or(String::new(), ToString::to_string);
                bail!(
                    Io,
                    "there is no such folder, and Hugging Face did not give {}: {cause}",
                    names[0]
                )
            })?,
        };
        found.map_or_else(|| bail!(Io, "there is no such model, or it has no {}", names[0]), Ok)
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let file = File::open(self.file(&[name])?).or_else(|error| bail!(Io, "{name}: {error}"))?;
        serde_json::from_slice(&internal::read_json(file).map_err(|error| error.about(name))?)
            .or_else(|error| bail!(Format, "{name}: {error}"))
    }

    /// The weights of a model whose configuration calls for at least so many numbers. Only after this
    /// check may the configuration decide how much is allocated.
    pub fn weights(&self, least: f64) -> Result<StateDict> {
        let weights = match self {
            Source::Folder(folder) => io::load(folder),
            #[cfg(feature = "hub")]
            Source::Hub { .. } => io::load(self.file(&["model.safetensors", "pytorch_model.bin"])?),
        }?;
        let stored = |tensor: &Tensor| tensor.numel().min(internal::array(tensor).layout.extent());
        let found: f64 = weights.values().map(|tensor| stored(tensor) as f64).sum();
        ensure!(
            least <= found,
            Format,
            "config.json calls for at least {least} parameters, but the weights have only {found}"
        );
        Ok(weights)
    }
}

#[cfg(feature = "hub")]
fn download(owner: &str, name: &str, files: &[&str]) -> hf_hub::HFResult<Option<PathBuf>> {
    use hf_hub::HFError;

    let repository = hf_hub::HFClientSync::new()?.model(owner, name);
    for cached in [true, false] {
        for &file in files {
            match repository.download_file().filename(file).local_files_only(cached).send() {
                Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => {}
                result => return result.map(Some),
            }
        }
    }
    Ok(None)
}
