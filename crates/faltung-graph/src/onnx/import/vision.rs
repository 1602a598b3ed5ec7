//! Sampling at computed positions, and the operators of detectors.

use faltung::{GridPadding, GridSample, Interpolation, Result, RoiAlign, Tensor};
use faltung_core::{bail, ensure};

use super::layers::window;
use super::{Node, Table};
use crate::graph::Ids;
use crate::onnx::Element;

pub(super) const OPERATORS: Table = &[
    ("AffineGrid", affine_grid),
    ("DeformConv", deform_conv),
    ("GridSample", grid_sample),
    ("NonMaxSuppression", non_max_suppression),
    ("RoiAlign", roi_align),
];

fn affine_grid(node: &mut Node) -> Result<Ids> {
    let aligns_corners = node.flag("align_corners", false)?;
    node.call(move |args| args.tensor(0)?.affine_grid(args.sizes(1)?, aligns_corners))
}

fn grid_sample(node: &mut Node) -> Result<Ids> {
    let modes = [
        ("linear", Interpolation::Linear),
        ("bilinear", Interpolation::Linear),
        ("nearest", Interpolation::Nearest),
        ("cubic", Interpolation::Cubic),
        ("bicubic", Interpolation::Cubic),
    ];
    let paddings = [
        ("zeros", GridPadding::Zeros),
        ("border", GridPadding::Border),
        ("reflection", GridPadding::Reflection),
    ];
    let options = GridSample::new()
        .mode(node.choice("mode", &modes)?)
        .padding_mode(node.choice("padding_mode", &paddings)?)
        .align_corners(node.flag("align_corners", false)?);
    node.call(move |args| {
        let x = args.tensor(0)?;
        x.grid_sample(&args.tensor(1)?.to_dtype(x.dtype())?, options)
    })
}

fn deform_conv(node: &mut Node) -> Result<Ids> {
    // These only repeat sizes of the weight and of the offsets.
    node.ignore(&["kernel_shape", "offset_group"]);
    let (window, groups) = (window(node)?, node.count("group", Some(1))?);
    node.call(move |args| {
        let (x, weight) = (args.tensor(0)?, args.tensor(1)?);
        ensure!([x, weight].map(Tensor::rank) == [4; 2], Unsupported, "faltung has it in 2D only");
        let options = window.conv(&x.shape()[2..], &weight.shape()[2..])?.groups(groups);
        x.deform_conv2d(args.tensor(2)?, weight, args.optional(3)?, args.optional(4)?, options)
    })
}

fn roi_align(node: &mut Node) -> Result<Ids> {
    let size = [node.count("output_height", Some(1))?, node.count("output_width", Some(1))?];
    let mut transforms = [("half_pixel", true), ("output_half_pixel", false)];
    transforms.rotate_left(usize::from(node.opset < 16));
    let options = RoiAlign::new(size)
        .spatial_scale(node.float("spatial_scale", 1.0)?)
        .sampling_ratio(node.optional_size("sampling_ratio")?.unwrap_or(0))
        .aligned(node.choice("coordinate_transformation_mode", &transforms)?)
        .onnx_max(node.choice("mode", &[("avg", false), ("max", true)])?);
    node.call(move |args| {
        let x = args.tensor(0)?;
        let samples = args.tensor(2)?.to_dtype(x.dtype())?.unsqueeze(1)?;
        x.roi_align(&Tensor::cat(&[&samples, args.tensor(1)?], 1)?, options.clone())
    })
}

fn non_max_suppression(node: &mut Node) -> Result<Ids> {
    let is_centred = node.flag("center_point_box", false)?;
    node.giving(&[Element::INT64]).call(move |args| {
        let (boxes, scores) = (args.tensor(0)?, args.tensor(1)?);
        let (&[batch, count, 4], &[samples, classes, scored]) = (boxes.shape(), scores.shape())
        else {
            bail!(
                Shape,
                "the boxes {:?} or the scores {:?} are amiss",
                boxes.shape(),
                scores.shape()
            );
        };
        let fits = [batch, count] == [samples, scored];
        ensure!(fits, Shape, "{batch} x {count} boxes have {samples} x {scored} scores");
        let limit = args.optional_int(2)?.unwrap_or(0).clamp(0, count as i64) as usize;
        let overlap = if args.has(3) { args.float(3)? } else { 0.0 };
        let threshold = args.has(4).then(|| args.float(4)).transpose()?;

        let (first, second) = (boxes.slice(2, ..2)?, boxes.slice(2, 2..)?);
        let corners = match is_centred {
            true => [first.sub(second.div(2)?)?, first.add(second.div(2)?)?],
            false => [first.minimum(&second)?, first.maximum(&second)?],
        };
        let (boxes, mut selected) = (Tensor::cat(&corners, 2)?, Vec::new());
        for (sample, class) in (0..batch * classes).map(|index| (index / classes, index % classes))
        {
            let scores = scores.select(0, sample)?.select(0, class)?;
            let passes =
                threshold.map_or(scores.ge(f64::NEG_INFINITY), |least| scores.gt(least))?;
            let candidates = &passes.nonzero()?.flatten(0, 1)?;
            let own = boxes.select(0, sample)?.index_select(0, candidates)?;
            let kept = own.nms_at_most(&scores.index_select(0, candidates)?, overlap, limit)?;
            for index in candidates.index_select(0, &kept)?.to_vec::<i64>()? {
                selected.extend([sample as i64, class as i64, index]);
            }
        }
        Tensor::from_slice(&selected, [selected.len() / 3, 3])
    })
}
