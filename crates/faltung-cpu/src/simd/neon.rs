use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;
use pulp::aarch64::Neon;

use super::Simd;

impl Simd for Neon {
    const NAME: &'static str = "neon";

    /// NEON is part of the target, so nothing else would keep a kernel out of its caller.
    #[inline(never)]
    fn enter<R>(self, kernel: impl FnOnce(Self) -> R) -> R {
        kernel(self)
    }

    #[inline(always)]
    fn zip(self, a: Self::u32s, b: Self::u32s) -> [Self::u32s; 2] {
        // SAFETY: `self` proves NEON.
        unsafe { [cast(vzip1q_u32(cast(a), cast(b))), cast(vzip2q_u32(cast(a), cast(b)))] }
    }

    #[inline(always)]
    fn permute(self, vector: Self::u32s, sources: Self::u32s) -> Self::u32s {
        // SAFETY: `self` proves NEON.
        unsafe {
            // The instruction picks bytes, and word `i` has those from `4 i` to `4 i + 3`.
            let words = vandq_u32(cast(sources), vdupq_n_u32(3));
            let bytes = vmlaq_n_u32(vdupq_n_u32(0x0302_0100), words, 0x0404_0404);
            cast(vqtbl1q_u8(cast(vector), cast(bytes)))
        }
    }

    #[inline(always)]
    fn clamp(self, [x, low, high]: [Self::u32s; 3]) -> Option<Self::u32s> {
        // SAFETY: `self` proves NEON, whose minimum and maximum keep NaN.
        Some(cast(unsafe { vminq_f32(cast(high), vmaxq_f32(cast(low), cast(x))) }))
    }

    #[inline(always)]
    fn outside(self, [x, low, high]: [Self::u32s; 3]) -> Option<u32> {
        // SAFETY: `self` proves NEON.
        unsafe {
            let lanes = vorrq_u32(vcleq_f32(cast(x), cast(low)), vcleq_f32(cast(high), cast(x)));
            Some(vaddvq_u32(vandq_u32(lanes, cast([1u32, 2, 4, 8]))))
        }
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe {
            asm!("prfm pldl2keep, [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags));
        }
    }
}
