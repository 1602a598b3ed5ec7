//! The transform of the weights to the points, and of their gradient back from the points.

use faltung_core::{DType::F32, Result};

use super::transform::{Grid, Transform};
use super::{Stack, Tiling};
use crate::runtime::memory::Scratch;
use crate::view::blocks::volume;
use crate::view::{AXES, Address, Filter, Weights, dense_strides};

impl Tiling {
    /// Transforms some weights to a [weight stack](Self::weight_stack).
    ///
    /// # Safety
    /// The weights are readable, and `to` has their rows, which no other thread uses.
    pub(super) unsafe fn transform_weights(
        &self,
        transform: &Transform,
        weights: &Weights,
        to: Stack,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (staged, len) = self.stage_weights(weights, scratch)?;
        // SAFETY: the caller's promise, and the scratch has room for all padded taps.
        unsafe {
            if self.axes.iter().any(|axis| axis.padded_taps() > axis.axis.kernel) {
                staged.start.clear(len);
            }
            weights.copy_to(self.cpu.isa, staged);
            let (taps, places) = self.kernels(staged, to, weights.inputs);
            let tiles =
                Vec::from_iter(places.map(|[taps, points]| transform.whole_tile(points, taps)));
            let points = self.grid(to, 0, 0);
            self.note_fill(transform.apply(
                points.sink(),
                points.steps,
                taps,
                weights.outputs,
                &tiles,
            ));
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
        let (staged, _) = self.stage_weights(weights, scratch)?;
        let (taps, places) = self.kernels(staged, from, weights.inputs);
        let tiles = Vec::from_iter(places.map(|[taps, points]| transform.whole_tile(taps, points)));
        // SAFETY: the caller's promise, and the scratch has room for all padded taps.
        unsafe {
            transform.apply(
                taps.sink(),
                taps.steps,
                self.grid(from, 0, 0),
                weights.outputs,
                &tiles,
            );
            weights.copy_from(self.cpu.isa, staged);
        }
        Ok(())
    }

    /// Room for some weights with their padded taps, and its length. Outputs are adjacent, in whole
    /// vectors. Inputs and taps are in the order that `w` has, which copies fastest.
    fn stage_weights(&self, weights: &Weights, scratch: &mut Scratch) -> Result<(Filter, usize)> {
        let width = self.padded(weights.outputs);
        let kernel = self.axes.map(|axis| axis.padded_taps());
        let (input, tap) = match weights.filter.input {
            1 => (width, self.cpu.pitch(F32, weights.inputs * width)),
            _ => (volume(kernel) * width, width),
        };
        let len = (volume(kernel) * tap).max(weights.inputs * input);
        let start = Address::reserve(scratch, F32, len)?;
        let taps = dense_strides(kernel, tap);
        Ok((Filter { start, group: 0, output: 1, input: input as isize, taps }, len))
    }

    /// The taps of the first kernel, and for each segment of each input, the offsets of its taps and
    /// of its points in `stack`.
    fn kernels(
        &self,
        w: Filter,
        stack: Stack,
        inputs: usize,
    ) -> (Grid, impl Iterator<Item = [isize; 2]>) {
        let step = |axis: usize| w.taps[axis] * self.axes[axis].tap_step as isize;
        let first = Grid { start: w.start.cast(), steps: [step(AXES - 2), step(AXES - 1)] };
        let places = self.segment_offsets(w.taps).into_iter().enumerate().flat_map(
            move |(index, segment)| {
                (0..inputs).map(move |input| {
                    [
                        segment + input as isize * w.input,
                        (input * stack.row + index * stack.segment) as isize,
                    ]
                })
            },
        );
        (first, places)
    }
}
