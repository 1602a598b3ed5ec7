//! How the pictures in a folder are sorted into classes and splits.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::text::name_text;

/// Files that operating systems and archivers leave behind. They are ignored, as are all names that
/// start with a dot.
const JUNK_FILES: [&str; 5] = ["__macosx", "thumbs.db", "desktop.ini", "@eadir", "icon\r"];
/// Files with these extensions are clearly not pictures, and are skipped without a warning.
#[rustfmt::skip]
const NON_IMAGE_EXTENSIONS: [&str; 23] = [
    "aae", "avi", "csv", "docx", "html", "json", "m4a", "md", "mkv", "mov", "mp3", "mp4", "ods",
    "onnx", "pdf", "safetensors", "svg", "tsv", "txt", "wav", "xlsx", "xml", "xmp",
];

pub const TRAIN: &[&str] = &["train", "training"];
pub const VALIDATION: &[&str] = &["val", "valid", "validation", "dev"];
pub const TEST: &[&str] = &["test", "testing"];

/// The files of each class.
pub type Classes = BTreeMap<OsString, Vec<PathBuf>>;

pub struct Listing {
    pub name: OsString,
    pub folder: PathBuf,
    pub train: Classes,
    /// The folder's own validation or test split, and which of the two it is.
    pub held_out: Option<(Classes, &'static str)>,
}

impl Listing {
    /// The classes are the subfolders, unless a file has `labelled` the pictures.
    pub fn of(folder: &Path, labelled: Option<Classes>) -> Result<Listing> {
        let parts = classes(folder)?;
        let named = |words: &[&str]| split_named(&parts, words);
        let classes = |folder: &Path| {
            labelled.as_ref().map_or_else(|| classes(folder), |all| Ok(within(all, folder)))
        };
        let held_out = named(VALIDATION).zip(Some("validation")).or(named(TEST).zip(Some("test")));
        let mut listing = Listing {
            name: name_of(&folder.canonicalize()?).into(),
            folder: folder.into(),
            train: Classes::new(),
            held_out: None,
        };
        // A folder called `train` is a split only if it is alone or has a validation or test split
        // beside it. Otherwise it is a class, such as that of pictures of trains.
        if let Some(train) = named(TRAIN).filter(|_| held_out.is_some() || parts.len() == 1) {
            listing.folder = folder.join(train);
            if let Some((name, role)) = held_out {
                listing.held_out =
                    Some((classes(&folder.join(name))?, role)).filter(|(own, _)| !own.is_empty());
            }
            let used = held_out.filter(|_| listing.held_out.is_some()).map(|(name, _)| name);
            for name in parts.keys().filter(|&name| name != train && Some(name) != used) {
                warn_unused(
                    &folder.join(name),
                    "training takes one train/ and one val/ or test/ with classes",
                );
            }
        }
        if labelled.is_some() {
            listing.train = classes(&listing.folder)?;
            let folder = name_text(&listing.folder);
            ensure!(
                listing.train.len() > 1,
                "the pictures in {folder} need at least two different labels"
            );
            return Ok(listing);
        }
        listing.train = if listing.folder == folder { parts } else { classes(&listing.folder)? };
        let hint = listing
            .train
            .keys()
            .next()
            .map(|only| format!("; did you mean {}?", name_text(listing.folder.join(only))));
        ensure!(
            listing.train.len() > 1,
            "{} needs at least two subfolders of pictures, one for each class, or four IDX files, or \
             --labels{}",
            name_text(&listing.folder),
            hint.unwrap_or_default()
        );
        for path in entries(&listing.folder)?
            .iter()
            .filter(|path| path.is_dir() && !listing.train.contains_key(name_of(path)))
        {
            warn_unused(path, "it has no pictures");
        }
        Ok(listing)
    }
}

/// The subfolder that has one of these words in its name, as `val`, `seg_val` and `val_set` do.
pub fn split_named<'a>(parts: &'a Classes, words: &[&str]) -> Option<&'a OsString> {
    let has = |name: &&OsString| {
        name_text(name).to_lowercase().split(['_', '-', ' ']).any(|word| words.contains(&word))
    };
    parts.keys().filter(has).min_by_key(|name| name.len())
}

/// The part of `all` that lies in `folder`.
pub fn within(all: &Classes, folder: &Path) -> Classes {
    let mut part = all.clone();
    part.values_mut().for_each(|paths| paths.retain(|path| path.starts_with(folder)));
    part.retain(|_, paths| !paths.is_empty());
    part
}

fn warn_unused(folder: &Path, reason: &str) {
    crate::warn(&format!("{} is not used: {reason}", name_text(folder)));
}

pub fn name_of(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

/// A folder's entries, sorted, without hidden files and [`JUNK_FILES`].
fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let all =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut all: Vec<PathBuf> =
        all.with_context(|| format!("cannot read the folder {}", name_text(folder)))?;
    all.retain(|path| {
        let name = name_text(name_of(path)).to_lowercase();
        !name.starts_with('.') && !JUNK_FILES.contains(&name.as_str())
    });
    all.sort();
    Ok(all)
}

/// The subfolders that have files at any depth.
pub fn classes(folder: &Path) -> Result<Classes> {
    let mut classes = Classes::new();
    for class in entries(folder)?.iter().filter(|path| path.is_dir()) {
        let mut files = Vec::new();
        collect_files(class, &mut vec![folder.canonicalize()?], &mut files)?;
        if !files.is_empty() {
            classes.insert(name_of(class).into(), files);
        }
    }
    Ok(classes)
}

/// The files at any depth that may be pictures, sorted.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    collect_files(folder, &mut Vec::new(), &mut files).map(|()| files)
}

fn collect_files(folder: &Path, seen: &mut Vec<PathBuf>, files: &mut Vec<PathBuf>) -> Result<()> {
    // Symbolic links may form a cycle.
    let real = folder
        .canonicalize()
        .with_context(|| format!("cannot read the folder {}", name_text(folder)))?;
    if seen.contains(&real) {
        return Ok(());
    }
    seen.push(real);
    for path in entries(folder)? {
        let extension = path.extension().unwrap_or_default();
        if path.is_dir() {
            collect_files(&path, seen, files)?;
        } else if (path.is_file() || !path.exists())
            && !NON_IMAGE_EXTENSIONS.iter().any(|note| extension.eq_ignore_ascii_case(note))
        {
            files.push(path);
        }
    }
    Ok(())
}
