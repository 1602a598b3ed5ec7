//! The element types as memory holds them, and conversions between them.

use std::ops::{Add, Mul, Sub};

use bytemuck::cast;
use faltung_core::DType;
use half::{bf16, f16};

/// A `bool` that may be any byte, since a buffer can be filled with anything.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Flag(u8);

/// An element in memory. Every bit pattern is valid.
pub(crate) trait Stored: Copy + Send + Sync + 'static {
    const DTYPE: DType;
    /// The type that arithmetic on these elements is done in. It holds each of them exactly.
    type Wide: Number;

    fn widen(self) -> Self::Wide;
    fn narrow<N: Number>(number: N) -> Self;

    #[inline(always)]
    fn convert<To: Stored>(self) -> To {
        To::narrow(self.widen())
    }
}

/// One of the three types that arithmetic is done in.
pub(crate) trait Number: Stored<Wide = Self> + PartialOrd {
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const HIGHEST: Self;

    fn to_i64(self) -> i64;
    fn to_f32(self) -> f32;
    fn to_f64(self) -> f64;
    /// The sum, which wraps for integers. So do the difference and the product.
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// NaN if `other` is, and else this number.
    fn or_nan_of(self, other: Self) -> Self;

    /// The larger one, or NaN if either is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        if other > self { other } else { self }.or_nan_of(other)
    }

    /// The smaller one, or NaN if either is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        if other < self { other } else { self }.or_nan_of(other)
    }
}

macro_rules! stored {
    ($($type:ty, $dtype:ident, $wide:ty, |$value:ident| $widen:expr,
        |$number:ident| $narrow:expr;)*) => {$(
        impl Stored for $type {
            const DTYPE: DType = DType::$dtype;
            type Wide = $wide;

            #[inline(always)]
            fn widen(self) -> $wide {
                let $value = self;
                $widen
            }

            #[inline(always)]
            fn narrow<N: Number>($number: N) -> $type {
                $narrow
            }
        }
    )*};
}

stored! {
    Flag, Bool, i64, |x| (x.0 != 0).into(), |n| Flag((n != N::ZERO).into());
    u8, U8, i64, |x| x.into(), |n| n.to_i64() as u8;
    i32, I32, i64, |x| x.into(), |n| n.to_i64() as i32;
    i64, I64, i64, |x| x, |n| n.to_i64();
    f16, F16, f32, |x| x.to_f32(), |n| f16::from_f32(n.to_f32());
    bf16, BF16, f32, |x| x.to_f32(), |n| bf16::from_f32(n.to_f32());
    f32, F32, f32, |x| x, |n| n.to_f32();
    f64, F64, f64, |x| x, |n| n.to_f64();
}

macro_rules! numbers {
    ($($type:ty, $lowest:expr, $highest:expr, $plus:expr, $minus:expr, $times:expr,
        $bits:ty;)*) => {$(
        impl Number for $type {
            const ZERO: $type = 0 as $type;
            const ONE: $type = 1 as $type;
            const LOWEST: $type = $lowest;
            const HIGHEST: $type = $highest;

            numbers!(@casts to_i64 i64, to_f32 f32, to_f64 f64);
            numbers!(@operations plus $plus, minus $minus, times $times);

            /// As a choice between the two, a running maximum would compile to slow masked stores.
            #[inline(always)]
            fn or_nan_of(self, other: Self) -> Self {
                let nan: $bits = if Number::is_nan(other) { cast(other) } else { 0 };
                cast(cast::<_, $bits>(self) | nan)
            }
        }
    )*};
    (@casts $($name:ident $type:ty),*) => {$(
        #[inline(always)]
        fn $name(self) -> $type {
            self as $type
        }
    )*};
    (@operations $($name:ident $operation:expr),*) => {$(
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            $operation(self, other)
        }
    )*};
}

numbers! {
    i64, i64::MIN, i64::MAX, i64::wrapping_add, i64::wrapping_sub, i64::wrapping_mul, u64;
    f32, f32::NEG_INFINITY, f32::INFINITY, f32::add, f32::sub, f32::mul, u32;
    f64, f64::NEG_INFINITY, f64::INFINITY, f64::add, f64::sub, f64::mul, u64;
}

/// The dtype that arithmetic on `dtype` is done in.
#[inline]
pub(crate) fn wide(dtype: DType) -> DType {
    match dtype {
        DType::F64 => DType::F64,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I64,
    }
}

/// Evaluates `body` with `T` as the [`Stored`] type of `dtype`.
macro_rules! with_stored {
    ($dtype:expr, |$T:ident| $body:expr) => {
        $crate::simd::with_stored!(@match $dtype, $T, $body, Bool $crate::simd::Flag, U8 u8,
            I32 i32, I64 i64, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
    (@match $dtype:expr, $T:ident, $body:expr, $($variant:ident $type:ty),*) => {
        match $dtype {
            $(faltung_core::DType::$variant => {
                type $T = $type;
                $body
            })*
            other => panic!("this kernel does not take {other}"),
        }
    };
}

/// Evaluates `body` with `T` as the [`Number`] that arithmetic on `dtype` is done in.
macro_rules! with_number {
    ($dtype:expr, |$T:ident| $body:expr) => {
        $crate::simd::with_stored!(@match $crate::simd::wide($dtype), $T, $body,
            I64 i64, F32 f32, F64 f64)
    };
}

/// Like [`with_number!`], for a floating-point dtype.
macro_rules! with_float {
    ($dtype:expr, |$T:ident| $body:expr) => {
        $crate::simd::with_stored!(@match $crate::simd::wide($dtype), $T, $body,
            F32 f32, F64 f64)
    };
}

/// Evaluates `body` with `T` as an integer of the size of `dtype`, for kernels that only move data.
macro_rules! with_bits {
    ($dtype:expr, |$T:ident| $body:expr) => {
        $crate::simd::with_bits!(@match $dtype.size(), $T, $body, 1 u8, 2 u16, 4 u32, _ u64)
    };
    (@match $size:expr, $T:ident, $body:expr, $($bytes:tt $type:ty),*) => {
        match $size {
            $($bytes => {
                type $T = $type;
                $body
            })*
        }
    };
}

pub(crate) use {with_bits, with_float, with_number, with_stored};
