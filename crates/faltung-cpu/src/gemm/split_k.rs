//! Split-K: shares out a result that is small beside the number of terms in its sums, as a weight
//! gradient is.
//!
//! The result is cut into *tiles* that fit the cache, and the terms into blocks. Only when the
//! tiles are too few for the threads are the blocks divided into *parts*, each with its own partial
//! sums. So the extra memory is about a tile for each thread, and the order of additions is fixed.

use std::ops::Range;

use faltung_core::{DType, Result};

use super::{Workspace, run_tasks};
use crate::runtime::memory::Scratch;
use crate::runtime::{Cpu, pieces, share};
use crate::simd::{Isa, vectorize_streaming, with_float};
use crate::view::Address;
use crate::view::copy::GRAIN;

/// Blocks are summed in runs of this many, or of the square root of their number if that is more.
/// This bounds the rounding error.
const RUN: usize = 32;

type Len<'a> = dyn Fn(usize) -> usize + Sync + 'a;
type Sum<'a> = dyn Fn(&mut Workspace, usize, Range<usize>, Address) -> Result<()> + Sync + 'a;
type Finish<'a> = dyn Fn(&mut Workspace, usize, Address) -> Result<()> + Sync + 'a;

#[derive(Clone, Copy)]
pub(crate) struct SplitK {
    pub cpu: Cpu,
    pub dtype: DType,
    pub tiles: usize,
    pub blocks: usize,
    pub parts: usize,
}

impl SplitK {
    /// A tile has `len(tile)` sums. `sum(workspace, tile, blocks, to)` writes them for some blocks,
    /// of which there is at least one. `finish(workspace, tile, totals)` writes the tile's result.
    ///
    /// # Safety
    /// `sum` writes all of a tile's sums.
    pub unsafe fn run(&self, len: &Len, sum: &Sum, finish: &Finish) -> Result<()> {
        let SplitK { cpu, dtype, tiles, blocks, .. } = *self;
        let parts = self.parts.min(blocks);
        let sum_in_runs = |workspace: &mut Workspace, tile: usize, blocks: Range<usize>, sums| {
            let mut runs = pieces(blocks.clone(), RUN.max(blocks.len().isqrt()));
            let mut scratch = Scratch::default();
            sum(workspace, tile, runs.next().expect("there is a block"), sums)?;
            for run in runs {
                let terms = Address::reserve(&mut scratch, dtype, len(tile))?;
                sum(workspace, tile, run, terms)?;
                // SAFETY: both are written, and are this task's own.
                unsafe { add_into(cpu.isa, sums, terms, len(tile)) };
            }
            Ok(())
        };
        if parts == 1 {
            return run_tasks(cpu, tiles, &|workspace, tile| {
                let mut scratch = Scratch::default();
                let sums = Address::reserve(&mut scratch, dtype, len(tile))?;
                sum_in_runs(workspace, tile, 0..blocks, sums)?;
                finish(workspace, tile, sums)
            });
        }

        let pitch = cpu.pitch(dtype, (0..tiles).map(len).max().unwrap_or(0));
        let mut scratch = Scratch::default();
        let all = Address::reserve(&mut scratch, dtype, parts * tiles * pitch)?;
        let sums = |part: usize, tile: usize| all.add((part * tiles + tile) * pitch);
        run_tasks(cpu, parts * tiles, &|workspace, task| {
            let (part, tile) = (task / tiles, task % tiles);
            sum_in_runs(workspace, tile, share(blocks, parts, part), sums(part, tile))
        })?;
        let slices = (parts * pitch).div_ceil(2 * GRAIN);
        run_tasks(cpu.for_work(parts * tiles * pitch, GRAIN), tiles * slices, &|_, task| {
            let (tile, slice) = (task / slices, share(len(task / slices), slices, task % slices));
            let of_part = |part: usize| sums(part, tile).add(slice.start);
            for part in 1..parts {
                // SAFETY: both are written, and no other task has this slice of this tile.
                unsafe { add_into(cpu.isa, of_part(0), of_part(part), slice.len()) };
            }
            Ok(())
        })?;
        run_tasks(cpu, tiles, &|workspace, tile| finish(workspace, tile, sums(0, tile)))
    }
}

/// # Safety
/// Both have `len` distinct floats of one dtype, and no other thread uses the sums.
pub(crate) unsafe fn add_into(isa: Isa, sums: Address, terms: Address, len: usize) {
    with_float!(sums.dtype, |T| {
        // SAFETY: the caller's promise.
        let (sums, terms) =
            unsafe { (sums.cast::<T>().slice_mut(len), terms.cast::<T>().slice(len)) };
        vectorize_streaming!(isa, T, |_| {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term)
        })
    })
}
