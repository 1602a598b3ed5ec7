use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use crate::{Result, bail, ensure};

/// One value for each dimension. Up to five, as in `[batch, channel, depth, height, width]`, are
/// stored inline.
pub type PerDim<T> = SmallVec<[T; 5]>;

/// The most elements that a tensor may have. With 8 bytes each, their offsets still fit an `isize`.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;
/// The same limit as NumPy's. It lets a `u64` serve as a bit set of dimensions.
const MAX_RANK: usize = 64;

/// Where each element of a tensor lies in its buffer: element `[i, j, ..]` is at
/// `offset + i * strides[0] + j * strides[1] + ..`, counted in elements.
///
/// The product of the sizes that are not zero never overflows, even when counted in bytes.
#[derive(Debug, Eq)]
pub struct Layout {
    shape: PerDim<usize>,
    strides: PerDim<isize>,
    offset: usize,
}

/// The derived `clone` would copy a `SmallVec` one element at a time.
impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Layout {
        Layout { shape: copied(&self.shape), strides: copied(&self.strides), offset: self.offset }
    }
}

/// Copies with a loop of fixed length, which avoids a call of `memcpy`.
#[inline]
fn copied<T: Copy + Default>(values: &[T]) -> PerDim<T> {
    match values.len() {
        len @ ..=5 => PerDim::from_buf_and_len(
            std::array::from_fn(|dim| values.get(dim).copied().unwrap_or_default()),
            len,
        ),
        _ => PerDim::from_slice(values),
    }
}

/// The derived `eq` would call `memcmp` twice, which takes longer than comparing so few numbers.
impl PartialEq for Layout {
    #[inline]
    fn eq(&self, other: &Layout) -> bool {
        self.offset == other.offset && self.rank() == other.rank() && self.dims().eq(other.dims())
    }
}

impl Layout {
    /// The layout of a single number, which has no dimensions.
    pub const SCALAR: Layout =
        Layout { shape: PerDim::new_const(), strides: PerDim::new_const(), offset: 0 };

    /// The row-major layout: the last dimension is the innermost.
    pub fn contiguous(shape: &[usize]) -> Result<Layout> {
        Layout::dense(shape, (0..shape.len()).rev())
    }

    /// A layout of `[batch, channel, ..]` with the channel innermost.
    pub fn channels_last(shape: &[usize]) -> Result<Layout> {
        let spatial = (2..shape.len()).rev();
        Layout::dense(shape, [1].into_iter().chain(spatial).chain([0]))
    }

    /// Any view into a buffer of `len` elements. It is an error if it reaches outside.
    pub fn strided(
        shape: &[usize],
        strides: &[usize],
        offset: usize,
        len: usize,
    ) -> Result<Layout> {
        let mut view = Layout::contiguous(shape)?;
        if view.numel() == 0 {
            return Ok(view);
        }
        let last = shape.iter().zip(strides).try_fold(offset, |last, (size, stride)| {
            last.checked_add((size - 1).checked_mul(*stride)?)
        });
        ensure!(
            shape.len() == strides.len() && last.is_some_and(|last| last < len.min(MAX_ELEMENTS)),
            Shape,
            "the shape {shape:?} with the strides {strides:?} from {offset} on does not lie \
             within {len} elements"
        );
        for dim in (0..shape.len()).filter(|&dim| shape[dim] > 1) {
            view.strides[dim] = strides[dim] as isize;
        }
        Ok(Layout { offset, ..view })
    }

    /// A layout without gaps for another `shape` of the same rank, in this one's memory order.
    pub fn dense_like(&self, shape: &[usize]) -> Result<Layout> {
        assert_eq!(shape.len(), self.rank());
        if self.is_contiguous() || self.is_broadcast() {
            return Layout::contiguous(shape);
        }
        Layout::dense(shape, self.order().into_iter().rev())
    }

    fn dense(shape: &[usize], innermost_first: impl Iterator<Item = usize>) -> Result<Layout> {
        check_size(shape)?;
        let mut strides: PerDim<isize> = smallvec![0; shape.len()];
        let mut stride = 1;
        for dim in innermost_first {
            strides[dim] = stride;
            stride *= shape[dim].max(1) as isize;
        }
        Ok(Layout { shape: PerDim::from_slice(shape), strides, offset: 0 })
    }

    /// The size of each dimension.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance between neighbours along each dimension. It may be zero or negative, and means
    /// nothing on a dimension of size 1.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The position of the first element.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements that a buffer needs to hold this view.
    #[inline]
    pub fn extent(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let reach = |(size, stride): (usize, isize)| (size - 1) * stride.max(0) as usize;
        self.offset + self.dims().map(reach).sum::<usize>() + 1
    }

    /// The lowest buffer position that this view touches, and the same view relative to that
    /// position.
    pub fn trimmed(&self) -> (usize, Layout) {
        let back =
            |(size, stride): (usize, isize)| size.saturating_sub(1) * stride.min(0).unsigned_abs();
        let offset = if self.numel() == 0 { 0 } else { self.dims().map(back).sum() };
        (
            if self.numel() == 0 { 0 } else { self.offset - offset },
            Layout { offset, ..self.clone() },
        )
    }

    /// The dimensions from the outermost in memory to the innermost.
    pub fn order(&self) -> PerDim<usize> {
        let mut order: PerDim<usize> = (0..self.rank()).collect();
        order.sort_by_key(|&dim| Reverse(self.strides[dim].unsigned_abs()));
        order
    }

    /// Whether the elements follow each other in row-major order.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.dims().rev().all(|(size, stride)| {
            let fits = size == 1 || stride == expected;
            expected *= size as isize;
            fits
        }) || self.shape.contains(&0)
    }

    /// Whether the elements follow each other in some order of the dimensions.
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.permute(&self.order()).is_contiguous()
    }

    /// Whether both have the same shape and strides. Offsets are ignored, and so are the strides of
    /// dimensions of size 1.
    pub fn lies_as(&self, other: &Layout) -> bool {
        let same = |(own, other): ((usize, isize), (usize, isize))| {
            own == other || (own.0 == 1 && other.0 == 1)
        };
        self.rank() == other.rank() && self.dims().zip(other.dims()).all(same)
    }

    /// Whether this is `[batch, channel, ..]` with a spatial axis, several channels and a channel
    /// stride of 1.
    #[inline]
    pub fn has_channels_last(&self) -> bool {
        self.rank() > 2 && self.shape[1] > 1 && self.strides[1] == 1
    }

    /// Whether several elements may share one position, as in a broadcast or in overlapping
    /// windows.
    pub fn may_overlap(&self) -> bool {
        let mut reach = 0;
        !self.is_contiguous()
            && self.order().into_iter().rev().filter(|&dim| self.shape[dim] > 1).any(|dim| {
                let (inner, stride) = (reach, self.strides[dim].unsigned_abs());
                reach += (self.shape[dim] - 1) * stride;
                stride <= inner
            })
    }

    /// Whether one element is repeated along some dimension.
    #[inline]
    pub fn is_broadcast(&self) -> bool {
        self.dims().any(|(size, stride)| size > 1 && stride == 0)
    }

    #[inline]
    fn dims(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        std::iter::zip(self.shape.iter().copied(), self.strides.iter().copied())
    }

    /// The view whose dimension `i` is dimension `dims[i]` of this one.
    ///
    /// # Panics
    /// If `dims` is not a permutation of the dimensions.
    pub fn permute(&self, dims: &[usize]) -> Layout {
        assert!(dims.len() == self.rank() && (0..dims.len()).all(|dim| dims.contains(&dim)));
        Layout {
            shape: dims.iter().map(|&dim| self.shape[dim]).collect(),
            strides: dims.iter().map(|&dim| self.strides[dim]).collect(),
            offset: self.offset,
        }
    }

    /// The view of the `len` indices `start`, `start + step`, .. of `dim`.
    ///
    /// # Panics
    /// If one of them is out of range.
    pub fn slice(&self, dim: usize, start: usize, len: usize, step: isize) -> Layout {
        let mut view = self.clone();
        view.shape[dim] = len;
        if len > 0 {
            let last = start as i128 + (len as i128 - 1) * step as i128;
            let size = self.shape[dim];
            assert!(len <= size && start < size && (0..size as i128).contains(&last));
            view.offset = self.offset.wrapping_add_signed(start as isize * self.strides[dim]);
        }
        if len > 1 {
            view.strides[dim] *= step;
        }
        view
    }

    /// Sliding windows, as in PyTorch's `unfold`: `dim` becomes a dimension of windows that are
    /// `step` apart, followed by one for their `size` elements.
    ///
    /// # Panics
    /// If no window fits, or the step is 0.
    pub fn windows(&self, dim: usize, size: usize, step: usize) -> Result<Layout> {
        assert!(size <= self.shape[dim]);
        let mut view = self.slice(
            dim,
            0,
            (self.shape[dim] - size) / step + 1,
            step.min(self.shape[dim]) as isize,
        );
        view.shape.insert(dim + 1, size);
        view.strides.insert(dim + 1, self.strides[dim]);
        check_size(&view.shape)?;
        Ok(view)
    }

    /// The view that repeats dimensions of size 1, and new leading ones, to fill `shape`.
    pub fn expand(&self, shape: &[usize]) -> Result<Layout> {
        check_size(shape)?;
        let fits = self.rank() <= shape.len()
            && (self.shape.iter().rev().zip(shape.iter().rev()))
                .all(|(&from, &to)| from == to || from == 1);
        ensure!(fits, Shape, "the shape {:?} does not broadcast to {shape:?}", self.shape());
        let mut strides: PerDim<isize> = smallvec![0; shape.len()];
        for (dim, (size, stride)) in (0..shape.len()).rev().zip(self.dims().rev()) {
            if size == shape[dim] {
                strides[dim] = stride;
            }
        }
        Ok(Layout { shape: PerDim::from_slice(shape), strides, offset: self.offset })
    }

    /// The view of the same elements, in row-major order, as `shape`; `None` if that takes a copy.
    pub fn reshape(&self, shape: &[usize]) -> Result<Option<Layout>> {
        let mut view = Layout::contiguous(shape)?;
        ensure!(
            view.numel() == self.numel(),
            Shape,
            "the shape {shape:?} has {} elements, but {:?} has {}",
            view.numel(),
            self.shape(),
            self.numel()
        );
        view.offset = self.offset;
        if self.is_contiguous() {
            return Ok(Some(view));
        }
        // Go from the last dimension to the first. Old dimensions are merged into runs of evenly
        // spaced elements, and each new dimension must divide the current run.
        let mut old = self.dims().rev().filter(|&(size, _)| size != 1);
        let (mut run, mut stride) = (1, 1);
        for dim in (0..shape.len()).rev() {
            while run % shape[dim] != 0 {
                let (size, next) = old.next().expect("both shapes have as many elements");
                if run == 1 {
                    stride = next;
                } else if next != stride * run as isize {
                    return Ok(None);
                }
                run *= size;
            }
            view.strides[dim] = stride;
            run /= shape[dim];
            stride *= shape[dim] as isize;
        }
        Ok(Some(view))
    }
}

#[inline]
fn check_size(shape: &[usize]) -> Result<()> {
    let rank = shape.len();
    ensure!(rank <= MAX_RANK, Shape, "a tensor has at most {MAX_RANK} dimensions, not {rank}");
    let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1)));
    let fits = count.is_some_and(|count| count <= MAX_ELEMENTS);
    ensure!(fits, Shape, "the size of the shape {shape:?} overflows");
    Ok(())
}

/// The shape to which both `a` and `b` broadcast.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<PerDim<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = PerDim::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            bail!(Shape, "the shapes {a:?} and {b:?} do not broadcast: {size} meets {other}");
        }
    }
    Ok(shape)
}
