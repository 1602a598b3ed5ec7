//! Between `f32` and 16-bit floats in the low halves of words, by integer arithmetic and without a
//! branch.

use bytemuck::cast;
use pulp::Simd;

const MAGNITUDE: u32 = 0x7fff_ffff;
const INFINITY: u32 = 0x7f80_0000;
/// The exponent bias of `f32` minus that of `f16`, in the exponent's place.
const REBIAS: u32 = 112 << 23;
/// The least normal `f16`.
const LEAST_NORMAL: u32 = 113 << 23;

/// A vector of words, whose operations take a constant.
#[derive(Clone, Copy)]
struct Words<S: Simd>(S, S::u32s);

macro_rules! with_constant {
    ($($name:ident $operation:ident),*) => {$(
        #[inline(always)]
        fn $name(self, constant: u32) -> Self {
            Words(self.0, self.0.$operation(self.1, self.0.splat_u32s(constant)))
        }
    )*};
}

impl<S: Simd> Words<S> {
    with_constant!(and and_u32s, plus add_u32s, minus sub_u32s, at_most min_u32s,
        up wrapping_dyn_shl_u32s, down wrapping_dyn_shr_u32s);

    #[inline(always)]
    fn join(self, other: Self) -> Self {
        Words(self.0, self.0.add_u32s(self.1, other.1))
    }

    #[inline(always)]
    fn plus_float(self, constant: f32) -> Self {
        Words(self.0, cast(self.0.add_f32s(cast(self.1), self.0.splat_f32s(constant))))
    }

    /// `below` where this is less than `limit`, and `rest` elsewhere. Neither has its top bit set.
    #[inline(always)]
    fn choose(self, limit: u32, below: Self, rest: Self) -> Self {
        let is_below = self.0.less_than_i32s(cast(self.1), self.0.splat_i32s(limit as i32));
        Words(self.0, self.0.select_u32s(is_below, below.1, rest.1))
    }

    /// Drops the low `bits`, rounding to the nearest, or the even one of two.
    #[inline(always)]
    fn round_off(self, bits: u32) -> Self {
        self.plus((1 << (bits - 1)) - 1).join(self.down(bits).and(1)).down(bits)
    }
}

#[inline(always)]
pub(crate) fn from_bf16<S: Simd>(simd: S, halves: S::u32s) -> S::u32s {
    Words(simd, halves).up(16).1
}

#[inline(always)]
pub(crate) fn to_bf16<S: Simd>(simd: S, words: S::u32s) -> S::u32s {
    let (words, nan) = (Words(simd, words), Words(simd, simd.splat_u32s(0x7fc0)));
    words.and(MAGNITUDE).choose(INFINITY + 1, words.round_off(16), nan).1
}

#[inline(always)]
pub(super) fn from_f16<S: Simd>(simd: S, halves: S::u32s) -> S::u32s {
    let (sign, size) = (Words(simd, halves).and(0x8000).up(16), Words(simd, halves).and(0x7fff));
    let normal = size.up(13).plus(REBIAS);
    let subnormal = size.up(13).plus(LEAST_NORMAL).plus_float(-f32::from_bits(LEAST_NORMAL));
    sign.join(size.choose(0x400, subnormal, size.choose(0x7c00, normal, normal.plus(REBIAS)))).1
}

#[inline(always)]
pub(super) fn to_f16<S: Simd>(simd: S, words: S::u32s) -> S::u32s {
    let (sign, size) = (Words(simd, words).down(16).and(0x8000), Words(simd, words).and(MAGNITUDE));
    let normal = size.minus(REBIAS).round_off(13).at_most(0x7c00);
    let nan = Words(simd, simd.splat_u32s(0x7e00));
    // Adding 0.5 rounds to a multiple of 2⁻²⁴, which is the spacing of subnormal `f16`s.
    let subnormal = size.plus_float(0.5).minus(0.5f32.to_bits());
    sign.join(size.choose(LEAST_NORMAL, subnormal, size.choose(INFINITY + 1, normal, nan))).1
}
