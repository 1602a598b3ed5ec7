//! When a convolution must be a plain sum of products.
//!
//! Winograd's algorithm and FFTs spread rounding error over a whole tile. A learned layer does not
//! mind. But a box sum, a blur or a mask relies on zeros staying zero, on sums of squares not being
//! negative, and on nothing outside the window counting. So:
//!
//! - A pass whose kernel is [structured](is_structured) is planned without transforms.
//! - A sample that holds a [fill value](FILL) is computed again without them.
//! - Padding never counts as a factor. The kernels that multiply it give NaN under a weight that is
//!   not finite, and the pass is then computed again by kernels that skip it.

use faltung_core::{Array, Axis, DType, Pass, PerDim, Result};

use super::problem::{Problem, reads_padding};
use crate::gemm::Format;
use crate::runtime::Cpu;
use crate::runtime::memory::PackedCache;
use crate::simd::{Simd, Stored, Vector, with_stored};
use crate::view::stream::{BLOCK, StackBuffer, Stream};
use crate::view::{AXES, Address, Image};

/// A value of this magnitude or more, or NaN, counts as a fill value such as -1e9: from here on,
/// adding 1 no longer changes an `f32`.
pub(super) const FILL: f32 = (1 << 24) as f32;

/// What a kernel has noticed that may have spoiled its result. It may be a false alarm.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub(super) enum Doubt {
    None,
    /// A NaN in the result may come from padding.
    Padding,
    /// A transform may have met a fill value.
    Fill,
}

impl Doubt {
    pub fn only_if(self, condition: bool) -> Doubt {
        if condition { self } else { Doubt::None }
    }
}

/// Whether values with these sums of squares may include a fill value.
#[inline(always)]
pub(super) fn may_have_fill<S: Simd>(squares: Vector<f32, S>) -> bool {
    !squares.is_below(FILL * FILL)
}

/// Whether an element is NaN, or has at least the magnitude `limit`.
pub(super) fn reaches(cpu: Cpu, array: &Array, limit: f32) -> bool {
    any_block(cpu, array, |values: &[f32]| {
        !values.iter().fold(true, |all, value| all & (value.abs() < limit))
    })
}

/// Whether the pass's second operand, which acts as its kernel, looks designed and not learned.
///
/// For weights, that is so if the non-zero ones of some channel of the result have one sign, or if
/// some tap is zero in every channel. The kernel of a weight gradient is the output's gradient. A
/// nearly dead channel often has one sign there, so only one sign in all of it counts. A kernel of
/// nothing but zeros does not count, since transforms keep it exact.
///
/// # Safety
/// `kernel` is the problem's `y` for a weight gradient, and its `w` otherwise.
pub(super) unsafe fn is_structured(
    cpu: Cpu,
    pass: Pass,
    problem: &Problem,
    kernel: &Array,
    cache: Option<&PackedCache>,
) -> Result<bool> {
    if pass == Pass::WeightGrad {
        let mut signs = Signs::NONE;
        any_block(cpu, kernel, |values: &[f32]| {
            values.iter().for_each(|&value| signs.add(value));
            signs == Signs::BOTH
        });
        return Ok(signs.is_single());
    }
    // An input gradient sums over the outputs.
    let problem = if pass == Pass::InputGrad { &problem.transposed() } else { problem };
    // SAFETY: the caller's promise.
    let check = || Ok(unsafe { has_structured_weights(problem) });
    let Some(cache) = cache else { return check() };
    Ok(*cache.get_or_insert(problem.key(cpu, DType::F32, Format::Structure), 0, check)?)
}

/// # Safety
/// `w` is readable.
unsafe fn has_structured_weights(problem: &Problem) -> bool {
    let Problem { groups, inputs, outputs, w, .. } = *problem;
    let (summed, kept) = ((inputs, w.input), (outputs, w.output));
    let taps = [0, 1, 2, 3].map(|axis| (problem.axes[axis].kernel, w.taps[axis]));
    let of_channel: PerDim<_> =
        [summed].into_iter().chain(taps).filter(|&(size, _)| size != 1).collect();
    let of_tap = [(groups, w.group), kept, summed];
    // SAFETY: the dimensions of both walks together are those of the weight.
    let signs = |start, dims: &[_]| unsafe { Signs::of(start, dims) };
    let mut has_weights = false;
    let has_one_signed_channel = any(w.start, &of_tap[..2], &mut |channel| {
        let own = signs(channel, &of_channel);
        has_weights |= own != Signs::NONE;
        own.is_single()
    });
    has_one_signed_channel
        || has_weights && any(w.start, &taps, &mut |tap| signs(tap, &of_tap) == Signs::NONE)
}

/// Looks for NaN that a forward pass may have made by multiplying its padding. It is enough to look
/// at the first and the last position: a tap that lies in the padding anywhere does so at one of
/// them, and every activation keeps NaN.
///
/// # Safety
/// `y` is written, with these channels.
pub(super) unsafe fn check_corners(axes: &[Axis; AXES], y: Image, channels: usize) -> Doubt {
    let last = axes.iter().zip(y.strides).map(|(axis, stride)| (axis.output as isize - 1) * stride);
    let corners = [(2, last.sum()), (channels, y.channel)];
    // SAFETY: the caller's promise.
    let mut is_nan = |element| unsafe { read(element) }.is_nan();
    Doubt::Padding.only_if(reads_padding(axes) && any(y.start(), &corners, &mut is_nan))
}

/// # Safety
/// The element is a float, and is readable.
#[inline]
unsafe fn read(element: Address) -> f32 {
    // SAFETY: the caller's promise.
    with_stored!(@match element.dtype, T, unsafe { element.cast::<T>().read() }.convert(),
        F32 f32, F64 f64, F16 half::f16, BF16 half::bf16)
}

/// The signs that occur among some values. Zero has none.
#[derive(Clone, Copy, PartialEq)]
struct Signs {
    positive: bool,
    negative: bool,
}

impl Signs {
    const NONE: Signs = Signs { positive: false, negative: false };
    const BOTH: Signs = Signs { positive: true, negative: true };

    /// Stops at the first two elements that differ in sign.
    ///
    /// # Safety
    /// The elements of `dims` are readable.
    unsafe fn of(start: Address, dims: &[(usize, isize)]) -> Signs {
        let mut signs = Signs::NONE;
        any(start, dims, &mut |element| {
            // SAFETY: the caller's promise.
            signs.add(unsafe { read(element) });
            signs == Signs::BOTH
        });
        signs
    }

    #[inline]
    fn add(&mut self, value: f32) {
        self.positive |= value > 0.0;
        self.negative |= value < 0.0;
    }

    fn is_single(self) -> bool {
        self.positive != self.negative
    }
}

/// Whether `test` holds for an element of `dims`, which are sizes with their strides.
fn any(start: Address, dims: &[(usize, isize)], test: &mut impl FnMut(Address) -> bool) -> bool {
    match *dims {
        [] => test(start),
        [(size, stride)] => (0..size as isize).any(|i| test(start.offset(i * stride))),
        [(size, stride), ref inner @ ..] => {
            (0..size as isize).any(|i| any(start.offset(i * stride), inner, test))
        }
    }
}

/// Whether `test` holds for a block of the array's elements. Broadcast ones are read only once.
fn any_block(cpu: Cpu, array: &Array, mut test: impl FnMut(&[f32]) -> bool) -> bool {
    let layout = &array.layout;
    let dims = layout.order().into_iter().map(|dim| (layout.shape()[dim], layout.strides()[dim]));
    let dims: PerDim<_> = dims.filter(|&(size, stride)| size == 0 || stride != 0).collect();
    let len = dims.iter().map(|(size, _)| size).product();
    let (stream, mut block) = (Stream::new(Address::of(array), &dims), StackBuffer::EMPTY);
    (0..len).step_by(BLOCK).any(|first| {
        // SAFETY: these are elements of the array.
        test(unsafe { stream.read(cpu.isa, first, BLOCK.min(len - first), &mut block) })
    })
}
