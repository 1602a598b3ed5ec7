use std::path::Path;

use faltung::data::Batches;
use faltung::io::Checkpoint;
use faltung::{Grads, Result, Tensor};
use faltung_models::Classifier;
use faltung_mpi::{DataParallel, World};

use super::Ranks;
use crate::data::Examples;
use crate::{Interrupted, printable};

struct MpiRanks {
    world: World,
    parallel: Option<DataParallel>,
}

pub fn run(job: impl FnOnce(&mut dyn Ranks) -> anyhow::Result<()>) -> anyhow::Result<()> {
    faltung_mpi::run(|world| match job(&mut MpiRanks { world, parallel: None }) {
        // An error aborts the whole job. Ctrl-C need not, since all ranks stop for it together.
        Err(error) if !error.is::<Interrupted>() => anyhow::bail!(printable(&format!("{error:#}"))),
        outcome => Ok(outcome),
    })?
}

impl Ranks for MpiRanks {
    fn size(&self) -> usize {
        self.world.size()
    }

    fn local_rank(&self) -> usize {
        self.world.local_rank()
    }

    fn make_data_parallel(&mut self, model: &Classifier) -> Result<()> {
        self.parallel = Some(DataParallel::new(self.world, model)?);
        self.world.sync_batch_norm(model);
        Ok(())
    }

    fn share(&self, batches: Batches<Examples>) -> Result<Batches<Examples>> {
        self.world.share(batches)
    }

    fn backward(&mut self, loss: &Tensor, pictures: usize) -> Result<Grads> {
        self.parallel.as_mut().expect("make_data_parallel is called first").backward(loss, pictures)
    }

    fn all_reduce(&self, own: Tensor) -> Result<Tensor> {
        self.world.all_reduce(&own)
    }

    fn all_gather(&self, own: Tensor) -> Result<Tensor> {
        self.world.all_gather(&own)
    }

    fn save(&self, checkpoint: &Checkpoint, path: &Path) -> Result<()> {
        self.world.save(checkpoint, path)
    }

    fn load(&self, path: &Path) -> Result<Checkpoint> {
        self.world.load(path)
    }
}
