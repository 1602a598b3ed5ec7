//! The estimated cycles of matrix products.
//!
//! They assume two vector multiply-adds in each cycle. The other constants are the cycles that one
//! vector takes through a step. `docs/kernels.md` says how they are fitted.

use faltung_core::DType;

use super::Panels;
use crate::runtime::{Cut, Work};
use crate::simd::Isa;

/// The costs on an instruction set, given the elements of its vectors and of its panels' rows.
#[derive(Clone, Copy)]
pub(crate) struct Costs {
    pub lanes: usize,
    pub nr: usize,
}

/// The sizes of a batch of products with indirect A.
pub(crate) struct GemmSize {
    pub matrices: usize,
    pub rows: usize,
    pub columns: usize,
    /// The pixels of A's image that are read, and the channels of each.
    pub pixels: f64,
    pub channels: usize,
    /// The terms of each sum, on average, and the rows of B.
    pub terms: f64,
    pub depth: usize,
}

impl Costs {
    /// Reading or writing a vector of an image.
    pub const MOVE: f64 = 3.0;
    /// Packing a vector of weights.
    pub const PACK: f64 = 8.0;

    pub fn new(isa: Isa, dtype: DType) -> Costs {
        Costs { lanes: isa.lanes(dtype), nr: Panels::nr(isa, dtype) }
    }

    pub fn vectors(self, elements: usize) -> f64 {
        elements.div_ceil(self.lanes) as f64
    }

    /// Fetching a vector of weights that were packed long ago.
    pub fn cached(self) -> f64 {
        self.lanes as f64 * 0.8
    }

    /// Fetching a vector that another task of the same call has brought into the last cache.
    pub fn reread(self) -> f64 {
        self.lanes as f64 * 0.2
    }

    /// Writing a vector that another thread then reads, as split-K does with its partial sums.
    pub fn handed_over(self) -> f64 {
        1.5 * self.cached()
    }

    /// A product on the micro-kernel. One that is a single vector wide waits for its loads.
    pub fn product(self, rows: f64, depth: f64, columns: usize) -> f64 {
        let per_term = if columns <= self.lanes { 0.65 } else { 0.53 };
        rows * self.vectors(columns) * (per_term * depth + 2.5)
    }

    /// The cut of some matrices' columns into slices, each of which reads A for `each` cycles.
    /// Panels may be narrowed to two vectors, which slows the `product`.
    pub fn slices(self, matrices: usize, columns: usize, each: f64, product: f64) -> Cut {
        let step = (matrices * columns.div_ceil(self.nr), 0.25 * product);
        Cut { step, ..Cut::new(matrices * columns.div_ceil(2 * self.lanes), each) }
    }

    /// The work of the [driver](super::driver), whose cuts are blocks of rows and slices of panels.
    pub fn gemm(self, size: &GemmSize, is_cached: bool) -> Work {
        let (matrices, rows) = (size.matrices as f64, size.rows as f64);
        let a = Costs::MOVE * size.pixels * self.vectors(size.channels);
        let b = size.depth as f64 * self.vectors(size.columns);
        let c = Costs::MOVE * rows * self.vectors(size.columns);
        let packing = b * if is_cached { self.cached() } else { Costs::PACK };
        let product = self.product(rows, size.terms, size.columns);
        // Small blocks leave the micro-kernel too little time to prefetch B.
        let blocks = Cut {
            least: size.rows.div_ceil(192),
            most: size.rows.div_ceil(12),
            step: (1, if is_cached { 0.0 } else { matrices * b * Costs::MOVE }),
            each: matrices * b * self.reread() * if size.rows <= 256 { 2.0 } else { 1.0 },
        };
        let slices = self.slices(size.matrices, size.columns, 1.5 * a, matrices * product);
        let cycles = matrices * (product + a + c + packing + 500.0);
        Work::new(0.0, cycles, [blocks, slices, Cut::NONE])
    }
}
