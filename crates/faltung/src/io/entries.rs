//! The named values in a file, and the warning about those that are not loaded.

use std::collections::BTreeMap;

use faltung_core::{Result, bail, warn};

use super::about;
use crate::Tensor;
use crate::nn::StateDict;

/// A warning lists at most this many names of one kind.
const MAX_NAMES: usize = 8;

pub(super) type Entries = BTreeMap<String, Entry>;

pub(super) enum Entry {
    Tensor(Tensor),
    /// A value that no tensor can hold, with its kind, such as "text".
    Skipped(String),
}

impl Entry {
    /// The tensor, or an error if the value was skipped.
    pub fn required(self) -> Result<Tensor> {
        match self {
            Entry::Tensor(tensor) => Ok(tensor),
            Entry::Skipped(kind) => bail!(Format, "faltung cannot represent {kind}"),
        }
    }
}

/// The tensors of a file that faltung wrote, which holds nothing else.
pub(super) fn all_required(entries: Entries) -> Result<StateDict> {
    let tensor = |(name, entry): (String, Entry)| {
        about(&name, || entry.required()).map(|tensor| (name, tensor))
    };
    entries.into_iter().map(tensor).collect()
}

/// The tensors among the entries. One warning, which starts with `subject`, names the others.
pub(super) fn tensors(entries: Entries, subject: &str) -> StateDict {
    let mut state = StateDict::new();
    let mut skipped = BTreeMap::<String, (Vec<String>, usize)>::new();
    for (name, entry) in entries {
        match entry {
            Entry::Tensor(tensor) => _ = state.insert(name, tensor),
            Entry::Skipped(kind) => match skipped.entry(kind).or_default() {
                (names, _) if name.is_empty() => names.push("the whole content".into()),
                (names, _) if names.len() < MAX_NAMES => names.push(format!("{name:.200}")),
                (_, more) => *more += 1,
            },
        }
    }
    if !skipped.is_empty() {
        let describe = |(kind, (names, more)): (String, (Vec<String>, usize))| match more {
            0 => format!("{} ({kind})", names.join(", ")),
            _ => format!("{} and {more} more ({kind})", names.join(", ")),
        };
        let list = Vec::from_iter(skipped.into_iter().map(describe)).join("; ");
        warn(format!("{subject}: skipped what faltung cannot represent: {list}"));
    }
    state
}
