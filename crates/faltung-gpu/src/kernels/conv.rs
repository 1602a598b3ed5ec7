//! The three passes of a convolution, each as a [`Gemm`].

use faltung_core::{Axis, Buffer, ConvCall, ConvGeometry, Layout, Pass, Result};

use super::elementwise::{contiguous, in_layout};
use super::gemm::{Epilogue, Gemm, Step};
use super::pool::check_coordinates;
use crate::Gpu;

pub fn conv(gpu: &Gpu, call: &ConvCall, layout: &Layout) -> Result<Buffer> {
    call.geometry.axes.iter().try_for_each(check_coordinates)?;
    let result = gpu.allocate(call.operands[0].dtype, layout)?;
    let bias = call.bias.map(|bias| contiguous(gpu, bias)).transpose()?;
    let residual = call.residual.map(|residual| in_layout(gpu, residual, layout)).transpose()?;
    let epilogue =
        Epilogue { bias: bias.as_ref(), residual: residual.as_ref(), activation: call.activation };
    gemms(call, layout).try_for_each(|gemm| gemm.run(gpu, call.operands, epilogue, &result))?;
    Ok(result.buffer)
}

pub fn describe(call: &ConvCall, layout: &Layout) -> String {
    gemms(call, layout).next().map_or("none".into(), |gemm| gemm.algorithm())
}

/// The strides of an array, with its spatial dimensions padded to three.
#[derive(Clone, Copy)]
struct Strides {
    offset: isize,
    outer: isize,
    channel: isize,
    pixels: [isize; 3],
}

impl Strides {
    fn of(layout: &Layout) -> Strides {
        let (strides, mut pixels) = (layout.strides(), [0; 3]);
        pixels[5 - strides.len()..].copy_from_slice(&strides[2..]);
        Strides { offset: layout.offset() as isize, outer: strides[0], channel: strides[1], pixels }
    }

    /// A step of `distance` pixels along an axis of this array, which is the GEMM's A.
    fn along(self, axis: usize, distance: isize, [b, result]: [isize; 2]) -> Step {
        let mut step = Step::new([distance.wrapping_mul(self.pixels[axis]), b, result, 0]);
        step.pixel[axis] = distance;
        step
    }
}

fn gemms<'a>(call: &ConvCall<'a>, layout: &Layout) -> Box<dyn Iterator<Item = Gemm> + 'a> {
    let (geometry, [a, b], result) =
        (call.geometry, call.operands.map(|own| Strides::of(&own.layout)), Strides::of(layout));
    match call.pass {
        Pass::Forward => Box::new([forward(geometry, [a, b, result])].into_iter()),
        Pass::WeightGrad => Box::new([weight_grad(forward(geometry, [a, result, b]))].into_iter()),
        Pass::InputGrad => {
            let [depth, height, width] = geometry.axes.map(|axis| axis.stride.min(axis.input));
            let phases = (0..depth * height * width)
                .map(move |n| [n / width / height, n / width % height, n % width]);
            Box::new(phases.map(move |phase| input_grad(geometry, [result, b, a], phase)))
        }
    }
}

impl Gemm {
    fn shift(&mut self, step: Step) {
        self.origin.at.iter_mut().zip(step.at).for_each(|(at, more)| *at = at.wrapping_add(more));
        self.origin.pixel.iter_mut().zip(step.pixel).for_each(|(pixel, more)| *pixel += more);
    }
}

/// Implicit im2col: M runs over the output's pixels, N over its channels, and K over the input's
/// channels and the kernel's taps.
fn forward(geometry: &ConvGeometry, [x, w, y]: [Strides; 3]) -> Gemm {
    let (inputs, outputs) = (geometry.in_channels as isize, geometry.out_channels as isize);
    let mut gemm = Gemm {
        groups: vec![(
            geometry.groups,
            Step::new([inputs * x.channel, outputs * w.outer, outputs * y.channel, outputs]),
        )],
        rows: vec![(geometry.batch, Step::new([x.outer, 0, y.outer, 0]))],
        column: (geometry.out_channels, Step::new([0, w.outer, y.channel, 1])),
        terms: vec![(geometry.in_channels, Step::new([x.channel, w.channel, 0, 0]))],
        origin: Step::new([x.offset, w.offset, y.offset, 0]),
        image: geometry.axes.map(|axis| axis.input),
    };
    for (own, axis) in geometry.axes.iter().enumerate() {
        gemm.rows.push((axis.output, x.along(own, axis.stride as isize, [0, y.pixels[own]])));
        gemm.terms.push((axis.kernel, x.along(own, axis.dilation as isize, [w.pixels[own], 0])));
        gemm.shift(x.along(own, -axis.padding, [0, 0]));
    }
    gemm
}

/// The forward GEMM with B and the result exchanged, and M and K exchanged.
fn weight_grad(mut forward: Gemm) -> Gemm {
    let dims = forward
        .groups
        .iter_mut()
        .chain(&mut forward.rows)
        .chain(&mut forward.terms)
        .chain([&mut forward.column]);
    dims.map(|dim| &mut dim.1).chain([&mut forward.origin]).for_each(|step| step.at.swap(1, 2));
    Gemm { rows: forward.terms, terms: forward.rows, ..forward }
}

/// One GEMM for each phase of the stride. M runs over the input's pixels whose coordinates are
/// `phase` modulo the stride. The same taps reach all of those, so no zeros are multiplied.
fn input_grad(geometry: &ConvGeometry, [x, w, y]: [Strides; 3], phase: [usize; 3]) -> Gemm {
    let (inputs, outputs) = (geometry.in_channels as isize, geometry.out_channels as isize);
    let mut gemm = Gemm {
        groups: vec![(
            geometry.groups,
            Step::new([outputs * y.channel, outputs * w.outer, inputs * x.channel, inputs]),
        )],
        rows: vec![(geometry.batch, Step::new([y.outer, 0, x.outer, 0]))],
        column: (geometry.in_channels, Step::new([0, w.channel, x.channel, 1])),
        terms: vec![(geometry.out_channels, Step::new([y.channel, w.outer, 0, 0]))],
        origin: Step::new([y.offset, w.offset, x.offset, 0]),
        image: geometry.axes.map(|axis| axis.output),
    };
    for (own, (axis, phase)) in geometry.axes.iter().zip(phase).enumerate() {
        let (&Axis { input, kernel, .. }, stride) = (axis, axis.stride as isize);
        // Each tap that touches the phase's first pixel, with the output position at which it does.
        let distances = (0..kernel).map(|tap| (tap as isize, phase as isize - axis.source(0, tap)));
        let taps = Vec::from_iter(
            distances
                .filter(|own| own.1 % stride == 0)
                .map(|(tap, distance)| [tap, distance / stride]),
        );
        let first = taps.first().copied().unwrap_or_default();
        let [tap, output] =
            taps.get(1).map_or([0, 0], |second| [second[0] - first[0], second[1] - first[1]]);
        gemm.rows.push((
            (input - phase).div_ceil(axis.stride),
            y.along(own, 1, [0, stride * x.pixels[own]]),
        ));
        gemm.terms.push((taps.len(), y.along(own, output, [tap * w.pixels[own], 0])));
        gemm.shift(y.along(
            own,
            first[1],
            [first[0] * w.pixels[own], phase as isize * x.pixels[own]],
        ));
    }
    gemm
}
