//! A checkpoint that several ranks write. Each rank writes its rows of the sharded tables to a file
//! with a new random name. Rank 0 then atomically replaces the main file, which names those files.
//! That is the commit point: until then, the old checkpoint stays whole.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use faltung_core::{Result, bail, ensure};
use serde_json::json;

use super::Checkpoint;
use crate::io::entries::all_required;
use crate::io::{about, damaged, failed, in_file, read_file, save};
use crate::nn::StateDict;
use crate::ranks::{Ranks, share};
use crate::{Generator, Tensor};

/// The metadata key of the [`Manifest`].
const RANKS: &str = "faltung.ranks";

/// The random number in the shard files' names, each rank's generator state, and for each table the
/// number of rows that each rank wrote.
type Manifest = (u32, Vec<[u64; 4]>, BTreeMap<String, Vec<usize>>);

fn folder(path: &Path) -> PathBuf {
    path.with_added_extension("shards")
}

fn shard(path: &Path, stamp: u32, rank: usize) -> PathBuf {
    folder(path).join(format!("{stamp:08x}-{rank:05}.safetensors"))
}

impl Checkpoint {
    pub(crate) fn save_together(&self, path: &Path, ranks: &dyn Ranks) -> Result<()> {
        ranks.agree(&format!("a checkpoint with the shards {:?}", self.shards))?;
        let (own, common): (StateDict, StateDict) =
            self.tensors.clone().into_iter().partition(|(name, _)| self.shards.contains(name));
        let mut numbers = vec![RandomState::new().hash_one(0)];
        numbers.extend(self.generator.to_words());
        numbers.extend(own.values().map(|rows| rows.shape()[0] as u64));
        let all = ranks.gather(&numbers);
        let (stamp, generators) =
            (all[0][0] as u32, Vec::from_iter(all.iter().map(|rank| &rank[1..5])));
        let rows = |column: usize| Vec::from_iter(all.iter().map(|rank| rank[column]));
        let tables = BTreeMap::from_iter(own.keys().zip((5..).map(rows)));

        let write_rows = || {
            in_file("save", path, || fs::create_dir_all(folder(path)).map_err(failed))?;
            save(&own, shard(path, stamp, ranks.rank()))
        };
        ranks.all_succeed(if own.is_empty() { Ok(()) } else { write_rows() })?;
        let files = Vec::from_iter(
            (0..all.len()).filter(|_| !own.is_empty()).map(|rank| shard(path, stamp, rank)),
        );
        let commit = || {
            ensure!(
                files.iter().all(|file| file.exists()),
                Io,
                "the first rank does not see all shards; the ranks must share the folder"
            );
            let mut notes = self.notes.clone();
            notes.insert(RANKS.into(), json!((stamp, generators, tables)).to_string());
            self.write(path, &common, notes)?;
            remove_shards_but(path, &files);
            Ok(())
        };
        ranks.all_succeed(if ranks.rank() == 0 { in_file("save", path, commit) } else { Ok(()) })
    }

    /// Reads this rank's rows of each sharded table, and picks its generator. The checkpoint may
    /// have been written by another number of ranks. Only the shard files that have some of those
    /// rows are read, one at a time.
    pub(super) fn with_shards(mut self, path: &Path) -> Result<Checkpoint> {
        let part @ [rank, size] = self.part;
        let text = self.notes.remove(RANKS).unwrap_or("[0, [], {}]".into());
        crate::io::json::check(text.as_bytes())?;
        let (stamp, generators, tables): Manifest = serde_json::from_str(&text).map_err(damaged)?;
        // For each table, the range of rows that this rank needs, and the number of rows in the
        // shard files before the current one.
        let mut plans = Vec::new();
        for (name, counts) in &tables {
            let total = counts.iter().try_fold(0usize, |sum, &count| sum.checked_add(count));
            let Some(total) = total.filter(|_| counts.len() == generators.len()) else {
                bail!(Format, "its list of the shards of {name} is damaged");
            };
            plans.push((share(total, part), 0));
        }
        self.generator = match generators.len() == size {
            true => Generator::from_words(generators[rank]),
            false => self.generator.for_rank(rank),
        };
        let mut pieces = BTreeMap::<&String, Vec<Tensor>>::new();
        for writer in 0..generators.len() {
            let (file, mut loaded) = (&shard(path, stamp, writer), None);
            for ((name, counts), (wanted, earlier)) in tables.iter().zip(&mut plans) {
                let (first, count) = (*earlier, counts[writer]);
                *earlier += count;
                let [start, end] =
                    [wanted.start, wanted.end].map(|row| row.saturating_sub(first).min(count));
                // A rank that gets no rows still reads the first shard, for the table's width.
                if start == end && !(wanted.start == wanted.end && writer == 0) {
                    continue;
                }
                let piece = about(file.display(), || {
                    ensure!(
                        file.exists(),
                        Io,
                        "it is missing; move a checkpoint together with its folder of shards"
                    );
                    let state = if let Some(state) = &loaded {
                        state
                    } else {
                        loaded.insert(all_required(read_file(file)?)?)
                    };
                    let Some(rows) =
                        state.get(name).filter(|rows| rows.shape().first() == Some(&count))
                    else {
                        bail!(Format, "it does not have the {count} rows of {name}");
                    };
                    if end - start == count {
                        Ok(rows.clone())
                    } else {
                        rows.narrow(0, start, end - start)?.deep_clone()
                    }
                })?;
                pieces.entry(name).or_default().push(piece);
            }
        }
        for (name, mut pieces) in pieces {
            let rows = if pieces.len() == 1 { pieces.remove(0) } else { Tensor::cat(&pieces, 0)? };
            self.tensors.insert(name.clone(), rows);
            self.shards.extend((size > 1).then(|| name.clone()));
        }
        Ok(self)
    }
}

/// Removes the shards of earlier checkpoints, and of attempts that failed.
fn remove_shards_but(path: &Path, kept: &[PathBuf]) {
    let is_shard = |name: &str| {
        let parts = name.strip_suffix(".safetensors").and_then(|stem| stem.split_once('-'));
        parts.is_some_and(|(stamp, rank)| {
            stamp.len() == 8
                && u32::from_str_radix(stamp, 16).is_ok()
                && rank.parse::<u32>().is_ok()
        })
    };
    for entry in fs::read_dir(folder(path)).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_shard) && !kept.contains(&entry.path()) {
            _ = fs::remove_file(entry.path());
        }
    }
}
