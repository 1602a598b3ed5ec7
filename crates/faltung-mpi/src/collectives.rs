//! Differentiable collectives. Their gradients are those of the sum of all ranks' losses.

use faltung::internal::{Ranks, share};
use faltung::{DType, Result, Tensor, autograd};
use faltung_core::ensure;

use crate::World;
use crate::channel::Channel;

#[derive(Clone, Debug)]
enum Collective {
    AllReduce,
    Broadcast(usize),
    /// The sum for one rank, and zeros for the others.
    Reduce(usize),
    AllGather,
    /// With each rank's number of rows.
    ReduceScatter(Vec<usize>),
}

impl World {
    /// The sum of all ranks' tensors, which have one shape and dtype.
    ///
    /// ```
    /// # use faltung::*;
    /// faltung_mpi::run(|world| {
    ///     assert_eq!(world.all_reduce(&Tensor::ones([])?)?, world.size() as f32);
    ///     Ok::<(), Error>(())
    /// })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn all_reduce(self, tensor: &Tensor) -> Result<Tensor> {
        all_reduce(tensor)
    }

    /// The tensor of the rank `root`. The others give one of the same shape and dtype.
    pub fn broadcast(self, tensor: &Tensor, root: usize) -> Result<Tensor> {
        Collective::Broadcast(root).apply(tensor)
    }

    /// All ranks' tensors, joined along the first dimension, in which they may differ.
    pub fn all_gather(self, tensor: &Tensor) -> Result<Tensor> {
        Collective::AllGather.apply(tensor)
    }

    /// This rank's rows of the sum of all ranks' tensors. If the rows do not divide evenly, the
    /// first ranks get one more.
    pub fn reduce_scatter(self, tensor: &Tensor) -> Result<Tensor> {
        let len = tensor.shape().first().copied().unwrap_or(0);
        reduce_scatter(
            tensor,
            (0..self.size()).map(|rank| share(len, [rank, self.size()]).len()).collect(),
        )
    }
}

pub fn all_reduce(tensor: &Tensor) -> Result<Tensor> {
    Collective::AllReduce.apply(tensor)
}

pub fn reduce_scatter(tensor: &Tensor, rows: Vec<usize>) -> Result<Tensor> {
    Collective::ReduceScatter(rows).apply(tensor)
}

impl Collective {
    fn name(&self) -> &'static str {
        match self {
            Collective::AllReduce => "all_reduce",
            Collective::Broadcast(_) => "broadcast",
            Collective::Reduce(_) => "reduce",
            Collective::AllGather => "all_gather",
            Collective::ReduceScatter(_) => "reduce_scatter",
        }
    }

    fn apply(&self, input: &Tensor) -> Result<Tensor> {
        let (output, adjoint) =
            self.exchange(&input.detach()).map_err(|error| error.during(self.name()))?;
        let backward =
            move |up: autograd::Upstream| Ok(vec![Some(adjoint.apply(&up.gradients[0])?)]);
        Ok(autograd::custom(self.name(), &[input], &[&output], &[], backward)?.remove(0))
    }

    /// The result, and the collective that gives the gradient.
    fn exchange(&self, input: &Tensor) -> Result<(Tensor, Collective)> {
        let (channel, shape, dtype) = (Channel::main()?, input.shape(), input.dtype());
        let (own_rows, row) = shape.split_first().map_or((0, shape), |(&rows, row)| (rows, row));
        let what = match self {
            Collective::AllGather if input.rank() > 0 => {
                format!("{self:?} of {dtype} in rows of {row:?}")
            }
            _ => format!("{self:?} of {dtype} {shape:?}"),
        };
        let (all_rows, flat) = (channel.rendezvous(&what, own_rows)?, &input.flatten(0, -1)?);
        let lens = |rows: &[usize]| {
            Vec::from_iter(rows.iter().map(|rows| rows * row.iter().product::<usize>()))
        };
        let with_rows = |rows: usize| [&[rows], row].concat();

        let is_copy = matches!(self, Collective::Broadcast(_) | Collective::AllGather);
        ensure!(is_copy || dtype != DType::Bool, DType, "bools cannot be added; convert them");
        let needs_rows = matches!(self, Collective::AllGather | Collective::ReduceScatter(_));
        ensure!(!needs_rows || input.rank() > 0, Shape, "the tensor must have a dimension");
        let (elements, shape, adjoint) = match *self {
            Collective::AllReduce => {
                (channel.all_reduce(flat)?, shape.into(), Collective::AllReduce)
            }
            Collective::Broadcast(root) => {
                ensure!(
                    root < channel.size(),
                    Index,
                    "there is no rank {root} among {}",
                    channel.size()
                );
                (channel.broadcast(flat, root)?, shape.into(), Collective::Reduce(root))
            }
            Collective::Reduce(root) => {
                let sum = channel.all_reduce(flat)?;
                (
                    if channel.rank() == root { sum } else { sum.zeros_like()? },
                    shape.into(),
                    Collective::Broadcast(root),
                )
            }
            Collective::AllGather => (
                channel.all_gather(flat, &lens(&all_rows))?,
                with_rows(all_rows.iter().sum()),
                Collective::ReduceScatter(all_rows),
            ),
            Collective::ReduceScatter(ref rows) => (
                channel.reduce_scatter(flat, &lens(rows))?,
                with_rows(rows[channel.rank()]),
                Collective::AllGather,
            ),
        };
        Ok((elements.reshape(&shape[..])?, adjoint))
    }
}
