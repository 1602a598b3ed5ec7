use faltung_core::{DType, Result, ensure};

use super::{Dropout, Linear, Module, Param, Visitor};
use crate::ops::named;
use crate::{Create, Tensor};

/// Which keys each query of a [`MultiheadAttention`] may see. A mask of `bool` hides where it is
/// true, and one of floats is added to the scores. A query that sees no key attends to nothing.
///
/// ```
/// # use faltung::*;
/// let (layer, x) = (nn::MultiheadAttention::new(4, 2)?, Tensor::randn([2, 4])?);
/// let mask = nn::AttentionMask::new().causal(true);
/// assert_eq!(layer.forward_with_weights(&x, &x, &x, mask)?.1.select(0, 0)?, [1., 0.]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionMask {
    attn_mask: Option<Tensor>,
    key_padding_mask: Option<Tensor>,
    causal: bool,
}

impl AttentionMask {
    /// Every query sees every key.
    pub fn new() -> AttentionMask {
        AttentionMask::default()
    }

    /// A mask of `[queries, keys]` or `[batch × heads, queries, keys]`.
    pub fn attn_mask(self, mask: impl Into<Tensor>) -> AttentionMask {
        AttentionMask { attn_mask: Some(mask.into()), ..self }
    }

    /// A mask of `[batch, keys]`, or of `[keys]` for inputs without a batch.
    pub fn key_padding_mask(self, mask: impl Into<Tensor>) -> AttentionMask {
        AttentionMask { key_padding_mask: Some(mask.into()), ..self }
    }

    /// Hides from each query the keys that come after it.
    pub fn causal(self, causal: bool) -> AttentionMask {
        AttentionMask { causal, ..self }
    }

    /// The softmax of `scores[batch, heads, queries, keys]` over the keys that are seen.
    fn weights(&self, mut scores: Tensor) -> Result<Tensor> {
        let &[batch, heads, queries, keys] = scores.shape() else { unreachable!() };
        let mut masks = Vec::new();
        if let Some(mask) = &self.attn_mask {
            let (shape, whole) = (mask.shape(), [batch * heads, queries, keys]);
            ensure!(
                shape == whole || shape == &whole[1..],
                Shape,
                "the attn_mask must be {:?} or {whole:?}, but it is {shape:?}",
                &whole[1..]
            );
            masks.push(if shape == whole { mask.reshape(scores.shape())? } else { mask.clone() });
        }
        if let Some(mask) = &self.key_padding_mask {
            let shape = mask.shape();
            ensure!(
                shape == [batch, keys] || (batch == 1 && shape == [keys]),
                Shape,
                "the key_padding_mask must be [{batch}, {keys}], but it is {shape:?}"
            );
            masks.push(mask.reshape([batch, 1, 1, keys])?);
        }
        if self.causal {
            let options = Create::like(&scores).dtype(DType::Bool);
            masks.push(Tensor::ones_with([queries, keys], options)?.triu(1)?);
        }
        for mask in &masks {
            let dtype = mask.dtype();
            let is_valid = dtype.is_float() || dtype == DType::Bool;
            ensure!(is_valid, DType, "a mask must hold bool or floats, but it is {dtype}");
            scores = match dtype {
                DType::Bool => scores.masked_fill(mask, f64::NEG_INFINITY)?,
                _ => scores.add(mask.to_dtype(scores.dtype())?)?,
            };
        }
        if masks.is_empty() { scores.softmax(-1) } else { scores.softmax_of_seen() }
    }
}

/// Scaled dot-product attention in several heads, between two linear projections.
#[derive(Clone, Debug)]
pub struct MultiheadAttention {
    /// The projections of queries, keys and values. As in PyTorch, they are one stacked weight if
    /// all three inputs have `embed_dim` features, and otherwise three.
    in_weights: Vec<Param>,
    in_bias: Option<Param>,
    out_proj: Linear,
    heads: usize,
    batch_first: bool,
    dropout: Dropout,
}

impl MultiheadAttention {
    /// A layer for `[time, batch, embed_dim]`, with biases.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let state = nn::MultiheadAttention::new(8, 2)?.state_dict();
    /// assert_eq!(state["in_proj_weight"].shape(), [24, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(embed_dim: usize, heads: usize) -> Result<Self> {
        MultiheadAttention::new_with(embed_dim, heads, embed_dim, embed_dim)
    }

    /// A layer whose keys have `kdim` features, and whose values have `vdim`.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let state = nn::MultiheadAttention::new_with(8, 2, 5, 6)?.state_dict();
    /// assert_eq!(state["k_proj_weight"].shape(), [8, 5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new_with(embed_dim: usize, heads: usize, kdim: usize, vdim: usize) -> Result<Self> {
        named("MultiheadAttention", || {
            ensure!(
                embed_dim > 0 && embed_dim.is_multiple_of(heads),
                Argument,
                "embed_dim must be a positive multiple of the {heads} heads, but it is {embed_dim}"
            );
            let out_proj = Linear::new(embed_dim, embed_dim)?;
            out_proj.bias.iter().try_for_each(|bias| bias.set(&bias.get().zeros_like()?))?;
            let shapes = match [kdim, vdim] == [embed_dim; 2] {
                true => vec![[3 * embed_dim, embed_dim]],
                false => vec![[embed_dim, embed_dim], [embed_dim, kdim], [embed_dim, vdim]],
            };
            let xavier = |shape: &[usize; 2]| {
                Param::uniform(shape, (shape[0] as f64 + shape[1] as f64) / 6.0)
            };
            Ok(MultiheadAttention {
                in_weights: shapes.iter().map(xavier).collect::<Result<_>>()?,
                in_bias: Some(Param::new(Tensor::zeros([3 * embed_dim])?)?),
                out_proj,
                heads,
                batch_first: false,
                dropout: Dropout::new(0.0),
            })
        })
    }

    /// The same layer without its biases.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// assert_eq!(nn::MultiheadAttention::new(8, 2)?.without_bias().parameters().len(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn without_bias(self) -> Self {
        MultiheadAttention { in_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// Takes and gives `[batch, time, features]`.
    ///
    /// ```
    /// # use faltung::*;
    /// let layer = nn::MultiheadAttention::new(8, 2)?.batch_first(true);
    /// let (query, memory) = (Tensor::randn([3, 1, 8])?, Tensor::randn([3, 20, 8])?);
    /// assert_eq!(layer.forward(&query, &memory, &memory)?.shape(), [3, 1, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn batch_first(self, batch_first: bool) -> Self {
        MultiheadAttention { batch_first, ..self }
    }

    /// Sets the chance of dropping each attention weight in training.
    ///
    /// ```
    /// # use faltung::*;
    /// let (layer, x) = (nn::MultiheadAttention::new(2, 1)?.dropout(1.), Tensor::ones([1, 2])?);
    /// assert_eq!(layer.forward(&x, &x, &x)?, [[0., 0.]]);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    pub fn dropout(self, p: f64) -> Self {
        MultiheadAttention { dropout: Dropout::new(p), ..self }
    }

    /// What each query gathers from the values, in the query's shape. The batch may be left out.
    ///
    /// ```
    /// # use faltung::*;
    /// let (layer, x) = (nn::MultiheadAttention::new(8, 2)?, Tensor::randn([20, 3, 8])?);
    /// assert_eq!(layer.forward(&x, &x, &x)?.shape(), [20, 3, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> Result<Tensor> {
        self.forward_with(query, key, value, AttentionMask::new())
    }

    /// The same under a mask.
    ///
    /// ```
    /// # use faltung::*;
    /// let (layer, x) = (nn::MultiheadAttention::new(8, 2)?, Tensor::randn([2, 8])?);
    /// let mask = nn::AttentionMask::new().key_padding_mask(Tensor::new([false, true])?);
    /// let y = layer.forward_with(&x, &x, &x, mask)?;
    /// assert_eq!(y.select(0, 0)?, y.select(0, 1)?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward_with(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        mask: AttentionMask,
    ) -> Result<Tensor> {
        Ok(self.attend([query, key, value], &mask)?.0)
    }

    /// Also gives the weights, as `[batch, queries, keys]` and averaged over the heads.
    ///
    /// ```
    /// # use faltung::*;
    /// let (layer, x) = (nn::MultiheadAttention::new(8, 2)?, Tensor::randn([20, 3, 8])?);
    /// let (_, weights) = layer.forward_with_weights(&x, &x, &x, nn::AttentionMask::new())?;
    /// assert_eq!(weights.shape(), [3, 20, 20]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward_with_weights(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        mask: AttentionMask,
    ) -> Result<(Tensor, Tensor)> {
        let (output, weights) = self.attend([query, key, value], &mask)?;
        Ok((output, weights.mean(if query.rank() == 2 { &[0, 1][..] } else { &[1] })?))
    }

    fn attend(&self, inputs: [&Tensor; 3], mask: &AttentionMask) -> Result<(Tensor, Tensor)> {
        named("MultiheadAttention", || {
            let ([query, key, value], rank) = (inputs.map(Tensor::shape), inputs[0].rank());
            let batch_dim = usize::from(!self.batch_first);
            ensure!(
                matches!(rank, 2 | 3)
                    && [key.len(), value.len()] == [rank; 2]
                    && key[..rank - 1] == value[..rank - 1]
                    && (rank == 2 || query[batch_dim] == key[batch_dim]),
                Shape,
                "the query {query:?}, key {key:?} and value {value:?} must have one batch size or \
                 none, and the last two one length"
            );
            let weights = match &self.in_weights[..] {
                [joined] => joined.get().chunk(3, 0)?,
                each => each.iter().map(Param::get).collect(),
            };
            let biases = self.in_bias.as_ref().map(|bias| bias.get().chunk(3, 0)).transpose()?;
            let width = weights[0].shape()[0] / self.heads;
            // Converts between the caller's order of dimensions and `[batch, time, features]`,
            // either way.
            let swapped = |x: Tensor| x.transpose(0, batch_dim as isize);
            let [query, key, value] = [0, 1, 2].map(|of| {
                let x = inputs[of].linear(&weights[of], biases.as_ref().map(|all| &all[of]))?;
                let x = if rank == 2 { x.unsqueeze(0)? } else { swapped(x)? };
                x.reshape([x.size(0)?, x.size(1)?, self.heads, width])?.transpose(1, 2)
            });
            let scores = query?.mul((width as f64).powf(-0.5))?.matmul(&key?.transpose(2, 3)?)?;
            let weights = self.dropout.forward(&mask.weights(scores)?)?;
            let joined = weights.matmul(&value?)?.transpose(1, 2)?.flatten(2, 3)?;
            let joined = if rank == 2 { joined.squeeze(0)? } else { swapped(joined)? };
            Ok((self.out_proj.forward(&joined)?, weights))
        })
    }
}

impl Module for MultiheadAttention {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind("MultiheadAttention");
        let names: &[&str] = if self.in_weights.len() == 1 { &["in"] } else { &["q", "k", "v"] };
        for (name, weight) in names.iter().zip(&self.in_weights) {
            visitor.field(format_args!("{name}_proj_weight"), weight);
        }
        visitor.field("in_proj_bias", &self.in_bias);
        visitor.field("out_proj", &self.out_proj);
        visitor.field("dropout", &self.dropout);
    }
}
