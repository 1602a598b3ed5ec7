//! Packing of B into panels.
//!
//! A panel has up to NR columns, padded with zeros to whole vectors, so that the micro-kernel needs
//! no edge case in its loop. Its rows follow each other:
//!
//! ```text
//! [tap 0, input 0: outputs 0..width] [tap 0, input 1: outputs 0..width] .. [tap 1, input 0] ..
//! ```

use std::ops::Range;

use faltung_core::DType;

use crate::runtime::share;
use crate::simd::Isa;
use crate::view::blocks::volume;
use crate::view::copy::{Matrix, copy_matrix};
use crate::view::{AXES, Address, Filter, Weights, dense_strides};

/// The columns of a product, cut evenly into panels.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panels {
    columns: usize,
    lanes: usize,
    pub count: usize,
}

impl Panels {
    pub fn new(isa: Isa, dtype: DType, columns: usize) -> Panels {
        Panels { columns, lanes: isa.lanes(dtype), count: columns.div_ceil(Panels::nr(isa, dtype)) }
    }

    /// The most columns of a panel. Six rows of 4 vectors fill 32 registers, beside the operands,
    /// and six rows of 2 fill 16.
    pub fn nr(isa: Isa, dtype: DType) -> usize {
        isa.lanes(dtype) * isa.registers() / 8
    }

    /// At least `count` panels, if there are as many vectors.
    pub fn narrowed(self, count: usize) -> Panels {
        Panels { count: count.clamp(self.count, self.columns.div_ceil(self.lanes)), ..self }
    }

    /// The columns of a panel. It starts at a whole vector.
    pub fn columns(&self, panel: usize) -> Range<usize> {
        let vectors = share(self.columns.div_ceil(self.lanes), self.count, panel);
        vectors.start * self.lanes..self.columns.min(vectors.end * self.lanes)
    }

    /// The columns of a range of panels, which must not be empty.
    pub fn span(&self, panels: &Range<usize>) -> Range<usize> {
        self.columns(panels.start).start..self.columns(panels.end - 1).end
    }

    /// Splits a range of panels, numbered through several matrices, into `(matrix, its panels)`.
    pub fn by_matrix(&self, panels: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let count = self.count;
        let end = if panels.is_empty() { 0 } else { panels.end.div_ceil(count) };
        (panels.start / count..end).map(move |matrix| {
            let first = matrix * count;
            (matrix, panels.start.saturating_sub(first)..count.min(panels.end - first))
        })
    }

    /// A number of columns rounded up to whole vectors.
    #[inline]
    pub fn padded(&self, columns: usize) -> usize {
        columns.next_multiple_of(self.lanes)
    }
}

/// Where one group's `weights` lie in a panel whose rows are `width` apart.
pub(crate) fn panel_layout(panel: Address, weights: &Weights, width: usize) -> Filter {
    let taps = dense_strides(weights.kernel, weights.inputs * width);
    Filter { start: panel, group: 0, output: 1, input: width as isize, taps }
}

/// Zeros the columns that pad `rows` rows of `columns` to whole vectors, and returns that width.
///
/// # Safety
/// So many padded rows at `panel` are writable.
pub(crate) unsafe fn pad_panel(isa: Isa, panel: Address, rows: usize, columns: usize) -> usize {
    let width = columns.next_multiple_of(isa.lanes(panel.dtype));
    let padding = Matrix::new(panel.add(columns), width as isize, 1);
    let zeros = Matrix::new(Address::zero(panel.dtype), 0, 0);
    // SAFETY: the caller's promise.
    unsafe { copy_matrix(isa, padding, zeros, rows, width - columns) };
    width
}

/// # Safety
/// The weights are readable, and `panel` has a padded row for each of their taps and inputs.
pub(crate) unsafe fn pack_panel(isa: Isa, panel: Address, weights: &Weights) {
    // SAFETY: the caller's promise.
    unsafe {
        let width = pad_panel(isa, panel, volume(weights.kernel) * weights.inputs, weights.outputs);
        let Weights { filter, inputs, outputs, kernel, .. } = *weights;
        if kernel == [1; AXES] {
            let from = Matrix::new(filter.start, filter.input, filter.output);
            copy_matrix(isa, Matrix::new(panel, width as isize, 1), from, inputs, outputs);
        } else {
            weights.copy_to(isa, panel_layout(panel, weights, width));
        }
    }
}
