//! A convolution as the kernels see it, and the ways to restate one as another.

use std::ops::Range;

use faltung_core::{Axis, ConvGeometry, DType, Layout, Pass};

use crate::gemm::{Format, Key};
use crate::runtime::Cpu;
use crate::view::{AXES, Address, Filter, Image, Weights};

/// `y = conv(x, w)`. A pass writes one of the three and reads the other two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub groups: usize,
    /// The channels of `x` in one group.
    pub inputs: usize,
    /// The channels of `y` in one group.
    pub outputs: usize,
    pub axes: [Axis; AXES],
    pub x: Image,
    pub w: Filter,
    pub y: Image,
}

impl Problem {
    /// The problem on `[x, w, y]`, each given by its first element and its layout.
    pub fn new(geometry: &ConvGeometry, [x, w, y]: [(Address, &Layout); 3]) -> Problem {
        let along_axes = |batch: isize, layout: &Layout| {
            let mut strides = [batch, 0, 0, 0];
            strides[AXES - geometry.rank..].copy_from_slice(&layout.strides()[2..]);
            strides
        };
        let image = |(start, layout): (Address, &Layout)| {
            Image::new(start, along_axes(layout.strides()[0], layout), layout.strides()[1])
        };
        let [depth, height, width] = geometry.axes;
        let (output, input) = (w.1.strides()[0], w.1.strides()[1]);
        let group = output * geometry.out_channels as isize;
        let mut problem = Problem {
            groups: geometry.groups,
            inputs: geometry.in_channels,
            outputs: geometry.out_channels,
            axes: [Axis::pointwise(geometry.batch), depth, height, width],
            x: image(x),
            w: Filter { start: w.0, group, output, input, taps: along_axes(0, w.1) },
            y: image(y),
        };
        problem.simplify();
        problem
    }

    /// Sets unused strides and dilations to 1, merges adjacent pointwise axes, and moves axes of
    /// size 1 to the front.
    fn simplify(&mut self) {
        for axis in &mut self.axes {
            axis.stride = if axis.output == 1 { 1 } else { axis.stride };
            axis.dilation = if axis.kernel == 1 { 1 } else { axis.dilation };
        }
        let mut inner = AXES - 1;
        for outer in (0..AXES - 1).rev() {
            let [outside, inside] = [outer, inner].map(|axis| self.axes[axis]);
            let size = inside.input as isize;
            let is_dense = |image: Image| image.strides[outer] == image.strides[inner] * size;
            let adjacent = is_dense(self.x) && is_dense(self.y);
            let pointwise = |axis: Axis| axis == Axis::pointwise(axis.input);
            if outside == Axis::pointwise(1) {
                continue;
            } else if inside == Axis::pointwise(1) {
                self.swap_axes(outer, inner);
            } else if adjacent && pointwise(outside) && pointwise(inside) {
                self.axes[inner] = Axis::pointwise(outside.input * inside.input);
                self.axes[outer] = Axis::pointwise(1);
            } else {
                inner -= 1;
                self.swap_axes(outer, inner);
            }
        }
    }

    fn swap_axes(&mut self, a: usize, b: usize) {
        self.axes.swap(a, b);
        for strides in [&mut self.x.strides, &mut self.y.strides, &mut self.w.taps] {
            strides.swap(a, b);
        }
    }

    /// The number of outputs along each axis.
    pub fn extent(&self) -> [usize; AXES] {
        self.axes.map(|axis| axis.output)
    }

    /// The axes of `y` as the input of a pointwise convolution, to read it through a `Region`.
    pub fn y_axes(&self) -> [Axis; AXES] {
        self.extent().map(Axis::pointwise)
    }

    pub fn positions(&self) -> usize {
        self.extent().iter().product()
    }

    /// The pixels of `x`.
    pub fn pixels(&self) -> usize {
        self.axes.iter().map(|axis| axis.input).product()
    }

    pub fn kernel(&self) -> [usize; AXES] {
        self.axes.map(|axis| axis.kernel)
    }

    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }

    /// The weights of some groups, and of some channels in each.
    pub fn weights(
        &self,
        groups: Range<usize>,
        outputs: Range<usize>,
        inputs: Range<usize>,
    ) -> Weights {
        let filter = self.w.at(groups.start, outputs.start, inputs.start);
        let (groups, outputs, inputs) = (groups.len(), outputs.len(), inputs.len());
        Weights { filter, groups, outputs, inputs, kernel: self.kernel() }
    }

    pub fn all_weights(&self) -> Weights {
        self.weights(0..self.groups, 0..self.outputs, 0..self.inputs)
    }

    /// The key of its weights in the packed-weight cache, for sums of `dtype`.
    pub fn key(&self, cpu: Cpu, dtype: DType, format: Format) -> Key {
        Key { weights: [self.all_weights()].into(), format, lanes: cpu.isa.lanes(dtype) }
    }

    /// The problem with the input and output channels of `w` exchanged.
    pub fn transposed(&self) -> Problem {
        let w = Filter { output: self.w.input, input: self.w.output, ..self.w };
        Problem { inputs: self.outputs, outputs: self.inputs, w, ..*self }
    }

    /// Whether every pixel of `x` is sure to lie under some tap, if there are any.
    pub fn reads_all_pixels(&self) -> bool {
        self.taps() == 0
            || self.axes.iter().all(|axis| {
                let has_no_gaps = match axis.dilation {
                    1 => axis.kernel >= axis.stride,
                    dilation => axis.stride == 1 && axis.output >= dilation,
                };
                let last = axis.source(axis.output - 1, axis.kernel - 1);
                has_no_gaps && axis.padding >= 0 && last + 1 >= axis.input as isize
            })
    }

    /// How many problems [`phases`](Self::phases) gives.
    pub fn phase_count(&self) -> usize {
        self.axes.iter().map(|axis| axis.stride.min(axis.input)).product()
    }

    /// The input gradient as forward problems of stride 1, from `y` to `x`.
    ///
    /// The pixels of `x` that share their remainders by the strides meet the same few taps, so no
    /// zeros are inserted. A phase may have no taps. The first is as large as any other.
    pub fn phases(&self) -> impl Iterator<Item = Problem> {
        (0..self.phase_count()).map(|mut index| {
            let mut phase = Problem { x: self.y, y: self.x, ..self.transposed() };
            for (number, axis) in self.axes.iter().enumerate().rev() {
                let count = axis.stride.min(axis.input);
                phase.take_phase(number, axis, index % count);
                index /= count;
            }
            phase
        })
    }

    fn take_phase(&mut self, number: usize, axis: &Axis, remainder: usize) {
        let common = gcd(axis.stride, axis.dilation);
        let (stride, tap_step) = (axis.stride as isize, axis.stride / common);
        let behind = |tap: usize| axis.source(0, tap) - remainder as isize;
        let last = (0..axis.kernel).rev().take(tap_step).find(|&tap| behind(tap) % stride == 0);

        let own = &mut self.axes[number];
        *own = Axis::pointwise((axis.input - remainder).div_ceil(axis.stride));
        (own.input, own.kernel) = (axis.output, 0);
        if let Some(last) = last {
            own.kernel = last / tap_step + 1;
            own.dilation = if own.kernel == 1 { 1 } else { axis.dilation / common };
            own.padding = behind(last) / stride;
            self.w.start = self.w.start.offset(last as isize * self.w.taps[number]);
        }
        // A step that overflows is never taken.
        self.w.taps[number] = self.w.taps[number].wrapping_mul(-(tap_step as isize));
        self.y = self.y.offset(remainder as isize * self.y.strides[number]);
        self.y.strides[number] = self.y.strides[number].wrapping_mul(stride);
    }

    /// Whether [`crops`](Self::crops) may pay: the padding is wide, and the kernel is small.
    pub fn is_mostly_padded(&self) -> bool {
        let wide = |axis: &Axis| axis.padding > 0 && axis.padding as usize > axis.input / 8;
        (1..=27).contains(&self.taps()) && self.axes.iter().any(wide)
    }

    /// The problem in parts that read no padding. A crop of a forward pass is a box of outputs that
    /// all have the same taps inside the input. A crop of a weight gradient is one tap, with the
    /// outputs for which it lies inside the input. There may be none.
    pub fn crops(self, pass: Pass) -> impl Iterator<Item = Problem> {
        let parts = self.axes.map(|axis| crops_of(&axis, pass));
        (0..parts.iter().map(Vec::len).product()).map(move |mut index: usize| {
            let mut crop = self;
            for (number, parts) in parts.iter().enumerate() {
                let (outputs, taps) = &parts[index % parts.len()];
                index /= parts.len();
                let axis = &mut crop.axes[number];
                axis.padding = -axis.source(outputs.start, taps.start);
                (axis.output, axis.kernel) = (outputs.len(), taps.len());
                crop.y = crop.y.offset(outputs.start as isize * crop.y.strides[number]);
                crop.w.start = crop.w.start.offset(taps.start as isize * crop.w.taps[number]);
            }
            crop
        })
    }

    /// With strides of 1, the problem with `x` and `y` exchanged and the kernel reversed. The
    /// forward pass of each is the other's input gradient, and both have the same weight gradient.
    pub fn mirror(&self) -> Option<Problem> {
        self.phases().next().filter(|_| self.axes.iter().all(|axis| axis.stride == 1))
    }
}

/// Whether a tap of some position lies in the padding.
pub(super) fn reads_padding(axes: &[Axis; AXES]) -> bool {
    let is_cut = |axis: &Axis, position| axis.taps_inside(position).len() < axis.kernel;
    axes.iter().any(|axis| is_cut(axis, 0) || is_cut(axis, axis.output - 1))
}

pub(super) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The outputs and the taps of each crop along one axis.
fn crops_of(axis: &Axis, pass: Pass) -> Vec<(Range<usize>, Range<usize>)> {
    let inside = |tap: usize| axis.outputs_reaching(tap..tap + 1, &(0..axis.input));
    if pass == Pass::WeightGrad {
        return (0..axis.kernel).map(|tap| (inside(tap), tap..tap + 1)).collect();
    }
    let edges = (0..axis.kernel).map(inside).flat_map(|outputs| [outputs.start, outputs.end]);
    let mut edges: Vec<usize> = edges.chain([0, axis.output]).collect();
    edges.sort_unstable();
    edges.dedup();
    edges.windows(2).map(|edges| (edges[0]..edges[1], axis.taps_inside(edges[0]))).collect()
}
