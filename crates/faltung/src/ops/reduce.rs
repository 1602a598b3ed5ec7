//! Reductions over any dimensions.

use faltung_core::{Array, Backend, Layout, PerDim, Reduce, Result, ensure};

use super::{named, same_floats};
use crate::autograd::Record;
use crate::device::{dispatch, dispatch_without_fallback};
use crate::trace::{self, Op};
use crate::{Dims, Tensor};

/// The shapes of one reduction's input and result.
#[derive(Clone)]
pub(super) struct Shapes {
    input: PerDim<usize>,
    /// The result's shape under `keepdim`: the input's, with size 1 on the reduced dimensions.
    kept: PerDim<usize>,
    result: PerDim<usize>,
    reduced: PerDim<bool>,
    /// The number of input elements for each element of the result.
    pub count: usize,
}

impl Shapes {
    pub fn new(input: &Tensor, dims: Dims) -> Result<Shapes> {
        let (mut kept, mut result, mut count) = (PerDim::new(), PerDim::new(), 1);
        let reduced = dims.mask(input.rank())?;
        for (&size, &reduced) in input.shape().iter().zip(&reduced) {
            count *= if reduced { size } else { 1 };
            kept.push(if reduced { 1 } else { size });
            result.extend((dims.keep || !reduced).then_some(kept[kept.len() - 1]));
        }
        Ok(Shapes { input: PerDim::from_slice(input.shape()), kept, result, reduced, count })
    }

    /// `op` of `input`, untracked.
    fn reduce(&self, op: Reduce, input: &Tensor) -> Result<Tensor> {
        let has_identity = matches!(op, Reduce::Sum | Reduce::Mean);
        ensure!(
            has_identity || self.count > 0,
            Index,
            "a reduced dimension of {:?} is empty",
            self.input
        );
        if trace::is_traced(input) {
            let dims = (0..input.rank()).filter(|&dim| self.reduced[dim]).collect();
            let traced = Op::Reduce { kind: op, dims, keep: self.result.len() == input.rank() };
            return trace::record(traced, &[input], &|x| self.reduce(op, &x[0]));
        }
        let [result] = dispatch(&[input], |backend, arrays| self.run(backend, op, arrays[0]))?;
        Ok(result)
    }

    /// `op` of `input`, if that needs no gradient, there are terms, and the device has the kernel.
    pub fn try_reduce(&self, op: Reduce, input: &Tensor) -> Result<Option<Tensor>> {
        if input.needs_rule() || self.count == 0 {
            return Ok(None);
        }
        if trace::is_traced(input) {
            return self.reduce(op, input).map(Some);
        }
        let result = dispatch_without_fallback(&[input], |backend, arrays| {
            self.run(backend, op, arrays[0])
        })?;
        Ok(result.map(|[result]| result))
    }

    fn run(&self, backend: &dyn Backend, op: Reduce, input: &Array) -> Result<[Array; 1]> {
        let layout = &input.layout.dense_like(&self.kept)?;
        let view = layout.reshape(&self.result)?.expect("dropping sizes of 1 takes no copy");
        Ok([Array::new(backend.reduce(op, input, layout)?, op.result_dtype(input.dtype), view)])
    }

    /// Reshapes a tensor from the `keepdim` shape to the result's shape.
    pub fn shaped(&self, kept: &Tensor) -> Result<Tensor> {
        kept.reshaped(&self.result)
    }

    /// Broadcasts a tensor of the result's shape back to the input's shape, as a view.
    pub fn spread(&self, result: &Tensor) -> Result<Tensor> {
        result.reshaped(&self.kept)?.expanded(&self.input)
    }
}

impl Tensor {
    /// The sum over `dims`. That of integers or `bool`s is `i64`.
    ///
    /// ```
    /// # use faltung::*;
    /// let x = Tensor::new([[1, 2], [3, 4]])?;
    /// assert!(x.sum(..)? == 10 && x.sum(-1)? == [3, 7] && x.sum(keep(0))? == [[4, 6]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn sum(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        named("sum", || self.summed(Shapes::new(self, dims.into())?))
    }

    fn summed(&self, shapes: Shapes) -> Result<Tensor> {
        Record::new("sum", &shapes.reduce(Reduce::Sum, self)?)
            .input(self, [], move |grad, []| shapes.spread(grad))
            .finish()
    }

    /// Sums over the dimensions on which `shape` broadcasts to this tensor's, as PyTorch's
    /// `sum_to_size`.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<Tensor> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        Layout::contiguous(shape)?.expand(self.shape())?;
        let kept: PerDim<usize> = std::iter::repeat_n(1, self.rank() - shape.len())
            .chain(shape.iter().copied())
            .collect();
        let count = self.numel() / shape.iter().product::<usize>().max(1);
        let reduced = kept.iter().zip(self.shape()).map(|(kept, size)| kept != size).collect();
        let (input, result) = (self.shape().into(), shape.into());
        self.summed(Shapes { input, kept, result, reduced, count })
    }

    /// The mean over `dims`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1., 2.], [3., 4.]])?.mean(0)?, [2., 3.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn mean(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        named("mean", || {
            same_floats([("input", self)])?;
            let shapes = Shapes::new(self, dims.into())?;
            Record::new("mean", &shapes.reduce(Reduce::Mean, self)?)
                .input(self, [], move |grad, []| shapes.spread(&grad.div(shapes.count as f64)?))
                .finish()
        })
    }

    /// The largest element over `dims`, or NaN if there is one. Ties share the gradient evenly.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 5], [3, 4]])?.amax(1)?, [5, 4]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn amax(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        self.extreme("amax", Reduce::Max, dims.into())
    }

    /// The smallest element over `dims`, or NaN if there is one. Ties share the gradient evenly.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 5], [3, 4]])?.amin(1)?, [1, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn amin(&self, dims: impl Into<Dims>) -> Result<Tensor> {
        self.extreme("amin", Reduce::Min, dims.into())
    }

    fn extreme(&self, name: &'static str, op: Reduce, dims: Dims) -> Result<Tensor> {
        named(name, || {
            let shapes = Shapes::new(self, dims)?;
            let output = &shapes.reduce(op, self)?;
            let rule = move |grad: &Tensor, [input, output]: &[Tensor; 2]| {
                let mut winners = input.eq(shapes.spread(output)?)?;
                if matches!(name, "max" | "min") {
                    winners = winners.logical_or(&input.isnan()?)?;
                }
                let winners = winners.to_dtype(grad.widened()?.dtype())?;
                shapes.spread(&grad.div(shapes.reduce(Reduce::Sum, &winners)?)?)?.mul(winners)
            };
            Record::new(name, output).input(self, [self, output], rule).finish()
        })
    }

    /// The largest of all elements. Unlike in [`amax`](Tensor::amax), NaNs share its gradient as
    /// ties do.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 5], [3, 4]])?.max()?, 5);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn max(&self) -> Result<Tensor> {
        self.extreme("max", Reduce::Max, (..).into())
    }

    /// The smallest of all elements.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 5], [3, 4]])?.min()?, 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn min(&self) -> Result<Tensor> {
        self.extreme("min", Reduce::Min, (..).into())
    }

    /// The index of the first largest element along one dimension, or among all elements for `..`.
    /// NaN counts as largest.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 5, 5], [4, 3, 2]])?.argmax(1)?, [1, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn argmax(&self, dim: impl Into<Dims>) -> Result<Tensor> {
        self.search("argmax", Reduce::ArgMax, dim.into())
    }

    /// The index of the first smallest element along one dimension, or among all elements for `..`.
    /// NaN counts as smallest.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::new([[1, 5], [0, 3]])?.argmin(..)?, 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn argmin(&self, dim: impl Into<Dims>) -> Result<Tensor> {
        self.search("argmin", Reduce::ArgMin, dim.into())
    }

    fn search(&self, name: &'static str, op: Reduce, dims: Dims) -> Result<Tensor> {
        named(name, || {
            let count = dims.mask(self.rank())?.iter().filter(|&&reduced| reduced).count();
            let shapes = Shapes::new(self, dims)?;
            if count == 1 {
                return shapes.reduce(op, self);
            }
            ensure!(count == self.rank(), Argument, "give one dimension or all, not {count}");
            self.detach().flatten(0, -1)?.search(name, op, 0.into())?.reshaped(&shapes.result)
        })
    }
}
