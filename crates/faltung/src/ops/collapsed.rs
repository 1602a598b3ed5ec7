//! The view of a tensor as `[outer, length, inner]`, on which the kernels of the norms work.

use std::ops::Range;

use faltung_core::{Fused, PerDim, Result};

use super::along_dim::{fused, inverse};
use crate::Tensor;

/// With the dimensions in memory order, `length` is the longest run of adjacent reduced ones. A
/// line is the elements that differ only along that run.
#[derive(Clone)]
pub(super) struct Collapsed {
    order: PerDim<usize>,
    pub sizes: [usize; 3],
    /// The shape in memory order.
    whole: PerDim<usize>,
    /// The same with size 1 on the run.
    partial: PerDim<usize>,
    /// The reduced dimensions outside the run.
    pub rest: PerDim<isize>,
}

impl Collapsed {
    pub fn new(input: &Tensor, reduced: &[bool]) -> Result<Collapsed> {
        let order = input.memory_order()?;
        let whole: PerDim<usize> = order.iter().map(|&dim| input.shape()[dim]).collect();
        // A size of 1 interrupts no run.
        let is_kept = |at: &usize| !reduced[order[*at]] && whole[*at] != 1;
        let run = |start: usize| start..(start..order.len()).find(is_kept).unwrap_or(order.len());
        let length = |run: &Range<usize>| whole[run.clone()].iter().product::<usize>();
        let starts = (0..=order.len()).filter(|&at| at == 0 || is_kept(&(at - 1)));
        let Range { start, end } = starts.map(run).max_by_key(length).expect("one starts at 0");
        let sizes =
            [&whole[..start], &whole[start..end], &whole[end..]].map(|own| own.iter().product());
        let rest = (0..start)
            .chain(end..order.len())
            .filter(|&at| reduced[order[at]] && whole[at] != 1)
            .map(|at| order[at] as isize)
            .collect();
        let mut partial = whole.clone();
        partial[start..end].fill(1);
        Ok(Collapsed { order, sizes, whole, partial, rest })
    }

    /// Reduces the dimensions of `input` along which a tensor of the shape `factor` is broadcast.
    pub fn along(input: &Tensor, factor: &[usize]) -> Result<Collapsed> {
        Collapsed::new(input, &broadcast_dims(input, factor))
    }

    /// A tensor of the input's shape as `[outer, length, inner]`, untracked.
    pub fn fold(&self, full: &Tensor) -> Result<Tensor> {
        full.detach().permuted(&self.order)?.reshaped(&self.sizes)
    }

    /// A tensor that broadcasts to one value for each line as `[outer, inner]`, untracked.
    pub fn fold_lines(&self, per_line: &Tensor) -> Result<Tensor> {
        let shape = PerDim::from_iter(inverse(&self.order).iter().map(|&at| self.partial[at]));
        let spread = per_line.detach().expanded(&shape)?.permuted(&self.order)?;
        spread.reshaped(&[self.sizes[0], self.sizes[2]])
    }

    /// Undoes [`fold`](Self::fold).
    pub fn unfold(&self, folded: &Tensor) -> Result<Tensor> {
        folded.reshaped(&self.whole)?.permuted(&inverse(&self.order))
    }

    /// Gives `[outer, inner]` the input's dimensions, with size 1 on the run.
    pub fn unfold_lines(&self, folded: &Tensor) -> Result<Tensor> {
        folded.reshaped(&self.partial)?.permuted(&inverse(&self.order))
    }

    /// Runs a kernel that reduces each line to two results, or gives `None` if the device lacks it.
    pub fn run(
        &self,
        op: Fused,
        full: &[&Tensor],
        per_line: Option<&Tensor>,
    ) -> Result<Option<[Tensor; 2]>> {
        let full = full.iter().map(|input| self.fold(input));
        let inputs = full.chain(per_line.map(|input| self.fold_lines(input)));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let Some([first, second]) = fused(op, &Vec::from_iter(&inputs), [&self.partial; 2])? else {
            return Ok(None);
        };
        Ok(Some([self.unfold_lines(&first)?, self.unfold_lines(&second)?]))
    }
}

/// For each dimension of `input`, whether the shape `factor` lacks it or has the size 1 there.
pub(super) fn broadcast_dims(input: &Tensor, factor: &[usize]) -> PerDim<bool> {
    let own = |dim: usize| (dim + factor.len()).checked_sub(input.rank());
    (0..input.rank()).map(|dim| own(dim).is_none_or(|own| factor[own] == 1)).collect()
}
