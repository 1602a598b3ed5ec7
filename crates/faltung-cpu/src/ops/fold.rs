//! Vectorised passes over three rows at once. A kernel with fewer operands repeats one.

use std::mem::MaybeUninit;

use crate::simd::{Float, Number};

/// The independent totals of a fold, which become one or two vectors.
const TOTALS: usize = 16;
/// The elements that are summed in their own type, before `f64` takes over.
const PIECE: usize = 2048;

/// Combines `term` of each triple of elements.
#[inline(always)]
pub(super) fn fold<T: Number>(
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
    let (mut a, mut b, mut c) = (a_rest, &b_rest[..a_rest.len()], &c_rest[..a_rest.len()]);
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            totals[i] = combine(totals[i], totals[i + half]);
        }
        if a.len() >= half {
            for i in 0..half {
                totals[i] = combine(totals[i], term(a[i], b[i], c[i]));
            }
            (a, b, c) = (&a[half..], &b[half..], &c[half..]);
        }
    }
    totals[0]
}

/// The largest element, or NaN if there is one.
#[inline(always)]
pub(super) fn largest<T: Number>(row: &[T]) -> T {
    fold([row; 3], T::LOWEST, |x, _, _| x, T::maximum)
}

/// The smallest element, or NaN if there is one.
#[inline(always)]
pub(super) fn smallest<T: Number>(row: &[T]) -> T {
    fold([row; 3], T::HIGHEST, |x, _, _| x, T::minimum)
}

#[inline(always)]
pub(super) fn sum<T: Float>([a, b, c]: [&[T]; 3], term: impl Fn(T, T, T) -> T + Copy) -> T {
    let (mut total, mut start) = (0.0, 0);
    while start < a.len() {
        let piece = start..a.len().min(start + PIECE);
        let rows = [&a[piece.clone()], &b[piece.clone()], &c[piece]];
        total += fold(rows, T::ZERO, term, T::plus).to_f64();
        start += PIECE;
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
