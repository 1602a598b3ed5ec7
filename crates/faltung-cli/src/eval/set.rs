//! The labelled pictures that a model is evaluated on.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use faltung::Tensor;
use faltung::image::{self, Preprocess};

use crate::data::folder::{self, TEST, TRAIN, VALIDATION, split_named};
use crate::data::{LabelOptions, idx, pictures};
use crate::text::{composed, first_names, name_text};

pub struct TestSet {
    /// Where the pictures are from.
    pub source: String,
    /// The true class of each picture, as an index into the model's labels.
    pub classes: Vec<usize>,
    pictures: Pictures,
}

enum Pictures {
    Files(Vec<PathBuf>),
    /// `[count, channels, height, width]`
    Idx(Tensor),
}

impl TestSet {
    pub fn at(folder: &Path, options: &LabelOptions, labels: &[String]) -> Result<TestSet> {
        let labelled = options.read(folder)?;
        if labelled.is_none() && idx::is_in(folder) {
            return TestSet::of_idx(folder, labels.len());
        }
        let parts = folder::classes(folder)?;
        let in_folder = |path: &Path| {
            labelled
                .as_ref()
                .map_or_else(|| folder::classes(path), |all| Ok(folder::within(all, path)))
        };
        // As in training, `test` is a class unless there is a `train` beside it.
        let splits = [TEST, VALIDATION]
            .map(|words| split_named(&parts, TRAIN).and(split_named(&parts, words)));
        let candidates =
            splits.into_iter().flatten().map(|name| folder.join(name)).chain([folder.into()]);
        for candidate in candidates {
            let classes = in_folder(&candidate)?;
            if !classes.is_empty() {
                return TestSet::of_files(name_text(candidate), classes, labels);
            }
        }
        bail!("{} needs a subfolder of pictures for each class, or --labels", name_text(folder))
    }

    fn of_files(source: String, given: folder::Classes, labels: &[String]) -> Result<TestSet> {
        let (mut classes, mut paths) = (Vec::new(), Vec::new());
        let known = Vec::from_iter(labels.iter().map(|label| composed(label)));
        for (name, own) in given {
            let name = name_text(name);
            let wanted = composed(&name);
            let found = Vec::from_iter((0..labels.len()).filter(|&class| known[class] == wanted));
            ensure!(
                found.len() < 2,
                "the model has {} classes with the name \"{name}\"",
                found.len()
            );
            let Some(&class) = found.first() else {
                bail!(
                    "{source} has the class \"{name}\", which is none of the model's: {}",
                    first_names(labels, 10)
                );
            };
            classes.resize(classes.len() + own.len(), class);
            paths.extend(own);
        }
        Ok(TestSet { source, classes, pictures: Pictures::Files(paths) })
    }

    fn of_idx(folder: &Path, count: usize) -> Result<TestSet> {
        let [_, test] = idx::read_folder(folder)?;
        let own = test.classes()?;
        ensure!(own <= count, "the test pictures have {own} classes, but the model has {count}");
        Ok(TestSet {
            source: format!("the test files of {}", name_text(folder)),
            classes: test.labels.to_vec::<i64>()?.into_iter().map(|class| class as usize).collect(),
            pictures: Pictures::Idx(test.images),
        })
    }

    /// All pictures in order. Those from files are already scaled.
    pub fn pictures(
        &self,
        preprocess: &Preprocess,
    ) -> Box<dyn Iterator<Item = faltung::Result<Tensor>> + '_> {
        match &self.pictures {
            Pictures::Files(paths) => Box::new(pictures::decode(paths.clone(), preprocess)),
            Pictures::Idx(_) => Box::new((0..self.classes.len()).map(|index| self.picture(index))),
        }
    }

    pub fn picture(&self, index: usize) -> faltung::Result<Tensor> {
        match &self.pictures {
            Pictures::Files(paths) => image::load(&paths[index]),
            Pictures::Idx(all) => all.select(0, index),
        }
    }

    pub fn name(&self, index: usize) -> String {
        match &self.pictures {
            Pictures::Files(paths) => name_text(&paths[index]),
            Pictures::Idx(_) => format!("picture {index}"),
        }
    }
}
