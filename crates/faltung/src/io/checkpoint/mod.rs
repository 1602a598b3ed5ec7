mod ranks;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::str::FromStr;

use faltung_core::{Result, bail, ensure};

use super::entries::all_required;
use super::safetensors::{self, Notes};
use super::{about, atomic, damaged, in_file, open, under};
use crate::nn::{Module, StateDict, shard_names};
use crate::ops::named;
use crate::optim::Optimizer;
use crate::ranks::share;
use crate::{Generator, context};

/// The metadata key that marks a file as a checkpoint. Its value is the version of the format.
const MARK: &str = "faltung.checkpoint";
const VERSION: u32 = 1;
const RANDOM: &str = "faltung.random";
const MODEL: &str = "model";

/// All that a run needs to go on with the same bits as if it had never stopped: models, optimizers,
/// counters and the thread's random state, in one safetensors file.
///
/// ```
/// # use faltung::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("checkpoint.safetensors");
/// let net = nn::Linear::new(4, 2)?;
/// let mut adam = optim::AdamW::new(&net);
/// io::Checkpoint::new().model("net", &net).optimizer("adam", &adam).value("epoch", 3).save(&path)?;
/// let next = Tensor::rand([2])?;
///
/// let checkpoint = io::Checkpoint::load(&path)?;
/// checkpoint.restore_model("net", &net)?;
/// checkpoint.restore_optimizer("adam", &mut adam)?;
/// checkpoint.restore_random();
/// assert_eq!(checkpoint.get::<usize>("epoch")?, 3);
/// assert_eq!(Tensor::rand([2])?, next);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Checkpoint {
    /// The tensors of all models and optimizers, under keys such as `model/fc.weight`.
    tensors: StateDict,
    /// The keys of the tensors that hold only this rank's rows of a sharded table.
    shards: BTreeSet<String>,
    /// The rank that loaded it, and the number of ranks.
    part: [usize; 2],
    notes: Notes,
    generator: Generator,
    /// A model's or optimizer's name that was given twice or has a slash. The builder methods
    /// cannot fail, so saving reports it.
    bad_name: Option<String>,
}

impl Default for Checkpoint {
    fn default() -> Checkpoint {
        let generator = context::generator(|generator| generator.clone());
        Checkpoint {
            tensors: StateDict::new(),
            shards: BTreeSet::new(),
            part: [0, 1],
            notes: Notes::new(),
            generator,
            bad_name: None,
        }
    }
}

impl Checkpoint {
    /// A checkpoint with this thread's random state as it is now.
    pub fn new() -> Checkpoint {
        Checkpoint::default()
    }

    /// Adds the parameters and buffers of a model as they are now. Each model and optimizer needs
    /// a name of its own, without a slash.
    pub fn model(self, name: &str, model: &(impl Module + ?Sized)) -> Checkpoint {
        self.part(name, MODEL, model.state_dict(), shard_names(model))
    }

    /// Adds the [state](Optimizer::state_dict) of an optimizer as it is now.
    pub fn optimizer(self, name: &str, optimizer: &Optimizer) -> Checkpoint {
        self.part(name, optimizer.name(), optimizer.state_dict(), optimizer.shard_names())
    }

    fn part(
        mut self,
        name: &str,
        kind: &str,
        state: StateDict,
        shards: impl Iterator<Item = String>,
    ) -> Checkpoint {
        self.shards.extend(
            shards.filter(|key| state.contains_key(key)).map(|key| format!("{name}/{key}")),
        );
        if self.notes.insert(format!("part.{name}"), kind.into()).is_some() || name.contains('/') {
            self.bad_name = Some(name.into());
        }
        self.tensors.extend(state.into_iter().map(|(key, value)| (format!("{name}/{key}"), value)));
        self
    }

    /// Adds a counter or any other value, as its text.
    pub fn value(mut self, name: &str, value: impl Display) -> Checkpoint {
        self.notes.insert(format!("value.{name}"), value.to_string());
        self
    }

    /// Writes the file. If that fails or the process dies, the file that was there stays.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        in_file("Checkpoint::save", path.as_ref(), || {
            ensure!(
                self.shards.is_empty(),
                Argument,
                "it has only one rank's rows of a table; save it with World::save"
            );
            self.write(path.as_ref(), &self.tensors, self.notes.clone())
        })
    }

    fn write(&self, path: &Path, tensors: &StateDict, mut notes: Notes) -> Result<()> {
        if let Some(name) = &self.bad_name {
            bail!(Argument, "the name {name:?} is given twice, or has a slash");
        }
        let is_foreign =
            ["pt", "pth", "npy", "npz", "json"].iter().any(|end| super::has_extension(path, end));
        ensure!(
            !is_foreign,
            Argument,
            "a checkpoint is a safetensors file; end the name in .safetensors"
        );
        notes.insert(MARK.into(), VERSION.to_string());
        notes.insert(RANDOM.into(), format!("{:?}", self.generator.to_words()));
        atomic::write(path, |file| safetensors::write(file, tensors, &notes))
    }

    /// Reads a checkpoint. It changes nothing until its parts are restored. Tables that several
    /// processes saved in shards come back whole.
    pub fn load(path: impl AsRef<Path>) -> Result<Checkpoint> {
        Checkpoint::load_part(path.as_ref(), [0, 1])
    }

    /// Loads the checkpoint for `[rank, number of ranks]`, with that rank's generator and its rows
    /// of the sharded tables.
    pub(crate) fn load_part(path: &Path, part: [usize; 2]) -> Result<Checkpoint> {
        in_file("Checkpoint::load", path, || {
            let (entries, notes) = safetensors::read(open(path)?)?;
            let (Some(version), Some(random)) = (notes.get(MARK), notes.get(RANDOM)) else {
                bail!(Format, "it holds tensors, but is not a checkpoint; read it with io::load");
            };
            ensure!(
                version.parse() == Ok(VERSION),
                Format,
                "its format has the version {version}, and this faltung reads {VERSION}; update faltung"
            );
            let tensors = all_required(entries)?;
            let generator = Generator::from_words(serde_json::from_str(random).map_err(damaged)?);
            Checkpoint { tensors, shards: BTreeSet::new(), part, notes, generator, bad_name: None }
                .with_shards(path)
        })
    }

    /// Gives `model` the values that were saved under `name`.
    pub fn restore_model(&self, name: &str, model: &(impl Module + ?Sized)) -> Result<()> {
        named("restore_model", || {
            about(name, || model.load_state_dict(&self.state(name, MODEL, shard_names(model))?))
        })
    }

    /// Gives `optimizer` the state and the learning rate that were saved under `name`. Its other
    /// options, such as the betas, are the program's to set as before.
    pub fn restore_optimizer(&self, name: &str, optimizer: &mut Optimizer) -> Result<()> {
        named("restore_optimizer", || {
            about(name, || {
                let state = self.state(name, optimizer.name(), optimizer.shard_names())?;
                optimizer.load_state_dict(&state)
            })
        })
    }

    /// Gives this thread the saved random state. Call it after making the models, since that draws
    /// random numbers.
    pub fn restore_random(&self) {
        context::generator(|generator| *generator = self.generator.clone());
    }

    /// The [`value`](Checkpoint::value) that was saved under `name`.
    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        named("Checkpoint::get", || {
            about(name, || {
                let text = self.note("value", name)?;
                text.parse().or_else(|error| bail!(Format, "cannot read {text:?}: {error}"))
            })
        })
    }

    /// The state dict that was saved under `name`. `shards` are the keys that the caller holds
    /// sharded. If such a table was saved whole, it is cut down to this rank's rows.
    fn state(
        &self,
        name: &str,
        kind: &str,
        shards: impl Iterator<Item = String>,
    ) -> Result<StateDict> {
        let saved = self.note("part", name)?;
        ensure!(saved == kind, Argument, "it was saved as {saved}, not as {kind}");
        let mut state = under(&self.tensors, &format!("{name}/"));
        for key in shards.filter(|key| !self.shards.contains(&format!("{name}/{key}"))) {
            if let Some(table) = state.get_mut(&key) {
                let rows = share(table.size(0)?, self.part);
                *table = table.narrow(0, rows.start, rows.len())?;
            }
        }
        Ok(state)
    }

    fn note(&self, class: &str, name: &str) -> Result<&str> {
        let prefix = &format!("{class}.");
        let Some(note) = self.notes.get(&format!("{prefix}{name}")) else {
            let known =
                Vec::from_iter(self.notes.keys().filter_map(|key| key.strip_prefix(prefix)));
            bail!(Argument, "the checkpoint has no such {class}, only {known:?}");
        };
        Ok(note)
    }
}
