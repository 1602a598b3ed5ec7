use crate::{
    Array, Axis, Border, Buffer, ConvCall, DType, Descent, Error, ErrorKind, Fused, Layout, Line,
    Map, Reduce, Result,
};

/// A device: its memory, and the kernels that it implements.
///
/// Only `name`, `upload` and `download` are required. A kernel may return
/// [`ErrorKind::Unsupported`] for any call, as each does by default, and the call then runs on the
/// CPU.
///
/// A kernel gets arguments that are already checked. Its inputs are arbitrary strided views. It
/// returns a new buffer that holds the result in the layout `output`, which is dense and starts at
/// offset 0. Any input or output may be empty.
#[expect(unused_variables, reason = "the defaults name their arguments for the documentation")]
pub trait Backend: Send + Sync {
    /// What the device is called, by programs and in messages.
    fn name(&self) -> &str;

    /// What hardware it is, for people to read.
    fn description(&self) -> String {
        self.name().into()
    }

    /// A new buffer that holds `bytes`, which are elements of `dtype`.
    fn upload(&self, dtype: DType, bytes: &[u8]) -> Result<Buffer>;

    /// Fills `bytes` with the elements of `buffer` from the element `start` on.
    fn download(&self, buffer: &Buffer, dtype: DType, start: usize, bytes: &mut [u8])
    -> Result<()>;

    /// Waits for all queued work, and reports its errors. [`download`](Backend::download) must do
    /// the same.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// Applies `op` to `inputs`, which broadcast to the output's shape and are converted to
    /// `dtype` first. Sixteen-bit floats may be kept in `f32` instead.
    fn map(&self, op: Map, inputs: &[&Array], dtype: DType, output: &Layout) -> Result<Buffer> {
        unsupported()
    }

    /// Replaces each element of `target` by `op` of that element and `inputs`. The target is the
    /// only owner of its buffer, and no two of its elements share a position.
    fn update(&self, op: Map, target: &mut Array, inputs: &[&Array]) -> Result<()> {
        unsupported()
    }

    /// ReLU or ReLU6, with a bit mask for the backward pass. Replaces `array` by its elements
    /// clamped to `0..=ceiling`, dense in the same memory order, and in the same buffer if that has
    /// no other owner.
    ///
    /// Returns the mask, one `i32` for each 32 elements. It tells [`mask`](Backend::mask) which
    /// elements were at or beyond a finite bound.
    fn rectify(&self, array: &mut Array, ceiling: f64) -> Result<Buffer> {
        unsupported()
    }

    /// The backward pass of [`rectify`](Backend::rectify). Replaces the gradient `array` in the
    /// same way, with zeros where the mask `bits` says that the input was at or beyond a bound.
    /// `layout` is that of `rectify`'s result. A device must implement both kernels or neither.
    fn mask(&self, array: &mut Array, bits: &Array, layout: &Layout) -> Result<()> {
        unsupported()
    }

    /// An optimizer's step, in place. `targets` is the parameter and then its running averages.
    /// Each is the only owner of its buffer.
    fn descend(&self, op: Descent, targets: &mut [&mut Array], gradient: &Array) -> Result<()> {
        unsupported()
    }

    /// Reduces the dimensions on which the output has size 1 and the input has not. Only
    /// [`Reduce::Sum`] and [`Reduce::Mean`] are asked to reduce a dimension of size 0.
    fn reduce(&self, op: Reduce, input: &Array, output: &Layout) -> Result<Buffer> {
        unsupported()
    }

    /// `output[.., i, ..] = input[.., index[.., i, ..], ..]` along `dim`. The index is `i32` or
    /// `i64` and has the output's shape, as has the input on the other dimensions. An index out of
    /// range is an [`ErrorKind::Index`].
    fn gather(&self, input: &Array, dim: usize, index: &Array, output: &Layout) -> Result<Buffer> {
        unsupported()
    }

    /// The adjoint of [`gather`](Backend::gather): starting from zeros,
    /// `output[.., index[.., i, ..], ..] += source[.., i, ..]`.
    fn scatter_sum(
        &self,
        source: &Array,
        dim: usize,
        index: &Array,
        output: &Layout,
    ) -> Result<Buffer> {
        unsupported()
    }

    /// `target[.., index[.., i, ..], ..] = source[.., i, ..]`, where the target is the only owner
    /// of its buffer. Of repeated indices the last wins.
    fn scatter(&self, target: &mut Array, dim: usize, index: &Array, source: &Array) -> Result<()> {
        unsupported()
    }

    /// Like [`scatter`](Backend::scatter), but replaces each entry by `op` of itself and of each
    /// value that comes to it. `op` is [`Map::Maximum`], [`Map::Minimum`] or [`Map::Mul`].
    fn scatter_reduce(
        &self,
        op: Map,
        target: &mut Array,
        dim: usize,
        index: &Array,
        source: &Array,
    ) -> Result<()> {
        unsupported()
    }

    /// The input, which is not empty, from the index `starts` of the output on, and `border` around
    /// it.
    fn pad(
        &self,
        input: &Array,
        starts: &[usize],
        border: Border<'_>,
        output: &Layout,
    ) -> Result<Buffer> {
        unsupported()
    }

    /// The inputs one after the other along `dim`, converted to `dtype`.
    fn concat(
        &self,
        inputs: &[&Array],
        dim: usize,
        dtype: DType,
        output: &Layout,
    ) -> Result<Buffer> {
        unsupported()
    }

    /// Applies `op` along the middle dimension of an `[outer, length, inner]` input. The output is
    /// row-major.
    fn along(&self, op: Line<'_>, input: &Array, output: &Layout) -> Result<Buffer> {
        unsupported()
    }

    /// Runs a fused softmax or normalisation kernel, and returns a buffer for each of its row-major
    /// outputs.
    fn fused(&self, op: Fused, inputs: &[&Array], outputs: &[Layout]) -> Result<Vec<Buffer>> {
        unsupported()
    }

    /// The products of the matrices `a[.., m, k]` and `b[.., k, n]`, which have the same leading
    /// dimensions and the same floating-point dtype.
    fn matmul(&self, a: &Array, b: &Array, output: &Layout) -> Result<Buffer> {
        unsupported()
    }

    /// One pass of a convolution. A device that does not apply a call's bias, residual or
    /// activation must answer that it is not supported.
    fn conv(&self, call: &ConvCall<'_>, output: &Layout) -> Result<Buffer> {
        unsupported()
    }

    /// The name of the algorithm that [`conv`](Backend::conv) would use.
    fn conv_algorithm(&self, call: &ConvCall<'_>, output: &Layout) -> String {
        self.name().into()
    }

    /// The maximum of each window of `input[batch, channel, ..]`, and its row-major position among
    /// that channel's pixels as an `i32`. The first maximum wins, or the last NaN.
    fn max_pool(&self, input: &Array, axes: &[Axis], output: &Layout) -> Result<[Buffer; 2]> {
        unsupported()
    }

    /// The maxima of [`max_pool`](Backend::max_pool), without their positions.
    fn max_pool_values(&self, input: &Array, axes: &[Axis], output: &Layout) -> Result<Buffer> {
        unsupported()
    }
}

fn unsupported<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unsupported, "the device has no kernel for this"))
}
