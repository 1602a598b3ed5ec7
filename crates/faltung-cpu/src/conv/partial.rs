//! Shares out a weight gradient, which is a sum over all positions.
//!
//! The weights are cut into units that fit the cache. Only when those are too few for the threads
//! are the positions cut into parts as well, each with its own sums. So the extra memory is a few
//! units for each thread however large the weights are, and the order of additions is fixed.

use std::ops::Range;

use faltung_core::Result;

use crate::Cpu;
use crate::copy::GRAIN;
use crate::memory::Scratch;
use crate::simd::{Float, vectorize};
use crate::threads::{pieces, share};

/// No sum takes more blocks in a row than this, or than it has such runs, which bounds its
/// rounding.
const RUN: usize = 32;

pub(super) trait Summand<T>: Sync {
    /// What a thread keeps from one task to the next.
    type Worker;

    fn worker(&self) -> Result<Self::Worker>;

    /// Writes to `sums` a unit's sum over some blocks of positions, of which there is at least one.
    ///
    /// # Safety
    /// `sums` has room for a unit, and the problem's operands are readable.
    unsafe fn sum(
        &self,
        worker: &mut Self::Worker,
        unit: usize,
        blocks: Range<usize>,
        sums: *mut T,
    ) -> Result<()>;

    /// The number of sums that a unit has.
    fn len(&self, unit: usize) -> usize;

    /// Writes a unit's weights from its sums over all blocks.
    ///
    /// # Safety
    /// `sums` holds them, and the problem's weight is writable.
    unsafe fn finish(&self, worker: &mut Self::Worker, unit: usize, sums: *mut T) -> Result<()>;
}

/// The parts that the positions should be cut into.
pub(super) fn parts(cpu: Cpu, units: usize) -> usize {
    (1..=cpu.threads).find(|parts| cpu.is_balanced(units * parts)).unwrap_or(cpu.threads)
}

/// Sums each of `units` over all `blocks`.
///
/// # Safety
/// The summand's operands are readable and its weight is writable.
pub(super) unsafe fn sum_units<T: Float>(
    cpu: Cpu,
    summand: &impl Summand<T>,
    units: usize,
    blocks: usize,
) -> Result<()> {
    let parts = parts(cpu, units).min(blocks);
    let len = cpu.pitch::<T>((0..units).map(|unit| summand.len(unit)).max().unwrap_or(0));
    if parts == 1 {
        return cpu.run(units, |mut tasks| {
            let (sums, mut worker) = (Scratch::<T>::new(len)?, summand.worker()?);
            // SAFETY: the caller's promise, and the scratch has room for any unit.
            tasks.try_for_each(|unit| unsafe {
                sum_in_runs(cpu, summand, &mut worker, unit, 0..blocks, sums.start())?;
                summand.finish(&mut worker, unit, sums.start())
            })
        });
    }

    let all = Scratch::<T>::new(parts * units * len)?;
    let sums = |part: usize, unit: usize| all.start().wrapping_add((part * units + unit) * len);
    cpu.run(parts * units, |mut tasks| {
        let mut worker = summand.worker()?;
        tasks.try_for_each(|task| {
            let (part, unit) = (task / units, task % units);
            // SAFETY: the caller's promise, and each task has its own sums.
            unsafe {
                sum_in_runs(
                    cpu,
                    summand,
                    &mut worker,
                    unit,
                    share(blocks, parts, part),
                    sums(part, unit),
                )
            }
        })
    })?;
    let slices = (parts * len).div_ceil(2 * GRAIN);
    cpu.for_work(parts * units * len, GRAIN).run(units * slices, |tasks| {
        for task in tasks {
            let unit = task / slices;
            let slice = share(summand.len(unit), slices, task % slices);
            for part in 1..parts {
                // SAFETY: both are written, and no other task has this slice of this unit.
                unsafe { add(cpu, sums(0, unit), sums(part, unit), slice.clone()) };
            }
        }
        Ok(())
    })?;
    cpu.run(units, |mut tasks| {
        let mut worker = summand.worker()?;
        // SAFETY: the first part now holds the totals.
        tasks.try_for_each(|unit| unsafe { summand.finish(&mut worker, unit, sums(0, unit)) })
    })
}

/// [`Summand::sum`] with one more level of partial sums when there are many blocks.
unsafe fn sum_in_runs<T: Float, S: Summand<T>>(
    cpu: Cpu,
    summand: &S,
    worker: &mut S::Worker,
    unit: usize,
    blocks: Range<usize>,
    sums: *mut T,
) -> Result<()> {
    let (mut runs, len) =
        (pieces(blocks.clone(), RUN.max(blocks.len().isqrt())), summand.len(unit));
    // SAFETY: the caller's promise, and the scratch has room for the unit.
    unsafe {
        summand.sum(worker, unit, runs.next().expect("there is a block"), sums)?;
        runs.try_for_each(|run| {
            let terms = Scratch::<T>::new(len)?;
            summand.sum(worker, unit, run, terms.start())?;
            add(cpu, sums, terms.start(), 0..len);
            Ok(())
        })
    }
}

/// # Safety
/// Both have this range, and no other thread uses it in `sums`.
pub(super) unsafe fn add<T: Float>(cpu: Cpu, sums: *mut T, terms: *const T, range: Range<usize>) {
    vectorize!(cpu.isa, |_| for i in range {
        // SAFETY: the caller's promise.
        unsafe { *sums.add(i) = *sums.add(i) + *terms.add(i) };
    });
}
