//! One IDX file: a type, big-endian sizes, and then the elements.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use faltung::Tensor;
use flate2::bufread::MultiGzDecoder;

/// The most bytes that a file may unpack to: several times all of EMNIST.
const MAX_BYTES: u64 = 1 << 32;
const UNSIGNED_BYTE: u8 = 0x08;

/// Parses an IDX file, which may be compressed. Gzip is detected from the content, since browsers
/// may decompress a download and keep its `.gz` name.
pub fn parse(mut file: impl BufRead) -> Result<Tensor> {
    match file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        true => parse_plain(MultiGzDecoder::new(file)),
        false => parse_plain(file),
    }
}

fn parse_plain(mut file: impl Read) -> Result<Tensor> {
    let mut take = |len: u64, what: &str| {
        let mut bytes = Vec::new();
        let outcome = file.by_ref().take(len).read_to_end(&mut bytes);
        match outcome {
            Err(error) if error.kind() != std::io::ErrorKind::UnexpectedEof => Err(error.into()),
            _ if (bytes.len() as u64) < len => bail!(
                "it is truncated: {what} takes {len} bytes, but only {} are there",
                bytes.len()
            ),
            _ => Ok(bytes),
        }
    };
    let [0, 0, kind, rank] = take(4, "the header")?[..] else { bail!("it is not an IDX file") };
    ensure!(
        kind == UNSIGNED_BYTE,
        "its elements must be unsigned bytes, but have the type {kind:#04x}"
    );
    let sizes = take(4 * u64::from(rank), "the list of sizes")?;
    let shape: Vec<usize> =
        sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
    let len = shape.iter().fold(1, |len: u64, &size| len.saturating_mul(size as u64));
    ensure!(len <= MAX_BYTES, "its header gives the sizes {shape:?}, which is more than 4 GiB");
    let elements = take(len, &format!("an array of {shape:?}"))?;
    // Reading to the end also makes gzip compare its checksum.
    let extra = file.read(&mut [0]).context("it is truncated or damaged at its end")?;
    ensure!(extra == 0, "it goes on after the array of {shape:?} that its header gives");
    Ok(Tensor::from_slice(&elements, shape)?)
}
