//! Elements as files hold them.

use std::io::Read;

use faltung_core::{DType, Layout, Result, ensure};

use super::{read_bytes, too_large};
use crate::Tensor;

/// The type of the elements in a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stored {
    Same(DType),
    /// A type of so many bytes that no tensor has.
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
    pub fn read(self, reader: impl Read, shape: &[usize], big_endian: bool) -> Result<Tensor> {
        let (size, count) = (self.size(), Layout::contiguous(shape)?.numel());
        let mut bytes = read_bytes(reader, count as u64 * size as u64)?;
        if big_endian {
            bytes.chunks_exact_mut(size).for_each(<[u8]>::reverse);
        }
        if let Stored::Same(dtype) = self {
            swap_unless_little_endian(&mut bytes, size);
            return Tensor::from_bytes(&bytes, dtype, shape);
        }
        let (is_signed, spare_bits) = (matches!(self, Stored::Signed(_)), 64 - 8 * size);
        let widen = |bytes: &[u8]| {
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | i64::from(byte));
            ensure!(is_signed || bits >= 0, Format, "{} does not fit an i64", bits as u64);
            Ok(if is_signed { bits << spare_bits >> spare_bits } else { bits })
        };
        let mut wide = Vec::<i64>::new();
        wide.try_reserve_exact(count).map_err(|_| too_large())?;
        for element in bytes.chunks_exact(size) {
            wide.push(widen(element)?);
        }
        Tensor::from_slice(&wide, shape)?.to_dtype(if size < 4 { DType::I32 } else { DType::I64 })
    }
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
