//! `y[point, tile, output] = Σ x[point, tile, segment, input] w[point, segment, input, output]`

use std::array;
use std::ops::Range;
use std::sync::Arc;

use faltung_core::Result;

use super::transform::{Grid, Map, Transform};
use super::{Scheme, Stack, Tiling, Worker, across, chunks};
use crate::Cpu;
use crate::address::Address;
use crate::conv::Epilogue;
use crate::conv::blocks::{self, Block};
use crate::conv::problem::{AXES, Problem};
use crate::conv::rounding::Doubt;
use crate::conv::weights;
use crate::conv::window::Target;
use crate::copy::{GRAIN, copy_strided};
use crate::finish::Finish;
use crate::memory::Scratch;
use crate::threads::share;
use crate::tile::{self, Addend, Left, Panels, Right, Sums};
use crate::walk::fill_offsets;

/// Up to so many tiles, a task takes them all.
const FEW_TILES: usize = 64;
/// So many tiles use each weight for long enough to fetch the next from beyond L2.
const MIN_BLOCK: usize = 48;
/// What a block may take at the points, which limits it under very long kernels.
const MAX_BLOCK_BYTES: usize = 8 << 20;
/// The terms that one product sums. More would push its weights out of L1, and round worse.
const DEPTH: usize = 128;

/// Computes `y`.
///
/// # Safety
/// `x` and `w` are readable, and `y` is writable.
pub(in crate::conv) unsafe fn forward(
    cpu: Cpu,
    problem: &Problem,
    schemes: [Scheme; 2],
    epilogue: Epilogue,
) -> Result<Doubt> {
    let tiling = &Tiling::new(cpu, problem, schemes);
    let (panels, tiles) =
        (Panels::new::<f32>(cpu.isa, problem.outputs), blocks::volume(tiling.extent()));
    let (all_panels, depth) = (
        problem.groups.div_ceil(tiling.bundle) * panels.count,
        tiling.segments * tiling.padded(tiling.bundle * problem.inputs),
    );
    let bytes_of_tile = tiling.points * 4 * (depth + Panels::widest::<f32>(cpu.isa));

    let fitting = (MAX_BLOCK_BYTES / bytes_of_tile).max(1);

    // With few tiles, each weight is transformed when it is needed, and never leaves the cache.
    let streamed = tiles <= FEW_TILES.min(fitting) && all_panels >= cpu.threads;
    let most = match streamed {
        true => tiles,
        false => (cpu.cache / 2 / bytes_of_tile).clamp(MIN_BLOCK, 2 * MIN_BLOCK).min(fitting),
    };
    let slices = if streamed {
        cpu.threads
    } else {
        (cpu.threads * most / tiles).clamp(1, all_panels.min(cpu.threads))
    };
    let blocks = tiling.blocks(cpu, most, slices);
    let streamed = streamed && problem.w.home.is_none();
    let deepest = if streamed { DEPTH / 2 } else { DEPTH };
    let mut job = Job {
        tiling,
        epilogue,
        panels,
        chunks: chunks(problem.inputs, deepest / tiling.segments),
        evaluate: tiling.transform(Map::Evaluate, |scheme| scheme.taps),
        moments: tiling.transform(Map::Moments, Scheme::outputs),
        shared: None,
    };
    if !streamed {
        // SAFETY: the caller's promise.
        job.shared = Some(unsafe { job.transform_all()? });
    }
    cpu.run(blocks.count() * slices, |tasks| {
        let mut worker = Worker::new()?;
        for task in tasks {
            let Some(block) = blocks.get_within(task / slices, tiling.extent()) else { continue };
            for (bundle, own) in panels.by_group(share(all_panels, slices, task % slices)) {
                // SAFETY: the caller's promise; no other task has these panels of this block.
                unsafe { job.compute(&mut worker, &block, tiling.members(bundle), own)? };
            }
        }
        Ok(())
    })?;
    Ok(job.shared.map_or(Doubt::None, |shared| shared.doubt).max(tiling.doubt()))
}

struct Job<'a> {
    tiling: &'a Tiling<'a>,
    epilogue: Epilogue,
    panels: Panels,
    /// The inputs that one product sums over.
    chunks: Vec<Range<usize>>,
    evaluate: Transform,
    moments: Transform,
    shared: Option<Arc<Transformed>>,
}

/// A stack of weights for each group, panel and chunk.
struct Transformed {
    stacks: Scratch<f32>,
    distance: usize,
    doubt: Doubt,
}

impl Job<'_> {
    /// The length and the form of the stack of weights for a chunk and a panel.
    fn weight_stack(&self, chunk: usize, panel: usize) -> (usize, Stack) {
        self.tiling.stack(
            self.tiling.segments * self.chunks[chunk].len(),
            self.panels.columns(panel).len(),
            false,
        )
    }

    unsafe fn transform_all(&self) -> Result<Arc<Transformed>> {
        let (chunks, panels) = (self.chunks.len(), self.panels.count);
        let (len, count) =
            (self.weight_stack(0, 0).0, self.tiling.problem.groups * panels * chunks);
        // Each stack is made in a few pieces, so that even a single one keeps the threads busy.
        let pieces = self.chunks[chunks - 1].len().div_ceil(16);
        let pack = || {
            let shared = weights::buffer::<f32>(self.tiling.problem, count * len)?;
            self.tiling.cpu.for_work(count * len, GRAIN).run(count * pieces, |tasks| {
                let mut scratch = Scratch::new(0)?;
                for task in tasks {
                    let (index, piece) = (task / pieces, task % pieces);
                    let (group, panel, chunk) =
                        (index / chunks / panels, index / chunks % panels, index % chunks);
                    let stack = Stack {
                        start: shared.start().wrapping_add(index * len),
                        ..self.weight_stack(chunk, panel).1
                    };
                    let own = share(self.chunks[chunk].len(), pieces, piece);
                    // SAFETY: the weights are readable, and each task has its own rows of a stack.
                    unsafe { self.transform(&mut scratch, stack, [group, panel, chunk], own)? };
                }
                Ok(())
            })?;
            Ok(Transformed { stacks: shared, distance: len, doubt: self.tiling.doubt() })
        };
        let Tiling { cpu, problem, axes, .. } = self.tiling;
        let schemes = axes.iter().flat_map(|axis| [axis.scheme.points, axis.scheme.taps]);
        let form = [2, chunks].into_iter().chain(schemes);
        // SAFETY: the weight is readable.
        unsafe { weights::cached(cpu.isa, &[**problem], form, 4 * count * len, pack) }
    }

    /// Takes the weights of the `own` ones among a chunk's inputs to the points.
    unsafe fn transform(
        &self,
        scratch: &mut Scratch<f32>,
        to: Stack,
        [group, panel, chunk]: [usize; 3],
        own: Range<usize>,
    ) -> Result<()> {
        let (tiling, chunk, outputs) =
            (self.tiling, &self.chunks[chunk], self.panels.columns(panel));
        let kernels = tiling.kernels(
            scratch,
            group,
            &(chunk.start + own.start..chunk.start + own.end),
            &outputs,
        )?;
        // SAFETY: the scratch has room for the kernels, and the stack has a row for each of them.
        unsafe {
            if tiling.axes.iter().any(|axis| axis.padded_taps() > axis.axis.kernel) {
                kernels.start.write_bytes(0, kernels.len);
            }
            copy_strided(tiling.cpu.isa, Address::new(kernels.start), kernels.home, kernels.dims);
            tiling.each_kernel(&kernels, own.len(), |taps, segment, input| {
                tiling.note_fill(self.evaluate.enter(
                    tiling.grid(to, segment * chunk.len() + own.start + input),
                    taps,
                    outputs.len(),
                ));
            });
        }
        Ok(())
    }

    /// Computes some panels of one bundle, for one block.
    unsafe fn compute(
        &self,
        worker: &mut Worker,
        block: &Block,
        groups: Range<usize>,
        panels: Range<usize>,
    ) -> Result<()> {
        let (tiling @ Tiling { problem, .. }, tiles) =
            (self.tiling, blocks::volume(blocks::size(block)));
        // SAFETY: each stack is written before it is read, and the tables stay within the stacks.
        unsafe {
            let all_inputs = across(&groups, problem.inputs, &(0..problem.inputs));
            let x = tiling.inputs(worker, block, all_inputs.clone())?;
            fill_offsets(&mut worker.rows, [(tiles, x.row as isize)]);
            for panel in panels {
                let (columns, outputs) = (
                    self.panels.columns(panel).len(),
                    across(&groups, problem.outputs, &self.panels.columns(panel)),
                );
                let y = tiling.reserve(&mut worker.y, tiles, outputs.len(), groups.len() > 1)?;
                fill_offsets(&mut worker.sum_rows, [(tiles, y.row as isize)]);
                for (chunk, inputs) in self.chunks.iter().enumerate() {
                    tiling.channel_offsets(&mut worker.depth, inputs.len(), all_inputs.len());
                    for (member, group) in groups.clone().enumerate() {
                        let w = self.weights(worker, [group, panel, chunk])?;
                        for point in 0..tiling.points {
                            let left = Left {
                                start: x.at(point).add(member * problem.inputs + inputs.start),
                                rows: &worker.rows,
                                depth: &worker.depth,
                            };
                            let sums = Sums {
                                start: y.at(point).add(member * problem.outputs),
                                rows: &worker.sum_rows,
                                columns,
                                addend: Addend::of_term(chunk == 0, None),
                                finish: Finish::NOTHING,
                            };
                            tile::multiply_in_pieces(
                                tiling.cpu.isa,
                                DEPTH,
                                left,
                                Right::new(w.at(point), w.row).then(w.at(point + 1), w.point),
                                sums,
                            );
                        }
                    }
                }
                self.write(&mut worker.staged, y, block, outputs)?;
            }
        }
        Ok(())
    }

    unsafe fn weights(
        &self,
        worker: &mut Worker,
        place @ [group, panel, chunk]: [usize; 3],
    ) -> Result<Stack> {
        let (len, stack) = self.weight_stack(chunk, panel);
        if let Some(shared) = &self.shared {
            let index = (group * self.panels.count + panel) * self.chunks.len() + chunk;
            return Ok(Stack {
                start: shared.stacks.start().wrapping_add(index * shared.distance),
                ..stack
            });
        }
        let stack = Stack { start: worker.w.reserve(len)?, ..stack };
        // SAFETY: the weights are readable, and the stack is this thread's.
        unsafe { self.transform(&mut worker.staged, stack, place, 0..self.chunks[chunk].len())? };
        Ok(stack)
    }

    /// Takes a block's results from the points to `y`. Tiles that interleave are written one phase
    /// at a time, since the outputs of one phase form a box.
    unsafe fn write(
        &self,
        scratch: &mut Scratch<f32>,
        from: Stack,
        block: &Block,
        channels: Range<usize>,
    ) -> Result<()> {
        let (tiling @ Tiling { axes, .. }, size) = (self.tiling, blocks::size(block));
        let (steps, tile) =
            (tiling.plane(|axis| axis.output_step), tiling.plane(|axis| axis.scheme.outputs()));
        let phases: [usize; AXES] = array::from_fn(|axis| axes[axis].output_step.min(size[axis]));
        for phase in 0..blocks::volume(phases) {
            let (skipped, mut image) =
                ([0, 0, phase / phases[3], phase % phases[3]], tiling.problem.y);
            let outputs: Block = array::from_fn(|axis| {
                let (step, origin) =
                    (axes[axis].output_step, axes[axis].origin(block[axis].start + skipped[axis]));
                image.start = image.start.offset(origin as isize * image.strides[axis]);
                image.strides[axis] *= step as isize;
                let tiles = (size[axis] - skipped[axis]).div_ceil(step);
                0..(tiles * axes[axis].scheme.outputs())
                    .min((axes[axis].axis.output - origin).div_ceil(step))
            });
            let target = Target::<f32>::new(&image, &outputs, channels.clone(), scratch)?;
            let ([.., height, width], strides) = (blocks::size(&outputs), target.strides);
            for plane in 0..size[0] * size[1] {
                let corner = (plane / size[1]) as isize * strides[0]
                    + (plane % size[1]) as isize * strides[1];
                for (down, y) in (0..height).step_by(tile[0]).enumerate() {
                    for (across, x) in (0..width).step_by(tile[1]).enumerate() {
                        let row = (plane * size[2] + skipped[2] + down * steps[0]) * size[3]
                            + skipped[3]
                            + across * steps[1];
                        let to = Grid { start: target.start, steps: [strides[2], strides[3]] };
                        let to =
                            to.offset(corner + y as isize * strides[2] + x as isize * strides[3]);
                        let kept = [tile[0].min(height - y), tile[1].min(width - x)];
                        // SAFETY: the kept part of the tile lies in the target.
                        unsafe {
                            self.moments.apply(
                                to,
                                tiling.grid(from, row),
                                channels.len(),
                                kept,
                                (self.epilogue.bias(channels.start), self.epilogue.finish()),
                            )
                        };
                    }
                }
            }
            // SAFETY: the tiles cover the target.
            unsafe { self.epilogue.deliver(tiling.cpu.isa, target)? };
        }
        Ok(())
    }
}
