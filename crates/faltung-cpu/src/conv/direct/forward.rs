//! `y[position, output] = Σ x[position + tap, input] w[tap, input, output]`

use std::ops::Range;
use std::sync::Arc;

use faltung_core::Result;

use super::Worker;
use crate::Cpu;
use crate::address::Address;
use crate::conv::Epilogue;
use crate::conv::blocks::{self, Block, Blocks};
use crate::conv::problem::Problem;
use crate::conv::weights;
use crate::conv::window::{Region, Target, staged_pixels};
use crate::copy::{GRAIN, copy_strided};
use crate::memory::Scratch;
use crate::simd::Float;
use crate::threads::share;
use crate::tile::{self, Addend, Left, Panels, Right, Sums};

/// The most input channels that are staged at once.
const MAX_CHUNK: usize = 512;
/// The most terms in one running sum.
const MAX_TERMS: usize = 2048;

/// Computes `y` of each problem. They have the same channels, and none is larger than the first.
///
/// # Safety
/// Each `x` and `w` is readable, and each `y` is writable and shares no element with another.
pub(in crate::conv) unsafe fn forward<T: Float>(
    cpu: Cpu,
    problems: &[Problem],
    epilogue: Epilogue,
) -> Result<()> {
    let mut job = Job::<T>::new(cpu, problems, epilogue);
    let Problem { groups, .. } = problems[0];
    let (blocks, slices) = job.cut();
    // Weights that only one or two tasks use are packed as they go, and so stay in the cache.
    if blocks.count() > 2 || problems[0].w.home.is_some() {
        // SAFETY: the caller's promise.
        job.packed = Some(unsafe { job.pack_all()? });
    }
    cpu.run(blocks.count() * slices, |tasks| {
        let mut worker = Worker::new()?;
        for task in tasks {
            let panels = share(groups * job.panels.count, slices, task % slices);
            for (number, problem) in problems.iter().enumerate() {
                let Some(block) = blocks.get_within(task / slices, problem.extent()) else {
                    continue;
                };
                for (group, own) in job.panels.by_group(panels.clone()) {
                    // SAFETY: the caller's promise; no other task has these panels of this block.
                    unsafe { job.compute(&mut worker, number, &block, group, own)? };
                }
            }
        }
        Ok(())
    })
}

struct Job<'a, T> {
    cpu: Cpu,
    problems: &'a [Problem],
    epilogue: Epilogue,
    panels: Panels,
    /// The input channels are summed in this many chunks, so that a panel of weights fits L2.
    chunks: usize,
    /// The taps of all problems before each one, and last the total.
    taps_before: Vec<usize>,
    /// All weights, as `[problem][group][panel][chunk][tap][input][output]`.
    packed: Option<Arc<Scratch<T>>>,
}

impl<'a, T: Float> Job<'a, T> {
    fn new(cpu: Cpu, problems: &'a [Problem], epilogue: Epilogue) -> Self {
        let Problem { inputs, outputs, .. } = problems[0];
        let taps = problems.iter().map(Problem::taps).max().unwrap_or(0).max(1);
        let deepest = cpu.cache / 4 / size_of::<T>() / Panels::widest::<T>(cpu.isa);
        let mut taps_before = vec![0];
        for problem in problems {
            taps_before.push(taps_before[taps_before.len() - 1] + problem.taps());
        }
        let chunks = inputs.div_ceil((deepest / taps).clamp(16, MAX_CHUNK));
        Job {
            cpu,
            problems,
            epilogue,
            panels: Panels::new::<T>(cpu.isa, outputs),
            chunks,
            taps_before,
            packed: None,
        }
    }

    /// The blocks of positions, and into how many slices the panels of all groups are cut.
    fn cut(&self) -> (Blocks, usize) {
        let (cpu, problem) = (self.cpu, &self.problems[0]);
        let widest = self.problems.iter().max_by_key(|problem| problem.taps()).unwrap_or(problem);
        let (room, channels) =
            (cpu.cache / 4 / size_of::<T>(), problem.inputs.div_ceil(self.chunks));
        let fits = |size| {
            let staged = staged_pixels(&widest.axes, size).saturating_mul(channels);
            let positions = blocks::volume(size);
            staged <= room
                && positions <= 2048
                && (positions <= 192 || positions * problem.outputs <= 2 * room)
        };
        // Every block reads all the weights, and every slice reads all the input.
        let wanted = if cpu.threads == 1 { 1 } else { 4 * cpu.threads };
        let panels = problem.groups * self.panels.count;
        let by_positions = match widest.taps() * problem.outputs > problem.positions() {
            true => cpu.threads.div_ceil(panels),
            false => wanted,
        };
        let blocks = Blocks::new(
            problem.extent(),
            &widest.axes,
            by_positions.min(problem.positions() / 16),
            fits,
        );
        let slices = wanted.div_ceil(blocks.count()).min(panels);
        (blocks.balanced(cpu, slices), slices)
    }

    /// Where the weights of one chunk and panel lie among all packed ones.
    fn packed_offset(
        &self,
        number: usize,
        group: usize,
        inputs: &Range<usize>,
        columns: &Range<usize>,
    ) -> usize {
        let problem = &self.problems[number];
        let (taps, outputs) = (problem.taps(), self.panels.padded(problem.outputs));
        let matrices = (self.taps_before[number] * problem.groups + group * taps) * outputs;
        (matrices + columns.start * taps) * problem.inputs
            + inputs.start * taps * self.panels.padded(columns.len())
    }

    unsafe fn pack_all(&self) -> Result<Arc<Scratch<T>>> {
        let Problem { groups, inputs, outputs, .. } = self.problems[0];
        let len =
            self.taps_before[self.problems.len()] * groups * inputs * self.panels.padded(outputs);
        let count = self.problems.len() * groups * self.panels.count * self.chunks;
        let pack = |packed: &Scratch<T>| {
            self.cpu.for_work(len, GRAIN / 2).run(count, |tasks| {
                for task in tasks {
                    let inputs = share(inputs, self.chunks, task % self.chunks);
                    let columns = self.panels.columns(task / self.chunks % self.panels.count);
                    let matrix = task / self.chunks / self.panels.count;
                    let (number, group) = (matrix / groups, matrix % groups);
                    let offset = self.packed_offset(number, group, &inputs, &columns);
                    // SAFETY: the weight is readable, and each task has its own part of the scratch.
                    unsafe {
                        self.pack(packed.start().add(offset), number, group, &inputs, &columns)
                    };
                }
                Ok(())
            })
        };
        // SAFETY: the weight is readable.
        unsafe { weights::packed(self.cpu.isa, self.problems, [0, self.chunks], len, pack) }
    }

    /// Writes `[tap][input][output]`, padded to whole vectors.
    unsafe fn pack(
        &self,
        to: *mut T,
        number: usize,
        group: usize,
        inputs: &Range<usize>,
        columns: &Range<usize>,
    ) {
        let (problem @ Problem { w, .. }, isa) = (&self.problems[number], self.cpu.isa);
        // SAFETY: the weight has these channels, and `to` has room for the panel.
        unsafe {
            let width = tile::pad_panel(isa, to, problem.taps() * inputs.len(), columns.len());
            let channels = [(inputs.len(), width as isize, w.input), (columns.len(), 1, w.output)];
            let dims = problem.tap_dims(inputs.len() * width).into_iter().chain(channels);
            copy_strided(isa, Address::new(to), w.at(group, columns.start, inputs.start), dims);
        }
    }

    /// Computes some panels of one group, for one block of one problem.
    unsafe fn compute(
        &self,
        worker: &mut Worker<T>,
        number: usize,
        block: &Block,
        group: usize,
        panels: Range<usize>,
    ) -> Result<()> {
        let (problem @ Problem { x, y, axes, .. }, isa) = (&self.problems[number], self.cpu.isa);
        let (first_input, first_output) = (group * problem.inputs, group * problem.outputs);
        let span = self.panels.span(&panels);
        let target = Target::new(
            y,
            block,
            first_output + span.start..first_output + span.end,
            &mut worker.sums,
        )?;
        target.pixel_offsets(&mut worker.sum_rows);
        // SAFETY: the tables cover the window and the target, and each panel is packed before use.
        unsafe {
            for inputs in (0..self.chunks).map(|chunk| share(problem.inputs, self.chunks, chunk)) {
                let channels = first_input + inputs.start..first_input + inputs.end;
                let region = Region { image: x, axes, block, channels };
                let (window, (next, len)) =
                    (region.open(isa, &mut worker.left)?, region.following());
                window.position_offsets(blocks::size(block), &mut worker.rows);
                window.patch_offsets(axes, inputs.len(), &mut worker.depth);
                let left = Left { start: window.start, rows: &worker.rows, depth: &worker.depth };
                for columns in panels.clone().map(|panel| self.panels.columns(panel)) {
                    let width = self.panels.padded(columns.len());
                    let weights = match &self.packed {
                        Some(packed) => {
                            packed.start().add(self.packed_offset(number, group, &inputs, &columns))
                        }
                        None => {
                            let panel = worker.right.reserve(left.depth.len() * width)?;
                            self.pack(panel, number, group, &inputs, &columns);
                            panel
                        }
                    };
                    let sums = Sums {
                        start: target.start.add(columns.start - span.start),
                        rows: &worker.sum_rows,
                        columns: columns.len(),
                        addend: Addend::of_term(
                            inputs.start == 0,
                            self.epilogue.bias(first_output + columns.start),
                        ),
                        finish: self.epilogue.finish().if_last(inputs.end == problem.inputs),
                    };
                    // The last panel fetches the next block's input, and the others the next panel.
                    let panel = left.depth.len() * width;
                    let (next, ahead) = match columns.end == span.end {
                        true => (next, len),
                        false => (
                            weights
                                .wrapping_add(problem.taps() * problem.inputs * width)
                                .cast_const(),
                            panel * usize::from(self.packed.is_some()),
                        ),
                    };
                    tile::multiply_in_pieces(
                        isa,
                        MAX_TERMS,
                        left,
                        Right::new(weights, width).then(next, ahead),
                        sums,
                    );
                }
            }
            self.epilogue.deliver(isa, target)
        }
    }
}
