//! Depthwise convolution and small groups, with a different group's output in each lane.
//!
//! A vector holds the outputs of as many whole groups as fit. For each channel `i` of a group, a
//! vector of the input is permuted so that every lane finds channel `i` of its own group. Then the
//! convolution is a sum over `i` and the taps of lane-by-lane products, and multiplies no zeros.

mod forward;
pub(super) mod fourier;
mod strip;
mod sweep;
mod weight_grad;

use std::ops::Range;

pub(super) use forward::forward;
pub(super) use weight_grad::weight_grad;

use super::blocks::Blocks;
use super::problem::{AXES, Problem};
use super::window::{dense_strides, staged_pixels};
use crate::Cpu;
use crate::address::Address;
use crate::simd::Permutation;

/// The vectors of weights that one task uses: about as many as the L1 cache holds.
const CHUNK: usize = 512;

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

    /// What brings one input of each group to the lanes of that group's outputs.
    fn route<T>(&self, problem: &Problem, input: usize) -> Permutation {
        Permutation::new::<T>(|lane| {
            (lane / problem.outputs).min(self.groups - 1) * problem.inputs + input
        })
    }

    /// Into how many chunks the vectors are cut.
    fn chunks(&self, problem: &Problem) -> usize {
        self.vectors.div_ceil((CHUNK / (problem.taps() * problem.inputs).max(1)).max(1))
    }

    /// At least `wanted` blocks, in each of which one chunk of either image fits the cache.
    fn blocks<T>(
        &self,
        cpu: Cpu,
        extent: [usize; AXES],
        problem: &Problem,
        wanted: usize,
    ) -> Blocks {
        let pixel = self.vectors.div_ceil(self.chunks(problem)) * self.lanes * size_of::<T>();
        let fits = |size| staged_pixels(&problem.axes, size).saturating_mul(pixel) <= cpu.cache;
        Blocks::new(extent, &problem.axes, wanted, fits)
    }
}
