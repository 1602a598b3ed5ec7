//! Scaled dot-product attention.

use faltung_core::{DType, Result, broadcast_shapes, ensure};

use super::{named, same_floats};
use crate::{Create, Tensor, keep};

/// The options of [`Tensor::scaled_dot_product_attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attention {
    mask: Option<Tensor>,
    causal: bool,
    scale: Option<f64>,
    dropout: f64,
    enable_gqa: bool,
}

impl Attention {
    /// Every query sees every key, and nothing is dropped.
    pub fn new() -> Attention {
        Attention::default()
    }

    /// Sets a mask that broadcasts to `[.., queries, keys]`. One of floats is added to the scores.
    /// One of `bool` is true where a key is seen, which is the opposite of an
    /// [`AttentionMask`](crate::nn::AttentionMask), as in PyTorch.
    pub fn mask(self, mask: impl Into<Tensor>) -> Attention {
        Attention { mask: Some(mask.into()), ..self }
    }

    /// Hides from query `i` the keys after key `i`, besides those that the mask hides.
    pub fn causal(self, causal: bool) -> Attention {
        Attention { causal, ..self }
    }

    /// Sets the factor of the scores. It is otherwise one over the square root of the features.
    pub fn scale(self, scale: f64) -> Attention {
        Attention { scale: Some(scale), ..self }
    }

    /// Sets the chance of dropping each attention weight. This is for training.
    pub fn dropout(self, p: f64) -> Attention {
        Attention { dropout: p, ..self }
    }

    /// Lets the keys and values have fewer heads than the queries, each of which serves a run of
    /// query heads, as in grouped-query attention.
    pub fn enable_gqa(self, enable_gqa: bool) -> Attention {
        Attention { enable_gqa, ..self }
    }

    /// The softmax of `scores[.., queries, keys]` over the keys that are seen.
    fn weights(&self, mut scores: Tensor) -> Result<Tensor> {
        if self.causal {
            let (shape, options) = ([scores.size(-2)?, scores.size(-1)?], Create::like(&scores));
            let later = Tensor::ones_with(shape, options.dtype(DType::Bool))?.triu(1)?;
            scores = scores.masked_fill(&later, f64::NEG_INFINITY)?;
        }
        let Some(mask) = &self.mask else { return scores.softmax(-1) };
        let (dtype, own, whole) = (mask.dtype(), mask.shape(), scores.shape());
        let is_valid = dtype.is_float() || dtype == DType::Bool;
        ensure!(is_valid, DType, "the mask must hold bool or floats, but it is {dtype}");
        ensure!(
            broadcast_shapes(own, whole).is_ok_and(|shape| *shape == *whole),
            Shape,
            "the mask {own:?} does not broadcast to the scores {whole:?}"
        );
        match dtype {
            DType::Bool => scores.where_or(mask, f64::NEG_INFINITY)?.softmax_of_seen(),
            _ => scores.add(mask.to_dtype(scores.dtype())?)?.softmax_of_seen(),
        }
    }
}

impl Tensor {
    /// `softmax(self · keyᵀ · scale) · value`, for these queries `[.., queries, features]`, keys
    /// `[.., keys, features]` and values `[.., keys, outputs]`. The leading dimensions broadcast.
    /// A query that sees no key gives zeros.
    ///
    /// ```
    /// # use faltung::*;
    /// let (x, value) = (Tensor::zeros([2, 4])?, Tensor::new([[2f32], [4.]])?);
    /// let y = x.scaled_dot_product_attention(&x, &value, Attention::new().causal(true))?;
    /// assert_eq!(y, [[2.], [3.]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scaled_dot_product_attention(
        &self,
        key: &Tensor,
        value: &Tensor,
        options: Attention,
    ) -> Result<Tensor> {
        named("scaled_dot_product_attention", || {
            same_floats([("query", self), ("key", key), ("value", value)])?;
            let shapes @ [q, k, v] = [self, key, value].map(Tensor::shape);
            ensure!(
                matches!(shapes, [[.., _, a], [.., m, b], [.., n, _]] if a == b && m == n),
                Shape,
                "the query {q:?}, key {k:?} and value {v:?} must be [.., queries, features], \
                 [.., keys, features] and [.., keys, outputs]"
            );
            let (mut key, mut value) = (key.widened()?, value.widened()?);
            if options.enable_gqa {
                (key, value) = (for_each_head(&key, self)?, for_each_head(&value, self)?);
            }
            let scale = options.scale.unwrap_or((self.size(-1)? as f64).powf(-0.5));
            let scores = self.widened()?.mul(scale)?.matmul(&key.transpose(-2, -1)?)?;
            let weights = options.weights(scores)?.dropout(options.dropout)?;
            weights.matmul(&value)?.to_dtype(self.dtype())
        })
    }

    /// The softmax along the last dimension, with zeros for a line that is all minus infinity.
    pub(crate) fn softmax_of_seen(&self) -> Result<Tensor> {
        let fully_masked = self.eq(f64::NEG_INFINITY)?.all(keep(-1))?;
        self.masked_fill(&fully_masked, 0)?.softmax(-1)?.masked_fill(&fully_masked, 0)
    }
}

/// Repeats each head of `shared[.., heads, keys, features]` until they are as many as the query's.
fn for_each_head(shared: &Tensor, query: &Tensor) -> Result<Tensor> {
    let (own, theirs) = (shared.shape(), query.shape());
    ensure!(
        matches!((own, theirs), ([.., few, _, _], [.., many, _, _]) if many.is_multiple_of(*few)),
        Shape,
        "the heads of the query {theirs:?} must be a multiple of those of {own:?}"
    );
    let (heads, repeats) = (shared.unsqueeze(-3)?, query.size(-3)? / shared.size(-3)?.max(1));
    heads.expanded(&heads.shape_with(heads.rank() - 3, repeats))?.flatten(-4, -3)
}
