//! Where each primitive of [`Backend`] finds its kernel.

use faltung_core::{
    Array, Axis, Backend, Border, Buffer, ConvCall, DType, Descent, Fused, Layout, Line, Map,
    Reduce, Result,
};

use crate::conv;
use crate::ops::{
    axis, elementwise, index, matmul, matvec, norm, optimizer, pad, pool, reduce, relu_mask, sample,
};
use crate::runtime::Cpu;
use crate::runtime::memory::Storage;
use crate::view::{Output, copy};

impl Backend for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn upload(&self, dtype: DType, bytes: &[u8]) -> Result<Buffer> {
        assert!(bytes.len().is_multiple_of(dtype.size()));
        Output::copy_of(bytes)
    }

    fn download(&self, buffer: &Buffer, dtype: DType, start: usize, to: &mut [u8]) -> Result<()> {
        let storage = Storage::of(buffer);
        // SAFETY: a storage is initialised, and is only written through its single owner.
        let all = unsafe { storage.start().slice(storage.len()) };
        to.copy_from_slice(&all[start * dtype.size()..][..to.len()]);
        Ok(())
    }

    fn map(&self, op: Map, inputs: &[&Array], dtype: DType, output: &Layout) -> Result<Buffer> {
        elementwise::map(*self, op, inputs, dtype, output)
    }

    fn update(&self, op: Map, target: &mut Array, inputs: &[&Array]) -> Result<()> {
        elementwise::update(*self, op, target, inputs)
    }

    fn rectify(&self, array: &mut Array, ceiling: f64) -> Result<Buffer> {
        relu_mask::forward(*self, array, ceiling)
    }

    fn mask(&self, array: &mut Array, bits: &Array, layout: &Layout) -> Result<()> {
        relu_mask::backward(*self, array, bits, layout)
    }

    fn descend(&self, op: Descent, targets: &mut [&mut Array], gradient: &Array) -> Result<()> {
        optimizer::update(*self, op, targets, gradient)
    }

    fn reduce(&self, op: Reduce, input: &Array, output: &Layout) -> Result<Buffer> {
        reduce::reduce(*self, op, input, output)
    }

    fn gather(&self, input: &Array, dim: usize, index: &Array, output: &Layout) -> Result<Buffer> {
        index::gather(*self, input, dim, index, output)
    }

    fn scatter_sum(&self, from: &Array, dim: usize, index: &Array, to: &Layout) -> Result<Buffer> {
        index::scatter_sum(*self, from, dim, index, to)
    }

    fn scatter(&self, target: &mut Array, dim: usize, index: &Array, source: &Array) -> Result<()> {
        index::scatter(*self, target, dim, index, source)
    }

    fn scatter_reduce(
        &self,
        op: Map,
        target: &mut Array,
        dim: usize,
        index: &Array,
        source: &Array,
    ) -> Result<()> {
        index::scatter_reduce(*self, op, target, dim, index, source)
    }

    fn pad(
        &self,
        from: &Array,
        starts: &[usize],
        border: Border<'_>,
        to: &Layout,
    ) -> Result<Buffer> {
        pad::pad(*self, from, starts, border, to)
    }

    fn concat(&self, inputs: &[&Array], dim: usize, dtype: DType, to: &Layout) -> Result<Buffer> {
        copy::concat(*self, inputs, dim, dtype, to)
    }

    fn along(&self, op: Line<'_>, input: &Array, output: &Layout) -> Result<Buffer> {
        axis::along(*self, op, input, output)
    }

    fn fused(&self, op: Fused, inputs: &[&Array], outputs: &[Layout]) -> Result<Vec<Buffer>> {
        match op {
            Fused::GridSample => Ok(vec![sample::grid_sample(*self, inputs, &outputs[0])?]),
            _ => norm::run(*self, op, inputs, outputs),
        }
    }

    fn matmul(&self, a: &Array, b: &Array, output: &Layout) -> Result<Buffer> {
        matvec::try_matvec(*self, a, b, output)
            .unwrap_or_else(|| matmul::matmul(*self, a, b, output))
    }

    fn conv(&self, call: &ConvCall<'_>, output: &Layout) -> Result<Buffer> {
        self.conv_by(call, output, None)
    }

    fn conv_algorithm(&self, call: &ConvCall<'_>, output: &Layout) -> String {
        conv::describe(*self, call, output)
    }

    fn max_pool(&self, input: &Array, axes: &[Axis], output: &Layout) -> Result<[Buffer; 2]> {
        pool::max_pool(*self, input, axes, output)
    }

    fn max_pool_values(&self, input: &Array, axes: &[Axis], output: &Layout) -> Result<Buffer> {
        pool::max_pool_values(*self, input, axes, output)
    }
}
