use faltung::{DType, Result, Tensor};

use super::invalid;
use crate::operation::table;
use crate::value::Operand;

table! {
    Function [Top, Method] {
        /// `input + alpha * other`
        add(input: Operand, other: Operand, alpha: f64 = 1) => if alpha == 1.0 { input.0.add(other) } else { input.0.add_scaled(other, alpha) };
        /// `input - alpha * other`
        sub(input: Operand, other: Operand, alpha: f64 = 1) => if is_plain(alpha, &input.0, &other) { input.0.sub(other) } else { input.0.add_scaled(other, -alpha) };
        /// `input * other`
        mul(input: Operand, other: Operand) => input.0.mul(other);
        /// `input / other`, in floats.
        div(input: Operand, other: Operand) => input.0.div(other);
        /// `input == other`
        eq(input: &Tensor, other: Operand) => input.eq(other);
        /// `input != other`
        ne(input: &Tensor, other: Operand) => input.ne(other);
        /// `input < other`
        lt(input: &Tensor, other: Operand) => input.lt(other);
        /// `input <= other`
        le(input: &Tensor, other: Operand) => input.le(other);
        /// `input > other`
        gt(input: &Tensor, other: Operand) => input.gt(other);
        /// `input >= other`
        ge(input: &Tensor, other: Operand) => input.ge(other);
        /// Each element with the opposite sign.
        neg(input: &Tensor) => input.neg();
        /// The square of each element.
        square(input: &Tensor) => input.square();
        /// The square root of each element.
        sqrt(input: &Tensor) => input.sqrt();
        /// The exponential of each element.
        exp(input: &Tensor) => input.exp();
        /// The natural logarithm of each element.
        log(input: &Tensor) => input.log();
    }
    Function [Top] {
        /// `input` where `condition` holds, and `other` elsewhere.
        r#where(condition: &Tensor, input: Operand, other: Operand) => input.0.where_or(condition, other);
    }
    Function [Top, Method, Functional] {
        /// Each element, or 0 where it is negative.
        relu(input: &Tensor, inplace: bool = false) => input.relu();
        /// The logarithm of the softmax along `dim`.
        log_softmax(input: &Tensor, dim: isize) => input.log_softmax(dim);
    }
    InPlace [Method] {
        /// Adds `alpha * other`.
        add_(input: &Tensor, other: Operand, alpha: f64 = 1) => if alpha == 1.0 { input.add_(other) } else { input.add_scaled_(other, alpha) };
        /// Subtracts `alpha * other`.
        sub_(input: &Tensor, other: Operand, alpha: f64 = 1) => if is_plain(alpha, input, &other) { input.sub_(other) } else { input.add_scaled_(other, -alpha) };
        /// Multiplies by `other`.
        mul_(input: &Tensor, other: Operand) => input.mul_(other);
        /// Divides by `other`.
        div_(input: &Tensor, other: Operand) => input.div_(other);
        /// Takes the elements of `src`.
        copy_(input: &Tensor, src: Operand) => input.copy_(src);
        /// Makes the tensor a leaf whose gradient is computed, or stops that.
        requires_grad_(input: &Tensor, requires_grad: bool = true) => set_tracked(input, requires_grad);
    }
}

/// Whether a subtraction needs no factor. One of `bool`s goes the same way, to be refused there.
fn is_plain(alpha: f64, input: &Tensor, other: &Operand) -> bool {
    alpha == 1.0 || [input, &other.0].iter().any(|operand| operand.dtype() == DType::Bool)
}

fn set_tracked(tensor: &mut Tensor, tracked: bool) -> Result<()> {
    if !tracked && tensor.is_tracked() && tensor.leaf().is_none() {
        return invalid("only a leaf can stop being tracked; use detach".into());
    }
    *tensor = if tracked { tensor.requires_grad()? } else { tensor.detach() };
    Ok(())
}
