//! `w[point, segment, input, output] = Σ x[point, tile, segment, input] y[point, tile, output]`

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faltung_core::Result;

use super::transform::{Map, Transform};
use super::{Scheme, Source, Stack, Tiling, Worker, chunks};
use crate::Cpu;
use crate::address::Address;
use crate::conv::blocks::{self, Blocks};
use crate::conv::partial::{self, Summand};
use crate::conv::problem::Problem;
use crate::copy::copy_strided;
use crate::threads::{pieces, share};
use crate::tile::{self, Addend, Left, Panels, Right, Sums};
use crate::walk::fill_offsets;

/// Computes `w`, unless it is `false` for a value that is not finite.
///
/// # Safety
/// `x` and `y` are readable, and `w` is writable.
pub(in crate::conv) unsafe fn weight_grad(
    cpu: Cpu,
    problem: &Problem,
    schemes: [Scheme; 2],
) -> Result<bool> {
    let tiling = &Tiling::new(cpu, problem, schemes);
    let panels = Panels::new::<f32>(cpu.isa, problem.outputs);
    // Each unit transforms its own part of both operands, so it is about square.
    let side = (crate::tune("GROOM", cpu.cache) / 4 / tiling.points).isqrt();
    let chunks = chunks(problem.inputs, crate::tune("GIN", side) / tiling.segments);
    let slices =
        panels.count.div_ceil((crate::tune("GOUT", side) / Panels::widest::<f32>(cpu.isa)).max(1));
    let units = problem.groups * chunks.len() * slices;
    let blocks =
        tiling.blocks(cpu.with_threads(partial::parts(cpu, units)), crate::tune("GTILES", 64), 1);
    let job = Job {
        tiling,
        panels,
        chunks,
        slices,
        blocks,
        evaluate: tiling.transform(Map::Evaluate, Scheme::outputs),
        moments: tiling.transform(Map::Moments, |scheme| scheme.taps),
        finite: AtomicBool::new(true),
    };
    // SAFETY: the caller's promise.
    unsafe { partial::sum_units::<f32>(cpu, &job, units, blocks.count())? };
    Ok(job.finite.into_inner())
}

/// A unit is a chunk of one group's inputs and a slice of its panels. Its sums are a stack of weights
/// for each panel.
struct Job<'a> {
    tiling: &'a Tiling<'a>,
    panels: Panels,
    chunks: Vec<Range<usize>>,
    slices: usize,
    blocks: Blocks,
    evaluate: Transform,
    moments: Transform,
    finite: AtomicBool,
}

impl Job<'_> {
    /// The group and the inputs of a unit.
    fn inputs(&self, unit: usize) -> (usize, &Range<usize>) {
        (
            unit / self.slices / self.chunks.len(),
            &self.chunks[unit / self.slices % self.chunks.len()],
        )
    }

    /// The outputs of each of a unit's panels, with their stack among the `sums`.
    fn stacks(
        &self,
        unit: usize,
        mut sums: *mut f32,
    ) -> impl Iterator<Item = (Range<usize>, Stack)> {
        let rows = self.tiling.segments * self.inputs(unit).1.len();
        share(self.panels.count, self.slices, unit % self.slices).map(move |panel| {
            let outputs = self.panels.columns(panel);
            let (len, stack) = self.tiling.stack(rows, outputs.len(), false);
            let stack = Stack { start: sums, ..stack };
            sums = sums.wrapping_add(len);
            (outputs, stack)
        })
    }
}

impl Summand<f32> for Job<'_> {
    type Worker = Worker;

    fn worker(&self) -> Result<Worker> {
        Worker::new()
    }

    fn len(&self, unit: usize) -> usize {
        self.stacks(unit, std::ptr::null_mut())
            .map(|(_, stack)| self.tiling.points * stack.point)
            .sum()
    }

    unsafe fn sum(
        &self,
        worker: &mut Worker,
        unit: usize,
        blocks: Range<usize>,
        sums: *mut f32,
    ) -> Result<()> {
        let (tiling @ Tiling { problem, .. }, (group, inputs)) = (self.tiling, self.inputs(unit));
        let (first_input, first_output) = (group * problem.inputs, group * problem.outputs);
        let axes = tiling.axes.map(|axis| axis.output_axis());
        let source = Source {
            image: &problem.y,
            axes,
            steps: [1, 1],
            transform: &self.evaluate,
            segmented: false,
        };
        tiling.channel_offsets(&mut worker.rows, inputs.len(), inputs.len());
        let mut first = true;
        // SAFETY: each stack is written before it is read, and the tables stay within the stacks.
        unsafe {
            for block in blocks.filter_map(|index| self.blocks.get_within(index, tiling.extent())) {
                let tiles = blocks::volume(blocks::size(&block));
                let x = tiling.inputs(
                    worker,
                    &block,
                    first_input + inputs.start..first_input + inputs.end,
                )?;
                fill_offsets(&mut worker.depth, [(tiles, x.row as isize)]);
                for (outputs, w) in self.stacks(unit, sums) {
                    let y = tiling.reserve(&mut worker.y, tiles, outputs.len(), false)?;
                    tiling.enter(
                        &source,
                        &block,
                        first_output + outputs.start..first_output + outputs.end,
                        y,
                        &mut worker.staged,
                    )?;
                    fill_offsets(&mut worker.sum_rows, [(worker.rows.len(), w.row as isize)]);
                    for point in 0..tiling.points {
                        let left =
                            Left { start: x.at(point), rows: &worker.rows, depth: &worker.depth };
                        let sums = Sums {
                            start: w.at(point),
                            rows: &worker.sum_rows,
                            columns: w.row,
                            addend: Addend::of_term(first, None),
                        };
                        tile::multiply(
                            tiling.cpu.isa,
                            left,
                            Right::new(y.at(point), y.row).then(w.at(point + 1), w.point),
                            sums,
                        );
                    }
                }
                first = false;
            }
            for (_, w) in self.stacks(unit, sums) {
                // What no product writes: all, if every block was empty, or else each point's padding.
                let written = if first { 0 } else { worker.rows.len() * w.row };
                (0..tiling.points)
                    .for_each(|point| w.at(point).add(written).write_bytes(0, w.point - written));
            }
        }
        Ok(())
    }

    unsafe fn finish(&self, worker: &mut Worker, unit: usize, sums: *mut f32) -> Result<()> {
        let (tiling, (group, inputs)) = (self.tiling, self.inputs(unit));
        let taps = tiling.plane(|axis| axis.scheme.taps);
        for (outputs, w) in self.stacks(unit, sums) {
            for own in pieces(0..inputs.len(), crate::tune("GPIECE", 64)) {
                let kernels = tiling.kernels(
                    &mut worker.staged,
                    group,
                    &(inputs.start + own.start..inputs.start + own.end),
                    &outputs,
                )?;
                // SAFETY: the stack has a row for each kernel, and these weights are this unit's own.
                unsafe {
                    tiling.each_kernel(&kernels, own.len(), |to, segment, input| {
                        let from = tiling.grid(w, segment * inputs.len() + own.start + input);
                        if !self.moments.apply(to, from, w.row, taps, None) {
                            self.finite.store(false, Relaxed);
                        }
                    });
                    let dims = kernels.dims.map(|(size, packed, own)| (size, own, packed));
                    copy_strided(tiling.cpu.isa, kernels.home, Address::new(kernels.start), dims);
                }
            }
        }
        Ok(())
    }
}
