use faltung::{Activation, DType, Tensor};

use super::{cast, choice};
use crate::operation::table;

table! {
    InPlace [Top, Method, Functional] {
        /// `relu` in place.
        relu_(input: &Tensor) => input.activate_(Activation::Relu);
    }
    InPlace [Functional] {
        /// `relu6` in place.
        relu6_(input: &Tensor) => input.activate_(Activation::Relu6);
    }
    Pointwise [Top, Method, Functional] {
        /// Each element, or 0 where it is negative.
        relu(input: &Tensor, inplace: bool = false) => input.relu();
        /// `1 / (1 + exp(-input))`
        sigmoid(input: &Tensor) => input.sigmoid();
        /// The hyperbolic tangent of each element.
        tanh(input: &Tensor) => input.tanh();
        /// Each element, times its channel's slope where it is not positive.
        prelu(input: &Tensor, weight: &Tensor) => input.prelu(weight);
        /// The exponentials along `dim`, scaled to add up to one.
        softmax(input: &Tensor, dim: isize, dtype: Option<DType> = None)
            => cast(input, dtype)?.softmax(dim);
        /// The logarithm of the softmax along `dim`.
        log_softmax(input: &Tensor, dim: isize, dtype: Option<DType> = None)
            => cast(input, dtype)?.log_softmax(dim);
    }
    Pointwise [Functional] {
        /// Each element, held between 0 and 6.
        relu6(input: &Tensor, inplace: bool = false) => input.relu6();
        /// Each element, times `negative_slope` where it is not positive.
        leaky_relu(input: &Tensor, negative_slope: f64 = 0.01, inplace: bool = false)
            => input.leaky_relu(negative_slope);
        /// Each element, or `alpha * (exp(input) - 1)` where it is not positive.
        elu(input: &Tensor, alpha: f64 = 1.0, inplace: bool = false) => input.elu(alpha);
        /// Each element times the chance that a standard normal number is smaller.
        gelu(input: &Tensor, approximate: &str = "none")
            => match choice("approximate", approximate, &[("none", false), ("tanh", true)])? {
            true => input.gelu_tanh(),
            false => input.gelu(),
        };
        /// Each element times its sigmoid.
        silu(input: &Tensor, inplace: bool = false) => input.silu();
        /// The first half of `dim`, times the sigmoid of the second.
        glu(input: &Tensor, dim: isize = -1) => input.glu(dim);
        /// Each element times the tanh of its softplus.
        mish(input: &Tensor, inplace: bool = false) => input.mish();
        /// Each element times its hardsigmoid.
        hardswish(input: &Tensor, inplace: bool = false) => input.hardswish();
        /// A line from 0 at -3 to 1 at 3, and constant outside.
        hardsigmoid(input: &Tensor, inplace: bool = false) => input.hardsigmoid();
        /// `log(1 + exp(beta * input)) / beta`
        softplus(input: &Tensor, beta: f64 = 1.0, threshold: f64 = 20.0)
            => input.softplus_with(beta, threshold);
    }
}
