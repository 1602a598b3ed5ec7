//! The safetensors format: the length of a JSON header, the header, and the elements.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{Read, Write};

use faltung_core::{DType, Result, bail, ensure};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::json;

use super::elements::Stored::{self, Same, Signed, Unsigned};
use super::elements::little_endian;
use super::entries::{Entries, Entry};
use super::{about, damaged, failed, json, read_bytes, read_number, skip_bytes};
use crate::nn::StateDict;

/// The header's `__metadata__`: strings that a file holds beside its tensors.
pub(super) type Notes = BTreeMap<String, String>;

const NOTES: &str = "__metadata__";

const TYPES: [(Dtype, Stored); 13] = [
    (Dtype::BOOL, Same(DType::Bool)),
    (Dtype::U8, Same(DType::U8)),
    (Dtype::I32, Same(DType::I32)),
    (Dtype::I64, Same(DType::I64)),
    (Dtype::F16, Same(DType::F16)),
    (Dtype::BF16, Same(DType::BF16)),
    (Dtype::F32, Same(DType::F32)),
    (Dtype::F64, Same(DType::F64)),
    (Dtype::I8, Signed(1)),
    (Dtype::I16, Signed(2)),
    (Dtype::U16, Unsigned(2)),
    (Dtype::U32, Unsigned(4)),
    (Dtype::U64, Unsigned(8)),
];

pub(super) fn read(mut file: impl Read) -> Result<(Entries, Notes)> {
    let len = read_number(&mut file, 8)?;
    ensure!(
        len <= json::MAX_BYTES,
        Format,
        "it is not a safetensors file, or its header is over 100 MB"
    );
    let text = read_bytes(&mut file, len)?;
    json::check(&text)?;
    // Parsing also checks that the tensors follow each other without gaps.
    let header: Metadata = serde_json::from_slice(&text).map_err(damaged)?;
    let mut entries = Entries::new();
    for name in header.offset_keys() {
        let TensorInfo { dtype, shape, data_offsets: (start, end) } =
            header.info(&name).expect("the header lists it");
        let entry = about(&name, || match TYPES.iter().find(|(own, _)| own == dtype) {
            Some((_, stored)) => stored.read(&mut file, shape, false),
            None => skip_bytes(&mut file, (end - start) as u64)
                .map(|()| Entry::Skipped(format!("the dtype {dtype:?}"))),
        })?;
        entries.insert(name, entry);
    }
    Ok((entries, header.metadata().iter().flatten().map(|(k, v)| (k.clone(), v.clone())).collect()))
}

pub(super) fn write(file: &mut impl Write, state: &StateDict, notes: &Notes) -> Result<()> {
    ensure!(!state.contains_key(NOTES), Argument, "safetensors reserves the name {NOTES}");
    // With the widest dtypes first, each tensor is aligned for readers that memory-map the file.
    let mut tensors = Vec::from_iter(state);
    tensors.sort_by_key(|(_, tensor)| Reverse(tensor.dtype().size()));

    let (mut header, mut end) = (json!({ NOTES: notes }), 0);
    // Hugging Face's loaders ask for this.
    header[NOTES]["format"] = "pt".into();
    for &(name, tensor) in &tensors {
        let Some(&(dtype, _)) = TYPES.iter().find(|(_, own)| *own == Same(tensor.dtype())) else {
            bail!(DType, "safetensors has no {}", tensor.dtype());
        };
        let data_offsets =
            (end, usize::saturating_add(end, tensor.numel() * tensor.dtype().size()));
        header[name] = json!(TensorInfo { dtype, shape: tensor.shape().into(), data_offsets });
        end = data_offsets.1;
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    // Do not write a header that `read` would refuse as too large.
    json::check(&header)?;
    file.write_all(&[&(header.len() as u64).to_le_bytes(), &header[..]].concat())
        .map_err(failed)?;
    tensors
        .iter()
        .try_for_each(|(_, tensor)| file.write_all(&little_endian(tensor)?).map_err(failed))
}
