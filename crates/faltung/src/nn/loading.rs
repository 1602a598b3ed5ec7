//! Matching the names of a state dict to those of a module.

use std::collections::{BTreeSet, HashSet};

use faltung_core::{Result, bail, ensure};

use super::StateDict;
use super::visitor::Slot;
use crate::names::first_names;
use crate::{Tensor, io, no_grad};

/// The most missing, extra or misshapen tensors that an error names, of each kind.
const NAMED: usize = 4;

/// The names that [`load_matching`](super::Module::load_matching) left alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Misfits {
    /// Only the module has these.
    pub missing: Vec<String>,
    /// Only the state dict has these.
    pub extra: Vec<String>,
    /// These have another shape in each.
    pub misshapen: Vec<String>,
}

pub(super) fn load(slots: &[(String, Slot)], state: &StateDict, strict: bool) -> Result<Misfits> {
    let sources: Vec<_> = slots.iter().map(|(name, slot)| source(state, "", name, slot)).collect();
    let found = || slots.iter().zip(&sources).filter_map(|(own, new)| Some((&own.1, (*new)?)));
    // Files often hold a tied parameter under only one of its names.
    let given: HashSet<usize> = found().map(|(slot, _)| slot.cell.address()).collect();
    let used: HashSet<&String> = found().map(|(_, (name, _))| name).collect();

    let (mut misfits, mut shapes, mut values) = (Misfits::default(), Vec::new(), Vec::new());
    for ((name, slot), source) in slots.iter().zip(&sources) {
        let mut own = slot.cell.get();
        match source {
            None if slot.is_optional || given.contains(&slot.cell.address()) => {}
            None => misfits.missing.push(name.clone()),
            Some((name, new)) if new.shape() != own.shape() => {
                let (new, own) = (new.shape(), own.shape());
                shapes.push(format!("{name} has the shape {new:?}, not {own:?}"));
                misfits.misshapen.push((*name).clone());
            }
            Some((_, new)) => {
                no_grad(|| own.copy_(*new))?;
                values.push((&slot.cell, own));
            }
        }
    }
    misfits.extra = state.keys().filter(|name| !used.contains(name)).cloned().collect();
    let faults = [
        first_faults(&shapes, "", "have another shape"),
        first_faults(&misfits.missing, " is missing", "are missing"),
        first_faults(&misfits.extra, " is not in the module", "are not in the module"),
    ]
    .concat();
    ensure!(!strict || faults.is_empty(), Shape, "{}", faults.join("; "));
    values.into_iter().for_each(|(cell, value)| cell.with(|own| *own = value));
    Ok(misfits)
}

/// The first few of one kind of fault, and their number if there are more.
fn first_faults(all: &[String], singular: &str, plural: &str) -> Vec<String> {
    let count = (all.len() > NAMED).then(|| format!("in all, {} tensors {plural}", all.len()));
    all.iter().take(NAMED).map(|name| format!("{name}{singular}")).chain(count).collect()
}

/// The entry of `state` for a slot, under `prefix`.
fn source<'a>(
    state: &'a StateDict,
    prefix: &str,
    name: &str,
    slot: &Slot,
) -> Option<(&'a String, &'a Tensor)> {
    let get = |name: &str| state.get_key_value(&format!("{prefix}{name}"));
    get(name).or_else(|| get(slot.alias.as_ref()?))
}

/// Finds the prefix, such as `model.`, under which `state` has the most names of these slots, and
/// returns the entries under it without the prefix. The empty prefix wins a tie, and any other tie
/// is an error.
pub(super) fn strip_best_prefix(slots: &[(String, Slot)], state: StateDict) -> Result<StateDict> {
    let names: HashSet<&str> = slots.iter().map(|(name, _)| name.as_str()).collect();
    let mut prefixes = BTreeSet::from([""]);
    for key in state.keys() {
        let splits = key.match_indices(['.', '/']).map(|(dot, _)| key.split_at(dot + 1));
        prefixes.extend(splits.filter(|(_, rest)| names.contains(rest)).map(|split| split.0));
    }
    let count = |prefix: &str| {
        slots.iter().filter(|(name, slot)| source(&state, prefix, name, slot).is_some()).count()
    };
    let most = prefixes.iter().map(|prefix| count(prefix)).max().unwrap_or(0);
    match Vec::from_iter(prefixes.into_iter().filter(|prefix| count(prefix) == most))[..] {
        ["", ..] => Ok(state),
        [prefix] => Ok(io::under(&state, prefix)),
        ref several => {
            let quoted = Vec::from_iter(several.iter().map(|prefix| format!("{prefix:?}")));
            let several = first_names(&quoted, NAMED);
            bail!(
                Argument,
                "it holds such a module under each of [{several}]; pick one with io::under"
            )
        }
    }
}
