use faltung::{Combine, Dims, PadMode, Pool, Result, Slice, Tensor, step};

use super::{choice, counts, invalid};
use crate::operation::table;
use crate::value::{Either, Many, Operand, Variadic};

table! {
    Reshape [Top, Method] {
        /// The elements in another shape. One size may be -1.
        reshape(input: &Tensor, shape: Variadic<isize>) => input.reshape(shape.0);
        /// The dimensions from `start_dim` to `end_dim` as one.
        flatten(input: &Tensor, start_dim: isize = 0, end_dim: isize = -1)
            => input.flatten(start_dim, end_dim);
    }
    View [Top, Method] {
        /// The view without dimensions of size 1: those among `dim`, or all.
        squeeze(input: &Tensor, dim: Option<Many<isize>> = None)
            => input.squeeze(dim.map_or((..).into(), |dim| Dims::from(dim.0)));
        /// The view with a new dimension of size 1.
        unsqueeze(input: &Tensor, dim: isize) => input.unsqueeze(dim);
        /// The view with the dimensions in another order.
        permute(input: &Tensor, dims: Variadic<isize>) => input.permute(dims.0);
        /// The view with two dimensions swapped.
        transpose(input: &Tensor, dim0: isize, dim1: isize) => input.transpose(dim0, dim1);
        /// The transpose of a matrix.
        t(input: &Tensor)
            => if input.rank() <= 2 { input.transpose(0, -1) }
                else { invalid(format!("it takes a matrix, not {:?}", input.shape())) };
        /// The view of `length` indices of `dim` from `start` on.
        narrow(input: &Tensor, dim: isize, start: isize, length: usize)
            => input.narrow(dim, start, length);
        /// The view of a diagonal of two dimensions, as the last dimension.
        diagonal(input: &Tensor, offset: isize = 0, dim1: isize = 0, dim2: isize = 1)
            => input.diagonal(offset, [dim1, dim2]);
        /// The view of one index of `dim`.
        select(input: &Tensor, dim: isize, index: isize) => input.select(dim, index);
        /// Views of one size, or of a list of sizes, along `dim`.
        split(input: &Tensor, split_size_or_sections: Either<usize, Vec<usize>>, dim: isize = 0)
            -> Vec<Tensor>
            => match split_size_or_sections {
            Either::Left(size) => input.split(size, dim),
            Either::Right(sizes) => input.split_sizes(sizes, dim),
        };
        /// At most `chunks` views along `dim`.
        chunk(input: &Tensor, chunks: usize, dim: isize = 0) -> Vec<Tensor>
            => input.chunk(chunks, dim);
        /// A view of each index of `dim`.
        unbind(input: &Tensor, dim: isize = 0) -> Vec<Tensor> => input.unbind(dim);
        /// The view of a range of `dim`, which is what indexing with a slice gives.
        slice(input: &Tensor, dim: isize = 0, start: Option<isize> = None,
            end: Option<isize> = None, step: usize = 1)
            => input.slice(dim, range(start, end, step));
    }
    Detach [Top, Method] {
        /// The same elements, untracked.
        detach(input: &Tensor) => Ok(input.detach());
    }
    Reshape [Method] {
        /// `reshape`, which copies where PyTorch's `view` would raise an error.
        view(input: &Tensor, shape: Variadic<isize>) => input.reshape(shape.0);
    }
    View [Method] {
        /// The view that repeats dimensions of size 1. A size of -1 stays as it is.
        expand(input: &Tensor, size: Variadic<isize>) => input.expand(size.0);
    }
    Contiguous [Method] {
        /// The elements in row-major order, copied only if they are not. Any other `memory_format`
        /// is left to faltung.
        contiguous(input: &Tensor, memory_format: &str = "contiguous_format")
            => if memory_format == "contiguous_format" { input.contiguous() }
                else { Ok(input.clone()) };
    }
    Pointwise [Top, Method] {
        /// The elements in memory of their own.
        clone(input: &Tensor, memory_format: Option<&str> = None) => input.deep_clone();
    }
    Function [Method] {
        /// The whole tensor so many times along each dimension.
        repeat(input: &Tensor, repeats: Variadic<usize>) => input.repeat(repeats.0);
    }
    Function [Top] {
        /// The tensors one after the other along `dim`.
        cat(tensors: Vec<&Tensor>, dim: isize = 0) => Tensor::cat(&tensors, dim);
        /// Tensors of one shape, along a new dimension.
        stack(tensors: Vec<&Tensor>, dim: isize = 0) => Tensor::stack(&tensors, dim);
    }
    Function [Top, Method] {
        /// Each slice of `dim`, or each element, so many times in a row.
        repeat_interleave(input: &Tensor, repeats: Either<usize, &Tensor>, dim: Option<isize> = None)
            => {
            let counts = match repeats {
                Either::Left(count) => vec![count],
                Either::Right(each) => counts(Either::Right(each))?,
            };
            let input = if dim.is_some() { input.clone() } else { input.flatten(0, -1)? };
            input.repeat_interleave(counts, dim.unwrap_or(0))
        };
        /// The elements in reverse order along `dims`.
        flip(input: &Tensor, dims: Variadic<isize>) => input.flip(dims.0);
        /// The elements moved along `dims`, or in row-major order, and wrapped around.
        roll(input: &Tensor, shifts: Many<isize>, dims: Option<Many<isize>> = None)
            => roll(input, &shifts.0, &dims.map_or(Vec::new(), |dims| dims.0));
        /// The matrices with zeros above a diagonal.
        tril(input: &Tensor, diagonal: i64 = 0) => input.tril(diagonal);
        /// The matrices with zeros below a diagonal.
        triu(input: &Tensor, diagonal: i64 = 0) => input.triu(diagonal);
        /// The tensor with a slice replaced by `src`.
        slice_scatter(input: &Tensor, src: &Tensor, dim: isize = 0, start: Option<isize> = None,
            end: Option<isize> = None, step: usize = 1)
            => input.slice_scatter(src, dim, range(start, end, step));
        /// The slices along `dim` that the vector `index` names.
        index_select(input: &Tensor, dim: isize, index: &Tensor) => input.index_select(dim, index);
        /// The elements that `index` names along `dim`.
        gather(input: &Tensor, dim: isize, index: &Tensor) => input.gather(dim, index);
        /// The tensor with each element of `src`, or one `value`, written where `index` says along
        /// `dim`.
        scatter(input: &Tensor, dim: isize, index: &Tensor, src: Option<Operand> = None,
            value: Option<Operand> = None) => match src.xor(value) {
            Some(source) => input.scatter(dim, index, &source.0),
            None => invalid("it needs either a src or a value".into()),
        };
        /// `scatter` that combines the elements which meet: by sum, prod, mean, amax or amin.
        scatter_reduce(input: &Tensor, dim: isize, index: &Tensor, src: &Tensor, reduce: &str,
            include_self: bool = true)
            => input.scatter_reduce(dim, index, src, choice("reduce", reduce, &REDUCTIONS)?,
                include_self);
        /// The tensor with each element of `src` added where `index` says along `dim`.
        scatter_add(input: &Tensor, dim: isize, index: &Tensor, src: &Tensor)
            => input.scatter_add(dim, index, src);
        /// The tensor with each slice of `alpha * source` added where the vector `index` says.
        index_add(input: &Tensor, dim: isize, index: &Tensor, source: &Tensor,
            alpha: Option<Operand> = None)
            => input.index_add(dim, index,
                &alpha.map_or(Ok(source.clone()), |alpha| source.mul(alpha))?);
        /// The indices of the elements that are not zero: a row for each, or a vector for each
        /// dimension.
        nonzero(input: &Tensor, as_tuple: bool = false) -> crate::Value => match as_tuple {
            true => input.reshape(if input.rank() == 0 { &[1] } else { input.shape() })?.nonzero()?
                .unbind(1).map(Into::into),
            false => input.nonzero().map(Into::into),
        };
        /// The elements where `mask` holds, as a vector.
        masked_select(input: &Tensor, mask: &Tensor) => input.masked_select(mask);
    }
    InPlace [Method] {
        /// Replaces the slices `index` of `dim` by those of `source`.
        index_copy_(input: &Tensor, dim: isize, index: &Tensor, source: &Tensor)
            => input.index_copy_(dim, index, source);
        /// Replaces a slice by `src`, in time that depends on the slice alone.
        slice_scatter_(input: &Tensor, src: Operand, dim: isize = 0, start: Option<isize> = None,
            end: Option<isize> = None, step: usize = 1)
            => input.slice_scatter_(src, dim, range(start, end, step));
        /// Adds `src` to a slice, in time that depends on the slice alone.
        slice_add_(input: &Tensor, src: Operand, dim: isize = 0, start: Option<isize> = None,
            end: Option<isize> = None, step: usize = 1)
            => input.slice_add_(src, dim, range(start, end, step));
    }
    Function [Functional] {
        /// Undoes `pixel_shuffle`.
        pixel_unshuffle(input: &Tensor, downscale_factor: usize)
            => input.pixel_unshuffle(downscale_factor);
        /// The windows of a picture as the columns of a matrix.
        unfold(input: &Tensor, kernel_size: Many<usize>, dilation: Many<usize> = 1,
            padding: Many<usize> = 0, stride: Many<usize> = 1)
            => input.unfold(windows([kernel_size, dilation, padding, stride]));
        /// The adjoint of `unfold`, which adds up the windows into a picture.
        fold(input: &Tensor, output_size: Many<usize>, kernel_size: Many<usize>,
            dilation: Many<usize> = 1, padding: Many<usize> = 0, stride: Many<usize> = 1)
            => match output_size.0[..] {
            [height @ width] | [height, width]
                => input.fold([height, width], windows([kernel_size, dilation, padding, stride])),
            _ => invalid("output_size must have one or two sizes".into()),
        };
        /// Pads the last dimensions: `pad` is low and high for the last, then for the one before.
        pad(input: &Tensor, pad: Vec<isize>, mode: &str = "constant", value: Option<f64> = None)
            => input.pad_with(pad, pad_mode(mode, value)?);
        /// Moves groups of channels into height and width.
        pixel_shuffle(input: &Tensor, upscale_factor: usize) => input.pixel_shuffle(upscale_factor);
        /// A last dimension with a one at each label. By default it is just long enough.
        one_hot(tensor: &Tensor, num_classes: i64 = -1) => match usize::try_from(num_classes) {
            Ok(classes) => tensor.one_hot(classes),
            Err(_) => tensor.one_hot(tensor.max()?.item::<i64>()?.max(0) as usize + 1),
        };
    }
}

const REDUCTIONS: [(&str, Combine); 5] = [
    ("sum", Combine::Sum),
    ("prod", Combine::Prod),
    ("mean", Combine::Mean),
    ("amax", Combine::Max),
    ("amin", Combine::Min),
];

fn windows([kernel, dilation, padding, stride]: [Many<usize>; 4]) -> Pool {
    Pool::new(kernel.0).dilation(dilation.0).padding(padding.0).stride(stride.0)
}

fn range(start: Option<isize>, end: Option<isize>, distance: usize) -> Slice {
    step(start.unwrap_or(0)..end.unwrap_or(isize::MAX), distance)
}

pub(super) fn pad_mode(mode: &str, value: Option<f64>) -> Result<PadMode> {
    if mode != "constant" && value.is_some_and(|value| value != 0.0) {
        return invalid(format!("the mode {mode:?} takes no value"));
    }
    let constant = ("constant", PadMode::Constant(value.unwrap_or(0.0)));
    choice(
        "mode",
        mode,
        &[
            constant,
            ("reflect", PadMode::Reflect),
            ("replicate", PadMode::Replicate),
            ("circular", PadMode::Circular),
        ],
    )
}

fn roll(input: &Tensor, shifts: &[isize], dims: &[isize]) -> Result<Tensor> {
    match (shifts, dims) {
        (&[shift], []) => input.flatten(0, -1)?.roll(shift, 0)?.reshape(input.shape()),
        _ if shifts.is_empty() || shifts.len() != dims.len() => {
            invalid(format!("the shifts {shifts:?} need one of the dims {dims:?} each"))
        }
        _ => shifts
            .iter()
            .zip(dims)
            .try_fold(input.clone(), |rolled, (&shift, &dim)| rolled.roll(shift, dim)),
    }
}
