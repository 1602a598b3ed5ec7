//! Pictures as tensors of `u8` with the shape `[channels, height, width]`. This module needs the
//! feature `image`.

mod preprocess;

use std::io::Cursor;
use std::path::Path;

use ::image::{
    DynamicImage, ExtendedColorType, ImageDecoder, ImageError, ImageFormat, ImageReader,
};
use faltung_core::{DType, Error, ErrorKind, Result, bail, ensure};
pub use preprocess::{Preprocess, random_crop, random_flip, resize};

use crate::ops::named;
use crate::{Tensor, io};

/// [`decode`] of a file.
///
/// ```
/// # use faltung::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("grey.png");
/// image::save(&Tensor::new([[[0u8, 200]]])?, &path)?;
/// assert_eq!(image::load(&path)?, [[[0, 200]]; 3]);
/// # Ok::<(), Error>(())
/// ```
pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    io::in_file("image::load", path, || {
        let len = std::fs::metadata(path).map_err(io::failed)?.len();
        ensure!(len <= 1 << 31, Format, "it has more than 2 GiB, which no picture may");
        decode(&std::fs::read(path).map_err(io::failed)?)
    })
}

/// The red, green and blue of a JPEG, PNG or WebP file, upright as its EXIF data says. What is
/// transparent lies over white. Colour profiles are ignored, and of an animation, the first frame
/// is taken.
///
/// ```
/// # use faltung::*;
/// assert_eq!(image::decode(b"<html>").unwrap_err().kind(), ErrorKind::Format);
/// # Ok::<(), Error>(())
/// ```
pub fn decode(bytes: &[u8]) -> Result<Tensor> {
    named("image::decode", || {
        let reader =
            ImageReader::new(Cursor::new(bytes)).with_guessed_format().map_err(io::failed)?;
        ensure!(
            matches!(
                reader.format(),
                Some(ImageFormat::Jpeg | ImageFormat::Png | ImageFormat::WebP)
            ),
            Format,
            "it is not a JPEG, PNG or WebP picture"
        );
        let is_cut = reader.format() == Some(ImageFormat::Jpeg) && !jpeg_has_end(bytes);
        ensure!(!is_cut, Format, "the picture is truncated");
        let mut decoder = reader.into_decoder().map_err(undecodable)?;
        let (width, height) = decoder.dimensions();
        let pixels = u64::from(width) * u64::from(height);
        ensure!(pixels <= 1 << 28, Format, "at {width}x{height} it has more than 2²⁸ pixels");
        // The decoders abort if they lack memory. Turning and converting a picture copy it.
        let needed = usize::try_from(decoder.total_bytes() + 7 * pixels).unwrap_or(usize::MAX);
        crate::tensor::check_room(needed).map_err(|_| io::too_large())?;
        let orientation = decoder.orientation();
        let mut picture = DynamicImage::from_decoder(decoder).map_err(undecodable)?;
        orientation.into_iter().for_each(|orientation| picture.apply_orientation(orientation));
        let shape = [picture.height() as usize, picture.width() as usize, 3];
        let colours = match picture.color().has_alpha() {
            true => picture.into_rgba8().pixels().flat_map(|pixel| over_white(pixel.0)).collect(),
            false => picture.into_rgb8().into_raw(),
        };
        Tensor::from_slice(&colours, shape)?.permute([2, 0, 1])
    })
}

/// Whether the marker that ends a picture follows its first scan. The decoder would paint what is
/// missing grey. Segments before the scan are skipped, as a thumbnail there has an end of its own.
fn jpeg_has_end(mut bytes: &[u8]) -> bool {
    loop {
        bytes = match *bytes {
            [] => return false,
            [0xff, 0xda, ..] => return bytes.windows(2).any(|pair| pair == [0xff, 0xd9]),
            [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] => {
                bytes.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            _ => &bytes[1..],
        }
    }
}

fn over_white([red, green, blue, alpha]: [u8; 4]) -> [u8; 3] {
    [red, green, blue]
        .map(|value| 255 - ((u16::from(255 - value) * u16::from(alpha) + 127) / 255) as u8)
}

fn undecodable(error: ImageError) -> Error {
    Error::new(ErrorKind::Format, format!("the picture cannot be decoded: {error}"))
}

/// Writes a picture of 1 or 3 channels as PNG, JPEG or WebP, as the path ends. Floats run from 0
/// to 1.
///
/// ```
/// # use faltung::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("red.webp");
/// image::save(&Tensor::new([[[1.]], [[0.]], [[-5.]]])?, &path)?;
/// assert_eq!(image::load(&path)?, [[[255]], [[0]], [[0]]]);
/// # Ok::<(), Error>(())
/// ```
pub fn save(picture: &Tensor, path: impl AsRef<Path>) -> Result<()> {
    let (path, mut file) = (path.as_ref(), Cursor::new(Vec::new()));
    io::in_file("image::save", path, || {
        let Some(format) = ImageFormat::from_path(path).ok().filter(ImageFormat::writing_enabled)
        else {
            bail!(Argument, "the name must end in .png, .jpg or .webp");
        };
        let (colour, height, width) = match *picture.shape() {
            [1, height, width] => (ExtendedColorType::L8, height, width),
            [3, height, width] => (ExtendedColorType::Rgb8, height, width),
            ref shape => bail!(Shape, "a picture is [1 or 3, height, width], not {shape:?}"),
        };
        let levels = match picture.dtype() {
            DType::U8 => picture.clone(),
            dtype if dtype.is_float() => picture.clamp(0, 1)?.mul(255)?.round()?,
            dtype => bail!(DType, "a picture holds u8 or floats, not {dtype}"),
        };
        let bytes = levels.permute([1, 2, 0])?.to_vec::<u8>()?;
        ::image::write_buffer_with_format(
            &mut file,
            &bytes,
            width as u32,
            height as u32,
            colour,
            format,
        )
        .or_else(|error| bail!(Argument, "{error}"))
    })?;
    named("image::save", || io::save_bytes(file.get_ref(), path))
}
