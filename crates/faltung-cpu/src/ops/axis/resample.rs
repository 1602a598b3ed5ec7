//! The product of a sparse matrix and each line, with neighbouring lines in the lanes.

use std::ops::Range;

use faltung_core::{Result, SparseRows};

use super::Lines;
use crate::runtime::memory::Scratch;
use crate::simd::{Float, Isa, Ptr, vectorize_streaming};
use crate::view::Address;
use crate::view::copy::{GRAIN, copy_strided};

/// Lines that are not neighbours in memory are transposed into tiles, which have so many lines and
/// so many rows of the result.
const TILE: [usize; 2] = [32, 128];

impl Lines {
    /// # Safety
    /// Both arrays hold `T` and have the sizes of the lines, and the sink is writable.
    pub(super) unsafe fn resample<T: Float>(&self, matrix: &SparseRows) -> Result<()> {
        let Lines { cpu, outer, from, to, inner, .. } = *self;
        assert!(matrix.rows() == to && matrix.columns() == from);
        let work = matrix.entries().div_ceil(to).max(1);
        if inner < 8 && outer * inner >= 8 && outer > 1 {
            // SAFETY: the caller's promise.
            return unsafe { self.resample_tiles::<T>(matrix, work) };
        }
        cpu.split(outer * to, GRAIN.div_ceil(work * inner.max(8)), &|items| {
            for block in items.start / to..items.end.div_ceil(to) {
                let rows = items.start.saturating_sub(block * to)..to.min(items.end - block * to);
                let source = self.source.cast::<T>().add(block * from * inner);
                let sink = self.sink.cast::<T>().add((block * to + rows.start) * inner);
                // SAFETY: the block has all columns, and these rows have one task.
                unsafe { weigh_rows(cpu.isa, matrix, rows, sink, source, inner) };
            }
            Ok(())
        })
    }

    /// # Safety
    /// As for [`resample`](Self::resample). `work` is the number of entries in a typical row.
    unsafe fn resample_tiles<T: Float>(&self, matrix: &SparseRows, work: usize) -> Result<()> {
        let Lines { cpu, outer, from, to, inner, .. } = *self;
        let rows = |tile: usize| tile * TILE[1]..to.min((tile + 1) * TILE[1]);
        let spans = Vec::from_iter((0..to.div_ceil(TILE[1])).map(|tile| span(matrix, rows(tile))));
        let at_once = (TILE[0] / inner).min(outer);
        let pitch = (at_once * inner).next_multiple_of(8);
        let grain = GRAIN.div_ceil(work * pitch * rows(0).len());
        cpu.split(outer.div_ceil(at_once) * spans.len(), grain, &|items| {
            let mut scratch = Scratch::default();
            for item in items {
                let (block, tile) = (item / spans.len() * at_once, item % spans.len());
                let (blocks, rows, columns) =
                    (at_once.min(outer - block), rows(tile), &spans[tile]);
                let results = scratch.reserve::<T>((rows.len() + columns.len()) * pitch)?;
                let staged = results.add(rows.len() * pitch);
                // The dimensions of a copy into a tile, from `len` of each line's `all` elements.
                let dims = |len: usize, all: usize| {
                    let [pitch, step, all] = [pitch, inner, all].map(|size| size as isize);
                    [(blocks, step, all * step), (len, pitch, step), (inner, 1, 1)]
                };
                // SAFETY: the scratch has both tiles, the lanes that no line fills are cleared, and
                // no other item has these rows of these lines.
                unsafe {
                    if blocks * inner < pitch {
                        Address::new(staged).clear(columns.len() * pitch);
                    }
                    let source = self.source.add((block * from + columns.start) * inner);
                    copy_strided(cpu.isa, Address::new(staged), source, &dims(columns.len(), from));
                    let origin = staged.offset(-((columns.start * pitch) as isize));
                    weigh_rows(cpu.isa, matrix, rows.clone(), results, origin, pitch);
                    let sink = self.sink.add((block * to + rows.start) * inner);
                    let back = dims(rows.len(), to).map(|(size, tile, own)| (size, own, tile));
                    copy_strided(cpu.isa, sink, Address::new(results), &back);
                }
            }
            Ok(())
        })
    }
}

/// The columns from the first to the last that these rows use.
fn span(matrix: &SparseRows, rows: Range<usize>) -> Range<usize> {
    let columns = rows.flat_map(|row| matrix.row(row)).map(|&(column, _)| column..column + 1);
    columns.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
}

/// Writes these rows of the product with `from`, whose rows have `width` elements.
///
/// # Safety
/// `from` has a row for each column that they use, and `to` has room for them.
unsafe fn weigh_rows<T: Float>(
    isa: Isa,
    matrix: &SparseRows,
    rows: Range<usize>,
    to: Ptr<T>,
    from: Ptr<T>,
    width: usize,
) {
    // SAFETY: the caller's promise, and no branch takes more than a row has.
    vectorize_streaming!(isa, T, |_| unsafe {
        match width {
            32.. => weigh::<T, 32>(matrix, rows, to, from, width),
            16.. => weigh::<T, 16>(matrix, rows, to, from, width),
            8.. => weigh::<T, 8>(matrix, rows, to, from, width),
            _ => weigh::<T, 1>(matrix, rows, to, from, width),
        }
    })
}

/// [`weigh_rows`] in runs of `N` elements, of which the last may overlap the one before it.
///
/// # Safety
/// As for that function, with a width of at least `N`.
#[inline(always)]
unsafe fn weigh<T: Float, const N: usize>(
    matrix: &SparseRows,
    rows: Range<usize>,
    mut to: Ptr<T>,
    from: Ptr<T>,
    width: usize,
) {
    for row in rows {
        let entries = matrix.row(row);
        for run in 0..width.div_ceil(N) {
            let (start, mut sums) = ((run * N).min(width - N), [T::ZERO; N]);
            for &(column, weight) in entries {
                // SAFETY: the caller has a row for each column.
                let values = unsafe { from.add(column * width + start).slice(N) };
                for (sum, &value) in sums.iter_mut().zip(values) {
                    *sum = *sum + T::narrow(weight) * value;
                }
            }
            // SAFETY: the caller has room for them.
            unsafe { to.add(start).cast::<[T; N]>().write(sums) };
        }
        to = to.add(width);
    }
}
