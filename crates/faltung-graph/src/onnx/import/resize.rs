//! `Resize` and `Upsample`. Each axis is resampled on its own, by a sparse matrix.
//!
//! Sizes and positions are computed in `f32`, as ONNX Runtime does. In `f64`, a size or a nearest
//! pixel would now and then differ from its by one.

use faltung::internal::headroom::check_room;
use faltung::internal::resample;
use faltung::{DType, Result, Tensor};
use faltung_core::{SparseRows, ensure};

use super::{Node, Table};
use crate::graph::{ABSENT, Ids};
use crate::onnx::Element;
use crate::program::{Args, axis};

pub(super) const OPERATORS: Table = &[("Resize", resize), ("Upsample", upsample)];

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// How a position in the output maps to one in the input.
#[derive(Clone, Copy, PartialEq)]
enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    HalfPixelForNearest,
    CropAndResize,
}

/// Picks the nearest pixel for a position, given the scale.
type Rounding = fn(f64, f32) -> f64;
/// A position that is this near to the middle between two pixels counts as a tie.
const TIE: f64 = 1e-6;
/// Chooses one scale for all axes from two.
type Policy = fn(f32, f32) -> f32;

struct Resize {
    filter: Filter,
    transform: Transform,
    rounding: Rounding,
    policy: Option<Policy>,
    axes: Option<Vec<i64>>,
    cubic_a: f64,
    antialias: bool,
    excludes_outside: bool,
    extrapolation: f64,
}

/// One axis of one call.
#[derive(Clone, Copy)]
struct Axis {
    dim: usize,
    input: usize,
    output: usize,
    scale: f32,
    /// The part of the input to take, as fractions of it.
    region: [f32; 2],
}

const FILTERS: [(&str, Filter); 4] = [
    ("nearest", Filter::Nearest),
    ("linear", Filter::Linear),
    ("bilinear", Filter::Linear),
    ("cubic", Filter::Cubic),
];

fn upsample(node: &mut Node) -> Result<Ids> {
    let scales = match node.floats("scales")? {
        Some(scales) => node.importer.constant(Tensor::new(scales)?, Element::FLOAT),
        None => node.input(1),
    };
    node.set_input(1, ABSENT);
    node.set_input(2, scales);
    let resize = Resize {
        filter: node.choice("mode", &FILTERS[..3])?,
        transform: Transform::Asymmetric,
        rounding: |position, scale| if scale < 1.0 { position.ceil() } else { position.floor() },
        policy: None,
        axes: None,
        cubic_a: 0.0,
        antialias: false,
        excludes_outside: false,
        extrapolation: 0.0,
    };
    node.call(move |args| resize.run(args))
}

fn resize(node: &mut Node) -> Result<Ids> {
    if node.opset < 11 {
        return upsample(node);
    }
    let transforms = [
        ("half_pixel", Transform::HalfPixel),
        ("half_pixel_symmetric", Transform::HalfPixelSymmetric),
        ("pytorch_half_pixel", Transform::PytorchHalfPixel),
        ("align_corners", Transform::AlignCorners),
        ("asymmetric", Transform::Asymmetric),
        ("tf_half_pixel_for_nn", Transform::HalfPixelForNearest),
        ("tf_crop_and_resize", Transform::CropAndResize),
    ];
    let roundings: [(_, Rounding); 4] = [
        ("round_prefer_floor", |position, _| (position - 0.5 - TIE).ceil()),
        ("round_prefer_ceil", |position, _| (position + 0.5 + TIE).floor()),
        ("floor", |position, _| position.floor()),
        ("ceil", |position, _| position.ceil()),
    ];
    let policies: [(_, Option<Policy>); 3] =
        [("stretch", None), ("not_larger", Some(f32::min)), ("not_smaller", Some(f32::max))];
    let resize = Resize {
        filter: node.choice("mode", &FILTERS)?,
        transform: node.choice("coordinate_transformation_mode", &transforms)?,
        rounding: node.choice("nearest_mode", &roundings)?,
        policy: node.choice("keep_aspect_ratio_policy", &policies)?,
        axes: node.ints("axes")?.map(Vec::from),
        cubic_a: node.float("cubic_coeff_a", -0.75)?,
        antialias: node.flag("antialias", false)?,
        excludes_outside: node.flag("exclude_outside", false)?,
        extrapolation: node.float("extrapolation_value", 0.0)?,
    };
    node.call(move |args| resize.run(args))
}

impl Resize {
    fn run(&self, args: &Args<'_>) -> Result<Tensor> {
        let x = args.tensor(0)?;
        let mut axes = self.axes(args, x.shape())?;
        let crops = self.transform == Transform::CropAndResize;
        axes.retain(|axis| {
            axis.scale != 1.0 || axis.input != axis.output || axis.region != [0.0, 1.0]
        });
        // The axes that shrink most come first, so that the others have less to do.
        axes.sort_by(|a, b| a.scale.total_cmp(&b.scale).then(b.dim.cmp(&a.dim)));
        let is_float = x.dtype().is_float();
        let mut result = match is_float || self.filter == Filter::Nearest {
            true => x.clone(),
            false => x.to_dtype(DType::F64)?,
        };
        for axis in &axes {
            result = self.resample(&result, axis)?;
        }
        for axis in axes.iter().filter(|_| crops) {
            let last = (axis.input - 1) as f32;
            let is_outside =
                (0..axis.output).map(|own| !(0.0..=last).contains(&self.source(axis, own)));
            let shape = Vec::from_iter(
                (axis.dim..x.rank()).map(|dim| if dim == axis.dim { -1 } else { 1 }),
            );
            let mask = Tensor::new(Vec::from_iter(is_outside))?.reshape(shape)?;
            result = result.masked_fill(&mask.to_device(x.device())?, self.extrapolation)?;
        }
        match result.dtype() == x.dtype() {
            true => Ok(result),
            false if x.dtype() == DType::U8 => result.round()?.clamp(0, 255)?.to_dtype(DType::U8),
            false => result.round()?.to_dtype(x.dtype()),
        }
    }

    fn axes(&self, args: &Args<'_>, shape: &[usize]) -> Result<Vec<Axis>> {
        let list = |input| if args.has(input) { args.floats(input) } else { Ok(Vec::new()) };
        let all = || (0..shape.len() as i64).collect();
        let dims =
            self.axes.clone().unwrap_or_else(all).into_iter().map(|own| axis(own, shape.len()));
        let dims = dims.collect::<Result<Vec<_>>>()?;
        let (count, scales) = (dims.len(), list(2)?);
        let sizes = if args.has(3) { args.sizes(3)? } else { Vec::new() };
        ensure!(
            [scales.len(), sizes.len()] == [count, 0] || [scales.len(), sizes.len()] == [0, count],
            Shape,
            "it needs {count} scales or {count} sizes, but got {scales:?} and {sizes:?}"
        );
        let regions =
            if self.transform == Transform::CropAndResize { list(1)? } else { Vec::new() };
        let fits = regions.is_empty() || regions.len() == 2 * count;
        ensure!(fits, Shape, "the region {regions:?} is not for {count} axes");

        let ratio = |index: usize| sizes[index] as f32 / shape[dims[index]] as f32;
        let common = self.policy.and_then(|choose| (0..sizes.len()).map(ratio).reduce(choose));
        let axis = |index: usize| {
            let (dim, input) = (dims[index], shape[dims[index]]);
            let (scale, output) = match (scales.get(index), common) {
                (Some(&scale), _) => (scale as f32, (scale as f32 * input as f32) as usize),
                (None, Some(scale)) => (scale, (scale * input as f32).round() as usize),
                (None, None) if input == sizes[index] => (1.0, input),
                (None, None) => (ratio(index), sizes[index]),
            };
            let output = if scale == 1.0 && !scales.is_empty() { input } else { output };
            let is_valid = scale.is_finite() && (scale > 0.0 || scales.is_empty());
            ensure!(is_valid, Argument, "a size of {input} cannot be scaled by {scale}");
            let ends = |_| [regions[index] as f32, regions[count + index] as f32];
            Ok(Axis { dim, input, output, scale, region: regions.first().map_or([0.0, 1.0], ends) })
        };
        (0..count).map(axis).collect()
    }

    /// The position in the input that an output pixel samples.
    fn source(&self, &Axis { input, output, scale, region, .. }: &Axis, pixel: usize) -> f32 {
        let (pixel, last, steps) = (pixel as f32, input as f32 - 1.0, output as f32 - 1.0);
        let centred = (pixel + 0.5) / scale - 0.5;
        let [start, end] = region;
        match self.transform {
            Transform::PytorchHalfPixel | Transform::AlignCorners if output == 1 => 0.0,
            Transform::HalfPixel | Transform::PytorchHalfPixel => centred,
            Transform::HalfPixelSymmetric => {
                input as f32 / 2.0 * (1.0 - output as f32 / (scale * input as f32)) + centred
            }
            Transform::AlignCorners => pixel * last / steps,
            Transform::Asymmetric => pixel / scale,
            Transform::HalfPixelForNearest => (pixel + 0.5) / scale,
            Transform::CropAndResize if output == 1 => 0.5 * (start + end) * last,
            Transform::CropAndResize => start * last + pixel * (end - start) * last / steps,
        }
    }

    fn resample(&self, x: &Tensor, axis: &Axis) -> Result<Tensor> {
        let (dim, last) = (axis.dim as isize, axis.input as i64 - 1);
        if axis.output == 0 {
            return x.slice(dim, ..0);
        }
        ensure!(last >= 0, Shape, "an empty axis cannot be resized");
        // An antialiasing filter is stretched, to cover all pixels that become one.
        let stretch = if self.antialias { f64::from(axis.scale).min(1.0) } else { 1.0 };
        let radius = if self.filter == Filter::Cubic { 2.0 } else { 1.0 } / stretch;
        check_room(axis.output.saturating_mul((2.0 * radius + 2.0) as usize).saturating_mul(64))?;

        let nearest = |pixel| {
            ((self.rounding)(self.source(axis, pixel).into(), axis.scale) as i64).clamp(0, last)
        };
        if !x.dtype().is_float() {
            let pixels = Tensor::new(Vec::from_iter((0..axis.output).map(nearest)))?;
            return x.index_select(dim, &pixels.to_device(x.device())?);
        }
        let row = |pixel: usize| {
            if self.filter == Filter::Nearest {
                return vec![(nearest(pixel) as usize, 1.0)];
            }
            let centre = f64::from(self.source(axis, pixel)).clamp(-radius, last as f64 + radius);
            let taps = (centre - radius).floor() as i64..=(centre + radius).ceil() as i64;
            let taps = taps.filter(|tap| !self.excludes_outside || (0..=last).contains(tap));
            let weigh = |tap: i64| {
                (tap.clamp(0, last) as usize, self.weight((tap as f64 - centre) * stretch))
            };
            let mut row = Vec::from_iter(taps.map(weigh).filter(|&(_, weight)| weight != 0.0));
            let total: f64 = row.iter().map(|(_, weight)| weight).sum();
            row.iter_mut().for_each(|(_, weight)| *weight /= total);
            row
        };
        resample(x, dim, SparseRows::new(axis.input, (0..axis.output).map(row)))
    }

    fn weight(&self, offset: f64) -> f64 {
        let (distance, a) = (offset.abs(), self.cubic_a);
        match self.filter {
            Filter::Cubic if distance < 1.0 => {
                ((a + 2.0) * distance - a - 3.0) * distance * distance + 1.0
            }
            Filter::Cubic if distance < 2.0 => a * (distance - 1.0) * (distance - 2.0).powi(2),
            _ => (1.0 - distance).max(0.0),
        }
    }
}
