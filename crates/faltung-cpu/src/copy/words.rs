//! Vectors of 32-bit words from memory and back, where 16-bit floats become `f32` on the way.

use half::{bf16, f16};

use crate::number::Stored;
use crate::simd::{Simd, halves};

/// An element that travels in one word.
pub(super) trait Word: Stored {
    /// Loads `count` elements, at most a vector of them.
    ///
    /// # Safety
    /// They are readable.
    unsafe fn load<S: Simd>(simd: S, from: *const Self, count: usize) -> S::u32s;

    /// Stores `count` elements, at most a vector of them.
    ///
    /// # Safety
    /// They are writable.
    unsafe fn store<S: Simd>(simd: S, to: *mut Self, count: usize, words: S::u32s);
}

/// This also moves `i32`, whose bits are not looked at.
impl Word for f32 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const f32, count: usize) -> S::u32s {
        // SAFETY: the caller's promise.
        unsafe {
            if count == S::U32_LANES {
                from.cast::<S::u32s>().read_unaligned()
            } else {
                simd.load_words(from.cast(), count)
            }
        }
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(simd: S, to: *mut f32, count: usize, words: S::u32s) {
        // SAFETY: the caller's promise.
        unsafe {
            if count == S::U32_LANES {
                to.cast::<S::u32s>().write_unaligned(words)
            } else {
                simd.store_words(to.cast(), count, words)
            }
        }
    }
}

impl Word for f16 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const f16, count: usize) -> S::u32s {
        // SAFETY: the caller's promise.
        simd.widen_halves(unsafe { simd.load_halves(from.cast(), count) })
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(simd: S, to: *mut f16, count: usize, words: S::u32s) {
        // SAFETY: the caller's promise.
        unsafe { simd.store_halves(to.cast(), count, simd.narrow_to_halves(words)) }
    }
}

impl Word for bf16 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: *const bf16, count: usize) -> S::u32s {
        // SAFETY: the caller's promise.
        halves::from_bf16(simd, unsafe { simd.load_halves(from.cast(), count) })
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(simd: S, to: *mut bf16, count: usize, words: S::u32s) {
        // SAFETY: the caller's promise.
        unsafe { simd.store_halves(to.cast(), count, halves::to_bf16(simd, words)) }
    }
}

#[cfg(test)]
mod tests {
    use faltung_core::{Array, Backend, DType, Layout};

    use super::*;
    use crate::testing::values;
    use crate::{Cpu, copy};

    /// Every 16-bit float, the numbers halfway between them, and those on both sides of that.
    #[test]
    fn conversions_round_as_the_half_crate_does() {
        type Conversions = (DType, fn(u16) -> f32, fn(f32) -> f32);
        let kinds: [Conversions; 2] = [
            (DType::F16, |bits| f16::from_bits(bits).into(), |x| f16::from_f32(x).into()),
            (DType::BF16, |bits| bf16::from_bits(bits).into(), |x| bf16::from_f32(x).into()),
        ];
        for ((dtype, exact, rounded), cpu) in
            kinds.into_iter().flat_map(|kind| Cpu::each_isa().map(move |cpu| (kind, cpu)))
        {
            let around = |bits: u16| {
                let half = exact(bits).midpoint(exact(bits.wrapping_add(1)));
                [exact(bits), half, half.next_down(), half.next_up(), exact(bits) * 1.0003]
            };
            let numbers: Vec<f32> = (0..=u16::MAX).flat_map(around).skip(1).collect();
            let layout = Layout::contiguous(&[numbers.len()]).unwrap();
            let wide = Array::new(
                cpu.upload(DType::F32, bytemuck::cast_slice(&numbers)).unwrap(),
                DType::F32,
                layout.clone(),
            );
            let narrow = copy::copied(cpu, &wide, dtype, &layout).unwrap();
            let back = values(&copy::copied(cpu, &narrow, DType::F32, &layout).unwrap());
            for (got, want) in back.into_iter().zip(numbers.iter().map(|&x| f64::from(rounded(x))))
            {
                assert!(
                    got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan()),
                    "{got} is not {want}"
                );
            }
        }
    }
}
