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
#[inline]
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

/// Replaces `table` by the offset of each element of `dims`, which are sizes with their strides.
pub(crate) fn fill_offsets(table: &mut Vec<isize>, dims: impl IntoIterator<Item = (usize, isize)>) {
    let dims = coalesce(dims.into_iter().map(|(size, stride)| Dim { size, strides: [stride] }));
    let (inner, outer) = dims.split_last().unwrap_or((&Dim::UNIT, &[]));
    table.clear();
    table.reserve(count(&dims));
    for_each(outer, [0], &mut |start| {
        table.extend((0..inner.size).map(|index| inner.advance(start, index)[0]));
    });
}
