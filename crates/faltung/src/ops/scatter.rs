//! Writing and combining elements at the positions that a tensor of indices gives.

use faltung_core::{DType, Map, Result, bail, ensure};

use super::create::check_fits;
use super::index::{check_indices, gather, scatter_sum};
use super::named;
use crate::arguments::resolve_dim;
use crate::autograd::Record;
use crate::trace::{self, Op};
use crate::{Create, Tensor};

/// How [`Tensor::scatter_reduce`] combines the elements that meet at one position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Combine {
    /// Their sum.
    Sum,
    /// Their product.
    Prod,
    /// Their mean. That of integers is rounded down.
    Mean,
    /// The largest, or NaN if there is one: PyTorch's `amax`. Ties share the gradient evenly.
    Max,
    /// The smallest, or NaN if there is one: PyTorch's `amin`. Ties share the gradient evenly.
    Min,
}

impl Tensor {
    /// Replaces the slices `index` of `dim` by those of `source`. Of repeated indices the last wins.
    /// If no gradient is recorded and nothing shares the memory, that takes time in proportion to
    /// `source`.
    ///
    /// ```
    /// # use faltung::*;
    /// let mut x = Tensor::new([1, 2, 3])?;
    /// x.index_copy_(0, &Tensor::new([2i64, 0])?, &Tensor::new([7, 8])?)?;
    /// assert_eq!(x, [8, 2, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn index_copy_(&mut self, dim: isize, index: &Tensor, source: &Tensor) -> Result<()> {
        named("index_copy_", || {
            self.check_not_leaf()?;
            check_indices("index", index)?;
            let (dim, count) = (self.existing_dim(dim)?, index.numel());
            let (size, shape) = (self.shape()[dim] as i64, self.shape_with(dim, count));
            let (own, theirs) = (self.dtype(), source.dtype());
            ensure!(own == theirs, DType, "the input is {own}, but the source is {theirs}");
            ensure!(
                index.rank() <= 1 && *source.shape() == *shape,
                Shape,
                "it needs a vector of indices and a source of the shape {shape:?}, but got {:?} and {:?}",
                index.shape(),
                source.shape()
            );
            let all = index.to_dtype(DType::I64)?.to_vec::<i64>()?;
            if let Some(stray) = all.into_iter().find(|own| !(0..size).contains(own)) {
                bail!(Index, "the index {stray} is out of range for a size of {size}");
            }
            let line =
                Vec::from_iter((0..self.rank()).map(|own| if own == dim { count } else { 1 }));
            let index = &index.to_device(self.device())?.reshaped(&line)?.expanded(&shape)?;
            if self.needs_rule() || source.needs_rule() || trace::any([&*self, source]) {
                *self = overwrite(self, dim, index, source)?;
                return Ok(());
            }
            self.write_or_copy(&[index, source], |target, others| {
                target.try_write(others, |backend, target, others| {
                    backend.scatter(target, dim, others[0], others[1])
                })
            })
        })
    }

    /// This tensor with each `source[.., i, ..]` written at `index[.., i, ..]` along `dim`. The
    /// source may be a plain number. Of repeated indices the last wins, though as in PyTorch each
    /// gets the gradient.
    ///
    /// ```
    /// # use faltung::*;
    /// let (index, source) = (Tensor::new([2, 0])?, Tensor::new([7, 8])?);
    /// assert_eq!(Tensor::new([1, 2, 3])?.scatter(0, &index, &source)?, [8, 2, 7]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scatter(&self, dim: isize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
        named("scatter", || self.scatter_by(dim, index, source, overwrite))
    }

    /// [`scatter`](Tensor::scatter) that combines all elements that go to one position, and with
    /// `include_self` also the one that is there. Positions that no index names keep their element.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, index) = (Tensor::new([9, 9, 9])?, Tensor::new([0, 0, 2])?);
    /// let source = Tensor::new([1, 4, 2])?;
    /// assert_eq!(x.scatter_reduce(0, &index, &source, Combine::Max, false)?, [4, 9, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scatter_reduce(
        &self,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        combine: Combine,
        include_self: bool,
    ) -> Result<Tensor> {
        named("scatter_reduce", || {
            if combine == Combine::Mean {
                self.check_not_bool()?;
            }
            self.scatter_by(dim, index, source, |target, dim, index, source| {
                let (own, source) = (&target.widened()?, &source.widened()?);
                if let Some(combined) = try_combine(own, dim, index, source, combine, include_self)?
                {
                    return combined.to_dtype(target.dtype());
                }
                let meeting = Meeting::new(target, dim, index, include_self)?;
                let combined = match combine {
                    Combine::Sum => meeting.sum(own, source),
                    Combine::Mean => meeting.mean(own, source),
                    Combine::Prod => meeting.product(own, source),
                    Combine::Max => meeting.extreme(own, source, |a, b| a.maximum(b)),
                    Combine::Min => meeting.extreme(own, source, |a, b| a.minimum(b)),
                };
                combined?.to_dtype(target.dtype())
            })
        })
    }

    /// Checks the operands, and replaces the part of this tensor that `index` can reach with
    /// `write(part, dim, index, source)`. Those three differ in size only along `dim`.
    fn scatter_by(
        &self,
        dim: isize,
        index: &Tensor,
        source: &Tensor,
        write: impl FnOnce(&Tensor, usize, &Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (dim, own) = (resolve_dim(dim, self.rank())?, self.dtype());
        check_indices("index", index)?;
        let source = if source.is_number() {
            check_fits(source, own)?;
            source.to_dtype(own)?.to_device(self.device())?.expanded(index.shape())?
        } else {
            source.clone()
        };
        let theirs = source.dtype();
        ensure!(own == theirs, DType, "the input is {own}, but the source is {theirs}");
        for (role, other) in [("index", index), ("source", &source)] {
            let (own, theirs) = (self.device(), other.device());
            ensure!(own == theirs, Device, "the input is on {own}, but the {role} is on {theirs}");
        }
        let part = self.narrow_to(index, Some(dim), "input")?;
        let source = source.narrow_to(index, None, "source")?;
        let written = write(&part, dim, &index.at_least_1d()?, &source)?;
        with_corner(&self.at_least_1d()?, written)?.reshaped(self.shape())
    }
}

/// `whole` with `corner` in place of its first elements along each dimension.
fn with_corner(whole: &Tensor, corner: Tensor) -> Result<Tensor> {
    let Some(dim) = (0..whole.rank()).find(|&dim| whole.shape()[dim] != corner.shape()[dim]) else {
        return Ok(corner);
    };
    let sizes = [corner.shape()[dim], whole.shape()[dim] - corner.shape()[dim]];
    let pieces = whole.split_sizes(sizes, dim as isize)?;
    Tensor::cat(&[&with_corner(&pieces[0], corner)?, &pieces[1]], dim as isize)
}

/// `target` with `source` written at `index`, where the last of repeated indices wins.
fn overwrite(target: &Tensor, dim: usize, index: &Tensor, source: &Tensor) -> Result<Tensor> {
    if trace::any([target, index, source]) {
        let write = |x: &[Tensor]| overwrite(&x[0], dim, &x[1], &x[2]);
        return trace::record(Op::Scatter { dim, sums: false }, &[target, index, source], &write);
    }
    let mut result = target.detach();
    result.write_or_copy(&[index, source], |target, others| {
        target.try_write(others, |backend, target, others| {
            backend.scatter(target, dim, others[0], others[1])
        })
    })?;
    Record::new("scatter", &result)
        .input(target, [index], move |grad, [index]| {
            let zero = Tensor::zeros_with([], Create::like(grad))?;
            overwrite(grad, dim, index, &zero.expanded(index.shape())?)
        })
        .input(source, [index], move |grad, [index]| gather(grad, dim, index))
        .finish()
}

/// A product or an extreme in one pass, if no gradient is needed and the device has the kernel.
fn try_combine(
    target: &Tensor,
    dim: usize,
    index: &Tensor,
    source: &Tensor,
    combine: Combine,
    include_self: bool,
) -> Result<Option<Tensor>> {
    let op = match combine {
        _ if target.needs_rule() || source.needs_rule() => return Ok(None),
        Combine::Max => Map::Maximum,
        Combine::Min => Map::Minimum,
        Combine::Prod => Map::Mul,
        Combine::Sum | Combine::Mean => return Ok(None),
    };
    // An extreme can start from any of its candidates.
    let mut result = match op {
        _ if include_self => target.detach().deep_clone()?,
        Map::Mul => overwrite(target, dim, index, &source.ones_like()?)?,
        _ => overwrite(target, dim, index, source)?,
    };
    let is_done = result.try_write(&[index, source], |backend, target, others| {
        backend.scatter_reduce(op, target, dim, others[0], others[1])
    })?;
    Ok(is_done.then_some(result))
}

/// Which elements meet at each position of the target.
struct Meeting<'a> {
    dim: usize,
    index: &'a Tensor,
    /// How many elements of the source go to each position.
    arrivals: Tensor,
    /// Where the target's own element is left out.
    replaced: Tensor,
}

type Pairwise = fn(&Tensor, &Tensor) -> Result<Tensor>;

impl<'a> Meeting<'a> {
    fn new(target: &Tensor, dim: usize, index: &'a Tensor, include_self: bool) -> Result<Self> {
        let one = Tensor::ones_with([], Create::like(index).dtype(DType::I64))?;
        let arrivals = scatter_sum(&one.expanded(index.shape())?, dim, index, target.shape()[dim])?;
        let replaced = arrivals.gt(0)?.logical_and(&(!include_self).into())?;
        Ok(Meeting { dim, index, arrivals, replaced })
    }

    fn sum(&self, own: &Tensor, source: &Tensor) -> Result<Tensor> {
        let sums = scatter_sum(source, self.dim, self.index, own.shape()[self.dim])?;
        own.masked_fill(&self.replaced, 0)?.add(sums)
    }

    fn mean(&self, own: &Tensor, source: &Tensor) -> Result<Tensor> {
        let (sums, counts) =
            (self.sum(own, source)?, self.arrivals.add(self.replaced.logical_not()?)?);
        if own.dtype().is_float() { sums.div(counts) } else { sums.div_floor(counts) }
    }

    /// It never divides by an element, so its gradients are right at zeros too.
    fn product(&self, own: &Tensor, source: &Tensor) -> Result<Tensor> {
        let products = self.fold(source, |a, b| a.mul(b))?;
        own.masked_fill(&self.replaced, 1)?.mul(products.masked_fill(&self.arrivals.eq(0)?, 1)?)
    }

    fn extreme(&self, own: &Tensor, source: &Tensor, pick: Pairwise) -> Result<Tensor> {
        let (dim, index, kept) = (self.dim, self.index, &own.detach());
        let best = &self.fold(&source.detach(), pick)?.where_or(&self.arrivals.gt(0)?, kept)?;
        let output = &best.where_or(&self.replaced, pick(best, kept)?)?;
        let rule = |is_source: bool| {
            move |grad: &Tensor, [own, source, index, replaced, output]: &[Tensor; 5]| {
                let own_wins = own.eq(output)?.masked_fill(replaced, false)?;
                let wins = source.eq(gather(output, dim, index)?)?.to_dtype(grad.dtype())?;
                let winners = scatter_sum(&wins, dim, index, own.shape()[dim])?.add(&own_wins)?;
                let share = grad.div(winners.clamp_min(1)?)?;
                if is_source { gather(&share, dim, index)?.mul(wins) } else { share.mul(own_wins) }
            }
        };
        let saved = [own, source, index, &self.replaced, output];
        Record::new("scatter_reduce", output)
            .input(own, saved, rule(false))
            .input(source, saved, rule(true))
            .finish()
    }

    /// Combines the elements of `source` that go to each position, and gives zero where none does.
    ///
    /// Sorting by index makes them neighbours. Each pass then doubles the number of those after it
    /// that an element has taken in, until the first of each run has them all.
    fn fold(&self, source: &Tensor, combine: Pairwise) -> Result<Tensor> {
        let (dim, len) = (self.dim as isize, source.shape()[self.dim] as isize);
        let (keys, order) = self.index.sort(dim, false)?;
        let mut totals = gather(source, self.dim, &order)?;
        let in_one_run = |reach: isize| keys.slice(dim, ..-reach)?.eq(keys.slice(dim, reach..)?);
        let mut reach = 1;
        while reach < len
            && let together = in_one_run(reach)?
            && together.any(..)?.item::<bool>()?
        {
            let (early, late) = (totals.slice(dim, ..-reach)?, totals.slice(dim, reach..)?);
            let joined = combine(&early, &late.masked_fill(&together.logical_not()?, 1)?)?;
            let last = totals.slice(dim, -reach..)?;
            totals = Tensor::cat(&[joined.where_or(&together, early)?, last], dim)?;
            reach *= 2;
        }
        let first = keys.slice(dim, ..1)?.lt(0)?;
        let is_repeat = Tensor::cat(&[first, in_one_run(1)?], dim)?;
        let size = self.arrivals.shape()[self.dim];
        scatter_sum(&totals.masked_fill(&is_repeat, 0)?, self.dim, &keys, size)
    }
}
