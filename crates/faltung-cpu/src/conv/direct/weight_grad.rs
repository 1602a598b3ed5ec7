//! `w[tap, input, output] = Σ x[position + tap, input] y[position, output]`
//!
//! A is the transposed im2col matrix of `x`, B is `y`, and the terms are the positions.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faltung_core::{DType, Result};

use crate::conv::plan::{Context, Step};
use crate::conv::problem::{Problem, reads_padding};
use crate::conv::rounding::Doubt;
use crate::gemm::microkernel::{A, B, C, multiply};
use crate::gemm::{Panels, Sink, SplitK, Workspace, pad_panel, panel_layout};
use crate::runtime::memory::Scratch;
use crate::runtime::{Cpu, Work, pieces, share};
use crate::simd::{Number, vectorize_streaming, with_float};
use crate::view::blocks::{self, Block, Blocks};
use crate::view::walk::{self, Dim, fill_offsets};
use crate::view::{Address, Filter, Region, staged_pixels};

/// The most positions in a block, and in one product, whose panel of `y` then stays in L1.
const MAX_POSITIONS: usize = 512;
const DEPTH: usize = 128;
/// Below these sizes of a product, copying the other operand costs more than it saves.
const FEW_ROWS: usize = 32;
const FEW_COLUMNS: usize = 32;

/// A tile of split-K is a chunk of one group's inputs and a slice of its panels. Its sums are laid
/// out like packed weights, as `[panel][tap][input][output]`.
pub(in crate::conv) struct WeightGrad {
    problem: Problem,
    split_k: SplitK,
    panels: Panels,
    blocks: Blocks,
    chunks: usize,
    slices: usize,
}

impl WeightGrad {
    pub fn new(cpu: Cpu, dtype: DType, work: Work, problem: Problem) -> WeightGrad {
        let Problem { groups, inputs, outputs, axes, .. } = problem;
        let (panels, nr) = (Panels::new(cpu.isa, dtype, outputs), Panels::nr(cpu.isa, dtype));
        // A tile's sums stay in L2. It is about square, since each reads its part of both images.
        let (room, taps) = (cpu.cache / 4 / dtype.size(), problem.taps());
        let side = (room / (taps * inputs)).max(room.isqrt());
        let most_columns = side.min(room / taps / inputs.min(16));
        let width = panels.padded(outputs);
        let columns = |slices: usize| (panels.count.div_ceil(slices) * nr).min(width);
        let slices = panels.count.div_ceil((most_columns / nr).max(1));
        let chunks = inputs.div_ceil((room / (taps * columns(slices))).max(16));
        let split = work.blocked([1, groups * slices, chunks]).split(cpu);
        let ([parts, _, chunks], slices) = (split.counts, split.counts[1].div_ceil(groups));

        // Each panel passes over the block of `y`, which has to stay in L2 beside the next.
        let most = (room / (inputs.div_ceil(chunks) + columns(slices))).clamp(DEPTH, MAX_POSITIONS);
        let pitch = cpu.pitch(dtype, inputs.div_ceil(chunks));
        let fits = |size| {
            staged_pixels(&axes, size).saturating_mul(pitch) <= room && blocks::volume(size) <= most
        };
        let extent = problem.extent().map(|size| size.max(1));
        let blocks = Blocks::new(extent, &axes, &fits).for_parts(parts, &axes);
        let tiles = groups * chunks * slices;
        let split_k = SplitK { cpu: split.cpu, dtype, tiles, blocks: blocks.count(), parts };
        WeightGrad { problem, split_k, panels, blocks, chunks, slices }
    }

    /// The group, the inputs and the panels of a tile.
    fn tile(&self, tile: usize) -> (usize, Range<usize>, Range<usize>) {
        let inputs = share(self.problem.inputs, self.chunks, tile / self.slices % self.chunks);
        let panels = share(self.panels.count, self.slices, tile % self.slices);
        (tile / self.slices / self.chunks, inputs, panels)
    }

    fn len(&self, tile: usize) -> usize {
        let (_, inputs, panels) = self.tile(tile);
        self.problem.taps() * inputs.len() * self.panels.padded(self.panels.span(&panels).len())
    }

    /// Some channels of `y` as a panel of B, with a row for each position of the block, and its
    /// pitch. It will meet `rows` rows of A.
    ///
    /// # Safety
    /// `y` is readable.
    unsafe fn panel(
        &self,
        block: &Block,
        channels: Range<usize>,
        rows: usize,
        scratch: &mut Scratch,
    ) -> Result<(Address, usize)> {
        let (cpu, size, columns) = (self.split_k.cpu, blocks::size(block), channels.len());
        let (y_axes, width) = (&self.problem.y_axes(), self.panels.padded(columns));
        let region = Region::new(self.problem.y, y_axes, block, channels);
        if let Some(window) = region.in_place()
            && window.channel_stride == 1
            && width == columns
            && let [Dim { strides: [pitch @ (0..)], .. }] =
                walk::simplified(&size, &window.position_strides)[..]
            && (pitch as usize == width || rows <= FEW_ROWS)
        {
            return Ok((window.start, pitch as usize));
        }
        // SAFETY: the caller's promise, and the staged block has a padded row for each position.
        unsafe {
            let start = region.stage(cpu, Some(width), scratch)?.start;
            Ok((start, pad_panel(cpu.isa, start, blocks::volume(size), columns)))
        }
    }

    /// # Safety
    /// `x` and `y` are readable, and `sums` has room for the tile.
    unsafe fn sum(
        &self,
        workspace: &mut Workspace,
        tile: usize,
        blocks: Range<usize>,
        sums: Address,
    ) -> Result<()> {
        let (problem @ Problem { axes, .. }, cpu) = (&self.problem, self.split_k.cpu);
        let (group, inputs, panels) = self.tile(tile);
        let (span, rows) = (self.panels.span(&panels), problem.taps() * inputs.len());
        let (x, y_axes) = (problem.x.at_channel(group * problem.inputs), &problem.y_axes());
        let first = group * problem.outputs;
        let outputs = |own: &Range<usize>| first + own.start..first + own.end;
        let Workspace { a_rows, a_depth, c_rows, b: scratch, .. } = workspace;
        for index in blocks.clone() {
            let block = &self.blocks.get(index);
            let region = Region::new(x, axes, block, inputs.clone());
            // What the next block reads is prefetched, a part with each product.
            let y_region = Region::new(problem.y, y_axes, block, outputs(&span));
            // SAFETY: the caller's promise.
            let mut ahead = unsafe { [region.following(), y_region.following()] };
            // SAFETY: the tables cover the window, and each panel has `rows` rows of sums.
            unsafe {
                // The micro-kernel walks down the pixels, so they must spread over the cache sets.
                let window = match inputs.len() > 16 && span.len() >= FEW_COLUMNS {
                    true => region.stage(cpu, None, &mut workspace.a)?,
                    false => region.open(cpu.isa, &mut workspace.a)?,
                };
                window.patch_offsets(axes, inputs.len(), a_rows);
                window.position_offsets(block, a_depth);
                for columns in panels.clone().map(|panel| self.panels.columns(panel)) {
                    let (panel, pitch) = self.panel(block, outputs(&columns), rows, scratch)?;
                    let sink = Sink::plain(sums.add((columns.start - span.start) * rows));
                    let width = self.panels.padded(columns.len());
                    fill_offsets(c_rows, &[rows], &[width as isize]);
                    for depth in pieces(0..a_depth.len(), DEPTH) {
                        let next = &mut ahead[usize::from(ahead[0].1 == 0)];
                        let b = B::new(panel.add(depth.start * pitch), pitch).then_prefetching(
                            next,
                            rows,
                            depth.len(),
                        );
                        let sink = sink.for_terms(index == blocks.start && depth.start == 0, true);
                        let a = A { start: window.start, rows: a_rows, depth: &a_depth[depth] };
                        multiply(
                            cpu.isa,
                            DEPTH,
                            a,
                            b,
                            C { sink, rows: c_rows, columns: width, is_cold: false },
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// Unpacks a tile's sums into `w`, and tells whether one is NaN.
    ///
    /// # Safety
    /// `sums` holds them, and `w` is writable.
    unsafe fn finish(&self, tile: usize, sums: Address) -> bool {
        let (problem, isa) = (&self.problem, self.split_k.cpu.isa);
        let (group, inputs, panels) = self.tile(tile);
        let first = self.panels.span(&panels).start;
        // SAFETY: the caller's promise, and the tile's weights are its own.
        unsafe {
            for columns in panels.map(|panel| self.panels.columns(panel)) {
                let weights = problem.weights(group..group + 1, columns.clone(), inputs.clone());
                let panel = sums.add((columns.start - first) * problem.taps() * inputs.len());
                let width = self.panels.padded(columns.len());
                weights.copy_from(isa, panel_layout(panel, &weights, width));
            }
            reads_padding(&problem.axes)
                && with_float!(sums.dtype, |T| {
                    let sums = sums.cast::<T>().slice(self.len(tile));
                    vectorize_streaming!(isa, T, |_| {
                        sums.iter().fold(false, |any, &sum| any | Number::is_nan(sum))
                    })
                })
        }
    }
}

impl Step for WeightGrad {
    unsafe fn run(&self, _: Context) -> Result<Doubt> {
        let has_nan = AtomicBool::new(false);
        // SAFETY: the caller's promise, and split-K gives each tile its room.
        unsafe {
            if self.problem.positions() == 0 {
                let start = Address::zero(self.split_k.dtype);
                let zeros = Filter { start, group: 0, output: 0, input: 0, taps: [0; _] };
                self.problem.all_weights().copy_from(self.split_k.cpu.isa, zeros);
                return Ok(Doubt::None);
            }
            self.split_k.run(
                &|tile| self.len(tile),
                &|workspace, tile, blocks, sums| self.sum(workspace, tile, blocks, sums),
                &|_, tile, sums| {
                    has_nan.fetch_or(self.finish(tile, sums), Relaxed);
                    Ok(())
                },
            )?;
        }
        Ok(Doubt::Padding.only_if(has_nan.into_inner()))
    }
}
