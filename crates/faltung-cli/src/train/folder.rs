//! A folder with a subfolder of pictures for each class.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use faltung::Tensor;
use faltung::data::Dataset;
use faltung::image::{self, Preprocess};
use flate2::Crc;

use super::data::{Data, Examples};
use super::progress;
use crate::printable;

/// Beyond so many bytes, scaled pictures are not kept, but decoded again for each epoch.
const CACHE_BYTES: usize = 2 << 30;
/// One in so many pictures of each class is held out.
const HOLD_OUT: usize = 5;
/// What operating systems and archivers leave, beside files whose names start with a dot.
const LITTER: [&str; 5] = ["__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r"];
/// The extensions of files that are clearly no pictures, and so go without a warning.
const NOTES: [&str; 7] = ["csv", "json", "md", "txt", "xml", "xmp", "aae"];

/// The files of each class.
type Classes = BTreeMap<String, Vec<PathBuf>>;

pub struct Listing {
    pub name: String,
    folder: PathBuf,
    train: Classes,
    /// A ready-made split, and what it is called.
    held_out: Option<(Classes, &'static str)>,
}

impl Listing {
    pub fn of(folder: &Path) -> Result<Listing> {
        let entries = entries(folder)?;
        let subfolder = |names: &[&str]| {
            let is_named = |path: &&PathBuf| names.contains(&name_of(path).to_lowercase().as_str());
            entries.iter().filter(|path| path.is_dir()).find(is_named)
        };
        let (mut train, mut held_out) = (classes(folder)?, None);
        // A class may be called `train` too, but then it holds pictures and not folders.
        if let Some(part) =
            subfolder(&["train", "training"]).map(|path| classes(path)).transpose()?
            && part.len() > 1
        {
            let validation = subfolder(&["val", "valid", "validation"]).zip(Some("validation"));
            if let Some((path, name)) =
                validation.or(subfolder(&["test", "testing"]).zip(Some("test")))
            {
                held_out = Some((classes(path)?, name)).filter(|(classes, _)| !classes.is_empty());
            }
            train = part;
        }
        ensure!(
            train.len() > 1,
            "{} needs at least two subfolders of pictures, one for each class, or four IDX files",
            folder.display()
        );
        let name = name_of(&folder.canonicalize()?);
        Ok(Listing { name, folder: folder.into(), train, held_out })
    }

    /// Reads each picture once, to leave out those that are unreadable.
    pub fn load(self, preprocess: &Preprocess, seed: u64) -> Result<Data> {
        let mut room = CACHE_BYTES;
        let mut train = read(self.train, preprocess, &mut room)?;
        ensure!(
            train.len() > 1,
            "fewer than two classes in {} have a picture that can be read",
            self.folder.display()
        );
        let (held_out, held_out_name) = match self.held_out {
            Some((classes, name)) => (read(classes, preprocess, &mut room)?, name),
            None => (hold_out(&mut train, seed)?, "validation"),
        };
        ensure!(
            !held_out.is_empty(),
            "there is no picture to validate on; add more to {}",
            self.folder.display()
        );

        let (labels, mut checksum) = (Vec::from_iter(train.keys().cloned()), Crc::new());
        let mut examples = |classes: BTreeMap<String, Vec<Picture>>, augment| {
            let mut pictures = Vec::new();
            for (name, own) in classes {
                let label = labels.binary_search(&name).ok();
                let label = label
                    .with_context(|| format!("the class {name:?} has no training pictures"))?;
                own.iter().for_each(|own| {
                    checksum.update(format!("{name}/{}", name_of(&own.path)).as_bytes())
                });
                pictures.extend(own.into_iter().map(|picture| (picture, label as i64)));
            }
            anyhow::Ok(Arc::new(Pictures { pictures, preprocess: preprocess.clone(), augment })
                as Examples)
        };
        let (train, held_out) = (examples(train, true)?, examples(held_out, false)?);
        Ok(Data { train, held_out, held_out_name, labels, fingerprint: checksum.sum() })
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// What a folder holds, sorted, and without litter.
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let all =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut all: Vec<PathBuf> =
        all.with_context(|| format!("cannot read the folder {}", folder.display()))?;
    all.retain(|path| {
        let name = name_of(path).to_lowercase();
        !name.starts_with('.') && !LITTER.contains(&name.as_str())
    });
    all.sort();
    Ok(all)
}

/// The subfolders that have files at any depth, but for those that hold a model.
fn classes(folder: &Path) -> Result<Classes> {
    let mut classes = Classes::new();
    for class in entries(folder)?
        .iter()
        .filter(|path| path.is_dir() && !path.join("model.safetensors").exists())
    {
        let mut files = Vec::new();
        collect_files(class, &mut vec![folder.canonicalize()?], &mut files)?;
        if !files.is_empty() {
            classes.entry(name_of(class)).or_default().extend(files);
        }
    }
    Ok(classes)
}

fn collect_files(folder: &Path, seen: &mut Vec<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    // Links may lead in a circle.
    let real = folder.canonicalize()?;
    if seen.contains(&real) {
        return Ok(());
    }
    seen.push(real);
    for path in entries(folder)? {
        let extension = path.extension().unwrap_or_default();
        if path.is_dir() {
            collect_files(&path, seen, files)?;
        } else if (path.is_file() || !path.exists())
            && !NOTES.iter().any(|note| extension.eq_ignore_ascii_case(note))
        {
            files.push(path);
        }
    }
    Ok(())
}

struct Picture {
    path: PathBuf,
    scaled: Option<Tensor>,
}

fn scaled(path: &Path, preprocess: &Preprocess) -> faltung::Result<Tensor> {
    preprocess.scale(&image::read(path)?).map_err(|error| error.about(path.display()))
}

/// The readable pictures of the classes that have any. They are kept while there is `room`.
fn read(
    classes: Classes,
    preprocess: &Preprocess,
    room: &mut usize,
) -> Result<BTreeMap<String, Vec<Picture>>> {
    let files =
        classes.iter().flat_map(|(class, paths)| paths.iter().map(move |path| (class, path)));
    let paths =
        Arc::new(Files(files.clone().map(|(_, path)| path.clone()).collect(), preprocess.clone()));
    let bar = progress::bar("reading".into(), paths.len())?;
    let mut readable = BTreeMap::<_, Vec<_>>::new();
    for ((class, path), outcome) in files.zip(paths.batches(1).workers(faltung::num_threads())) {
        bar.inc(1);
        match outcome.and_then(|batch| batch.squeeze(0)) {
            Ok(picture) => {
                *room = room.saturating_sub(picture.numel());
                let picture =
                    Picture { path: path.clone(), scaled: (*room > 0).then_some(picture) };
                readable.entry(class.clone()).or_default().push(picture);
            }
            Err(error) => bar.suspend(|| crate::warn_skipped(&error)),
        }
    }
    Ok(readable)
}

/// Takes a random part out of each class that has more than one picture.
fn hold_out(
    classes: &mut BTreeMap<String, Vec<Picture>>,
    seed: u64,
) -> Result<BTreeMap<String, Vec<Picture>>> {
    let (mut held_out, mut generator) = (BTreeMap::new(), faltung::Generator::new(seed));
    for (name, pictures) in classes {
        if pictures.len() == 1 {
            eprintln!(
                "warning: the class {} has one picture, so none is held out",
                printable(name)
            );
            continue;
        }
        let ranks = faltung::with_generator(&mut generator, || Tensor::randperm(pictures.len()))?;
        let (mut ranks, count) =
            (ranks.to_vec::<i64>()?.into_iter(), (pictures.len() / HOLD_OUT).max(1));
        let taken =
            pictures.extract_if(.., |_| ranks.next().is_some_and(|rank| rank < count as i64));
        held_out.insert(name.clone(), taken.collect());
    }
    Ok(held_out)
}

/// Files as scaled pictures, each of its own size.
struct Files(Vec<PathBuf>, Preprocess);

impl Dataset for Files {
    type Item = Tensor;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> faltung::Result<Tensor> {
        scaled(&self.0[index], &self.1)
    }
}

struct Pictures {
    pictures: Vec<(Picture, i64)>,
    preprocess: Preprocess,
    augment: bool,
}

impl Dataset for Pictures {
    type Item = (Tensor, Tensor);

    fn len(&self) -> usize {
        self.pictures.len()
    }

    fn get(&self, index: usize) -> faltung::Result<(Tensor, Tensor)> {
        let (Picture { path, scaled: kept }, label) = &self.pictures[index];
        let picture = kept.clone().map_or_else(|| scaled(path, &self.preprocess), Ok)?;
        let prepare = if self.augment { Preprocess::augment } else { Preprocess::apply };
        Ok((prepare(&self.preprocess, &picture)?, Tensor::new(*label)?))
    }
}
