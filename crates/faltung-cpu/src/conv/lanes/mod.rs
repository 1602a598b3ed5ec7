//! Depthwise convolution and small groups, with a different group's output in each lane.
//!
//! A vector holds the outputs of as many whole groups as fit. The input is staged once for each
//! channel `i` of a group, permuted so that every lane finds channel `i` of its own group. Then the
//! convolution is a sum over `i` and the taps of lane-by-lane products, and multiplies no zeros.

mod forward;
pub(super) mod fourier;
mod weight_grad;

use std::ops::Range;

use faltung_core::Result;
pub(super) use forward::forward;
pub(super) use weight_grad::weight_grad;

use super::blocks::{self, Block};
use super::problem::{AXES, Problem};
use super::window::{Region, Window, dense_strides, staged_pixels};
use crate::Cpu;
use crate::address::Address;
use crate::copy::{Matrix, copy_matrix};
use crate::memory::Scratch;
use crate::simd::{Float, Simd, Vector, vectorize};
use crate::walk::fill_offsets;

/// How the groups are dealt to vectors.
#[derive(Clone, Copy)]
pub(super) struct Packing {
    lanes: usize,
    /// The groups in one vector.
    pub groups: usize,
    pub vectors: usize,
}

impl Packing {
    /// `None` if one group does not fit a vector.
    pub fn new(lanes: usize, problem: &Problem) -> Option<Packing> {
        let groups = lanes / problem.inputs.max(problem.outputs);
        (groups > 0).then(|| Packing { lanes, groups, vectors: problem.groups.div_ceil(groups) })
    }

    /// The channels of some vectors, on a side that has `per_group` in a group.
    fn channels(
        &self,
        problem: &Problem,
        vectors: &Range<usize>,
        per_group: usize,
    ) -> Range<usize> {
        vectors.start * self.groups * per_group
            ..problem.groups.min(vectors.end * self.groups) * per_group
    }

    /// The elements of one vector's packed weights, which are `[input][tap][lane]`.
    fn weights_len(&self, problem: &Problem) -> usize {
        problem.inputs * problem.taps() * self.lanes
    }

    /// One vector's first weight, and its dimensions as `(size, stride when packed, stride in w)`.
    fn weights(
        &self,
        problem: &Problem,
        vector: usize,
    ) -> (Address, impl Iterator<Item = (usize, isize, isize)>) {
        let taps = dense_strides(problem.axes.map(|axis| axis.kernel), self.lanes);
        self.weights_at(problem, vector, problem.taps() * self.lanes, taps)
    }

    /// [`weights`](Self::weights) when packed with other strides for the inputs and the taps.
    fn weights_at(
        &self,
        problem: &Problem,
        vector: usize,
        input: usize,
        taps: [isize; AXES],
    ) -> (Address, impl Iterator<Item = (usize, isize, isize)>) {
        let (w, groups) = (problem.w, self.channels(problem, &(vector..vector + 1), 1));
        let channels = [
            (problem.inputs, input as isize, w.input),
            (groups.len(), problem.outputs as isize, w.group),
            (problem.outputs, 1, w.output),
        ];
        (
            w.at(groups.start, 0, 0),
            (0..AXES)
                .map(move |axis| (problem.axes[axis].kernel, taps[axis], w.taps[axis]))
                .chain(channels),
        )
    }

    /// Into how many chunks the vectors are cut.
    fn chunks(&self, problem: &Problem) -> usize {
        self.vectors
            .div_ceil((crate::tune("LCH", 256) / (problem.taps() * problem.inputs).max(1)).max(1))
    }

    /// The distance between staged pixels.
    fn pitch<T>(&self, cpu: Cpu, problem: &Problem, vectors: usize) -> usize {
        cpu.pitch::<T>(problem.inputs * vectors * self.lanes)
    }
}

/// Stages the input for the lanes.
pub(super) struct Stager<T> {
    plain: Scratch<T>,
    spread: Scratch<T>,
    /// The offset of the first tap of each row of the kernel, for each channel of a group.
    kernel_rows: Vec<isize>,
    /// The offset of the first position of each row of the block.
    rows: Vec<isize>,
}

impl<T: Float> Stager<T> {
    fn new() -> Result<Self> {
        Ok(Stager {
            plain: Scratch::new(0)?,
            spread: Scratch::new(0)?,
            kernel_rows: Vec::new(),
            rows: Vec::new(),
        })
    }

    /// The window of `x` as `[pixel][input][vector][lane]`. Also fills the tables.
    ///
    /// # Safety
    /// `x` is readable.
    unsafe fn stage(
        &mut self,
        cpu: Cpu,
        problem: &Problem,
        packing: &Packing,
        block: &Block,
        vectors: &Range<usize>,
    ) -> Result<Window<T>> {
        let Problem { x, axes, inputs, outputs, .. } = problem;
        let (channels, size) = (packing.channels(problem, vectors, *inputs), blocks::size(block));
        let (count, pixels) = (channels.len(), staged_pixels(axes, size));
        let (pitch, width) =
            (packing.pitch::<T>(cpu, problem, vectors.len()), vectors.len() * packing.lanes);
        let region = Region { image: x, axes, block, channels };
        // SAFETY: the caller's promise, and each scratch has a row for every staged pixel.
        let window = unsafe {
            if *inputs == 1 && *outputs == 1 {
                let window = region.stage(cpu.isa, pitch, &mut self.plain)?;
                let (rest, zeros) = (
                    Matrix::with_pitch(window.start, pitch).from(0, count),
                    Matrix::new(Address::zero(T::DTYPE), 0, 0),
                );
                copy_matrix(cpu.isa, rest, zeros, pixels, width - count);
                window
            } else {
                let plain = region.stage(cpu.isa, count, &mut self.plain)?;
                let (from, to) = (
                    Matrix::with_pitch(plain.start, count),
                    Matrix::with_pitch(self.spread.reserve(pixels * pitch)?, pitch),
                );
                vectorize!(cpu.isa, |simd| spread::<T, _>(
                    simd,
                    problem,
                    packing.groups,
                    to,
                    from,
                    [pixels, count]
                ));
                let rescale = |strides: [isize; AXES]| {
                    strides.map(|stride| stride / count as isize * pitch as isize)
                };
                let (position_strides, tap_strides) =
                    (rescale(plain.position_strides), rescale(plain.tap_strides));
                Window { start: to.start.cast(), position_strides, tap_strides, channel_stride: 1 }
            }
        };
        let taps = (0..AXES - 1).map(|axis| (axes[axis].kernel, window.tap_strides[axis]));
        fill_offsets(&mut self.kernel_rows, [(*inputs, width as isize)].into_iter().chain(taps));
        fill_offsets(
            &mut self.rows,
            (0..AXES - 1).map(|axis| (size[axis], window.position_strides[axis])),
        );
        Ok(window)
    }
}

/// Turns each pixel's `channels` into `[input][vector][lane]`, with `groups` to a vector.
#[inline(always)]
unsafe fn spread<T: Float, S: Simd>(
    simd: S,
    problem: &Problem,
    groups: usize,
    to: Matrix,
    from: Matrix,
    [pixels, channels]: [usize; 2],
) {
    let (Problem { inputs, outputs, .. }, lanes) = (*problem, Vector::<T, S>::LANES);
    let vectors = channels.div_ceil(groups * inputs);
    for input in 0..inputs {
        let permutation =
            Vector::<T, S>::permutation(|lane| (lane / outputs).min(groups - 1) * inputs + input);
        for pixel in 0..pixels {
            let (to, from) = (
                to.from(pixel, input * vectors * lanes).start.cast::<T>(),
                from.from(pixel, 0).start.cast::<T>(),
            );
            for vector in 0..vectors {
                let first = vector * groups * inputs;
                // SAFETY: the load ends with the pixel, and the destination has whole vectors.
                unsafe {
                    Vector::load_up_to(simd, from.add(first), channels - first)
                        .permute(permutation)
                        .store(to.add(vector * lanes))
                };
            }
        }
    }
}

/// Calls `visit(p, t, x)` for `POSITIONS` positions and `TAPS` taps, where `x` is the vector at
/// `start + (p + t) * step`. Each is loaded once, so the window slides through registers.
#[inline(always)]
unsafe fn slide<T: Float, S: Simd, const POSITIONS: usize, const TAPS: usize>(
    simd: S,
    mut start: *const T,
    step: isize,
    mut visit: impl FnMut(usize, usize, Vector<T, S>),
) {
    for pixel in 0..POSITIONS + TAPS - 1 {
        // SAFETY: the caller's window has all these pixels.
        let x = unsafe { Vector::load(simd, start) };
        for tap in 0..TAPS {
            if tap <= pixel && pixel - tap < POSITIONS {
                visit(pixel - tap, tap, x);
            }
        }
        start = start.wrapping_offset(step);
    }
}
