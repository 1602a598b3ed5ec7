//! The register tile: the one loop that every matrix product and dense convolution goes through.

use std::ops::Range;

use crate::address::Address;
use crate::copy::{Matrix, copy_matrix};
use crate::finish::Finish;
use crate::simd::{Float, Isa, Simd, Vector, vectorize};
use crate::threads::share;

/// The columns of a product, cut evenly into panels that a tile can take at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels {
    columns: usize,
    lanes: usize,
    pub count: usize,
}

impl Panels {
    pub fn new<T>(isa: Isa, columns: usize) -> Panels {
        let lanes = isa.lanes::<T>();
        Panels { columns, lanes, count: columns.div_ceil(Panels::widest::<T>(isa)) }
    }

    /// Six rows of 4 vectors fill 32 registers, beside the operands; six rows of 2 fill 16.
    pub fn widest<T>(isa: Isa) -> usize {
        isa.lanes::<T>() * isa.registers() / 8
    }

    /// The columns of a panel. It starts at a whole vector.
    #[inline]
    pub fn columns(&self, panel: usize) -> Range<usize> {
        let vectors = share(self.columns.div_ceil(self.lanes), self.count, panel);
        vectors.start * self.lanes..self.columns.min(vectors.end * self.lanes)
    }

    /// The columns of several panels, which must not be none.
    #[inline]
    pub fn span(&self, panels: &Range<usize>) -> Range<usize> {
        self.columns(panels.start).start..self.columns(panels.end - 1).end
    }

    /// Each group that some of all groups' panels belong to, with its own among them.
    pub fn by_group(&self, panels: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let count = self.count;
        (panels.start / count..panels.end.div_ceil(count)).map(move |group| {
            (
                group,
                panels.start.saturating_sub(group * count)..count.min(panels.end - group * count),
            )
        })
    }

    /// A number of columns rounded up to whole vectors.
    #[inline]
    pub fn padded(&self, columns: usize) -> usize {
        columns.next_multiple_of(self.lanes)
    }
}

/// Zeros the columns that pad `rows` rows of `columns` to whole vectors, and returns that width.
///
/// # Safety
/// So many padded rows at `panel` are writable.
pub(crate) unsafe fn pad_panel<T: Float>(
    isa: Isa,
    panel: *mut T,
    rows: usize,
    columns: usize,
) -> usize {
    let width = columns.next_multiple_of(isa.lanes::<T>());
    let (padding, zeros) =
        (Matrix::with_pitch(panel, width), Matrix::new(Address::zero(T::DTYPE), 0, 0));
    // SAFETY: the caller's promise.
    unsafe { copy_matrix(isa, padding.from(0, columns), zeros, rows, width - columns) };
    width
}

/// Copies a matrix to `panel` as a [`Right`] operand.
///
/// # Safety
/// The matrix is readable, and `rows` rows of whole vectors at `panel` are writable.
pub(crate) unsafe fn pack_panel<T: Float>(
    isa: Isa,
    panel: *mut T,
    from: Matrix,
    rows: usize,
    columns: usize,
) -> Right<T> {
    // SAFETY: the caller's promise.
    unsafe {
        let width = pad_panel(isa, panel, rows, columns);
        copy_matrix(isa, Matrix::with_pitch(panel, width), from, rows, columns);
        Right::new(panel, width)
    }
}

/// The operand whose elements are broadcast: `left[i, k]` is at `start + rows[i] + depth[k]`.
///
/// With pixels in one table and taps and channels in the other, this is the patch matrix of a
/// convolution, or its transpose, read in place.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a, T> {
    pub start: *const T,
    pub rows: &'a [isize],
    pub depth: &'a [isize],
}

/// The operand that is loaded as vectors: `right[k, j]` is at `start + k * pitch + j`. Each row is
/// readable up to a whole number of vectors.
#[derive(Clone, Copy)]
pub(crate) struct Right<T> {
    start: *const T,
    pitch: usize,
    /// The memory that the caller needs next, which is fetched during the product.
    next: (*const T, usize),
}

impl<T> Right<T> {
    pub fn new(start: *const T, pitch: usize) -> Right<T> {
        Right { start, pitch, next: (start, 0) }
    }

    /// Names `len` elements that will be needed after this product.
    pub fn then(self, next: *const T, len: usize) -> Right<T> {
        Right { next: (next, len), ..self }
    }
}

/// The result: `sums[i, j]` is at `start + rows[i] + j`, for the columns of at most one panel.
#[derive(Clone, Copy)]
pub(crate) struct Sums<'a, T> {
    pub start: *mut T,
    pub rows: &'a [isize],
    pub columns: usize,
    pub addend: Addend<T>,
    pub finish: Finish<T>,
}

/// What a product is added to.
#[derive(Clone, Copy)]
pub(crate) enum Addend<T> {
    Zero,
    /// One value for each column.
    Bias(*const T),
    /// What the result holds.
    Previous,
}

impl<T> Addend<T> {
    /// The addend of one of a series of products that add up.
    pub fn of_term(first: bool, bias: Option<*const T>) -> Addend<T> {
        if first { bias.map_or(Addend::Zero, Addend::Bias) } else { Addend::Previous }
    }
}

/// The elements that a product of this size has time to fetch: a cache line for each term of a
/// tile.
pub(crate) fn fetched<T>(rows: usize, depth: usize) -> usize {
    rows.div_ceil(8) * depth * (64 / size_of::<T>())
}

/// `sums[i, j] = addend + Σₖ left[i, k] right[k, j]`
///
/// # Safety
/// All that the three describe is readable, the sums are writable, and no other thread uses them.
pub(crate) unsafe fn multiply<T: Float>(isa: Isa, left: Left<T>, right: Right<T>, sums: Sums<T>) {
    assert!(left.rows.len() == sums.rows.len() && sums.columns <= Panels::widest::<T>(isa));
    let product = &Product { left, right, sums };
    // SAFETY: the caller's promise, with just enough vectors for the columns.
    unsafe {
        match sums.columns.div_ceil(isa.lanes::<T>()) {
            0 => {}
            1 => vectorize!(isa, |simd| product.all_rows::<_, 1>(simd)),
            2 => vectorize!(isa, |simd| product.all_rows::<_, 2>(simd)),
            3 => vectorize!(isa, |simd| product.all_rows::<_, 3>(simd)),
            _ => vectorize!(isa, |simd| product.all_rows::<_, 4>(simd)),
        }
    }
}

/// [`multiply`] with at most `most` terms in one running sum, which bounds its rounding.
///
/// # Safety
/// As for that function.
pub(crate) unsafe fn multiply_in_pieces<T: Float>(
    isa: Isa,
    most: usize,
    left: Left<T>,
    right: Right<T>,
    mut sums: Sums<T>,
) {
    let (len, count) = (left.depth.len(), left.depth.len().div_ceil(most));
    for piece in
        (0..count.max(1)).map(|piece| if count > 1 { share(len, count, piece) } else { 0..len })
    {
        let right = Right { start: right.start.wrapping_add(piece.start * right.pitch), ..right };
        let own = Sums { finish: sums.finish.if_last(piece.end == len), ..sums };
        // SAFETY: the caller's promise, for some of the terms.
        unsafe { multiply(isa, Left { depth: &left.depth[piece], ..left }, right, own) };
        sums.addend = Addend::Previous;
    }
}

struct Product<'a, T> {
    left: Left<'a, T>,
    right: Right<T>,
    sums: Sums<'a, T>,
}

impl<T: Float> Product<'_, T> {
    #[inline(always)]
    unsafe fn all_rows<S: Simd, const VECTORS: usize>(&self, simd: S) {
        if const { VECTORS > S::REGISTERS / 8 } {
            unreachable!("no panel is this wide");
        }
        // More than eight rows would run out of registers for their addresses.
        let tallest = const { if VECTORS == S::REGISTERS / 8 { 6 } else { 8 } };
        let (mut first, rows) = (0, self.left.rows.len());
        let (line, mut fetched) = (64 / size_of::<T>(), 0);
        while first < rows {
            // The last two tiles share their rows, since a short one waits on its own latency.
            let count = match rows - first {
                left if left >= 2 * tallest => tallest,
                left if left > tallest => left.div_ceil(4) * 2,
                left => left,
            };
            // Each term fetches one cache line: of what is needed next, or else one that is there.
            let (next, len) = self.right.next;
            let ahead = if fetched < len { next.wrapping_add(fetched) } else { self.right.start };
            fetched += self.left.depth.len() * line;
            // SAFETY: the rows exist, and the tile has room for them.
            unsafe {
                match count {
                    7.. if tallest == 8 => self.tile::<S, 8, VECTORS>(simd, first, count, ahead),
                    5.. => self.tile::<S, 6, VECTORS>(simd, first, count, ahead),
                    3.. => self.tile::<S, 4, VECTORS>(simd, first, count, ahead),
                    _ => self.tile::<S, 2, VECTORS>(simd, first, count, ahead),
                }
            }
            first += count;
        }
    }

    /// Computes `count` rows from `first` on; `count` is `ROWS` or one less.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        first: usize,
        count: usize,
        mut ahead: *const T,
    ) {
        let (Product { left, right, sums }, lanes) = (self, Vector::<T, S>::LANES);
        let row_at = |row: usize| first + if row == ROWS - 1 { count - 1 } else { row };
        // SAFETY: only the operands' elements are read, and only the result's columns are written.
        unsafe {
            let mut rows = [left.start; ROWS];
            for row in 0..ROWS {
                rows[row] = left.start.wrapping_offset(*left.rows.get_unchecked(row_at(row)));
            }
            let mut tile = [[Vector::zero(simd); VECTORS]; ROWS];
            let mut right_row = right.start;
            for &offset in left.depth {
                let mut columns = [Vector::zero(simd); VECTORS];
                for v in 0..VECTORS {
                    columns[v] = Vector::load(simd, right_row.add(v * lanes));
                }
                for row in 0..ROWS {
                    let value = Vector::splat(simd, *rows[row].wrapping_offset(offset));
                    for v in 0..VECTORS {
                        tile[row][v] = value.mul_add(columns[v], tile[row][v]);
                    }
                }
                right_row = right_row.wrapping_add(right.pitch);
                simd.prefetch(ahead);
                ahead = ahead.wrapping_byte_add(64);
            }

            let mut results = [sums.start; ROWS];
            for row in 0..ROWS {
                results[row] = sums.start.offset(*sums.rows.get_unchecked(row_at(row)));
            }
            let in_last = sums.columns - (VECTORS - 1) * lanes;
            let filled = |v: usize| if v == VECTORS - 1 { in_last } else { lanes };
            // A repeated last row is loaded twice before it is stored twice, so it is added once.
            if !matches!(sums.addend, Addend::Zero) {
                for row in 0..ROWS {
                    let addend =
                        if let Addend::Bias(bias) = sums.addend { bias } else { results[row] };
                    for v in 0..VECTORS {
                        tile[row][v] = tile[row][v]
                            + Vector::load_up_to(simd, addend.add(v * lanes), filled(v));
                    }
                }
            }
            sums.finish.store(
                simd,
                tile,
                #[inline(always)]
                |row, v| (results[row].add(v * lanes), filled(v)),
            );
        }
    }
}
