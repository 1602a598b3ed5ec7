//! Routes each call of the `Backend` trait to its kernel.

use faltung_core::{
    Array, Axis, Backend, Buffer, ConvCall, DType, Descent, Fused, Layout, Line, Map, Reduce,
    Result, bail, ensure,
};

use crate::Gpu;
use crate::kernels::{
    conv, elementwise, fft, index, matmul, norm, optimizer, pool, reduce, relu_mask, resample,
    scan, softmax, sort,
};

impl Backend for Gpu {
    fn name(&self) -> &str {
        &self.name
    }

    fn description(&self) -> String {
        let info = self.device.adapter_info();
        format!("{} on {:?}", info.name, info.backend)
    }

    fn upload(&self, dtype: DType, bytes: &[u8]) -> Result<Buffer> {
        self.write(dtype, bytes)
    }

    fn download(
        &self,
        buffer: &Buffer,
        dtype: DType,
        start: usize,
        bytes: &mut [u8],
    ) -> Result<()> {
        self.read(buffer, dtype, start, bytes)
    }

    fn synchronize(&self) -> Result<()> {
        self.synchronized()
    }

    fn map(&self, op: Map, inputs: &[&Array], dtype: DType, output: &Layout) -> Result<Buffer> {
        Ok(elementwise::elementwise(self, op, inputs, dtype, output)?.buffer)
    }

    fn update(&self, op: Map, target: &mut Array, inputs: &[&Array]) -> Result<()> {
        elementwise::update(self, op, target, inputs)
    }

    fn rectify(&self, array: &mut Array, ceiling: f64) -> Result<Buffer> {
        relu_mask::forward(self, array, ceiling)
    }

    fn mask(&self, array: &mut Array, bits: &Array, layout: &Layout) -> Result<()> {
        relu_mask::backward(self, array, bits, layout)
    }

    fn descend(&self, op: Descent, targets: &mut [&mut Array], gradient: &Array) -> Result<()> {
        optimizer::step(self, op, targets, gradient)
    }

    fn reduce(&self, op: Reduce, input: &Array, output: &Layout) -> Result<Buffer> {
        Ok(reduce::reduce(self, op, reduce::Terms::of(input), output)?.buffer)
    }

    fn gather(&self, input: &Array, dim: usize, index: &Array, output: &Layout) -> Result<Buffer> {
        index::gather(self, input, dim, index, output)
    }

    fn scatter_sum(
        &self,
        source: &Array,
        dim: usize,
        index: &Array,
        output: &Layout,
    ) -> Result<Buffer> {
        index::scatter_sum(self, source, dim, index, output)
    }

    fn scatter(&self, target: &mut Array, dim: usize, index: &Array, source: &Array) -> Result<()> {
        index::scatter(self, target, dim, index, source)
    }

    fn concat(
        &self,
        inputs: &[&Array],
        dim: usize,
        dtype: DType,
        output: &Layout,
    ) -> Result<Buffer> {
        elementwise::concat(self, inputs, dim, dtype, output)
    }

    fn along(&self, op: Line<'_>, input: &Array, output: &Layout) -> Result<Buffer> {
        let dtype = op.result_dtype(input.dtype);
        let result = match op {
            _ if output.numel() == 0 => self.allocate(dtype, output),
            Line::CumSum => scan::cumsum(self, input, dtype),
            Line::Select { largest, sorted } => {
                sort::top_k(self, input, largest, sorted, dtype, output)
            }
            Line::Rfft => fft::transform(self, input, false, output),
            Line::Irfft => fft::transform(self, input, true, output),
            Line::Resample(matrix) => resample::resample(self, matrix, input, output),
            _ => bail!(Unsupported, "the GPU has no kernel for {op:?}"),
        };
        Ok(result?.buffer)
    }

    fn fused(&self, op: Fused, inputs: &[&Array], outputs: &[Layout]) -> Result<Vec<Buffer>> {
        ensure!(
            inputs[0].layout.numel() > 0,
            Unsupported,
            "the GPU has no {op:?} of an empty array"
        );
        let results = match op {
            Fused::Moments | Fused::CentredSums => norm::moments(self, inputs),
            Fused::LayerNorm { eps } => norm::layer_norm(self, eps, inputs, outputs),
            Fused::LayerNormGrad => norm::layer_norm_grad(self, inputs, outputs),
            Fused::Softmax { log } => softmax::forward(self, log, inputs, outputs),
            Fused::SoftmaxGrad { log } => softmax::backward(self, log, inputs, outputs),
            _ => bail!(Unsupported, "the GPU has no kernel for {op:?}"),
        };
        Ok(results?.into_iter().map(|array| array.buffer).collect())
    }

    fn matmul(&self, a: &Array, b: &Array, output: &Layout) -> Result<Buffer> {
        matmul::matmul(self, a, b, output)
    }

    fn conv(&self, call: &ConvCall<'_>, output: &Layout) -> Result<Buffer> {
        conv::conv(self, call, output)
    }

    fn conv_algorithm(&self, call: &ConvCall<'_>, output: &Layout) -> String {
        conv::describe(call, output)
    }

    fn max_pool(&self, input: &Array, axes: &[Axis], output: &Layout) -> Result<[Buffer; 2]> {
        pool::max_pool(self, input, axes, output)
    }
}
