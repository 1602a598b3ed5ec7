//! Scan, sort, FFT and resampling of each line along the middle of `[outer, length, inner]`.

mod fft;
mod resample;
mod sort;

use std::ops::Range;

use faltung_core::{Array, Buffer, Layout, Line, Result};

use crate::runtime::Cpu;
use crate::simd::{Number, Stored, wide, with_float, with_number};
use crate::view::copy::{self, GRAIN};
use crate::view::{Address, Output};

/// The adjacent lines that a scan advances together.
const STRIP: usize = 256;

pub(crate) fn along(cpu: Cpu, op: Line, input: &Array, layout: &Layout) -> Result<Buffer> {
    let (&[outer, from, inner], &[same_outer, to, same_inner]) = (input.shape(), layout.shape())
    else {
        panic!("lines have three dimensions")
    };
    assert!((outer, inner) == (same_outer, same_inner) && layout.is_contiguous());
    let (dtype, result_dtype) = (wide(input.dtype), op.result_dtype(input.dtype));
    let source = copy::arranged(cpu, input, dtype, &Layout::contiguous(input.shape())?)?;
    let output = Output::new(wide(result_dtype), layout)?;
    let lines =
        Lines { cpu, source: Address::of(&source), sink: output.address(), outer, from, to, inner };
    // SAFETY: both arrays are contiguous with these sizes, and each kernel writes every line whole.
    let result = unsafe {
        match op {
            _ if layout.numel() == 0 => {}
            Line::CumSum if dtype.is_float() => {
                with_float!(dtype, |T| lines.scan::<T, f64>(0.0, f64::plus)?)
            }
            Line::CumSum => lines.scan::<i64, i64>(0, i64::plus)?,
            Line::CumProd if dtype.is_float() => {
                with_float!(dtype, |T| lines.scan::<T, f64>(1.0, f64::times)?)
            }
            Line::CumProd => lines.scan::<i64, i64>(1, i64::times)?,
            Line::LogCumSumExp => {
                with_float!(dtype, |T| lines.scan::<T, f64>(f64::NEG_INFINITY, log_add_exp)?)
            }
            Line::Select { largest, sorted } => {
                with_number!(dtype, |T| lines.select::<T>(largest, sorted)?)
            }
            Line::Rfft => lines.rfft()?,
            Line::Irfft => lines.irfft()?,
            Line::Resample(rows) => with_float!(dtype, |T| lines.resample::<T>(rows)?),
            _ => faltung_core::bail!(Unsupported, "the CPU has no kernel for {op:?}"),
        }
        Array::new(output.finish(), wide(result_dtype), layout.clone())
    };
    Ok(copy::arranged(cpu, &result, result_dtype, layout)?.buffer.clone())
}

struct Lines {
    cpu: Cpu,
    source: Address,
    sink: Address,
    outer: usize,
    /// The length of a line in the source, and in the sink.
    from: usize,
    to: usize,
    inner: usize,
}

impl Lines {
    /// Shares the lines out. `job` gets their numbers.
    fn split(&self, job: &(dyn Fn(Range<usize>) -> Result<()> + Sync)) -> Result<()> {
        self.cpu.split(self.outer * self.inner, (GRAIN / 4).div_ceil(self.from.max(self.to)), job)
    }

    /// The offset of a line's first element, in an array whose lines have `len` elements.
    #[inline]
    fn offset(&self, line: usize, len: usize) -> usize {
        line / self.inner * len * self.inner + line % self.inner
    }

    /// # Safety
    /// The line exists, and the source holds `T`.
    unsafe fn read<T: Stored>(&self, line: usize) -> impl Iterator<Item = T> {
        let start = self.source.cast::<T>().add(self.offset(line, self.from));
        // SAFETY: the caller's promise.
        (0..self.from).map(move |i| unsafe { start.add(i * self.inner).read() })
    }

    /// # Safety
    /// The line exists and is this thread's, the sink holds `T`, and there are enough values.
    unsafe fn write<T: Stored>(&self, line: usize, values: impl Iterator<Item = T>) {
        let start = self.sink.cast::<T>().add(self.offset(line, self.to));
        for (i, value) in (0..self.to).zip(values) {
            // SAFETY: the caller's promise.
            unsafe { start.add(i * self.inner).write(value) };
        }
    }

    /// Running totals from `identity` on, kept in `Total`. Neighbouring lines advance together.
    ///
    /// # Safety
    /// Both arrays hold `T` and have the sizes of the lines, and the sink is writable.
    unsafe fn scan<T: Number, Total: Number>(
        &self,
        identity: Total,
        combine: impl Fn(Total, Total) -> Total + Copy + Sync,
    ) -> Result<()> {
        let Lines { cpu, outer, from, to, inner, .. } = *self;
        assert!(from == to);
        let strips = inner.div_ceil(STRIP);
        cpu.split(outer * strips, GRAIN.div_ceil(from * inner.min(STRIP)), &move |items| {
            let (source, sink) = (self.source.cast::<T>(), self.sink.cast::<T>());
            // SAFETY: each element lies in the strip of the one item that advances over it.
            let advance = |total: &mut Total, at: usize| unsafe {
                *total = combine(*total, source.add(at).read().convert());
                sink.add(at).write(total.convert());
            };
            for item in items {
                let (block, column) = (item / strips, item % strips * STRIP);
                let rows = block * from..(block + 1) * from;
                if inner == 1 {
                    let mut total = identity;
                    rows.for_each(|row| advance(&mut total, row));
                    continue;
                }
                let totals = &mut [identity; STRIP][..STRIP.min(inner - column)];
                for row in rows {
                    for (at, total) in (row * inner + column..).zip(&mut *totals) {
                        advance(total, at);
                    }
                }
            }
            Ok(())
        })
    }
}

/// `ln(eᵃ + eᵇ)`, without overflow.
fn log_add_exp(a: f64, b: f64) -> f64 {
    // Equal infinities have no difference.
    let distance = if a == b { 0.0 } else { (a - b).abs() };
    a.max(b) + (-distance).exp().ln_1p()
}
