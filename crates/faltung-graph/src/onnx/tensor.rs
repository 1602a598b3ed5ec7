//! Reads and writes the tensors of a file.

use faltung::internal::headroom::zeroed_vec;
use faltung::{Create, DType, Result, Tensor};
use faltung_core::{Layout, bail, ensure};

use super::Element;
use super::proto::{SparseTensor, TensorProto};

impl TensorProto {
    pub fn element(&self) -> Element {
        Element(self.data_type)
    }

    /// The tensor, in the dtype in which a graph computes its type.
    pub fn read(&self) -> Result<Tensor> {
        self.read_stored()?.to_dtype(self.element().computed()?)
    }

    fn read_stored(&self) -> Result<Tensor> {
        let (element, shape) = (self.element(), shape(&self.dims)?);
        let (dtype, count) = (element.dtype()?, Layout::contiguous(&shape)?.numel());
        let bits = element.integer().map_or(8 * dtype.size(), |(bits, _)| bits as usize);
        let check = |found: usize, needed: usize, unit: &str| {
            ensure!(
                found == needed,
                Format,
                "the file is damaged: {element} {shape:?} takes {needed} {unit}, but has {found}"
            );
            Ok(())
        };
        let needed = (count as u128 * bits as u128).div_ceil(8).try_into().unwrap_or(usize::MAX);
        let from_bytes = |bytes: &[u8]| {
            check(bytes.len(), needed, "bytes")?;
            match element.is_widened() {
                true => unpack(bytes, count, element)?.reshape(&*shape),
                false => Tensor::from_bytes(bytes, dtype, &shape),
            }
        };
        if let Some(bytes) = &self.raw_data {
            return from_bytes(bytes);
        }
        let listed = match element {
            Element::FLOAT => Tensor::new(&*self.float_data),
            Element::DOUBLE => Tensor::new(&*self.double_data),
            Element::INT64 => Tensor::new(&*self.int64_data),
            Element::UINT32 => {
                Tensor::new(Vec::from_iter(self.uint64_data.iter().map(|&own| own as u32 as i64)))
            }
            // Each number holds the bytes of one element, or one byte of packed elements.
            _ => {
                let width = bits.div_ceil(8);
                let bytes = |number: &i32| number.to_le_bytes().into_iter().take(width);
                return from_bytes(&Vec::from_iter(self.int32_data.iter().flat_map(bytes)));
            }
        }?;
        check(listed.numel(), count, "numbers")?;
        listed.reshape(shape)
    }

    /// Replaces the elements of a float tensor, and keeps its type.
    pub fn write(&mut self, values: &Tensor) -> Result<()> {
        self.raw_data = Some(values.to_dtype(self.element().dtype()?)?.to_bytes()?.into());
        (self.float_data, self.double_data, self.int32_data) = Default::default();
        Ok(())
    }
}

impl SparseTensor {
    /// The dense tensor.
    pub fn read(&self) -> Result<Tensor> {
        let (values, mut indices) = (self.values.read()?, self.indices.read()?);
        let layout = Layout::contiguous(&shape(&self.dims)?)?;
        if indices.rank() == 2 {
            let strides = Vec::from_iter(layout.strides().iter().map(|&stride| stride as i64));
            indices = indices.mul(Tensor::new(strides)?)?.sum(1)?;
        }
        let zeros = Tensor::zeros_with([layout.numel()], Create::like(&values))?;
        zeros.scatter(0, &indices, &values)?.reshape(layout.shape())
    }
}

fn shape(dims: &[i64]) -> Result<Vec<usize>> {
    match dims.iter().map(|&size| usize::try_from(size)).collect() {
        Ok(shape) => Ok(shape),
        Err(_) => bail!(Format, "the file is damaged: a tensor has the shape {dims:?}"),
    }
}

/// Reads `count` little-endian integers of a type that is widened, the first in the lowest bits.
fn unpack(bytes: &[u8], count: usize, element: Element) -> Result<Tensor> {
    let (bits, is_signed) = element.integer().expect("only integers are widened");
    let value = |index: usize| {
        let start = index * bits as usize;
        let own = bytes[start / 8..][..bits.div_ceil(8) as usize].iter().rev();
        let word = own.fold(0, |word, &byte| word << 8 | u64::from(byte)) >> (start % 8);
        let top = word << (64 - bits);
        if is_signed { top as i64 >> (64 - bits) } else { (top >> (64 - bits)) as i64 }
    };
    if element.dtype()? == DType::I64 {
        return Tensor::new(Vec::from_iter((0..count).map(value)));
    }
    let mut values = zeroed_vec::<i32>(count)?;
    values.iter_mut().enumerate().for_each(|(index, own)| *own = value(index) as i32);
    Tensor::new(values)
}
