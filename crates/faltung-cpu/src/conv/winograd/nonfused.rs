//! The schedule of a forward pass with too few tiles for its threads: each stage runs on all tiles
//! before the next begins. The GEMMs can then be shared out by points, so that each weight is read
//! once. Weights that are used only once are instead shared out by chunks, which is split-K.

use std::ops::Range;

use faltung_core::{DType::F32, Result};

use super::stages::{Products, Stages};
use super::{FEW_TILES, Schemes, Tiling, cut_channels};
use crate::conv::plan::{Context, Step};
use crate::conv::problem::Problem;
use crate::conv::rounding::Doubt;
use crate::gemm::{Panels, Workspace, add_into, run_tasks};
use crate::runtime::memory::Scratch;
use crate::runtime::{Cpu, Work, share};
use crate::view::Address;
use crate::view::blocks::{self, Block};

/// The problem has one group.
pub(in crate::conv) struct Nonfused {
    stages: Stages,
    /// The blocks that the transforms work on, each with the rows of its tiles in the stacks.
    blocks: Vec<(Block, Range<usize>)>,
    /// The pieces into which the GEMMs cut the rows, the points and the chunks.
    counts: [usize; 3],
}

impl Nonfused {
    pub fn new(cpu: Cpu, work: Work, problem: Problem, schemes: Schemes, is_cached: bool) -> Self {
        let split = work.split(cpu);
        let [rows, panels, parts] = split.counts;
        let tiling = Tiling::new(split.cpu, problem, schemes);
        let panels = Panels::new(cpu.isa, F32, problem.outputs).narrowed(panels);
        let wanted = split.cpu.threads.div_ceil(panels.count.min(problem.inputs.div_ceil(64)));
        let grid = tiling.blocks(FEW_TILES, &mut |own, axes| own.refined(wanted, axes));
        let (mut blocks, mut end) = (Vec::new(), 0);
        for block in (0..grid.count()).filter_map(|index| grid.get_within(index, tiling.extent())) {
            let start = end;
            end += blocks::volume(blocks::size(&block));
            blocks.push((block, start..end));
        }
        let stages = Stages::new(tiling, panels, is_cached || end > FEW_TILES);
        let counts = match stages.shares_weights {
            true => [rows, parts, 1],
            false => [1, 1, parts.min(stages.chunks.len())],
        };
        Nonfused { stages, blocks, counts }
    }
}

impl Step for Nonfused {
    unsafe fn run(&self, Context { epilogue, cache }: Context) -> Result<Doubt> {
        let Nonfused { stages, blocks, counts: [row_pieces, point_pieces, parts] } = self;
        let Stages { tiling: tiling @ Tiling { cpu, problem, .. }, panels, input, .. } = stages;
        let tiles = blocks::volume(tiling.extent());
        let [a, c] = &mut <[Scratch; 2]>::default();
        let x = tiling.reserve_input(a, tiles, problem.inputs)?;
        let width = |panel: usize| tiling.padded(panels.columns(panel).len());
        let pitch = tiling.stack_len(tiles, width(0));
        let all_sums = c.reserve(panels.count * parts * pitch)?;
        let sums = |panel: usize, part: usize, row: usize| {
            let start = all_sums.add((panel * parts + part) * pitch);
            tiling.stack(start, tiles, width(panel)).skip(row, 0)
        };
        // SAFETY: the caller's promise. Each task of a stage writes its own part of a stack or of
        // the result, and reads what the stage before has written.
        unsafe {
            let weights = stages.weights(cache)?;
            let pieces = cut_channels(problem.inputs, 64);
            run_tasks(*cpu, blocks.len() * pieces.len(), &|Workspace { staged, .. }, task| {
                let (block, rows) = &blocks[task / pieces.len()];
                let piece = pieces[task % pieces.len()].clone();
                let to = x.skip(rows.start, piece.start);
                tiling.transform_block(input, block, piece, to, staged)
            })?;
            let tasks = row_pieces * point_pieces * parts * panels.count;
            run_tasks(*cpu, tasks, &|workspace, task| {
                let (index, panel) = (task / panels.count, task % panels.count);
                let (index, part) = (index / parts, index % parts);
                let rows = share(tiles, *row_pieces, index / point_pieces);
                let products = Products {
                    x: x.skip(rows.start, 0),
                    y: sums(panel, part, rows.start),
                    shared_weights: weights.as_deref(),
                    tiles: rows.len(),
                    groups: 0..1,
                    panel,
                    chunks: share(stages.chunks.len(), *parts, part),
                    points: share(tiling.points, *point_pieces, index % point_pieces),
                };
                stages.multiply(workspace, products, &mut (Address::zero(F32), 0))
            })?;
            run_tasks(*cpu, blocks.len() * panels.count, &|Workspace { staged, .. }, task| {
                let ((block, rows), panel) = (&blocks[task / panels.count], task % panels.count);
                let totals = sums(panel, 0, rows.start);
                let len = rows.len() * totals.row;
                for part in 1..*parts {
                    let terms = sums(panel, part, rows.start);
                    for point in 0..tiling.points {
                        add_into(cpu.isa, totals.at(point, 0), terms.at(point, 0), len);
                    }
                }
                stages.write(totals, block, panels.columns(panel), epilogue, staged)
            })?;
        }
        Ok(tiling.doubt())
    }
}
