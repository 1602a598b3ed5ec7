//! A model in several files, with an index that says which has each tensor.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use faltung_core::{Result, bail, ensure};
use serde_json::{Value, json};

use super::entries::Entries;
use super::{about, damaged, failed, has_extension, in_file, open, read_file, save, save_bytes};
use crate::Tensor;
use crate::nn::StateDict;

/// What a folder may call its weights, in the order in which Hugging Face looks.
pub const WEIGHT_FILES: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];

pub(super) fn read_folder(folder: &Path) -> Result<Entries> {
    let Some(name) = WEIGHT_FILES.iter().find(|name| folder.join(name).is_file()) else {
        bail!(Io, "the folder has none of {}", WEIGHT_FILES.join(", "));
    };
    let path = &folder.join(name);
    about(name, || if has_extension(path, "json") { read_index(path) } else { read_file(path) })
}

pub(super) fn read_index(path: &Path) -> Result<Entries> {
    let mut index: Value =
        serde_json::from_slice(&super::json::read(open(path)?)?).map_err(damaged)?;
    let files = index.get_mut("weight_map").map(|files| serde_json::from_value(files.take()));
    let Some(Ok(files)): Option<Result<BTreeMap<String, String>, _>> = files else {
        bail!(Format, "it is not the index of a sharded model, which has a weight_map");
    };
    let mut entries = Entries::new();
    for file in BTreeSet::from_iter(files.values()) {
        let is_inside = Path::new(file)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        ensure!(is_inside, Format, "the shard {file} lies outside the index's folder");
        let shard = about(file, || read_file(&path.with_file_name(file)))?;
        entries.extend(
            shard.into_iter().filter(|(name, _)| files.get(name).is_none_or(|own| own == file)),
        );
    }
    match files.iter().find(|(name, _)| !entries.contains_key(*name)) {
        Some((name, file)) => bail!(Format, "{file} lacks {name}, which the index puts there"),
        None => Ok(entries),
    }
}

/// Writes safetensors files with at most `max_bytes` of elements each, unless one tensor has more,
/// and their index. The folder is made if need be, and must not hold a model already, since
/// several files cannot be replaced at once.
///
/// ```
/// # use faltung::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model");
/// let state = nn::Module::state_dict(&nn::Linear::new(100, 100)?);
/// io::save_sharded(&state, &path, 1000)?;
/// assert!(path.join("model-00002-of-00002.safetensors").exists());
/// assert_eq!(io::load(&path)?, state);
/// # Ok::<(), Error>(())
/// ```
pub fn save_sharded(state: &StateDict, folder: impl AsRef<Path>, max_bytes: u64) -> Result<()> {
    let folder = folder.as_ref();
    in_file("save_sharded", folder, || {
        let taken = WEIGHT_FILES[..2].iter().find(|name| folder.join(name).exists());
        ensure!(taken.is_none(), Io, "the folder already has a {}", taken.unwrap_or(&""));
        std::fs::create_dir_all(folder).map_err(failed)
    })?;
    let size = |tensor: &Tensor| (tensor.numel() * tensor.dtype().size()) as u64;
    let (mut shards, mut filled) = (Vec::<StateDict>::new(), 0);
    for (name, tensor) in state {
        filled += size(tensor);
        if shards.is_empty() || filled > max_bytes {
            shards.push(StateDict::new());
            filled = size(tensor);
        }
        shards.last_mut().expect("there is one").insert(name.clone(), tensor.clone());
    }
    let mut files = BTreeMap::new();
    for (number, shard) in (1..).zip(&shards) {
        let file = format!("model-{number:05}-of-{:05}.safetensors", shards.len());
        save(shard, folder.join(&file))?;
        files.extend(shard.keys().map(|name| (name, file.clone())));
    }
    let total: u64 = state.values().map(size).sum();
    let index = json!({ "metadata": { "total_size": total }, "weight_map": files });
    save_bytes(format!("{index:#}\n").as_bytes(), folder.join(WEIGHT_FILES[1]))
}
