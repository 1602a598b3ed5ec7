//! `w[input, tap] = Σ x[input, position + tap] y[position]`, lane by lane.

use std::ops::Range;

use faltung_core::{DType, Result};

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
        let lanes = cpu.isa.lanes(dtype);
        let layout = LaneLayout::new(lanes, &problem).expect("a group fits a vector");
        let split = work.blocked([1, layout.slices(&problem), 1]).split(cpu);
        let [parts, tiles, _] = split.counts;
        let blocks = layout.blocks(cpu, dtype, problem.extent(), &problem);
        let blocks = blocks.for_parts(parts, &problem.axes);
        let split_k = SplitK { cpu: split.cpu, dtype, tiles, blocks: blocks.count(), parts };
        WeightGrad { problem, layout, split_k, blocks }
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
        let (len, y_axes) = (vectors.len() * w_pitch, &problem.y_axes());
        let channels = layout.channels(vectors, problem.outputs);
        let mut sweeper = Sweeper::new(cpu, dtype, problem, layout);
        let terms = Address::reserve(&mut workspace.c, dtype, len)?;
        for index in blocks.clone() {
            let block = &self.blocks.get(index);
            let region = Region::new(problem.y, y_axes, block, channels.clone());
            // Each block starts its own sums, which keeps the rounding of long ones small.
            let w = if index == blocks.start { sums } else { terms };
            // SAFETY: the caller's promise, and the scratch has room for the tile.
            unsafe {
                let window = region.open_channels_last(cpu, &mut workspace.b)?;
                let (y, y_strides) = (Sink::plain(window.start), window.position_strides);
                let operands = Operands { is_gradient: true, y, y_strides, w, w_pitch };
                w.clear(len);
                sweeper.sweep(problem, block, vectors, operands)?;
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
        let WeightGrad { problem, layout, split_k, .. } = self;
        let pitch = layout.packed_len(problem);
        // SAFETY: the caller's promise; split-K gives each tile room, and tiles share no weights.
        unsafe {
            split_k.run(
                &|tile| self.vectors(tile).len() * pitch,
                &|workspace, tile, blocks, sums| self.sum(workspace, tile, blocks, sums),
                &|_, tile, sums| {
                    for (index, vector) in self.vectors(tile).enumerate() {
                        let from = layout.packed(problem, sums.add(index * pitch));
                        layout.weights(problem, vector).copy_from(split_k.cpu.isa, from);
                    }
                    Ok(())
                },
            )?;
        }
        Ok(Doubt::None)
    }
}
