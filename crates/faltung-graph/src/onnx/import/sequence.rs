//! Sequences of tensors, and optional values.

use std::sync::Arc;

use faltung::{Result, Tensor};
use faltung_core::ensure;
use smallvec::smallvec;

use super::node::{Kind, required};
use super::{Node, Table};
use crate::graph::{ABSENT, Ids};
use crate::onnx::Element;
use crate::program::{Args, Value};

pub(super) const OPERATORS: Table = &[
    ("ConcatFromSequence", concat),
    ("Optional", optional),
    ("OptionalGetElement", |node| node.call(unwrap)),
    ("OptionalHasElement", |node| {
        node.giving(&[Element::BOOL]).call(|args| Tensor::new(args.has(0)))
    }),
    ("SequenceAt", |node| node.call(at)),
    ("SequenceConstruct", |node| node.call(construct)),
    ("SequenceEmpty", empty),
    ("SequenceErase", |node| node.call(erase)),
    ("SequenceInsert", |node| node.call(insert)),
    ("SequenceLength", |node| node.giving(&[Element::INT64]).call(length)),
    ("SplitToSequence", split),
];

/// The index for a position in a sequence of `len` tensors, which may be up to `last`.
fn index(position: i64, len: usize, last: i64) -> Result<usize> {
    let fits = (-(len as i64)..=last).contains(&position);
    ensure!(fits, Index, "the position {position} is outside a sequence of {len} tensors");
    Ok(if position < 0 { position + len as i64 } else { position } as usize)
}

fn empty(node: &mut Node) -> Result<Ids> {
    let element = node.type_attribute("dtype", Element::FLOAT)?;
    node.giving(&[element]).call(|_| Ok(Value::sequence_of(Vec::new())))
}

fn construct(args: &mut Args<'_>) -> Result<Value> {
    Ok(Value::sequence_of(args.tensors()?.into_iter().cloned().collect()))
}

fn length(args: &mut Args<'_>) -> Result<Tensor> {
    Tensor::new(args.take_sequence(0)?.len() as i64)
}

fn at(args: &mut Args<'_>) -> Result<Tensor> {
    let items = args.take_sequence(0)?;
    Ok(items[index(args.int(1)?, items.len(), items.len() as i64 - 1)?].clone())
}

fn insert(args: &mut Args<'_>) -> Result<Value> {
    let mut items = args.take_sequence(0)?;
    let len = items.len();
    let place = index(args.optional_int(2)?.unwrap_or(len as i64), len, len as i64)?;
    Arc::make_mut(&mut items).insert(place, args.take(1)?);
    Ok(Value::Sequence(items))
}

fn erase(args: &mut Args<'_>) -> Result<Value> {
    let mut items = args.take_sequence(0)?;
    let place = index(args.optional_int(1)?.unwrap_or(-1), items.len(), items.len() as i64 - 1)?;
    Arc::make_mut(&mut items).remove(place);
    Ok(Value::Sequence(items))
}

fn concat(node: &mut Node) -> Result<Ids> {
    let dim = required("axis", node.optional_int("axis")?)? as isize;
    let join = if node.flag("new_axis", false)? { Tensor::stack } else { Tensor::cat };
    node.call(move |args| join(&args.take_sequence(0)?, dim))
}

fn split(node: &mut Node) -> Result<Ids> {
    let (dim, keeps) = (node.axis("axis", 0)?, node.flag("keepdims", true)?);
    node.call(move |args| {
        let x = args.tensor(0)?;
        let parts = match args.optional(1)?.map(Tensor::rank) {
            None if keeps => x.split(1, dim),
            None => x.unbind(dim),
            Some(0) => x.split(args.sizes(1)?[0], dim),
            Some(_) => x.split_sizes(args.sizes(1)?, dim),
        };
        parts.map(Value::sequence_of)
    })
}

fn optional(node: &mut Node) -> Result<Ids> {
    let declared = node.attribute("type", Kind::Type)?.and_then(|own| own.tp.as_deref());
    if node.input(0) != ABSENT {
        return Ok(smallvec![node.input(0)]);
    }
    let mut declared = required("type", declared)?;
    while let Some(inner) = declared.sequence.as_ref().and_then(|own| own.elem_type.as_ref()) {
        declared = inner;
    }
    let element = Element(declared.tensor.as_ref().map_or(0, |own| own.elem_type));
    node.giving(&[element]).call(|_| Ok(Value::Absent))
}

fn unwrap(args: &mut Args<'_>) -> Result<Value> {
    ensure!(args.has(0), Argument, "the optional value is empty");
    Ok(args.take_value(0))
}
