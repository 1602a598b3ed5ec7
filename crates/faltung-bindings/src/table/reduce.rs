use faltung::{DType, Dims, Result, Tensor, keep};

use super::{cast, invalid};
use crate::Value;
use crate::operation::table;
use crate::value::{Either, Many};

type Dim = Option<Many<isize>>;

table! {
    Function [Top, Method] {
        /// The sum over `dim`, or over all elements.
        sum(input: &Tensor, dim: Dim = None, keepdim: bool = false, dtype: Option<DType> = None)
            => cast(&cast(input, dtype)?.sum(dims(dim, keepdim))?, dtype);
        /// The mean over `dim`, or over all elements.
        mean(input: &Tensor, dim: Dim = None, keepdim: bool = false, dtype: Option<DType> = None)
            => cast(input, dtype)?.mean(dims(dim, keepdim));
        /// The product over `dim`, or over all elements.
        prod(input: &Tensor, dim: Dim = None, keepdim: bool = false, dtype: Option<DType> = None)
            => cast(&cast(input, dtype)?.prod(dims(dim, keepdim))?, dtype);
        /// The running sum along `dim`.
        cumsum(input: &Tensor, dim: isize, dtype: Option<DType> = None)
            => cast(&cast(input, dtype)?.cumsum(dim)?, dtype);
        /// The running product along `dim`.
        cumprod(input: &Tensor, dim: isize, dtype: Option<DType> = None)
            => cast(&cast(input, dtype)?.cumprod(dim)?, dtype);
        /// The logarithm of the running sum of the exponentials along `dim`.
        logcumsumexp(input: &Tensor, dim: isize) => input.logcumsumexp(dim);
        /// The variance over `dim`, or over all elements.
        var(input: &Tensor, dim: Dim = None, unbiased: bool = true, keepdim: bool = false,
            correction: Option<f64> = None)
            => input.var_with(dims(dim, keepdim), correction.unwrap_or(unbiased.into()));
        /// The standard deviation over `dim`, or over all elements.
        std(input: &Tensor, dim: Dim = None, unbiased: bool = true, keepdim: bool = false,
            correction: Option<f64> = None)
            => input.std_with(dims(dim, keepdim), correction.unwrap_or(unbiased.into()));
        /// The logarithm of the sum of the exponentials over `dim`.
        logsumexp(input: &Tensor, dim: Dim, keepdim: bool = false)
            => input.logsumexp(dims(dim, keepdim));
        /// The `p`-norm over `dim`, or over all elements.
        norm(input: &Tensor, p: Either<f64, &str> = "fro", dim: Dim = None, keepdim: bool = false,
            dtype: Option<DType> = None) => match p {
            Either::Left(p) => cast(input, dtype)?.norm(p, dims(dim, keepdim)),
            Either::Right("fro") => cast(input, dtype)?.norm(2.0, dims(dim, keepdim)),
            Either::Right(other)
                => invalid(format!("p must be a number or \"fro\", but it is {other:?}")),
        };
        /// Whether any element over `dim` is not zero.
        any(input: &Tensor, dim: Dim = None, keepdim: bool = false)
            => input.any(exact_dims(dim, keepdim));
        /// Whether no element over `dim` is zero.
        all(input: &Tensor, dim: Dim = None, keepdim: bool = false)
            => input.all(exact_dims(dim, keepdim));
        /// The largest element over `dim`. Ties share the gradient.
        amax(input: &Tensor, dim: Dim = None, keepdim: bool = false)
            => input.amax(dims(dim, keepdim));
        /// The smallest element over `dim`. Ties share the gradient.
        amin(input: &Tensor, dim: Dim = None, keepdim: bool = false)
            => input.amin(dims(dim, keepdim));
        /// The largest element; the values and indices along `dim`; or the maximum with a tensor.
        max(input: &Tensor, dim: Option<Either<isize, &Tensor>> = None, keepdim: bool = false)
            -> Value
            => extreme(input, dim, keepdim, true);
        /// The smallest element; the values and indices along `dim`; or the minimum with a tensor.
        min(input: &Tensor, dim: Option<Either<isize, &Tensor>> = None, keepdim: bool = false)
            -> Value
            => extreme(input, dim, keepdim, false);
        /// The index of the first largest element along `dim`, or among all.
        argmax(input: &Tensor, dim: Option<isize> = None, keepdim: bool = false)
            => input.argmax(one_dim(dim, keepdim));
        /// The index of the first smallest element along `dim`, or among all.
        argmin(input: &Tensor, dim: Option<isize> = None, keepdim: bool = false)
            => input.argmin(one_dim(dim, keepdim));
        /// The `k` largest or smallest elements along `dim`, always in order, and their indices.
        topk(input: &Tensor, k: usize, dim: isize = -1, largest: bool = true, sorted: bool = true)
            -> (Tensor, Tensor)
            => input.topk(k, dim, largest);
        /// The elements in order along `dim`, and their indices. The sort is always stable.
        sort(input: &Tensor, dim: isize = -1, descending: bool = false, stable: bool = false)
            -> (Tensor, Tensor)
            => input.sort(dim, descending);
        /// The indices of `sort`.
        argsort(input: &Tensor, dim: isize = -1, descending: bool = false, stable: bool = false)
            => input.argsort(dim, descending);
    }
    Function [Top, Functional] {
        /// The cosine of the angle between the lines along `dim`.
        cosine_similarity(x1: &Tensor, x2: &Tensor, dim: isize = 1, eps: f64 = 1e-8)
            => x1.cosine_similarity_with(x2, dim, eps);
    }
    Function [Functional] {
        /// The tensor over its `p`-norm along `dim`.
        normalize(input: &Tensor, p: f64 = 2.0, dim: Dim = 1, eps: f64 = 1e-12)
            => input.normalize_with(p, dims(dim, true), eps);
    }
}

/// For most of PyTorch's reductions, an empty list of dimensions also stands for all.
fn dims(dim: Dim, keepdim: bool) -> Dims {
    exact_dims(dim.filter(|Many(dims)| !dims.is_empty()), keepdim)
}

fn exact_dims(dim: Dim, keepdim: bool) -> Dims {
    let dims = dim.map_or((..).into(), |Many(dims)| Dims::from(dims));
    if keepdim { keep(dims) } else { dims }
}

fn one_dim(dim: Option<isize>, keepdim: bool) -> Dims {
    dims(dim.map(|dim| Many(vec![dim])), keepdim)
}

fn extreme(
    input: &Tensor,
    second: Option<Either<isize, &Tensor>>,
    keepdim: bool,
    largest: bool,
) -> Result<Value> {
    Ok(match (second, largest) {
        (None, true) => input.max()?.into(),
        (None, false) => input.min()?.into(),
        (Some(Either::Left(dim)), true) => {
            input.max_with_indices(one_dim(Some(dim), keepdim))?.into()
        }
        (Some(Either::Left(dim)), false) => {
            input.min_with_indices(one_dim(Some(dim), keepdim))?.into()
        }
        (Some(Either::Right(other)), true) => input.maximum(other)?.into(),
        (Some(Either::Right(other)), false) => input.minimum(other)?.into(),
    })
}
