use faltung::{Dims, Tensor, keep};

use crate::operation::table;
use crate::value::Many;

table! {
    Function [Top, Method] {
        /// The sum over `dim`, or over all elements.
        sum(input: &Tensor, dim: Option<Many<isize>> = None, keepdim: bool = false) => input.sum(dims(dim, keepdim));
        /// The mean over `dim`, or over all elements.
        mean(input: &Tensor, dim: Option<Many<isize>> = None, keepdim: bool = false) => input.mean(dims(dim, keepdim));
        /// The largest element over `dim`. Ties share the gradient.
        amax(input: &Tensor, dim: Option<Many<isize>> = None, keepdim: bool = false) => input.amax(dims(dim, keepdim));
        /// The smallest element over `dim`. Ties share the gradient.
        amin(input: &Tensor, dim: Option<Many<isize>> = None, keepdim: bool = false) => input.amin(dims(dim, keepdim));
        /// The index of the first largest element along `dim`, or among all.
        argmax(input: &Tensor, dim: Option<isize> = None, keepdim: bool = false) => input.argmax(one_dim(dim, keepdim));
        /// The index of the first smallest element along `dim`, or among all.
        argmin(input: &Tensor, dim: Option<isize> = None, keepdim: bool = false) => input.argmin(one_dim(dim, keepdim));
    }
}

/// In PyTorch, an empty list of dimensions also stands for all.
fn dims(dim: Option<Many<isize>>, keepdim: bool) -> Dims {
    let dims = dim
        .filter(|Many(dims)| !dims.is_empty())
        .map_or((..).into(), |Many(dims)| Dims::from(dims));
    if keepdim { keep(dims) } else { dims }
}

fn one_dim(dim: Option<isize>, keepdim: bool) -> Dims {
    dims(dim.map(|dim| Many(vec![dim])), keepdim)
}
