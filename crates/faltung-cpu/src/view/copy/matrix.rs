//! The copy of one matrix: runs, transpositions and conversions.

use std::mem::MaybeUninit;

use bytemuck::Zeroable;
use faltung_core::DType;
use half::{bf16, f16};

use super::words::Word;
use crate::simd::{Isa, MAX_LANES, PORTABLE, Ptr, Simd, Stored, is_f32, is_tuned};
use crate::simd::{vectorize, vectorize_streaming, with_stored};
use crate::view::Address;

/// The first element of a matrix, and the distances between its rows and its columns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix {
    pub start: Address,
    pub row: isize,
    pub column: isize,
}

impl Matrix {
    #[inline]
    pub fn new(start: Address, row: isize, column: isize) -> Matrix {
        Matrix { start, row, column }
    }

    #[inline]
    pub fn transposed(self) -> Matrix {
        Matrix::new(self.start, self.column, self.row)
    }

    /// The matrix that starts at this element.
    #[inline]
    pub fn from(self, row: usize, column: usize) -> Matrix {
        Matrix { start: self.start.offset(self.offset(row, column)), ..self }
    }

    #[inline(always)]
    fn at<T>(self, row: usize, column: usize) -> Ptr<T> {
        self.start.cast().offset(self.offset(row, column))
    }

    #[inline(always)]
    fn offset(self, row: usize, column: usize) -> isize {
        row as isize * self.row + column as isize * self.column
    }
}

/// Copies `rows` by `columns` elements, converting them if the dtypes differ.
///
/// # Safety
/// The source is readable, and the destination is writable and overlaps neither it nor itself.
pub(crate) unsafe fn copy_matrix(
    isa: Isa,
    mut to: Matrix,
    mut from: Matrix,
    mut rows: usize,
    mut columns: usize,
) {
    if rows == 0 || columns == 0 {
        return;
    }
    if columns == 1 || (rows > 1 && to.column != 1 && to.row == 1) {
        (to, from, rows, columns) = (to.transposed(), from.transposed(), columns, rows);
    }
    if to.row == to.offset(0, columns) && from.row == from.offset(0, columns) {
        (rows, columns) = (1, rows * columns);
    }
    if from.row == -1 {
        let reversed = |matrix: Matrix| Matrix { row: -matrix.row, ..matrix.from(rows - 1, 0) };
        (to, from) = (reversed(to), reversed(from));
    }
    let size = [rows, columns];
    let in_vectors =
        to.column == 1 && (from.column == 1 || from.column == 0 || (from.row == 1 && rows > 2));
    // SAFETY: the same elements, in another order. Integers are moved as `f32` but not computed
    // with.
    unsafe {
        match (to.start.dtype, from.start.dtype) {
            (DType::F32, DType::F32) | (DType::I32, DType::I32) if in_vectors => {
                copy_words::<f32, f32>(isa, to, from, size)
            }
            (DType::F32, DType::F16) if in_vectors => copy_words::<f32, f16>(isa, to, from, size),
            (DType::F32, DType::BF16) if in_vectors => copy_words::<f32, bf16>(isa, to, from, size),
            (DType::F16, DType::F32) if in_vectors => copy_words::<f16, f32>(isa, to, from, size),
            (DType::BF16, DType::F32) if in_vectors => copy_words::<bf16, f32>(isa, to, from, size),
            _ => with_stored!(from.start.dtype, |From| {
                with_stored!(to.start.dtype, |To| convert::<To, From>(isa, to, from, size))
            }),
        }
    }
}

/// # Safety
/// As for [`copy_matrix`]. `to` has adjacent columns, and `from` adjacent rows or columns, or equal ones.
unsafe fn copy_words<To: Word, From: Word>(isa: Isa, to: Matrix, from: Matrix, size: [usize; 2]) {
    // SAFETY: the caller's promise.
    unsafe {
        match from.column {
            0 | 1 => vectorize!(isa, |simd| copy_rows::<_, To, From>(simd, to, from, size)),
            _ => vectorize!(isa, |simd| transpose::<_, To, From>(simd, to, from, size)),
        }
    }
}

/// Copies rows of adjacent elements, or fills each row with one.
///
/// # Safety
/// As for [`copy_words`].
#[inline(always)]
unsafe fn copy_rows<S: Simd, To: Word, From: Word>(
    simd: S,
    to: Matrix,
    from: Matrix,
    [rows, columns]: [usize; 2],
) {
    let (fill, lanes) = (from.column == 0, S::U32_LANES);
    let whole = columns - columns % lanes;
    for row in 0..rows {
        let (to, from) = (to.at::<To>(row, 0), from.at::<From>(row, 0));
        // SAFETY: no vector reaches beyond the row.
        unsafe {
            let filler = if fill {
                simd.splat_u32s(from.read().convert::<f32>().to_bits())
            } else {
                Zeroable::zeroed()
            };
            let mut column = 0;
            while column < whole {
                To::store(
                    simd,
                    to.add(column),
                    lanes,
                    if fill { filler } else { From::load(simd, from.add(column), lanes) },
                );
                column += lanes;
            }
            if let rest @ 1.. = columns % lanes {
                To::store(
                    simd,
                    to.add(whole),
                    rest,
                    if fill { filler } else { From::load(simd, from.add(whole), rest) },
                );
            }
        }
    }
}

/// Copies from adjacent rows to adjacent columns, one square of vectors at a time.
///
/// # Safety
/// As for [`copy_words`].
#[inline(always)]
unsafe fn transpose<S: Simd, To: Word, From: Word>(
    simd: S,
    to: Matrix,
    from: Matrix,
    [rows, columns]: [usize; 2],
) {
    let lanes = S::U32_LANES;
    for row in (0..rows).step_by(lanes) {
        for column in (0..columns).step_by(lanes) {
            let (to, from) = (to.from(row, column), from.from(row, column));
            let size = [lanes.min(rows - row), lanes.min(columns - column)];
            // SAFETY: the square lies in the matrix. With a constant size it needs no masks.
            unsafe {
                match const { is_tuned::<To, S>() && is_f32::<From>() } && size == [lanes; 2] {
                    true => transpose_square::<S, To, From>(simd, to, from, [lanes; 2]),
                    false => transpose_square::<S, To, From>(simd, to, from, size),
                }
            }
        }
    }
}

/// # Safety
/// As for [`transpose`], with no more rows and columns than a vector has lanes.
#[inline(always)]
unsafe fn transpose_square<S: Simd, To: Word, From: Word>(
    simd: S,
    to: Matrix,
    from: Matrix,
    size: [usize; 2],
) {
    let ([rows, columns], lanes) = (size, S::U32_LANES);
    let mut square = [S::u32s::zeroed(); MAX_LANES];
    for (column, vector) in square.iter_mut().enumerate().take(lanes) {
        // SAFETY: the column has `rows` adjacent elements. Repeating the last one spares a branch.
        *vector = unsafe { From::load(simd, from.at(0, column.min(columns - 1)), rows) };
    }
    // Each round rotates the bits of (vector, lane) by one; log2(lanes) rounds swap the two.
    for _ in 0..lanes.ilog2() {
        let before = square;
        for i in 0..lanes / 2 {
            [square[2 * i], square[2 * i + 1]] = simd.zip(before[i], before[i + lanes / 2]);
        }
    }
    for (row, &vector) in square.iter().enumerate().take(lanes) {
        if row < rows {
            // SAFETY: the row has `columns` adjacent elements.
            unsafe { To::store(simd, to.at(row, 0), columns, vector) };
        }
    }
}

/// # Safety
/// As for [`copy_matrix`], with elements of these types.
unsafe fn convert<To: Stored, From: Stored>(
    isa: Isa,
    to: Matrix,
    from: Matrix,
    [rows, columns]: [usize; 2],
) {
    for row in 0..rows {
        let (target, source) = (to.at::<To>(row, 0), from.at::<From>(row, 0));
        // SAFETY: every offset is that of a column of this row.
        unsafe {
            match (to.column, from.column) {
                (1, 0) => fill(target, columns, source.read().convert()),
                (1, 1) if const { To::DTYPE as u8 == From::DTYPE as u8 } => target
                    .access(columns)
                    .copy_from_nonoverlapping(source.access(columns).cast(), columns),
                // Compiling all 64 pairs for each instruction set would not pay.
                (1, 1) if const { is_f32::<To>() || is_f32::<From>() } => vectorize_streaming!(
                    isa,
                    f32,
                    |_| convert_run(target.uninit(columns), source.slice(columns))
                ),
                (1, 1) if const { size_of::<To>() == 8 || size_of::<From>() == 8 } => {
                    convert_run(target.uninit(columns), source.slice(columns))
                }
                _ if const { is_f32::<To>() && is_f32::<From>() } => {
                    vectorize_streaming!(isa, f32, |simd| convert_strided::<To, From>(
                        simd,
                        to.from(row, 0),
                        from.from(row, 0),
                        columns
                    ))
                }
                _ => convert_strided::<To, From>(
                    PORTABLE,
                    to.from(row, 0),
                    from.from(row, 0),
                    columns,
                ),
            }
        }
    }
}

/// Converts the first row, and prefetches where the second goes.
///
/// # Safety
/// As for [`convert`].
#[inline(always)]
unsafe fn convert_strided<To: Stored, From: Stored>(
    simd: impl Simd,
    to: Matrix,
    from: Matrix,
    columns: usize,
) {
    let (mut target, mut source) = (to.start.cast::<To>(), from.start.cast::<From>());
    for _ in 0..columns {
        simd.prefetch(target.offset(to.row).unchecked());
        // SAFETY: the caller's promise.
        unsafe { target.write(source.read().convert()) };
        (target, source) = (target.offset(to.column), source.offset(from.column));
    }
}

/// # Safety
/// The `len` elements are writable.
#[inline(never)]
unsafe fn fill<T: Stored>(start: Ptr<T>, len: usize, value: T) {
    // SAFETY: the caller's promise.
    unsafe { start.uninit(len).fill(MaybeUninit::new(value)) }
}

#[inline(always)]
fn convert_run<To: Stored, From: Stored>(to: &mut [MaybeUninit<To>], from: &[From]) {
    for (to, from) in to.iter_mut().zip(from) {
        to.write(from.convert());
    }
}
