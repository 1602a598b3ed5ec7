//! From a picture to a network's input.

use faltung_core::{DType, Result, bail, ensure};

use crate::ops::{batched, named};
use crate::{Interpolation, Resize, Tensor};

/// The height and the width of a picture, or of a batch of them.
fn size_of(picture: &Tensor) -> Result<[usize; 2]> {
    match *picture.shape() {
        [channels, height, width] | [_, channels, height, width]
            if channels * height * width > 0 =>
        {
            Ok([height, width])
        }
        ref shape => bail!(Shape, "a picture is [channels, height, width], not {shape:?}"),
    }
}

/// Resizes a picture, or a batch of them, to `[height, width]` as Pillow does: with antialiasing,
/// and one axis after the other.
///
/// ```
/// # use faltung::*;
/// let stripes = Tensor::new([[[0u8, 100], [0, 100]]])?;
/// assert_eq!(image::resize(&stripes, [1, 1], Interpolation::Linear)?, [[[50]]]);
/// # Ok::<(), Error>(())
/// ```
pub fn resize(picture: &Tensor, size: [usize; 2], mode: Interpolation) -> Result<Tensor> {
    named("image::resize", || {
        let [height, _] = size_of(picture)?;
        let step = |batch: &Tensor, size: [usize; 2]| {
            let options = Resize::to(size).mode(mode).antialias(mode.is_smooth());
            if batch.dtype() != DType::U8 {
                return batch.interpolate(options);
            }
            // Resize in `f32`. On `u8`, `interpolate` rounds its weights to 16 bits as PyTorch
            // does, while Pillow's weights are about as precise as `f32`.
            let resized = batch.to_dtype(DType::F32)?.interpolate(options)?;
            resized.round()?.clamp(0, 255)?.to_dtype(DType::U8)
        };
        let [resized] = batched(picture, 2, |batch| {
            let mut batch = batch.clone();
            for size in [[height, size[1]], size] {
                if size_of(&batch)? != size {
                    batch = step(&batch, size)?;
                }
            }
            Ok([batch])
        })?;
        Ok(resized)
    })
}

/// A random part of a picture, with at least the share `min_area` of it, and up to a third wider or
/// taller than a square, where it has room for that.
///
/// ```
/// # use faltung::*;
/// let part = image::random_crop(&Tensor::ones([3, 100, 100])?, 0.5)?;
/// assert!((4900..=10_000).contains(&(part.numel() / 3)));
/// # Ok::<(), Error>(())
/// ```
pub fn random_crop(picture: &Tensor, min_area: f64) -> Result<Tensor> {
    named("image::random_crop", || {
        ensure!(
            min_area > 0.0 && min_area <= 1.0,
            Argument,
            "min_area must be above 0 and at most 1, but it is {min_area}"
        );
        let [height, width] = size_of(picture)?.map(|size| size as f64);
        let draws = Tensor::rand([4])?.to_vec::<f64>()?;
        let area = height * width * (min_area + (1.0 - min_area) * draws[0]);
        let aspect = (4f64 / 3.0).powf(2.0 * draws[1] - 1.0);
        let new_width = (area * aspect).sqrt().clamp((area / height).min(width), width);
        let cut = |picture: &Tensor, dim, whole: f64, part: f64, draw: f64| {
            let part = part.round().clamp(1.0, whole);
            picture.narrow(dim, (draw * (whole - part + 1.0)) as isize, part as usize)
        };
        cut(&cut(picture, -1, width, new_width, draws[2])?, -2, height, area / new_width, draws[3])
    })
}

/// The picture, or with an even chance its mirror image.
///
/// ```
/// # use faltung::*;
/// let flipped = image::random_flip(&Tensor::new([[[1, 2]]])?)?;
/// assert!(flipped == [[[1, 2]]] || flipped == [[[2, 1]]]);
/// # Ok::<(), Error>(())
/// ```
pub fn random_flip(picture: &Tensor) -> Result<Tensor> {
    named("image::random_flip", || {
        size_of(picture)?;
        if Tensor::rand([])?.item::<f32>()? < 0.5 { picture.flip(-1) } else { Ok(picture.clone()) }
    })
}

/// How a network wants its pictures, in the terms of timm. To change it, set its fields.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Preprocess {
    /// The height and the width of the result.
    pub size: [usize; 2],
    /// The share of the scaled picture's tighter side that is kept.
    pub crop: f64,
    /// How pictures are resized.
    pub interpolation: Interpolation,
    /// What is subtracted from each channel, whose values run from 0 to 1. With one number,
    /// pictures are made grey.
    pub mean: Vec<f64>,
    /// What each channel is then divided by.
    pub std: Vec<f64>,
    /// Whether pictures are scaled to the shape of the result, and so lose their aspect ratio. This
    /// is timm's `crop_mode="squash"`.
    pub squash: bool,
    /// Whether [`augment`](Self::augment) may mirror a picture.
    pub mirror: bool,
}

impl Preprocess {
    /// ImageNet's statistics, a crop of 0.875 and cubic interpolation.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(image::Preprocess::new([224, 224]).mean.len(), 3);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(size: [usize; 2]) -> Preprocess {
        let (mean, std) = (vec![0.485, 0.456, 0.406], vec![0.229, 0.224, 0.225]);
        let interpolation = Interpolation::Cubic;
        Preprocess { size, crop: 0.875, interpolation, mean, std, squash: false, mirror: true }
    }

    /// The normalised middle of the [scaled](Self::scale) picture, or of each in a batch, as `f32`.
    ///
    /// ```
    /// # use faltung::*;
    /// let picture = Tensor::zeros([3, 60, 90])?.to_dtype(DType::U8)?;
    /// assert_eq!(image::Preprocess::new([32, 32]).apply(&picture)?.shape(), [3, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn apply(&self, picture: &Tensor) -> Result<Tensor> {
        named("Preprocess::apply", || {
            let mut middle = self.scale(picture)?;
            for (dim, size) in [-2, -1].into_iter().zip(self.size) {
                let margin = ((middle.size(dim)? - size) as f64 / 2.0).round_ties_even();
                middle = middle.narrow(dim, margin as usize, size)?;
            }
            self.normalise(&middle)
        })
    }

    /// For training: a normalised [`random_crop`] of at least 35%, which may be mirrored.
    ///
    /// ```
    /// # use faltung::*;
    /// let picture = Tensor::zeros([3, 60, 90])?.to_dtype(DType::U8)?;
    /// assert_eq!(image::Preprocess::new([32, 32]).augment(&picture)?.shape(), [3, 32, 32]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn augment(&self, picture: &Tensor) -> Result<Tensor> {
        named("Preprocess::augment", || {
            let part = resize(&random_crop(picture, 0.35)?, self.size, self.interpolation)?;
            self.normalise(&if self.mirror { random_flip(&part)? } else { part })
        })
    }

    /// The whole picture, scaled to just cover `size / crop`. Keep this in place of a large photo:
    /// [`apply`](Self::apply) gives the same for both.
    ///
    /// ```
    /// # use faltung::*;
    /// let picture = Tensor::zeros([3, 600, 900])?.to_dtype(DType::U8)?;
    /// assert_eq!(image::Preprocess::new([224, 224]).scale(&picture)?.shape(), [3, 256, 384]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scale(&self, picture: &Tensor) -> Result<Tensor> {
        named("Preprocess::scale", || {
            let (crop, [height, width]) = (self.crop, size_of(picture)?);
            ensure!(
                crop > 0.0 && crop <= 1.0,
                Argument,
                "the crop must be above 0 and at most 1, but it is {crop}"
            );
            let [rows, columns] = self.size.map(|size| (size as f64 / crop) as usize);
            let [wide, tall] = [rows.saturating_mul(width), columns.saturating_mul(height)];
            let size = match wide >= tall {
                _ if self.squash => [rows, columns],
                true => [rows, wide / height],
                false => [tall / width, columns],
            };
            let pixels = size[0].saturating_mul(size[1]);
            ensure!(
                (1..=1 << 28).contains(&pixels),
                Shape,
                "the picture of {width}x{height} cannot be scaled to {}x{}",
                size[1],
                size[0]
            );
            resize(picture, size, self.interpolation)
        })
    }

    fn normalise(&self, picture: &Tensor) -> Result<Tensor> {
        let dtype = picture.dtype();
        ensure!(dtype == DType::U8, DType, "a picture holds u8, not {dtype}");
        let per_channel = |values: &[f64]| {
            Tensor::from_slice(values, [values.len(), 1, 1])?
                .to_dtype(DType::F32)?
                .to_device(picture.device())
        };
        let mut levels = picture.div(255)?;
        if self.mean.len() == 1 && picture.size(-3)? == 3 {
            levels = levels.mul(per_channel(&[0.299, 0.587, 0.114])?)?.sum(crate::keep(-3))?;
        }
        levels.sub(per_channel(&self.mean)?)?.div(per_channel(&self.std)?)
    }
}
