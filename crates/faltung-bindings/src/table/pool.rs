use faltung::{Interpolation, Pool, Resize, Result, Tensor};

use super::{choice, invalid};
use crate::Value;
use crate::operation::table;
use crate::value::Many;

type Each = Many<usize>;

/// Writes the rows that exist in one, two and three dimensions.
macro_rules! ranks {
    ($($rank:literal: $max:ident $indices:ident $unpool:ident $avg:ident
        $adaptive_avg:ident $adaptive_max:ident $adaptive_indices:ident;)* others $($others:tt)*)
            => {
        table! {
            Function [Functional] {$(
                /// The maximum of each window, and if asked for, its position.
                $max(input: &Tensor, kernel_size: Each, stride: Option<Each> = None,
                    padding: Each = 0, dilation: Each = 1, ceil_mode: bool = false,
                    return_indices: bool = false) -> Value => {
                    let options = pool(kernel_size, stride, padding).ceil_mode(ceil_mode)
                        .dilation(dilation.0);
                    if return_indices { input.$indices(options).map(Into::into) }
                        else { input.$max(options).map(Into::into) }
                };
                /// Puts maxima back at their positions, among zeros.
                $unpool(input: &Tensor, indices: &Tensor, kernel_size: Each,
                    stride: Option<Each> = None, padding: Each = 0,
                    output_size: Option<Vec<usize>> = None) => {
                    let least = || pool(kernel_size, stride, padding)
                        .unpooled_size(last(input.shape(), $rank));
                    input.$unpool(indices, last(&output_size.map_or_else(least, Ok)?, $rank))
                };
                /// The mean of each window.
                $avg(input: &Tensor, kernel_size: Each, stride: Option<Each> = None,
                    padding: Each = 0, ceil_mode: bool = false, count_include_pad: bool = true,
                    divisor_override: Option<f64> = None) => {
                    let options = pool(kernel_size, stride, padding).ceil_mode(ceil_mode)
                        .count_include_pad(count_include_pad);
                    input.$avg(divisor_override.into_iter().fold(options, Pool::divisor_override))
                };
                /// The means of equal parts. A size of `None` stays as it is.
                $adaptive_avg(input: &Tensor, output_size: Many<Option<usize>>)
                    => input.$adaptive_avg(sizes(input, output_size, $rank));
                /// The maxima of equal parts, and if asked for, their positions.
                $adaptive_max(input: &Tensor, output_size: Many<Option<usize>>,
                    return_indices: bool = false) -> Value => {
                    let sizes = sizes(input, output_size, $rank);
                    if return_indices { input.$adaptive_indices(sizes).map(Into::into) }
                        else { input.$adaptive_max(sizes).map(Into::into) }
                };
            )*}
            $($others)*
        }
    };
}

ranks! {
    1: max_pool1d max_pool1d_with_indices max_unpool1d avg_pool1d
        adaptive_avg_pool1d adaptive_max_pool1d adaptive_max_pool1d_with_indices;
    2: max_pool2d max_pool2d_with_indices max_unpool2d avg_pool2d
        adaptive_avg_pool2d adaptive_max_pool2d adaptive_max_pool2d_with_indices;
    3: max_pool3d max_pool3d_with_indices max_unpool3d avg_pool3d
        adaptive_avg_pool3d adaptive_max_pool3d adaptive_max_pool3d_with_indices;

    others
    Function [Functional] {
        /// Resizes the spatial axes, to a `size` or by a `scale_factor`.
        interpolate(input: &Tensor, size: Option<Each> = None,
            scale_factor: Option<Many<f64>> = None, mode: &str = "nearest",
            align_corners: Option<bool> = None, recompute_scale_factor: Option<bool> = None,
            antialias: bool = false) => {
            let (interpolation, rank) = choice("mode", mode, &MODES)?;
            if rank.is_some_and(|rank| rank + 2 != input.rank()) {
                return invalid(format!("the mode {mode:?} does not take the shape {:?}",
                    input.shape()));
            }
            let options = target(input, size, scale_factor, recompute_scale_factor == Some(true))?;
            input.interpolate(options.mode(interpolation).align_corners(align_corners == Some(true))
                .antialias(antialias))
        };
    }
    Function [Grad] {
        /// The gradient of a max pooling's input, whose spatial axes have `size`.
        max_pool_input(size: Vec<usize>, grad_output: &Tensor, indices: &Tensor)
            => grad_output.max_pool_grad(indices, size);
        /// The gradient of an average pooling's input, whose spatial axes have `size`.
        avg_pool_input(size: Vec<usize>, grad_output: &Tensor, kernel_size: Each,
            stride: Option<Each> = None, padding: Each = 0, ceil_mode: bool = false,
            count_include_pad: bool = true) => {
            let options = pool(kernel_size, stride, padding).ceil_mode(ceil_mode);
            grad_output.avg_pool_grad(size, options.count_include_pad(count_include_pad))
        };
    }
}

/// Each mode, with the number of spatial axes that it is for.
const MODES: [(&str, (Interpolation, Option<usize>)); 9] = [
    ("nearest", (Interpolation::Nearest, None)),
    ("nearest-exact", (Interpolation::NearestExact, None)),
    ("area", (Interpolation::Area, None)),
    ("linear", (Interpolation::Linear, Some(1))),
    ("bilinear", (Interpolation::Linear, Some(2))),
    ("trilinear", (Interpolation::Linear, Some(3))),
    ("bicubic", (Interpolation::Cubic, Some(2))),
    ("lanczos", (Interpolation::Lanczos, Some(2))),
    ("inter-area", (Interpolation::InterArea, Some(2))),
];

fn target(
    input: &Tensor,
    size: Option<Each>,
    factors: Option<Many<f64>>,
    recompute: bool,
) -> Result<Resize> {
    let spatial = input.shape().get(2..).unwrap_or(&[]);
    match (size, factors) {
        (Some(size), None) => Ok(Resize::to(size.0)),
        (None, Some(Many(factors))) if recompute && [1, spatial.len()].contains(&factors.len()) => {
            Ok(Resize::to(Vec::from_iter(
                spatial
                    .iter()
                    .zip(factors.iter().cycle())
                    .map(|(&size, factor)| (size as f64 * factor) as usize),
            )))
        }
        (None, Some(factors)) => Ok(Resize::by_each(factors.0)),
        _ => invalid("it takes either a size or a scale_factor".into()),
    }
}

fn pool(kernel: Each, stride: Option<Each>, padding: Each) -> Pool {
    let options = Pool::new(kernel.0).padding(padding.0);
    match stride {
        Some(Many(stride)) if !stride.is_empty() => options.stride(stride),
        _ => options,
    }
}

fn last(sizes: &[usize], rank: usize) -> &[usize] {
    &sizes[sizes.len().saturating_sub(rank)..]
}

fn sizes(input: &Tensor, Many(given): Many<Option<usize>>, rank: usize) -> Vec<usize> {
    let own = last(input.shape(), rank);
    given
        .iter()
        .enumerate()
        .map(|(axis, size)| size.or(own.get(axis).copied()).unwrap_or(0))
        .collect()
}
