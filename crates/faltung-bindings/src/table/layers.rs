use faltung::{Conv, Pool, Result, Tensor};

use super::{choice, invalid};
use crate::operation::table;
use crate::value::{Either, Many};

/// Writes the rows that exist in one, two and three dimensions.
macro_rules! ranks {
    ($($shape:literal: $conv:ident $conv_transpose:ident $max_pool:ident $avg_pool:ident;)*) => {
        table! {
            Function [Functional] {
                /// `input @ weight.T + bias`
                linear(input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None) => input.linear(weight, bias);
                /// The names of the algorithms that a convolution and its two gradients would use.
                conv_algorithms(input: &Tensor, weight: &Tensor, stride: Many<usize> = 1, padding: Either<Many<usize>, &str> = 0, dilation: Many<usize> = 1, groups: usize = 1, transposed: bool = false) -> Vec<String> => {
                    let describe = if transposed { Conv::transposed_algorithms } else { Conv::algorithms };
                    describe(&conv(stride, padding, dilation, groups)?, input, weight).map(Vec::from)
                };
                $(
                    /// The convolution of an input with the dimensions
                    #[doc = $shape]
                    $conv(input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None, stride: Many<usize> = 1, padding: Either<Many<usize>, &str> = 0, dilation: Many<usize> = 1, groups: usize = 1, direct: bool = false)
                        => input.$conv(weight, bias, conv(stride, padding, dilation, groups)?.direct(direct));
                    /// The transposed convolution of an input with the dimensions
                    #[doc = $shape]
                    $conv_transpose(input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None, stride: Many<usize> = 1, padding: Many<usize> = 0, output_padding: Many<usize> = 0, groups: usize = 1, dilation: Many<usize> = 1, direct: bool = false)
                        => input.$conv_transpose(weight, bias, conv(stride, Either::Left(padding), dilation, groups)?.output_padding(output_padding.0).direct(direct));
                    /// The maximum of each window of an input with the dimensions
                    #[doc = $shape]
                    $max_pool(input: &Tensor, kernel_size: Many<usize>, stride: Option<Many<usize>> = None, padding: Many<usize> = 0, dilation: Many<usize> = 1, ceil_mode: bool = false)
                        => input.$max_pool(pool(kernel_size, stride, padding, ceil_mode).dilation(dilation.0));
                    /// The mean of each window of an input with the dimensions
                    #[doc = $shape]
                    $avg_pool(input: &Tensor, kernel_size: Many<usize>, stride: Option<Many<usize>> = None, padding: Many<usize> = 0, ceil_mode: bool = false, count_include_pad: bool = true)
                        => input.$avg_pool(pool(kernel_size, stride, padding, ceil_mode).count_include_pad(count_include_pad));
                )*
            }
            Function [Top, Method] {
                /// The matrix product over the last two dimensions; those before them broadcast.
                matmul(input: &Tensor, other: &Tensor) => input.matmul(other);
            }
        }
    };
}

ranks! {
    " (batch, channel, length).": conv1d conv_transpose1d max_pool1d avg_pool1d;
    " (batch, channel, height, width).": conv2d conv_transpose2d max_pool2d avg_pool2d;
    " (batch, channel, depth, height, width).": conv3d conv_transpose3d max_pool3d avg_pool3d;
}

fn conv(
    stride: Many<usize>,
    padding: Either<Many<usize>, &str>,
    dilation: Many<usize>,
    groups: usize,
) -> Result<Conv> {
    let is_strided = stride.0.iter().any(|&stride| stride > 1);
    let options = Conv::new().stride(stride.0).dilation(dilation.0).groups(groups);
    match padding {
        Either::Left(padding) => Ok(options.padding(padding.0)),
        Either::Right(word) => {
            match choice("padding", word, &[("same", true), ("valid", false)])? {
                true if is_strided => invalid("padding \"same\" needs a stride of 1".into()),
                true => Ok(options.same_padding()),
                false => Ok(options),
            }
        }
    }
}

fn pool(
    kernel: Many<usize>,
    stride: Option<Many<usize>>,
    padding: Many<usize>,
    ceil_mode: bool,
) -> Pool {
    let options = Pool::new(kernel.0).padding(padding.0).ceil_mode(ceil_mode);
    match stride {
        Some(Many(stride)) if !stride.is_empty() => options.stride(stride),
        _ => options,
    }
}
