//! Vectorised passes over three rows at once. A kernel with fewer operands repeats one.

use std::hint::black_box;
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
    let mut totals = black_box(totals);
    let mut rest = [a_rest, &b_rest[..a_rest.len()], &c_rest[..a_rest.len()]];
    halve::<T, 8>(&mut totals, &mut rest, &term, &combine);
    halve::<T, 4>(&mut totals, &mut rest, &term, &combine);
    halve::<T, 2>(&mut totals, &mut rest, &term, &combine);
    halve::<T, 1>(&mut totals, &mut rest, &term, &combine);
    totals[0]
}

/// Combines `2 N` totals into `N`, and those with `N` more terms if so many are left.
#[inline(always)]
fn halve<T: Number, const N: usize>(
    totals: &mut [T; TOTALS],
    rest: &mut [&[T]; 3],
    term: &impl Fn(T, T, T) -> T,
    combine: &impl Fn(T, T) -> T,
) {
    for i in 0..N {
        totals[i] = combine(totals[i], totals[i + N]);
    }
    let [a, b, c] = *rest;
    if let (Some(x), Some(y), Some(z)) =
        (a.first_chunk::<N>(), b.first_chunk::<N>(), c.first_chunk::<N>())
    {
        for i in 0..N {
            totals[i] = combine(totals[i], term(x[i], y[i], z[i]));
        }
        *rest = [&a[N..], &b[N..], &c[N..]];
    }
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
