//! Reductions, scans and selections along axes.

use faltung::{Result, Tensor, keep};
use faltung_core::ensure;
use smallvec::smallvec;

use super::{Node, Table};
use crate::graph::{Ids, Op, Reduction};
use crate::onnx::Element;
use crate::program::axis;

pub(super) const OPERATORS: Table = &[
    ("ArgMax", |node| extreme(node, true)),
    ("ArgMin", |node| extreme(node, false)),
    ("CumProd", |node| cumulate(node, Tensor::cumprod, 1)),
    ("CumSum", |node| cumulate(node, Tensor::cumsum, 0)),
    ("Hardmax", |node| along_axis(node, hardmax)),
    ("LogCumSumExp", |node| {
        node.axis("axis", 0).and_then(|dim| node.map(move |x| x.logcumsumexp(dim)))
    }),
    ("LogSoftmax", |node| along_axis(node, log_softmax)),
    ("ReduceL1", |node| sum_between(node, Some(Tensor::abs), None)),
    ("ReduceL2", |node| sum_between(node, Some(Tensor::square), Some(Tensor::sqrt))),
    ("ReduceLogSum", |node| sum_between(node, None, Some(Tensor::log))),
    ("ReduceLogSumExp", |node| reduce(node, Reduction::LogSumExp)),
    ("ReduceMax", |node| reduce(node, Reduction::Max)),
    ("ReduceMean", |node| reduce(node, Reduction::Mean)),
    ("ReduceMin", |node| reduce(node, Reduction::Min)),
    ("ReduceProd", |node| reduce(node, Reduction::Prod)),
    ("ReduceSum", |node| reduce(node, Reduction::Sum)),
    ("ReduceSumSquare", |node| sum_between(node, Some(Tensor::square), None)),
    ("Softmax", |node| along_axis(node, Tensor::softmax)),
    ("TopK", top_k),
];

type Map = fn(&Tensor) -> Result<Tensor>;
type Along = fn(&Tensor, isize) -> Result<Tensor>;

fn reduce(node: &mut Node, kind: Reduction) -> Result<Ids> {
    node.ints_as_input("axes", 1)?;
    let keep = node.flag("keepdims", true)?;
    let empty_is_all = !node.flag("noop_with_empty_axes", false)?;
    node.wrapping().op(Op::Reduce { kind, keep, empty_is_all }, 2)
}

/// `after(sum(before(x)))`
fn sum_between(node: &mut Node, before: Option<Map>, after: Option<Map>) -> Result<Ids> {
    let element = node.element(0);
    // A sum of integers may overflow where its root does not.
    let inner = if element.is_float() || after.is_none() { element } else { Element::DOUBLE };
    let (before, after) = (before.unwrap_or(|x| Ok(x.clone())), after.unwrap_or(|x| Ok(x.clone())));
    let terms = node.step(inner, &[node.input(0)], move |args| {
        before(&args.tensor(0)?.to_dtype(inner.computed()?)?)
    });
    node.set_input(0, terms);
    let sum = reduce(node.giving(&[inner]), Reduction::Sum)?[0];
    Ok(smallvec![
        node.step(element, &[sum], move |args| after(args.tensor(0)?)?
            .to_dtype(element.computed()?))
    ])
}

fn extreme(node: &mut Node, is_max: bool) -> Result<Ids> {
    let (dim, keeps) = (node.axis("axis", 0)?, node.flag("keepdims", true)?);
    let takes_last = node.flag("select_last_index", false)?;
    let find = move |x: &Tensor| {
        let dim = if keeps { keep(dim) } else { dim.into() };
        if is_max { x.argmax(dim) } else { x.argmin(dim) }
    };
    node.giving(&[Element::INT64]).map(move |x| match takes_last {
        true => find(&x.flip(dim)?)?.neg()?.add(x.size(dim)? as i64 - 1),
        false => find(x),
    })
}

fn cumulate(node: &mut Node, scan: Along, identity: i64) -> Result<Ids> {
    let (is_exclusive, is_reverse) = (node.flag("exclusive", false)?, node.flag("reverse", false)?);
    node.wrapping().call(move |args| {
        let x = args.tensor(0)?;
        let dim = axis(args.int(1)?, x.rank())? as isize;
        let turn = |x: &Tensor| if is_reverse { x.flip(dim) } else { Ok(x.clone()) };
        let mut totals = scan(&turn(x)?, dim)?.to_dtype(x.dtype())?;
        if is_exclusive {
            let first = totals.slice(dim, ..1)?.full_like(identity)?;
            totals = Tensor::cat(&[first, totals.slice(dim, ..-1)?], dim)?;
        }
        turn(&totals)
    })
}

/// Before opset 13, such an operator takes all dimensions from its axis on as one.
fn along_axis(node: &mut Node, compute: Along) -> Result<Ids> {
    let flattens = node.opset < 13;
    let position = node.int("axis", if flattens { 1 } else { -1 })?;
    node.map(move |x| {
        let dim = axis(position, x.rank())? as isize;
        match flattens && dim + 1 < x.rank() as isize {
            true => compute(&x.flatten(dim, -1)?, dim)?.reshape(x.shape()),
            false => compute(x, dim),
        }
    })
}

/// The standard asks for a small relative error even where a result is nearly 0. So the largest
/// term, which is 1, is left out of the sum, and `log1p` puts it back.
pub(super) fn log_softmax(x: &Tensor, dim: isize) -> Result<Tensor> {
    if x.numel() == 0 {
        return Ok(x.clone());
    }
    let (largest, place) = x.max_with_indices(keep(dim))?;
    let shifted = x.sub(largest)?;
    shifted.sub(shifted.exp()?.scatter(dim, &place, &0.into())?.sum(keep(dim))?.log1p()?)
}

fn hardmax(x: &Tensor, dim: isize) -> Result<Tensor> {
    x.zeros_like()?.scatter(dim, &x.argmax(keep(dim))?, &1.into())
}

fn top_k(node: &mut Node) -> Result<Ids> {
    let (dim, fixed) = (node.axis("axis", -1)?, node.optional_int("k")?);
    let is_largest = node.flag("largest", true)?;
    // Any order will do where none is asked for.
    node.ignore(&["sorted"]);
    let element = node.element(0);
    node.giving(&[element, Element::INT64]).call(move |args| {
        let count = fixed.map_or_else(|| args.int(1), Ok)?;
        ensure!(count >= 0, Argument, "k must not be negative, but it is {count}");
        Ok(<[Tensor; 2]>::from(args.tensor(0)?.topk(count as usize, dim, is_largest)?))
    })
}
