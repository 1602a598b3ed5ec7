//! Depthwise convolution and small groups, with a different output channel in each lane.
//!
//! A vector holds the outputs of as many whole groups as fit. For each channel `i` of a group, a
//! vector of the input is permuted so that every lane finds channel `i` of its own group. Then the
//! convolution is a sum over `i` and the taps of lane-by-lane products, and multiplies no zeros.

mod forward;
mod microkernel;
mod sweep;
mod weight_grad;

use std::ops::Range;

use faltung_core::DType;
pub(super) use forward::Forward;
pub(super) use weight_grad::WeightGrad;

use super::problem::Problem;
use crate::runtime::Cpu;
use crate::simd::Permutation;
use crate::view::blocks::Blocks;
use crate::view::{AXES, Address, Filter, Weights, dense_strides, staged_pixels};

/// The vectors of weights that one task uses: about as many as the L1 cache holds.
const MAX_WEIGHTS: usize = 512;

/// How the groups are laid out in vectors.
#[derive(Clone, Copy)]
pub(super) struct LaneLayout {
    pub lanes: usize,
    /// The groups in one vector.
    pub groups: usize,
    pub vectors: usize,
    all_groups: usize,
}

impl LaneLayout {
    /// `None` if one group does not fit a vector.
    pub fn new(lanes: usize, problem: &Problem) -> Option<LaneLayout> {
        let groups = lanes / problem.inputs.max(problem.outputs);
        let layout = |vectors| LaneLayout { lanes, groups, vectors, all_groups: problem.groups };
        (groups > 0).then(|| layout(problem.groups.div_ceil(groups)))
    }

    /// The channels of some vectors, in an image that has `per_group` in a group.
    pub fn channels(&self, vectors: &Range<usize>, per_group: usize) -> Range<usize> {
        let end = self.all_groups.min(vectors.end * self.groups);
        vectors.start * self.groups * per_group..end * per_group
    }

    /// The weights of one vector.
    pub fn weights(&self, problem: &Problem, vector: usize) -> Weights {
        let groups = self.channels(&(vector..vector + 1), 1);
        problem.weights(groups, 0..problem.outputs, 0..problem.inputs)
    }

    /// The elements of one vector's packed weights.
    fn packed_len(&self, problem: &Problem) -> usize {
        problem.inputs * problem.taps() * self.lanes
    }

    /// Where one vector's weights lie when they are packed at `start`, as `[input][tap][lane]`.
    pub fn packed(&self, problem: &Problem, start: Address) -> Filter {
        let taps = dense_strides(problem.kernel(), self.lanes);
        let input = (problem.taps() * self.lanes) as isize;
        Filter { start, group: problem.outputs as isize, output: 1, input, taps }
    }

    /// The permutation that brings one input of each group to the lanes of that group's outputs.
    pub fn permutation(&self, dtype: DType, problem: &Problem, input: usize) -> Permutation {
        let group = |lane: usize| (lane / problem.outputs).min(self.groups - 1);
        Permutation::new(dtype, &|lane| group(lane) * problem.inputs + input)
    }

    /// The slices of vectors whose weights fit L1.
    fn slices(&self, problem: &Problem) -> usize {
        self.vectors.div_ceil((MAX_WEIGHTS / (problem.taps() * problem.inputs).max(1)).max(1))
    }

    /// The blocks of `extent` in which such a slice of either image fits L2.
    fn blocks(&self, cpu: Cpu, dtype: DType, extent: [usize; AXES], problem: &Problem) -> Blocks {
        let pixel = self.vectors.div_ceil(self.slices(problem)) * self.lanes * dtype.size();
        let fits = |size| staged_pixels(&problem.axes, size).saturating_mul(pixel) <= cpu.cache;
        Blocks::new(extent, &problem.axes, &fits)
    }
}
