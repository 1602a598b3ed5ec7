//! Labelled pictures, from IDX files or from a folder.

pub mod folder;
pub mod idx;
mod labels;
pub mod pictures;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use faltung::Tensor;
use faltung::data::Dataset;
use faltung::image::Preprocess;
use flate2::Crc;

/// Preprocessed pictures, or their features, with their labels.
pub type Examples = Arc<dyn Dataset<Item = (Tensor, Tensor)> + Send + Sync>;

/// The options that take the labels from a file.
#[derive(clap::Args)]
pub struct LabelOptions {
    /// A CSV file with a column of the pictures' names and one of their labels, which then need no
    /// subfolders
    #[arg(long, value_name = "FILE", requires = "folder")]
    labels: Option<PathBuf>,

    /// The heading of the column of labels, if the file has several that could be it
    #[arg(long, value_name = "NAME", requires = "labels")]
    label_column: Option<String>,
}

impl LabelOptions {
    /// The pictures in `folder` by class, if a file gives their labels.
    pub fn read(&self, folder: &Path) -> Result<Option<folder::Classes>> {
        let read = |file| labels::read(file, folder, self.label_column.as_deref());
        self.labels.as_deref().map(read).transpose()
    }
}

pub struct Data {
    pub train: Examples,
    pub held_out: Examples,
    /// `test` or `validation`
    pub held_out_name: &'static str,
    pub labels: Vec<String>,
    /// The number of training examples in each class.
    pub counts: Vec<usize>,
    /// A checksum that tells whether a resumed run has the same examples.
    pub fingerprint: u32,
}

/// The data that was found, before the model's preprocessing is known.
pub enum DataSource {
    Idx([idx::Examples; 2], Vec<String>),
    Pictures(folder::Listing),
}

impl DataSource {
    /// The data in `folder`, or the built-in data.
    pub fn at(folder: Option<&Path>, options: &LabelOptions) -> Result<DataSource> {
        let Some(folder) = folder else {
            return Ok(DataSource::Idx(
                idx::embedded()?,
                idx::EMBEDDED_LABELS.map(String::from).into(),
            ));
        };
        let labelled = options.read(folder)?;
        if labelled.is_some() || !idx::is_in(folder) {
            return folder::Listing::of(folder, labelled).map(DataSource::Pictures);
        }
        let parts = idx::read_folder(folder)?;
        let labels = (0..parts[0].classes()?).map(|class| class.to_string()).collect();
        Ok(DataSource::Idx(parts, labels))
    }

    /// The channels, height and width of the pictures, if they are from IDX files.
    pub fn idx_shape(&self) -> Option<[usize; 3]> {
        let DataSource::Idx([train, _], _) = self else { return None };
        train.images.shape()[1..].try_into().ok()
    }

    /// Whether the pictures are from IDX files that have rows and columns swapped.
    pub fn is_transposed(&self) -> bool {
        matches!(self, DataSource::Idx([train, _], _) if train.transposed)
    }

    /// The name of a folder of pictures.
    pub fn name(&self) -> Option<&OsStr> {
        if let DataSource::Pictures(listing) = self { Some(&listing.name) } else { None }
    }

    /// The training pictures of a folder are cropped and mirrored at random if `augment`.
    pub fn load(self, preprocess: &Preprocess, seed: u64, augment: bool) -> Result<Data> {
        let (parts, labels) = match self {
            DataSource::Pictures(listing) => return listing.load(preprocess, seed, augment),
            DataSource::Idx(parts, labels) => (parts, labels),
        };
        let (channels, wanted) = (parts[0].images.size(1)?, preprocess.mean.len());
        ensure!(
            channels == wanted || [channels, wanted].iter().all(|count| [1, 3].contains(count)),
            "the pictures have {channels} channels, but the model takes {wanted}"
        );
        let mut checksum = Crc::new();
        for part in &parts {
            checksum.update(&part.labels.to_bytes()?);
        }
        let mut counts = vec![0; labels.len()];
        parts[0].labels.to_vec::<i64>()?.into_iter().for_each(|label| counts[label as usize] += 1);
        let [train, held_out] = parts.map(|part| {
            Arc::new((Unaugmented(part.images, preprocess.clone()), part.labels)) as Examples
        });
        Ok(Data {
            train,
            held_out,
            held_out_name: "test",
            labels,
            counts,
            fingerprint: checksum.sum(),
        })
    }
}

/// Pictures of one size, which may be digits or letters, and so are not mirrored or cropped.
struct Unaugmented(Tensor, Preprocess);

impl Dataset for Unaugmented {
    type Item = Tensor;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, index: usize) -> faltung::Result<Tensor> {
        self.1.apply(&self.0.get(index)?)
    }

    fn batch(&self, indices: &[usize]) -> faltung::Result<Tensor> {
        self.1.apply(&self.0.batch(indices)?)
    }
}
