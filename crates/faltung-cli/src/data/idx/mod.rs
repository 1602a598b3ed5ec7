//! Data sets in the IDX format of MNIST.

mod parse;

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use faltung::{DType, Tensor};
use parse::parse;

use crate::text::name_text;

pub const EMBEDDED_LABELS: [&str; 10] = [
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
];

/// Pictures with their labels.
pub struct Examples {
    /// `[count, channels, height, width]`, in `u8`.
    pub images: Tensor,
    /// `[count]`, in `i64`.
    pub labels: Tensor,
    /// Whether the file has rows and columns swapped, which `images` undoes.
    pub transposed: bool,
}

impl Examples {
    pub fn classes(&self) -> Result<usize> {
        Ok(self.labels.amax(..)?.item::<i64>()? as usize + 1)
    }
}

/// The training and test examples that are built into the command.
pub fn embedded() -> Result<[Examples; 2]> {
    macro_rules! read {
        ($name:literal) => {
            (
                parse(&include_bytes!(concat!("../../../data/", $name, "-ubyte.gz"))[..])?,
                Path::new($name),
            )
        };
    }
    Ok([
        pair(read!("train-images-idx3"), read!("train-labels-idx1"))?,
        pair(read!("t10k-images-idx3"), read!("t10k-labels-idx1"))?,
    ])
}

/// Whether the folder has any file that is named like those of MNIST.
pub fn is_in(folder: &Path) -> bool {
    let is_idx = |name: String| !name.starts_with('.') && name.to_lowercase().contains("-ubyte");
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| is_idx(name_text(entry.file_name())))
}

/// The training and test examples in a folder.
pub fn read_folder(folder: &Path) -> Result<[Examples; 2]> {
    let files =
        list(folder).with_context(|| format!("cannot read the folder {}", name_text(folder)))?;
    let mut set = None;
    let mut examples = |parts: &[&str]| {
        let images = find(folder, &files, parts, "images-idx3", &mut set)?;
        let labels = find(folder, &files, parts, "labels-idx1", &mut set)?;
        anyhow::Ok((pair((read(images)?, images), (read(labels)?, labels))?, images, labels))
    };
    let (train, train_path, _) = examples(&["train"])?;
    let (test, test_path, labels_path) = examples(&["t10k", "test"])?;
    let (known, label) = (train.classes()?, test.classes()? - 1);
    ensure!(
        label < known,
        "{} has the label {label}, but the training labels end at {}",
        name_text(labels_path),
        known - 1
    );
    let [expected, found] = [&train, &test].map(|examples| &examples.images.shape()[1..]);
    ensure!(
        expected == found,
        "the pictures in {} are {found:?}, but those in {} are {expected:?}",
        name_text(test_path),
        name_text(train_path)
    );
    Ok([train, test])
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files =
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|path| path.is_file());
    files.sort();
    Ok(files)
}

/// The file for one of `parts`, under any of the names that these data sets go around with:
/// `train-images-idx3-ubyte.gz`, `train-images.idx3-ubyte` or
/// `emnist-digits-train-images-idx3-ubyte`. `set` holds the first file found and its prefix, which
/// all others must share.
fn find<'a>(
    folder: &Path,
    files: &'a [PathBuf],
    parts: &[&str],
    content: &str,
    set: &mut Option<(&'a Path, String)>,
) -> Result<&'a Path> {
    let prefix = |path: &Path| {
        let name = name_text(path.file_name()?).to_lowercase();
        let plain = name.trim_end_matches(".gz").replace(['.', '_'], "-");
        let prefix =
            parts.iter().find_map(|part| plain.strip_suffix(&format!("{part}-{content}-ubyte")))?;
        (!name.starts_with('.')).then(|| prefix.to_owned())
    };
    let mut first = None;
    for (path, prefix) in files.iter().filter_map(|path| Some((path, prefix(path)?))) {
        let (other, expected) = set.get_or_insert((path, prefix.clone()));
        ensure!(
            prefix == *expected,
            "{} and {} are of two data sets; give each its own folder",
            name_text(other),
            name_text(path)
        );
        first.get_or_insert(path.as_path());
    }
    let usual = folder.join(format!("{}-{content}-ubyte", parts[0]));
    first.with_context(|| format!("{} is missing, with or without .gz", name_text(&usual)))
}

fn read(path: &Path) -> Result<Tensor> {
    let contents = || parse(BufReader::new(File::open(path)?));
    contents().with_context(|| format!("cannot read {}", name_text(path)))
}

fn pair(
    (images, images_path): (Tensor, &Path),
    (labels, labels_path): (Tensor, &Path),
) -> Result<Examples> {
    // EMNIST stores its pictures column by column, and only the name of a file tells so.
    let name = name_text(images_path.file_name().unwrap_or_default());
    let transposed = name.to_lowercase().starts_with("emnist");
    let (images_path, labels_path) = (name_text(images_path), name_text(labels_path));
    let images = match images.shape() {
        shape if shape.contains(&0) => {
            bail!("{images_path} holds no pictures: its sizes are {shape:?}")
        }
        [_, _, _] => images.unsqueeze(1)?,
        [_, _, _, 1..=4] => images.permute([0, 3, 1, 2])?,
        shape => bail!(
            "{images_path} must hold [count, height, width] pictures, but its sizes are {shape:?}"
        ),
    };
    let images = if transposed { images.transpose(2, 3)? } else { images };
    let (count, shape) = (images.shape()[0], labels.shape());
    ensure!(
        shape == [count],
        "{images_path} holds {count} pictures, but the labels in {labels_path} have the sizes \
         {shape:?}"
    );
    Ok(Examples { images, labels: labels.to_dtype(DType::I64)?, transposed })
}
