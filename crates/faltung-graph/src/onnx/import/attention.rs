//! Attention, and rotary position embeddings.

use faltung::{Attention, Create, DType, PadMode, Result, Tensor, keep, step};
use faltung_core::{bail, ensure};

use super::shape::image_sizes;
use super::{Node, Table};
use crate::graph::Ids;
use crate::program::Args;

pub(super) const OPERATORS: Table = &[
    ("Attention", attention),
    ("LinearAttention", linear_attention),
    ("RotaryEmbedding", rotary_embedding),
];

/// `[batch, heads, length, size]`, from that or from `[batch, length, heads * size]`.
fn split_heads(x: &Tensor, heads: Option<usize>) -> Result<Tensor> {
    match (x.shape(), heads) {
        (&[batch, length, width], Some(heads)) if heads > 0 => {
            x.reshape([batch, length, heads, width / heads])?.transpose(1, 2)
        }
        ([_, _, _, _], _) => Ok(x.clone()),
        (shape, _) => bail!(Shape, "{shape:?} needs 4 dimensions, or 3 and a number of heads"),
    }
}

/// Undoes [`split_heads`] if that changed `original`.
fn join_heads(x: Tensor, original: &Tensor) -> Result<Tensor> {
    if original.rank() == 3 { x.transpose(1, 2)?.flatten(2, 3) } else { Ok(x) }
}

/// Repeats each head in place, until there are `heads`.
fn repeat_heads(x: &Tensor, heads: usize) -> Result<Tensor> {
    let [batch, own, rows, columns] = image_sizes(x)?;
    ensure!(own > 0 && heads.is_multiple_of(own), Shape, "{heads} heads cannot share {own} heads");
    x.unsqueeze(2)?.expand([batch, own, heads / own, rows, columns])?.flatten(1, 2)
}

struct Softmax {
    query_heads: Option<usize>,
    key_heads: Option<usize>,
    scale: Option<f64>,
    softcap: f64,
    /// How far a query sees to the left and to the right of its own position.
    reach: [Option<i64>; 2],
    /// The stage at which the scores are an output, if they are.
    stage: Option<usize>,
}

fn attention(node: &mut Node) -> Result<Ids> {
    // The softmax is computed in at least `f32`.
    node.ignore(&["softmax_precision"]);
    let mut reach =
        |name| Ok::<_, faltung::Error>(node.optional_int(name)?.filter(|&own| own >= 0));
    let (left, right) = (reach("left_window_size")?, reach("right_window_size")?);
    let stage = node.optional_size("qk_matmul_output_mode")?.unwrap_or(0);
    ensure!(stage < 4, Format, "its qk_matmul_output_mode is {stage}");
    let layer = Softmax {
        query_heads: node.optional_size("q_num_heads")?,
        key_heads: node.optional_size("kv_num_heads")?,
        scale: node.optional_float("scale")?,
        softcap: node.float("softcap", 0.0)?,
        reach: [left, if node.flag("is_causal", false)? { Some(0) } else { right }],
        stage: node.wants(3).then_some(stage),
    };
    let results = [node.element(0), node.element(1), node.element(2), node.element(0)];
    node.giving(&results).call(move |args| layer.run(args))
}

impl Softmax {
    fn run(&self, args: &Args<'_>) -> Result<[Tensor; 4]> {
        let query = split_heads(args.tensor(0)?, self.query_heads)?;
        let with_past = |input: usize| {
            let new = split_heads(args.tensor(input)?, self.key_heads)?;
            args.optional(input + 3)?.map_or(Ok(new.clone()), |past| Tensor::cat(&[past, &new], 2))
        };
        let (keys, values) = (with_past(1)?, with_past(2)?);
        let [_, heads, _, size] = image_sizes(&query)?;
        let key = repeat_heads(&keys, heads)?;
        let value = repeat_heads(&values, heads)?.to_dtype(query.dtype())?;
        let scale = self.scale.unwrap_or((size as f64).powf(-0.5));
        let bias = self.bias(args, &query, key.size(2)?)?;

        let Some(stage) = self.stage.or((self.softcap > 0.0).then_some(0)) else {
            let options = bias.into_iter().fold(Attention::new().scale(scale), Attention::mask);
            let output = query.scaled_dot_product_attention(&key, &value, options)?;
            return Ok([join_heads(output, args.tensor(0)?)?, keys, values, query]);
        };
        let products = query.mul(scale)?.matmul(&key.transpose(2, 3)?)?;
        let capped = match self.softcap > 0.0 {
            true => products.div(self.softcap)?.tanh()?.mul(self.softcap)?,
            false => products.clone(),
        };
        let scores = bias.map_or(Ok(capped.clone()), |bias| capped.add(bias))?;
        let is_blind = &scores.eq(f64::NEG_INFINITY)?.all(keep(-1))?;
        let weights = scores.masked_fill(is_blind, 0)?.softmax(-1)?.masked_fill(is_blind, 0)?;
        let output = join_heads(weights.matmul(&value)?, args.tensor(0)?)?;
        Ok([output, keys, values, [products, capped, scores, weights][stage].clone()])
    }

    /// What is added to the scores: the mask, and minus infinity for keys out of reach.
    fn bias(&self, args: &Args<'_>, query: &Tensor, keys: usize) -> Result<Option<Tensor>> {
        let zero = Tensor::zeros_with([], Create::like(query))?;
        let mut bias = None;
        if let Some(mask) = args.optional(3)? {
            let additive = match mask.dtype() {
                DType::Bool => zero.where_or(mask, f64::NEG_INFINITY)?,
                _ => mask.to_dtype(query.dtype())?,
            };
            let missing = keys.saturating_sub(mask.size(-1)?);
            bias = Some(additive.pad_with([0, missing], PadMode::Constant(f64::NEG_INFINITY))?);
        }
        let mut restrict = |is_seen: Tensor| {
            bias = Some(bias.as_ref().unwrap_or(&zero).where_or(&is_seen, f64::NEG_INFINITY)?);
            Ok::<_, faltung::Error>(())
        };
        let range = |len: usize| Tensor::arange(0, len as i64, 1)?.to_device(query.device());
        let (columns, queries) = (range(keys)?, query.size(2)?);
        let first = match args.optional(6)? {
            Some(lengths) => {
                let lengths = lengths.reshape([-1, 1, 1, 1])?;
                restrict(columns.lt(&lengths)?)?;
                lengths.sub(queries as i64)?
            }
            None => (args.optional(4)?.map_or(Ok(0), |past| past.size(2))? as i64).into(),
        };
        for (reach, sign) in self.reach.into_iter().zip([-1, 1]) {
            if let Some(reach) = reach {
                let ahead = columns.sub(range(queries)?.unsqueeze(1)?.add(&first)?)?;
                restrict(ahead.mul(sign)?.le(reach)?)?;
            }
        }
        Ok(bias)
    }
}

fn linear_attention(node: &mut Node) -> Result<Ids> {
    // The chunk size affects other runtimes' speed, and not the result.
    node.ignore(&["chunk_size"]);
    let (query_heads, key_heads) =
        (node.count("q_num_heads", None)?, node.count("kv_num_heads", None)?);
    let heads = node.optional_size("v_num_heads")?.filter(|&own| own > 0).unwrap_or(key_heads);
    let scale = node.optional_float("scale")?.filter(|&own| own != 0.0);
    let rules = [
        ("gated_delta", [true; 2]),
        ("linear", [false; 2]),
        ("gated", [true, false]),
        ("delta", [false, true]),
    ];
    let [decays, corrects] = node.choice("update_rule", &rules)?;
    let wants_states = node.wants(2);
    let state_type = node.element(if node.input(3) == crate::graph::ABSENT { 0 } else { 3 });
    let results = [node.element(0), state_type];
    node.giving(&results).call(move |args| {
        let split = |input, heads| split_heads(args.tensor(input)?, Some(heads));
        let query = repeat_heads(&split(0, query_heads)?, query_heads.max(heads))?;
        let (key, value) = (repeat_heads(&split(1, key_heads)?, heads)?, split(2, heads)?);
        let [batch, readers, steps, size] = image_sizes(&query)?;
        let (width, like) = (value.size(3)?, || Create::like(&query));
        let decay = decays.then(|| split(4, heads)?.exp()).transpose()?;
        let rate = corrects.then(|| args.tensor(5)?.transpose(1, 2)?.unsqueeze(3)).transpose()?;
        let mut state = match args.optional(3)? {
            Some(past) => past.clone(),
            None => Tensor::zeros_with([batch, heads, size, width], like())?,
        };
        let mut outputs = vec![Tensor::zeros_with([batch, readers, 0, width], like())?];
        let mut states = vec![Tensor::zeros_with([batch, 0, heads, size, width], like())?];
        for step in 0..steps {
            let at = |x: &Tensor| x.narrow(2, step, 1);
            let (key, mut value) = (at(&key)?, at(&value)?);
            if let Some(decay) = &decay {
                state = state.mul(at(decay)?.transpose(2, 3)?)?;
            }
            if let Some(rate) = &rate {
                value = value.sub(key.matmul(&state)?)?.mul(at(rate)?)?;
            }
            state = state.add(key.transpose(2, 3)?.mul(value)?)?;
            outputs.push(at(&query)?.matmul(&repeat_heads(&state, readers)?)?);
            states.extend(wants_states.then(|| state.unsqueeze(1)).transpose()?);
        }
        let output = Tensor::cat(&outputs, 2)?.mul(scale.unwrap_or((size as f64).powf(-0.5)))?;
        Ok([join_heads(output, args.tensor(0)?)?, state, Tensor::cat(&states, 1)?])
    })
}

fn rotary_embedding(node: &mut Node) -> Result<Ids> {
    let (heads, is_interleaved) =
        (node.optional_size("num_heads")?, node.flag("interleaved", false)?);
    let rotated = node.optional_size("rotary_embedding_dim")?.filter(|&own| own > 0);
    node.call(move |args| {
        let x = split_heads(args.tensor(0)?, heads)?;
        let rotated = rotated.unwrap_or(x.size(3)?);
        let [cos, sin] = [1, 2].map(|input| match args.optional(3)? {
            Some(positions) => positions.embedding(args.tensor(input)?)?.unsqueeze(1),
            None => args.tensor(input)?.unsqueeze(1),
        });
        let (cos, sin) = (cos?, sin?);
        let (real, imaginary) = match is_interleaved {
            true => (x.slice(3, step(0..rotated, 2))?, x.slice(3, step(1..rotated, 2))?),
            false => (x.slice(3, ..rotated / 2)?, x.slice(3, rotated / 2..rotated)?),
        };
        let pair = [
            real.mul(&cos)?.sub(imaginary.mul(&sin)?)?,
            real.mul(&sin)?.add(imaginary.mul(&cos)?)?,
        ];
        let turned = Tensor::stack(&pair, if is_interleaved { 4 } else { 3 })?.flatten(3, 4)?;
        join_heads(Tensor::cat(&[turned, x.slice(3, rotated..)?], 3)?, args.tensor(0)?)
    })
}
