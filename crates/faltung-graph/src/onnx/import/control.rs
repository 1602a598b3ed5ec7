//! Branches and loops. `Scan` and `SequenceMap` become loops.

use faltung::{Create, Result, Tensor};
use faltung_core::{bail, ensure};
use smallvec::smallvec;

use super::{Node, Table};
use crate::Dim;
use crate::graph::{ABSENT, Id, Ids, Op};
use crate::onnx::Element;
use crate::onnx::file::port;
use crate::onnx::proto::{GraphProto, ValueInfo};
use crate::program::{Value, axis};

pub(super) const OPERATORS: Table =
    &[("If", branch), ("Loop", repeat), ("Scan", scan), ("SequenceMap", sequence_map)];

fn branch(node: &mut Node) -> Result<Ids> {
    let mut lower = |name| {
        let graph = node.graph(name)?;
        node.block(&[], |node, _| node.inline(graph, &[]))
    };
    let branches = [lower("then_branch")?, lower("else_branch")?];
    let [first, second] = branches.each_ref().map(|block| node.elements(&block.outputs));
    ensure!(first == second, Format, "its branches differ in their outputs or the types of those");
    Ok(node.push(Op::If(Box::new(branches)), &[node.input(0)], &first))
}

/// Adds a loop on `count, condition, state..`. `body` maps `iteration, condition, state..` to
/// `condition, state.., item..`. Gives the last state, and a sequence for each item.
fn emit_loop<'i, 'a>(
    node: &mut Node<'i, 'a>,
    inputs: &[Id],
    body: impl FnOnce(&mut Node<'i, 'a>, &[Id]) -> Result<Ids>,
) -> Result<Ids> {
    let state = node.elements(&inputs[2..]);
    let block = node.block(&[&[Element::INT64, Element::BOOL], &*state].concat(), body)?;
    let results = node.elements(&block.outputs);
    let is_kept = results.get(1..).is_some_and(|results| results.starts_with(&state));
    ensure!(is_kept, Format, "its body does not give back the values that it carries");
    Ok(node.push(Op::Loop(Box::new(block)), inputs, &results[1..]))
}

/// Stacks a sequence of the items that `declared` describes, along a new axis.
fn stack(node: &mut Node, items: Id, declared: &ValueInfo, position: i64, is_reverse: bool) -> Id {
    let (element, declared) = (node.importer.element(items), port(declared));
    node.step(element, &[items], move |args| {
        let items = args.take_sequence(0)?;
        if let Some(first) = items.first() {
            let dim = axis(position, first.rank() + 1)? as isize;
            let stacked = Tensor::stack(&items, dim)?;
            return if is_reverse { stacked.flip(dim) } else { Ok(stacked) };
        }
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 0 };
        let mut shape = Vec::from_iter(declared.shape().unwrap_or_default().iter().map(size));
        shape.insert(axis(position, shape.len() + 1)?, 0);
        Tensor::zeros_with(shape, Create::new().dtype(element.computed()?))
    })
}

fn repeat(node: &mut Node) -> Result<Ids> {
    let body = node.graph("body")?;
    node.set_input(1, node.input(1));
    let inputs = node.inputs.clone();
    let mut results = emit_loop(node, &inputs, |node, inputs| {
        let mut inputs = Ids::from_slice(inputs);
        // A body may declare its iteration and its condition as vectors of one element.
        for (id, declared) in inputs.iter_mut().zip(&body.input).take(2) {
            if port(declared).shape().is_some_and(|dims| dims.len() == 1) {
                *id = node
                    .step(node.importer.element(*id), &[*id], |args| args.tensor(0)?.unsqueeze(0));
            }
        }
        node.inline(body, &inputs)
    })?;
    for (result, declared) in results.iter_mut().zip(&body.output[1..]).skip(inputs.len() - 2) {
        *result = stack(node, *result, declared, 0, false);
    }
    Ok(results)
}

/// A loop that runs `body` `count` times, on its state and on what `items` gives for an iteration.
fn emit_for<'a>(
    node: &mut Node<'_, 'a>,
    count: Id,
    state: &[Id],
    body: &'a GraphProto,
    items: impl FnOnce(&mut Node<'_, 'a>, Id) -> Ids,
) -> Result<Ids> {
    emit_loop(node, &[&[count, ABSENT], state].concat(), |node, inputs| {
        let items = items(node, inputs[0]);
        let mut results = node.inline(body, &[&inputs[2..], &items].concat())?;
        results.insert(0, inputs[1]);
        Ok(results)
    })
}

fn scan(node: &mut Node) -> Result<Ids> {
    ensure!(node.opset >= 9, Unsupported, "faltung reads Scan from opset 9 on");
    let (body, scanned) = (node.graph("body")?, node.count("num_scan_inputs", None)?);
    let inputs = node.inputs.clone();
    let Some((state, sources)) = inputs.split_at_checked(inputs.len().wrapping_sub(scanned)) else {
        bail!(Format, "it has fewer inputs than the {scanned} that it scans");
    };
    let mut list = |name| {
        let values = node.ints(name)?.unwrap_or_default();
        Ok::<_, faltung::Error>(move |index: usize| values.get(index).copied().unwrap_or(0))
    };
    let (input_axis, input_direction) = (list("scan_input_axes")?, list("scan_input_directions")?);
    let (output_axis, output_direction) =
        (list("scan_output_axes")?, list("scan_output_directions")?);

    let axes = Vec::from_iter((0..scanned).map(|index| input_axis(index) as isize));
    let count = node.step(Element::INT64, sources, move |args| {
        let lengths = axes.iter().enumerate().map(|(index, &dim)| args.tensor(index)?.size(dim));
        let lengths = lengths.collect::<Result<Vec<_>>>()?;
        let are_equal = lengths.iter().all(|&length| length == lengths[0]);
        ensure!(are_equal, Shape, "the inputs that it scans have the lengths {lengths:?}");
        Tensor::new(lengths[0] as i64)
    });
    let mut results = emit_for(node, count, state, body, |node, iteration| {
        let item = |(index, &source): (usize, &Id)| {
            let (dim, is_reverse) = (input_axis(index) as isize, input_direction(index) != 0);
            node.step(node.importer.element(source), &[source, iteration], move |args| {
                let step = args.int(1)?;
                args.tensor(0)?.select(dim, if is_reverse { -1 - step } else { step })
            })
        };
        sources.iter().enumerate().map(item).collect()
    })?;
    let items = results.iter_mut().zip(&body.output).skip(state.len());
    for (index, (result, declared)) in items.enumerate() {
        *result = stack(node, *result, declared, output_axis(index), output_direction(index) != 0);
    }
    Ok(results)
}

fn sequence_map(node: &mut Node) -> Result<Ids> {
    let (body, inputs) = (node.graph("body")?, node.inputs.clone());
    let count = node.step(Element::INT64, &[node.input(0)], |args| {
        Tensor::new(args.take_sequence(0)?.len() as i64)
    });
    emit_for(node, count, &[], body, |node, iteration| {
        let mut items = smallvec![];
        for &source in &inputs {
            items.push(node.step(node.importer.element(source), &[source, iteration], |args| {
                let Value::Sequence(items) = args.value(0) else { return args.take(0) };
                match items.get(args.int(1)? as usize) {
                    Some(item) => Ok(item.clone()),
                    None => bail!(Shape, "its sequences differ in length"),
                }
            }));
        }
        items
    })
}
