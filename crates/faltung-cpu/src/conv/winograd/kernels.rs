//! Weights on their way between `w` and the points.

use std::ops::Range;

use faltung_core::Result;

use super::Tiling;
use super::transform::Grid;
use crate::address::Address;
use crate::conv::blocks;
use crate::conv::problem::{AXES, Problem};
use crate::memory::Scratch;

/// Weights of some inputs and outputs with their padded taps, and outputs adjacent in whole
/// vectors.
pub(super) struct Kernels {
    pub start: *mut f32,
    pub len: usize,
    input: isize,
    taps: [isize; AXES],
    /// The first of them in `w`, and the dimensions `(size, stride here, stride in w)`.
    pub home: Address,
    pub dims: [(usize, isize, isize); AXES + 2],
}

impl Tiling<'_> {
    /// Room for some weights, with inputs and taps in the order that `w` has, which copies fastest.
    pub(super) fn kernels(
        &self,
        scratch: &mut Scratch<f32>,
        group: usize,
        inputs: &Range<usize>,
        outputs: &Range<usize>,
    ) -> Result<Kernels> {
        let Problem { w, axes, .. } = self.problem;
        let (width, taps) =
            (self.padded(outputs.len()), blocks::volume(self.axes.map(|axis| axis.padded_taps())));
        let (input, mut step) = if w.input == 1 {
            (width, self.cpu.pitch::<f32>(inputs.len() * width))
        } else {
            (taps * width, width)
        };
        let len = (taps * step).max(inputs.len() * input);
        let (mut dims, mut strides) =
            ([(inputs.len(), input as isize, w.input); AXES + 2], [0; AXES]);
        dims[AXES + 1] = (outputs.len(), 1, w.output);
        for axis in (0..AXES).rev() {
            strides[axis] = step as isize;
            dims[axis] = (axes[axis].kernel, step as isize, w.taps[axis]);
            step *= self.axes[axis].padded_taps();
        }
        let home = w.at(group, outputs.start, inputs.start);
        Ok(Kernels {
            start: scratch.reserve(len)?,
            len,
            input: input as isize,
            taps: strides,
            home,
            dims,
        })
    }

    /// Calls `visit(taps, segment, input)` for each segment of each input.
    pub(super) fn each_kernel(
        &self,
        kernels: &Kernels,
        inputs: usize,
        mut visit: impl FnMut(Grid, usize, usize),
    ) {
        let steps =
            [AXES - 2, AXES - 1].map(|axis| kernels.taps[axis] * self.axes[axis].tap_step as isize);
        for (index, segment) in self.segment_offsets(kernels.taps).into_iter().enumerate() {
            for input in 0..inputs {
                visit(
                    Grid { start: kernels.start, steps }
                        .offset(segment + input as isize * kernels.input),
                    index,
                    input,
                );
            }
        }
    }
}
