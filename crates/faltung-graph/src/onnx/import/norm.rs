//! Normalisations.

use faltung::{Activation, Norm, Result, Tensor, keep};
use faltung_core::{PerDim, ensure};
use smallvec::smallvec;

use super::{Node, Table};
use crate::graph::{ABSENT, Ids, Op, Statistics};
use crate::onnx::Element;
use crate::program::axis;

pub(super) const OPERATORS: Table = &[
    ("BatchNormalization", batch_norm),
    ("GroupNormalization", group_norm),
    ("InstanceNormalization", instance_norm),
    ("LRN", local_response_norm),
    ("LayerNormalization", layer_norm),
    ("LpNormalization", lp_norm),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("RMSNormalization", rms_norm),
];

/// The dimensions from `first` on.
fn trailing(x: &Tensor, first: isize) -> Result<PerDim<isize>> {
    Ok((axis(first as i64, x.rank())? as isize..x.rank() as isize).collect())
}

/// The type of the statistics. Where it is narrower than the input's, they are computed in that.
fn stash_type(node: &mut Node) -> Result<Element> {
    node.type_attribute("stash_type", Element::FLOAT)
}

fn batch_norm(node: &mut Node) -> Result<Ids> {
    let (eps, momentum) = (node.float("epsilon", 1e-5)?, node.float("momentum", 0.9)?);
    ensure!(node.flag("spatial", true)?, Unsupported, "faltung needs spatial to be 1");
    if !node.flag("training_mode", false)? {
        let [x, scale, bias, mean, variance] = [0, 1, 2, 3, 4].map(|index| node.input(index));
        let op =
            Op::Norm { statistics: Statistics::Running, eps, activation: Activation::Identity };
        return Ok(smallvec![node.emit(op, &[x, scale, bias, ABSENT, mean, variance])]);
    }
    let results = [node.element(0), node.element(3)];
    node.giving(&results).call(move |args| {
        let x = args.tensor(0)?;
        let dims = PerDim::from_iter((0..x.rank() as isize).filter(|&dim| dim != 1));
        let options = Norm::new().eps(eps).weight(args.tensor(1)?).bias(args.tensor(2)?);
        let running =
            |index, now: Tensor| args.tensor(index)?.mul(momentum)?.add(now.mul(1.0 - momentum)?);
        Ok([
            x.batch_norm_training(None, options)?,
            running(3, x.mean(&*dims)?)?,
            running(4, x.var_with(&*dims, 0.0)?)?,
        ])
    })
}

fn layer_norm(node: &mut Node) -> Result<Ids> {
    let (axis, eps) = (node.axis("axis", -1)?, node.float("epsilon", 1e-5)?);
    let (stash, x) = (stash_type(node)?, node.input(0));
    let result = node.op(Op::LayerNorm { axis, is_single: false, eps }, 3)?[0];
    if !node.wants(1) && !node.wants(2) {
        return Ok(smallvec![result]);
    }
    let mean = node.step(stash, &[x], move |args| {
        let x = args.tensor(0)?;
        stash.cast(&x.mean(keep(&*trailing(x, axis)?))?)
    });
    let inverse_deviation = node.step(stash, &[x], move |args| {
        let x = args.tensor(0)?;
        stash.cast(&x.var_with(keep(&*trailing(x, axis)?), 0.0)?.add(eps)?.rsqrt()?)
    });
    Ok(smallvec![result, mean, inverse_deviation])
}

fn rms_norm(node: &mut Node) -> Result<Ids> {
    let (axis, eps) = (node.axis("axis", -1)?, node.float("epsilon", 1e-5)?);
    stash_type(node)?;
    let element = node.element(1);
    node.giving(&[element]).call(move |args| {
        let (x, scale) = (args.tensor(0)?, args.tensor(1)?);
        let power = x.square()?.mean(keep(&*trailing(x, axis)?))?;
        x.mul(power.add(eps)?.rsqrt()?)?.to_dtype(scale.dtype())?.mul(scale)
    })
}

fn instance_norm(node: &mut Node) -> Result<Ids> {
    let eps = node.float("epsilon", 1e-5)?;
    node.call(move |args| {
        let x = args.tensor(0)?;
        x.group_norm(x.size(1)?, Norm::new().eps(eps).weight(args.tensor(1)?).bias(args.tensor(2)?))
    })
}

fn group_norm(node: &mut Node) -> Result<Ids> {
    let (groups, eps) = (node.count("num_groups", None)?, node.float("epsilon", 1e-5)?);
    stash_type(node)?;
    node.call(move |args| {
        let x = args.tensor(0)?;
        // Before opset 21, the scale and the bias have a value for each group.
        let [scale, bias] = [1, 2].map(|index| {
            let own = args.tensor(index)?.reshape((groups, -1))?;
            own.expand([groups, x.size(1)? / groups])?.flatten(0, 1)
        });
        x.group_norm(groups, Norm::new().eps(eps).weight(scale?).bias(bias?))
    })
}

fn local_response_norm(node: &mut Node) -> Result<Ids> {
    let (alpha, beta) = (node.float("alpha", 1e-4)?, node.float("beta", 0.75)?);
    let (bias, size) = (node.float("bias", 1.0)?, node.count("size", None)?);
    node.map(move |x| {
        let squares = x.square()?.flatten(2.min(x.rank() as isize - 1), -1)?;
        let planes = squares.reshape((x.size(0)?, 1, x.size(1)?, -1))?;
        let window = faltung::Pool::new([size, 1]).stride(1);
        let means =
            planes.avg_pool2d(window.uneven_padding([[(size - 1) / 2, size / 2], [0, 0]]))?;
        x.mul(means.reshape(x.shape())?.mul(alpha)?.add(bias)?.pow(-beta)?)
    })
}

fn lp_norm(node: &mut Node) -> Result<Ids> {
    let (dim, p) = (node.axis("axis", -1)?, node.count("p", Some(2))? as f64);
    node.map(move |x| {
        let norms = x.norm(p, keep(dim))?;
        x.div(norms.masked_fill(&norms.eq(0)?, 1)?)
    })
}

fn mean_variance_norm(node: &mut Node) -> Result<Ids> {
    let axes = node.ints("axes")?.unwrap_or(&[0, 2, 3]);
    let axes = PerDim::from_iter(axes.iter().map(|&axis| axis as isize));
    let eps = node.float("epsilon", 1e-9)?;
    node.map(move |x| {
        let dims = || if axes.is_empty() { keep(..) } else { keep(&*axes) };
        let centred = x.sub(x.mean(dims())?)?;
        centred.div(centred.square()?.mean(dims())?.sqrt()?.add(eps)?)
    })
}
