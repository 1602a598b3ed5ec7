//! Rows of a table, looked up by their ids.

use faltung_core::{DType, PerDim, Result, ensure};

use super::index::check_indices;
use super::named;
use crate::autograd::Record;
use crate::{Create, Tensor};

/// The options of an embedding.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Lookup {
    padding_idx: Option<isize>,
    sparse: bool,
}

impl Lookup {
    /// Every row is trained, and the table's gradient is dense.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([1])?.embedding_with(&Tensor::new([[1.], [2.]])?, Lookup::new())?,
    ///     [[2.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Lookup {
        Lookup::default()
    }

    /// Names a row of the table that gets no gradient. A negative one counts from the end.
    ///
    /// ```
    /// # use faltung::*;
    /// let table = Tensor::ones([2, 1])?.requires_grad()?;
    /// let rows = Tensor::new([0, 1])?.embedding_with(&table, Lookup::new().padding_idx(0))?;
    /// assert_eq!(rows.sum(..)?.backward()?.get(&table)?, [[0.], [1.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn padding_idx(self, row: isize) -> Lookup {
        Lookup { padding_idx: Some(row), ..self }
    }

    /// Keeps the gradient of a table that is a leaf as just the rows that were looked up. An
    /// optimizer then updates only those, so a step's time does not depend on the table's size.
    ///
    /// ```
    /// # use faltung::*;
    /// let table = Tensor::ones([1000, 1])?.requires_grad()?;
    /// let rows = Tensor::new([7, 7])?.embedding_with(&table, Lookup::new().sparse(true))?;
    /// let (ids, gradient) = rows.sum(..)?.backward()?.rows(&table).unwrap();
    /// assert!(ids == [7] && gradient == [[2.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sparse(self, sparse: bool) -> Lookup {
        Lookup { sparse, ..self }
    }

    /// The row for padding in a table of `len` rows, counted from the start.
    pub(crate) fn padding_row(self, len: usize) -> Result<Option<isize>> {
        let Some(row) = self.padding_idx else { return Ok(None) };
        ensure!(
            (-(len as isize)..len as isize).contains(&row),
            Index,
            "the padding_idx {row} is out of range for {len} rows"
        );
        Ok(Some(row.rem_euclid(len as isize)))
    }
}

impl Tensor {
    /// The row of `table` for each of these ids, along a new last dimension.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([1, 0])?.embedding(&Tensor::new([[1., 2.], [3., 4.]])?)?,
    ///     [[3., 4.], [1., 2.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn embedding(&self, table: &Tensor) -> Result<Tensor> {
        self.embedding_with(table, Lookup::new())
    }

    /// [`embedding`](Tensor::embedding) with options.
    ///
    /// ```
    /// # use faltung::*;
    /// let table = Tensor::new([[1.], [2.]])?;
    /// assert_eq!(
    ///     Tensor::new([1])?.embedding_with(&table, Lookup::new().padding_idx(-1))?,
    ///     [[2.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn embedding_with(&self, table: &Tensor, options: Lookup) -> Result<Tensor> {
        named("embedding", || {
            let ids = &flat_ids(self, table)?;
            look_up(self, &table.detach().index_select(0, ids)?, table, ids, None, options)
        })
    }

    /// [`embedding`](Tensor::embedding) in a table that holds only the rows from `start` on of a
    /// larger one. Any other id gives zeros, so the results of all shards add up to the whole
    /// lookup.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::new([5, 0])?.embedding_shard(&Tensor::new([[1.], [2.]])?, 4)?,
    ///     [[2.], [0.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn embedding_shard(&self, table: &Tensor, start: usize) -> Result<Tensor> {
        self.embedding_shard_with(table, start, Lookup::new())
    }

    /// [`embedding_shard`](Tensor::embedding_shard) with options. A padding row counts within the
    /// shard.
    ///
    /// ```
    /// # use faltung::*;
    /// let table = Tensor::new([[1.], [2.]])?;
    /// assert_eq!(
    ///     Tensor::new([4])?.embedding_shard_with(&table, 4, Lookup::new().sparse(true))?,
    ///     [[1.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn embedding_shard_with(
        &self,
        table: &Tensor,
        start: usize,
        options: Lookup,
    ) -> Result<Tensor> {
        named("embedding_shard", || {
            ensure!(i64::try_from(start).is_ok(), Argument, "the start {start} overflows");
            let (ids, len) = (flat_ids(self, table)?.to_dtype(DType::I64)?, table.shape()[0]);
            let local = ids.sub(start)?;
            let inside = ids.ge(start)?.logical_and(&local.lt(len)?)?;
            let local = &local.where_or(&inside, 0)?;
            let rows = match len {
                0 => Tensor::zeros_with([ids.numel(), table.shape()[1]], Create::like(table))?,
                _ => table.detach().index_select(0, local)?.where_or(&inside.unsqueeze(1)?, 0)?,
            };
            look_up(self, &rows, table, local, Some(inside), options)
        })
    }

    /// The gradient of an [`embedding`](Tensor::embedding)'s table of `rows` rows, from this
    /// gradient of its result. Sixteen-bit floats are added in `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(
    ///     Tensor::ones([3, 1])?.embedding_grad(&Tensor::new([1, 1, 0])?, 3)?,
    ///     [[1.], [2.], [0.]]
    /// );
    /// # Ok::<(), Error>(())
    /// ```
    pub fn embedding_grad(&self, ids: &Tensor, rows: usize) -> Result<Tensor> {
        named("embedding_grad", || {
            let (shape, own) = (ids.shape(), self.shape());
            ensure!(
                own.split_last().is_some_and(|(_, leading)| leading == shape),
                Shape,
                "ids of the shape {shape:?} do not give a result of {own:?}"
            );
            self.reshaped(&[ids.numel(), own[own.len() - 1]])?
                .scatter_add_rows(&ids.flatten(0, -1)?, rows)
        })
    }
}

fn flat_ids(ids: &Tensor, table: &Tensor) -> Result<Tensor> {
    check_indices("ids", ids)?;
    ensure!(
        table.rank() == 2,
        Shape,
        "the table must be [rows, width], but its shape is {:?}",
        table.shape()
    );
    ids.flatten(0, -1)
}

/// Records the gradient of a lookup, and reshapes the result to `[..ids, width]`. `rows` are the
/// rows `index` of `table`. Where the mask `counted` is false, a row gives the table no gradient.
fn look_up(
    ids: &Tensor,
    rows: &Tensor,
    table: &Tensor,
    index: &Tensor,
    mut counted: Option<Tensor>,
    options: Lookup,
) -> Result<Tensor> {
    let len = table.shape()[0];
    if let Some(row) = options.padding_row(len)? {
        let trained = index.ne(row as i64)?;
        counted =
            Some(counted.map_or(Ok(trained.clone()), |counted| counted.logical_and(&trained))?);
    }
    let record = Record::new("embedding", rows);
    let tracked = match counted {
        _ if !record.tracks(table) => record,
        None if options.sparse => record.rows(table, index, [], |grad, []| Ok(grad.clone())),
        None => {
            record.input(table, [index], move |grad, [index]| grad.scatter_add_rows(index, len))
        }
        Some(counted) if options.sparse || len == 0 => {
            let places = &counted.nonzero()?.squeeze(1)?;
            record.rows(table, &index.index_select(0, places)?, [places], |grad, [places]| {
                grad.index_select(0, places)
            })
        }
        Some(counted) => record.input(table, [index, &counted], move |grad, [index, counted]| {
            grad.where_or(&counted.unsqueeze(1)?, 0)?.scatter_add_rows(index, len)
        }),
    };
    tracked
        .finish()?
        .reshaped(&ids.shape().iter().copied().chain([table.shape()[1]]).collect::<PerDim<_>>())
}
