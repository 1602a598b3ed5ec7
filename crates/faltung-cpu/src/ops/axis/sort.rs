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

/// Moves the `count` least entries to the front, and returns the greatest of those.
fn keep_best(entries: &mut [[i64; 2]], count: usize) -> [i64; 2] {
    *entries.select_nth_unstable_by_key(count - 1, packed).1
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
            // When the candidates fill their room, the best stay, and few others can beat those.
            let room = self.from.min(2 * self.to + 16);
            let start = scratch.reserve::<[i64; 2]>(room)?;
            let keys = |line: usize| {
                // SAFETY: the line exists.
                let values = unsafe { self.read::<T>(line) };
                let flip = if largest { !0 } else { 0 };
                values.zip(0..).map(move |(value, index)| [key(value) ^ flip, index])
            };
            for line in lines {
                let (mut count, mut worst) = (0, i64::MAX);
                // SAFETY: `count` entries are written, and it stays within the room.
                let entries = unsafe {
                    for entry in keys(line) {
                        if entry[0] > worst {
                            continue;
                        }
                        if count == room {
                            worst = keep_best(start.slice_mut(count), self.to)[0];
                            count = self.to;
                        }
                        start.add(count).write(entry);
                        count += 1;
                    }
                    start.slice_mut(count)
                };
                // SAFETY: the line is this thread's, and either branch has `to` indices for it.
                unsafe {
                    if sorted {
                        if count > self.to {
                            keep_best(entries, self.to);
                        }
                        entries[..self.to].sort_unstable_by_key(packed);
                        self.write(line, entries.iter().map(|&[_, index]| index));
                    } else {
                        let last = packed(&keep_best(entries, self.to));
                        let chosen = keys(line).filter(|entry| packed(entry) <= last);
                        self.write(line, chosen.map(|[_, index]| index));
                    }
                }
            }
            Ok(())
        })
    }
}
