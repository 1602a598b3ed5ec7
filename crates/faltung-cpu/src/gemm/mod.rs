//! Matrix products, `C = epilogue(A B)`, on which all dense convolutions are built too.
//!
//! A is read in place through tables of offsets, as in XNNPACK's indirect GEMM. B is packed into
//! panels of NR columns. The [`microkernel`] keeps MR rows of one panel of C in registers.

mod cache;
mod cost;
mod driver;
mod epilogue;
pub(crate) mod microkernel;
mod pack;
mod split_k;

use std::cell::Cell;

pub(crate) use cache::{Format, Key, Packed};
pub(crate) use cost::{Costs, GemmSize};
pub(crate) use driver::{Gemm, GemmPlan};
pub(crate) use epilogue::{Epilogue, Sink};
use faltung_core::Result;
pub(crate) use pack::{Panels, pack_panel, pad_panel, panel_layout};
pub(crate) use split_k::{SplitK, add_into};

use crate::runtime::Cpu;
use crate::runtime::memory::Scratch;

/// What a thread keeps from one task to the next.
#[derive(Default)]
pub(crate) struct Workspace {
    /// Copies of the operands that are not used in place, and a staging buffer for making them.
    pub a: Scratch,
    pub b: Scratch,
    pub c: Scratch,
    pub staged: Scratch,
    /// The tables of offsets: of A's rows and columns, and of C's rows.
    pub a_rows: Vec<isize>,
    pub a_depth: Vec<isize>,
    pub c_rows: Vec<isize>,
}

thread_local! {
    /// The tables' memory, which would take a tiny product longer to allocate than to compute.
    static TABLES: Cell<[Vec<isize>; 3]> = Cell::default();
}

/// Runs the tasks `0..count`, each with the workspace of its thread.
pub(crate) fn run_tasks(
    cpu: Cpu,
    count: usize,
    task: &(dyn Fn(&mut Workspace, usize) -> Result<()> + Sync),
) -> Result<()> {
    cpu.run(count, &|mut tasks| {
        let [a_rows, a_depth, c_rows] = TABLES.try_with(Cell::take).unwrap_or_default();
        let mut workspace = Workspace { a_rows, a_depth, c_rows, ..Workspace::default() };
        tasks.try_for_each(|index| task(&mut workspace, index))?;
        let tables = [workspace.a_rows, workspace.a_depth, workspace.c_rows];
        _ = TABLES.try_with(|kept| kept.set(tables));
        Ok(())
    })
}
