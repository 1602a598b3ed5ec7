use faltung_core::Result;

use super::{Param, layer};
use crate::ops::named;
use crate::{Lookup, Tensor};

/// A table with one vector for each id: see [`Tensor::embedding`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Embedding {
    /// `[rows, width]`
    pub weight: Param,
    options: Lookup,
}

crate::module!(Embedding { weight, .. });
layer!(for Embedding);

impl Embedding {
    /// A table of normal noise.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Embedding::new(10, 4)?.weight.get().shape(), [10, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(rows: usize, width: usize) -> Result<Embedding> {
        Embedding::new_with(rows, width, Lookup::new())
    }

    /// A table with sparse gradients, or with a row for padding, which starts as zeros.
    ///
    /// ```
    /// # use faltung::*;
    /// let table = nn::Embedding::new_with(10, 2, Lookup::new().padding_idx(0))?;
    /// assert_eq!(table.forward(&Tensor::new(0)?)?, [0., 0.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new_with(rows: usize, width: usize, options: Lookup) -> Result<Embedding> {
        named("Embedding", || {
            let mut table = Tensor::randn([rows, width])?;
            if let Some(row) = options.padding_row(rows)? {
                table.slice_scatter_(Tensor::zeros([1, width])?, 0, row..row + 1)?;
            }
            Ok(Embedding { weight: Param::new(table)?, options })
        })
    }

    /// Maps ids of any shape to `[.., width]`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Embedding::new(10, 4)?.forward(&Tensor::new([7, 1])?)?.shape(), [2, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        ids.embedding_with(&self.weight.get(), self.options)
    }
}
