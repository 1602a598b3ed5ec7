//! Vectorised passes over three rows at once. A kernel with fewer operands repeats one.

use std::mem::MaybeUninit;

use crate::simd::Float;

/// The independent totals of a fold, which become one or two vectors.
const TOTALS: usize = 16;
/// The elements that are summed in their own type, before `f64` takes over.
const PIECE: usize = 2048;

/// Combines `term` of each triple of elements.
#[inline(always)]
pub(super) fn fold<T: Float>(
    [a, b, c]: [&[T]; 3],
    identity: T,
    term: impl Fn(T, T, T) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    let (a, a_rest) = a.as_chunks::<TOTALS>();
    let (b, b_rest) = b.as_chunks::<TOTALS>();
    let (c, c_rest) = c.as_chunks::<TOTALS>();
    let mut totals = [identity; TOTALS];
    for ((a, b), c) in a.iter().zip(b).zip(c) {
        for (i, total) in totals.iter_mut().enumerate() {
            *total = combine(*total, term(a[i], b[i], c[i]));
        }
    }
    // Without this barrier, the compiler vectorises the loop above to suit the pairwise sum below.
    let mut totals = std::hint::black_box(totals);
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            totals[i] = combine(totals[i], totals[i + half]);
        }
    }
    let mut total = totals[0];
    for ((&a, &b), &c) in a_rest.iter().zip(b_rest).zip(c_rest) {
        total = combine(total, term(a, b, c));
    }
    total
}

#[inline(always)]
pub(super) fn sum<T: Float>([a, b, c]: [&[T]; 3], term: impl Fn(T, T, T) -> T + Copy) -> T {
    let mut total = 0.0;
    for ((a, b), c) in a.chunks(PIECE).zip(b.chunks(PIECE)).zip(c.chunks(PIECE)) {
        total += fold([a, b, c], T::ZERO, term, T::plus).to_f64();
    }
    T::narrow(total)
}

/// Writes `value` of each triple of elements.
#[inline(always)]
pub(super) fn write<'a, T: Float>(
    to: &'a mut [MaybeUninit<T>],
    [a, b, c]: [&[T]; 3],
    value: impl Fn(T, T, T) -> T,
) -> &'a mut [T] {
    let (a, b, c) = (&a[..to.len()], &b[..to.len()], &c[..to.len()]);
    for i in 0..to.len() {
        to[i].write(value(a[i], b[i], c[i]));
    }
    // SAFETY: all were just written.
    unsafe { to.assume_init_mut() }
}
