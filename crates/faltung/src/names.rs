//! Names in messages.

use std::borrow::Borrow;
use std::ffi::OsStr;

/// A file name or a path as text. One that is not UTF-8 has its bytes escaped, as in `caf\xe9`,
/// since replacement characters would make many names look alike.
pub fn name_text(name: impl AsRef<OsStr>) -> String {
    let name = name.as_ref();
    name.to_str().map_or_else(|| name.as_encoded_bytes().escape_ascii().to_string(), Into::into)
}

/// The first `most` names, separated by commas, and how many more there are.
pub fn first_names(names: &[impl Borrow<str>], most: usize) -> String {
    match names.split_at(most.min(names.len())) {
        (all, []) => all.join(", "),
        (first, others) => format!("{} and {} more", first.join(", "), others.len()),
    }
}
