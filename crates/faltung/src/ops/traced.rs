//! How operations that work on strides or on lines in memory are put in a [trace](crate::trace).

use faltung_core::{Result, SparseRows};

use crate::Tensor;
use crate::arguments::resolve_dim;
use crate::trace::{self, Op};

type Compute<'a> = &'a dyn Fn(&Tensor) -> Result<Tensor>;

impl Tensor {
    /// The ends are operands, since they may depend on the batch size.
    pub(super) fn traced_slice(
        &self,
        dim: usize,
        ends: [isize; 2],
        step: isize,
        compute: Compute<'_>,
    ) -> Result<Tensor> {
        let [start, end] = ends.map(|end| Tensor::new([end as i64]));
        trace::record(Op::Slice { dim, step }, &[self, &start?, &end?], &|x| compute(&x[0]))
    }

    pub(super) fn traced_flip(&self, flipped: &[bool]) -> Result<Tensor> {
        (0..self.rank()).filter(|&dim| flipped[dim]).try_fold(self.clone(), |x, dim| {
            x.traced_slice(dim, [-1, isize::MIN], -1, &|x| x.flip(dim as isize))
        })
    }

    /// Records an operation along `dim`, which a tensor without dimensions gets for that.
    pub(super) fn traced_along(
        &self,
        dim: isize,
        op: impl FnOnce(usize) -> Op,
        compute: Compute<'_>,
    ) -> Result<Tensor> {
        let op = op(resolve_dim(dim, self.rank())?);
        let result = trace::record(op, &[&self.at_least_1d()?], &|x| compute(&x[0]))?;
        if self.rank() == 0 { result.reshaped(&[]) } else { Ok(result) }
    }

    /// This tensor with `new` at the `places`, which are a view of its [`trace::positions`].
    pub(crate) fn traced_write(&self, places: &Tensor, new: &Tensor) -> Result<Tensor> {
        let new = new.to_dtype(self.dtype())?.to_device(self.device())?.expanded(places.shape())?;
        let [old, places, new] = [self, places, &new].map(|own| own.reshaped(&[own.numel()]));
        old?.scatter(0, &places?, &new?)?.reshaped(self.shape())
    }

    /// Gathers the elements that each row of `matrix` reads, and adds them up with their weights.
    pub(super) fn traced_resample(&self, dim: isize, matrix: &SparseRows) -> Result<Tensor> {
        let (dim, rows) = (self.existing_dim(dim)?, matrix.rows());
        let taps = (0..rows).map(|row| matrix.row(row).len()).max().unwrap_or(0);
        let entries = (0..rows).map(|row| matrix.row(row)).flat_map(|row| {
            let filler = (row.first().map_or(0, |entry| entry.0), 0.0);
            (0..taps).map(move |tap| row.get(tap).copied().unwrap_or(filler))
        });
        let (columns, weights): (Vec<_>, Vec<_>) =
            entries.map(|(column, weight)| (column as i64, weight)).unzip();
        let picked =
            self.index_select(dim as isize, &Tensor::new(columns)?.to_device(self.device())?)?;
        if taps == 1 && weights.iter().all(|&weight| weight == 1.0) {
            return Ok(picked);
        }
        let (before, after) = (&self.shape()[..dim], &self.shape()[dim + 1..]);
        let weights =
            Tensor::from_slice(&weights, [&[rows, taps], &*vec![1; after.len()]].concat())?;
        let terms = picked.reshaped(&[before, &[rows, taps], after].concat())?;
        terms.mul(weights.to_dtype(self.dtype())?.to_device(self.device())?)?.sum(dim as isize + 1)
    }
}
