//! `w[point, segment, input, output] = Σ x[point, tile, segment, input] y[point, tile, output]`

use std::ops::Range;

use faltung_core::{DType::F32, Result};

use super::transform::{Matrix, Transform};
use super::{STAGED, Schemes, Source, Stack, Tiling, across, cut_channels};
use crate::conv::plan::{Context, Step};
use crate::conv::problem::Problem;
use crate::conv::rounding::Doubt;
use crate::gemm::microkernel::{A, B, C, multiply};
use crate::gemm::{Panels, Sink, SplitK, Workspace};
use crate::runtime::{Cpu, Work, share};
use crate::view::Address;
use crate::view::blocks::{self, Block, Blocks};
use crate::view::copy::copy_strided;
use crate::view::walk::fill_offsets;

/// The tiles that one product sums, whose panel of `y` then stays in L1.
const DEPTH: usize = 64;

/// A tile of split-K is called a *unit* here, since Winograd has tiles of its own. It is a chunk of
/// the inputs and a slice of the panels of one bundle. Its sums are a stack for each panel of each
/// group.
pub(in crate::conv) struct WeightGrad {
    tiling: Tiling,
    split_k: SplitK,
    blocks: Blocks,
    panels: Panels,
    chunks: Vec<Range<usize>>,
    slices: usize,
    /// `x` and `y` with their transforms, and the transform from the points to the taps.
    input: Source,
    gradient: Source,
    output: Transform,
}

impl WeightGrad {
    pub fn new(cpu: Cpu, work: Work, problem: Problem, schemes: Schemes) -> WeightGrad {
        let tiling = Tiling::new(cpu, problem, schemes);
        let panels = Panels::new(cpu.isa, F32, problem.outputs);
        // Each unit transforms its own channels of both images, so it is about square.
        let side = (cpu.cache / 4 / tiling.points).isqrt();
        let mut chunks = cut_channels(problem.inputs, (side / tiling.segments).max(STAGED / 2));
        let columns = side * side / (tiling.segments * chunks[0].len()).max(side);
        let slices = panels.count.div_ceil((columns / Panels::nr(cpu.isa, F32)).max(1));
        let split = work.blocked([1, tiling.bundles() * slices, chunks.len()]).split(cpu);
        let (parts, slices) = (split.counts[0], split.counts[1].div_ceil(tiling.bundles()));
        if split.counts[2] > chunks.len() {
            let most = problem.inputs.div_ceil(split.counts[2]).next_multiple_of(16);
            chunks = cut_channels(problem.inputs, most);
        }
        let blocks = tiling.blocks(DEPTH, &mut |blocks, axes| blocks.for_parts(parts, axes));
        let tiles = tiling.bundles() * chunks.len() * slices;
        let split_k = SplitK { cpu: split.cpu, dtype: F32, tiles, blocks: blocks.count(), parts };
        let (input, gradient) = (tiling.input(), tiling.gradient());
        let output = tiling.transform(Matrix::A, |scheme| scheme.taps);
        WeightGrad { tiling, split_k, blocks, panels, chunks, slices, input, gradient, output }
    }

    /// The groups of a unit, and its inputs in each.
    fn unit(&self, unit: usize) -> (Range<usize>, &Range<usize>) {
        let index = unit / self.slices;
        (self.tiling.groups(index / self.chunks.len()), &self.chunks[index % self.chunks.len()])
    }

    /// The group, the outputs and the stack of each panel of a unit whose sums are at `sums`.
    fn stacks(&self, unit: usize, sums: Address) -> Vec<(usize, Range<usize>, Stack)> {
        let (groups, inputs) = self.unit(unit);
        let (mut stacks, mut start) = (Vec::new(), sums.cast());
        for panel in share(self.panels.count, self.slices, unit % self.slices) {
            let outputs = self.panels.columns(panel);
            for group in groups.clone() {
                let stack = self.tiling.weight_stack(start, inputs.len(), outputs.len());
                start = start.add(self.tiling.points * stack.point);
                stacks.push((group, outputs.clone(), stack));
            }
        }
        stacks
    }

    /// Transforms some channels of a block of `y`. With several groups, the last is read in whole
    /// vectors from wherever it starts, so rows then end in one more vector, of zeros.
    ///
    /// # Safety
    /// `y` is readable.
    unsafe fn gradient(
        &self,
        workspace: &mut Workspace,
        block: &Block,
        channels: Range<usize>,
        groups: usize,
    ) -> Result<Stack> {
        let (tiling, tiles) = (&self.tiling, blocks::volume(blocks::size(block)));
        let (width, lanes) = (tiling.padded(channels.len()), tiling.padded(1));
        let row = if groups > 1 { tiling.cpu.pitch(F32, width + lanes) } else { width };
        let y = tiling.reserve(&mut workspace.b, tiles, row)?;
        // SAFETY: the caller's promise, and the stack has these rows.
        unsafe {
            tiling.transform_block(&self.gradient, block, channels, y, &mut workspace.staged)?;
            if groups > 1 && !tiling.problem.outputs.is_multiple_of(lanes) {
                let (point, row) = (y.point as isize, y.row as isize);
                let dims = [(tiling.points, point, 0), (tiles, row, 0), (lanes, 1, 0)];
                copy_strided(tiling.cpu.isa, y.at(0, width), Address::zero(F32), &dims);
            }
        }
        Ok(y)
    }

    /// # Safety
    /// `x` and `y` are readable, and `sums` has room for the unit.
    unsafe fn sum(
        &self,
        workspace: &mut Workspace,
        unit: usize,
        blocks: Range<usize>,
        sums: Address,
    ) -> Result<()> {
        let tiling @ Tiling { cpu, problem, .. } = &self.tiling;
        let (groups, inputs) = self.unit(unit);
        let channels = across(&groups, problem.inputs, inputs);
        let stacks = self.stacks(unit, sums);
        let mut is_first = true;
        tiling.channel_offsets(&mut workspace.a_rows, inputs.len(), channels.len());
        // SAFETY: each stack is written before it is read, and the tables stay within the stacks.
        unsafe {
            for block in blocks.filter_map(|index| self.blocks.get_within(index, tiling.extent())) {
                let tiles = blocks::volume(blocks::size(&block));
                let Workspace { a: scratch, staged, a_depth, .. } = workspace;
                let x = tiling.reserve_input(scratch, tiles, channels.len())?;
                tiling.transform_block(&self.input, &block, channels.clone(), x, staged)?;
                fill_offsets(a_depth, &[tiles], &[x.row as isize]);
                for panel in stacks.chunks(groups.len()) {
                    let (_, outputs, first) = &panel[0];
                    let outputs = across(&groups, problem.outputs, outputs);
                    let y = self.gradient(workspace, &block, outputs, groups.len())?;
                    let Workspace { a_rows, a_depth, c_rows, .. } = workspace;
                    fill_offsets(c_rows, &[a_rows.len()], &[first.row as isize]);
                    for (member, (.., w)) in panel.iter().enumerate() {
                        for point in 0..tiling.points {
                            let start = x.at(point, member * problem.inputs);
                            let a = A { start, rows: a_rows, depth: a_depth };
                            let b = B::new(y.at(point, member * problem.outputs), y.row);
                            let b = b.prefetching((w.at(point + 1, 0), 4 * w.point));
                            let sink = Sink::plain(w.at(point, 0)).for_terms(is_first, true);
                            let c = C { is_cold: false, sink, rows: c_rows, columns: w.row };
                            multiply(cpu.isa, usize::MAX, a, b, c);
                        }
                    }
                }
                is_first = false;
            }
            for (.., w) in stacks {
                // Zeros each point's padding, or the whole stack if every block was empty.
                let written = if is_first { 0 } else { workspace.a_rows.len() * w.row };
                (0..tiling.points).for_each(|point| w.at(point, written).clear(w.point - written));
            }
        }
        Ok(())
    }
}

impl Step for WeightGrad {
    unsafe fn run(&self, _: Context) -> Result<Doubt> {
        let tiling = &self.tiling;
        let len = |unit| {
            let stacks = self.stacks(unit, Address::zero(F32));
            stacks.iter().map(|(.., stack)| tiling.points * stack.point).sum()
        };
        // SAFETY: the caller's promise; split-K gives each unit its room and its own weights.
        unsafe {
            let sum = |workspace: &mut _, unit, blocks, to| self.sum(workspace, unit, blocks, to);
            self.split_k.run(&len, &sum, &|Workspace { staged, .. }, unit, sums| {
                let (_, inputs) = self.unit(unit);
                for (group, outputs, stack) in self.stacks(unit, sums) {
                    let weights = tiling.problem.weights(group..group + 1, outputs, inputs.clone());
                    tiling.write_weights(&self.output, &weights, stack, staged)?;
                }
                Ok(())
            })?;
        }
        Ok(tiling.doubt())
    }
}
