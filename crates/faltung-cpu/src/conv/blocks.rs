//! Cuts the positions of an image into boxes that fit the cache and keep all threads busy.

use std::array;
use std::ops::Range;

use faltung_core::Axis;

use super::problem::AXES;
use crate::Cpu;

/// A box of positions.
pub(super) type Block = [Range<usize>; AXES];

pub(super) fn size(block: &Block) -> [usize; AXES] {
    block.each_ref().map(|range| range.len())
}

pub(super) fn volume(size: [usize; AXES]) -> usize {
    size.into_iter().fold(1, usize::saturating_mul)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Blocks {
    extent: [usize; AXES],
    counts: [usize; AXES],
}

impl Blocks {
    /// At least `wanted` boxes where there are so many positions, each of a size that `fits`.
    ///
    /// Outer axes are cut first, which keeps memory accesses long. But boxes that are thin beside
    /// the kernel of `axes` mostly hold their neighbours' input, so that is the last resort.
    pub fn new(
        extent: [usize; AXES],
        axes: &[Axis; AXES],
        wanted: usize,
        fits: impl Fn([usize; AXES]) -> bool,
    ) -> Blocks {
        let most = volume(extent).div_ceil(wanted.max(1));
        let fits = |size: [usize; AXES]| volume(size) <= most && fits(size);
        let mut thick = axes.map(|axis| (2 * (axis.span() - 1) / axis.stride).max(1));
        thick[AXES - 1] = thick[AXES - 1].max(32);
        let mut size = extent;
        for (axis, least) in thick.into_iter().enumerate().chain((0..AXES).map(|axis| (axis, 1))) {
            if fits(size) {
                break;
            }
            // The largest length that fits, by bisection.
            let (mut low, mut high) = (least.min(size[axis]), size[axis]);
            while high - low > 1 {
                size[axis] = low.midpoint(high);
                *if fits(size) { &mut low } else { &mut high } = size[axis];
            }
            size[axis] = low;
        }
        Blocks { extent, counts: array::from_fn(|axis| extent[axis].div_ceil(size[axis])) }
    }

    /// Cuts a little finer if that evens out the threads, when each box makes `tasks` tasks.
    pub fn balanced(mut self, cpu: Cpu, tasks: usize) -> Blocks {
        while !cpu.is_balanced(self.count() * tasks) {
            let Some(axis) = (0..AXES).find(|&axis| self.counts[axis] < self.extent[axis]) else {
                break;
            };
            self.counts[axis] += 1;
        }
        self
    }

    /// Keeps boxes that are shorter than a period from straddling two. Each axis has whole periods.
    pub fn within_periods(mut self, periods: [usize; AXES]) -> Blocks {
        for (count, periods) in
            self.counts.iter_mut().zip(periods).filter(|(count, periods)| **count > *periods)
        {
            *count = count.next_multiple_of(periods);
        }
        self
    }

    pub fn count(&self) -> usize {
        self.counts.iter().product()
    }

    pub fn get(&self, mut index: usize) -> Block {
        let mut block = Block::default();
        for axis in (0..AXES).rev() {
            let edge = |part: usize| {
                (self.extent[axis] as u64 * part as u64 / self.counts[axis] as u64) as usize
            };
            block[axis] = edge(index % self.counts[axis])..edge(index % self.counts[axis] + 1);
            index /= self.counts[axis];
        }
        block
    }

    /// The part of a box that lies within a smaller `extent`, if any does.
    pub fn get_within(&self, index: usize, extent: [usize; AXES]) -> Option<Block> {
        let mut block = self.get(index);
        for (range, end) in block.iter_mut().zip(extent) {
            range.end = range.end.min(end);
        }
        block.iter().all(|range| !range.is_empty()).then_some(block)
    }
}
