//! `w[input, tap] = Σ x[input, position + tap] y[position]`, lane by lane.

use std::ops::Range;

use faltung_core::{Axis, DType, Result};

use super::LaneLayout;
use super::microkernel::Operands;
use super::sweep::Sweeper;
use crate::conv::plan::{Context, Step};
use crate::conv::problem::Problem;
use crate::conv::rounding::Doubt;
use crate::gemm::{Sink, SplitK, Workspace, add_into};
use crate::runtime::{Cpu, Work, share};
use crate::view::blocks::Blocks;
use crate::view::{Address, Region};

/// A tile of split-K is a slice of the vectors. Its sums are laid out like their packed weights.
pub(in crate::conv) struct WeightGrad {
    problem: Problem,
    layout: LaneLayout,
    split_k: SplitK,
    blocks: Blocks,
}

impl WeightGrad {
    pub fn new(cpu: Cpu, dtype: DType, work: Work, problem: Problem) -> WeightGrad {
        let layout =
            LaneLayout::new(cpu.isa.lanes(dtype), &problem).expect("a group fits a vector");
        let split = work.blocked([1, layout.slices(&problem), 1]).split(cpu);
        let [parts, tiles, _] = split.counts;
        let blocks =
            layout.blocks(cpu, dtype, problem.extent(), &problem).for_parts(parts, &problem.axes);
        WeightGrad {
            problem,
            layout,
            split_k: SplitK { cpu: split.cpu, dtype, tiles, blocks: blocks.count(), parts },
            blocks,
        }
    }

    fn vectors(&self, tile: usize) -> Range<usize> {
        share(self.layout.vectors, self.split_k.tiles, tile)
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
        let WeightGrad { ref problem, layout, split_k: SplitK { cpu, dtype, .. }, .. } = *self;
        let (vectors, w_pitch) = (&self.vectors(tile), layout.packed_len(problem));
        let (len, y_axes) = (vectors.len() * w_pitch, &problem.extent().map(Axis::pointwise));
        let (mut sweeper, terms) = (
            Sweeper::new(cpu, dtype, problem, layout),
            Address::reserve(&mut workspace.c, dtype, len)?,
        );
        for index in blocks.clone() {
            // Each block starts its own sums, which keeps the rounding of long ones small.
            let (block, w) =
                (&self.blocks.get(index), if index == blocks.start { sums } else { terms });
            let region = Region::new(
                problem.y,
                y_axes,
                block,
                layout.channels(problem, vectors, problem.outputs),
            );
            // SAFETY: the caller's promise, and the scratch has room for the tile.
            unsafe {
                let y = region.open_channels_last(cpu, &mut workspace.b)?;
                w.clear(len);
                sweeper.sweep(
                    problem,
                    block,
                    vectors,
                    Operands {
                        is_gradient: true,
                        y: Sink::plain(y.start),
                        y_strides: y.position_strides,
                        w,
                        w_pitch,
                    },
                )?;
                if index > blocks.start {
                    add_into(cpu.isa, sums, terms, len);
                }
            }
        }
        Ok(())
    }
}

impl Step for WeightGrad {
    unsafe fn run(&self, _: Context) -> Result<Doubt> {
        let (problem, layout, pitch) =
            (&self.problem, self.layout, self.layout.packed_len(&self.problem));
        // SAFETY: the caller's promise; split-K gives each tile its room, and its weights are its own.
        unsafe {
            self.split_k.run(
                &|tile| self.vectors(tile).len() * pitch,
                &|workspace, tile, blocks, sums| self.sum(workspace, tile, blocks, sums),
                &|_, tile, sums| {
                    for (index, vector) in self.vectors(tile).enumerate() {
                        layout.weights(problem, vector).copy_from(
                            self.split_k.cpu.isa,
                            layout.packed(problem, sums.add(index * pitch)),
                        );
                    }
                    Ok(())
                },
            )?;
        }
        Ok(Doubt::None)
    }
}
