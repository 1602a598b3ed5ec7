//! Max pooling.

use faltung_core::{Array, Axis, Buffer, DType, Layout, Result, ensure};

use crate::Gpu;
use crate::kernel::shader;
use crate::limits::{MAX_ITERATIONS, count};
use crate::walk::Walk;

/// Checks that no coordinate on the axis overflows in a shader.
pub fn check_coordinates(axis: &Axis) -> Result<()> {
    count(axis.output * axis.stride + axis.span() + axis.padding.unsigned_abs()).map(drop)
}

pub fn max_pool(gpu: &Gpu, input: &Array, axes: &[Axis], layout: &Layout) -> Result<[Buffer; 2]> {
    let taps = axes.iter().fold(1, |taps: usize, axis| taps.saturating_mul(axis.kernel));
    ensure!(taps <= MAX_ITERATIONS, Unsupported, "a window is too large for one thread");
    axes.iter().try_for_each(check_coordinates)?;
    let (maxima, positions) =
        (gpu.allocate(input.dtype, layout)?, gpu.allocate(DType::I32, layout)?);
    let spatial = Vec::from_iter(2..layout.rank());
    let mut walk = Walk::over(layout.shape()).with(layout).without(&input.layout, &spatial);
    let mut fields = [[1, 1, 1, 0]; 6];
    fields[4] = [0; 4];
    for slot in 0..3 {
        let own = (slot + axes.len()).checked_sub(3);
        walk = walk.counting(own.map(|own| own + 2));
        if let Some(own) = own {
            let Axis { input: size, kernel, stride, dilation, padding, .. } = axes[own];
            let values = [
                size as isize,
                kernel as isize,
                stride as isize,
                dilation as isize,
                padding,
                input.layout.strides()[own + 2],
            ];
            fields.iter_mut().zip(values).for_each(|(field, value)| field[slot] = value as i32);
        }
    }
    let lowest = if input.dtype.is_float() {
        f64::NEG_INFINITY
    } else if input.dtype.size() == 1 {
        0.0
    } else {
        i32::MIN.into()
    };
    let kernel = gpu
        .kernel(shader!("max_pool", "walk"), input.dtype)?
        .input("input", input)?
        .scalar("lowest", lowest)?
        .iterations(taps);
    let kernel = kernel.output("result", &maxima)?.output_indices("positions", &positions)?;
    kernel.walk(&walk)?.words(fields.into_iter().flatten()).run(walk.steps())?;
    Ok([maxima.buffer, positions.buffer])
}
