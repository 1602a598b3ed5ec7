//! Loops over the dimensions of several arrays at once.

use faltung_core::PerDim;

/// One dimension of `N` arrays.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dim<const N: usize> {
    pub size: usize,
    pub strides: [isize; N],
}

impl<const N: usize> Dim<N> {
    pub const UNIT: Dim<N> = Dim { size: 1, strides: [0; N] };

    /// The offsets that lie `index` steps along this dimension from `start`.
    #[inline]
    pub fn advance(&self, mut start: [isize; N], index: usize) -> [isize; N] {
        for (offset, stride) in start.iter_mut().zip(self.strides) {
            *offset += index as isize * stride;
        }
        start
    }
}

/// The same walk, outermost first, in as few dimensions as possible.
pub(crate) fn coalesce<const N: usize>(dims: impl IntoIterator<Item = Dim<N>>) -> PerDim<Dim<N>> {
    let mut merged = PerDim::<Dim<N>>::new();
    for dim in dims.into_iter().filter(|dim| dim.size != 1) {
        match merged.last_mut() {
            Some(outer) if outer.strides == dim.advance([0; N], dim.size) => {
                *outer = Dim { size: outer.size * dim.size, ..dim };
            }
            _ => merged.push(dim),
        }
    }
    merged
}

/// The number of elements that `dims` walk over.
#[inline]
pub(crate) fn count<const N: usize>(dims: &[Dim<N>]) -> usize {
    dims.iter().map(|dim| dim.size).product()
}

/// The offsets of the element that comes `index`-th in the walk.
#[inline]
pub(crate) fn locate<const N: usize>(dims: &[Dim<N>], mut index: usize) -> [isize; N] {
    let Some((outermost, inner)) = dims.split_first() else { return [0; N] };
    let mut offsets = [0; N];
    for dim in inner.iter().rev() {
        offsets = dim.advance(offsets, index % dim.size);
        index /= dim.size;
    }
    outermost.advance(offsets, index)
}

/// Calls `visit` with the offsets of each element, counted from `start`.
#[inline]
pub(crate) fn for_each<const N: usize>(
    dims: &[Dim<N>],
    start: [isize; N],
    visit: &mut impl FnMut([isize; N]),
) {
    match dims {
        [] => visit(start),
        [dim] => (0..dim.size).for_each(|index| visit(dim.advance(start, index))),
        [dim, inner @ ..] => {
            (0..dim.size).for_each(|index| for_each(inner, dim.advance(start, index), visit));
        }
    }
}

/// The dimensions of one array with these sizes and strides, [coalesced](coalesce).
pub(crate) fn simplified(sizes: &[usize], strides: &[isize]) -> PerDim<Dim<1>> {
    coalesce(sizes.iter().zip(strides).map(|(&size, &stride)| Dim { size, strides: [stride] }))
}

/// Replaces `table` by the offset of each element of an array with these sizes and strides.
pub(crate) fn fill_offsets(table: &mut Vec<isize>, sizes: &[usize], strides: &[isize]) {
    table.clear();
    table.push(0);
    for (&size, &stride) in sizes.iter().zip(strides).rev().filter(|dim| *dim.0 != 1) {
        let inner = table.len();
        if inner == 1 {
            table.extend((1..size as isize).map(|index| index * stride));
        }
        table.resize(inner * size, 0);
        if inner > 1 {
            for index in 1..size {
                let (first, rest) = table.split_at_mut(index * inner);
                for (to, from) in rest.iter_mut().zip(&first[..inner]) {
                    *to = from + index as isize * stride;
                }
            }
        }
    }
}
