//! The pictures of a folder as examples.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use faltung::Tensor;
use faltung::data::Dataset;
use faltung::image::{self, Preprocess};
use flate2::Crc;

use super::folder::{Classes, Listing, name_of};
use super::{Data, Examples};
use crate::terminal::{bar, relay_warnings, warn, warn_skipped};
use crate::text::{first_names, name_text};

/// The size of the cache of scaled pictures. Those that do not fit are decoded again in each epoch.
const CACHE_BYTES: usize = 2 << 30;
/// Without a validation split, one of every `HOLD_OUT` pictures of each class is held out.
const HOLD_OUT: usize = 5;

impl Listing {
    /// Reads each picture once, to leave out those that are unreadable.
    pub fn load(self, preprocess: &Preprocess, seed: u64, augment: bool) -> Result<Data> {
        let mut room = CACHE_BYTES;
        let mut train = read(self.train, preprocess, &mut room)?;
        ensure!(
            train.len() > 1,
            "fewer than two classes in {} have a picture that can be read",
            name_text(&self.folder)
        );
        let (held_out, held_out_name) = match self.held_out {
            Some((classes, name)) => (read(classes, preprocess, &mut room)?, name),
            None => (hold_out(&mut train, seed)?, "validation"),
        };
        ensure!(
            !held_out.is_empty(),
            "there is no picture to validate on; add more to {}",
            name_text(&self.folder)
        );

        let (names, mut checksum) = (Vec::from_iter(train.keys().cloned()), Crc::new());
        let labels = Vec::from_iter(names.iter().map(name_text));
        let counts = train.values().map(Vec::len).collect();
        let mut examples = |classes: Readable, augment| {
            let mut pictures = Vec::new();
            for (name, own) in classes {
                let label = names.binary_search(&name).ok();
                let label = label.with_context(|| {
                    format!(
                        "{} is of the class \"{}\", which is none of those to train on: {}",
                        name_text(&own[0].path),
                        name_text(&name),
                        first_names(&labels, 10)
                    )
                })?;
                // Existing checkpoints hold the checksum of exactly this text, so it must not
                // change, although `display` is lossy for names that are not UTF-8.
                own.iter().for_each(|own| {
                    let text = format!("{}/{}", name.display(), name_of(&own.path).display());
                    checksum.update(text.as_bytes());
                });
                pictures.extend(own.into_iter().map(|picture| (picture, label as i64)));
            }
            anyhow::Ok(Arc::new(Pictures { pictures, preprocess: preprocess.clone(), augment })
                as Examples)
        };
        let (train, held_out) = (examples(train, augment)?, examples(held_out, false)?);
        Ok(Data { train, held_out, held_out_name, labels, counts, fingerprint: checksum.sum() })
    }
}

/// The readable pictures of each class.
type Readable = BTreeMap<OsString, Vec<Picture>>;

struct Picture {
    path: PathBuf,
    scaled: Option<Tensor>,
}

fn scaled(path: &Path, preprocess: &Preprocess) -> faltung::Result<Tensor> {
    let picture = relay_warnings(|| image::load(path))?;
    preprocess.scale(&picture).map_err(|error| error.about(name_text(path)))
}

/// The scaled pictures in order, each of its own size. They are decoded ahead on all threads.
pub fn decode(
    paths: Vec<PathBuf>,
    preprocess: &Preprocess,
) -> impl Iterator<Item = faltung::Result<Tensor>> + use<> {
    let batches =
        Arc::new(Files(paths, preprocess.clone())).batches(1).workers(faltung::num_threads());
    batches.into_iter().map(|batch| batch?.squeeze(0))
}

/// Decodes all pictures, and leaves out those that are unreadable and the classes that then have
/// none. `room` is the number of bytes left in the cache.
fn read(classes: Classes, preprocess: &Preprocess, room: &mut usize) -> Result<Readable> {
    let files =
        classes.iter().flat_map(|(class, paths)| paths.iter().map(move |path| (class, path)));
    let paths = Vec::from_iter(files.clone().map(|(_, path)| path.clone()));
    let bar = bar("reading".into(), paths.len())?;
    let mut readable = Readable::new();
    for ((class, path), outcome) in files.zip(decode(paths, preprocess)) {
        bar.inc(1);
        match outcome {
            Ok(picture) => {
                *room = room.saturating_sub(picture.numel());
                let picture =
                    Picture { path: path.clone(), scaled: (*room > 0).then_some(picture) };
                readable.entry(class.clone()).or_default().push(picture);
            }
            Err(error) => warn_skipped(&error),
        }
    }
    Ok(readable)
}

/// Takes a random part out of each class that has more than one picture.
fn hold_out(classes: &mut Readable, seed: u64) -> Result<Readable> {
    let (mut held_out, mut generator) = (BTreeMap::new(), faltung::Generator::new(seed));
    for (name, pictures) in classes {
        if pictures.len() == 1 {
            warn(&format!("the class {} has one picture, so none is held out", name_text(name)));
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
