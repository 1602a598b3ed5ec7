//! The input gradient for few input channels, which alone would not fill a vector: a GEMM whose
//! columns are the taps and channels together, and then col2im.
//!
//! ```text
//! patches[position, tap, input] = Σ y[position, output] w[output, tap, input]
//! x[position + tap, input] += patches[position, tap, input]
//! ```
//!
//! A task owns a block of `x`, and computes the patches of all positions that reach into it, a few
//! at a time.

use std::array;
use std::ops::Range;
use std::sync::Arc;

use faltung_core::{Axis, DType, Result};

use crate::conv::plan::{Context, Step};
use crate::conv::problem::Problem;
use crate::conv::rounding::Doubt;
use crate::gemm::microkernel::{A, B, C, multiply};
use crate::gemm::{Epilogue, Format, Packed, Panels, Sink, Workspace, pack_panel, run_tasks};
use crate::runtime::memory::{PackedCache, Scratch};
use crate::runtime::{Cpu, Work, pieces};
use crate::simd::{Float, Ptr, Simd, Vector, vectorize, with_float};
use crate::view::blocks::{self, Block, Blocks};
use crate::view::copy::GRAIN;
use crate::view::walk::fill_offsets;
use crate::view::{AXES, Address, Filter, Image, Region, Weights, dense_strides};

/// The most channels of `y` that are staged at once.
const CHUNK: usize = 512;

pub(in crate::conv) struct Col2im {
    cpu: Cpu,
    dtype: DType,
    problem: Problem,
    panels: Panels,
    /// Blocks of `x`, in cells that are one stride long. Where windows do not overlap, none of them
    /// then spans two blocks.
    blocks: Blocks,
}

/// How far the first cell along an axis begins before the image.
fn shift(axis: &Axis) -> usize {
    axis.padding.rem_euclid(axis.stride as isize) as usize
}

impl Col2im {
    pub fn new(cpu: Cpu, dtype: DType, work: Work, problem: Problem) -> Col2im {
        let cells = problem.axes.map(|axis| (axis.input + shift(&axis)).div_ceil(axis.stride));
        let pixels = blocks::volume(problem.axes.map(|axis| axis.stride.min(axis.input)));
        let cell_bytes = pixels * problem.inputs * dtype.size();
        let fits = |size| blocks::volume(size).saturating_mul(cell_bytes) <= cpu.cache / 2;
        let blocks = Blocks::new(cells, &problem.axes, &fits);
        let split = work.blocked([blocks.count(), 1, 1]).split(cpu);
        let blocks = blocks.refined(split.counts[0], &problem.axes);
        let panels = Panels::new(cpu.isa, dtype, problem.taps() * problem.inputs);
        Col2im { cpu: split.cpu, dtype, problem, panels, blocks }
    }

    /// The elements of one position's patch, in whole vectors.
    fn pitch(&self) -> usize {
        self.panels.padded(self.problem.taps() * self.problem.inputs)
    }

    /// The weights as `[group][panel][output][column]`.
    ///
    /// # Safety
    /// `w` is readable.
    unsafe fn pack(&self, cache: Option<&PackedCache>) -> Result<Arc<Packed>> {
        let Col2im { cpu, dtype, ref problem, panels, .. } = *self;
        let Problem { groups, inputs, outputs, .. } = *problem;
        let columns = problem.taps() * inputs;
        let format = Format::Col2im { panels: panels.count };
        let cache = cache.map(|cache| (cache, problem.key(cpu, dtype, format)));
        Packed::get(cache, dtype, groups * outputs * self.pitch(), &|packed| {
            let chunks: Vec<_> = pieces(0..outputs, (GRAIN / columns).max(1)).collect();
            cpu.split(groups * chunks.len(), GRAIN / (columns * outputs), &|tasks| {
                let mut scratch = Scratch::default();
                for task in tasks {
                    let (group, rows) = (task / chunks.len(), &chunks[task % chunks.len()]);
                    // The weights first become a plain matrix, with a row for each output.
                    let weights = problem.weights(group..group + 1, rows.clone(), 0..inputs);
                    let start = Address::reserve(&mut scratch, dtype, rows.len() * columns)?;
                    let (pitch, taps) = (columns as isize, dense_strides(weights.kernel, inputs));
                    let plain = Filter { start, group: 0, output: pitch, input: 1, taps };
                    let transposed = Filter { output: 1, input: pitch, ..plain };
                    let matrix = Weights { inputs: rows.len(), kernel: [1; AXES], ..weights };
                    // SAFETY: the caller's promise, and each task has its own rows of each panel.
                    unsafe {
                        weights.copy_to(cpu.isa, plain);
                        for own in (0..panels.count).map(|panel| panels.columns(panel)) {
                            let filter = Filter { start: start.add(own.start), ..transposed };
                            let panel = packed.add((group * self.pitch() + own.start) * outputs);
                            let to = panel.add(rows.start * panels.padded(own.len()));
                            let from = Weights { filter, outputs: own.len(), ..matrix };
                            pack_panel(cpu.isa, to, &from);
                        }
                    }
                }
                Ok(())
            })?;
            Ok(false)
        })
    }

    /// Computes one group of a block of `x`, from its packed weights.
    ///
    /// # Safety
    /// As for [`Step::run`], and no other thread uses the block.
    unsafe fn compute(
        &self,
        workspace: &mut Workspace,
        block: &Block,
        group: usize,
        weights: Address,
        epilogue: Epilogue,
    ) -> Result<()> {
        let Problem { inputs, outputs, ref axes, x, y, .. } = self.problem;
        let (isa, pitch) = (self.cpu.isa, self.pitch());
        let (y, y_axes) = (y.at_channel(group * outputs), &self.problem.y_axes());
        let channels = group * inputs..(group + 1) * inputs;
        let mut target = epilogue.target(x, block, channels, &mut workspace.c)?;
        // The positions that reach into the block, and the most that are computed at once.
        let all: Block =
            array::from_fn(|axis| axes[axis].outputs_reaching(0..axes[axis].kernel, &block[axis]));
        let most = (self.cpu.cache / 16 / self.dtype.size() / pitch).clamp(48, 1024);
        let Workspace { a_rows, a_depth, c_rows, .. } = workspace;
        // SAFETY: the caller's promise, and the patches are computed before they are added.
        unsafe {
            target.start_sums(isa);
            if all.iter().any(Range::is_empty) {
                return target.finish(isa);
            }
            let fits = |size| blocks::volume(size) <= most;
            let parts = Blocks::new(blocks::size(&all), y_axes, &fits);
            for part in (0..parts.count()).map(|part| parts.get(part)) {
                let positions = &array::from_fn(|axis| {
                    all[axis].start + part[axis].start..all[axis].start + part[axis].end
                });
                let count = blocks::volume(blocks::size(positions));
                let patches = Address::reserve(&mut workspace.b, self.dtype, count * pitch)?;
                fill_offsets(c_rows, &[count], &[pitch as isize]);
                for chunk in pieces(0..outputs, CHUNK) {
                    let region = Region::new(y, y_axes, positions, chunk.clone());
                    let window = region.open(isa, &mut workspace.a)?;
                    window.position_offsets(positions, a_rows);
                    window.patch_offsets(y_axes, chunk.len(), a_depth);
                    let a = A { start: window.start, rows: a_rows, depth: a_depth };
                    for columns in (0..self.panels.count).map(|panel| self.panels.columns(panel)) {
                        let width = self.panels.padded(columns.len());
                        let panel = weights.add(columns.start * outputs + chunk.start * width);
                        let sink = Sink::plain(patches.add(columns.start));
                        let sink = sink.for_terms(chunk.start == 0, true);
                        let c = C { sink, rows: c_rows, columns: width, is_cold: false };
                        multiply(isa, CHUNK, a, B::new(panel, width), c);
                    }
                }
                let patches = Image::dense(patches, blocks::size(positions), pitch);
                self.add_patches(patches, positions, target.sums, block);
            }
            target.finish(isa)
        }
    }

    /// col2im: adds the patches of some positions to those of their pixels that lie in the block.
    ///
    /// # Safety
    /// `patches` has the positions and `sums` has the block, which no other thread uses.
    unsafe fn add_patches(&self, patches: Image, positions: &Block, sums: Image, block: &Block) {
        let Problem { axes: axes @ [.., along], inputs, .. } = &self.problem;
        // Those of the positions on an axis whose `taps` reach into the block.
        let reaching = |axis: usize, taps: Range<usize>| {
            let all = axes[axis].outputs_reaching(taps, &block[axis]);
            all.start.max(positions[axis].start)..all.end.min(positions[axis].end)
        };
        // The pixel of the block under a tap of a position.
        let pixel = |axis: usize, position, tap| {
            axes[axis].source(position, tap) - block[axis].start as isize
        };
        // Adjacent taps are added as one run. Runs of at most a stride never overlap each other.
        let is_adjacent = along.dilation == 1 && sums.strides[AXES - 1] == *inputs as isize;
        let run = if is_adjacent { along.stride.min(along.kernel) } else { 1 };
        for kernel_row in 0..self.problem.taps() / along.kernel {
            let (plane, row) = (kernel_row / axes[2].kernel, kernel_row % axes[2].kernel);
            let tap = [plane / axes[1].kernel, plane % axes[1].kernel, row];
            let rows = [0, 1, 2].map(|axis| reaching(axis, tap[axis]..tap[axis] + 1));
            for first_tap in (0..along.kernel).step_by(run) {
                let taps = first_tap..along.kernel.min(first_tap + run);
                let mut columns = reaching(AXES - 1, taps.clone());
                while !columns.is_empty() {
                    // Only the first and the last position can have taps outside the block.
                    let first = pixel(AXES - 1, columns.start, taps.start);
                    let skipped = (-first).max(0) as usize;
                    let room = (block[AXES - 1].len() as isize - first) as usize;
                    let len = taps.len().min(room) - skipped;
                    let unclipped = (columns.len() - usize::from(len > 1)).max(1);
                    let count = if len == taps.len() { unclipped } else { 1 };
                    let corner = [rows[0].start, rows[1].start, rows[2].start, columns.start];
                    let tap = [tap[0], tap[1], tap[2], taps.start + skipped];
                    let to = sums.at(|axis| pixel(axis, corner[axis], tap[axis]));
                    let to = to.step_by(|axis| axes[axis].stride);
                    let from = patches
                        .at(|axis| (corner[axis] - positions[axis].start) as isize)
                        .at_channel((kernel_row * along.kernel + tap[AXES - 1]) * inputs);
                    let size = [rows[0].len(), rows[1].len(), rows[2].len(), count];
                    // SAFETY: the caller's promise, and the box is clipped to the block.
                    with_float!(self.dtype, |T| vectorize!(self.cpu.isa, T, |simd| unsafe {
                        add_image::<T, _>(simd, &to, &from, size, len * inputs)
                    }));
                    columns.start += count;
                }
            }
        }
    }
}

impl Step for Col2im {
    unsafe fn run(&self, Context { epilogue, cache }: Context) -> Result<Doubt> {
        // SAFETY: the caller's promise.
        let packed = unsafe { self.pack(cache)? };
        let Problem { groups, outputs, axes, .. } = self.problem;
        run_tasks(self.cpu, self.blocks.count(), &|workspace, task| {
            let cells = self.blocks.get(task);
            let pixel = |axis: &Axis, cell: usize| {
                (cell * axis.stride).saturating_sub(shift(axis)).min(axis.input)
            };
            let block = &array::from_fn(|axis| {
                pixel(&axes[axis], cells[axis].start)..pixel(&axes[axis], cells[axis].end)
            });
            // SAFETY: the caller's promise, and the blocks are disjoint.
            (0..groups).try_for_each(|group| unsafe {
                let weights = packed.start.add(group * outputs * self.pitch());
                self.compute(workspace, block, group, weights, epilogue)
            })
        })?;
        Ok(Doubt::None)
    }
}

/// Adds a box of pixels with `len` adjacent channels.
///
/// # Safety
/// Both hold `T` and have the box, and no other thread uses it in `to`.
#[inline(always)]
unsafe fn add_image<T: Float, S: Simd>(
    simd: S,
    to: &Image,
    from: &Image,
    size: [usize; AXES],
    len: usize,
) {
    let (lanes, count) = (Vector::<T, S>::LANES, size[AXES - 1]);
    let (steps, whole) = ([to.strides[AXES - 1], from.strides[AXES - 1]], len - len % lanes);
    for row in 0..size[0] * size[1] * size[2] {
        let pixel = [row / size[2] / size[1], row / size[2] % size[1], row % size[2], 0];
        let first = |image: &Image| image.at(|axis| pixel[axis] as isize).start().cast::<T>();
        let (to, from, mut done) = (first(to), first(from), whole);
        // SAFETY: every offset lies in a pixel of the row.
        unsafe {
            for index in 0..if whole > 0 { count as isize } else { 0 } {
                let (to, from) = (to.offset(index * steps[0]), from.offset(index * steps[1]));
                for at in (0..whole / lanes).map(|vector| vector * lanes) {
                    let sum = Vector::load(simd, to.add(at)) + Vector::load(simd, from.add(at));
                    sum.store(to.add(at));
                }
            }
            // A masked store would stall the next pixel's load, so the rest goes in exact pieces.
            while done < len {
                let starts = [to.add(done), from.add(done)];
                done += match len - done {
                    4.. => add_pieces::<T, 4>(starts, steps, count),
                    2.. => add_pieces::<T, 2>(starts, steps, count),
                    _ => add_pieces::<T, 1>(starts, steps, count),
                };
            }
        }
    }
}

/// Adds `N` elements for each of `count` pixels, and returns `N`.
///
/// # Safety
/// Both have so many, and no other thread uses those of `to`.
#[inline(always)]
unsafe fn add_pieces<T: Float, const N: usize>(
    [mut to, mut from]: [Ptr<T>; 2],
    steps: [isize; 2],
    count: usize,
) -> usize {
    for _ in 0..count {
        // SAFETY: the caller's promise.
        unsafe {
            let (mut sums, terms) = (to.cast::<[T; N]>().read(), from.cast::<[T; N]>().read());
            (0..N).for_each(|i| sums[i] = sums[i] + terms[i]);
            to.cast().write(sums);
        }
        (to, from) = (to.offset(steps[0]), from.offset(steps[1]));
    }
    N
}
