//! Weights on their way between `w` and the points.

use faltung_core::{DType::F32, Result};

use super::transform::{Grid, Transform};
use super::{Stack, Tiling};
use crate::gemm::Sink;
use crate::runtime::memory::Scratch;
use crate::view::blocks::volume;
use crate::view::{AXES, Address, Filter, Weights, dense_strides};

impl Tiling {
    /// Transforms some weights. `to` has `[segment][input]` as its rows, of which each segment has
    /// `rows`.
    ///
    /// # Safety
    /// The weights are readable, and `to` has their rows, which no other thread uses.
    pub(super) unsafe fn transform_weights(
        &self,
        transform: &Transform,
        weights: &Weights,
        to: Stack,
        rows: usize,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (staged, len) = self.stage_weights(weights, scratch)?;
        // SAFETY: the caller's promise, and the scratch has room for all padded taps.
        unsafe {
            if self.axes.iter().any(|axis| axis.padded_taps() > axis.axis.kernel) {
                staged.start.clear(len);
            }
            weights.copy_to(self.cpu.isa, staged);
            self.each_kernel(staged, weights.inputs, rows, |taps, row| {
                self.note_fill(transform.to_points(self.grid(to, row), taps, weights.outputs));
            });
        }
        Ok(())
    }

    /// Writes some weights from their gradient at the points.
    ///
    /// # Safety
    /// `from` has their rows, and they are writable and this thread's.
    pub(super) unsafe fn write_weights(
        &self,
        transform: &Transform,
        weights: &Weights,
        from: Stack,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let ((staged, _), taps) =
            (self.stage_weights(weights, scratch)?, self.plane(|axis| axis.scheme.taps));
        // SAFETY: the caller's promise, and the scratch has room for all padded taps.
        unsafe {
            self.each_kernel(staged, weights.inputs, weights.inputs, |to, row| {
                transform.apply(
                    Sink::plain(Address::new(to.start)),
                    to.steps,
                    self.grid(from, row),
                    weights.outputs,
                    taps,
                );
            });
            weights.copy_from(self.cpu.isa, staged);
        }
        Ok(())
    }

    /// Room for some weights with their padded taps, and its length. Outputs are adjacent, in whole
    /// vectors. Inputs and taps are in the order that `w` has, which copies fastest.
    fn stage_weights(&self, weights: &Weights, scratch: &mut Scratch) -> Result<(Filter, usize)> {
        let (width, kernel) =
            (self.padded(weights.outputs), self.axes.map(|axis| axis.padded_taps()));
        let (input, tap) = match weights.filter.input {
            1 => (width, self.cpu.pitch(F32, weights.inputs * width)),
            _ => (volume(kernel) * width, width),
        };
        let len = (volume(kernel) * tap).max(weights.inputs * input);
        let start = Address::reserve(scratch, F32, len)?;
        Ok((
            Filter {
                start,
                group: 0,
                output: 1,
                input: input as isize,
                taps: dense_strides(kernel, tap),
            },
            len,
        ))
    }

    /// Calls `visit(taps, row)` for each segment of each input.
    fn each_kernel(
        &self,
        staged: Filter,
        inputs: usize,
        rows: usize,
        mut visit: impl FnMut(Grid, usize),
    ) {
        let steps =
            [AXES - 2, AXES - 1].map(|axis| staged.taps[axis] * self.axes[axis].tap_step as isize);
        let first = Grid { start: staged.start.cast(), steps };
        for (index, segment) in self.segment_offsets(staged.taps).into_iter().enumerate() {
            for input in 0..inputs {
                visit(first.offset(segment + input as isize * staged.input), index * rows + input);
            }
        }
    }
}
