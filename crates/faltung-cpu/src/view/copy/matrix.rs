//! The copy of one matrix: runs, transpositions and conversions.

use std::mem::MaybeUninit;

use bytemuck::Zeroable;
use faltung_core::DType;
use half::{bf16, f16};

use super::words::Word;
use crate::simd::{Isa, MAX_LANES, PORTABLE, Ptr, Simd, Stored, is_f32, is_tuned};
use crate::simd::{vectorize, vectorize_streaming, with_bits, with_stored};
use crate::view::Address;

/// The rows and the columns.
type Size = [usize; 2];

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
    let is_transposition = from.row == 1 && rows > 2;
    let in_vectors = to.column == 1 && (from.column == 1 || from.column == 0 || is_transposition);
    let converts = in_vectors && isa.is_tuned(DType::F32);
    // SAFETY: the same elements, in another order. An `i32` is only moved as an `f32`.
    unsafe {
        match (to.start.dtype, from.start.dtype) {
            (DType::F32, DType::F32) | (DType::I32, DType::I32) if in_vectors => {
                copy_words::<f32, f32>(isa, to, from, size)
            }
            (DType::F32, DType::F16) if converts => copy_words::<f32, f16>(isa, to, from, size),
            (DType::F32, DType::BF16) if converts => copy_words::<f32, bf16>(isa, to, from, size),
            (DType::F16, DType::F32) if converts => copy_words::<f16, f32>(isa, to, from, size),
            (DType::BF16, DType::F32) if converts => copy_words::<bf16, f32>(isa, to, from, size),
            (DType::F32, DType::F32) => {
                vectorize_streaming!(isa, f32, |simd| strided::<f32, f32>(simd, to, from, size))
            }
            _ => copy_elements(isa, to, from, size),
        }
    }
}

/// # Safety
/// As for [`copy_matrix`]. `to` has adjacent columns. `from` has adjacent rows, or a column stride
/// of 0 or 1.
unsafe fn copy_words<To: Word, From: Word>(isa: Isa, to: Matrix, from: Matrix, size: Size) {
    // SAFETY: the caller's promise.
    unsafe { vectorize!(isa, |simd| copy_with::<_, To, From>(simd, to, from, size)) }
}

/// # Safety
/// As for [`copy_words`].
#[inline(always)]
unsafe fn copy_with<S: Simd, To: Word, From: Word>(simd: S, to: Matrix, from: Matrix, size: Size) {
    if const { !(S::TUNED || (is_f32::<To>() && is_f32::<From>())) } {
        unreachable!("only tuned instruction sets convert in vectors");
    }
    // SAFETY: the caller's promise.
    unsafe {
        match from.column {
            0 | 1 => copy_rows::<S, To, From>(simd, to, from, size),
            _ => transpose::<S, To, From>(simd, to, from, size),
        }
    }
}

/// Copies rows of adjacent elements, or fills each row with one.
///
/// # Safety
/// As for [`copy_words`].
#[inline(always)]
unsafe fn copy_rows<S: Simd, To: Word, From: Word>(simd: S, to: Matrix, from: Matrix, size: Size) {
    let ([rows, columns], lanes) = (size, S::U32_LANES);
    let fill = from.column == 0;
    // The last vector of a row overlaps the one before it.
    let last = columns.saturating_sub(lanes);
    for row in 0..rows {
        let (to, from) = (to.at::<To>(row, 0), from.at::<From>(row, 0));
        // SAFETY: no vector reaches beyond the row.
        unsafe {
            let value = if fill { from.read().convert() } else { 0.0f32 };
            let filler = simd.splat_u32s(value.to_bits());
            if columns < lanes {
                let words = if fill { filler } else { From::load(simd, from, columns) };
                To::store(simd, to, columns, words);
                continue;
            }
            let mut column = 0;
            while column < last {
                let words = if fill { filler } else { From::load(simd, from.add(column), lanes) };
                To::store(simd, to.add(column), lanes, words);
                column += lanes;
            }
            let words = if fill { filler } else { From::load(simd, from.add(last), lanes) };
            To::store(simd, to.add(last), lanes, words);
        }
    }
}

/// Copies from adjacent rows to adjacent columns, one square of vectors at a time.
///
/// # Safety
/// As for [`copy_words`].
#[inline(always)]
unsafe fn transpose<S: Simd, To: Word, From: Word>(simd: S, to: Matrix, from: Matrix, size: Size) {
    let ([rows, columns], lanes) = (size, S::U32_LANES);
    for row in (0..rows).step_by(lanes) {
        for column in (0..columns).step_by(lanes) {
            let (to, from) = (to.from(row, column), from.from(row, column));
            let size = [lanes.min(rows - row), lanes.min(columns - column)];
            // SAFETY: the square lies in the matrix. With a constant size it needs no masks.
            unsafe {
                match const { is_tuned::<To, S>() && is_f32::<From>() } && size == [lanes; 2] {
                    true => square::<S, To, From>(simd, to, from, [lanes; 2]),
                    false => square::<S, To, From>(simd, to, from, size),
                }
            }
        }
    }
}

/// Transposes one square in registers.
///
/// # Safety
/// As for [`transpose`], with no more rows and columns than a vector has lanes.
#[inline(always)]
unsafe fn square<S: Simd, To: Word, From: Word>(simd: S, to: Matrix, from: Matrix, size: Size) {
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

/// Copies between any dtypes and strides. Fills and plain copies stay out of [`convert`], which is
/// compiled for all 64 pairs.
///
/// # Safety
/// As for [`copy_matrix`], with at least one column.
unsafe fn copy_elements(isa: Isa, to: Matrix, from: Matrix, [rows, columns]: Size) {
    let dtype = to.start.dtype;
    let convert: unsafe fn(Isa, Matrix, Matrix, Size) =
        with_stored!(dtype, |To| with_stored!(from.start.dtype, |From| convert::<To, From>));
    // SAFETY: the caller's promise. A fill reads back only the column that it has just written.
    unsafe {
        match (to.column, from.column) {
            (1, 0) => {
                convert(isa, to, from, [rows, 1]);
                with_bits!(dtype, |T| for row in 0..rows {
                    let first = to.at::<T>(row, 0);
                    first.add(1).uninit(columns - 1).fill(MaybeUninit::new(first.read()));
                })
            }
            (1, 1) if dtype == from.start.dtype => {
                let bytes = columns * dtype.size();
                for row in 0..rows {
                    let source = from.from(row, 0).start.cast::<u8>().access(bytes);
                    let target = to.from(row, 0).start.cast::<u8>().access(bytes);
                    target.copy_from_nonoverlapping(source, bytes);
                }
            }
            _ => convert(isa, to, from, [rows, columns]),
        }
    }
}

/// # Safety
/// As for [`copy_matrix`], with elements of these types.
unsafe fn convert<To: Stored, From: Stored>(isa: Isa, to: Matrix, from: Matrix, size: Size) {
    // SAFETY: the caller's promise.
    unsafe {
        match (to.column, from.column) {
            (1, 1) if const { vectorises::<To, From>() } => {
                vectorize_streaming!(isa, |_| runs::<To, From>(to, from, size))
            }
            _ => strided::<To, From>(PORTABLE, to, from, size),
        }
    }
}

/// Whether a conversion gets a loop for adjacent elements. That pays to and from the types of
/// arithmetic, but not for 16-bit floats, which the compiler converts one at a time.
const fn vectorises<To: Stored, From: Stored>() -> bool {
    let (to, from) = (size_of::<To>(), size_of::<From>());
    let has_number = is_f32::<To>() || is_f32::<From>() || to == 8 || from == 8;
    has_number && to != 2 && from != 2 && To::DTYPE as u8 != From::DTYPE as u8
}

/// Converts element by element, and prefetches the destination's next row.
///
/// # Safety
/// As for [`convert`].
#[inline(always)]
unsafe fn strided<To: Stored, From: Stored>(simd: impl Simd, to: Matrix, from: Matrix, size: Size) {
    let [rows, columns] = size;
    for row in 0..rows {
        let (mut target, mut source) = (to.at::<To>(row, 0), from.at::<From>(row, 0));
        for _ in 0..columns {
            simd.prefetch(target.offset(to.row).unchecked());
            // SAFETY: the caller's promise.
            unsafe { target.write(source.read().convert()) };
            (target, source) = (target.offset(to.column), source.offset(from.column));
        }
    }
}

/// # Safety
/// As for [`convert`], and both matrices have adjacent columns.
#[inline(always)]
unsafe fn runs<To: Stored, From: Stored>(to: Matrix, from: Matrix, [rows, columns]: Size) {
    for row in 0..rows {
        let (target, source) = (to.at::<To>(row, 0), from.at::<From>(row, 0));
        // SAFETY: the caller's promise.
        unsafe { convert_run(target.uninit(columns), source.slice(columns)) };
    }
}

#[inline(always)]
fn convert_run<To: Stored, From: Stored>(to: &mut [MaybeUninit<To>], from: &[From]) {
    // A cast to an integer saturates, which does not vectorise. Most numbers are far from that.
    if const { is_f32::<From>() && matches!(To::DTYPE, DType::U8 | DType::I32 | DType::I64) }
        && from.iter().fold(true, |all, x| all & (x.convert::<f32>().abs() < i32::MAX as f32))
    {
        for (to, from) in to.iter_mut().zip(from) {
            // SAFETY: all the numbers are within the range of `i32`.
            to.write(unsafe { from.convert::<f32>().to_int_unchecked::<i32>() }.convert());
        }
        return;
    }
    for (to, from) in to.iter_mut().zip(from) {
        to.write(from.convert());
    }
}
