//! One vector register, for any instruction set and either float type.

use std::ops::{Add, Div, Mul, Sub};

use bytemuck::{Zeroable, cast};
use faltung_core::DType;

use super::math::Real;
use super::{MAX_LANES, Ptr, Simd};

/// A type in which the vector kernels compute.
pub(crate) trait Float: Real + bytemuck::Pod {
    fn splat<S: Simd>(simd: S, value: Self) -> S::u32s;
    fn add_lanes<S: Simd>(simd: S, a: S::u32s, b: S::u32s) -> S::u32s;
    fn sub_lanes<S: Simd>(simd: S, a: S::u32s, b: S::u32s) -> S::u32s;
    fn mul_lanes<S: Simd>(simd: S, a: S::u32s, b: S::u32s) -> S::u32s;
    fn mul_add_lanes<S: Simd>(simd: S, a: S::u32s, b: S::u32s, c: S::u32s) -> S::u32s;
    /// `then` in the lanes where `a < b`, and `otherwise` in the rest.
    fn if_less<S: Simd>(simd: S, a_b_then_otherwise: [S::u32s; 4]) -> S::u32s;
}

macro_rules! float {
    ($type:ty: $splat:ident, $less:ident, $select:ident,
        $($name:ident($($operand:ident),*) = $instruction:ident),*) => {
        impl Float for $type {
            #[inline(always)]
            fn splat<S: Simd>(simd: S, value: $type) -> S::u32s {
                cast(simd.$splat(value))
            }

            #[inline(always)]
            fn if_less<S: Simd>(simd: S, [a, b, then, otherwise]: [S::u32s; 4]) -> S::u32s {
                cast(simd.$select(simd.$less(cast(a), cast(b)), cast(then), cast(otherwise)))
            }
            $(
                #[inline(always)]
                fn $name<S: Simd>(simd: S, $($operand: S::u32s),*) -> S::u32s {
                    cast(simd.$instruction($(cast($operand)),*))
                }
            )*
        }
    };
}

float!(f32: splat_f32s, less_than_f32s, select_f32s,
    add_lanes(a, b) = add_f32s, sub_lanes(a, b) = sub_f32s,
    mul_lanes(a, b) = mul_f32s, mul_add_lanes(a, b, c) = mul_add_f32s);
float!(f64: splat_f64s, less_than_f64s, select_f64s,
    add_lanes(a, b) = add_f64s, sub_lanes(a, b) = sub_f64s,
    mul_lanes(a, b) = mul_f64s, mul_add_lanes(a, b, c) = mul_add_f64s);

/// One register of `T`.
#[derive(Clone, Copy)]
pub(crate) struct Vector<T, S: Simd> {
    simd: S,
    words: S::u32s,
    element: std::marker::PhantomData<T>,
}

impl<T: Float, S: Simd> Vector<T, S> {
    pub const LANES: usize = size_of::<S::u32s>() / size_of::<T>();
    /// The 32-bit words in one lane.
    const WORDS: usize = size_of::<T>() / 4;

    #[inline(always)]
    fn new(simd: S, words: S::u32s) -> Self {
        Vector { simd, words, element: std::marker::PhantomData }
    }

    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self::new(simd, Zeroable::zeroed())
    }

    #[inline(always)]
    pub fn splat(simd: S, value: T) -> Self {
        Self::new(simd, T::splat(simd, value))
    }

    /// # Safety
    /// A whole vector at `from` is readable.
    #[inline(always)]
    pub unsafe fn load(simd: S, from: Ptr<T>) -> Self {
        // SAFETY: the caller's promise.
        Self::new(simd, unsafe { from.cast().read() })
    }

    /// # Safety
    /// A whole vector at `to` is writable.
    #[inline(always)]
    pub unsafe fn store(self, to: Ptr<T>) {
        // SAFETY: the caller's promise.
        unsafe { to.cast().write(self.words) }
    }

    /// Loads `count` elements, or a whole vector if there are more. Other lanes are zero.
    ///
    /// # Safety
    /// Those elements are readable.
    #[inline(always)]
    pub unsafe fn load_up_to(simd: S, from: Ptr<T>, count: usize) -> Self {
        // SAFETY: either way, no more than `count` elements are read.
        unsafe {
            if count >= Self::LANES {
                return Self::load(simd, from);
            }
            Self::new(simd, simd.load_words(from.access(count).cast(), count * Self::WORDS))
        }
    }

    /// [`load_up_to`](Self::load_up_to) for at most a vector, with no branch where loads take a
    /// mask.
    ///
    /// # Safety
    /// Those elements are readable.
    #[inline(always)]
    pub unsafe fn load_first(simd: S, from: Ptr<T>, count: usize) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            if !S::MASKS {
                return Self::load_up_to(simd, from, count);
            }
            Self::new(simd, simd.load_words(from.access(count).cast(), count * Self::WORDS))
        }
    }

    /// Stores the first `count` lanes, or all if there are fewer.
    ///
    /// # Safety
    /// Those elements are writable.
    #[inline(always)]
    pub unsafe fn store_up_to(self, to: Ptr<T>, count: usize) {
        // SAFETY: either way, no more than `count` elements are written.
        unsafe {
            if count >= Self::LANES {
                return self.store(to);
            }
            self.simd.store_words(to.access(count).cast(), count * Self::WORDS, self.words);
        }
    }

    /// `self * factor + addend`
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        if !S::FUSED {
            return self * factor + addend;
        }
        Self::new(self.simd, T::mul_add_lanes(self.simd, self.words, factor.words, addend.words))
    }

    /// Holds each lane between two bounds, and keeps NaN.
    #[inline(always)]
    pub fn clamp(self, low: Self, high: Self) -> Self {
        let all @ [x, low, high] = [self.words, low.words, high.words];
        let own =
            if size_of::<T>() == 4 { self.simd.clamp(all) } else { self.simd.clamp_doubles(all) };
        if let Some(words) = own {
            return Self::new(self.simd, words);
        }
        let below_high = T::if_less(self.simd, [high, x, high, x]);
        Self::new(self.simd, T::if_less(self.simd, [x, low, low, below_high]))
    }

    /// A bit for each lane that is at most `low`, or at least `high`.
    #[inline(always)]
    pub fn outside(self, low: Self, high: Self) -> u32 {
        let all = [self.words, low.words, high.words];
        if size_of::<T>() == 4
            && let Some(bits) = self.simd.outside(all)
        {
            return bits;
        }
        let lanes = bytemuck::cast_slice::<_, T>(&all);
        (0..Self::LANES).fold(0, |bits, i| {
            let [x, low, high] = [0, 1, 2].map(|which| lanes[which * Self::LANES + i]);
            bits | u32::from((x <= low) | (x >= high)) << i
        })
    }

    /// Zeros each lane whose bit is not set.
    #[inline(always)]
    pub fn keep(self, bits: u32) -> Self {
        let lane_bits = const {
            let (mut bits, mut word) = ([0u32; MAX_LANES], 0);
            while word < MAX_LANES {
                bits[word] = 1 << (word / Self::WORDS);
                word += 1;
            }
            bits
        };
        let (simd, places) = (self.simd, first_words::<S>(&lane_bits));
        let is_set = simd.equal_u32s(simd.and_u32s(simd.splat_u32s(bits), places), places);
        Self::new(simd, simd.select_u32s(is_set, self.words, Zeroable::zeroed()))
    }

    /// Whether every lane is less than `limit`, which NaN is not.
    #[inline(always)]
    pub fn is_below(self, limit: T) -> bool {
        let words = [self.words];
        bytemuck::cast_slice::<_, T>(&words).iter().fold(true, |all, &lane| all & (lane < limit))
    }

    #[inline(always)]
    pub fn permute(self, permutation: &Permutation) -> Self {
        Self::new(self.simd, self.simd.permute(self.words, first_words::<S>(&permutation.0)))
    }
}

impl<S: Simd> Vector<f32, S> {
    /// The sum of the lanes.
    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.simd.reduce_sum_f32s(cast(self.words))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self::new(self.simd, self.simd.and_u32s(self.words, self.simd.splat_u32s(u32::MAX >> 1)))
    }

    /// Zero in the lanes whose sign bit is set. Integer units do that, which leaves the others free.
    #[inline(always)]
    pub fn without_negatives(self) -> Self {
        Self::new(self.simd, cast(self.simd.max_i32s(cast(self.words), Zeroable::zeroed())))
    }

    /// `then` in the lanes that are above zero, and `otherwise` in the rest.
    #[inline(always)]
    pub fn if_positive(self, then: Self, otherwise: Self) -> Self {
        let operands = [Zeroable::zeroed(), self.words, then.words, otherwise.words];
        Self::new(self.simd, f32::if_less(self.simd, operands))
    }

    /// The float whose sign and exponent are the lowest 9 bits of each lane.
    #[inline(always)]
    pub fn low_bits_as_exponent(self) -> Self {
        Self::new(self.simd, self.simd.mul_u32s(self.words, self.simd.splat_u32s(1 << 23)))
    }
}

impl<S: Simd> Div for Vector<f32, S> {
    type Output = Self;

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        Self::new(self.simd, cast(self.simd.div_f32s(cast(self.words), cast(other.words))))
    }
}

/// As many of the words as one vector holds.
#[inline(always)]
fn first_words<S: Simd>(words: &[u32; MAX_LANES]) -> S::u32s {
    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(words)[..size_of::<S::u32s>()])
}

/// Where each word of a vector comes from, for any instruction set.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Permutation([u32; MAX_LANES]);

impl Permutation {
    /// Fills each lane of `dtype` from `source(lane)`.
    pub fn new(dtype: DType, source: &dyn Fn(usize) -> usize) -> Permutation {
        let words = dtype.size() / 4;
        let source = |word: usize| (source(word / words) * words + word % words) as u32;
        Permutation(std::array::from_fn(source))
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $lanes:ident),*) => {$(
        impl<T: Float, S: Simd> $trait for Vector<T, S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::new(self.simd, T::$lanes(self.simd, self.words, other.words))
            }
        }
    )*};
}

operators!(Add add add_lanes, Sub sub sub_lanes, Mul mul mul_lanes);
