//! Where a model's files are: in a folder, or on Hugging Face.

use std::fs::File;
use std::path::{Path, PathBuf};

use faltung::nn::StateDict;
use faltung::{Result, Tensor, internal, io};
use faltung_core::{bail, ensure};
use serde::de::DeserializeOwned;

#[cfg(feature = "hub")]
use crate::hub::Repository;
use crate::name::{Name, is_inside};

/// The path of one file of a model, which is downloaded unless it is in the cache.
///
/// `model` is a folder, or a Hugging Face name such as `OWNER/NAME` or `OWNER/NAME@REVISION`.
/// `file` is relative to it, with `/` between its parts. Files of one commit lie beside each other
/// as they do in the repository. Do not change them, since other programs share the cache.
///
/// ```no_run
/// let path = faltung_models::fetch("timm/resnet18.a1_in1k", "model.safetensors")?;
/// let weights = faltung::io::load(path)?;
/// # Ok::<(), faltung::Error>(())
/// ```
pub fn fetch(model: impl AsRef<Path>, file: &str) -> Result<PathBuf> {
    let model = model.as_ref();
    let path = Source::find(model).and_then(|source| source.file(&[file]));
    path.map_err(|error| error.about(model.display()).during("fetch"))
}

pub(crate) enum Source {
    Folder(PathBuf),
    #[cfg(feature = "hub")]
    Hub(Box<Repository>),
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
        match model.to_str().and_then(Name::parse) {
            #[cfg(feature = "hub")]
            Some(name) => Ok(Source::Hub(Repository::new(name)?.into())),
            #[cfg(not(feature = "hub"))]
            Some(_) => bail!(Io, "there is no such folder, and downloads need the feature hub"),
            None => bail!(
                Io,
                "there is no such folder, and it is not a Hugging Face name, which is OWNER/NAME or \
                 OWNER/NAME@REVISION, with an owner such as timm"
            ),
        }
    }

    /// The first of these files that the model has, or if one is cached, that one.
    pub fn file(&self, names: &[&str]) -> Result<PathBuf> {
        if let Some(name) = names.iter().find(|name| !is_inside(name)) {
            bail!(Argument, "{name:?} is not the path of a file inside the model");
        }
        let found = match self {
            Source::Folder(folder) => {
                names.iter().map(|name| folder.join(name)).find(|path| path.is_file())
            }
            #[cfg(feature = "hub")]
            Source::Hub(repository) => repository.file(names)?,
        };
        let names = names.join(" or ");
        found.map_or_else(|| bail!(Io, "there is no such model, or it has no {names}"), Ok)
    }

    pub fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        read_json(&self.file(&[name])?)
    }

    /// Loads the weights, and checks that they have at least `least` elements. Build the network
    /// only after this, so that a bad configuration cannot make it allocate far more than the files
    /// hold.
    pub fn weights(&self, least: f64) -> Result<StateDict> {
        let weights = match self {
            Source::Folder(folder) => io::load(folder),
            #[cfg(feature = "hub")]
            Source::Hub(_) => io::load(self.fetch_weights()?),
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

    /// The file of the weights, or the index of their shards, which then lie beside it.
    #[cfg(feature = "hub")]
    fn fetch_weights(&self) -> Result<PathBuf> {
        #[derive(serde::Deserialize)]
        struct Index {
            weight_map: std::collections::BTreeMap<String, String>,
        }
        let path = self.file(&internal::WEIGHT_FILES)?;
        if path.extension().is_some_and(|extension| extension == "json") {
            for shard in read_json::<Index>(&path)?.weight_map.values() {
                self.file(&[shard])?;
            }
        }
        Ok(path)
    }
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let name = path.file_name().unwrap_or_default().display();
    let file = File::open(path).or_else(|error| bail!(Io, "{name}: {error}"))?;
    serde_json::from_slice(&internal::read_json(file).map_err(|error| error.about(&name))?)
        .or_else(|error| bail!(Format, "{name}: {error}"))
}
