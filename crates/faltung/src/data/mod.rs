//! Examples, and batches of them that are prepared in the background.
//!
//! ```
//! # use faltung::*;
//! use data::Dataset;
//! let examples = (Tensor::randn([100, 3, 8, 8])?, Tensor::randint(0, 10, [100])?);
//! for batch in examples.batches(25).shuffled() {
//!     let (images, labels) = batch?;
//!     assert_eq!((images.shape(), labels.shape()), (&[25, 3, 8, 8][..], &[25][..]));
//! }
//! # Ok::<(), Error>(())
//! ```

mod batches;

use std::sync::Arc;

pub use batches::{BatchIter, Batches};
use faltung_core::{Result, bail, ensure};

use crate::Tensor;

/// Examples that can be fetched in any order. A tensor is one along its first dimension, and so is
/// a tuple of equally long datasets.
///
/// ```
/// # use faltung::*;
/// use data::Dataset;
/// #[derive(Clone)]
/// struct Squares;
/// impl Dataset for Squares {
///     type Item = Tensor;
///     fn len(&self) -> usize {
///         4
///     }
///     fn get(&self, index: usize) -> Result<Tensor> {
///         Tensor::new((index * index) as i64)
///     }
/// }
/// assert_eq!(Squares.batch(&[3, 1])?, [9, 1]);
/// # Ok::<(), Error>(())
/// ```
pub trait Dataset {
    /// An example, and also a batch of them.
    type Item: Collate;

    /// The number of examples.
    fn len(&self) -> usize;

    /// One example. In [`batches`](Dataset::batches), random operations here draw from a generator
    /// of the batch's own, so augmentation is reproducible with any number of workers.
    fn get(&self, index: usize) -> Result<Self::Item>;

    /// Whether there are no examples.
    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Several examples, collated. Override it if they are faster to fetch together.
    fn batch(&self, indices: &[usize]) -> Result<Self::Item> {
        if indices.is_empty() {
            return Collate::empty_batch(self.get(0)?);
        }
        Collate::collate(indices.iter().map(|&index| self.get(index)).collect::<Result<_>>()?)
    }

    /// One pass over the examples, `size` at a time. The dataset is cloned for the background, so
    /// put a large one in an [`Arc`].
    fn batches(&self, size: usize) -> Batches<Self>
    where
        Self: Clone + Send + Sync + 'static,
    {
        Batches::new(self.clone(), size)
    }
}

/// How examples make a batch. Tensors are stacked along a new first dimension. Implement it for a
/// type of your own to pad sequences, say.
pub trait Collate: Sized + Send + 'static {
    /// The batch of these examples.
    fn collate(examples: Vec<Self>) -> Result<Self>;

    /// A batch of no examples like this one. A process gets that when a batch has fewer examples
    /// than there are processes to share it.
    fn empty_batch(_example: Self) -> Result<Self> {
        bail!(Argument, "a batch is empty; implement Collate::empty_batch, or use drop_last")
    }
}

impl Collate for Tensor {
    fn collate(examples: Vec<Tensor>) -> Result<Tensor> {
        Tensor::stack(&examples, 0)
    }

    fn empty_batch(example: Tensor) -> Result<Tensor> {
        example.unsqueeze(0)?.narrow(0, 0, 0)
    }
}

impl Dataset for Tensor {
    type Item = Tensor;

    fn len(&self) -> usize {
        self.shape().first().copied().unwrap_or(0)
    }

    fn get(&self, index: usize) -> Result<Tensor> {
        self.select(0, index)
    }

    fn batch(&self, indices: &[usize]) -> Result<Tensor> {
        let indices = indices.iter().map(|&index| index.try_into().unwrap_or(i64::MAX));
        self.index_select(0, &Tensor::new(Vec::from_iter(indices))?.to_device(self.device())?)
    }
}

impl<D: Dataset + ?Sized> Dataset for Arc<D> {
    type Item = D::Item;

    fn len(&self) -> usize {
        D::len(self)
    }

    fn get(&self, index: usize) -> Result<D::Item> {
        D::get(self, index)
    }

    fn batch(&self, indices: &[usize]) -> Result<D::Item> {
        D::batch(self, indices)
    }
}

macro_rules! tuple {
    ($($part:ident $at:tt),*) => {
        impl<$($part: Collate),*> Collate for ($($part,)*) {
            fn collate(examples: Vec<Self>) -> Result<Self> {
                let parts: ($(Vec<$part>,)*) = examples.into_iter().collect();
                Ok(($($part::collate(parts.$at)?,)*))
            }

            fn empty_batch(example: Self) -> Result<Self> {
                Ok(($($part::empty_batch(example.$at)?,)*))
            }
        }

        impl<$($part: Dataset),*> Dataset for ($($part,)*) {
            type Item = ($($part::Item,)*);

            fn len(&self) -> usize {
                0 $(.max(self.$at.len()))*
            }

            fn get(&self, index: usize) -> Result<Self::Item> {
                check_lengths(&[$(self.$at.len()),*])?;
                Ok(($(self.$at.get(index)?,)*))
            }

            fn batch(&self, indices: &[usize]) -> Result<Self::Item> {
                check_lengths(&[$(self.$at.len()),*])?;
                Ok(($(self.$at.batch(indices)?,)*))
            }
        }
    };
}

tuple!(A 0, B 1);
tuple!(A 0, B 1, C 2);

fn check_lengths(lengths: &[usize]) -> Result<()> {
    ensure!(
        lengths.iter().all(|&len| len == lengths[0]),
        Shape,
        "the parts of a dataset must be equally long, but they have {lengths:?} examples"
    );
    Ok(())
}
