//! ONNX's element types, and the dtypes that hold them.

use std::fmt;

use faltung::{DType, Result, Tensor};
use faltung_core::bail;

/// A code of `TensorProto.DataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Element(pub i32);

/// The names of the types, by their codes.
const NAMES: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool float16 \
    double uint32 uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 \
    float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2";

impl Element {
    pub const UNDEFINED: Element = Element(0);
    pub const FLOAT: Element = Element(1);
    pub const UINT8: Element = Element(2);
    pub const INT8: Element = Element(3);
    pub const UINT16: Element = Element(4);
    pub const INT16: Element = Element(5);
    pub const INT32: Element = Element(6);
    pub const INT64: Element = Element(7);
    pub const BOOL: Element = Element(9);
    pub const FLOAT16: Element = Element(10);
    pub const DOUBLE: Element = Element(11);
    pub const UINT32: Element = Element(12);
    pub const BFLOAT16: Element = Element(16);
    pub const UINT4: Element = Element(21);
    pub const INT4: Element = Element(22);
    pub const UINT2: Element = Element(25);
    pub const INT2: Element = Element(26);

    pub fn of(dtype: DType) -> Element {
        let has_dtype =
            |own: &Element| !own.is_widened() && own.dtype().is_ok_and(|own| own == dtype);
        (0..=Element::BFLOAT16.0).map(Element).find(has_dtype).unwrap_or(Element::UNDEFINED)
    }

    pub fn name(self) -> &'static str {
        NAMES.split(' ').nth(self.0 as usize).unwrap_or("unknown")
    }

    /// The number of bits of an integer type, and whether it is signed.
    pub fn integer(self) -> Option<(u32, bool)> {
        Some(match self {
            Element::UINT2 => (2, false),
            Element::INT2 => (2, true),
            Element::UINT4 => (4, false),
            Element::INT4 => (4, true),
            Element::UINT8 => (8, false),
            Element::INT8 => (8, true),
            Element::UINT16 => (16, false),
            Element::INT16 => (16, true),
            Element::UINT32 => (32, false),
            Element::INT32 => (32, true),
            Element::INT64 => (64, true),
            _ => return None,
        })
    }

    /// The lowest and the highest value of an integer type.
    pub fn range(self) -> Option<[i64; 2]> {
        let (bits, is_signed) = self.integer()?;
        let highest = i64::MAX >> (63 + u32::from(is_signed) - bits);
        Some([if is_signed { !highest } else { 0 }, highest])
    }

    /// The dtype of a model's inputs and outputs. An integer type that faltung lacks is widened.
    pub fn dtype(self) -> Result<DType> {
        Ok(match self {
            Element::BOOL => DType::Bool,
            Element::UINT8 => DType::U8,
            Element::UINT32 | Element::INT64 => DType::I64,
            Element::FLOAT16 => DType::F16,
            Element::BFLOAT16 => DType::BF16,
            Element::FLOAT => DType::F32,
            Element::DOUBLE => DType::F64,
            _ if self.integer().is_some() => DType::I32,
            _ => bail!(Unsupported, "faltung has no tensors of the type {self}"),
        })
    }

    /// The dtype within a graph, where 16-bit floats are computed in `f32`.
    pub fn computed(self) -> Result<DType> {
        Ok(match self.dtype()? {
            DType::F16 | DType::BF16 => DType::F32,
            dtype => dtype,
        })
    }

    pub fn is_float(self) -> bool {
        self.dtype().is_ok_and(DType::is_float)
    }

    /// Whether it is an integer type that a wider dtype holds.
    pub fn is_widened(self) -> bool {
        self.integer().is_some() && ![Self::UINT8, Self::INT32, Self::INT64].contains(&self)
    }

    /// Brings integers into this type's range, as overflow does.
    pub fn wrap(self, x: &Tensor) -> Result<Tensor> {
        match self.range().filter(|_| self.is_widened()) {
            Some([low, high]) => x.sub(low)?.remainder(high - low + 1)?.add(low),
            None => Ok(x.clone()),
        }
    }

    /// Converts to this type, and gives the result in its [`computed`](Element::computed) dtype.
    pub fn cast(self, x: &Tensor) -> Result<Tensor> {
        match self.is_widened() {
            true => self.wrap(&x.to_dtype(DType::I64)?)?.to_dtype(self.dtype()?),
            false => x.to_dtype(self.dtype()?)?.to_dtype(self.computed()?),
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
