//! Vectorised passes over three rows at once. A kernel with fewer operands repeats one.

use std::mem::MaybeUninit;

use crate::simd::{Float, Number};

/// The independent totals of a fold, which become one or two vectors.
const TOTALS: usize = 16;
/// The elements that are summed in their own type, before `f64` takes over.
const PIECE: usize = 2048;

/// The short rows that are folded side by side, and the totals that each of them has.
pub(super) const TOGETHER: usize = 8;
/// Up to this length, a row by itself would spend most of its time in combining its totals.
const SHORT: usize = 128;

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

/// Folds each `len` values into one of `totals`. `term` also gets the number of the row.
#[inline(always)]
pub(super) fn fold_rows<T: Number>(
    totals: &mut [T],
    (values, len): (&[T], usize),
    identity: T,
    term: impl Fn(usize, T) -> T,
    combine: impl Fn(T, T) -> T + Copy,
) {
    assert!(values.len() == totals.len() * len);
    if len > SHORT {
        for (row, total) in totals.iter_mut().enumerate() {
            *total =
                fold([&values[row * len..][..len]; 3], identity, |x, _, _| term(row, x), combine);
        }
        return;
    }
    for (first, totals) in (0..).step_by(TOGETHER).zip(totals.chunks_mut(TOGETHER)) {
        // A group that is not full repeats its last row.
        let rows: [usize; TOGETHER] = std::array::from_fn(|i| first + i.min(totals.len() - 1));
        // SAFETY: each row has `len` values, as was asserted, and no column below is beyond that.
        let value =
            |i: usize, column: usize| unsafe { *values.get_unchecked(rows[i] * len + column) };
        let mut lanes = [[identity; TOGETHER]; TOGETHER];
        for chunk in 0..len / TOGETHER {
            for (i, lanes) in lanes.iter_mut().enumerate() {
                for (lane, total) in lanes.iter_mut().enumerate() {
                    *total = combine(*total, term(rows[i], value(i, chunk * TOGETHER + lane)));
                }
            }
        }
        // The barriers keep the compiler from vectorising one loop to suit another.
        let lanes = std::hint::black_box(lanes);
        let halves = std::hint::black_box(pairs::<T, 32>(lanes.as_flattened(), combine));
        let quarters = std::hint::black_box(pairs::<T, 16>(&halves, combine));
        let mut wholes = pairs::<T, TOGETHER>(&quarters, combine);
        for column in len - len % TOGETHER..len {
            for (i, total) in wholes.iter_mut().enumerate() {
                *total = combine(*total, term(rows[i], value(i, column)));
            }
        }
        match totals.as_mut_array() {
            Some(totals) => *totals = wholes,
            None => totals.copy_from_slice(&wholes[..totals.len()]),
        }
    }
}

#[inline(always)]
fn pairs<T: Number, const N: usize>(values: &[T], combine: impl Fn(T, T) -> T) -> [T; N] {
    let mut totals = [T::ZERO; N];
    for (i, total) in totals.iter_mut().enumerate() {
        *total = combine(values[2 * i], values[2 * i + 1]);
    }
    totals
}

/// [`fold_rows`] for sums, which stay accurate on long rows.
#[inline(always)]
pub(super) fn sum_rows<T: Float>(
    totals: &mut [T],
    (values, len): (&[T], usize),
    term: impl Fn(usize, T) -> T,
) {
    if len <= SHORT {
        return fold_rows(totals, (values, len), T::ZERO, term, T::plus);
    }
    for (row, total) in totals.iter_mut().enumerate() {
        *total = sum([&values[row * len..][..len]; 3], |x, _, _| term(row, x));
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
