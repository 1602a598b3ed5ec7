//! The schedule of a forward pass with too few tiles for its threads: each stage runs on all tiles
//! before the next begins. The GEMMs can then be shared out by points, so that each weight is read once.
//! Weights that are used only once are instead shared out by chunks, which is split-K.

use std::ops::Range;

use faltung_core::{DType::F32, Result};

use super::stages::{Products, Stages};
use super::{FEW_TILES, Scheme, Tiling, chunks};
use crate::conv::plan::{Context, Step};
use crate::conv::problem::Problem;
use crate::conv::rounding::Doubt;
use crate::gemm::{Panels, Workspace, add_into, run_tasks};
use crate::runtime::memory::Scratch;
use crate::runtime::{Cpu, Work, share};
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
    pub fn new(
        cpu: Cpu,
        work: Work,
        problem: Problem,
        schemes: [Scheme; 2],
        is_cached: bool,
    ) -> Nonfused {
        let split = work.split(cpu);
        let (tiling, [rows, panels, parts]) =
            (Tiling::new(split.cpu, problem, schemes), split.counts);
        let panels = Panels::new(cpu.isa, F32, problem.outputs).narrowed(panels);
        let wanted = split.cpu.threads.div_ceil(panels.count.min(problem.inputs.div_ceil(64)));
        let (grid, mut end) =
            (tiling.blocks(FEW_TILES, &mut |own, axes| own.refined(wanted, axes)), 0);
        let blocks = (0..grid.count()).filter_map(|index| grid.get_within(index, tiling.extent()));
        let blocks = blocks.map(|block| {
            let start = end;
            end += blocks::volume(blocks::size(&block));
            (block, start..end)
        });
        let blocks = blocks.collect();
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
        let (tiles, [a, c]) = (blocks::volume(tiling.extent()), &mut <[Scratch; 2]>::default());
        let x = tiling.reserve(a, tiles, tiling.input_pitch(problem.inputs))?;
        let width = |panel: usize| tiling.padded(panels.columns(panel).len());
        let pitch = tiling.stack_len(tiles, width(0));
        let all_sums = c.reserve(panels.count * parts * pitch)?;
        let sums = |panel: usize, part: usize, row: usize| {
            let start = all_sums.add((panel * parts + part) * pitch);
            tiling.stack(start, tiles, width(panel)).moved(row * width(panel))
        };
        // SAFETY: the caller's promise. Each task of a stage writes its own part of a stack or of the
        // result, and reads what the stage before has written.
        unsafe {
            let (weights, pieces) = (stages.weights(cache)?, chunks(problem.inputs, 64));
            run_tasks(*cpu, blocks.len() * pieces.len(), &|Workspace { staged, .. }, task| {
                let ((block, rows), piece) =
                    (&blocks[task / pieces.len()], &pieces[task % pieces.len()]);
                let to = x.moved(rows.start * x.row + piece.start);
                tiling.transform_block(
                    input,
                    block,
                    piece.clone(),
                    to,
                    tiling.padded(problem.inputs),
                    staged,
                )
            })?;
            run_tasks(
                *cpu,
                row_pieces * point_pieces * parts * panels.count,
                &|workspace, task| {
                    let (index, panel) = (task / panels.count, task % panels.count);
                    let (rows, part) =
                        (share(tiles, *row_pieces, index / parts / point_pieces), index % parts);
                    let products = Products {
                        x: x.moved(rows.start * x.row),
                        y: sums(panel, part, rows.start),
                        shared_weights: weights.as_deref(),
                        tiles: rows.len(),
                        groups: 0..1,
                        panel,
                        chunks: share(stages.chunks.len(), *parts, part),
                        points: share(tiling.points, *point_pieces, index / parts % point_pieces),
                    };
                    stages.multiply(workspace, products)
                },
            )?;
            run_tasks(*cpu, blocks.len() * panels.count, &|Workspace { staged, .. }, task| {
                let ((block, rows), panel) = (&blocks[task / panels.count], task % panels.count);
                let (totals, columns) = (sums(panel, 0, rows.start), panels.columns(panel));
                for terms in (1..*parts).map(|part| sums(panel, part, rows.start)) {
                    for point in 0..tiling.points {
                        add_into(
                            cpu.isa,
                            totals.at(point, 0),
                            terms.at(point, 0),
                            rows.len() * totals.row,
                        );
                    }
                }
                stages.write(totals, block, columns, epilogue, staged)
            })?;
        }
        Ok(tiling.doubt())
    }
}
