//! `w[tap, input, output] = Σ x[position + tap, input] y[position, output]`

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faltung_core::{Axis, Result};

use super::Worker;
use crate::Cpu;
use crate::address::Address;
use crate::conv::blocks::{self, Block, Blocks};
use crate::conv::partial::{self, Summand};
use crate::conv::problem::Problem;
use crate::conv::rounding::Doubt;
use crate::conv::window::{Region, staged_pixels};
use crate::copy::copy_strided;
use crate::finish::Finish;
use crate::memory::Scratch;
use crate::simd::{Float, vectorize};
use crate::threads::{pieces, share};
use crate::tile::{self, Addend, Left, Panels, Right, Sums};
use crate::walk::{self, Dim, fill_offsets};

/// The most positions in a block, and in one product, whose panel of `y` then stays in L1.
const MAX_POSITIONS: usize = 512;
const DEPTH: usize = 128;
/// Below these sizes of a product, copying the other operand costs more than it saves.
const FEW_ROWS: usize = 32;
const FEW_COLUMNS: usize = 32;

/// Computes `w`.
///
/// # Safety
/// `x` and `y` are readable, and `w` is writable.
pub(in crate::conv) unsafe fn weight_grad<T: Float>(cpu: Cpu, problem: &Problem) -> Result<Doubt> {
    let Problem { groups, inputs, outputs, axes, w, .. } = *problem;
    if problem.positions() == 0 {
        let channels = [(groups, 0, w.group), (outputs, 0, w.output), (inputs, 0, w.input)];
        let dims =
            channels.into_iter().chain(problem.tap_dims(0)).map(|(size, _, own)| (size, own, 0));
        // SAFETY: these are the dimensions of `w`.
        unsafe { copy_strided(cpu.isa, w.start, Address::zero(T::DTYPE), dims) };
        return Ok(Doubt::None);
    }
    let (panels, widest) = (Panels::new::<T>(cpu.isa, outputs), Panels::widest::<T>(cpu.isa));
    // A unit's sums stay in L2. It is about square, since each reads its part of both operands.
    let (room, taps) = (cpu.cache / 4 / size_of::<T>(), problem.taps());
    let most_columns = (room / (taps * inputs)).max(room.isqrt());
    let slices =
        panels.count.div_ceil((most_columns.min(room / taps / inputs.min(16)) / widest).max(1));
    let columns = (panels.count.div_ceil(slices) * widest).min(panels.padded(outputs));
    let chunks = inputs.div_ceil((room / (taps * columns)).max(16));

    let units = groups * chunks * slices;
    let (parts, pitch) = (partial::parts(cpu, units), cpu.pitch::<T>(inputs.div_ceil(chunks)));
    // Each panel passes over the block of `y`, which has to stay in L2 beside the next.
    let most = (room / (inputs.div_ceil(chunks) + columns)).clamp(DEPTH, MAX_POSITIONS);
    let fits = |size| {
        staged_pixels(&axes, size).saturating_mul(pitch) <= room && blocks::volume(size) <= most
    };
    let blocks =
        Blocks::new(problem.extent(), &axes, parts, fits).balanced(cpu.with_threads(parts), 1);
    let job = Job { cpu, problem, panels, blocks, chunks, slices, finite: AtomicBool::new(true) };
    // SAFETY: the caller's promise.
    unsafe { partial::sum_units::<T>(cpu, &job, units, blocks.count())? };
    Ok(Doubt::Padding.only_if(!job.finite.into_inner() && problem.reads_padding()))
}

/// A unit is a chunk of one group's inputs and a slice of its panels. Its sums are laid out as
/// `[panel][tap][input][output]`.
struct Job<'a> {
    cpu: Cpu,
    problem: &'a Problem,
    panels: Panels,
    blocks: Blocks,
    chunks: usize,
    slices: usize,
    finite: AtomicBool,
}

impl Job<'_> {
    /// The group, the inputs and the panels of a unit.
    fn unit(&self, unit: usize) -> (usize, Range<usize>, Range<usize>) {
        let inputs = share(self.problem.inputs, self.chunks, unit / self.slices % self.chunks);
        let panels = share(self.panels.count, self.slices, unit % self.slices);
        (unit / self.slices / self.chunks, inputs, panels)
    }

    /// Some channels of `y` as a matrix with one row for each position of the block.
    unsafe fn gradient<T: Float>(
        &self,
        block: &Block,
        channels: Range<usize>,
        reuse: usize,
        scratch: &mut Scratch<T>,
    ) -> Result<(*const T, usize)> {
        let (size, columns) = (blocks::size(block), channels.len());
        let axes = &self.problem.extent().map(Axis::pointwise);
        let region = Region { image: &self.problem.y, axes, block, channels };
        let width = self.panels.padded(columns);
        if let Some(window) = region.in_place::<T>()
            && window.channel_stride == 1
            && width == columns
            && let dims = size.into_iter().zip(window.position_strides)
            && let [Dim { strides: [pitch @ (0..)], .. }] =
                walk::coalesce(dims.map(|(size, stride)| Dim { size, strides: [stride] }))[..]
            && (pitch as usize == width || reuse <= FEW_ROWS)
        {
            return Ok((window.start, pitch as usize));
        }
        // SAFETY: `y` is readable, and the staged block has a padded row for each position.
        unsafe {
            let start = region.stage(self.cpu.isa, width, scratch)?.start;
            Ok((
                start,
                tile::pad_panel(self.cpu.isa, start.cast_mut(), blocks::volume(size), columns),
            ))
        }
    }
}

impl<T: Float> Summand<T> for Job<'_> {
    type Worker = Worker<T>;

    fn worker(&self) -> Result<Worker<T>> {
        Worker::new()
    }

    fn len(&self, unit: usize) -> usize {
        let (_, inputs, panels) = self.unit(unit);
        self.problem.taps() * inputs.len() * self.panels.padded(self.panels.span(&panels).len())
    }

    unsafe fn sum(
        &self,
        worker: &mut Worker<T>,
        unit: usize,
        blocks: Range<usize>,
        sums: *mut T,
    ) -> Result<()> {
        let (problem @ Problem { x, axes, .. }, cpu) = (self.problem, self.cpu);
        let (group, inputs, panels) = self.unit(unit);
        let (first_input, first_output) = (group * problem.inputs, group * problem.outputs);
        let (span, rows) = (self.panels.span(&panels), problem.taps() * inputs.len());
        for index in blocks.clone() {
            let block = &self.blocks.get(index);
            let channels = first_input + inputs.start..first_input + inputs.end;
            let region = Region { image: x, axes, block, channels };
            // SAFETY: the tables cover the window, and each panel has `rows` rows of sums.
            unsafe {
                // A tile walks down the pixels, which must not crowd into a few cache sets.
                let window = match inputs.len() > 16 && span.len() >= FEW_COLUMNS {
                    true => {
                        region.stage(cpu.isa, cpu.pitch::<T>(inputs.len()), &mut worker.left)?
                    }
                    false => region.open(cpu.isa, &mut worker.left)?,
                };
                // What the next block reads is fetched a part with each product.
                let y = Region {
                    image: &problem.y,
                    axes: &problem.extent().map(Axis::pointwise),
                    block,
                    channels: first_output + span.start..first_output + span.end,
                };
                let mut ahead = [region.following::<T>(), y.following()];
                window.patch_offsets(axes, inputs.len(), &mut worker.rows);
                window.position_offsets(blocks::size(block), &mut worker.depth);
                for columns in panels.clone().map(|panel| self.panels.columns(panel)) {
                    let channels = first_output + columns.start..first_output + columns.end;
                    let (gradient, pitch) =
                        self.gradient(block, channels, rows, &mut worker.right)?;
                    let (start, width) = (
                        sums.add((columns.start - span.start) * rows),
                        self.panels.padded(columns.len()),
                    );
                    fill_offsets(&mut worker.sum_rows, [(rows, width as isize)]);
                    for depth in pieces(0..worker.depth.len(), DEPTH) {
                        let addend =
                            Addend::of_term(index == blocks.start && depth.start == 0, None);
                        let (next, len) = &mut ahead[usize::from(ahead[0].1 == 0)];
                        let right =
                            Right::new(gradient.add(depth.start * pitch), pitch).then(*next, *len);
                        let fetched = (*len).min(tile::fetched::<T>(rows, depth.len()));
                        (*next, *len) = (next.wrapping_add(fetched), *len - fetched);
                        let left = Left {
                            start: window.start,
                            rows: &worker.rows,
                            depth: &worker.depth[depth],
                        };
                        tile::multiply(
                            cpu.isa,
                            left,
                            right,
                            Sums {
                                start,
                                rows: &worker.sum_rows,
                                columns: width,
                                addend,
                                finish: Finish::NOTHING,
                            },
                        );
                    }
                }
            }
        }
        Ok(())
    }

    unsafe fn finish(&self, _: &mut Worker<T>, unit: usize, mut sums: *mut T) -> Result<()> {
        let (problem @ Problem { w, .. }, (group, inputs, panels)) =
            (self.problem, self.unit(unit));
        // SAFETY: the caller has written all of the unit's sums.
        let all = unsafe { std::slice::from_raw_parts(sums, Summand::<T>::len(self, unit)) };
        if !vectorize!(self.cpu.isa, |_| all
            .iter()
            .fold(true, |finite, &sum| finite & (sum * T::ZERO == T::ZERO)))
        {
            self.finite.store(false, Relaxed);
        }
        for columns in panels.map(|panel| self.panels.columns(panel)) {
            let width = self.panels.padded(columns.len());
            let channels = [(inputs.len(), width as isize, w.input), (columns.len(), 1, w.output)];
            let dims = problem.tap_dims(inputs.len() * width).into_iter().chain(channels);
            let dims = dims.map(|(size, packed, own)| (size, own, packed));
            // SAFETY: the unit's weights are its own, and the sums have each of its panels.
            unsafe {
                copy_strided(
                    self.cpu.isa,
                    w.at(group, columns.start, inputs.start),
                    Address::new(sums),
                    dims,
                );
                sums = sums.add(problem.taps() * inputs.len() * width);
            }
        }
        Ok(())
    }
}
