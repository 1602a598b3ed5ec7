//! Sorting and selection.

use faltung_core::Result;

use super::Lines;
use crate::runtime::memory::Scratch;
use crate::simd::Number;

/// An integer that sorts as the number does, with NaN last and both zeros equal.
#[inline]
fn key<T: Number>(value: T) -> i64 {
    if !T::DTYPE.is_float() {
        return value.to_i64();
    }
    let bits = (value.to_f64() + 0.0).to_bits() as i64;
    if value.is_nan() { i64::MAX } else { bits ^ (bits >> 63 & i64::MAX) }
}

/// A key and its index as one integer. As a function, it makes all element types share one sort.
fn packed(&[key, index]: &[i64; 2]) -> i128 {
    i128::from(key) << 64 | i128::from(index)
}

impl Lines {
    /// Top-k: writes the indices of each line's largest or smallest. Ties go to the earlier.
    ///
    /// # Safety
    /// The source holds `T`, the sink `i64`, and both have the sizes of the lines.
    pub(super) unsafe fn select<T: Number>(&self, largest: bool, sorted: bool) -> Result<()> {
        assert!(self.to <= self.from);
        self.split(&|lines| {
            let mut scratch = Scratch::default();
            let start = scratch.reserve::<[i64; 2]>(self.from)?;
            let keys = |line: usize| {
                // SAFETY: the line exists.
                let values = unsafe { self.read::<T>(line) };
                let flip = if largest { !0 } else { 0 };
                values.zip(0..).map(move |(value, index)| [key(value) ^ flip, index])
            };
            for line in lines {
                // SAFETY: the scratch has an entry for each of the line's elements.
                let entries = unsafe {
                    keys(line).enumerate().for_each(|(index, entry)| start.add(index).write(entry));
                    start.slice_mut(self.from)
                };
                let last = packed(entries.select_nth_unstable_by_key(self.to - 1, packed).1);
                // SAFETY: the line is this thread's, and either branch has `to` indices for it.
                unsafe {
                    if sorted {
                        entries[..self.to].sort_unstable_by_key(packed);
                        self.write(line, entries.iter().map(|&[_, index]| index));
                    } else {
                        let chosen = keys(line).filter(|entry| packed(entry) <= last);
                        self.write(line, chosen.map(|[_, index]| index));
                    }
                }
            }
            Ok(())
        })
    }
}
