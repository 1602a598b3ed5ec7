//! The zip files that NumPy and PyTorch write.

use std::io::{Read, Seek, SeekFrom};

use faltung_core::{Result, ensure};
use zip::ZipArchive;

use super::{damaged, failed};

/// A limit against zip bombs: an archive may unpack to this many bytes, or to `MAX_RATIO` times its
/// own size if that is more. A ratio alone would refuse masks, which compress a thousandfold.
const MAX_UNPACKED: u64 = 1 << 32;
const MAX_RATIO: u64 = 20;

pub(super) fn open<R: Read + Seek>(mut file: R) -> Result<ZipArchive<R>> {
    let most = file.seek(SeekFrom::End(0)).map_err(failed)?.saturating_mul(MAX_RATIO);
    let (mut archive, mut total) = (ZipArchive::new(file).map_err(damaged)?, 0u64);
    for index in 0..archive.len() {
        total = total.saturating_add(archive.by_index_raw(index).map_err(damaged)?.size());
    }
    ensure!(
        total <= most.max(MAX_UNPACKED),
        Format,
        "it unpacks to {total} bytes, which is more than 4 GiB and {MAX_RATIO} times its size; \
         save it without compression"
    );
    Ok(archive)
}

/// A reader of one member, which stops one byte after the size that the archive declares for it.
pub(super) fn member<'a, R: Read + Seek>(
    archive: &'a mut ZipArchive<R>,
    name: &str,
) -> Result<impl Read + use<'a, R>> {
    let file = archive.by_name(name).map_err(damaged)?;
    let most = file.size().saturating_add(1);
    Ok(file.take(most))
}
