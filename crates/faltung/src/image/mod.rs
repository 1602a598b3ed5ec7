//! Pictures as tensors of `u8` with the shape `[channels, height, width]`. This module needs the
//! feature `image`.

mod decode;
mod preprocess;

use std::io::Cursor;
use std::path::Path;

use ::image::{ExtendedColorType, ImageFormat};
use faltung_core::{DType, Result, bail, ensure};
pub use preprocess::{Preprocess, random_crop, random_flip, resize};

use crate::names::name_text;
use crate::ops::named;
use crate::{Tensor, io};

/// [`decode()`] of a file.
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
        decode::colours(&std::fs::read(path).map_err(io::failed)?, &name_text(path))
    })
}

/// The red, green and blue of a JPEG, PNG, WebP, BMP, GIF, TIFF or Netpbm (PBM, PGM, PPM) file,
/// upright as its EXIF data says. What is transparent lies over white. Colour profiles are ignored,
/// and of several frames or pages, the first is taken.
///
/// White is 65535 in a 16-bit picture, and 1 in one of floats. There is a
/// [warning](crate::catch_warnings) if 16-bit samples all fit in 14 bits, or if floats exceed 1.
///
/// ```
/// # use faltung::*;
/// assert_eq!(image::decode(b"<html>").unwrap_err().kind(), ErrorKind::Format);
/// # Ok::<(), Error>(())
/// ```
pub fn decode(bytes: &[u8]) -> Result<Tensor> {
    named("image::decode", || decode::colours(bytes, "the picture"))
}

/// Writes a picture of 1 or 3 channels as PNG, JPEG, WebP, BMP or TIFF, as the path ends. Floats
/// run from 0 to 1.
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
        // GIF would lose colours, and `image` writes a .ppm file as PAM, which few programs open.
        let is_written = |format: &ImageFormat| {
            format.writing_enabled() && !matches!(format, ImageFormat::Gif | ImageFormat::Pnm)
        };
        let Some(format) = ImageFormat::from_path(path).ok().filter(is_written) else {
            bail!(Argument, "the name must end in .png, .jpg, .webp, .bmp or .tiff");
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
