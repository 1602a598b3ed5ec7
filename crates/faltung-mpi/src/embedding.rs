//! A table whose rows are spread over the ranks.

use std::ops::Range;

use faltung::internal::{self, Ranks, share};
use faltung::nn::{Layer, Param};
use faltung::{DType, Generator, Lookup, Result, Tensor};
use faltung_core::ensure;

use crate::World;
use crate::channel::Channel;
use crate::collectives::reduce_scatter;

/// Each block of this many rows has its own generator, so the values do not depend on the sharding.
const BLOCK: usize = 1024;

/// An embedding of which each rank holds a range of rows, and so only those rows' optimizer state.
///
/// ```
/// # use faltung::*;
/// faltung_mpi::run(|world| {
///     let words = faltung_mpi::ShardedEmbedding::new(world, 1001, 8)?;
///     assert_eq!(words.forward(&Tensor::new([[0, 1000, 7]])?)?.shape(), [1, 3, 8]);
///     Ok::<(), Error>(())
/// })?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ShardedEmbedding {
    /// This rank's [`rows`](Self::rows) of the table.
    pub weight: Param,
    world: World,
    len: usize,
    options: Lookup,
}

faltung::module!(ShardedEmbedding { weight, .. });

impl ShardedEmbedding {
    /// A table of normal numbers. They depend on the first rank's generator, and not on the number
    /// of ranks.
    pub fn new(world: World, rows: usize, width: usize) -> Result<ShardedEmbedding> {
        Channel::main()?.agree(&format!("a table of {rows} by {width}"))?;
        let seed: i64 = world.broadcast(&Tensor::randint(0, i64::MAX, [])?, 0)?.item()?;
        let own = share(rows, world.rank_and_size());
        let mut table = Tensor::zeros([own.len(), width])?;
        for block in own.start / BLOCK..own.end.div_ceil(BLOCK) {
            let (first, end) = (own.start.max(block * BLOCK), own.end.min((block + 1) * BLOCK));
            let generator = &mut Generator::new(seed as u64 ^ block as u64);
            let drawn = faltung::with_generator(generator, || {
                Tensor::randn([BLOCK.min(rows - block * BLOCK), width])
            })?;
            let place = (first - own.start) as isize..(end - own.start) as isize;
            table.slice_scatter_(drawn.narrow(0, first % BLOCK, end - first)?, 0, place)?;
        }
        let weight = internal::with_shard_mark(Param::new(table)?, true);
        Ok(ShardedEmbedding { weight, world, len: rows, options: Lookup::new() })
    }

    /// Whether a gradient has only the rows that were looked up, as for [`Lookup::sparse`].
    #[must_use]
    pub fn sparse(self, sparse: bool) -> ShardedEmbedding {
        ShardedEmbedding { options: self.options.sparse(sparse), ..self }
    }

    /// The rows that this rank holds. If they do not divide evenly, the first ranks have one more.
    pub fn rows(&self) -> Range<usize> {
        share(self.len, self.world.rank_and_size())
    }

    /// The rows for this rank's `ids`, wherever they are held. All ranks look up together.
    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.look_up(ids).map_err(|error| error.during("ShardedEmbedding"))
    }

    fn look_up(&self, ids: &Tensor) -> Result<Tensor> {
        ensure!(
            matches!(ids.dtype(), DType::I32 | DType::I64),
            DType,
            "the ids must be i32 or i64, but they are {}",
            ids.dtype()
        );
        let (counts, table) =
            (Channel::main()?.rendezvous("a lookup", ids.numel())?, self.weight.get());
        let all = self.world.all_gather(&ids.flatten(0, -1)?.to_dtype(DType::I64)?)?;
        let stray = all.to_vec::<i64>()?.into_iter().find(|id| !(0..self.len as i64).contains(id));
        ensure!(
            stray.is_none(),
            Index,
            "the id {} is out of range for {} rows",
            stray.unwrap_or(0),
            self.len
        );
        let found = all.embedding_shard_with(&table, self.rows().start, self.options)?;
        reduce_scatter(&found, counts)?.reshape(&[ids.shape(), &table.shape()[1..]].concat()[..])
    }
}

impl Layer for ShardedEmbedding {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        ShardedEmbedding::forward(self, ids)
    }
}
