//! Strided indexing, the host's side of `walk.wgsl`.

use faltung_core::{Layout, PerDim, Result, ensure};

use crate::limits::count;

const MAX_RANK: usize = 8;
const MAX_OPERANDS: usize = 7;

/// An iteration over a shape that gives an offset in each operand, in the first one's memory order.
pub(crate) struct Walk {
    shape: PerDim<usize>,
    /// Each one's offset and strides.
    operands: Vec<(usize, PerDim<isize>)>,
}

impl Walk {
    pub fn over(shape: &[usize]) -> Walk {
        Walk { shape: shape.into(), operands: Vec::new() }
    }

    pub fn steps(&self) -> usize {
        self.shape.iter().product()
    }

    /// Adds an operand that is broadcast to the walk's shape.
    pub fn with(self, layout: &Layout) -> Walk {
        self.without(layout, &[])
    }

    /// Adds an operand with a stride of zero along `dims`.
    pub fn without(mut self, layout: &Layout, dims: &[usize]) -> Walk {
        let stride = |dim: usize| match (dim + layout.rank()).checked_sub(self.shape.len()) {
            Some(own) if layout.shape()[own] > 1 && !dims.contains(&dim) => layout.strides()[own],
            _ => 0,
        };
        self.operands.push((layout.offset(), (0..self.shape.len()).map(stride).collect()));
        self
    }

    /// Adds an operand whose offset is the index along `dim`, or 0 without a `dim`.
    pub fn counting(mut self, dim: impl Into<Option<usize>>) -> Walk {
        let dim = dim.into();
        self.operands
            .push((0, (0..self.shape.len()).map(|own| (Some(own) == dim).into()).collect()));
        self
    }

    /// The shader's `Walk`. Dimensions that are contiguous in all operands are merged.
    pub fn words(&self) -> Result<Vec<i32>> {
        let steps = count(self.steps())?;
        let mut dims: Vec<[i32; MAX_OPERANDS + 1]> = Vec::new();
        for dim in (0..self.shape.len()).rev().filter(|&dim| steps > 0 && self.shape[dim] > 1) {
            let mut words = [0; _];
            words.iter_mut().zip(&self.operands).for_each(|(word, own)| *word = own.1[dim] as i32);
            words[MAX_OPERANDS] = self.shape[dim] as i32;
            dims.push(words);
        }
        dims.sort_by_key(|dim| dim[0].unsigned_abs().wrapping_sub(1));
        dims.dedup_by(|outer, inner| {
            let size = inner[MAX_OPERANDS];
            let joins = (0..MAX_OPERANDS).all(|own| outer[own] == inner[own].wrapping_mul(size));
            inner[MAX_OPERANDS] *= if joins { outer[MAX_OPERANDS] } else { 1 };
            joins
        });
        ensure!(dims.len() <= MAX_RANK, Unsupported, "a walk has at most {MAX_RANK} dimensions");

        let mut words = vec![steps, dims.len() as i32, 0, 0];
        words.extend(
            (0..=MAX_OPERANDS).map(|own| self.operands.get(own).map_or(0, |own| own.0 as i32)),
        );
        dims.resize(MAX_RANK, [0; _]);
        words.extend(dims.as_flattened());
        Ok(words)
    }
}
