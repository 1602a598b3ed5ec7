//! The host's side of `rowwise.wgsl`: kernels with one workgroup for each row of a matrix.

use faltung_core::{Array, Layout, Result, ensure};

use super::elementwise::contiguous;
use crate::Gpu;
use crate::kernel::{Kernel, Shader};
use crate::limits::MAX_ITERATIONS;

/// As in `rowwise.wgsl`.
const ROW_THREADS: usize = 64;

/// The contiguous inputs and the allocated results of one call.
pub struct Rowwise<'a> {
    gpu: &'a Gpu,
    inputs: Vec<Array>,
    pub results: Vec<Array>,
    pub rows: usize,
    pub len: usize,
}

impl<'a> Rowwise<'a> {
    pub fn new(gpu: &'a Gpu, inputs: &[&Array], layouts: &[Layout]) -> Result<Rowwise<'a>> {
        let (dtype, rows, len) = (inputs[0].dtype, inputs[0].shape()[0], inputs[0].shape()[1]);
        ensure!(
            len <= ROW_THREADS * MAX_ITERATIONS,
            Unsupported,
            "the rows are too long for one workgroup"
        );
        let inputs = inputs.iter().map(|input| contiguous(gpu, input)).collect::<Result<_>>()?;
        let results =
            layouts.iter().map(|layout| gpu.allocate(dtype, layout)).collect::<Result<_>>()?;
        Ok(Rowwise { gpu, inputs, results, rows, len })
    }

    /// A kernel that reads the inputs as `a` to `d`, and writes the result with this index.
    pub fn kernel(&self, shader: Shader, result: usize) -> Result<Kernel<'_>> {
        let result = &self.results[result];
        let kernel = self.gpu.kernel(shader, result.dtype)?.output("result", result)?;
        let mut inputs = ["a", "b", "c", "d"].into_iter().zip(&self.inputs);
        inputs.try_fold(kernel.sizes([self.rows, self.len])?, |kernel, (name, input)| {
            kernel.input(name, input)
        })
    }

    pub fn run(&self, kernel: Kernel) -> Result<()> {
        kernel.iterations(self.len / ROW_THREADS).run_workgroups(self.rows)
    }
}
