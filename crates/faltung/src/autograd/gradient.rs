//! A gradient inside the engine: dense, or row-sparse for an embedding table.

use faltung_core::{DType, Result};

use crate::Tensor;

#[derive(Clone, Debug)]
pub(super) enum Gradient {
    Dense(Tensor),
    RowSparse(RowSparse),
}

/// A row-sparse gradient of a matrix with `len` rows. Each term is a vector of row ids and a matrix
/// with the values to add to those rows. Ids may repeat until it is
/// [coalesced](RowSparse::coalesced).
#[derive(Clone, Debug)]
pub(super) struct RowSparse {
    pub terms: Vec<(Tensor, Tensor)>,
    pub len: usize,
}

impl Gradient {
    pub fn dense(self) -> Result<Tensor> {
        match self {
            Gradient::Dense(gradient) => Ok(gradient),
            Gradient::RowSparse(rows) => {
                rows.joined().and_then(|(ids, values)| values.scatter_add_rows(&ids, rows.len))
            }
        }
    }

    pub fn is_tracked(&self) -> bool {
        match self {
            Gradient::Dense(gradient) => gradient.is_tracked(),
            Gradient::RowSparse(rows) => rows.terms.iter().any(|(_, values)| values.is_tracked()),
        }
    }

    /// The whole gradient, or the rows of a coalesced one.
    pub fn values_mut(&mut self) -> &mut Tensor {
        match self {
            Gradient::Dense(gradient) => gradient,
            Gradient::RowSparse(rows) => &mut rows.terms[0].1,
        }
    }

    /// The sum. It is computed in place in either operand if that one's memory is not shared.
    pub fn add(self, other: Gradient) -> Result<Gradient> {
        let (mut sum, mut term) = match (self, other) {
            (Gradient::RowSparse(mut rows), Gradient::RowSparse(more)) => {
                rows.terms.extend(more.terms);
                return Ok(Gradient::RowSparse(rows));
            }
            (own, other) => (own.dense()?, other.dense()?),
        };
        if crate::is_grad_enabled() {
            return sum.add(term).map(Gradient::Dense);
        }
        if sum.array_mut().is_none() {
            std::mem::swap(&mut sum, &mut term);
        }
        sum.add_(term)?;
        Ok(Gradient::Dense(sum))
    }
}

impl RowSparse {
    fn joined(&self) -> Result<(Tensor, Tensor)> {
        let (ids, values): (Vec<&Tensor>, Vec<&Tensor>) =
            self.terms.iter().map(|(ids, values)| (ids, values)).unzip();
        if let ([ids], [values]) = (&ids[..], &values[..]) {
            return Ok(((*ids).clone(), (*values).clone()));
        }
        Ok((Tensor::cat(&ids, 0)?, Tensor::cat(&values, 0)?))
    }

    /// The same sum as one term, whose ids ascend and do not repeat.
    pub fn coalesced(&self) -> Result<RowSparse> {
        let (ids, values) = self.joined()?;
        let all = ids.to_dtype(DType::I64)?.to_vec::<i64>()?;
        let mut distinct = all.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let places: Vec<i64> =
            all.iter().map(|id| distinct.partition_point(|other| other < id) as i64).collect();
        let [places, ids] =
            [places, distinct].map(|ids| Tensor::new(ids)?.to_device(values.device()));
        let ids = ids?;
        Ok(RowSparse {
            terms: vec![(ids.clone(), values.scatter_add_rows(&places?, ids.numel())?)],
            len: self.len,
        })
    }
}
