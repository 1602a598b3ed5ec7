use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use faltung_core::{Result, bail, ensure};

use super::Dataset;
use crate::ranks::share;
use crate::{Generator, Task, Tensor, context, spawn, with_generator, with_threads};

/// How many finished batches each worker may hold ready.
const AHEAD: usize = 2;

/// One pass over a dataset, from [`Dataset::batches`]. Iterating gives a [`Result`] for each batch.
#[derive(Clone, Debug)]
#[must_use]
pub struct Batches<D> {
    dataset: D,
    size: usize,
    shuffled: bool,
    drop_last: bool,
    generator: Option<Generator>,
    /// This process's rank, and the number of ranks.
    part: [usize; 2],
    start: usize,
    workers: usize,
}

impl<D: Dataset> Batches<D> {
    pub(super) fn new(dataset: D, size: usize) -> Self {
        Batches {
            dataset,
            size,
            shuffled: false,
            drop_last: false,
            generator: None,
            part: [0, 1],
            start: 0,
            workers: 1,
        }
    }

    /// Takes the examples in a random order.
    ///
    /// ```
    /// # use faltung::*;
    /// use data::Dataset;
    /// let ids = Tensor::arange(0, 100, 1)?;
    /// assert_ne!(ids.batches(100).shuffled().into_iter().next().unwrap()?, ids);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn shuffled(self) -> Self {
        Batches { shuffled: true, ..self }
    }

    /// Leaves out a last batch that is smaller than the others, or not.
    ///
    /// ```
    /// # use faltung::*;
    /// use data::Dataset;
    /// assert_eq!(Tensor::ones([10])?.batches(4).drop_last(true).into_iter().len(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn drop_last(self, drop_last: bool) -> Self {
        Batches { drop_last, ..self }
    }

    /// Fixes the order and the dataset's random numbers, so give each epoch another seed. Without
    /// one, they come from this thread's generator.
    ///
    /// ```
    /// # use faltung::*;
    /// use data::Dataset;
    /// let batches = Tensor::arange(0, 100, 1)?.batches(10).shuffled().seed(7);
    /// assert_eq!(batches.clone().into_iter().next().unwrap()?, batches.into_iter().next().unwrap()?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn seed(self, seed: u64) -> Self {
        Batches { generator: Some(Generator::new(seed)), ..self }
    }

    /// Leaves out so many batches without preparing them. With a [`seed`](Self::seed), this resumes
    /// a pass; without one, a shuffled pass has a new order.
    ///
    /// ```
    /// # use faltung::*;
    /// use data::Dataset;
    /// assert_eq!(Tensor::arange(0, 6, 1)?.batches(2).start_at(2).into_iter().next().unwrap()?, [4, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn start_at(self, batch: usize) -> Self {
        Batches { start: batch, ..self }
    }

    /// Sets how many threads prepare batches, in place of one. With none, the caller does.
    ///
    /// ```
    /// # use faltung::*;
    /// use data::Dataset;
    /// assert_eq!(Tensor::ones([10])?.batches(4).workers(2).into_iter().count(), 3);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn workers(self, workers: usize) -> Self {
        Batches { workers, ..self }
    }

    /// Keeps only one rank's part of each batch. `agree` gets a description of the settings, which
    /// must be the same on all ranks, and this rank's generator state. It returns the generator
    /// state that all ranks then use.
    pub(crate) fn part(
        self,
        part: [usize; 2],
        agree: impl FnOnce(String, Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        let Batches { size, shuffled, drop_last, start, .. } = self;
        let plan = format!(
            "{} examples in batches of {size} from {start} on (shuffled: {shuffled}, drop_last: {drop_last})",
            self.dataset.len()
        );
        let own = self.generator.unwrap_or_else(|| context::generator(Generator::split));
        let generator = Some(Generator::from_tensor(&agree(plan, own.to_tensor()?)?)?);
        Ok(Batches { generator, part, ..self })
    }
}

/// The batches of one pass. Each has its own generator, so its contents do not depend on which
/// worker prepares it, or when.
struct Plan<D> {
    dataset: D,
    size: usize,
    part: [usize; 2],
    order: Result<Vec<usize>>,
    generators: Vec<Generator>,
}

impl<D: Dataset> Plan<D> {
    fn prepare(&self, batch: usize) -> Result<D::Item> {
        let order = self.order.as_ref().map_err(Clone::clone)?;
        let rest = &order[batch * self.size..];
        let fetch = || self.dataset.batch(&rest[share(rest.len().min(self.size), self.part)]);
        with_generator(&mut self.generators[batch].for_rank(self.part[0]), || {
            with_threads(1, fetch)
        })
    }
}

impl<D: Dataset + Send + Sync + 'static> IntoIterator for Batches<D> {
    type Item = Result<D::Item>;
    type IntoIter = BatchIter<D>;

    fn into_iter(self) -> BatchIter<D> {
        let Batches { dataset, size, start, part, .. } = self;
        let mut generator = self.generator.unwrap_or_else(|| context::generator(Generator::split));
        let len = dataset.len();
        let order = with_generator(&mut generator, || {
            ensure!(size > 0, Argument, "the batch size must be positive, but it is 0");
            match self.shuffled {
                true => Ok(Tensor::randperm(len)?
                    .to_vec::<i64>()?
                    .iter()
                    .map(|&at| at as usize)
                    .collect()),
                false => Ok((0..len).collect()),
            }
        });
        let end = match order {
            Err(_) => start.saturating_add(1),
            Ok(_) if self.drop_last => len / size,
            Ok(_) => len.div_ceil(size),
        };
        let generators = (0..end.min(len)).map(|_| generator.split()).collect();
        let plan = Arc::new(Plan { dataset, size, part, order, generators });
        let count = self.workers.min(end.saturating_sub(start));
        let worker = |first: usize| {
            let ((sender, receiver), plan) = (sync_channel(AHEAD - 1), plan.clone());
            let mut own = (first..end).step_by(count);
            // Sending fails once the iterator is dropped, which ends the thread.
            let task = spawn(move || Ok(_ = own.try_for_each(|at| sender.send(plan.prepare(at)))));
            (receiver, task)
        };
        // Spawning splits the current generator. Use the local one for that, so that the thread's
        // random state does not depend on the number of workers.
        let workers =
            with_generator(&mut generator, || (start..start + count).map(worker).collect());
        BatchIter { plan, workers, start, next: start, end }
    }
}

/// The iterator over [`Batches`]. Dropping it stops the workers.
pub struct BatchIter<D: Dataset> {
    plan: Arc<Plan<D>>,
    /// The batches are assigned to them round-robin.
    workers: Vec<Worker<D::Item>>,
    start: usize,
    next: usize,
    end: usize,
}

type Worker<T> = (Receiver<Result<T>>, Task<()>);

impl<D: Dataset> BatchIter<D> {
    fn fetch(&mut self, batch: usize) -> Result<D::Item> {
        let Some(turn) = (batch - self.start).checked_rem(self.workers.len()) else {
            return self.plan.prepare(batch);
        };
        self.workers[turn].0.recv().unwrap_or_else(|_| {
            self.next = self.end;
            self.workers.swap_remove(turn).1.wait()?;
            bail!(Task, "a worker ended early")
        })
    }
}

impl<D: Dataset> Iterator for BatchIter<D> {
    type Item = Result<D::Item>;

    fn next(&mut self) -> Option<Result<D::Item>> {
        (self.next < self.end).then(|| {
            self.next += 1;
            self.fetch(self.next - 1)
        })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let left = self.end.saturating_sub(self.next);
        (left, Some(left))
    }
}

impl<D: Dataset> ExactSizeIterator for BatchIter<D> {}
