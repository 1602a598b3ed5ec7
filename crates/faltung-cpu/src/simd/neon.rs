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

    /// The portable forms of this and the next make LLVM keep a tile's `f64` sums lane by lane.
    #[inline(always)]
    unsafe fn load_words(self, from: *const u32, count: usize) -> Self::u32s {
        // SAFETY: `self` proves NEON, and each arm reads `count` words.
        cast(unsafe {
            let zeros = vdupq_n_u32(0);
            match count {
                0 => zeros,
                1 => vld1q_lane_u32::<0>(from, zeros),
                2 => vcombine_u32(vld1_u32(from), vget_low_u32(zeros)),
                3 => vcombine_u32(
                    vld1_u32(from),
                    vld1_lane_u32::<0>(from.add(2), vget_low_u32(zeros)),
                ),
                _ => vld1q_u32(from),
            }
        })
    }

    #[inline(always)]
    unsafe fn store_words(self, to: *mut u32, count: usize, vector: Self::u32s) {
        // SAFETY: `self` proves NEON, and `count` words are written.
        unsafe {
            match count {
                0 => {}
                1 => vst1q_lane_u32::<0>(to, cast(vector)),
                2 => vst1_u32(to, vget_low_u32(cast(vector))),
                3 => {
                    vst1_u32(to, vget_low_u32(cast(vector)));
                    vst1q_lane_u32::<2>(to.add(2), cast(vector));
                }
                _ => vst1q_u32(to, cast(vector)),
            }
        }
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
    fn clamp_doubles(self, [x, low, high]: [Self::u32s; 3]) -> Option<Self::u32s> {
        // SAFETY: as above.
        Some(cast(unsafe { vminq_f64(cast(high), vmaxq_f64(cast(low), cast(x))) }))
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
