//! The host's side of `product.wgsl`: a matrix product whose matrices are not stored.

use faltung_core::{Array, DType, Layout, Map, Result, ensure};

use super::map::factor;
use crate::Gpu;
use crate::kernel::{Shader, shader};
use crate::limits::{MAX_TURNS, count};

const TILE: usize = 64;
/// With fewer rows or columns, most of a tile's work would be wasted.
const MIN_SIDE: usize = 8;
/// Sums are split until there are about so many threads, which fill a large GPU.
const ENOUGH_THREADS: usize = 1 << 16;
/// A part of a split sum has at least so many terms.
const MIN_SPAN: usize = 256;

/// How far something moves in the left and right operands, the result and the bias, and in the left
/// operand's picture.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub at: [isize; 4],
    pub pixel: [isize; 3],
}

impl Step {
    pub fn new(at: [isize; 4]) -> Step {
        Step { at, pixel: [0; 3] }
    }

    /// Offsets may wrap on the way, but not where they are used.
    fn words(self, last: i32) -> impl Iterator<Item = i32> {
        self.at.into_iter().chain(self.pixel).map(|word| word as i32).chain([last])
    }
}

/// The digits of an index, each with its size.
pub type Digits = Vec<(usize, Step)>;

pub struct Product {
    pub groups: Digits,
    pub rows: Digits,
    pub column: (usize, Step),
    pub terms: Digits,
    pub origin: Step,
    pub picture: [usize; 3],
}

/// What is applied to the sums. The bias is contiguous, and the residual lies as the result does.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a Array>,
    pub residual: Option<&'a Array>,
    pub activation: Option<Map>,
}

fn size(digits: &Digits) -> usize {
    digits.iter().map(|digit| digit.0).product()
}

impl Product {
    fn counts(&self) -> [usize; 4] {
        [size(&self.groups), size(&self.rows), self.column.0, size(&self.terms)]
    }

    /// The workgroups of the tiled kernel, if that is the one to use.
    fn tiles(&self) -> Option<usize> {
        let [groups, rows, columns, _] = self.counts();
        (rows.min(columns) >= MIN_SIDE)
            .then(|| groups * rows.div_ceil(TILE) * columns.div_ceil(TILE))
    }

    /// The number of parts of the sum, and the terms in each.
    fn split(&self) -> [usize; 2] {
        let [groups, rows, columns, terms] = self.counts();
        let (threads, longest) = self
            .tiles()
            .map_or((groups * rows * columns, MAX_TURNS), |tiles| (256 * tiles, 4 * MAX_TURNS));
        let parts = (ENOUGH_THREADS / threads.max(1)).clamp(1, 1024);
        let span = terms.div_ceil(parts).next_multiple_of(16).clamp(MIN_SPAN, longest);
        [terms.div_ceil(span).max(1), span]
    }

    pub fn algorithm(&self) -> String {
        let kernel = if self.tiles().is_some() { "tiled" } else { "narrow" };
        format!("{kernel}{}", if self.split()[0] > 1 { ", split" } else { "" })
    }

    fn words(&self, activation: Map) -> Result<Vec<i32>> {
        let (mut words, mut nearest) = (Vec::new(), Vec::new());
        for digits in [&self.groups[..], &self.rows, &[self.column], &self.terms] {
            let mut digits = Vec::from_iter(digits.iter().copied().filter(|digit| digit.0 > 1));
            ensure!(digits.len() <= 4, Unsupported, "an index has at most four digits");
            digits.sort_by_key(|(_, step)| step.at[0].unsigned_abs());
            nearest.push(
                digits
                    .first()
                    .map_or([usize::MAX; 4], |(_, step)| step.at.map(isize::unsigned_abs)),
            );
            digits.resize(4, (1, Step::default()));
            words.extend(digits.into_iter().flat_map(|(size, step)| step.words(size as i32)));
        }
        words.extend(self.origin.words(0));
        for size in self.counts().into_iter().chain(self.picture).chain(self.split()) {
            words.push(count(size)?);
        }
        let by_terms = [nearest[3][0] < nearest[1][0], nearest[3][1] < nearest[2][1]];
        words.extend([
            (factor(activation) as f32).to_bits() as i32,
            by_terms[0].into(),
            by_terms[1].into(),
        ]);
        Ok(words)
    }

    pub fn run(
        &self,
        gpu: &Gpu,
        [left, right]: [&Array; 2],
        epilogue: Epilogue,
        result: &Array,
    ) -> Result<()> {
        let ([groups, rows, columns, terms], [parts, span]) = (self.counts(), self.split());
        ensure!(parts <= 2 * MAX_TURNS, Unsupported, "the sum has too many parts for one thread");
        let (results, activation) =
            (groups * rows * columns, epilogue.activation.unwrap_or(Map::Copy));
        let words = self.words(activation)?;
        let partial = (parts > 1)
            .then(|| gpu.allocate(DType::F32, &Layout::contiguous(&[parts, results])?))
            .transpose()?;
        let start = |shader: Shader, left, right, partial| {
            let kernel = gpu
                .kernel(shader, result.dtype)?
                .formula(activation)?
                .input("left", left)?
                .input("right", right)?;
            let kernel =
                kernel.input("bias", epilogue.bias)?.input("residual", epilogue.residual)?;
            Result::Ok(
                kernel
                    .output("result", result)?
                    .output("partial", partial)?
                    .words(words.iter().copied()),
            )
        };
        match self.tiles() {
            Some(tiles) => {
                start(shader!("product_tiled", "product"), left, Some(right), partial.as_ref())?
                    .iterations(span.min(terms))
                    .run_workgroups(tiles * parts)?
            }
            None => {
                start(shader!("product_narrow", "product"), left, Some(right), partial.as_ref())?
                    .iterations(span.min(terms))
                    .run(results * parts)?
            }
        }
        partial.as_ref().map_or(Ok(()), |partial| {
            start(shader!("product_parts", "product"), partial, None, None)?
                .iterations(parts)
                .run(results)
        })
    }
}
