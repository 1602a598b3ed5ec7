//! `w[point, segment, input, output] = Σ x[point, tile, segment, input] y[point, tile, output]`

use std::ops::Range;

use faltung_core::{DType, Result};

use super::transform::{Map, Transform};
use super::{STAGED, Scheme, Source, Stack, Tiling, Worker, across, chunks};
use crate::Cpu;
use crate::address::Address;
use crate::conv::blocks::{self, Block, Blocks};
use crate::conv::partial::{self, Summand};
use crate::conv::problem::Problem;
use crate::conv::rounding::Doubt;
use crate::copy::copy_strided;
use crate::finish::Finish;
use crate::threads::share;
use crate::tile::{self, Addend, Left, Panels, Right, Sums};
use crate::walk::fill_offsets;

/// The tiles that one product sums, whose panel of `y` then stays in L1.
const DEPTH: usize = 64;

/// Computes `w`.
///
/// # Safety
/// `x` and `y` are readable, and `w` is writable.
pub(in crate::conv) unsafe fn weight_grad(
    cpu: Cpu,
    problem: &Problem,
    schemes: [Scheme; 2],
) -> Result<Doubt> {
    let tiling = &Tiling::new(cpu, problem, schemes);
    let panels = Panels::new::<f32>(cpu.isa, problem.outputs);
    // Each unit transforms its own part of both operands, so it is about square.
    let side = (cpu.cache / 4 / tiling.points).isqrt();
    let chunks = chunks(problem.inputs, (side / tiling.segments).max(STAGED / 2));
    let slices = panels.count.div_ceil(
        (side * side
            / (tiling.segments * chunks[0].len()).max(side)
            / Panels::widest::<f32>(cpu.isa))
        .max(1),
    );
    let units = problem.groups.div_ceil(tiling.bundle) * chunks.len() * slices;
    let blocks = tiling.blocks(cpu.with_threads(partial::parts(cpu, units)), DEPTH, 1);
    let job = Job {
        tiling,
        panels,
        chunks,
        slices,
        blocks,
        evaluate: tiling.transform(Map::Evaluate, Scheme::outputs),
        moments: tiling.transform(Map::Moments, |scheme| scheme.taps),
    };
    // SAFETY: the caller's promise.
    unsafe { partial::sum_units::<f32>(cpu, &job, units, blocks.count())? };
    Ok(tiling.doubt())
}

/// A unit is a chunk of the inputs and a slice of the panels of one bundle. Its sums are a stack of
/// weights for each panel of each group.
struct Job<'a> {
    tiling: &'a Tiling<'a>,
    panels: Panels,
    chunks: Vec<Range<usize>>,
    slices: usize,
    blocks: Blocks,
    evaluate: Transform,
    moments: Transform,
}

impl Job<'_> {
    /// The groups of a unit, and its inputs and panels in each.
    fn unit(&self, unit: usize) -> (Range<usize>, &Range<usize>, Range<usize>) {
        let (bundle, chunk) =
            (unit / self.slices / self.chunks.len(), unit / self.slices % self.chunks.len());
        (
            self.tiling.members(bundle),
            &self.chunks[chunk],
            share(self.panels.count, self.slices, unit % self.slices),
        )
    }

    /// Takes some channels of `y` in a block to the points. The last of `several` groups is read in
    /// whole vectors from wherever it starts, so rows then end in one more, of zeros.
    unsafe fn outputs(
        &self,
        worker: &mut Worker,
        source: &Source,
        block: &Block,
        channels: Range<usize>,
        several: bool,
    ) -> Result<Stack> {
        let (tiling, tiles) = (self.tiling, blocks::volume(blocks::size(block)));
        let (width, spare) =
            (tiling.padded(channels.len()), usize::from(several) * tiling.padded(1));
        let y = tiling.reserve(&mut worker.y, tiles, width + spare, several)?;
        // SAFETY: `y` is readable, and the stack has these rows.
        unsafe {
            tiling.enter(source, block, channels, y, &mut worker.staged)?;
            if !tiling.problem.outputs.is_multiple_of(tiling.padded(1)) {
                let (size, zero) = (
                    [(tiling.points, y.point), (tiles, y.row), (spare, 1)],
                    Address::zero(DType::F32),
                );
                copy_strided(
                    tiling.cpu.isa,
                    Address::new(y.start.add(width)),
                    zero,
                    size.map(|(size, step)| (size, step as isize, 0)),
                );
            }
        }
        Ok(y)
    }

    /// Each group and its outputs for each of a unit's panels, with their stack among the `sums`.
    fn stacks(
        &self,
        unit: usize,
        mut sums: *mut f32,
    ) -> impl Iterator<Item = (usize, Range<usize>, Stack)> {
        let (groups, inputs, panels) = self.unit(unit);
        panels
            .flat_map(move |panel| {
                groups.clone().map(move |group| (group, self.panels.columns(panel)))
            })
            .map(move |(group, outputs)| {
                let (len, stack) =
                    self.tiling.stack(self.tiling.segments * inputs.len(), outputs.len(), false);
                let stack = Stack { start: sums, ..stack };
                sums = sums.wrapping_add(len);
                (group, outputs, stack)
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
            .map(|(.., stack)| self.tiling.points * stack.point)
            .sum()
    }

    unsafe fn sum(
        &self,
        worker: &mut Worker,
        unit: usize,
        blocks: Range<usize>,
        sums: *mut f32,
    ) -> Result<()> {
        let (tiling @ Tiling { problem, .. }, (groups, inputs, _)) = (self.tiling, self.unit(unit));
        let all_inputs = across(&groups, problem.inputs, inputs);
        let axes = tiling.axes.map(|axis| axis.output_axis());
        let source = Source {
            image: &problem.y,
            axes,
            steps: [1, 1],
            transform: &self.evaluate,
            segmented: false,
        };
        tiling.channel_offsets(&mut worker.rows, inputs.len(), all_inputs.len());
        let mut first = true;
        // SAFETY: each stack is written before it is read, and the tables stay within the stacks.
        unsafe {
            for block in blocks.filter_map(|index| self.blocks.get_within(index, tiling.extent())) {
                let tiles = blocks::volume(blocks::size(&block));
                let (x, mut y) = (tiling.inputs(worker, &block, all_inputs.clone())?, None);
                fill_offsets(&mut worker.depth, [(tiles, x.row as isize)]);
                for (group, outputs, w) in self.stacks(unit, sums) {
                    let member = group - groups.start;
                    if member == 0 {
                        y = Some(self.outputs(
                            worker,
                            &source,
                            &block,
                            across(&groups, problem.outputs, &outputs),
                            groups.len() > 1,
                        )?);
                    }
                    let y = y.expect("the first group transforms for all");
                    fill_offsets(&mut worker.sum_rows, [(worker.rows.len(), w.row as isize)]);
                    for point in 0..tiling.points {
                        let left = Left {
                            start: x.at(point).add(member * problem.inputs),
                            rows: &worker.rows,
                            depth: &worker.depth,
                        };
                        let right = Right::new(y.at(point).add(member * problem.outputs), y.row)
                            .then(w.at(point + 1), w.point);
                        let sums = Sums {
                            start: w.at(point),
                            rows: &worker.sum_rows,
                            columns: w.row,
                            addend: Addend::of_term(first, None),
                            finish: Finish::NOTHING,
                        };
                        tile::multiply(tiling.cpu.isa, left, right, sums);
                    }
                }
                first = false;
            }
            for (.., w) in self.stacks(unit, sums) {
                // What no product writes: all, if every block was empty, or else each point's
                // padding.
                let written = if first { 0 } else { worker.rows.len() * w.row };
                (0..tiling.points)
                    .for_each(|point| w.at(point).add(written).write_bytes(0, w.point - written));
            }
        }
        Ok(())
    }

    unsafe fn finish(&self, worker: &mut Worker, unit: usize, sums: *mut f32) -> Result<()> {
        let (tiling, (_, inputs, _)) = (self.tiling, self.unit(unit));
        let taps = tiling.plane(|axis| axis.scheme.taps);
        for (group, outputs, w) in self.stacks(unit, sums) {
            let kernels = tiling.kernels(&mut worker.staged, group, inputs, &outputs)?;
            // SAFETY: the stack has a row for each kernel, and these weights are this unit's own.
            unsafe {
                tiling.each_kernel(&kernels, inputs.len(), |to, segment, input| {
                    let from = tiling.grid(w, segment * inputs.len() + input);
                    self.moments.apply(to, from, outputs.len(), taps, (None, Finish::NOTHING));
                });
                let dims = kernels.dims.map(|(size, packed, own)| (size, own, packed));
                copy_strided(tiling.cpu.isa, kernels.home, Address::new(kernels.start), dims);
            }
        }
        Ok(())
    }
}
