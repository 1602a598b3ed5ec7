//! One model, trained on a part of each batch by each rank.

use std::collections::BTreeMap;

use faltung::autograd::Backward;
use faltung::internal::{self, Ranks};
use faltung::nn::{Module, Param};
use faltung::{Create, DType, Grads, Result, Tensor, optim};
use faltung_core::ensure;

use crate::World;
use crate::buckets::Pending;
use crate::channel::Channel;

/// A bucket is sent once it has this many elements, which hides a message's latency.
const BUCKET: usize = 1 << 20;

/// Keeps a model the same on all ranks, by giving each the gradients of the whole batch.
#[derive(Debug)]
pub struct DataParallel {
    world: World,
    /// The parameters that every rank has, and the sharded tables.
    replicated: Vec<Param>,
    shards: Vec<Param>,
    /// The indices of the replicated parameters that had dense gradients in the last step, in the
    /// order in which the backward pass finished them.
    expected: Vec<usize>,
}

impl DataParallel {
    /// Checks that the ranks' modules are alike, and gives all the first one's parameters and
    /// buffers. The other ranks' generators get their own streams, so that their dropout differs.
    pub fn new(world: World, module: &(impl Module + ?Sized)) -> Result<DataParallel> {
        let (mut state, shard_names) = (module.state_dict(), internal::shard_names(module));
        let describe = |(name, value): (&String, &Tensor)| match shard_names.contains(name) {
            true => format!("{name} as shards of {} {:?}\n", value.dtype(), &value.shape()[1..]),
            false => format!("{name} as {} {:?}\n", value.dtype(), value.shape()),
        };
        let description = String::from_iter(state.iter().map(describe));
        Channel::main()?.agree(&description).map_err(|error| error.during("DataParallel"))?;
        state.retain(|name, _| !shard_names.contains(name));
        for value in state.values_mut() {
            *value = world.broadcast(value, 0)?;
        }
        module.load_matching(&state)?;
        internal::use_generator_of(world.rank());
        let (shards, replicated) = module.parameters().into_iter().partition(internal::is_shard);
        Ok(DataParallel { world, replicated, shards, expected: Vec::new() })
    }

    /// The gradients of the mean loss of all ranks' examples. `loss` is the mean over this rank's
    /// `examples`, which may be none.
    pub fn backward(&mut self, loss: &Tensor, examples: usize) -> Result<Grads> {
        self.reduce(loss, examples).map_err(|error| error.during("DataParallel::backward"))
    }

    /// The mean of `loss` over all ranks' examples, for a log.
    pub fn mean(&self, loss: &Tensor, examples: usize) -> Result<f64> {
        let own = if examples == 0 { 0.0 } else { loss.item::<f64>()? * examples as f64 };
        let sums = self.world.all_reduce(&Tensor::new([own, examples as f64])?)?.to_vec::<f64>()?;
        Ok(sums[0] / sums[1])
    }

    /// [`optim::clip_grad_norm`] with all ranks' rows of the sharded tables counted.
    pub fn clip_grad_norm(&self, grads: &mut Grads, max_norm: f64) -> Result<f64> {
        let shards = Vec::from_iter(
            self.shards.iter().map(|own| internal::with_shard_mark(own.clone(), false)),
        );
        let own = optim::clip_grad_norm(&shards, grads, f64::INFINITY)?;
        let of_shards = self.world.all_reduce(&Tensor::new(own * own)?)?.item::<f64>()?.sqrt();
        let norm = optim::clip_grad_norm(&self.replicated, grads, f64::INFINITY)?.hypot(of_shards);
        ensure!(max_norm >= 0.0, Argument, "the limit must not be negative, but it is {max_norm}");
        if norm > max_norm && norm.is_finite() {
            grads.scale(max_norm / (norm + 1e-6))?;
        }
        Ok(norm)
    }

    fn reduce(&mut self, loss: &Tensor, examples: usize) -> Result<Grads> {
        let leaves = Vec::from_iter(self.replicated.iter().map(Param::get));
        let trained = leaves.iter().filter(|leaf| leaf.is_tracked()).count();
        let total: usize = Channel::main()?
            .rendezvous(&format!("a backward pass to {trained} parameters"), examples)?
            .iter()
            .sum();
        ensure!(
            loss.numel() == 1,
            Shape,
            "the loss must be one number, but its shape is {:?}",
            loss.shape()
        );
        let weight = Backward::new()
            .upstream(loss.detach().full_like(examples as f64 / total.max(1) as f64)?);

        let indices = BTreeMap::from_iter(
            leaves.iter().enumerate().filter_map(|(index, own)| Some((own.leaf()?, index))),
        );
        let mut buckets = Buckets::new(&leaves, &self.expected);
        let mut grads =
            internal::backward_offering(loss, weight, |leaf, gradient| match indices.get(&leaf) {
                // The mean loss of no examples is NaN, which a weight of zero does not undo.
                Some(&index) if examples == 0 => {
                    let finite = gradient.nan_to_num_with(0.0, Some(0.0), Some(0.0));
                    buckets.receive(index, finite.unwrap_or(gradient))
                }
                Some(&index) => buckets.receive(index, gradient),
                None => Some(gradient),
            })?;

        // Ranks may have taken different paths, so they compare which gradients they have.
        let has_rows = leaves.iter().map(|leaf| i64::from(grads.rows(leaf).is_some()));
        let summary = Tensor::new([buckets.arrivals.clone(), has_rows.collect()])?;
        let summary = self.world.all_reduce(&summary)?.to_vec::<i64>()?;
        let (arrivals, rows) = summary.split_at(leaves.len());
        self.expected = (0..leaves.len()).filter(|&index| arrivals[index] > 0).collect();
        self.expected.sort_by_key(|&index| arrivals[index]);

        for (index, sum) in buckets.finish(&self.expected)? {
            let leaf = &leaves[index];
            let sum = if rows[index] == 0 {
                sum
            } else {
                let own = if grads.contains(leaf) { grads.get(leaf)? } else { sum.zeros_like()? };
                sum.add(self.world.all_reduce(&own)?)?
            };
            internal::set_gradient(&mut grads, leaf, None, sum)?;
        }
        for leaf in (0..leaves.len())
            .filter(|&index| rows[index] > 0 && arrivals[index] == 0)
            .map(|index| &leaves[index])
        {
            let no_ids = Tensor::zeros_with([0], Create::like(leaf).dtype(DType::I64))?;
            let (ids, values) =
                grads.rows(leaf).unwrap_or((no_ids, leaf.detach().narrow(0, 0, 0)?));
            let (ids, values) = (self.world.all_gather(&ids)?, self.world.all_gather(&values)?);
            internal::set_gradient(&mut grads, leaf, Some(ids), values)?;
        }
        Ok(grads)
    }
}

/// One step's dense gradients. All ranks send the buckets of `plan`, in that order.
struct Buckets<'a> {
    leaves: &'a [Tensor],
    gradients: Vec<Option<Tensor>>,
    /// Each gradient's place in the order of arrival, from 1 on, or 0 if it has not arrived.
    arrivals: Vec<i64>,
    count: i64,
    plan: Vec<Vec<usize>>,
    sent: Vec<Pending>,
}

impl<'a> Buckets<'a> {
    fn new(leaves: &'a [Tensor], expected: &[usize]) -> Buckets<'a> {
        let (gradients, arrivals) = (vec![None; leaves.len()], vec![0; leaves.len()]);
        Buckets {
            leaves,
            gradients,
            arrivals,
            count: 0,
            plan: into_buckets(leaves, expected),
            sent: Vec::new(),
        }
    }

    fn receive(&mut self, index: usize, gradient: Tensor) -> Option<Tensor> {
        self.count += 1;
        (self.gradients[index], self.arrivals[index]) = (Some(gradient), self.count);
        while let Some(next) = self.plan.get(self.sent.len())
            && next.iter().all(|&index| self.arrivals[index] > 0)
        {
            self.sent.push(Pending::start(
                next.iter().filter_map(|&index| self.gradients[index].take()).collect(),
            ));
        }
        None
    }

    /// The sums of those gradients that some rank has.
    fn finish(mut self, present: &[usize]) -> Result<Vec<(usize, Tensor)>> {
        let mut is_unplanned = vec![true; self.leaves.len()];
        self.plan.iter().flatten().for_each(|&index| is_unplanned[index] = false);
        self.plan.extend(into_buckets(
            self.leaves,
            &Vec::from_iter(present.iter().copied().filter(|&index| is_unplanned[index])),
        ));
        for bucket in &self.plan[self.sent.len()..] {
            let own = |&index: &usize| {
                self.gradients[index].take().map_or_else(|| self.leaves[index].zeros_like(), Ok)
            };
            self.sent.push(Pending::start(bucket.iter().map(own).collect::<Result<_>>()?));
        }
        for (bucket, pending) in self.plan.iter().zip(self.sent) {
            bucket
                .iter()
                .zip(pending.wait()?)
                .for_each(|(&index, sum)| self.gradients[index] = Some(sum));
        }
        Ok(present
            .iter()
            .filter_map(|&index| Some((index, self.gradients[index].take()?)))
            .collect())
    }
}

/// Groups consecutive parameters of one dtype and device into buckets.
fn into_buckets(leaves: &[Tensor], order: &[usize]) -> Vec<Vec<usize>> {
    let (mut buckets, mut filled) = (Vec::<Vec<usize>>::new(), 0);
    let kind = |index: usize| (leaves[index].dtype(), leaves[index].device());
    for &index in order {
        match buckets.last_mut().filter(|last| filled < BUCKET && kind(last[0]) == kind(index)) {
            Some(last) => last.push(index),
            None => {
                buckets.push(vec![index]);
                filled = 0;
            }
        }
        filled += leaves[index].numel();
    }
    buckets
}
