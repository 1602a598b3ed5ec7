//! Reductions, as `[outer, length, inner]` to `[outer, inner]` in the input's memory order.

use faltung_core::{Array, Buffer, Layout, PerDim, Reduce, Result};

use super::fold::{fold, largest, smallest};
use crate::runtime::Cpu;
use crate::runtime::memory::Scratch;
use crate::runtime::pieces;
use crate::simd::{Isa, Number, Simd, vectorize_streaming, with_number};
use crate::view::copy::GRAIN;
use crate::view::stream::{BLOCK, StackBuffer, Stream};
use crate::view::{Address, Output};

/// No accumulator takes more terms than this. Longer sums are cut into parts, which are then
/// reduced in turn: that keeps them accurate, and gives threads work whatever the shape.
const MAX_TERMS: usize = 128;
/// Narrow rows are taken several at a time, up to this many elements, to fill the vectors.
const WIDE_ROW: usize = 256;
/// The prefetch distance in bytes.
const AHEAD: usize = 8192;

pub(crate) fn reduce(cpu: Cpu, op: Reduce, input: &Array, layout: &Layout) -> Result<Buffer> {
    let (shape, kept_shape) = (input.shape(), layout.shape());
    assert!(shape.len() == kept_shape.len());
    assert!(shape.iter().zip(kept_shape).all(|(&size, &kept)| kept == size || kept == 1));
    let count = |dims: &[usize]| dims.iter().map(|&dim| shape[dim]).product::<usize>();
    let order = input.layout.order();
    let is_reduced = |dim: &usize| shape[*dim] != kept_shape[*dim];
    let (mut reduced, mut kept) = (PerDim::new(), PerDim::new());
    for dim in &order {
        if is_reduced(dim) { reduced.push(*dim) } else { kept.push(*dim) }
    }
    let inside = order.iter().rev().take_while(|dim| !is_reduced(dim)).count();
    let (mut outer, mut inner) = kept.split_at(kept.len() - inside);
    let is_search = matches!(op, Reduce::ArgMax | Reduce::ArgMin);
    let shortest = if count(inner) == 1 && !is_search { 16 } else { 32 };
    if count(&reduced) * count(inner) < shortest {
        // Gathering across many short rows costs less than starting a loop for each.
        (outer, inner) = (&[], &kept);
    }

    let output = Output::new(op.result_dtype(input.dtype), layout)?;
    let mut source_order = PerDim::from_slice(&kept);
    source_order.insert_from_slice(outer.len(), &reduced);
    let reduction = Reduction {
        cpu,
        op,
        source: &Stream::along(&source_order, Address::of(input), &input.layout),
        sink: &Stream::along(&kept, output.address(), layout),
        outer: count(outer),
        length: count(&reduced),
        inner: count(inner),
    };
    // SAFETY: the streams have the sizes that the reduction states, and the sink is all the output.
    unsafe {
        if layout.numel() > 0 {
            with_number!(input.dtype, |T| match op {
                _ if is_search => reduction.search::<T>()?,
                _ => reduction.fold::<T>(reduction.length)?,
            });
        }
        Ok(output.finish())
    }
}

#[derive(Clone, Copy)]
struct Reduction<'a> {
    cpu: Cpu,
    op: Reduce,
    source: &'a Stream,
    sink: &'a Stream,
    outer: usize,
    length: usize,
    inner: usize,
}

impl Reduction<'_> {
    /// Combines the rows. A mean is over `terms` elements.
    ///
    /// # Safety
    /// The source is readable and the sink writable, at the reduction's sizes.
    unsafe fn fold<T: Number>(self, terms: usize) -> Result<()> {
        let parts = self.length.div_ceil(MAX_TERMS * self.rows_at_once()).max(1);
        // SAFETY: the caller's promise, and the scratch has one row for each part.
        unsafe {
            let divisor = (self.op == Reduce::Mean).then_some(terms);
            if self.inner == 1 && (1..=BLOCK).contains(&self.length) {
                return self.fold_lines::<T>(divisor);
            }
            if parts == 1 {
                return self.fold_parts::<T>(1, divisor);
            }
            let len = self.outer * parts * self.inner;
            let mut scratch = Scratch::default();
            let partial = &Stream::line(Address::reserve(&mut scratch, T::DTYPE, len)?, len, 1);
            Reduction { sink: partial, ..self }.fold_parts::<T>(parts, None)?;
            let op = if self.op == Reduce::SumOfSquares { Reduce::Sum } else { self.op };
            Reduction { op, source: partial, length: parts, ..self }.fold::<T>(terms)
        }
    }

    /// Where the rows are single elements, and a block holds all those of one result or more.
    ///
    /// # Safety
    /// As for [`fold`](Self::fold).
    unsafe fn fold_lines<T: Number>(self, divisor: Option<usize>) -> Result<()> {
        let Reduction { cpu, op, source, sink, outer, length, .. } = self;
        cpu.split(outer, GRAIN / length, &|lines| {
            let (mut block, mut totals) = (StackBuffer::<T>::EMPTY, StackBuffer::<T>::EMPTY);
            for lines in pieces(lines, BLOCK) {
                let (totals, mut line) = (totals.filled(lines.len(), T::ZERO), lines.start);
                for totals in totals.chunks_mut(BLOCK / length) {
                    let len = totals.len() * length;
                    // SAFETY: these lines exist.
                    let values = unsafe { source.read(cpu.isa, line * length, len, &mut block) };
                    fold_each(cpu.isa, op, totals, values, length);
                    line += totals.len();
                }
                divide(totals, divisor);
                // SAFETY: no other task has these lines.
                unsafe { sink.write(cpu.isa, lines.start, totals) };
            }
            Ok(())
        })
    }

    /// How many narrow rows share the accumulators, which is a power of two.
    fn rows_at_once(self) -> usize {
        1 << (WIDE_ROW / self.inner).min(self.length.min(16).max(self.length / 16)).max(1).ilog2()
    }

    /// Writes `[outer, parts, inner]` to the sink.
    ///
    /// # Safety
    /// As for [`fold`](Self::fold), with a sink of that size.
    unsafe fn fold_parts<T: Number>(self, parts: usize, divisor: Option<usize>) -> Result<()> {
        let Reduction { cpu, op, source, sink, outer, length, inner } = self;
        let (at_once, strips) = (self.rows_at_once(), inner.div_ceil(BLOCK));
        let part_len = MAX_TERMS * at_once;
        let work = length.clamp(1, part_len) * inner.min(BLOCK);
        cpu.split(outer * parts * strips, GRAIN.div_ceil(work), &|items| {
            let (mut block, mut totals) = (StackBuffer::<T>::EMPTY, StackBuffer::<T>::EMPTY);
            for item in items {
                let (result_row, column) = (item / strips, item % strips * BLOCK);
                let (first, width) = (result_row % parts * part_len, BLOCK.min(inner - column));
                let start = (result_row / parts * length + first) * inner + column;
                let rows = part_len.min(length - first);
                let totals = totals.filled(at_once * width, identity(op));
                // Whole rows follow each other in the stream, so one read can take many.
                let step = if strips == 1 { BLOCK / totals.len() * at_once } else { 1 };
                for row in (0..rows).step_by(step) {
                    let len = step.min(rows - row) * width;
                    // SAFETY: these rows belong to the part.
                    let values =
                        unsafe { source.read(cpu.isa, start + row * inner, len, &mut block) };
                    let until = if row + step >= rows { width } else { totals.len() };
                    accumulate(cpu.isa, op, totals, values, until);
                }
                let totals = &mut totals[..width];
                divide(totals, divisor);
                // SAFETY: no other item has this strip of this row.
                unsafe { sink.write(cpu.isa, result_row * inner + column, totals) };
            }
            Ok(())
        })
    }

    /// Writes the row of each column's first extreme, or first NaN.
    ///
    /// # Safety
    /// As for [`fold`](Self::fold).
    unsafe fn search<T: Number>(self) -> Result<()> {
        let Reduction { cpu, op, source, sink, outer, length, inner } = self;
        let strips = inner.div_ceil(BLOCK);
        let is_max = op == Reduce::ArgMax;
        let at_once = if inner == 1 || length < BLOCK { 1 } else { self.rows_at_once() };
        cpu.split(outer * strips, GRAIN.div_ceil(length.max(1) * inner.min(BLOCK)), &|items| {
            let (mut block, mut bests) = (StackBuffer::<T>::EMPTY, StackBuffer::EMPTY);
            let mut rows = StackBuffer::EMPTY;
            for item in items {
                let (result_row, column) = (item / strips, item % strips * BLOCK);
                let width = BLOCK.min(inner - column);
                let lanes = at_once * width;
                let (bests, rows) = (bests.filled(lanes, identity(op)), rows.filled(lanes, 0));
                let step = if strips == 1 { BLOCK / lanes * at_once } else { 1 };
                for row in (0..length).step_by(step) {
                    let start = (result_row * length + row) * inner + column;
                    let len = step.min(length - row) * width;
                    // SAFETY: these rows belong to the item.
                    let values = unsafe { source.read(cpu.isa, start, len, &mut block) };
                    vectorize_streaming!(cpu.isa, T, |_| match inner {
                        1 => improve_one(is_max, &mut bests[0], &mut rows[0], values, row),
                        _ => improve(is_max, bests, rows, values, (row, at_once)),
                    });
                }
                for lane in width..lanes {
                    let (own, row) = (lane % width, rows[lane] + (lane / width) as i64);
                    let is_tie = !beats(is_max, bests[own], bests[lane]);
                    if beats(is_max, bests[lane], bests[own]) || (is_tie && row < rows[own]) {
                        (bests[own], rows[own]) = (bests[lane], row);
                    }
                }
                // SAFETY: no other item has this strip of this row.
                unsafe { sink.write(cpu.isa, result_row * inner + column, &rows[..width]) };
            }
            Ok(())
        })
    }
}

fn identity<T: Number>(op: Reduce) -> T {
    match op {
        Reduce::Max | Reduce::ArgMax => T::LOWEST,
        Reduce::Min | Reduce::ArgMin => T::HIGHEST,
        Reduce::Prod => T::ONE,
        _ => T::ZERO,
    }
}

fn divide<T: Number>(totals: &mut [T], divisor: Option<usize>) {
    if let Some(divisor) = divisor {
        totals.iter_mut().for_each(|total| *total = T::narrow(total.to_f64() / divisor as f64));
    }
}

/// Combines each `length` values into one of `totals`.
fn fold_each<T: Number>(isa: Isa, op: Reduce, totals: &mut [T], values: &[T], length: usize) {
    vectorize_streaming!(isa, T, |_| for (i, total) in totals.iter_mut().enumerate() {
        let line = &values[i * length..][..length];
        *total = match op {
            Reduce::Max => largest(line),
            Reduce::Min => smallest(line),
            Reduce::Prod => fold([line; 3], T::ONE, |x, _, _| x, T::times),
            Reduce::SumOfSquares => fold([line; 3], T::ZERO, |x, _, _| x.times(x), T::plus),
            _ => fold([line; 3], T::ZERO, |x, _, _| x, T::plus),
        };
    })
}

/// Combines each `totals.len()` values into `totals`. Then combines the halves of `totals`, until
/// only the first `until` are left.
fn accumulate<T: Number>(isa: Isa, op: Reduce, totals: &mut [T], values: &[T], until: usize) {
    #[inline(always)]
    fn run<T: Number>(
        simd: impl Simd,
        mut totals: &mut [T],
        values: &[T],
        until: usize,
        term: impl Fn(T) -> T,
        combine: impl Fn(T, T) -> T,
    ) {
        for chunk in values.chunks(totals.len()) {
            // The prefetch keeps memory busy between the end of one row and the start of the next.
            for line in (0..size_of_val(chunk)).step_by(64) {
                simd.prefetch(chunk.as_ptr().wrapping_byte_add(AHEAD + line));
            }
            for (total, &value) in totals.iter_mut().zip(chunk) {
                *total = combine(*total, term(value));
            }
        }
        while totals.len() > until {
            let (low, high) = totals.split_at_mut(totals.len() / 2);
            for (total, &value) in low.iter_mut().zip(&*high) {
                *total = combine(*total, value);
            }
            totals = low;
        }
    }
    vectorize_streaming!(isa, T, |simd| match op {
        Reduce::Max => run(simd, totals, values, until, |x| x, T::maximum),
        Reduce::Min => run(simd, totals, values, until, |x| x, T::minimum),
        Reduce::Prod => run(simd, totals, values, until, |x| x, T::times),
        Reduce::SumOfSquares => run(simd, totals, values, until, |x| x.times(x), T::plus),
        _ => run(simd, totals, values, until, |x| x, T::plus),
    })
}

/// Notes where the rows in `values`, which start at `first`, beat the best so far. `bests` spans
/// `at_once` rows, and the first of those is noted.
#[inline(always)]
fn improve<T: Number>(
    is_max: bool,
    bests: &mut [T],
    rows: &mut [i64],
    values: &[T],
    (first, at_once): (usize, usize),
) {
    for (row, values) in (first as i64..).step_by(at_once).zip(values.chunks(bests.len())) {
        // Far into a column, a new best is rare, and looking is cheaper than storing.
        let pairs = bests.iter().zip(values);
        if at_once > 1 && !pairs.fold(false, |any, (&best, &x)| any | beats(is_max, x, best)) {
            continue;
        }
        for ((best, best_row), &value) in bests.iter_mut().zip(&mut *rows).zip(values) {
            let better = beats(is_max, value, *best);
            (*best, *best_row) = if better { (value, row) } else { (*best, *best_row) };
        }
    }
}

/// [`improve`] for rows of one element: finds the extreme first, and only then its row.
#[inline(always)]
fn improve_one<T: Number>(is_max: bool, best: &mut T, row: &mut i64, values: &[T], first: usize) {
    let extreme = if is_max { largest(values) } else { smallest(values) };
    if beats(is_max, extreme, *best) {
        let is_it = |value: &T| (*value == extreme) | value.is_nan();
        let mut start = 0;
        for chunk in values.as_chunks::<16>().0 {
            if chunk.iter().fold(false, |any, value| any | is_it(value)) {
                break;
            }
            start += chunk.len();
        }
        let place = start + values[start..].iter().position(is_it).expect("it is among them");
        (*best, *row) = (extreme, (first + place) as i64);
    }
}

#[inline(always)]
fn beats<T: Number>(is_max: bool, value: T, best: T) -> bool {
    let beyond = if is_max { value > best } else { value < best };
    beyond | (value.is_nan() & !best.is_nan())
}
