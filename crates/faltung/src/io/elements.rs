//! Elements as files hold them.

use std::io::Read;

use faltung_core::{DType, Layout, Result};

use super::entries::Entry;
use super::{read_bytes, too_large};
use crate::Tensor;

/// The type of the elements in a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stored {
    Same(DType),
    /// An integer type of this many bytes that has no `DType`, and is widened when it is read.
    Signed(usize),
    Unsigned(usize),
}

impl Stored {
    pub fn size(self) -> usize {
        match self {
            Stored::Same(dtype) => dtype.size(),
            Stored::Signed(size) | Stored::Unsigned(size) => size,
        }
    }

    /// Reads a row-major tensor.
    pub fn read(self, reader: impl Read, shape: &[usize], big_endian: bool) -> Result<Entry> {
        let (size, count) = (self.size(), Layout::contiguous(shape)?.numel());
        let mut bytes = read_bytes(reader, count as u64 * size as u64)?;
        if big_endian {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        swap_unless_little_endian(&mut bytes, size);
        let tensor = match self {
            Stored::Same(dtype) => Some(Tensor::from_bytes(&bytes, dtype, shape)?),
            Stored::Signed(_) => widen_integers(&bytes, true, size, shape)?,
            Stored::Unsigned(_) => widen_integers(&bytes, false, size, shape)?,
        };
        Ok(tensor
            .map_or_else(|| Entry::Skipped("uint64 values beyond int64".into()), Entry::Tensor))
    }
}

/// A row-major tensor from integers of `size` bytes each, at most 8, in this machine's byte order.
/// Those under 4 bytes become `i32`, and the others `i64`. It is `None` if one does not fit that.
pub fn widen_integers(
    bytes: &[u8],
    is_signed: bool,
    size: usize,
    shape: &[usize],
) -> Result<Option<Tensor>> {
    let (mut wide, spare_bits) = (Vec::<i64>::new(), 64 - 8 * size);
    wide.try_reserve_exact(bytes.len() / size).map_err(|_| too_large())?;
    let append = |bits: i64, &byte: &u8| bits << 8 | i64::from(byte);
    wide.extend(bytes.chunks_exact(size).map(|element| {
        let bits = match cfg!(target_endian = "big") {
            true => element.iter().fold(0, append),
            false => element.iter().rfold(0, append),
        };
        if is_signed { bits << spare_bits >> spare_bits } else { bits }
    }));
    if !is_signed && wide.iter().any(|&value| value < 0) {
        return Ok(None);
    }
    let dtype = if size < 4 { DType::I32 } else { DType::I64 };
    Tensor::from_slice(&wide, shape)?.to_dtype(dtype).map(Some)
}

/// The elements in row-major order, each with its lowest byte first.
pub(super) fn little_endian(tensor: &Tensor) -> Result<Vec<u8>> {
    let mut bytes = tensor.to_bytes()?;
    swap_unless_little_endian(&mut bytes, tensor.dtype().size());
    Ok(bytes)
}

fn swap_unless_little_endian(bytes: &mut [u8], size: usize) {
    if cfg!(target_endian = "big") {
        bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
}
