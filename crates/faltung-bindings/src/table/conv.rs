use faltung::{Activation, Conv, Result, Tensor};

use super::{choice, invalid};
use crate::operation::table;
use crate::value::{Either, Many};

type Each = Many<usize>;
type Padding<'a> = Either<Each, &'a str>;

/// Writes the rows that exist in one, two and three dimensions.
macro_rules! ranks {
    ($($shape:literal: $conv:ident $transposed:ident $input:ident $weight:ident;)* others
        $($others:tt)*) => {
        table! {
            Function [Functional] {$(
                /// The convolution of an input with the dimensions
                #[doc = $shape]
                $conv(input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None,
                    stride: Each = 1, padding: Padding = 0, dilation: Each = 1, groups: usize = 1,
                    direct: bool = false)
                    => input.$conv(weight, bias,
                        conv(stride, padding, dilation, groups)?.direct(direct));
                /// The transposed convolution of an input with the dimensions
                #[doc = $shape]
                $transposed(input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None,
                    stride: Each = 1, padding: Each = 0, output_padding: Each = 0,
                    groups: usize = 1, dilation: Each = 1, direct: bool = false) => {
                    let options = conv(stride, Either::Left(padding), dilation, groups)?;
                    input.$transposed(weight, bias,
                        options.output_padding(output_padding.0).direct(direct))
                };
            )*}
            Function [Grad] {$(
                /// The gradient of a convolution's input, which has the dimensions
                #[doc = $shape]
                $input(input_size: Vec<usize>, weight: &Tensor, grad_output: &Tensor,
                    stride: Each = 1, padding: Padding = 0, dilation: Each = 1, groups: usize = 1,
                    direct: bool = false)
                    => grad_output.conv_input_grad(weight, input_size,
                        conv(stride, padding, dilation, groups)?.direct(direct));
                /// The gradient of a convolution's weight, for an input with the dimensions
                #[doc = $shape]
                $weight(input: &Tensor, weight_size: Vec<usize>, grad_output: &Tensor,
                    stride: Each = 1, padding: Padding = 0, dilation: Each = 1, groups: usize = 1,
                    direct: bool = false)
                    => grad_output.conv_weight_grad(input, weight_size,
                        conv(stride, padding, dilation, groups)?.direct(direct));
            )*}
            $($others)*
        }
    };
}

ranks! {
    " (batch, channel, length).": conv1d conv_transpose1d conv1d_input conv1d_weight;
    " (batch, channel, height, width).": conv2d conv_transpose2d conv2d_input conv2d_weight;
    " (batch, channel, depth, height, width).": conv3d conv_transpose3d conv3d_input conv3d_weight;

    others
    Function [Functional] {
        /// `activation(conv(input, weight) + bias + residual)`, in the rank that the weight has.
        fused_conv(input: &Tensor, weight: &Tensor, bias: Option<&Tensor> = None,
            stride: Each = 1, padding: Padding = 0, dilation: Each = 1, groups: usize = 1,
            residual: Option<&Tensor> = None, activation: Option<&str> = None,
            direct: bool = false) => {
            let activation = activation.map_or(Ok(Activation::Identity),
                |name| choice("activation", name, &ACTIVATIONS))?;
            let options = conv(stride, padding, dilation, groups)?.direct(direct);
            input.fused_conv(weight, bias, options, residual, activation)
        };
        /// The convolution of `jax.lax.conv_general_dilated`.
        conv_general_dilated(lhs: &Tensor, rhs: &Tensor, window_strides: Each,
            padding: Either<Vec<Vec<isize>>, &str>, lhs_dilation: Option<Each> = None,
            rhs_dilation: Option<Each> = None, dimension_numbers: Option<Vec<&str>> = None,
            feature_group_count: usize = 1, batch_group_count: usize = 1, direct: bool = false) => {
            let [gaps, dilation] = [lhs_dilation,
                rhs_dilation].map(|each| each.map_or(vec![1], |each| each.0));
            let options = Conv::new().stride(window_strides.0).dilation(dilation)
                .input_dilation(gaps).direct(direct);
            let options = options.groups(feature_group_count).batch_groups(batch_group_count);
            general(lhs, rhs, xla_padding(options, padding)?, dimension_numbers)
        };
        /// The names of the algorithms that a convolution and its two gradients would use.
        conv_algorithms(input: &Tensor, weight: &Tensor, stride: Each = 1, padding: Padding = 0,
            dilation: Each = 1, groups: usize = 1, transposed: bool = false) -> Vec<String> => {
            let describe = if transposed { Conv::transposed_algorithms } else { Conv::algorithms };
            describe(&conv(stride, padding, dilation, groups)?, input, weight).map(Vec::from)
        };
    }
}

const ACTIVATIONS: [(&str, Activation); 12] = [
    ("relu", Activation::Relu),
    ("relu6", Activation::Relu6),
    ("leaky_relu", Activation::LeakyRelu(0.01)),
    ("gelu", Activation::Gelu),
    ("silu", Activation::Silu),
    ("hardswish", Activation::Hardswish),
    ("sigmoid", Activation::Sigmoid),
    ("tanh", Activation::Tanh),
    ("gelu_tanh", Activation::GeluTanh),
    ("hardsigmoid", Activation::Hardsigmoid),
    ("elu", Activation::Elu(1.0)),
    ("mish", Activation::Mish),
];

fn conv(stride: Each, padding: Padding, dilation: Each, groups: usize) -> Result<Conv> {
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

fn xla_padding(options: Conv, padding: Either<Vec<Vec<isize>>, &str>) -> Result<Conv> {
    match padding {
        Either::Left(pairs) => match pairs
            .iter()
            .map(|pair| pair[..].try_into())
            .collect::<Result<Vec<[isize; 2]>, _>>()
        {
            Ok(pairs) => Ok(options.uneven_padding(pairs)),
            Err(_) => {
                invalid(format!("the padding must be pairs of low and high, but it is {pairs:?}"))
            }
        },
        Either::Right(word) => {
            match choice("padding", &word.to_uppercase(), &[("SAME", true), ("VALID", false)])? {
                true => Ok(options.same_padding()),
                false => Ok(options),
            }
        }
    }
}

fn general(
    lhs: &Tensor,
    rhs: &Tensor,
    options: Conv,
    dimensions: Option<Vec<&str>>,
) -> Result<Tensor> {
    let options = match dimensions.as_deref() {
        None => options,
        Some(&[input, weight, output]) => options.dimensions(input, weight, output),
        Some(other) => {
            return invalid(format!("dimension_numbers must be three strings, but is {other:?}"));
        }
    };
    match (lhs.rank(), rhs.rank()) {
        (3, 3) => lhs.conv1d(rhs, None, options),
        (4, 4) => lhs.conv2d(rhs, None, options),
        (5, 5) => lhs.conv3d(rhs, None, options),
        _ => invalid(format!(
            "{:?} and {:?} must both have 3, 4 or 5 dimensions",
            lhs.shape(),
            rhs.shape()
        )),
    }
}
