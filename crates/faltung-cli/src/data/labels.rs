//! The labels of pictures from a CSV file, as spreadsheets save it.
//!
//! The pictures tell how to read the file: the right delimiter and the right column are those that
//! name the most of them.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::folder::{self, Classes, name_of};
use crate::terminal::warn;
use crate::text::{cell_text, composed, first_names, name_text};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The headings that mark the column of the pictures' names.
const NAME_HEADINGS: [&str; 8] =
    ["file", "filename", "file_name", "image", "image_id", "image_name", "path", "picture"];
/// The headings that mark the column of labels.
const LABEL_HEADINGS: [&str; 6] = ["label", "labels", "class", "category", "target", "species"];

struct Row {
    line: u64,
    cells: Vec<String>,
}

impl Row {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }
}

/// The pictures of a folder, under each way to write their names: with or without any of the folders
/// above them, with or without the extension, and for a number, without its leading zeros.
struct Names<'a>(HashMap<String, Vec<&'a PathBuf>>);

impl<'a> Names<'a> {
    fn new(files: &'a [PathBuf]) -> Names<'a> {
        let mut names = HashMap::<_, Vec<_>>::new();
        for file in files {
            let whole = std::path::absolute(file).unwrap_or_else(|_| file.clone());
            let mut forms = vec![whole.with_extension(""), whole];
            forms.dedup();
            let stem = file.file_stem().and_then(|own| own.to_str()).unwrap_or_default();
            if let Some(number) = stem.parse::<u64>().ok().filter(|own| own.to_string() != stem) {
                names.entry(number.to_string()).or_default().push(file);
            }
            for form in forms {
                let text = Names::key(&name_text(form));
                let starts = text.match_indices('/').map(|(at, _)| at + 1);
                for start in [0].into_iter().chain(starts) {
                    names.entry(text[start..].to_owned()).or_default().push(file);
                }
            }
        }
        Names(names)
    }

    /// Windows ignores case and writes backslashes, and macOS may decompose accents.
    fn key(name: &str) -> String {
        let parts = name.split(['/', '\\']).filter(|part| !["", ".", ".."].contains(part));
        composed(&Vec::from_iter(parts).join("/").to_lowercase())
    }

    /// An absolute path may be from another machine, so only its longest known end counts.
    fn get(&self, name: &str) -> &[&'a PathBuf] {
        let key = Names::key(name);
        let is_absolute = name.starts_with(['/', '\\']) || name.get(1..2) == Some(":");
        let ends = key.match_indices('/').filter(|_| is_absolute).map(|(at, _)| &key[at + 1..]);
        [&*key].into_iter().chain(ends).find_map(|own| self.0.get(own)).map_or(&[], Vec::as_slice)
    }
}

/// The pictures in `folder` by their labels in `file`. `heading` is that of the column of labels.
pub fn read(file: &Path, folder: &Path, heading: Option<&str>) -> Result<Classes> {
    let files = folder::files(folder)?;
    let labels = std::fs::read(file).map_err(Into::into).and_then(|bytes| {
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_damaged, "it is not text in UTF-8; in a spreadsheet, save it as \"CSV UTF-8\"");
        parse(&text, &Names::new(&files), folder, heading)
    });
    let labels = labels.with_context(|| format!("cannot read labels from {}", name_text(file)))?;
    let unlisted =
        Vec::from_iter(files.iter().filter(|own| !labels.contains_key(own)).map(name_text));
    if !unlisted.is_empty() {
        warn(&format!(
            "these pictures have no label, and are not used: {}",
            first_names(&unlisted, 3)
        ));
    }
    let mut classes = Classes::new();
    for (path, label) in labels {
        classes.entry(label.into()).or_default().push(path.clone());
    }
    let mut spellings = HashMap::new();
    for label in classes.keys().map(name_text) {
        if let Some(other) = spellings.insert(label.to_lowercase(), label.clone()) {
            warn(&format!("the labels {other:?} and {label:?} count as two classes"));
        }
    }
    Ok(classes)
}

fn parse<'a>(
    text: &str,
    names: &Names<'a>,
    folder: &Path,
    heading: Option<&str>,
) -> Result<BTreeMap<&'a PathBuf, String>> {
    let tables =
        DELIMITERS.iter().map(|&delimiter| rows(text, delimiter)).collect::<Result<Vec<_>>>()?;
    let (rows, of_names) = name_column(&tables, names, folder)?;
    // Above the first picture are the headings, and perhaps a title.
    let is_picture = |row: &Row| {
        let name = row.cell(of_names);
        !names.get(name).is_empty() || image::ImageFormat::from_path(name).is_ok()
    };
    let (above, rows) = rows.split_at(rows.iter().position(is_picture).unwrap_or(0));
    let of_labels = label_column(above, rows, of_names, heading)?;

    let (mut labels, mut missing) = (BTreeMap::new(), Vec::new());
    for row in rows.iter().filter(|row| !row.cell(of_labels).is_empty()) {
        let (line, name, label) = (row.line, row.cell(of_names), composed(row.cell(of_labels)));
        let (found, exact) = (names.get(name), folder.join(name.replace('\\', "/")));
        let path = match (found.iter().find(|own| ***own == exact), found) {
            (Some(&path), _) | (None, &[path]) => path,
            (None, []) => {
                missing.push(format!("{name:?} in line {line}"));
                continue;
            }
            (None, [first, second, ..]) => bail!(
                "{name:?} in line {line} could be {} or {}; write its folder and its extension too",
                name_text(first),
                name_text(second)
            ),
        };
        if let Some(other) = labels.insert(path, label.clone()).filter(|other| *other != label) {
            bail!("{} is both {other:?} and, in line {line}, {label:?}", name_text(name_of(path)));
        }
    }
    if !missing.is_empty() {
        warn(&format!("{} has no such pictures: {}", name_text(folder), first_names(&missing, 3)));
    }
    Ok(labels)
}

/// The rows that are not empty.
fn rows(text: &str, delimiter: u8) -> Result<Vec<Row>> {
    let mut builder = csv::ReaderBuilder::new();
    let reader =
        builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let mut rows = Vec::new();
    for record in reader.into_records() {
        let record = record?;
        let cells = Vec::from_iter(record.iter().map(|cell| cell_text(unquoted(cell)).to_owned()));
        if cells.iter().any(|cell| !cell.is_empty()) {
            rows.push(Row { line: record.position().map_or(0, csv::Position::line), cells });
        }
    }
    Ok(rows)
}

/// The cell without the spaces around it. After a space, the CSV reader leaves quotes in place.
fn unquoted(cell: &str) -> &str {
    let quoted = cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|_| cell.starts_with(' ')).unwrap_or(cell).trim()
}

fn width(rows: &[Row]) -> usize {
    rows.iter().map(|row| row.cells.len()).max().unwrap_or(0)
}

/// The reading of the file, and the column in it, that names the pictures.
fn name_column<'t>(
    tables: &'t [Vec<Row>],
    names: &Names<'_>,
    folder: &Path,
) -> Result<(&'t [Row], usize)> {
    let merit = |rows: &[Row], column: usize| {
        let count = pictures_named(rows, column, names);
        let is_heading = |row: &Row| NAME_HEADINGS.contains(&&*row.cell(column).to_lowercase());
        let mut above = rows.iter().take_while(|row| names.get(row.cell(column)).is_empty());
        (count > 0 && above.any(is_heading), count)
    };
    let columns = tables.iter().flat_map(|rows| (0..width(rows)).map(move |column| (rows, column)));
    let scored = Vec::from_iter(columns.map(|(rows, column)| (merit(rows, column), rows, column)));
    // Of equal ones, `max_by_key` takes the last.
    let Some(&(best @ (_, 1..), rows, column)) = scored.iter().rev().max_by_key(|own| own.0) else {
        bail!("none of its columns names the pictures in {}", name_text(folder));
    };
    let disagrees = |other: usize| {
        rows.iter().any(|row| names.get(row.cell(other)) != names.get(row.cell(column)))
    };
    let mut rivals = scored.iter().filter(|own| own.0 == best && std::ptr::eq(own.1, rows));
    if let Some((.., other)) = rivals.find(|own| disagrees(own.2)) {
        bail!(
            "the columns {} and {} could both name the pictures; give the right one the heading \"file\"",
            column + 1,
            other + 1
        );
    }
    Ok((rows, column))
}

/// How many different pictures a column names. A name with an extension counts twice, since a column
/// of row numbers may fit pictures that are numbered.
fn pictures_named(rows: &[Row], column: usize, names: &Names<'_>) -> usize {
    let found = rows.iter().map(|row| row.cell(column)).filter(|name| !names.get(name).is_empty());
    let worth = |name| (name, 1 + usize::from(image::ImageFormat::from_path(name).is_ok()));
    BTreeMap::from_iter(found.map(worth)).values().sum()
}

fn label_column(
    above: &[Row],
    rows: &[Row],
    of_names: usize,
    heading: Option<&str>,
) -> Result<usize> {
    let is_filled = |column: usize| rows.iter().any(|row| !row.cell(column).is_empty());
    let others =
        Vec::from_iter((0..width(rows)).filter(|&column| column != of_names && is_filled(column)));
    let headed = |heading: &str| {
        let has = |column: usize| {
            above.iter().any(|row| row.cell(column).to_lowercase() == heading.to_lowercase())
        };
        (0..width(above)).find(|&column| column != of_names && has(column))
    };
    let headings = above.last().map_or("the file has no headings".into(), |row| {
        format!(
            "the columns are {:?}",
            Vec::from_iter(others.iter().map(|&column| row.cell(column)))
        )
    });
    let known = Vec::from_iter(LABEL_HEADINGS.into_iter().filter_map(headed));
    let column = match (heading, &known[..], &others[..]) {
        (Some(heading), ..) => headed(heading)
            .with_context(|| format!("there is no column {heading:?}; {headings}"))?,
        (None, &[only], _) | (None, [], &[only]) => only,
        (None, _, []) => bail!("it has no column of labels beside the pictures' names"),
        _ => bail!("several columns could hold the labels, so give --label-column; {headings}"),
    };
    ensure!(is_filled(column), "its column of labels, number {}, is empty", column + 1);
    Ok(column)
}
