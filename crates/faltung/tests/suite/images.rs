//! Pictures in each format.

use faltung::{DType, ErrorKind, Result, Tensor, catch_warnings, image};
use tempfile::TempDir;

/// A red pixel beside a blue one.
const GIF: &[u8] =
    b"GIF89a\x02\0\x01\0\x80\0\0\xff\0\0\0\0\xff,\0\0\0\0\x02\0\x01\0\0\x02\x02\x44\x0a\0;";
const PPM: &[u8] = b"P6 2 1 255\n\xff\0\0\0\0\xff";

/// One row of pixels as `image`'s own encoder stores it.
fn encoded<P>(samples: &[P::Subpixel], format: ::image::ImageFormat) -> Vec<u8>
where
    P: ::image::PixelWithColorType,
    [P::Subpixel]: ::image::EncodableLayout,
{
    let (width, mut file) =
        (samples.len() as u32 / u32::from(P::CHANNEL_COUNT), std::io::Cursor::default());
    let row = ::image::ImageBuffer::<P, _>::from_raw(width, 1, samples).unwrap();
    row.write_to(&mut file, format).unwrap();
    file.into_inner()
}

#[test]
fn each_format_decodes() -> Result<()> {
    for bytes in [GIF, PPM, b"P3 2 1 7\n7 0 0 0 0 7\n"] {
        assert_eq!(image::decode(bytes)?, [[[255, 0]], [[0, 0]], [[0, 255]]]);
    }
    let (folder, colours) =
        (TempDir::new().unwrap(), Tensor::randint(0, 256, [3, 5, 7])?.to_dtype(DType::U8)?);
    for name in ["a.png", "a.webp", "a.bmp", "a.tif"] {
        for picture in [colours.clone(), colours.narrow(0, 0, 1)?] {
            image::save(&picture, folder.path().join(name))?;
            assert_eq!(image::load(folder.path().join(name))?, picture.expand([3, 5, 7])?);
        }
    }
    for name in ["a.gif", "a.ppm", "a.txt"] {
        let error = image::save(&colours, folder.path().join(name)).unwrap_err();
        assert!(error.to_string().contains("the name must end in"), "{error}");
    }
    Ok(())
}

#[test]
fn samples_that_were_not_scaled_to_their_type_get_a_warning() -> Result<()> {
    use ::image::ImageFormat::{Png, Tiff};
    use ::image::{Luma, Rgb, Rgba};

    let folder = TempDir::new().unwrap();
    let path = folder.path().join("scan");
    for (bytes, first, doubt) in [
        (encoded::<Luma<u16>>(&[4095, 7], Png), 16, Some("only 4095 of 65535")),
        (encoded::<Rgba<u16>>(&[0, 0, 1023, 65535], Png), 0, Some("only 1023 of")),
        (encoded::<Rgb<u16>>(&[16383, 0, 0], Tiff), 64, Some("only 16383 of")),
        (encoded::<Rgb<f32>>(&[200., 0., 0.], Tiff), 255, Some("floats up to 200")),
        (encoded::<Luma<u16>>(&[4095, 16384], Png), 16, None),
        (encoded::<Luma<u16>>(&[0, 0], Png), 0, None),
        (encoded::<Luma<u8>>(&[3, 0], Png), 3, None),
        (encoded::<Rgb<f32>>(&[1., 0., 0.], Tiff), 255, None),
        // Netpbm states the range.
        (b"P5 1 1 4095\n\x0f\xff".into(), 255, None),
    ] {
        std::fs::write(&path, bytes).unwrap();
        let (picture, warnings) = catch_warnings(|| image::load(&path));
        assert_eq!(picture?.to_vec::<u8>()?[0], first);
        match (&warnings[..], doubt) {
            ([], None) => {}
            ([text], Some(doubt)) => {
                assert!(text.contains(path.to_str().unwrap()) && text.contains(doubt), "{text}")
            }
            _ => panic!("{warnings:?} in place of {doubt:?}"),
        }
    }
    Ok(())
}

#[test]
fn a_damaged_picture_is_decoded_or_refused() {
    use ::image::ImageFormat::{Bmp, Tiff};

    let row = |format| encoded::<::image::Rgb<u8>>(&[9; 24], format);
    for whole in [GIF.into(), PPM.into(), row(Bmp), row(Tiff)] {
        let half = image::decode(&whole[..whole.len() / 2]);
        assert_eq!(half.unwrap_err().kind(), ErrorKind::Format);
        for (at, byte) in (0..whole.len()).flat_map(|at| [0, 1, b'0', 255].map(|byte| (at, byte))) {
            let mut bytes: Vec<u8> = whole.clone();
            bytes[at] = byte;
            match image::decode(&bytes) {
                Ok(picture) => assert_eq!(picture.shape()[0], 3),
                Err(error) => assert_eq!(error.kind(), ErrorKind::Format, "{error}"),
            }
        }
    }
}
