//! Limits on the size of untrusted JSON.

use std::io::Read;

use faltung_core::{Result, ensure};

use super::failed;

/// The same limit as in the reference implementation of safetensors.
pub(super) const MAX_BYTES: u64 = 100_000_000;
/// The most `,`, `:`, `[` and `{` outside strings. This bounds the parser's memory, since two bytes
/// of JSON can take hundreds once parsed. It is enough for a header of 150,000 tensors.
const MAX_DELIMITERS: usize = 1 << 21;

/// A whole file, once it is known to be small enough to parse. A byte order mark is dropped.
pub fn read(file: impl Read) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut text).map_err(failed)?;
    text.drain(..if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 });
    check(&text).map(|()| text)
}

pub(super) fn check(text: &[u8]) -> Result<()> {
    ensure!(text.len() as u64 <= MAX_BYTES, Format, "its JSON has more than 100 MB");
    let (mut bytes, mut is_quoted, mut delimiters) = (text.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => _ = bytes.next(),
            b',' | b':' | b'[' | b'{' if !is_quoted => delimiters += 1,
            _ => {}
        }
    }
    ensure!(delimiters <= MAX_DELIMITERS, Format, "its JSON has more than 2²¹ keys and values");
    Ok(())
}
