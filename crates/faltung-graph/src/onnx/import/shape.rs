//! Operators that read a shape, or rearrange elements in a way that does not depend on them.

use faltung::{PadMode, Result, Tensor, step};
use faltung_core::{PerDim, bail, broadcast_shapes, ensure};

use super::node::required;
use super::{Node, Table};
use crate::graph::{Ids, Op};
use crate::onnx::Element;
use crate::program::{Args, axis};

pub(super) const OPERATORS: Table = &[
    ("CenterCropPad", center_crop_pad),
    ("Concat", concat),
    ("DepthToSpace", depth_to_space),
    ("Expand", |node| node.call(|args| expand(args))),
    ("Flatten", flatten),
    ("Pad", pad),
    ("Reshape", reshape),
    ("Shape", shape),
    ("Size", |node| node.giving(&[Element::INT64]).map(|x| Tensor::new(x.numel() as i64))),
    ("Slice", slice),
    ("SpaceToDepth", space_to_depth),
    ("Split", split),
    ("Squeeze", squeeze),
    ("Tile", |node| node.call(|args| tile(args))),
    ("Transpose", transpose),
    ("Trilu", trilu),
    ("Unsqueeze", unsqueeze),
];

fn shape(node: &mut Node) -> Result<Ids> {
    let (start, end) = (node.int("start", 0)?, node.int("end", i64::MAX)?);
    node.giving(&[Element::INT64]).map(move |x| {
        let rank = x.rank() as i64;
        let [start, end] = [start, end].map(|end| from_end(end, rank).clamp(0, rank) as usize);
        let sizes = x.shape()[start..end.max(start)].iter().map(|&size| size as i64);
        Tensor::new(&*PerDim::from_iter(sizes))
    })
}

/// A position that counts from the end if it is negative.
fn from_end(position: i64, size: i64) -> i64 {
    if position < 0 { position + size } else { position }
}

fn reshape(node: &mut Node) -> Result<Ids> {
    let zero_copies = !node.flag("allowzero", false)?;
    node.op(Op::Reshape { zero_copies }, 2)
}

fn flatten(node: &mut Node) -> Result<Ids> {
    let position = node.int("axis", 1)?;
    node.map(move |x| {
        let rank = x.rank();
        let middle = if position == rank as i64 { rank } else { axis(position, rank)? };
        let (rows, columns) = x.shape().split_at(middle);
        x.reshape([rows, columns].map(|sizes| sizes.iter().product::<usize>()))
    })
}

fn squeeze(node: &mut Node) -> Result<Ids> {
    node.ints_as_input("axes", 1)?;
    node.call(|args| {
        let x = args.tensor(0)?;
        let Some(axes) = args.optional_ints(1)?.filter(|axes| !axes.is_empty()) else {
            return x.squeeze(..);
        };
        let mut dims = PerDim::new();
        for own in axes {
            let (dim, shape) = (axis(own, x.rank())?, x.shape());
            ensure!(shape[dim] == 1, Shape, "axis {own} of the shape {shape:?} is not of size 1");
            dims.push(dim as isize);
        }
        x.squeeze(&*dims)
    })
}

fn unsqueeze(node: &mut Node) -> Result<Ids> {
    node.ints_as_input("axes", 1)?;
    node.call(|args| {
        let (x, axes) = (args.tensor(0)?, args.ints(1)?);
        let dims = axes.iter().map(|&own| axis(own, x.rank() + axes.len()));
        let mut dims = dims.collect::<Result<PerDim<_>>>()?;
        dims.sort_unstable();
        ensure!(dims.is_sorted_by(|a, b| a < b), Argument, "the axes {axes:?} repeat one");
        dims.into_iter().try_fold(x.clone(), |x, dim| x.unsqueeze(dim as isize))
    })
}

fn transpose(node: &mut Node) -> Result<Ids> {
    let order = PerDim::from_iter(node.sizes("perm")?.into_iter().map(|dim| dim as isize));
    node.op(Op::Permute((!order.is_empty()).then_some(order)), 1)
}

fn concat(node: &mut Node) -> Result<Ids> {
    let axis = required("axis", node.optional_int("axis")?)? as isize;
    node.check_same_type(0..node.inputs.len())?;
    node.op(Op::Concat { axis }, usize::MAX)
}

fn expand(args: &Args<'_>) -> Result<Tensor> {
    let x = args.tensor(0)?;
    x.expand(&*broadcast_shapes(x.shape(), &args.sizes(1)?)?)
}

fn tile(args: &Args<'_>) -> Result<Tensor> {
    let (x, counts) = (args.tensor(0)?, args.sizes(1)?);
    let shape = x.shape();
    ensure!(counts.len() == x.rank(), Shape, "the repeats {counts:?} do not fit {shape:?}");
    x.repeat(counts)
}

fn slice(node: &mut Node) -> Result<Ids> {
    node.ints_as_input("starts", 1)?;
    node.ints_as_input("ends", 2)?;
    node.ints_as_input("axes", 3)?;
    node.call(|args| {
        let (starts, ends) = (args.ints(1)?, args.ints(2)?);
        let (axes, steps) = (args.optional_ints(3)?, args.optional_ints(4)?);
        let lists = [Some(&ends), axes.as_ref(), steps.as_ref()];
        let are_alike = lists.into_iter().flatten().all(|list| list.len() == starts.len());
        ensure!(are_alike, Shape, "its starts, ends, axes and steps differ in length");
        (0..starts.len()).try_fold(args.tensor(0)?.clone(), |x, index| {
            let dim = axis(axes.as_ref().map_or(index as i64, |axes| axes[index]), x.rank())?;
            let stride = steps.as_ref().map_or(1, |steps| steps[index]);
            slice_axis(&x, dim, [starts[index], ends[index]], stride)
        })
    })
}

fn slice_axis(x: &Tensor, dim: usize, ends: [i64; 2], stride: i64) -> Result<Tensor> {
    let (size, dim) = (x.shape()[dim] as i64, dim as isize);
    let [start, mut end] = ends.map(|end| from_end(end, size));
    // Exporters write the largest integer for "to the end", and ONNX Runtime takes it so backwards too.
    if stride < 0 && [i32::MAX.into(), i64::MAX].contains(&end) {
        end = -1;
    }
    let distance = usize::try_from(stride.unsigned_abs()).unwrap_or(usize::MAX);
    if stride >= 0 || size == 0 {
        return x.slice(dim, step(start.clamp(0, size)..end.clamp(0, size), distance));
    }
    let mirrored = size - 1 - start.clamp(0, size - 1)..size - 1 - end.clamp(-1, size - 1);
    x.flip(dim)?.slice(dim, step(mirrored, distance))
}

fn split(node: &mut Node) -> Result<Ids> {
    node.ints_as_input("split", 1)?;
    let (dim, parts) = (node.axis("axis", 0)?, node.output_count());
    let declared = node.count("num_outputs", Some(parts))?;
    ensure!(declared == parts, Format, "it has {parts} outputs, but num_outputs is {declared}");
    node.call(move |args| {
        let x = args.tensor(0)?;
        let size = x.size(dim)?;
        let mut sizes = if args.has(1) { args.sizes(1)? } else { Vec::new() };
        if sizes.is_empty() {
            let most = size.div_ceil(parts);
            sizes.extend((0..parts).map(|part| size.saturating_sub(part * most).min(most)));
        }
        ensure!(sizes.len() == parts, Shape, "the sizes {sizes:?} are not for {parts} outputs");
        x.split_sizes(sizes, dim)
    })
}

fn pad(node: &mut Node) -> Result<Ids> {
    let modes = [
        ("constant", PadMode::Constant(0.0)),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Replicate),
        ("wrap", PadMode::Circular),
    ];
    let mode = node.choice("mode", &modes)?;
    node.ints_as_input("pads", 1)?;
    node.float_as_input("value", 2)?;
    node.op(Op::Pad(mode), 4)
}

fn center_crop_pad(node: &mut Node) -> Result<Ids> {
    node.ints_as_input("axes", 2)?;
    node.call(|args| {
        let (x, sizes) = (args.tensor(0)?, args.sizes(1)?);
        let axes = args.optional_ints(2)?.unwrap_or_else(|| (0..x.rank() as i64).collect());
        ensure!(axes.len() == sizes.len(), Shape, "the sizes {sizes:?} are not for {axes:?}");
        let mut last_first = vec![0; 2 * x.rank()];
        for (&own, &size) in axes.iter().zip(&sizes) {
            let dim = axis(own, x.rank())?;
            let change = size as i64 - x.shape()[dim] as i64;
            last_first[2 * (x.rank() - 1 - dim)..][..2]
                .copy_from_slice(&[change / 2, change - change / 2]);
        }
        x.pad(last_first)
    })
}

fn trilu(node: &mut Node) -> Result<Ids> {
    let part = if node.flag("upper", true)? { Tensor::triu } else { Tensor::tril };
    node.call(move |args| part(args.tensor(0)?, args.optional_int(1)?.unwrap_or(0)))
}

/// The size of a block, and whether a channel's block is in one piece among the channels.
fn blocks(node: &mut Node) -> Result<(usize, bool)> {
    Ok((node.count("blocksize", None)?, node.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

pub(super) fn image_sizes(x: &Tensor) -> Result<[usize; 4]> {
    match x.shape().try_into() {
        Ok(sizes) => Ok(sizes),
        Err(_) => bail!(Shape, "it needs 4 dimensions, but got the shape {:?}", x.shape()),
    }
}

fn depth_to_space(node: &mut Node) -> Result<Ids> {
    let (block, is_pixel_shuffle) = blocks(node)?;
    node.map(move |x| {
        if is_pixel_shuffle {
            return x.pixel_shuffle(block);
        }
        let [batch, depth, height, width] = image_sizes(x)?;
        let split = x.reshape([batch, block, block, depth / block / block, height, width])?;
        split.permute([0, 3, 4, 1, 5, 2])?.flatten(4, 5)?.flatten(2, 3)
    })
}

fn space_to_depth(node: &mut Node) -> Result<Ids> {
    let (block, is_pixel_unshuffle) = blocks(node)?;
    node.map(move |x| {
        let [batch, depth, height, width] = image_sizes(x)?;
        let split = x.reshape([batch, depth, height / block, block, width / block, block])?;
        let order = if is_pixel_unshuffle { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
        split.permute(order)?.flatten(1, 3)
    })
}
