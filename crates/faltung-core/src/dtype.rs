use std::convert::identity;
use std::fmt;

use half::{bf16, f16};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// `false` or `true`, stored as a byte that is 0 or 1.
    Bool,
    /// 8-bit unsigned integer.
    U8,
    /// 32-bit signed integer.
    I32,
    /// 64-bit signed integer.
    I64,
    /// IEEE 754 half precision.
    F16,
    /// bfloat16: the upper half of an `f32`.
    BF16,
    /// IEEE 754 single precision, the default.
    F32,
    /// IEEE 754 double precision.
    F64,
}

impl DType {
    /// The bytes that one element takes.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            DType::Bool | DType::U8 => 1,
            DType::F16 | DType::BF16 => 2,
            DType::I32 | DType::F32 => 4,
            DType::I64 | DType::F64 => 8,
        }
    }

    /// Whether this is a floating-point type. Only those have gradients.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, DType::F16 | DType::BF16 | DType::F32 | DType::F64)
    }

    /// The dtype in which two tensors of these dtypes are combined, as `torch.promote_types`.
    #[inline]
    pub fn promote(self, other: DType) -> DType {
        match (self, other) {
            (DType::F16, DType::BF16) | (DType::BF16, DType::F16) => DType::F32,
            _ if self as u8 >= other as u8 => self,
            _ => other,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A Rust type that tensors hold: one for each [`DType`].
pub trait Element: sealed::Sealed + Copy + fmt::Debug + PartialOrd + Send + Sync + 'static {
    /// The dtype of a tensor of these.
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed: bytemuck::NoUninit {
        /// A type of the same size for which all bits are valid.
        type Raw: bytemuck::Pod;

        fn from_raw(raw: Self::Raw) -> Self;
    }
}

macro_rules! elements {
    ($($type:ty: $dtype:ident, $raw:ty, $from_raw:expr;)*) => {$(
        impl sealed::Sealed for $type {
            type Raw = $raw;

            #[inline]
            fn from_raw(raw: $raw) -> $type {
                $from_raw(raw)
            }
        }

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    bool: Bool, u8, |byte| byte != 0;
    u8: U8, u8, identity;
    i32: I32, i32, identity;
    i64: I64, i64, identity;
    f16: F16, f16, identity;
    bf16: BF16, bf16, identity;
    f32: F32, f32, identity;
    f64: F64, f64, identity;
}
