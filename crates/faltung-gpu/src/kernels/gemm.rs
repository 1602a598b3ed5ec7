//! The host's side of `gemm.wgsl`: an implicit GEMM, which reads A and B in place through strides.

use faltung_core::{Array, DType, Layout, Map, Result, ensure};

use super::elementwise::factor;
use crate::Gpu;
use crate::kernel::{Shader, shader};
use crate::limits::{MAX_ITERATIONS, count};

const TILE: usize = 64;
/// With fewer rows or columns, most of a tile's work would be wasted.
const MIN_SIDE: usize = 8;
/// Split-K divides the sum until there are about this many threads, which fill a large GPU.
const ENOUGH_THREADS: usize = 1 << 16;
/// Each split has at least this many terms.
const MIN_SPLIT_LEN: usize = 256;

/// The strides of one dimension: `at` in A, B, the result and the bias, and `pixel` in the
/// coordinates of A's image, which tell padding from data.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub at: [isize; 4],
    pub pixel: [isize; 3],
}

impl Step {
    pub fn new(at: [isize; 4]) -> Step {
        Step { at, pixel: [0; 3] }
    }

    /// A stride may wrap around in `i32`. The offsets that a shader reads at still come out right.
    fn words(self, last: i32) -> impl Iterator<Item = i32> {
        self.at.into_iter().chain(self.pixel).map(|word| word as i32).chain([last])
    }
}

/// The dimensions that one index of the GEMM runs over, each with its size and strides.
pub type Dims = Vec<(usize, Step)>;

/// A batch of `groups` matrix products. `rows` is M, `column` is N and `terms` is K.
pub struct Gemm {
    pub groups: Dims,
    pub rows: Dims,
    pub column: (usize, Step),
    pub terms: Dims,
    pub origin: Step,
    pub image: [usize; 3],
}

/// What is applied to the sums. The bias is contiguous, and the residual has the result's layout.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a Array>,
    pub residual: Option<&'a Array>,
    pub activation: Option<Map>,
}

fn size(dims: &Dims) -> usize {
    dims.iter().map(|dim| dim.0).product()
}

impl Gemm {
    fn counts(&self) -> [usize; 4] {
        [size(&self.groups), size(&self.rows), self.column.0, size(&self.terms)]
    }

    /// The workgroups of the tiled kernel, if that is the one to use.
    fn tiles(&self) -> Option<usize> {
        let [groups, rows, columns, _] = self.counts();
        (rows.min(columns) >= MIN_SIDE)
            .then(|| groups * rows.div_ceil(TILE) * columns.div_ceil(TILE))
    }

    /// The number of splits of K, and the terms in each.
    fn split_k(&self) -> [usize; 2] {
        let [groups, rows, columns, terms] = self.counts();
        let (threads, longest) =
            self.tiles().map_or((groups * rows * columns, MAX_ITERATIONS), |tiles| {
                (256 * tiles, 4 * MAX_ITERATIONS)
            });
        let splits = (ENOUGH_THREADS / threads.max(1)).clamp(1, 1024);
        let split_len = terms.div_ceil(splits).next_multiple_of(16).clamp(MIN_SPLIT_LEN, longest);
        [terms.div_ceil(split_len).max(1), split_len]
    }

    pub fn algorithm(&self) -> String {
        let kernel = if self.tiles().is_some() { "tiled" } else { "narrow" };
        format!("{kernel}{}", if self.split_k()[0] > 1 { ", split" } else { "" })
    }

    fn words(&self, activation: Map) -> Result<Vec<i32>> {
        let (mut words, mut nearest) = (Vec::new(), Vec::new());
        for dims in [&self.groups[..], &self.rows, &[self.column], &self.terms] {
            let mut dims = Vec::from_iter(dims.iter().copied().filter(|dim| dim.0 > 1));
            ensure!(dims.len() <= 4, Unsupported, "an index has at most four dimensions");
            dims.sort_by_key(|(_, step)| step.at[0].unsigned_abs());
            nearest.push(
                dims.first().map_or([usize::MAX; 4], |(_, step)| step.at.map(isize::unsigned_abs)),
            );
            dims.resize(4, (1, Step::default()));
            words.extend(dims.into_iter().flat_map(|(size, step)| step.words(size as i32)));
        }
        words.extend(self.origin.words(0));
        for size in self.counts().into_iter().chain(self.image).chain(self.split_k()) {
            words.push(count(size)?);
        }
        let is_k_major = [nearest[3][0] < nearest[1][0], nearest[3][1] < nearest[2][1]];
        words.extend([
            (factor(activation) as f32).to_bits() as i32,
            is_k_major[0].into(),
            is_k_major[1].into(),
        ]);
        Ok(words)
    }

    pub fn run(
        &self,
        gpu: &Gpu,
        [a, b]: [&Array; 2],
        epilogue: Epilogue,
        result: &Array,
    ) -> Result<()> {
        let ([groups, rows, columns, terms], [splits, split_len]) = (self.counts(), self.split_k());
        ensure!(
            splits <= 2 * MAX_ITERATIONS,
            Unsupported,
            "the sum has too many splits for one thread"
        );
        let (results, activation) =
            (groups * rows * columns, epilogue.activation.unwrap_or(Map::Copy));
        let words = self.words(activation)?;
        let partial = (splits > 1)
            .then(|| gpu.allocate(DType::F32, &Layout::contiguous(&[splits, results])?))
            .transpose()?;
        let start = |shader: Shader, a, b, partial| {
            let kernel = gpu
                .kernel(shader, result.dtype)?
                .formula(activation)?
                .input("a", a)?
                .input("b", b)?;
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
            Some(tiles) => start(shader!("gemm_tiled", "gemm"), a, Some(b), partial.as_ref())?
                .iterations(split_len.min(terms))
                .run_workgroups(tiles * splits)?,
            None => start(shader!("gemm_narrow", "gemm"), a, Some(b), partial.as_ref())?
                .iterations(split_len.min(terms))
                .run(results * splits)?,
        }
        partial.as_ref().map_or(Ok(()), |partial| {
            start(shader!("gemm_split_k", "gemm"), partial, None, None)?
                .iterations(splits)
                .run(results)
        })
    }
}
