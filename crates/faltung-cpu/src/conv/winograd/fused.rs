//! The usual schedule of a forward pass: a task takes a block of tiles through all three stages, so
//! that they stay in its cache. Each block reads all the weights.

use faltung_core::{DType::F32, Result};

use super::stages::{Products, Stages};
use super::{Schemes, Tiling, across};
use crate::conv::plan::{Context, Step};
use crate::conv::problem::Problem;
use crate::conv::rounding::Doubt;
use crate::gemm::{Epilogue, Packed, Panels, Workspace, run_tasks};
use crate::runtime::{Cpu, Work, share};
use crate::view::blocks::{self, Blocks};

/// Up to so many tiles make a single block.
pub(super) const FEW_TILES: usize = 64;
/// With this many tiles in a block, each GEMM lasts long enough to prefetch the next weights.
const MIN_BLOCK: usize = 48;
/// What a block's transformed input may take, which limits it under very long kernels.
const MAX_BLOCK_BYTES: usize = 8 << 20;

pub(in crate::conv) struct Fused {
    stages: Stages,
    blocks: Blocks,
    /// The panels of all bundles are cut into this many slices.
    slices: usize,
}

impl Fused {
    pub fn new(cpu: Cpu, work: Work, problem: Problem, schemes: Schemes, is_cached: bool) -> Self {
        let mut tiling = Tiling::new(cpu, problem, schemes);
        let depth = tiling.segments * tiling.padded(tiling.bundle * problem.inputs);
        let tile_bytes = 4 * tiling.points * (depth + Panels::nr(cpu.isa, F32));
        let most = match blocks::volume(tiling.extent()) {
            ..=FEW_TILES => usize::MAX,
            _ => (cpu.cache / 2 / tile_bytes).clamp(MIN_BLOCK, 2 * MIN_BLOCK),
        };
        let most = most.min(MAX_BLOCK_BYTES / tile_bytes).max(1);
        let mut split = work.split(cpu.with_threads(1));
        let blocks = tiling.blocks(most, &mut |blocks, axes| {
            split = work.blocked([blocks.count(), 1, 1]).split(cpu);
            blocks.refined(split.counts[0], axes)
        });
        tiling.cpu = split.cpu;
        let panels = Panels::new(cpu.isa, F32, problem.outputs);
        let stages = Stages::new(tiling, panels, is_cached || blocks.count() > 1);
        Fused { stages, blocks, slices: split.counts[1] }
    }

    /// # Safety
    /// As for [`Step::run`], and no other thread runs this task.
    unsafe fn compute(
        &self,
        workspace: &mut Workspace,
        task: usize,
        shared_weights: Option<&Packed>,
        epilogue: Epilogue,
    ) -> Result<()> {
        let stages @ Stages { tiling, panels, input, .. } = &self.stages;
        let Problem { inputs, outputs, .. } = tiling.problem;
        let Some(block) = &self.blocks.get_within(task / self.slices, tiling.extent()) else {
            return Ok(());
        };
        let tiles = blocks::volume(blocks::size(block));
        let slice = share(tiling.bundles() * panels.count, self.slices, task % self.slices);
        for (bundle, own_panels) in panels.by_matrix(slice) {
            let groups = &tiling.groups(bundle);
            let channels = across(groups, inputs, &(0..inputs));
            let x = tiling.reserve_input(&mut workspace.a, tiles, channels.len())?;
            // SAFETY: the caller's promise, and each stack is written before it is read.
            unsafe {
                let mut following = tiling.following(block, channels.clone());
                tiling.transform_block(input, block, channels, x, &mut workspace.staged)?;

                for panel in own_panels {
                    let channels = across(groups, outputs, &panels.columns(panel));
                    let pitch = match groups.len() {
                        1 => tiling.padded(channels.len()),
                        _ => tiling.cpu.pitch(F32, channels.len()),
                    };
                    let y = tiling.reserve(&mut workspace.c, tiles, pitch)?;
                    let groups = groups.clone();
                    let (chunks, points) = (0..stages.chunks.len(), 0..tiling.points);
                    let products =
                        Products { x, y, shared_weights, tiles, groups, panel, chunks, points };
                    stages.multiply(workspace, products, &mut following)?;
                    stages.write(y, block, channels, epilogue, &mut workspace.staged)?;
                }
            }
        }
        Ok(())
    }
}

impl Step for Fused {
    unsafe fn run(&self, Context { epilogue, cache }: Context) -> Result<Doubt> {
        // SAFETY: the caller's promise; no other task has these panels of this block.
        unsafe {
            let (weights, tasks) = (self.stages.weights(cache)?, self.blocks.count() * self.slices);
            run_tasks(self.stages.tiling.cpu, tasks, &|workspace, task| {
                self.compute(workspace, task, weights.as_deref(), epilogue)
            })?;
        }
        Ok(self.stages.tiling.doubt())
    }
}
