use faltung::{Dims, Tensor};

use crate::operation::table;
use crate::value::{Many, Variadic};

table! {
    View [Top, Method] {
        /// The elements in another shape. One size may be -1.
        reshape(input: &Tensor, shape: Variadic<isize>) => input.reshape(shape.0);
        /// The dimensions from `start_dim` to `end_dim` as one.
        flatten(input: &Tensor, start_dim: isize = 0, end_dim: isize = -1) => input.flatten(start_dim, end_dim);
        /// The view without dimensions of size 1: those among `dim`, or all.
        squeeze(input: &Tensor, dim: Option<Many<isize>> = None) => input.squeeze(dim.map_or((..).into(), |dim| Dims::from(dim.0)));
        /// The view with a new dimension of size 1.
        unsqueeze(input: &Tensor, dim: isize) => input.unsqueeze(dim);
        /// The view with the dimensions in another order.
        permute(input: &Tensor, dims: Variadic<isize>) => input.permute(dims.0);
        /// The view with two dimensions swapped.
        transpose(input: &Tensor, dim0: isize, dim1: isize) => input.transpose(dim0, dim1);
        /// The same elements, untracked.
        detach(input: &Tensor) => Ok(input.detach());
    }
    View [Method] {
        /// The view that repeats dimensions of size 1. A size of -1 stays as it is.
        expand(input: &Tensor, size: Variadic<isize>) => input.expand(size.0);
        /// The elements in row-major order, copied only if they are not.
        contiguous(input: &Tensor) => input.contiguous();
    }
    Function [Top, Method] {
        /// The elements in memory of their own.
        clone(input: &Tensor) => input.copy();
        /// The slices along `dim` that the vector `index` names.
        index_select(input: &Tensor, dim: isize, index: &Tensor) => input.index_select(dim, index);
    }
}
