//! What a slot holds while a program runs.

use std::sync::Arc;

use faltung::{DType, Device, Element, Result, Tensor};
use faltung_core::{bail, ensure};
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Default)]
pub(crate) enum Value {
    /// An input that is left out, or an empty optional.
    #[default]
    Absent,
    Tensor(Tensor),
    Sequence(Arc<Vec<Tensor>>),
}

/// The results of one operation.
pub(crate) type Results = SmallVec<[Value; 1]>;

impl Value {
    pub fn sequence_of(tensors: Vec<Tensor>) -> Value {
        Value::Sequence(Arc::new(tensors))
    }

    #[inline]
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Value::Tensor(tensor) => Ok(tensor),
            Value::Absent => bail!(Argument, "a tensor that it needs is missing"),
            Value::Sequence(_) => bail!(Argument, "it needs a tensor, but got a sequence"),
        }
    }

    /// The elements in row-major order, converted to `dtype`, which is that of `T`.
    pub(super) fn numbers<T: Element>(&self, dtype: DType) -> Result<Vec<T>> {
        match self.tensor()? {
            tensor if tensor.dtype() == dtype => tensor.to_vec(),
            tensor => tensor.detach().to_device(Device::cpu())?.to_dtype(dtype)?.to_vec(),
        }
    }

    pub(super) fn number<T: Element>(&self, dtype: DType) -> Result<T> {
        let tensor = self.tensor()?;
        let shape = tensor.shape();
        ensure!(tensor.numel() == 1, Shape, "it needs one number, but got the shape {shape:?}");
        Ok(self.numbers(dtype)?[0])
    }

    pub(super) fn int(&self) -> Result<i64> {
        self.number(DType::I64)
    }
}

/// What the function of an [`Op::Call`](crate::graph::Op::Call) may return.
pub(crate) trait IntoResults {
    /// The number of results, if the type fixes it.
    const COUNT: Option<usize>;

    fn into_results(self) -> Results;
}

impl IntoResults for Value {
    const COUNT: Option<usize> = Some(1);

    fn into_results(self) -> Results {
        smallvec![self]
    }
}

impl IntoResults for Tensor {
    const COUNT: Option<usize> = Some(1);

    fn into_results(self) -> Results {
        Value::Tensor(self).into_results()
    }
}

impl<const N: usize> IntoResults for [Tensor; N] {
    const COUNT: Option<usize> = Some(N);

    fn into_results(self) -> Results {
        self.into_iter().map(Value::Tensor).collect()
    }
}

impl IntoResults for Vec<Tensor> {
    const COUNT: Option<usize> = None;

    fn into_results(self) -> Results {
        self.into_iter().map(Value::Tensor).collect()
    }
}
