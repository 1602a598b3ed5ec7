//! Vector instructions, chosen at run time.
//!
//! A kernel is written once, generic over [`Simd`], and entered through [`vectorize!`]. All that it
//! calls, closures too, must be `#[inline(always)]`: code that is not inlined into the function
//! that enables the instruction set calls each intrinsic as a function.

mod activation;
mod formulas;
mod four;
pub(crate) mod halves;
mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod number;
mod portable;
mod ptr;
mod slope;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use activation::{Activation, Rows};
use bytemuck::{Zeroable, cast_slice, cast_slice_mut};
use faltung_core::DType;
pub(crate) use formulas::{Apply, MAX_OPERANDS};
pub(crate) use number::{
    Flag, Number, Stored, wide, with_bits, with_float, with_number, with_stored,
};
pub(crate) use portable::PORTABLE;
pub(crate) use ptr::Ptr;
pub(crate) use slope::{GradRows, Products, Slope};
pub(crate) use vector::{Float, Permutation, Vector};

/// An instruction set that this machine runs. Only detection can make one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Portable(portable::Portable),
}

/// Runs `body` with `simd` bound to the instruction set, in a function compiled for it.
///
/// Given an element type as well, it does so only for `f32`. Other types get the portable variant.
macro_rules! vectorize {
    ($isa:expr, |$simd:pat_param| $body:expr) => {
        $crate::simd::vectorize!($isa, f32, |$simd| $body)
    };
    ($isa:expr, $T:ty, |$simd:pat_param| $body:expr) => {
        $crate::simd::vectorize!(@match $isa, true, $crate::simd::is_f32::<$T>(), $simd, $body)
    };
    (@match $isa:expr, $avx512:literal, $wanted:expr, $simd:pat_param, $body:expr) => {{
        #[allow(unused_imports)]
        use $crate::simd::{Isa, Simd};
        match $isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) if const { $avx512 && $wanted } =>
                Simd::enter(simd, #[inline(always)] |$simd| $body),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) if const { $wanted } =>
                Simd::enter(simd, #[inline(always)] |$simd| $body),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) if const { $wanted } =>
                Simd::enter(simd, #[inline(always)] |$simd| $body),
            _ => Simd::enter($crate::simd::PORTABLE, #[inline(always)] |$simd| $body),
        }
    }};
}

/// [`vectorize!`] for a memory-bound loop, in which AVX-512 would gain nothing over AVX2.
macro_rules! vectorize_streaming {
    ($isa:expr, |$simd:pat_param| $body:expr) => {
        $crate::simd::vectorize_streaming!($isa, f32, |$simd| $body)
    };
    ($isa:expr, $T:ty, |$simd:pat_param| $body:expr) => {
        $crate::simd::vectorize!(@match $isa.without_avx512(), false, $crate::simd::is_f32::<$T>(),
            $simd, $body)
    };
}
pub(crate) use {vectorize, vectorize_streaming};

pub(crate) const fn is_f32<T: Stored>() -> bool {
    matches!(T::DTYPE, DType::F32)
}

/// Whether a micro-kernel is compiled in all its sizes. Otherwise it has one plain variant.
pub(crate) const fn is_tuned<T: Stored, S: Simd>() -> bool {
    is_f32::<T>() && S::TUNED
}

impl Isa {
    /// The instruction sets of this machine, the widest first.
    pub fn available() -> impl Iterator<Item = Isa> {
        [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Isa::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Isa::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Isa::Neon),
            Some(Isa::Portable(PORTABLE)),
        ]
        .into_iter()
        .flatten()
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    /// The elements of `dtype` in one vector.
    #[inline]
    pub fn lanes(self, dtype: DType) -> usize {
        self.facts().1 >> dtype.size().trailing_zeros()
    }

    /// The number of vector registers.
    #[inline]
    pub fn registers(self) -> usize {
        self.facts().2
    }

    /// [`is_tuned`] at run time.
    #[inline]
    pub fn is_tuned(self, dtype: DType) -> bool {
        dtype == DType::F32 && self.facts().3
    }

    #[inline]
    pub fn without_avx512(self) -> Isa {
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => Isa::Avx2(*simd),
            other => other,
        }
    }

    #[inline]
    fn facts(self) -> (&'static str, usize, usize, bool) {
        fn of<S: Simd>(_: S) -> (&'static str, usize, usize, bool) {
            (S::NAME, size_of::<S::u32s>(), S::REGISTERS, S::TUNED)
        }
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(simd) => of(simd),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(simd) => of(simd),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(simd) => of(simd),
            Isa::Portable(simd) => of(simd),
        }
    }
}

/// The most 32-bit lanes that any instruction set has.
pub(crate) const MAX_LANES: usize = 16;

/// What the kernels need beyond `pulp`: moves of 32-bit words. The defaults are portable.
pub(crate) trait Simd: pulp::Simd {
    const NAME: &'static str;
    /// Whether multiply-add is one instruction. Otherwise `pulp` would emulate its single rounding.
    const FUSED: bool = true;
    /// Whether a load of some lanes is one instruction.
    const MASKS: bool = false;
    const REGISTERS: usize = Self::REGISTER_COUNT;
    /// Whether machines are expected to run this, and not only to fall back on it.
    const TUNED: bool = true;

    /// Calls `kernel` in a function that is compiled for this instruction set.
    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce(Self) -> R) -> R {
        pulp::Simd::vectorize(
            self,
            #[inline(always)]
            || kernel(self),
        )
    }

    /// Fetches a cache line that is about to be written.
    #[inline(always)]
    fn prefetch_for_write<T>(self, _address: *const T) {}

    /// Loads `count` words, at most a vector of them, and fills the rest with zeros.
    ///
    /// # Safety
    /// `count` words at `from` are readable.
    #[inline(never)]
    unsafe fn load_words(self, from: *const u32, count: usize) -> Self::u32s {
        let mut vector = [Self::u32s::zeroed()];
        for (lane, word) in cast_slice_mut::<_, u32>(&mut vector).iter_mut().enumerate() {
            if lane < count {
                // SAFETY: the lane is one of the first `count`.
                *word = unsafe { from.add(lane).read() };
            }
        }
        vector[0]
    }

    /// Stores the first `count` words, at most a vector of them.
    ///
    /// # Safety
    /// `count` words at `to` are writable.
    #[inline(never)]
    unsafe fn store_words(self, to: *mut u32, count: usize, vector: Self::u32s) {
        for (lane, &word) in cast_slice::<_, u32>(&[vector]).iter().enumerate() {
            if lane < count {
                // SAFETY: the lane is one of the first `count`.
                unsafe { to.add(lane).write(word) };
            }
        }
    }

    /// Loads `count` values of 16 bits, at most a vector of them, into the low halves of words.
    ///
    /// # Safety
    /// They are readable.
    #[inline(always)]
    unsafe fn load_halves(self, from: *const u16, count: usize) -> Self::u32s {
        let (mut halves, mut words) = ([0u16; MAX_LANES], [Self::u32s::zeroed()]);
        // SAFETY: the caller's promise. A whole vector's count is a constant where this is inlined.
        unsafe { from.copy_to_nonoverlapping(halves.as_mut_ptr(), count) };
        for (word, half) in cast_slice_mut::<_, u32>(&mut words).iter_mut().zip(halves) {
            *word = half.into();
        }
        words[0]
    }

    /// Stores the low halves of the first `count` words, whose high halves are zero.
    ///
    /// # Safety
    /// They are writable.
    #[inline(always)]
    unsafe fn store_halves(self, to: *mut u16, count: usize, words: Self::u32s) {
        let mut halves = [0u16; MAX_LANES];
        for (half, &word) in halves.iter_mut().zip(cast_slice::<_, u32>(&[words])) {
            *half = word as u16;
        }
        // SAFETY: the caller's promise.
        unsafe { halves.as_ptr().copy_to_nonoverlapping(to, count) };
    }

    /// From an `f16` in the low half of each word to an `f32`.
    #[inline(always)]
    fn widen_halves(self, halves: Self::u32s) -> Self::u32s {
        halves::from_f16(self, halves)
    }

    /// The reverse of [`widen_halves`](Self::widen_halves), to the nearest.
    #[inline(always)]
    fn narrow_to_halves(self, words: Self::u32s) -> Self::u32s {
        halves::to_f16(self, words)
    }

    /// The words `a[0], b[0], a[1], b[1], ..`, in two vectors.
    #[inline(always)]
    fn zip(self, a: Self::u32s, b: Self::u32s) -> [Self::u32s; 2] {
        let (both, mut zipped) = ([a, b], [a, b]);
        for (i, word) in cast_slice_mut::<_, u32>(&mut zipped).iter_mut().enumerate() {
            *word = cast_slice(&both)[i % 2 * Self::U32_LANES + i / 2];
        }
        zipped
    }

    /// The words `vector[sources[0]], vector[sources[1]], ..`.
    #[inline(always)]
    fn permute(self, vector: Self::u32s, sources: Self::u32s) -> Self::u32s {
        let mut result = [sources];
        for word in cast_slice_mut::<_, u32>(&mut result) {
            *word = cast_slice(&[vector])[*word as usize % Self::U32_LANES];
        }
        result[0]
    }

    /// For `[x, low, high]` of `f32`, `x` held between the others with NaN kept, if there are
    /// instructions for that.
    #[inline(always)]
    fn clamp(self, _vectors: [Self::u32s; 3]) -> Option<Self::u32s> {
        None
    }

    /// The same for `f64`.
    #[inline(always)]
    fn clamp_doubles(self, _vectors: [Self::u32s; 3]) -> Option<Self::u32s> {
        None
    }

    /// For `[x, low, high]` of `f32`, a bit for each lane where `x <= low` or `x >= high`, if there
    /// are instructions for that.
    #[inline(always)]
    fn outside(self, _vectors: [Self::u32s; 3]) -> Option<u32> {
        None
    }

    /// Asks for the cache line at `address`, which need not be valid, to be brought into L2.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}
}
