use faltung::{Attention, Lookup, Norm, Result, Tensor};

use super::invalid;
use crate::operation::table;
use crate::value::{Many, Updated, Variadic};

type Maybe<'a> = Option<&'a Tensor>;

table! {
    Function [Top, Method] {
        /// The matrix product over the last two dimensions; those before them broadcast.
        matmul(input: &Tensor, other: &Tensor) => input.matmul(other);
        /// The determinant of each square matrix in the last two dimensions.
        det(input: &Tensor) => input.det();
    }
    Function [Top] {
        /// Sums products of the operands' elements, as an equation such as `ij,jk->ik` says.
        einsum(equation: &str, operands: Variadic<&Tensor>)
            => Tensor::einsum(equation, &operands.0);
    }
    Function [Functional] {
        /// `input @ weight.T + bias`
        linear(input: &Tensor, weight: &Tensor, bias: Maybe = None) => input.linear(weight, bias);
        /// `softmax(query @ key.T * scale) @ value`. A mask of bools is true where a key is seen.
        scaled_dot_product_attention(query: &Tensor, key: &Tensor, value: &Tensor,
            attn_mask: Maybe = None, dropout_p: f64 = 0.0, is_causal: bool = false,
            scale: Option<f64> = None, enable_gqa: bool = false) => {
            let options = Attention::new().dropout(dropout_p).causal(is_causal)
                .enable_gqa(enable_gqa);
            let options = attn_mask.into_iter().fold(options, Attention::mask);
            query.scaled_dot_product_attention(key, value,
                scale.into_iter().fold(options, Attention::scale))
        };
        /// Normalises each channel: in training by the batch's statistics, which the running ones
        /// follow.
        batch_norm(input: &Tensor, running_mean: Maybe, running_var: Maybe, weight: Maybe = None,
            bias: Maybe = None, training: bool = false, momentum: f64 = 0.1, eps: f64 = 1e-5)
                -> Updated
            => {
            let own = training.then_some(Tensor::batch_norm_training as Training);
            with_statistics(input, [running_mean, running_var],
                norm(weight, bias, eps).momentum(momentum), own)
        };
        /// Normalises each channel of each sample over its pixels.
        instance_norm(input: &Tensor, running_mean: Maybe = None, running_var: Maybe = None,
            weight: Maybe = None, bias: Maybe = None, use_input_stats: bool = true,
            momentum: f64 = 0.1, eps: f64 = 1e-5) -> Updated => {
            let own = use_input_stats.then_some(Tensor::instance_norm as Training);
            with_statistics(input, [running_mean, running_var],
                norm(weight, bias, eps).momentum(momentum), own)
        };
        /// Normalises each group of channels of each sample.
        group_norm(input: &Tensor, num_groups: usize, weight: Maybe = None, bias: Maybe = None,
            eps: f64 = 1e-5) => input.group_norm(num_groups, norm(weight, bias, eps));
        /// Normalises over the last dimensions.
        layer_norm(input: &Tensor, normalized_shape: Many<usize>, weight: Maybe = None,
            bias: Maybe = None, eps: f64 = 1e-5)
            => input.layer_norm(normalized_shape.0, norm(weight, bias, eps));
        /// The row of `weight` for each id.
        embedding(input: &Tensor, weight: &Tensor, padding_idx: Option<isize> = None,
            sparse: bool = false)
            => input.embedding_with(weight,
                padding_idx.into_iter().fold(Lookup::new().sparse(sparse), Lookup::padding_idx));
        /// `embedding` in a table that holds the rows from `start` on. Other ids give zeros.
        embedding_shard(ids: &Tensor, table: &Tensor, start: usize)
            => ids.embedding_shard(table, start);
        /// Slides filters (filters, rows, width) along the columns of (..., rows, columns).
        filter1d_narrow(x: &Tensor, f: &Tensor) => x.filter1d_narrow(f);
        /// Adds each `n` adjacent rows.
        fold_rows(x: &Tensor, n: usize) => x.fold_rows(n);
        /// The `k` largest elements along `dim`, in their own order.
        kmax_pool(x: &Tensor, k: usize, dim: isize = -1) => x.kmax_pool(k, dim);
        /// Adds each run of `n` adjacent columns.
        kmh_ngram(x: &Tensor, n: usize) => x.kmh_ngram(n);
        /// `out[k] = sum(a[i] * b[(k - i) % d])` along the last dimension.
        circular_conv(a: &Tensor, b: &Tensor) => a.circular_conv(b);
        /// `out[k] = sum(a[i] * b[(k + i) % d])` along the last dimension.
        circular_corr(a: &Tensor, b: &Tensor) => a.circular_corr(b);
    }
    Convert [Functional] {
        /// In training, zeros each element with the chance `p` and scales the others.
        dropout(input: &Tensor, p: f64 = 0.5, training: bool = true, inplace: bool = false)
            => input.dropout(if training || !(0.0..=1.0).contains(&p) { p } else { 0.0 });
    }
    Function [Grad] {
        /// The gradient of an embedding's table.
        embedding_weight(input: &Tensor, num_embeddings: usize, grad_output: &Tensor)
            => grad_output.embedding_grad(input, num_embeddings);
    }
}

type Training = fn(&Tensor, Option<[&mut Tensor; 2]>, Norm) -> Result<Tensor>;

fn norm(weight: Maybe, bias: Maybe, eps: f64) -> Norm {
    bias.into_iter().fold(weight.into_iter().fold(Norm::new().eps(eps), Norm::weight), Norm::bias)
}

/// With `own`, normalises by the input's statistics and updates the running ones. Without it,
/// normalises by the running statistics.
fn with_statistics(
    input: &Tensor,
    running: [Maybe; 2],
    options: Norm,
    own: Option<Training>,
) -> Result<Updated> {
    match (own, running) {
        (Some(own), [None, None]) => Ok(Updated(own(input, None, options)?, Vec::new())),
        (Some(own), [Some(mean), Some(var)]) => {
            let (mut mean, mut var) = (mean.clone(), var.clone());
            let output = own(input, Some([&mut mean, &mut var]), options)?;
            Ok(Updated(output, vec![("running_mean", mean), ("running_var", var)]))
        }
        (None, [Some(mean), Some(var)]) => {
            Ok(Updated(input.batch_norm(mean, var, options)?, Vec::new()))
        }
        _ => invalid("it needs both running_mean and running_var, or in training neither".into()),
    }
}
