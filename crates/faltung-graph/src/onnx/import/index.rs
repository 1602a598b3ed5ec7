//! Gathers, scatters and other operators whose addresses are data.

use std::cmp::Ordering;

use faltung::internal::headroom::zeroed_vec;
use faltung::{Combine, DType, Result, Tensor};
use faltung_core::{PerDim, bail, ensure};

use super::{Node, Table};
use crate::graph::Ids;
use crate::onnx::Element;
use crate::program::{Args, axis};

pub(super) const OPERATORS: Table = &[
    ("Compress", compress),
    ("Gather", gather),
    ("GatherElements", gather_elements),
    ("GatherND", gather_nd),
    ("NonZero", |node| node.giving(&[Element::INT64]).map(|x| x.nonzero()?.transpose(0, 1))),
    ("ReverseSequence", reverse_sequence),
    ("Scatter", scatter_elements),
    ("ScatterElements", scatter_elements),
    ("ScatterND", scatter_nd),
    ("TensorScatter", tensor_scatter),
    ("Unique", unique),
];

/// Adds `size` to the negative indices.
fn from_start(indices: &Tensor, size: impl Into<Tensor>) -> Result<Tensor> {
    indices.add(size)?.where_or(&indices.lt(0)?, indices)
}

/// `0..len` along the first of `rank` dimensions, on the device of `like`.
fn positions(len: usize, rank: usize, like: &Tensor) -> Result<Tensor> {
    let shape = PerDim::from_iter((0..rank).map(|dim| if dim == 0 { len } else { 1 }));
    Tensor::arange(0, len as i64, 1)?.reshape(&*shape)?.to_device(like.device())
}

fn gather(node: &mut Node) -> Result<Ids> {
    let position = node.int("axis", 0)?;
    node.call(move |args| {
        let x = args.tensor(0)?;
        let dim = axis(position, x.rank())?;
        if args.value(1).tensor()?.rank() == 0 {
            return x.select(dim as isize, args.int(1)?);
        }
        let indices = args.tensor(1)?;
        let flat = from_start(&indices.flatten(0, -1)?, x.shape()[dim] as i64)?;
        let shape = [&x.shape()[..dim], indices.shape(), &x.shape()[dim + 1..]].concat();
        x.index_select(dim as isize, &flat)?.reshape(shape)
    })
}

fn gather_elements(node: &mut Node) -> Result<Ids> {
    let dim = node.axis("axis", 0)?;
    node.call(move |args| {
        let x = args.tensor(0)?;
        x.gather(dim, &from_start(args.tensor(1)?, x.size(dim)? as i64)?)
    })
}

/// Of the inputs `x, indices`, it sees `x` as rows, one for each place in its first `batch_dims + indices.size(-1)` dimensions.
/// Gives those rows, and the row that each tuple of `indices` names.
fn rows(args: &Args<'_>, batch_dims: usize) -> Result<(Tensor, Tensor)> {
    let (x, indices) = (args.tensor(0)?, args.value(1).tensor()?);
    let (shape, own) = (x.shape(), indices.shape());
    let depth = batch_dims + own.last().unwrap_or(&0);
    let fits = batch_dims < own.len() && depth <= x.rank();
    ensure!(
        fits && shape[..batch_dims] == own[..batch_dims],
        Shape,
        "indices {own:?} with {batch_dims} batch dimensions do not fit the shape {shape:?}"
    );
    let product = |sizes: &[usize]| sizes.iter().product::<usize>();
    let (batch, tuples) = (product(&own[..batch_dims]), product(&own[batch_dims..own.len() - 1]));
    let (sizes, places) = (&shape[batch_dims..depth], args.ints(1)?);
    let mut rows = zeroed_vec::<i64>(batch * tuples)?;
    for (number, row) in rows.iter_mut().enumerate() {
        *row = (number / tuples) as i64;
        for (&index, &size) in places[number * sizes.len()..].iter().zip(sizes) {
            let size = size as i64;
            ensure!(
                (-size..size).contains(&index),
                Index,
                "the index {index} is out of range for {shape:?}"
            );
            *row = *row * size + if index < 0 { index + size } else { index };
        }
    }
    let table = x.reshape([product(&shape[..depth]), product(&shape[depth..])])?;
    Ok((table, Tensor::new(rows)?.to_device(x.device())?))
}

fn gather_nd(node: &mut Node) -> Result<Ids> {
    let batch_dims = node.optional_size("batch_dims")?.unwrap_or(0);
    node.call(move |args| {
        let (x, indices) = (args.tensor(0)?, args.tensor(1)?);
        let (table, chosen) = rows(args, batch_dims)?;
        let (depth, outer) = indices.shape().split_last().expect("`rows` has checked the rank");
        table.index_select(0, &chosen)?.reshape([outer, &x.shape()[batch_dims + depth..]].concat())
    })
}

fn reduction(node: &mut Node) -> Result<Option<Combine>> {
    let reductions = [
        ("none", None),
        ("add", Some(Combine::Sum)),
        ("mul", Some(Combine::Prod)),
        ("max", Some(Combine::Max)),
        ("min", Some(Combine::Min)),
        ("mean", Some(Combine::Mean)),
    ];
    node.check_same_type([0, 2])?;
    node.wrapping().choice("reduction", &reductions)
}

fn scatter(
    x: &Tensor,
    dim: isize,
    [index, source]: [&Tensor; 2],
    combine: Option<Combine>,
) -> Result<Tensor> {
    match combine {
        Some(combine) => x.scatter_reduce(dim, index, source, combine, true),
        None => x.scatter(dim, index, source),
    }
}

fn scatter_elements(node: &mut Node) -> Result<Ids> {
    let (dim, combine) = (node.axis("axis", 0)?, reduction(node)?);
    node.call(move |args| {
        let x = args.tensor(0)?;
        let indices = from_start(args.tensor(1)?, x.size(dim)? as i64)?;
        scatter(x, dim, [&indices, args.tensor(2)?], combine)
    })
}

fn scatter_nd(node: &mut Node) -> Result<Ids> {
    let combine = reduction(node)?;
    node.call(move |args| {
        let x = args.tensor(0)?;
        let (table, chosen) = rows(args, 0)?;
        let updates = args.tensor(2)?.reshape([chosen.numel(), table.shape()[1]])?;
        let indices = chosen.unsqueeze(1)?.expand(updates.shape())?;
        scatter(&table, 0, [&indices, &updates], combine)?.reshape(x.shape())
    })
}

fn tensor_scatter(node: &mut Node) -> Result<Ids> {
    let position = node.int("axis", -2)?;
    let is_circular = node.choice("mode", &[("linear", false), ("circular", true)])?;
    node.call(move |args| {
        let (cache, update) = (args.tensor(0)?, args.tensor(1)?);
        let (rank, dim) = (update.rank(), axis(position, update.rank())?);
        let mut places = positions(update.shape()[dim], rank - dim, cache)?;
        if let Some(starts) = args.optional(2)? {
            let shape = Vec::from_iter((0..rank).map(|dim| if dim == 0 { -1 } else { 1 }));
            places = places.add(starts.reshape(shape)?)?;
        }
        if is_circular {
            places = places.remainder(cache.size(dim as isize)? as i64)?;
        }
        cache.scatter(dim as isize, &places.expand(update.shape())?, update)
    })
}

fn compress(node: &mut Node) -> Result<Ids> {
    let position = node.optional_int("axis")?;
    node.call(move |args| {
        let (x, kept) = (args.tensor(0)?, args.tensor(1)?.nonzero()?.flatten(0, -1)?);
        match position {
            Some(position) => x.index_select(axis(position, x.rank())? as isize, &kept),
            None => x.flatten(0, -1)?.index_select(0, &kept),
        }
    })
}

fn reverse_sequence(node: &mut Node) -> Result<Ids> {
    let (batch, time) = (node.axis("batch_axis", 1)?, node.axis("time_axis", 0)?);
    ensure!(matches!((batch, time), (0, 1) | (1, 0)), Format, "its axes must be 0 and 1");
    node.call(move |args| {
        let x = args.tensor(0)?.transpose(0, time)?;
        let shape = Vec::from_iter((1..x.rank()).map(|dim| if dim == 1 { -1 } else { 1 }));
        let (steps, lengths) =
            (positions(x.size(0)?, x.rank(), &x)?, args.tensor(1)?.reshape(shape)?);
        let sources = lengths.sub(&steps)?.sub(1)?.where_or(&steps.lt(&lengths)?, steps)?;
        x.gather(0, &sources.expand(x.shape())?)?.transpose(0, time)
    })
}

fn unique(node: &mut Node) -> Result<Ids> {
    let (position, is_sorted) = (node.optional_int("axis")?, node.flag("sorted", true)?);
    let element = node.element(0);
    node.giving(&[element, Element::INT64]).map(move |x| {
        let (x, dim) = match position {
            Some(position) => (x.clone(), axis(position, x.rank())? as isize),
            None => (x.flatten(0, -1)?, 0),
        };
        let mut groups = equal_slices(&x, dim)?;
        if !is_sorted {
            groups.sort_by_key(|group| group[0]);
        }
        let mut inverse = vec![0; x.size(dim)?];
        for (index, group) in (0i64..).zip(&groups) {
            group.iter().for_each(|&member| inverse[member] = index);
        }
        let list = |of: fn(&Vec<usize>) -> usize| {
            Tensor::new(Vec::from_iter(groups.iter().map(|group| of(group) as i64)))
        };
        let firsts = list(|group| group[0])?;
        let values = x.index_select(dim, &firsts.to_device(x.device())?)?;
        Ok([values, firsts, Tensor::new(inverse)?, list(Vec::len)?])
    })
}

/// The positions along `dim` in groups of equal slices, which are in lexicographic order.
fn equal_slices(x: &Tensor, dim: isize) -> Result<Vec<Vec<usize>>> {
    fn group<T>(values: &[T], count: usize, order: fn(&T, &T) -> Ordering) -> Vec<Vec<usize>> {
        let width = values.len().checked_div(count).unwrap_or(0);
        let compare = |a: &usize, b: &usize| {
            let pairs = values[a * width..][..width].iter().zip(&values[b * width..]);
            pairs.fold(Ordering::Equal, |found, (a, b)| found.then_with(|| order(a, b)))
        };
        let mut all = Vec::from_iter(0..count);
        all.sort_by(compare);
        all.chunk_by(|a, b| compare(a, b).is_eq()).map(Vec::from).collect()
    }
    let count = x.size(dim)?;
    if x.numel() == 0 && count > 0 {
        bail!(Shape, "the slices of the shape {:?} are empty", x.shape());
    }
    let slices = x.unsqueeze(0)?.transpose(0, dim + 1)?;
    Ok(match x.dtype().is_float() {
        // Adding zero makes -0 equal to 0.
        true => group(&slices.to_dtype(DType::F64)?.add(0.0)?.to_vec()?, count, f64::total_cmp),
        false => group(&slices.to_dtype(DType::I64)?.to_vec()?, count, i64::cmp),
    })
}
