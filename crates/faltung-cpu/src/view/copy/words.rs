//! Vectors of 32-bit words from memory and back, where 16-bit floats become `f32` on the way.

use half::{bf16, f16};

use crate::simd::{Ptr, Simd, Stored, halves};

/// An element that travels in one word.
pub(super) trait Word: Stored {
    /// Loads `count` elements, at most a vector of them.
    ///
    /// # Safety
    /// They are readable.
    unsafe fn load<S: Simd>(simd: S, from: Ptr<Self>, count: usize) -> S::u32s;

    /// Stores `count` elements, at least one and at most a vector of them.
    ///
    /// # Safety
    /// They are writable.
    unsafe fn store<S: Simd>(simd: S, to: Ptr<Self>, count: usize, words: S::u32s);
}

/// This also moves `i32`, whose bits are not looked at.
impl Word for f32 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: Ptr<f32>, count: usize) -> S::u32s {
        // SAFETY: the caller's promise.
        unsafe {
            match count == S::U32_LANES {
                true => from.cast().read(),
                false => simd.load_words(from.access(count).cast(), count),
            }
        }
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(simd: S, to: Ptr<f32>, count: usize, words: S::u32s) {
        // SAFETY: the caller's promise.
        unsafe {
            match count == S::U32_LANES {
                true => to.cast().write(words),
                false if S::U32_LANES > 8 => {
                    simd.store_words(to.access(count).cast(), count, words)
                }
                false => {
                    // AVX2's masked store is slow on AMD's processors. Two plain ones may overlap.
                    let from = Ptr::new(&raw const words, 1).cast();
                    match count {
                        4.. => copy_ends::<4>(to, from, count),
                        2.. => copy_ends::<2>(to, from, count),
                        _ => copy_ends::<1>(to, from, count),
                    }
                }
            }
        }
    }
}

/// Copies the first `N` and the last `N` of `count` words.
///
/// # Safety
/// Both have `count` words, which is at least `N`.
#[inline(always)]
unsafe fn copy_ends<const N: usize>(to: Ptr<f32>, from: Ptr<f32>, count: usize) {
    for at in [0, count - N] {
        // SAFETY: the caller's promise.
        unsafe { to.add(at).cast::<[u32; N]>().write(from.add(at).cast().read()) };
    }
}

impl Word for f16 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: Ptr<f16>, count: usize) -> S::u32s {
        // SAFETY: the caller's promise.
        simd.widen_halves(unsafe { simd.load_halves(from.access(count).cast(), count) })
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(simd: S, to: Ptr<f16>, count: usize, words: S::u32s) {
        // SAFETY: the caller's promise.
        unsafe { simd.store_halves(to.access(count).cast(), count, simd.narrow_to_halves(words)) }
    }
}

impl Word for bf16 {
    #[inline(always)]
    unsafe fn load<S: Simd>(simd: S, from: Ptr<bf16>, count: usize) -> S::u32s {
        // SAFETY: the caller's promise.
        halves::from_bf16(simd, unsafe { simd.load_halves(from.access(count).cast(), count) })
    }

    #[inline(always)]
    unsafe fn store<S: Simd>(simd: S, to: Ptr<bf16>, count: usize, words: S::u32s) {
        // SAFETY: the caller's promise.
        unsafe { simd.store_halves(to.access(count).cast(), count, halves::to_bf16(simd, words)) }
    }
}
