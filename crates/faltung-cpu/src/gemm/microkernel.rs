//! The GEMM micro-kernel: the inner loop of every matrix product and dense convolution.
//!
//! It keeps a tile of MR rows by NR columns of C in registers. For each term, it loads NR elements
//! of B as vectors, and broadcasts one element from each of MR rows of A.

use super::Sink;
use crate::runtime::share;
use crate::simd::{Float, Isa, Simd, Vector, is_tuned, vectorize, with_float};
use crate::view::Address;

/// `a[i, k]` is at `start + rows[i] + depth[k]`.
///
/// With pixels in one table and taps and channels in the other, this is a convolution's im2col
/// matrix, or its transpose, without a copy.
#[derive(Clone, Copy)]
pub(crate) struct A<'a> {
    pub start: Address,
    pub rows: &'a [isize],
    pub depth: &'a [isize],
}

/// `b[k, j]` is at `start + k * pitch + j`. Each row is readable up to a whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct B {
    start: Address,
    pitch: usize,
    /// The start and the bytes of what the caller needs next, which is prefetched meanwhile.
    next: [(Address, usize); 2],
}

impl B {
    pub fn new(start: Address, pitch: usize) -> B {
        B { start, pitch, next: [(start, 0); 2] }
    }

    pub fn prefetching(self, next: (Address, usize)) -> B {
        B { next: [next, self.next[1]], ..self }
    }

    /// Prefetches as much of `rest` as a product of this size has time for afterwards, and advances it.
    pub fn then_prefetching(self, rest: &mut (Address, usize), rows: usize, depth: usize) -> B {
        let spare = (rows.div_ceil(8) * depth * 64)
            .saturating_sub(self.next[0].1.next_multiple_of(depth.max(1) * 64));
        let own = (rest.0, rest.1.min(spare));
        *rest = (rest.0.add(own.1 / rest.0.dtype.size()), rest.1 - own.1);
        B { next: [self.next[0], own], ..self }
    }
}

/// `c[i, j]` is at `sink.start + rows[i] + j`, for the columns of at most one panel.
#[derive(Clone, Copy)]
pub(crate) struct C<'a> {
    pub sink: Sink,
    pub rows: &'a [isize],
    pub columns: usize,
    /// Whether it is unlikely to be in the cache, and so worth prefetching.
    pub is_cold: bool,
}

/// Stores `Σₖ a[i, k] b[k, j]` at each `c[i, j]`, through the sink. No running sum takes more than
/// `max_terms`, which bounds its rounding.
///
/// # Safety
/// All that the three describe is readable and has one dtype, C is writable, and no other thread
/// uses it.
pub(crate) unsafe fn multiply(isa: Isa, max_terms: usize, a: A, b: B, c: C) {
    assert!(a.rows.len() == c.rows.len());
    let (len, vectors) = (a.depth.len(), c.columns.div_ceil(isa.lanes(a.start.dtype)));
    let count = if len <= max_terms { 1 } else { len.div_ceil(max_terms) };
    for piece in 0..count {
        let terms = if count == 1 { 0..len } else { share(len, count, piece) };
        let product = &Product {
            b: B { start: b.start.add(terms.start * b.pitch), ..b },
            c: C { sink: c.sink.for_terms(piece == 0, piece + 1 == count), ..c },
            a: A { depth: &a.depth[terms], ..a },
        };
        // SAFETY: the caller's promise, for some of the terms, with just enough vectors.
        with_float!(a.start.dtype, |T| unsafe {
            match vectors {
                1 => vectorize!(isa, |simd| product.all_rows::<T, _, 1>(simd)),
                2 => vectorize!(isa, |simd| product.all_rows::<T, _, 2>(simd)),
                3 => vectorize!(isa, |simd| product.all_rows::<T, _, 3>(simd)),
                4 => vectorize!(isa, |simd| product.all_rows::<T, _, 4>(simd)),
                _ => unreachable!("a panel has one to four vectors"),
            }
        })
    }
}

struct Product<'a> {
    a: A<'a>,
    b: B,
    c: C<'a>,
}

impl Product<'_> {
    /// # Safety
    /// As for [`multiply`], with operands of `T` and `VECTORS` vectors of columns.
    #[inline(always)]
    unsafe fn all_rows<T: Float, S: Simd, const VECTORS: usize>(&self, simd: S) {
        if const { VECTORS > S::REGISTERS / 8 } {
            unreachable!("no panel is this wide");
        }
        if let Some(last) = self.a.depth.len().checked_sub(1) {
            self.a.start.cast::<T>().check_all([self.a.rows, self.a.depth]);
            self.b.start.cast::<T>().access(last * self.b.pitch + VECTORS * Vector::<T, S>::LANES);
        }
        // More than eight rows would run out of registers for their addresses.
        let mr = const { if VECTORS < S::REGISTERS / 8 && is_tuned::<T, S>() { 8 } else { 6 } };

        let (mut first, mut next, rows) = (0, self.b.next, self.a.rows.len());
        while first < rows {
            // The last rows are split evenly over two tiles, since a short tile is latency-bound.
            let count = match rows - first {
                left if left >= 2 * mr => mr,
                left if left > mr => left.div_ceil(4) * 2,
                left => left,
            };
            // Each term prefetches a cache line of what is needed next, or of B once that is done.
            if next[0].1 == 0 {
                next = [next[1], (self.b.start, 0)];
            }
            let ((start, left), bytes) = (next[0], self.a.depth.len() * 64);
            let ahead = if left > 0 { start.cast::<u8>() } else { self.b.start.cast() };
            next[0] = (start.add(bytes / size_of::<T>()), left.saturating_sub(bytes));
            if self.c.is_cold {
                for &row in self.c.rows.iter().skip(first + count + mr).take(count) {
                    for column in (0..VECTORS * Vector::<T, S>::LANES).step_by(64 / size_of::<T>())
                    {
                        self.c.sink.prefetch::<T>(simd, row, column);
                    }
                }
            }
            // SAFETY: the rows exist, and the tile has room for them.
            unsafe {
                let ahead = ahead.unchecked();
                match count {
                    7.. if const { VECTORS < S::REGISTERS / 8 && is_tuned::<T, S>() } => {
                        self.tile::<T, S, 8, VECTORS>(simd, first, count, ahead)
                    }
                    3 | 4 if const { is_tuned::<T, S>() } => {
                        self.tile::<T, S, 4, VECTORS>(simd, first, count, ahead)
                    }
                    1 | 2 if const { is_tuned::<T, S>() } => {
                        self.tile::<T, S, 2, VECTORS>(simd, first, count, ahead)
                    }

                    _ => self.tile::<T, S, 6, VECTORS>(simd, first, count, ahead),
                }
            }
            first += count;
        }
    }

    /// Computes `count` rows from `first` on. The tile's other rows repeat the last of them.
    ///
    /// # Safety
    /// As for [`all_rows`](Self::all_rows). The rows exist. In a tuned kernel, `count` is at least
    /// `MR - 1`.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]
    unsafe fn tile<T: Float, S: Simd, const MR: usize, const VECTORS: usize>(
        &self,
        simd: S,
        first: usize,
        count: usize,
        mut ahead: *const u8,
    ) {
        let (Product { a, b, c }, lanes) = (self, Vector::<T, S>::LANES);
        let row_at = |row: usize| {
            first + if is_tuned::<T, S>() && row < MR - 1 { row } else { row.min(count - 1) }
        };
        // SAFETY: only the operands' elements are read, and only the result's columns are written.
        unsafe {
            let mut a_rows = [a.start.cast::<T>().prechecked(); MR];
            for row in 0..MR {
                a_rows[row] = a_rows[row].offset(*a.rows.get_unchecked(row_at(row)));
            }
            let mut tile = [[Vector::zero(simd); VECTORS]; MR];
            let mut b_row = b.start.cast::<T>().prechecked();
            for &offset in a.depth {
                let mut columns = [Vector::zero(simd); VECTORS];
                for v in 0..VECTORS {
                    columns[v] = Vector::load(simd, b_row.add(v * lanes));
                }
                for row in 0..MR {
                    let value = Vector::splat(simd, a_rows[row].offset(offset).read());
                    for v in 0..VECTORS {
                        tile[row][v] = value.mul_add(columns[v], tile[row][v]);
                    }
                }
                b_row = b_row.add(b.pitch);
                simd.prefetch(ahead);
                ahead = ahead.wrapping_add(64);
            }
            let mut c_rows = [0; MR];
            for row in 0..MR {
                c_rows[row] = *c.rows.get_unchecked(row_at(row));
            }
            c.sink.store(simd, tile, c_rows, 0, c.columns - (VECTORS - 1) * lanes);
        }
    }
}
