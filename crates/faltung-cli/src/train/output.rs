//! The folder that a run writes to.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use faltung::io::Checkpoint;
use faltung::nn::Module;
use faltung::optim::AdamW;
use faltung_models::Classifier;

use super::history::Position;
use super::{Arguments, Run, Settings};
use crate::data::{Data, DataSource};
use crate::ranks::Ranks;
use crate::text::{name_text, printable};

const CHECKPOINT: &str = "checkpoint.safetensors";
const HISTORY: &str = "history.csv";
const REPORT: &str = "report.svg";

pub struct Output {
    folder: PathBuf,
}

/// A run as it was last saved.
pub struct Saved {
    pub settings: Settings,
    fingerprint: u32,
    checkpoint: Checkpoint,
}

impl Output {
    /// The output folder, if the run has one. It is an error to resume without a checkpoint, or to
    /// replace a model without `--overwrite`.
    pub fn open(arguments: &Arguments, source: &DataSource) -> Result<Option<Output>> {
        let folder = match (&arguments.out, source.name()) {
            (Some(folder), _) => folder.clone(),
            (None, Some(name)) => OsString::from_iter([name, OsStr::new("-model")]).into(),
            (None, None) if arguments.resume => bail!("--resume needs the --out of the run"),
            (None, None) => return Ok(None),
        };
        let output = Output { folder };
        let has = |name: &&str| output.folder.join(name).exists();
        if arguments.resume {
            ensure!(has(&CHECKPOINT), "there is no {CHECKPOINT} in {output} to resume");
        } else if let Some(name) =
            [CHECKPOINT, "model.safetensors", "config.json", REPORT, HISTORY].into_iter().find(has)
        {
            let resume = if name == CHECKPOINT { "--resume, " } else { "" };
            ensure!(
                arguments.overwrite,
                "{output} already has a {name}; give {resume}--overwrite (which replaces it) or \
                 another --out"
            );
        }
        Ok(Some(output))
    }

    /// Makes the folder, and finds out before any training whether it can be written to.
    pub fn create(&self) -> Result<()> {
        let probe = self.folder.join(".faltung-probe");
        let created = fs::create_dir_all(&self.folder).and_then(|()| fs::write(&probe, ""));
        created
            .and_then(|()| fs::remove_file(probe))
            .with_context(|| format!("cannot write in {self}"))
    }

    /// Writes the model and the figures of the epochs, and removes the report, which is outdated.
    pub fn save_model(&self, model: &Classifier, history: &str) -> Result<()> {
        model.save_folder(&self.folder)?;
        _ = fs::remove_file(self.folder.join(REPORT));
        Ok(faltung::internal::save_bytes(history.as_bytes(), self.folder.join(HISTORY))?)
    }

    /// Writes the checkpoint, which alone is enough to resume from.
    pub fn save(&self, run: &Run, fingerprint: u32) -> Result<()> {
        let checkpoint = Checkpoint::new()
            .model("model", &run.model)
            .optimizer("optimizer", &run.optimizer)
            .value("settings", serde_json::to_string(&run.settings)?)
            .value("position", serde_json::to_string(&run.position)?)
            .value("data", fingerprint);
        let with_best =
            |own: Checkpoint, best| own.model("best", trained_part(best, &run.settings));
        let checkpoint = run.best.iter().fold(checkpoint, with_best);
        Ok(run.ranks.save(&checkpoint, &self.folder.join(CHECKPOINT))?)
    }

    pub fn load(&self, ranks: &dyn Ranks) -> Result<Saved> {
        let checkpoint = ranks.load(&self.folder.join(CHECKPOINT))?;
        let settings = serde_json::from_str(&checkpoint.get::<String>("settings")?)?;
        Ok(Saved { settings, fingerprint: checkpoint.get("data")?, checkpoint })
    }

    pub fn save_report(&self, svg: &str) -> Result<()> {
        Ok(faltung::internal::save_bytes(svg.as_bytes(), self.folder.join(REPORT))?)
    }
}

impl Saved {
    /// Fails unless the examples are the same as those of the saved run.
    pub fn check(&self, data: &Data, arguments: &Arguments) -> Result<()> {
        match &arguments.folder {
            _ if data.fingerprint == self.fingerprint => Ok(()),
            None => bail!(
                "the run in the checkpoint did not train on the built-in pictures; give its folder \
                 again, as in `faltung train DIR --resume`"
            ),
            Some(folder) => bail!(
                "the pictures are not those of the run in the checkpoint; give the folder that it \
                 had, or train on {} without --resume and with another --out",
                name_text(folder)
            ),
        }
    }

    /// Gives the model of the best epoch, and the position.
    pub(super) fn restore(
        self,
        model: &Classifier,
        optimizer: &mut AdamW,
    ) -> Result<(Option<Classifier>, Position)> {
        self.checkpoint.restore_model("model", model)?;
        self.checkpoint.restore_optimizer("optimizer", optimizer)?;
        self.checkpoint.restore_random();
        let mut position: Position =
            serde_json::from_str(&self.checkpoint.get::<String>("position")?)?;
        let has_stored_best = position.best.is_some();
        // Format version 1 has no best epoch, so the last one is the one to beat.
        if !has_stored_best && position.batches == 0 {
            position.best = position.history.len().checked_sub(1);
        }
        let best = position.best.map(|_| model.snapshot());
        if let Some(best) = best.as_ref().filter(|_| has_stored_best) {
            self.checkpoint.restore_model("best", trained_part(best, &self.settings))?;
        }
        Ok((best, position))
    }
}

fn trained_part<'a>(model: &'a Classifier, settings: &Settings) -> &'a dyn Module {
    if settings.freeze { model.head() } else { model }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        printable(&name_text(&self.folder)).fmt(f)
    }
}
