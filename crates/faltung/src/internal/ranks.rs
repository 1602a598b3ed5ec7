//! What `faltung-mpi` needs.

use std::path::Path;

use crate::autograd::{Backward, Leaf};
use crate::data::{Batches, Dataset};
use crate::io::Checkpoint;
use crate::nn::{self, Module, Param};
pub use crate::ranks::{Ranks, share};
use crate::{Grads, Result, Tensor, context};

/// Whether the parameter is one rank's rows of a sharded table.
pub fn is_shard(param: &Param) -> bool {
    param.is_shard
}

pub fn with_shard_mark(mut param: Param, is_shard: bool) -> Param {
    param.is_shard = is_shard;
    param
}

pub fn shard_names(module: &(impl Module + ?Sized)) -> Vec<String> {
    nn::shard_names(module).collect()
}

pub fn set_default_threads(threads: usize) {
    context::set_num_threads_unless_set(threads);
}

/// Makes the module's batch norms take their statistics over all ranks. `sum` is a differentiable
/// all-reduce.
pub fn sync_batch_norm(module: &(impl Module + ?Sized), sum: fn(&Tensor) -> Result<Tensor>) {
    nn::sync_batch_norm(module, sum);
}

/// Gives this thread the random stream of `rank`, derived from its current generator.
pub fn use_generator_of(rank: usize) {
    context::generator(|own| *own = own.for_rank(rank));
}

pub fn backward_offering(
    loss: &Tensor,
    options: Backward,
    take: impl FnMut(Leaf, Tensor) -> Option<Tensor>,
) -> Result<Grads> {
    loss.backward_offering(options, take)
}

pub fn set_gradient(
    grads: &mut Grads,
    of: &Tensor,
    ids: Option<Tensor>,
    values: Tensor,
) -> Result<()> {
    grads.set(of, ids, values)
}

pub fn part_of<D: Dataset>(
    batches: Batches<D>,
    part: [usize; 2],
    agree: impl FnOnce(String, Tensor) -> Result<Tensor>,
) -> Result<Batches<D>> {
    batches.part(part, agree)
}

pub fn save_together(checkpoint: &Checkpoint, path: &Path, ranks: &dyn Ranks) -> Result<()> {
    checkpoint.save_together(path, ranks)
}

pub fn load_part(path: &Path, part: [usize; 2]) -> Result<Checkpoint> {
    Checkpoint::load_part(path, part)
}
