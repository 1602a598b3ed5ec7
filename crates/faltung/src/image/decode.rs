//! From the bytes of a file to 8-bit colours.

use std::io::Cursor;

use ::image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader};
use faltung_core::{Error, ErrorKind, Result, ensure, warn};

use crate::{Tensor, io};

/// Decodes a picture to RGB, as `[3, height, width]` in `u8`. Warnings call it `name`.
pub(super) fn colours(bytes: &[u8], name: &str) -> Result<Tensor> {
    let picture = decode_oriented(bytes)?;
    if let Some(doubt) = range_warning(&picture) {
        warn(format!("{name} {doubt}"));
    }
    let shape = [picture.height() as usize, picture.width() as usize, 3];
    let colours = match picture.color().has_alpha() {
        true => picture.into_rgba8().pixels().flat_map(|pixel| over_white(pixel.0)).collect(),
        false => picture.into_rgb8().into_raw(),
    };
    Tensor::from_slice(&colours, shape)?.permute([2, 0, 1])
}

/// Decodes a picture, and rotates or mirrors it as its EXIF orientation says.
fn decode_oriented(bytes: &[u8]) -> Result<DynamicImage> {
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format().map_err(io::failed)?;
    ensure!(
        reader.format().is_some_and(|format| format.reading_enabled()),
        Format,
        "it is not a JPEG, PNG, WebP, BMP, GIF, TIFF or Netpbm picture"
    );
    let is_cut = reader.format() == Some(ImageFormat::Jpeg) && !jpeg_has_end(bytes);
    ensure!(!is_cut, Format, "the picture is truncated");
    let mut decoder = reader.into_decoder().map_err(undecodable)?;
    let (width, height) = decoder.dimensions();
    let pixels = u64::from(width) * u64::from(height);
    ensure!(pixels <= 1 << 28, Format, "at {width}x{height} it has more than 2²⁸ pixels");
    // The decoders abort if they run out of memory, so check first. Allow for a second copy:
    // rotating and converting a picture make one, and so does the TIFF decoder.
    let needed = decoder.total_bytes() + decoder.total_bytes().max(7 * pixels);
    crate::headroom::check_room(usize::try_from(needed).unwrap_or(usize::MAX))
        .map_err(|_| io::too_large())?;
    let orientation = decoder.orientation();
    let mut picture = DynamicImage::from_decoder(decoder).map_err(undecodable)?;
    orientation.into_iter().for_each(|orientation| picture.apply_orientation(orientation));
    Ok(picture)
}

/// A warning if the samples seem not to be scaled to the range of their type. Cameras give 10, 12
/// or 14 bits, and many programs store those in 16 bits without scaling.
fn range_warning(picture: &DynamicImage) -> Option<String> {
    if let Some(floats) = picture.as_flat_samples_f32() {
        let top = brightest(floats.samples, picture);
        return (top > 1.0)
            .then(|| format!("has floats up to {top}, and all above 1 are read as 1"));
    }
    let top = brightest(picture.as_flat_samples_u16()?.samples, picture);
    (1..1 << 14).contains(&top).then(|| {
        format!(
            "has 16-bit samples that reach only {top} of 65535, so it is read as very dark; if \
             they have fewer bits, scale them up"
        )
    })
}

/// The largest of a picture's samples, apart from alpha.
fn brightest<T: Copy + Default + PartialOrd>(samples: &[T], picture: &DynamicImage) -> T {
    let channels = usize::from(picture.color().channel_count());
    let colours = channels - usize::from(picture.color().has_alpha());
    let samples = samples.chunks_exact(channels).flat_map(|pixel| &pixel[..colours]);
    samples.fold(T::default(), |top, &sample| if sample > top { sample } else { top })
}

/// Whether a JPEG has an end-of-image marker after its first scan. The decoder would accept a
/// truncated file, and fill the rest with grey. Segments before the scan are skipped, since a
/// thumbnail in one has its own end marker.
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
