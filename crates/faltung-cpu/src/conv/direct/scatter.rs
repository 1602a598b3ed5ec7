//! The input gradient for few input channels, which alone would not fill the lanes:
//!
//! ```text
//! patches[position, tap, input] = Σ y[position, output] w[output, tap, input]
//! x[position + tap, input] += patches[position, tap, input]
//! ```
//!
//! Taps and channels together are the columns of the product. A task owns a block of `x`, and
//! computes the patches of all positions that reach into it, a few at a time.

use std::array;
use std::ops::Range;

use faltung_core::{Axis, Result};

use super::Worker;
use crate::Cpu;
use crate::conv::Epilogue;
use crate::conv::blocks::{self, Block, Blocks};
use crate::conv::problem::{AXES, Problem};
use crate::conv::window::{Region, Target};
use crate::copy::{GRAIN, Matrix, copy_strided};
use crate::finish::Finish;
use crate::memory::Scratch;
use crate::simd::{Float, Simd, Vector, vectorize};
use crate::threads::pieces;
use crate::tile::{self, Addend, Left, Panels, Right, Sums};
use crate::walk::fill_offsets;

/// Computes `x`.
///
/// # Safety
/// `y` and `w` are readable, and `x` is writable.
pub(in crate::conv) unsafe fn input_grad<T: Float>(
    cpu: Cpu,
    problem: &Problem,
    epilogue: Epilogue,
) -> Result<()> {
    let columns = problem.taps() * problem.inputs;
    let panels = Panels::new::<T>(cpu.isa, columns);
    // SAFETY: the caller's promise.
    let packed = unsafe { pack::<T>(cpu, problem, &panels)? };
    let job = Job { cpu, problem, epilogue, panels, packed };

    // Blocks are made of cells one stride long, so that windows that do not overlap are not cut.
    let axes = &problem.axes;
    let shift = axes.map(|axis| axis.padding.rem_euclid(axis.stride as isize) as usize);
    let cells = array::from_fn(|axis| (axes[axis].input + shift[axis]).div_ceil(axes[axis].stride));
    let cell = blocks::volume(axes.map(|axis| axis.stride.min(axis.input))) * problem.inputs;
    let fits = |size| blocks::volume(size).saturating_mul(cell * size_of::<T>()) <= cpu.cache / 2;
    let blocks = Blocks::new(cells, axes, cpu.threads, fits).balanced(cpu, 1);
    cpu.run(blocks.count(), |tasks| {
        let mut worker = Worker::new()?;
        for cells in tasks.map(|task| blocks.get(task)) {
            let block = array::from_fn(|axis| {
                let pixel = |cell: usize| {
                    (cell * axes[axis].stride).saturating_sub(shift[axis]).min(axes[axis].input)
                };
                pixel(cells[axis].start)..pixel(cells[axis].end)
            });
            for group in 0..problem.groups {
                // SAFETY: the caller's promise; the blocks are disjoint.
                unsafe { job.compute(&mut worker, &block, group)? };
            }
        }
        Ok(())
    })
}

/// The weights as `[group][panel][output][column]`.
unsafe fn pack<T: Float>(cpu: Cpu, problem: &Problem, panels: &Panels) -> Result<Scratch<T>> {
    let Problem { groups, inputs, outputs, w, .. } = *problem;
    let columns = problem.taps() * inputs;
    let packed = Scratch::<T>::new(groups * outputs * panels.padded(columns))?;
    cpu.split(groups * outputs, GRAIN / columns, |rows| {
        let scratch = Scratch::<T>::new(columns)?;
        for row in rows {
            let (group, output) = (row / outputs, row % outputs);
            let dims = problem.tap_dims(inputs).into_iter().chain([(inputs, 1, w.input)]);
            // SAFETY: the weight is readable, and each row has its own place in each panel.
            unsafe {
                copy_strided(cpu.isa, scratch.address(), w.at(group, output, 0), dims);
                for own in (0..panels.count).map(|panel| panels.columns(panel)) {
                    let panel = (group * panels.padded(columns) + own.start) * outputs;
                    let to = packed.start().add(panel + output * panels.padded(own.len()));
                    tile::pack_panel(
                        cpu.isa,
                        to,
                        Matrix::with_pitch(scratch.start().add(own.start), 0),
                        1,
                        own.len(),
                    );
                }
            }
        }
        Ok(())
    })?;
    Ok(packed)
}

struct Job<'a, T> {
    cpu: Cpu,
    problem: &'a Problem,
    epilogue: Epilogue,
    panels: Panels,
    packed: Scratch<T>,
}

impl<T: Float> Job<'_, T> {
    unsafe fn compute(&self, worker: &mut Worker<T>, block: &Block, group: usize) -> Result<()> {
        let (&Problem { inputs, outputs, ref axes, ref x, .. }, cpu) = (self.problem, self.cpu);
        let target = Target::new(x, block, group * inputs..(group + 1) * inputs, &mut worker.sums)?;
        let all: Block =
            array::from_fn(|axis| axes[axis].outputs_reaching(0..axes[axis].kernel, &block[axis]));
        let pitch = self.panels.padded(self.problem.taps() * inputs);
        let most = (cpu.cache / 16 / size_of::<T>() / pitch).clamp(48, 1024);
        // SAFETY: the block is this task's, and the patches are computed before they are added.
        unsafe {
            target.fill(cpu.isa, self.epilogue.bias(group * inputs));
            if all.iter().any(Range::is_empty) {
                target.finish(cpu.isa);
                return Ok(());
            }
            let pointwise = self.problem.extent().map(Axis::pointwise);
            let parts =
                Blocks::new(blocks::size(&all), &pointwise, 1, |size| blocks::volume(size) <= most);
            for part in (0..parts.count()).map(|part| parts.get(part)) {
                let positions = array::from_fn(|axis| {
                    all[axis].start + part[axis].start..all[axis].start + part[axis].end
                });
                let count = blocks::volume(blocks::size(&part));
                let patches = worker.right.reserve(count * pitch)?;
                fill_offsets(&mut worker.sum_rows, [(count, pitch as isize)]);
                for chunk in pieces(0..outputs, 512) {
                    let channels = group * outputs + chunk.start..group * outputs + chunk.end;
                    let region = Region {
                        image: &self.problem.y,
                        axes: &pointwise,
                        block: &positions,
                        channels,
                    };
                    let window = region.open(cpu.isa, &mut worker.left)?;
                    window.position_offsets(blocks::size(&part), &mut worker.rows);
                    window.patch_offsets(&pointwise, chunk.len(), &mut worker.depth);
                    let left =
                        Left { start: window.start, rows: &worker.rows, depth: &worker.depth };
                    for columns in (0..self.panels.count).map(|panel| self.panels.columns(panel)) {
                        let width = self.panels.padded(columns.len());
                        let weights = self
                            .packed
                            .start()
                            .add((group * pitch + columns.start) * outputs + chunk.start * width);
                        let addend = Addend::of_term(chunk.start == 0, None);
                        let sums = Sums {
                            start: patches.add(columns.start),
                            rows: &worker.sum_rows,
                            columns: width,
                            addend,
                            finish: Finish::NOTHING,
                        };
                        tile::multiply(cpu.isa, left, Right::new(weights, width), sums);
                    }
                }
                let spread = Spread {
                    problem: self.problem,
                    target: &target,
                    block,
                    positions: &positions,
                    patches,
                    pitch,
                };
                vectorize!(cpu.isa, |simd| spread.add_all(simd));
            }
            target.finish(cpu.isa);
        }
        Ok(())
    }
}

/// Adds the patches of some positions to those of their pixels that lie in a block.
struct Spread<'a, T> {
    problem: &'a Problem,
    target: &'a Target<T>,
    block: &'a Block,
    positions: &'a Block,
    patches: *const T,
    pitch: usize,
}

impl<T: Float> Spread<'_, T> {
    #[inline(always)]
    unsafe fn add_all<S: Simd>(&self, simd: S) {
        let Problem { axes, inputs, .. } = self.problem;
        let ([.., along], size) = (axes, blocks::size(self.positions));
        // Adjacent taps are added as one run, but no more than keep neighbouring runs apart.
        let adjacent = along.dilation == 1 && self.target.strides[AXES - 1] == *inputs as isize;
        let run = if adjacent { along.stride.min(along.kernel) } else { 1 };
        for kernel_row in 0..self.problem.taps() / along.kernel {
            // The positions, and the first pixel, of the rows for which this one is in the block.
            let (mut rest, mut rows, mut to) = (kernel_row, [0; AXES - 1], self.target.start);
            let (mut from, mut from_step) = (
                self.patches.wrapping_add(kernel_row * along.kernel * inputs),
                size[AXES - 1] * self.pitch,
            );
            let mut steps = [(0, 0); AXES - 1];
            for axis in (0..AXES - 1).rev() {
                let tap = rest % axes[axis].kernel;
                rest /= axes[axis].kernel;
                let own = self.reaching(axis, tap..tap + 1);
                rows[axis] = own.len();
                let pixel = axes[axis].source(own.start, tap) - self.block[axis].start as isize;
                to = to.wrapping_offset(pixel.wrapping_mul(self.target.strides[axis]));
                from = from.wrapping_add((own.start - self.positions[axis].start) * from_step);
                steps[axis] = (
                    (axes[axis].stride as isize).wrapping_mul(self.target.strides[axis]),
                    from_step,
                );
                from_step *= size[axis];
            }
            for first in (0..along.kernel).step_by(run) {
                let taps = first..along.kernel.min(first + run);
                let columns = self.reaching(AXES - 1, taps.clone());
                for n in 0..rows[0] {
                    for z in 0..rows[1] {
                        for y in 0..rows[2] {
                            let to = to.wrapping_offset(
                                n as isize * steps[0].0
                                    + z as isize * steps[1].0
                                    + y as isize * steps[2].0,
                            );
                            let from =
                                from.wrapping_add(n * steps[0].1 + z * steps[1].1 + y * steps[2].1);
                            // SAFETY: the row lies in the block, and has patches.
                            unsafe { self.add_row(simd, to, from, columns.clone(), &taps) };
                        }
                    }
                }
            }
        }
    }

    /// Those of the positions on an axis whose `taps` reach into the block.
    #[inline(always)]
    fn reaching(&self, axis: usize, taps: Range<usize>) -> Range<usize> {
        let (all, own) = (
            self.problem.axes[axis].outputs_reaching(taps, &self.block[axis]),
            &self.positions[axis],
        );
        all.start.max(own.start)..all.end.min(own.end)
    }

    /// Adds `taps` of the positions `columns` in one row. Only the outer two can reach outside.
    #[inline(always)]
    unsafe fn add_row<S: Simd>(
        &self,
        simd: S,
        to: *mut T,
        from: *const T,
        columns: Range<usize>,
        taps: &Range<usize>,
    ) {
        let (axis, inputs) = (&self.problem.axes[AXES - 1], self.problem.inputs);
        let (pixels, step) = (&self.block[AXES - 1], self.target.strides[AXES - 1]);
        let mut position = columns.start;
        while position < columns.end {
            let first = axis.source(position, taps.start) - pixels.start as isize;
            let skipped = (-first).max(0) as usize;
            let len = taps.len().min((pixels.len() as isize - first) as usize) - skipped;
            let count = if len == taps.len() {
                (columns.end - position - usize::from(len > 1)).max(1)
            } else {
                1
            };
            // SAFETY: the taps are clipped to the block.
            unsafe {
                let to = to.offset((first + skipped as isize) * step);
                let from = from.add(
                    (position - self.positions[AXES - 1].start) * self.pitch
                        + (taps.start + skipped) * inputs,
                );
                add_runs(
                    simd,
                    (to, step.wrapping_mul(axis.stride as isize)),
                    (from, self.pitch),
                    count,
                    len * inputs,
                );
            }
            position += count;
        }
    }
}

/// Adds `count` runs of `len` elements. Each side is a start and the distance between runs.
#[inline(always)]
unsafe fn add_runs<T: Float, S: Simd>(
    simd: S,
    to: (*mut T, isize),
    from: (*const T, usize),
    count: usize,
    len: usize,
) {
    let run = |index: usize| {
        (to.0.wrapping_offset(index as isize * to.1), from.0.wrapping_add(index * from.1))
    };
    let whole = len - len % Vector::<T, S>::LANES;
    // SAFETY: every offset lies in a run.
    unsafe {
        for index in 0..if whole > 0 { count } else { 0 } {
            let (to, from) = run(index);
            for i in (0..whole).step_by(Vector::<T, S>::LANES) {
                (Vector::load(simd, to.add(i)) + Vector::load(simd, from.add(i))).store(to.add(i));
            }
        }
        // A masked store would stall the next run's load, so the rest goes in small, exact pieces.
        let mut done = whole;
        while done < len {
            done += match len - done {
                4.. => add_pieces::<T, 4>(run, count, done),
                2.. => add_pieces::<T, 2>(run, count, done),
                _ => add_pieces::<T, 1>(run, count, done),
            };
        }
    }
}

/// Adds `N` elements at `offset` in each run, and returns `N`.
#[inline(always)]
unsafe fn add_pieces<T: Float, const N: usize>(
    run: impl Fn(usize) -> (*mut T, *const T),
    count: usize,
    offset: usize,
) -> usize {
    for index in 0..count {
        let (to, from) = run(index);
        // SAFETY: the caller's runs are long enough.
        unsafe {
            let (to, terms) = (to.add(offset).cast::<[T; N]>(), *from.add(offset).cast::<[T; N]>());
            let mut sums = *to;
            for i in 0..N {
                sums[i] = sums[i] + terms[i];
            }
            *to = sums;
        }
    }
    N
}
