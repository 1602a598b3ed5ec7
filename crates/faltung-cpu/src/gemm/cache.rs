//! Packed weights, made for one call or taken from the packed-weight cache of their storage.

use std::sync::Arc;

use faltung_core::{DType, Result};
use smallvec::SmallVec;

use crate::runtime::memory::{PackedCache, Scratch};
use crate::view::{AXES, Address, Weights};

/// All that the contents of a cache entry depend on.
#[derive(PartialEq)]
pub(crate) struct Key {
    /// The views of the storage, each with its dtype.
    pub weights: SmallVec<[Weights; 1]>,
    pub format: Format,
    /// The elements of a vector, to which rows are padded.
    pub lanes: usize,
}

#[derive(PartialEq)]
pub(crate) enum Format {
    Panels {
        panels: usize,
        chunks: usize,
    },
    Col2im {
        panels: usize,
    },
    Depthwise,
    Dot,
    /// For each axis, the points and taps of its scheme, and the distance between those taps.
    Winograd {
        axes: [[usize; 3]; AXES],
        panels: usize,
        chunks: usize,
    },
    /// An entry without packed weights, which records whether the weights need a plain sum.
    Structure,
}

pub(crate) struct Packed {
    _memory: Scratch,
    pub start: Address,
    /// Whether packing may have met a fill value.
    pub has_fill: bool,
}

impl Packed {
    /// The `len` elements that `pack` writes. It returns whether it may have met a fill value. With
    /// a cache, it runs only once for each key.
    pub fn get(
        cache: Option<(&PackedCache, Key)>,
        dtype: DType,
        len: usize,
        pack: &dyn Fn(Address) -> Result<bool>,
    ) -> Result<Arc<Packed>> {
        let make = |mut memory: Scratch| {
            let start = Address::reserve(&mut memory, dtype, len)?;
            Ok(Packed { has_fill: pack(start)?, _memory: memory, start })
        };
        let Some((cache, key)) = cache else { return make(Scratch::default()).map(Arc::new) };
        cache.get_or_insert(key, len * dtype.size(), || make(Scratch::lasting()))
    }
}
