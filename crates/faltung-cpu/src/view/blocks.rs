//! Cuts the positions of an image into blocks that fit the cache and keep all threads busy.

use std::array;
use std::ops::Range;

use faltung_core::Axis;

use super::{AXES, staged_pixels};

/// A box of positions.
pub(crate) type Block = [Range<usize>; AXES];

#[inline]
pub(crate) fn size(block: &Block) -> [usize; AXES] {
    let [a, b, c, d] = block;
    [a.len(), b.len(), c.len(), d.len()]
}

#[inline]
pub(crate) fn volume(size: [usize; AXES]) -> usize {
    size.into_iter().fold(1, usize::saturating_mul)
}

/// A grid of blocks, whose lengths along an axis differ by at most one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks {
    extent: [usize; AXES],
    counts: [usize; AXES],
}

impl Blocks {
    /// As few blocks as possible of a size that `fits`, for a convolution with these `axes`.
    ///
    /// Outer axes are cut first, which keeps memory accesses long. But a block that is thin beside
    /// the kernel reads mostly halo, so that is the last resort.
    pub fn new(
        extent: [usize; AXES],
        axes: &[Axis; AXES],
        fits: &dyn Fn([usize; AXES]) -> bool,
    ) -> Blocks {
        let (mut size, mut step) = (extent, 0);
        while step < 2 * AXES && !fits(size) {
            let axis = step % AXES;
            let halo = 2 * (axes[axis].span() - 1) / axes[axis].stride;
            let shortest_run = if axis == AXES - 1 { 32 } else { 1 };
            let least = if step < AXES { halo.max(shortest_run) } else { 1 };
            // The largest length that fits, by bisection.
            let (mut low, mut high) = (least.min(size[axis]), size[axis]);
            while high - low > 1 {
                size[axis] = low.midpoint(high);
                *if fits(size) { &mut low } else { &mut high } = size[axis];
            }
            (size[axis], step) = (low, step + 1);
        }
        Blocks { extent, counts: array::from_fn(|axis| extent[axis].div_ceil(size[axis])) }
    }

    /// About `wanted` blocks, if that is more than there are, and none of them larger.
    pub fn refined(self, wanted: usize, axes: &[Axis; AXES]) -> Blocks {
        if wanted <= self.count() {
            return self;
        }
        // What the largest block reads. Starting a row costs as much as 8 more pixels.
        let input = |blocks: &Blocks| {
            let mut size = blocks.largest();
            size[AXES - 1] += 8;
            staged_pixels(axes, size)
        };
        // One candidate starts afresh, and cuts the best axis by each prime factor in turn.
        let (mut fresh, mut rest) = (Blocks { counts: [1; AXES], ..self }, wanted);
        while let Some(factor) = (2..=rest).find(|&factor| rest.is_multiple_of(factor)) {
            let cuts = (0..AXES).map(|axis| fresh.with_count(axis, fresh.counts[axis] * factor));
            (fresh, rest) = (cuts.min_by_key(input).expect("there are axes"), rest / factor);
        }
        // The others cut one axis further.
        let finer = |axis: usize| {
            self.with_count(axis, (wanted * self.counts[axis]).div_ceil(self.count()))
        };
        let (most_input, most_volume) = (input(&self), volume(self.largest()));
        let fits = |own: &Blocks| input(own) <= most_input && volume(own.largest()) <= most_volume;
        let cost = |own: &Blocks| input(own).saturating_mul(own.count().div_ceil(wanted));
        let candidates = [finer(0), finer(1), finer(2), finer(3), fresh];
        candidates.into_iter().filter(fits).min_by_key(cost).unwrap_or(self)
    }

    /// Blocks that split-K can divide about evenly into so many parts.
    pub fn for_parts(self, parts: usize, axes: &[Axis; AXES]) -> Blocks {
        let wanted = self.count().next_multiple_of(parts);
        if 10 * self.count() >= 9 * wanted { self } else { self.refined(wanted, axes) }
    }

    fn with_count(mut self, axis: usize, count: usize) -> Blocks {
        self.counts[axis] = count.min(self.extent[axis]);
        self
    }

    /// Aligns block edges with the periods of interleaved tiles, so that a block shorter than a
    /// period lies within one. `periods` is their number along each axis.
    pub fn aligned_to(mut self, periods: [usize; AXES]) -> Blocks {
        for (count, periods) in self.counts.iter_mut().zip(periods).filter(|own| *own.0 > own.1) {
            *count = count.next_multiple_of(periods);
        }
        self
    }

    pub fn count(&self) -> usize {
        volume(self.counts)
    }

    pub fn largest(&self) -> [usize; AXES] {
        array::from_fn(|axis| self.extent[axis].div_ceil(self.counts[axis]))
    }

    pub fn get(&self, mut index: usize) -> Block {
        let mut block = Block::default();
        for axis in (0..AXES).rev() {
            let (extent, count) = (self.extent[axis], self.counts[axis]);
            let edge = |part: usize| (extent as u64 * part as u64 / count as u64) as usize;
            block[axis] =
                if count == 1 { 0..extent } else { edge(index % count)..edge(index % count + 1) };
            index /= count;
        }
        block
    }

    /// The part of a block that lies within a smaller `extent`, if any does.
    pub fn get_within(&self, index: usize, extent: [usize; AXES]) -> Option<Block> {
        let mut block = self.get(index);
        for (range, end) in block.iter_mut().zip(extent) {
            range.end = range.end.min(end);
        }
        block.iter().all(|range| !range.is_empty()).then_some(block)
    }
}
