//! The start and the end of a job.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Duration;

use faltung::data::{Batches, Dataset};
use faltung::internal::{self, Ranks};
use faltung::io::Checkpoint;
use faltung::nn::Module;
use faltung::{Error, ErrorKind, Result};
use mpi::Threading;
use mpi::traits::Communicator;

use crate::channel::Channel;
use crate::launcher::Launcher;
use crate::{buckets, collectives, cores};

/// The processes of a job, which are called ranks, as one of them sees them.
#[derive(Clone, Copy, Debug)]
pub struct World {
    rank: usize,
    size: usize,
    local_rank: usize,
}

/// Runs this rank's part of a job, once in a process. Without a launcher, it is the only rank.
///
/// The ranks on a host divide its physical cores, unless `FALTUNG_THREADS` or
/// [`set_num_threads`](faltung::set_num_threads) says otherwise. If `job` fails or panics on any
/// rank, the cause is printed and all processes end. They also do if the launcher belongs to
/// another MPI than the one that the program was built with.
pub fn run<T, E: Display + From<Error>>(job: impl FnOnce(World) -> Result<T, E>) -> Result<T, E> {
    let launcher = Launcher::from_environment();
    let Some((universe, threading)) = mpi::initialize_with_threading(Threading::Multiple) else {
        return Err(Error::new(ErrorKind::Task, "a process can start MPI only once").into());
    };
    let all = universe.world();
    let host = all.split_shared(0);
    let [rank, size, local_rank] = [all.rank(), all.size(), host.rank()].map(|n| n as usize);
    let world = World { rank, size, local_rank };
    let work = || {
        launcher.check(rank, size)?;
        if threading != Threading::Multiple {
            return Err(Error::new(ErrorKind::Task, "this MPI lacks MPI_THREAD_MULTIPLE").into());
        }
        cores::divide(&host, rank == 0);
        let reducer = buckets::Reducer::start();
        let result = job(world)?;
        Channel::main()?.agree("the end of the job")?;
        reducer.stop();
        Ok::<T, E>(result)
    };
    let cause = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(result)) => return Ok(result),
        Ok(Err(error)) => format!("{error:#}"),
        Err(_) => "it panicked".into(),
    };
    // The other ranks wait, so that if all fail, the first aborts the job and only it prints.
    std::thread::sleep(Duration::from_millis(if rank == 0 { 0 } else { 500 }));
    // As one write, the line cannot be torn apart by what the launcher or another rank prints.
    let line = format!("error on rank {rank} of {size}: {cause}\n");
    eprint!("{line}");
    all.abort(1)
}

impl World {
    /// This process's rank, from 0 on.
    pub fn rank(self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(self) -> usize {
        self.size
    }

    /// This rank's number among the ranks on its host, from 0 on. Use it to choose a GPU.
    pub fn local_rank(self) -> usize {
        self.local_rank
    }

    pub(crate) fn rank_and_size(self) -> [usize; 2] {
        [self.rank, self.size]
    }

    /// Waits until all ranks are here.
    pub fn barrier(self) -> Result<()> {
        Channel::main()?.agree("barrier")
    }

    /// This rank's part of each batch, in the order of the first rank's shuffle. Every rank needs
    /// the whole dataset, and reads only its own examples. A part may be empty.
    pub fn share<D: Dataset>(self, batches: Batches<D>) -> Result<Batches<D>> {
        internal::part_of(batches, self.rank_and_size(), |plan, seed| {
            Channel::main()?.agree(&plan)?;
            self.broadcast(&seed, 0)
        })
    }

    /// Makes the module's batch norms take their statistics over all ranks while they train.
    pub fn sync_batch_norm(self, module: &(impl Module + ?Sized)) {
        internal::sync_batch_norm(module, collectives::all_reduce);
    }

    /// Writes a checkpoint with each rank's random state and rows of the sharded tables, and all
    /// else from the first rank. Whatever fails, `path` holds the old checkpoint or the new one,
    /// whole.
    pub fn save(self, checkpoint: &Checkpoint, path: impl AsRef<Path>) -> Result<()> {
        internal::save_together(checkpoint, path.as_ref(), &Channel::main()?)
    }

    /// Reads a checkpoint that any number of ranks wrote, with this rank's rows of the sharded
    /// tables.
    pub fn load(self, path: impl AsRef<Path>) -> Result<Checkpoint> {
        internal::load_part(path.as_ref(), self.rank_and_size())
    }
}
