//! Poolings, and what undoes them.

use faltung::{Create, DType, Pool, Result, Tensor, keep};
use faltung_core::{Layout, PerDim, ensure};

use super::layers::window;
use super::{Node, Table};
use crate::graph::{Ids, Op, Padding, Window};
use crate::onnx::Element;
use crate::program::spatial_dims;

pub(super) const OPERATORS: Table = &[
    ("AveragePool", average_pool),
    ("Col2Im", col2im),
    ("GlobalAveragePool", |node| node.op(Op::GlobalMean, 1)),
    ("GlobalLpPool", global_lp_pool),
    ("GlobalMaxPool", |node| node.map(|x| x.amax(keep(&*spatial_dims(x)?)))),
    ("LpPool", lp_pool),
    ("MaxPool", max_pool),
    ("MaxUnpool", max_unpool),
];

struct Pooling {
    kernel: PerDim<usize>,
    window: Window,
    ceil_mode: bool,
    counts_padding: bool,
}

impl Pooling {
    fn read(node: &mut Node) -> Result<Pooling> {
        let (kernel, window) = (node.sizes("kernel_shape")?, window(node)?);
        let is_valid = (1..=3).contains(&kernel.len());
        ensure!(is_valid, Unsupported, "its kernel {kernel:?} must have 1 to 3 axes");
        let is_same = matches!(window.padding, Padding::Same { .. });
        let ceil_mode = node.flag("ceil_mode", false)? && !is_same;
        Ok(Pooling { kernel, window, ceil_mode, counts_padding: false })
    }

    fn options(&self, x: &Tensor) -> Result<Pool> {
        let Pooling { kernel, window, ceil_mode, counts_padding } = self;
        let sizes = x.shape().get(2..).unwrap_or_default();
        let mut padding = window.padding(sizes, kernel)?;
        // As in ONNX Runtime, an input that lacks less than a stride to fill a window gets one.
        for (axis, ends) in padding.iter_mut().enumerate().filter(|_| !counts_padding) {
            let padded = ends.iter().copied().fold(sizes[axis], usize::saturating_add);
            let lack = window.extent(axis, kernel[axis]).saturating_sub(padded);
            ends[1] += if lack < window.stride(axis) { lack } else { 0 };
        }
        let each = |of: fn(&Window, usize) -> usize| {
            PerDim::from_iter((0..kernel.len()).map(|axis| of(window, axis)))
        };
        let options = Pool::new(&**kernel).uneven_padding(padding).ceil_mode(*ceil_mode);
        Ok(options.stride(&*each(Window::stride)).dilation(&*each(Window::dilation)))
    }
}

fn average(x: &Tensor, options: Pool) -> Result<Tensor> {
    [Tensor::avg_pool1d, Tensor::avg_pool2d, Tensor::avg_pool3d][x.rank() - 3](x, options)
}

fn average_pool(node: &mut Node) -> Result<Ids> {
    let counts_padding = node.flag("count_include_pad", false)?;
    let pooling = Pooling { counts_padding, ..Pooling::read(node)? };
    // The standard does not say what such a window counts beyond the end, and runtimes differ.
    let is_dilated = pooling.window.dilations.iter().any(|&dilation| dilation > 1);
    ensure!(
        !(is_dilated && pooling.ceil_mode && counts_padding),
        Unsupported,
        "faltung does not take dilations with both ceil_mode and count_include_pad"
    );
    node.map(move |x| average(x, pooling.options(x)?.count_include_pad(counts_padding)))
}

fn lp_pool(node: &mut Node) -> Result<Ids> {
    let (pooling, p) = (Pooling::read(node)?, node.count("p", Some(2))? as f64);
    node.map(move |x| {
        let summing = pooling.options(x)?.divisor_override(1.0);
        average(&x.abs()?.pow(p)?, summing)?.pow(1.0 / p)
    })
}

fn global_lp_pool(node: &mut Node) -> Result<Ids> {
    let p = node.count("p", Some(2))? as f64;
    node.map(move |x| x.norm(p, keep(&*spatial_dims(x)?)))
}

fn max_pool(node: &mut Node) -> Result<Ids> {
    let (pooling, is_column_major) = (Pooling::read(node)?, node.flag("storage_order", false)?);
    if !node.wants(1) {
        return node.map(move |x| {
            let options = pooling.options(x)?;
            [Tensor::max_pool1d, Tensor::max_pool2d, Tensor::max_pool3d][x.rank() - 3](x, options)
        });
    }
    let element = node.element(0);
    node.giving(&[element, Element::INT64]).map(move |x| {
        let options = pooling.options(x)?;
        let (maxima, mut pixels) = match x.rank() {
            3 => x.max_pool1d_with_indices(options),
            4 => x.max_pool2d_with_indices(options),
            _ => x.max_pool3d_with_indices(options),
        }?;
        let sizes = &x.shape()[2..];
        if is_column_major {
            let mut rest =
                std::mem::replace(&mut pixels, maxima.zeros_like()?.to_dtype(DType::I64)?);
            for &size in sizes.iter().rev() {
                pixels = pixels.mul(size as i64)?.add(rest.remainder(size as i64)?)?;
                rest = rest.div_floor(size as i64)?;
            }
        }
        // An index counts through the whole tensor, and not within one channel.
        let shape =
            Vec::from_iter((0..x.rank()).map(|dim| if dim < 2 { x.shape()[dim] } else { 1 }));
        let starts = Tensor::arange(0, x.numel() as i64, sizes.iter().product::<usize>() as i64)?;
        Ok([maxima, pixels.add(starts.reshape(shape)?.to_device(x.device())?)?])
    })
}

fn max_unpool(node: &mut Node) -> Result<Ids> {
    let pooling = Pooling::read(node)?;
    node.call(move |args| {
        let (x, indices) = (args.tensor(0)?, args.tensor(1)?);
        let options = pooling.options(x)?;
        let shape = match args.has(2) {
            true => args.sizes(2)?,
            false => [&x.shape()[..2], &options.unpooled_size(&x.shape()[2..])?].concat(),
        };
        let zeros = Tensor::zeros_with([Layout::contiguous(&shape)?.numel()], Create::like(x))?;
        zeros.scatter(0, &indices.flatten(0, -1)?, &x.flatten(0, -1)?)?.reshape(shape)
    })
}

/// Adds each element of a column to the pixel that its tap lies on.
fn col2im(node: &mut Node) -> Result<Ids> {
    let window = window(node)?;
    node.call(move |args| {
        let (columns, sizes, kernel) = (args.tensor(0)?, args.sizes(1)?, args.sizes(2)?);
        let padding = window.padding(&sizes, &kernel)?;
        let (rank, mut padded) = (sizes.len(), Vec::new());
        // The pixel of the padded image for each of `[tap.., window..]`.
        let mut pixels = Tensor::new(0i64)?;
        for axis in 0..rank {
            let size = padding[axis].into_iter().fold(sizes[axis], usize::saturating_add);
            let extent = window.extent(axis, kernel[axis]);
            ensure!(extent <= size, Shape, "the block {kernel:?} does not fit into {sizes:?}");
            let range = |end: usize, step: usize, dim: usize| {
                let shape =
                    Vec::from_iter((dim..2 * rank).map(|own| if own == dim { -1 } else { 1 }));
                Tensor::arange(0, end as i64, step as i64)?.reshape(shape)
            };
            let taps = range(extent, window.dilation(axis), axis)?;
            let starts = range(size - extent + 1, window.stride(axis), rank + axis)?;
            pixels = pixels.mul(size as i64)?.add(taps)?.add(starts)?;
            padded.push(size);
        }
        let columns = columns.reshape((columns.size(0)?, -1, pixels.numel()))?;
        let leading = &columns.shape()[..2];
        let flat = [leading, &[Layout::contiguous(&padded)?.numel()]].concat();
        let pixels = pixels.flatten(0, -1)?.to_device(columns.device())?;
        let sums =
            Tensor::zeros_with(flat, Create::like(&columns))?.index_add(2, &pixels, &columns)?;
        (0..rank).try_fold(sums.reshape([leading, &padded].concat())?, |image, axis| {
            image.narrow(2 + axis as isize, padding[axis][0], sizes[axis])
        })
    })
}
