//! Operations on bounding boxes, as torchvision has them. A box is `(x1, y1, x2, y2)`. Boxes are
//! read to the CPU, and get no gradient.

use std::ops::{Add, Div, Mul, Sub};

use faltung_core::{DType, Element, Layout, Result, SparseRows, ensure};

use super::{named, same_floats};
use crate::headroom::check_room;
use crate::{PerAxis, Tensor};

/// The most samples that a bin may have along one axis. It bounds the time for an absurd box.
const MAX_SAMPLES: usize = 1 << 16;

/// The options of [`Tensor::roi_align`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RoiAlign {
    size: PerAxis,
    spatial_scale: f64,
    sampling_ratio: usize,
    aligned: bool,
    onnx_max: bool,
}

/// For each bin along one axis of a box, the pixels that count and their weights.
type Bins = Vec<Vec<(usize, f64)>>;

impl RoiAlign {
    /// Splits each box into so many bins, as `[rows, columns]` or one number for both.
    pub fn new(size: impl Into<PerAxis>) -> RoiAlign {
        let size = size.into();
        RoiAlign { size, spatial_scale: 1.0, sampling_ratio: 0, aligned: false, onnx_max: false }
    }

    /// Sets the factor that turns the boxes' coordinates into the input's pixels.
    pub fn spatial_scale(self, spatial_scale: f64) -> RoiAlign {
        RoiAlign { spatial_scale, ..self }
    }

    /// Sets the number of samples along each axis of a bin. With 0, the default, it is the bin's
    /// size in pixels, rounded up.
    pub fn sampling_ratio(self, sampling_ratio: usize) -> RoiAlign {
        RoiAlign { sampling_ratio, ..self }
    }

    /// Puts the centres of pixels at 0.5, 1.5 and so on, and allows boxes smaller than a pixel.
    pub fn aligned(self, aligned: bool) -> RoiAlign {
        RoiAlign { aligned, ..self }
    }

    /// ONNX's mode `max`: a bin gets the largest of the four weighted pixels of all its samples.
    #[doc(hidden)]
    pub fn onnx_max(self, onnx_max: bool) -> RoiAlign {
        RoiAlign { onnx_max, ..self }
    }

    /// Splits a box's extent between `ends` into `count` bins, on an axis of `size` pixels.
    fn bins(&self, ends: [f64; 2], count: usize, size: usize, dtype: DType) -> Result<Bins> {
        // The number of samples jumps at whole numbers, so it must see the rounding of `dtype`.
        let round = |value: f64| if dtype == DType::F64 { value } else { f64::from(value as f32) };
        let shift = if self.aligned { 0.5 } else { 0.0 };
        let [start, end] = ends.map(|end| round(round(end * round(self.spatial_scale)) - shift));
        let length = round(end - start);
        ensure!(length.is_finite(), Argument, "a box must be finite, but spans {start} to {end}");
        let width = round(if self.aligned { length } else { length.max(1.0) } / count as f64);
        let samples = if self.sampling_ratio > 0 { self.sampling_ratio } else { width.ceil() as _ };
        ensure!(
            samples <= MAX_SAMPLES,
            Argument,
            "a bin may have {MAX_SAMPLES} samples along an axis, but one would have {samples}"
        );
        let taps = |bin: usize| {
            let place = move |sample: usize| bin as f64 + (sample as f64 + 0.5) / samples as f64;
            (0..samples).map(move |sample| neighbours(start + place(sample) * width, size))
        };
        check_room(count.saturating_mul(32 + 64 * samples))?;
        let bin = |bin: usize| {
            if self.onnx_max {
                let all = taps(bin).flat_map(|pair| pair.unwrap_or([(0, 0.0); 2]));
                return all.chain((samples == 0).then_some((0, 0.0))).collect();
            }
            let mut all = Vec::from_iter(taps(bin).flatten().flatten());
            all.sort_by_key(|tap| tap.0);
            let mean = |run: &[(usize, f64)]| run.iter().map(|tap| tap.1 / samples as f64).sum();
            all.chunk_by(|a, b| a.0 == b.0).map(|run| (run[0].0, mean(run))).collect()
        };
        Ok((0..count).map(bin).collect())
    }
}

/// The two pixels around `position` with their weights, unless it is outside an axis of `size`.
fn neighbours(position: f64, size: usize) -> Option<[(usize, f64); 2]> {
    let inside = position.clamp(0.0, (size - 1) as f64);
    let (below, fraction) = ((inside as usize).min(size - 1), inside.fract());
    let pair = [(below, 1.0 - fraction), ((below + 1).min(size - 1), fraction)];
    (-1.0..=size as f64).contains(&position).then_some(pair)
}

/// A box as weights on the pixels of all images, which are numbered in row-major order.
struct Region {
    first_pixel: usize,
    image_width: usize,
    rows: Bins,
    columns: Bins,
}

impl Region {
    /// The pixels and weights of each bin.
    fn bins(&self) -> impl Iterator<Item = impl Iterator<Item = (usize, f64)>> {
        let pixel = move |y: usize, x: usize| self.first_pixel + y * self.image_width + x;
        self.rows.iter().flat_map(move |ys| {
            self.columns.iter().map(move |xs| {
                ys.iter().flat_map(move |y| xs.iter().map(move |x| (pixel(y.0, x.0), y.1 * x.1)))
            })
        })
    }

    /// A bound on the bytes that a matrix of its bins takes while it is built.
    fn bytes(&self) -> usize {
        let taps = |bins: &Bins| bins.iter().map(|bin| bin.len().max(1)).sum::<usize>();
        taps(&self.rows).saturating_mul(taps(&self.columns)).saturating_mul(64)
    }

    /// The largest weighted pixel of each bin, from `pixels[pixels, channels]`.
    fn maxima(&self, pixels: &Tensor) -> Result<Tensor> {
        check_room(self.bytes())?;
        let matrix = SparseRows::new(pixels.shape()[0], self.bins().flatten().map(|tap| [tap]));
        let bins = self.rows.len() * self.columns.len();
        let shape = [bins, matrix.rows() / bins, pixels.shape()[1]];
        pixels.resample(0, matrix)?.reshaped(&shape)?.amax(1)
    }
}

impl Tensor {
    /// Crops each box from `[batch, channel, height, width]` and resizes it, as torchvision's
    /// `roi_align`. Each bin is the mean of a grid of bilinear samples.
    ///
    /// A row of `boxes[count, 5]` is an index into the batch and then `(x1, y1, x2, y2)`. The
    /// result is `[count, channel, rows, columns]`. The boxes get no gradient.
    ///
    /// ```
    /// # use faltung::*;
    /// let image = Tensor::new([[[[1., 2.], [3., 4.]]]])?;
    /// let boxes = Tensor::new([[0., 0., 0., 2., 2.]])?;
    /// assert_eq!(image.roi_align(&boxes, RoiAlign::new([1, 2]).aligned(true))?, [[[[2., 3.]]]]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn roi_align(&self, boxes: &Tensor, options: RoiAlign) -> Result<Tensor> {
        named("roi_align", || {
            same_floats([("input", self), ("list of boxes", boxes)])?;
            let (shape, given, size) = (self.shape(), boxes.shape(), options.size.get("size", 2)?);
            ensure!(
                self.rank() == 4 && !shape[2..].contains(&0),
                Shape,
                "the input must be [batch, channel, height, width] with pixels, but it is {shape:?}"
            );
            ensure!(matches!(given, [_, 5]), Shape, "the boxes must be [count, 5], not {given:?}");
            ensure!(!size.contains(&0), Argument, "the size must be positive, but it is {size:?}");
            let [batch, channels, height, width] = [0, 1, 2, 3].map(|dim| shape[dim]);
            let result = [given[0], size[0], size[1], channels];
            Layout::contiguous(&result)?;
            let region = |row: &[f64]| {
                let image = row[0];
                ensure!(
                    (0.0..batch as f64).contains(&image),
                    Index,
                    "a box is in image {image}, but the batch has {batch}"
                );
                Ok(Region {
                    first_pixel: image as usize * height * width,
                    image_width: width,
                    rows: options.bins([row[2], row[4]], size[0], height, self.dtype())?,
                    columns: options.bins([row[1], row[3]], size[1], width, self.dtype())?,
                })
            };
            let rows = boxes.to_vec::<f64>()?;
            let regions = rows.chunks(5).map(region).collect::<Result<Vec<_>>>()?;
            let pixels = self.widened()?.permuted(&[0, 2, 3, 1])?.contiguous()?.flatten(0, 2)?;
            let bins = if options.onnx_max && !regions.is_empty() {
                let maxima = regions.iter().map(|region| region.maxima(&pixels));
                Tensor::cat(&maxima.collect::<Result<Vec<_>>>()?, 0)?
            } else {
                check_room(regions.iter().map(Region::bytes).fold(0, usize::saturating_add))?;
                let rows = regions.iter().flat_map(Region::bins);
                pixels.resample(0, SparseRows::new(pixels.shape()[0], rows))?
            };
            bins.reshaped(&result)?.permuted(&[0, 3, 1, 2])?.to_dtype(self.dtype())
        })
    }

    /// Non-maximum suppression of these boxes `[count, 4]`, each `(x1, y1, x2, y2)`: the indices
    /// of those that are kept, from the highest score down. A box is dropped if its intersection
    /// over union with one that is already kept exceeds `iou_threshold`.
    ///
    /// ```
    /// # use faltung::*;
    /// let boxes = Tensor::new([[0., 0., 4., 4.], [0., 0., 4., 5.], [6., 6., 8., 8.]])?;
    /// assert_eq!(boxes.nms(&Tensor::new([0.8, 0.9, 0.1])?, 0.5)?, [1, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn nms(&self, scores: &Tensor, iou_threshold: f64) -> Result<Tensor> {
        self.nms_at_most(scores, iou_threshold, usize::MAX)
    }

    /// [`nms`](Tensor::nms) that stops once it has kept `limit` boxes.
    #[doc(hidden)]
    pub fn nms_at_most(&self, scores: &Tensor, iou_threshold: f64, limit: usize) -> Result<Tensor> {
        named("nms", || {
            same_floats([("list of boxes", self), ("list of scores", scores)])?;
            let (own, theirs) = (self.shape(), scores.shape());
            ensure!(
                matches!((own, theirs), ([boxes, 4], [scores]) if boxes == scores),
                Shape,
                "the boxes must be [count, 4] and the scores [count], not {own:?} and {theirs:?}"
            );
            let order = scores.argsort(0, true)?.to_vec::<i64>()?;
            let kept = match self.dtype() {
                DType::F64 => suppress::<f64>(self, order, iou_threshold, limit)?,
                _ => suppress::<f32>(self, order, iou_threshold, limit)?,
            };
            Tensor::from_slice(&kept, [kept.len()])?.to_device(self.device())
        })
    }
}

/// Those of `order` whose boxes are kept. Overlaps are computed in `T`, so that one at the
/// threshold falls on the same side as in torchvision.
fn suppress<T>(
    boxes: &Tensor,
    mut order: Vec<i64>,
    threshold: f64,
    limit: usize,
) -> Result<Vec<i64>>
where
    T: Element + Default + PartialOrd + Into<f64>,
    T: Add<Output = T> + Sub<Output = T> + Mul<Output = T> + Div<Output = T>,
{
    let corners = boxes.to_vec::<T>()?;
    let at = |index: i64| &corners[4 * index as usize..][..4];
    let (min, max) =
        (|a: T, b: T| if b < a { b } else { a }, |a: T, b: T| if a < b { b } else { a });
    let area = |own: &[T]| (own[2] - own[0]) * (own[3] - own[1]);
    let overlaps = |a: &[T], b: &[T]| {
        let side =
            |low: usize| max(T::default(), min(a[low + 2], b[low + 2]) - max(a[low], b[low]));
        let shared = side(0) * side(1);
        (shared / (area(a) + area(b) - shared)).into() > threshold
    };
    let mut kept = 0;
    for next in 0..order.len() {
        let index = order[next];
        if kept < limit && !order[..kept].iter().any(|&better| overlaps(at(better), at(index))) {
            order[kept] = index;
            kept += 1;
        }
    }
    order.truncate(kept);
    Ok(order)
}
