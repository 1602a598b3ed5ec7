use std::arch::x86_64::*;

use bytemuck::cast;
use pulp::x86::{V3, V4};

use super::Simd;

impl Simd for V4 {
    const NAME: &'static str = "avx512";
    const MASKS: bool = true;

    #[inline(always)]
    unsafe fn load_words(self, from: *const u32, count: usize) -> Self::u32s {
        // SAFETY: `self` proves AVX-512, and the lanes that the mask leaves out are not touched.
        cast(unsafe { _mm512_maskz_loadu_epi32(first_bits(count), from.cast()) })
    }

    #[inline(always)]
    unsafe fn store_words(self, to: *mut u32, count: usize, vector: Self::u32s) {
        // SAFETY: as in `load_words`.
        unsafe { _mm512_mask_storeu_epi32(to.cast(), first_bits(count), cast(vector)) }
    }

    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16, count: usize) -> Self::u32s {
        let mask = first_bits(count);
        // SAFETY: as in `load_words`.
        cast(unsafe { _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, from.cast())) })
    }

    #[inline(always)]
    unsafe fn store_halves(self, to: *mut u16, count: usize, words: Self::u32s) {
        let mask = first_bits(count);
        // SAFETY: as in `load_words`.
        unsafe { _mm256_mask_storeu_epi16(to.cast(), mask, _mm512_cvtepi32_epi16(cast(words))) }
    }

    #[inline(always)]
    fn widen_halves(self, halves: Self::u32s) -> Self::u32s {
        // SAFETY: `self` proves AVX-512.
        cast(unsafe { _mm512_cvtph_ps(_mm512_cvtepi32_epi16(cast(halves))) })
    }

    #[inline(always)]
    fn narrow_to_halves(self, words: Self::u32s) -> Self::u32s {
        // SAFETY: `self` proves AVX-512.
        cast(unsafe {
            _mm512_cvtepu16_epi32(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(words)))
        })
    }

    #[inline(always)]
    fn zip(self, a: Self::u32s, b: Self::u32s) -> [Self::u32s; 2] {
        let low: [u32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
        let high: [u32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
        [
            cast(self.avx512f._mm512_permutex2var_ps(cast(a), cast(low), cast(b))),
            cast(self.avx512f._mm512_permutex2var_ps(cast(a), cast(high), cast(b))),
        ]
    }

    #[inline(always)]
    fn permute(self, vector: Self::u32s, sources: Self::u32s) -> Self::u32s {
        cast(self.avx512f._mm512_permutexvar_ps(cast(sources), cast(vector)))
    }

    #[inline(always)]
    fn clamp(self, [x, low, high]: [Self::u32s; 3]) -> Option<Self::u32s> {
        // Given NaN, both instructions return their second operand.
        let raised = self.avx512f._mm512_max_ps(cast(low), cast(x));
        Some(cast(self.avx512f._mm512_min_ps(cast(high), raised)))
    }

    #[inline(always)]
    fn outside(self, [x, low, high]: [Self::u32s; 3]) -> Option<u32> {
        let below = self.avx512f._mm512_cmp_ps_mask::<_CMP_LE_OQ>(cast(x), cast(low));
        let above = self.avx512f._mm512_cmp_ps_mask::<_CMP_LE_OQ>(cast(high), cast(x));
        Some((below | above).into())
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        V3::prefetch(*self, address);
    }

    #[inline(always)]
    fn prefetch_for_write<T>(self, address: *const T) {
        V3::prefetch_for_write(*self, address);
    }
}

impl Simd for V3 {
    const NAME: &'static str = "avx2";
    const MASKS: bool = true;

    #[inline(always)]
    unsafe fn load_words(self, from: *const u32, count: usize) -> Self::u32s {
        // SAFETY: `self` proves AVX2, and the lanes that the mask leaves out are not touched.
        cast(unsafe { _mm256_maskload_ps(from.cast(), first_lanes(self, count)) })
    }

    #[inline(always)]
    unsafe fn store_words(self, to: *mut u32, count: usize, vector: Self::u32s) {
        // SAFETY: as in `load_words`.
        unsafe { _mm256_maskstore_ps(to.cast(), first_lanes(self, count), cast(vector)) }
    }

    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16, count: usize) -> Self::u32s {
        let mut halves = [0u16; 8];
        // SAFETY: the caller's promise. A whole vector's count is a constant where this is inlined.
        unsafe { from.copy_to_nonoverlapping(halves.as_mut_ptr(), count) };
        cast(self.avx2._mm256_cvtepu16_epi32(cast(halves)))
    }

    #[inline(always)]
    unsafe fn store_halves(self, to: *mut u16, count: usize, words: Self::u32s) {
        let [low, high]: [__m128i; 2] = cast(words);
        let halves: [u16; 8] = cast(self.sse4_1._mm_packus_epi32(low, high));
        // SAFETY: the caller's promise.
        unsafe { halves.as_ptr().copy_to_nonoverlapping(to, count) };
    }

    #[inline(always)]
    fn zip(self, a: Self::u32s, b: Self::u32s) -> [Self::u32s; 2] {
        let low = self.avx._mm256_unpacklo_ps(cast(a), cast(b));
        let high = self.avx._mm256_unpackhi_ps(cast(a), cast(b));
        [
            cast(self.avx._mm256_permute2f128_ps::<0x20>(low, high)),
            cast(self.avx._mm256_permute2f128_ps::<0x31>(low, high)),
        ]
    }

    #[inline(always)]
    fn permute(self, vector: Self::u32s, sources: Self::u32s) -> Self::u32s {
        cast(self.avx2._mm256_permutevar8x32_ps(cast(vector), cast(sources)))
    }

    #[inline(always)]
    fn clamp(self, [x, low, high]: [Self::u32s; 3]) -> Option<Self::u32s> {
        // Given NaN, both instructions return their second operand.
        Some(cast(self.avx._mm256_min_ps(cast(high), self.avx._mm256_max_ps(cast(low), cast(x)))))
    }

    #[inline(always)]
    fn outside(self, [x, low, high]: [Self::u32s; 3]) -> Option<u32> {
        let below = self.avx._mm256_cmp_ps::<_CMP_LE_OQ>(cast(x), cast(low));
        let above = self.avx._mm256_cmp_ps::<_CMP_LE_OQ>(cast(high), cast(x));
        Some(self.avx._mm256_movemask_ps(self.avx._mm256_or_ps(below, above)) as u32)
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: SSE is part of x86-64, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_for_write<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults. The few processors with AVX2 that lack this one skip it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nomem, nostack, preserves_flags))
        }
    }
}

#[inline(always)]
fn first_bits(count: usize) -> u16 {
    ((1u32 << count) - 1) as u16
}

#[inline(always)]
fn first_lanes(simd: V3, count: usize) -> __m256i {
    let lanes: [i32; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
    simd.avx2._mm256_cmpgt_epi32(simd.avx._mm256_set1_epi32(count as i32), cast(lanes))
}
