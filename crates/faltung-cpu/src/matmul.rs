//! Batched matrix products on the register tile.

use std::ops::Range;

use faltung_core::{Array, Buffer, Layout, PerDim, Result};

use crate::Cpu;
use crate::address::Address;
use crate::copy::{self, Matrix, copy_matrix};
use crate::finish::Finish;
use crate::memory::{Output, Scratch};
use crate::number::with_float;
use crate::simd::Float;
use crate::threads::{pieces, share};
use crate::tile::{self, Addend, Left, Panels, Right, Sums};
use crate::walk::{self, Dim, fill_offsets};

/// The multiplications that make a thread worth waking.
const GRAIN: usize = 1 << 17;
/// The terms that a tile sums at once.
const DEPTH: usize = 256;

pub(crate) fn matmul(cpu: Cpu, a: &Array, b: &Array, layout: &Layout) -> Result<Buffer> {
    let (batch, &[rows, columns]) = layout.shape().split_last_chunk().expect("matrices");
    let depth = *a.shape().last().expect("matrices");
    assert!(a.shape().split_last_chunk() == Some((batch, &[rows, depth])));
    assert!(b.shape().split_last_chunk() == Some((batch, &[depth, columns])));
    if depth == 0 || layout.numel() == 0 {
        // SAFETY: zeros are written everywhere.
        return Ok(unsafe { copy::zeroed(cpu, a.dtype, layout)?.finish() });
    }

    let output = Output::new(a.dtype, layout)?;
    let operands =
        [(Address::of(a), &a.layout), (Address::of(b), &b.layout), (output.address(), layout)];
    let dim = |dim: usize| Dim {
        size: batch[dim],
        strides: operands.map(|(_, layout)| layout.strides()[dim]),
    };
    let matrices = operands.map(|(start, layout)| {
        Matrix::new(start, layout.strides()[batch.len()], layout.strides()[batch.len() + 1])
    });
    let product = Product {
        batch: walk::coalesce((0..batch.len()).map(dim)),
        matrices,
        rows,
        depth,
        columns,
    };
    // SAFETY: the matrices are those of the arrays, and the product fills the new output.
    unsafe {
        with_float!(a.dtype, |T| product.cheaper_way::<T>(cpu).run::<T>(cpu)?);
        Ok(output.finish())
    }
}

/// `c = a b` for each element of a batch.
struct Product {
    batch: PerDim<Dim<3>>,
    /// `[a, b, c]`
    matrices: [Matrix; 3],
    rows: usize,
    depth: usize,
    columns: usize,
}

impl Product {
    /// This product or `cᵀ = bᵀ aᵀ`. The left operand is read in place, whereas the right one is
    /// packed and must fill the lanes.
    fn cheaper_way<T>(self, cpu: Cpu) -> Product {
        let [a, b, c] = self.matrices;
        let lanes = cpu.isa.lanes::<T>();
        let cycles = |rows: usize, columns: usize, right_step: isize, result_step: isize| {
            let moving = |step: isize| if step == 1 { 1.0 } else { 4.0 } / lanes as f64;
            let (depth, size) = (self.depth as f64, (rows * columns) as f64);
            let multiplying = rows as f64 * depth * columns.div_ceil(lanes) as f64 / 2.0;
            multiplying + depth * columns as f64 * moving(right_step) + size * moving(result_step)
        };
        if cycles(self.rows, self.columns, b.column, c.column)
            <= cycles(self.columns, self.rows, a.row, c.row)
        {
            return self;
        }
        let swapped = |&Dim { size, strides: [a, b, c] }: &Dim<3>| Dim { size, strides: [b, a, c] };
        Product {
            batch: self.batch.iter().map(swapped).collect(),
            matrices: [b, a, c].map(Matrix::transposed),
            rows: self.columns,
            depth: self.depth,
            columns: self.rows,
        }
    }

    /// # Safety
    /// The operands are readable, and the results are writable and distinct.
    unsafe fn run<T: Float>(&self, cpu: Cpu) -> Result<()> {
        let (batch, panels) = (walk::count(&self.batch), Panels::new::<T>(cpu.isa, self.columns));
        let work = (batch * self.rows).saturating_mul(self.depth * panels.padded(self.columns));
        let cpu = cpu.for_work(work, GRAIN);
        // A block of the left operand stays in L2 while the panels pass by.
        let tallest = (cpu.cache / 2 / size_of::<T>() / self.depth.min(DEPTH)).clamp(8, 1024);
        let widest = if self.result_in_place::<T>() { 32 } else { 4 };
        let (mut down, mut across) = (self.rows.div_ceil(tallest), panels.count.div_ceil(widest));
        while !cpu.is_balanced(batch * down * across) {
            let (height, width) = (self.rows / down, self.columns / across);
            match (height >= 12, across < panels.count) {
                (true, true) if width >= height => across += 1,
                (true, _) => down += 1,
                (false, true) => across += 1,
                (false, false) => break,
            }
        }
        cpu.run(batch * down * across, |tasks| {
            let mut worker = Worker::<T>::new()?;
            for task in tasks {
                let (rows, own) = (
                    share(self.rows, down, task / across % down),
                    share(panels.count, across, task % across),
                );
                let offsets = walk::locate(&self.batch, task / across / down);
                let [a, b, c] = [0, 1, 2].map(|i| Matrix {
                    start: self.matrices[i].start.offset(offsets[i]),
                    ..self.matrices[i]
                });
                let block = Block {
                    a: a.from(rows.start, 0),
                    b,
                    c: c.from(rows.start, 0),
                    rows: rows.len(),
                    panels: own,
                };
                // SAFETY: the caller's promise; the tasks' blocks of the result are disjoint.
                unsafe { worker.multiply(cpu, self, &panels, block)? };
            }
            Ok(())
        })
    }

    fn result_in_place<T: Float>(&self) -> bool {
        let c = self.matrices[2];
        c.start.holds::<T>() && (c.column == 1 || self.columns == 1)
    }
}

/// Some rows of one product, for some panels of its columns.
struct Block {
    a: Matrix,
    b: Matrix,
    c: Matrix,
    rows: usize,
    panels: Range<usize>,
}

struct Worker<T> {
    left: Scratch<T>,
    right: Scratch<T>,
    sums: Scratch<T>,
    tables: [Vec<isize>; 3],
}

impl<T: Float> Worker<T> {
    fn new() -> Result<Self> {
        let (left, right, sums) = (Scratch::new(0)?, Scratch::new(0)?, Scratch::new(0)?);
        Ok(Worker { left, right, sums, tables: Default::default() })
    }

    unsafe fn multiply(
        &mut self,
        cpu: Cpu,
        product: &Product,
        panels: &Panels,
        block: Block,
    ) -> Result<()> {
        let (Block { a, b, c, rows, .. }, isa) = (&block, cpu.isa);
        let (rows, span) = (*rows, panels.span(&block.panels));
        let [left_rows, left_depth, sum_rows] = &mut self.tables;
        let (c, in_place) = (c.from(0, span.start), product.result_in_place::<T>());
        let sums = match in_place {
            true => c,
            false => Matrix::with_pitch(self.sums.reserve(rows * span.len())?, span.len()),
        };
        fill_offsets(sum_rows, [(rows, sums.row)]);
        // SAFETY: all stays within the block, and within scratch that is reserved for it.
        unsafe {
            for depth in pieces(0..product.depth, DEPTH) {
                let mut a = a.from(0, depth.start);
                if !a.start.holds::<T>() || (a.column != 1 && block.panels.len() > 1) {
                    let pitch = cpu.pitch::<T>(depth.len());
                    let packed = Matrix::with_pitch(self.left.reserve(rows * pitch)?, pitch);
                    copy_matrix(isa, packed, a, rows, depth.len());
                    a = packed;
                }
                fill_offsets(left_rows, [(rows, a.row)]);
                fill_offsets(left_depth, [(depth.len(), a.column)]);
                let left = Left { start: a.start.cast(), rows: left_rows, depth: left_depth };
                for columns in block.panels.clone().map(|panel| panels.columns(panel)) {
                    let (b, width) =
                        (b.from(depth.start, columns.start), panels.padded(columns.len()));
                    let usable = b.start.holds::<T>()
                        && b.column == 1
                        && b.row >= 0
                        && width == columns.len();
                    let right = match usable && (rows <= 16 || b.row == width as isize) {
                        true => Right::new(b.start.cast(), b.row as usize),
                        false => tile::pack_panel(
                            isa,
                            self.right.reserve(depth.len() * width)?,
                            b,
                            depth.len(),
                            columns.len(),
                        ),
                    };
                    let start = sums.from(0, columns.start - span.start).start.cast::<T>();
                    let addend = Addend::of_term(depth.start == 0, None);
                    tile::multiply(
                        isa,
                        left,
                        right,
                        Sums {
                            start,
                            rows: sum_rows,
                            columns: columns.len(),
                            addend,
                            finish: Finish::NOTHING,
                        },
                    );
                }
            }
            if !in_place {
                copy_matrix(isa, c, sums, rows, span.len());
            }
        }
        Ok(())
    }
}
