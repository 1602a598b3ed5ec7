//! The interpolation weights of one axis, as a sparse matrix from input pixels to output pixels.
//!
//! Positions are rounded as in PyTorch's CPU kernels for a contiguous input, since that decides
//! which pixel is nearest when a position falls on the edge between two.

use std::f64::consts::PI;
use std::ops::Range;

use faltung_core::{DType, SparseRows};
use smallvec::{SmallVec, smallvec};

use super::{Interpolation, Resize};

/// PyTorch has another kernel for a picture whose new height and width add up to at most this.
const SMALL_PICTURE: usize = 128;

/// The input pixels that make up one output pixel, with their weights.
type Row = SmallVec<[(usize, f64); 4]>;

/// The matrix for the spatial axis `axis`. `sizes` are the input's spatial sizes. `targets` has
/// each output size, with the scale factor if the user gave one. `dtype` is the input's.
pub(super) fn matrix(
    options: &Resize,
    sizes: &[usize],
    targets: &[(usize, Option<f64>)],
    axis: usize,
    dtype: DType,
) -> SparseRows {
    use Interpolation::*;
    let (from, (to, factor)) = (sizes[axis], targets[axis]);
    let is_small = matches!(targets, [(height, _), (width, _)] if height + width <= SMALL_PICTURE);
    // In these cases PyTorch computes the scale from the two sizes, and ignores a given factor.
    let by_sizes = match options.mode {
        Nearest => is_small && (to == from || to == 2 * from),
        Linear | Lanczos => to == from,
        Cubic => to == from && options.antialias,
        InterArea => sizes.iter().zip(targets).all(|(&from, &(to, _))| to == from),
        NearestExact | Area => false,
    };
    let is_double = match options.mode {
        Nearest | NearestExact => dtype == DType::F64 && !is_small,
        Linear | Cubic | Lanczos => matches!(dtype, DType::F64 | DType::U8),
        Area | InterArea => true,
    };
    let scale = match factor.filter(|_| !by_sizes) {
        _ if options.align_corners && to == 1 => 0.0,
        _ if options.align_corners => (from - 1) as f64 / (to - 1) as f64,
        Some(factor) => 1.0 / factor,
        None if options.mode == InterArea => 1.0 / (to as f64 / from as f64),
        None => from as f64 / to as f64,
    };
    let scale = if is_double { scale } else { round_to_f32(scale) };
    let scaled = ScaledAxis { from, scale, is_double, align_corners: options.align_corners };
    let only_shrinks = sizes
        .iter()
        .zip(targets)
        .all(|(&from, &(to, factor))| factor.map_or(to <= from, |factor| factor <= 1.0));

    let nearest = |index: usize| {
        scaled.nearest(match options.mode {
            Nearest => scale * index as f64,
            _ if is_small => scale * (index as f64 + 0.5),
            _ => scaled.position(index) + 0.5,
        })
    };
    // A long signal spends more time here than in the product, so the usual rows are not lists.
    match options.mode {
        Nearest | NearestExact => return SparseRows::new(from, (0..to).map(|i| [nearest(i)])),
        Linear if !options.antialias && dtype != DType::U8 => {
            return SparseRows::new(from, (0..to).map(|i| scaled.filtered::<2>(i, triangle)));
        }
        _ => {}
    }
    let row = |index: usize| match options.mode {
        Nearest | NearestExact => smallvec![nearest(index)],
        Area => normalised(window(index, from, to).map(|pixel| (pixel, 1.0)).collect()),
        InterArea if only_shrinks => scaled.area_downscale(index),
        InterArea => scaled.area_upscale(index),
        Linear if options.antialias => scaled.antialiased(index, 1, triangle),
        Linear => scaled.filtered::<2>(index, triangle).collect(),
        Cubic if options.antialias => scaled.antialiased(index, 2, |x| cubic(x, -0.5)),
        Cubic => scaled.filtered::<4>(index, |x| cubic(x, -0.75)).collect(),
        Lanczos => scaled.antialiased(index, 3, lanczos),
    };
    if dtype != DType::U8 {
        return SparseRows::new(from, (0..to).map(row));
    }
    // For `u8`, round the weights to 16-bit fixed point as PyTorch does, with as many fractional
    // bits as the largest weight allows.
    let rows = (0..to).map(|index| merged(row(index)));
    let largest = rows.clone().flatten().fold(0.0, |largest, (_, weight)| weight.max(largest));
    let fits = |&one: &f64| (largest * one).round() <= f64::from(i16::MAX);
    let one = (0..=22).rev().map(|places| f64::from(1 << places)).find(fits).unwrap_or(1.0);
    let fixed = |(pixel, weight): (usize, f64)| (pixel, (weight * one).round() / one);
    SparseRows::new(from, rows.map(|row| row.into_iter().map(fixed).collect::<Row>()))
}

/// An axis of `from` input pixels, on which an output pixel is `scale` input pixels wide.
struct ScaledAxis {
    from: usize,
    scale: f64,
    /// Whether positions are kept in `f64`, and not rounded to `f32`.
    is_double: bool,
    align_corners: bool,
}

impl ScaledAxis {
    fn round(&self, x: f64) -> f64 {
        if self.is_double { x } else { round_to_f32(x) }
    }

    fn clip(&self, pixel: f64) -> usize {
        (pixel as i32).clamp(0, self.from as i32 - 1) as usize
    }

    /// The centre of an output pixel, in coordinates where the input pixels' centres are the
    /// integers.
    fn position(&self, index: usize) -> f64 {
        self.round(match self.align_corners {
            true => self.scale * index as f64,
            false => self.scale * (index as f64 + 0.5) - 0.5,
        })
    }

    fn nearest(&self, distance_from_edge: f64) -> (usize, f64) {
        (self.clip(round_to_f32(distance_from_edge)), 1.0)
    }

    /// The filter's weights for the `TAPS` nearest input pixels. Edge pixels are replicated beyond
    /// the ends.
    fn filtered<const TAPS: i32>(
        &self,
        index: usize,
        filter: impl Fn(f64) -> f64,
    ) -> impl Iterator<Item = (usize, f64)> {
        let at = self.position(index);
        // This is `floor`, which would be a call on x86-64.
        let below = at as i32 - i32::from(at < f64::from(at as i32));
        let pixels = (0..TAPS).map(move |tap| f64::from(below + 1 - TAPS / 2 + tap));
        let weights = pixels.map(move |pixel| (self.clip(pixel), filter(pixel - at)));
        weights.filter(|&(_, weight)| weight != 0.0)
    }

    /// The filter's weights with antialiasing: it is stretched by the scale when downscaling, cut
    /// off at the ends, and normalised.
    fn antialiased(&self, index: usize, radius: u8, filter: fn(f64) -> f64) -> Row {
        let (centre, stretch) =
            (self.round(self.scale * (index as f64 + 0.5)), self.scale.max(1.0));
        let reach = f64::from(radius) * stretch;
        let [first, end] = [centre - reach, centre + reach]
            .map(|edge| (edge + 0.5).clamp(0.0, self.from as f64) as usize);
        let weight = |pixel: usize| filter((pixel as f64 + 0.5 - centre) / stretch);
        normalised((first..end).map(|pixel| (pixel, weight(pixel))).collect())
    }

    /// OpenCV's `INTER_AREA` for downscaling: each input pixel is weighted by the share of the
    /// output pixel that it covers. Overlaps below a thousandth of a pixel are dropped.
    fn area_downscale(&self, index: usize) -> Row {
        let start = self.scale * index as f64;
        let end = (start + self.scale).min(self.from as f64);
        let overlap = |pixel: usize| end.min(pixel as f64 + 1.0) - start.max(pixel as f64);
        let pixels = (start as usize..end.ceil() as usize).filter(|&pixel| overlap(pixel) > 1e-3);
        pixels.map(|pixel| (pixel, overlap(pixel) / (end - start))).collect()
    }

    /// OpenCV's `INTER_AREA` for upscaling: a blend of the input pixel in which the output pixel
    /// starts and the next one, by how far it reaches into that.
    fn area_upscale(&self, index: usize) -> Row {
        let first = (self.scale * index as f64).floor();
        let share = round_to_f32(index as f64 + 1.0 - (first + 1.0) / self.scale).max(0.0).fract();
        let weights = [(self.clip(first), 1.0 - share), (self.clip(first + 1.0), share)];
        weights.into_iter().filter(|&(_, weight)| weight != 0.0).collect()
    }
}

/// The window of adaptive pooling: the input pixels that part `index` of `to` equal parts touches.
pub(in crate::ops) fn window(index: usize, from: usize, to: usize) -> Range<usize> {
    let [index, from, to] = [index, from, to].map(|n| n as u128);
    (index * from / to) as usize..((index + 1) * from).div_ceil(to) as usize
}

fn round_to_f32(x: f64) -> f64 {
    f64::from(x as f32)
}

/// Adds up the weights of a pixel that occurs several times in a row.
fn merged(row: Row) -> Row {
    let runs = row.chunk_by(|a, b| a.0 == b.0);
    runs.map(|run| (run[0].0, run.iter().map(|(_, weight)| weight).sum())).collect()
}

fn normalised(mut row: Row) -> Row {
    let total: f64 = row.iter().map(|(_, weight)| weight).sum();
    row.iter_mut().for_each(|(_, weight)| *weight /= total);
    row
}

fn triangle(x: f64) -> f64 {
    (1.0 - x.abs()).max(0.0)
}

/// Keys's cubic filter, with `slope` at a distance of one.
fn cubic(x: f64, slope: f64) -> f64 {
    match x.abs() {
        x @ ..1.0 => ((slope + 2.0) * x - slope - 3.0) * x * x + 1.0,
        x @ ..2.0 => slope * (x - 1.0) * (x - 2.0) * (x - 2.0),
        _ => 0.0,
    }
}

/// Lanczos's filter with three lobes.
fn lanczos(x: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    if x.abs() < 3.0 { sinc(x) * sinc(x / 3.0) } else { 0.0 }
}
