use std::ops::Range;

use crate::{PerDim, Result, ensure};

/// The largest magnitude of a coordinate on an axis. It leaves room to add a few of them without
/// overflow.
const MAX_COORDINATE: i128 = isize::MAX as i128 / 8;

/// How a window slides along one axis: tap `k` of output `o` reads the input at
/// `o * stride + k * dilation - padding`, and there is nothing to read outside `0..input`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Axis {
    /// The length of the input.
    pub input: usize,
    /// The number of windows. It implies the padding at the high end.
    pub output: usize,
    /// The number of taps in a window.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding at the low end. A negative one skips input.
    pub padding: isize,
}

impl Axis {
    /// An axis on which each of `len` outputs reads the input at its own position.
    pub const fn pointwise(len: usize) -> Axis {
        Axis { input: len, output: len, kernel: 1, stride: 1, dilation: 1, padding: 0 }
    }

    /// The axis with as many windows as fit the padded input.
    pub fn new(
        input: usize,
        kernel: usize,
        stride: usize,
        dilation: usize,
        [low, high]: [isize; 2],
    ) -> Result<Axis> {
        let span = checked_span(kernel, stride, dilation)?;
        let padded = input as i128 + low as i128 + high as i128;
        let fits = [padded, low as i128, high as i128].iter().all(|n| n.abs() <= MAX_COORDINATE);
        ensure!(fits, Shape, "the size {input} with padding {low} and {high} overflows");
        ensure!(
            span <= padded,
            Shape,
            "a kernel of {kernel} with dilation {dilation} spans {span}, but the input of {input} \
             with padding {low} and {high} has only {padded}"
        );
        let output = ((padded - span) / stride as i128 + 1) as usize;
        Ok(Axis { input, output, kernel, stride, dilation, padding: low })
    }

    /// The axis of a transposed convolution of `output` positions. Its result is this axis's
    /// `input`: all that the windows cover, less the padding, plus `extra` at the high end.
    pub fn transposed(
        output: usize,
        kernel: usize,
        stride: usize,
        dilation: usize,
        [low, high]: [isize; 2],
        extra: usize,
    ) -> Result<Axis> {
        let span = checked_span(kernel, stride, dilation)?;
        let covered = (output as i128 - 1) * stride as i128 + span;
        let input = covered - low as i128 - high as i128 + extra as i128;
        let fits = [covered, input, low as i128].iter().all(|n| n.abs() <= MAX_COORDINATE);
        ensure!(fits, Shape, "the size {output} with stride {stride} and its padding overflows");
        ensure!(
            input > 0,
            Shape,
            "padding {low} and {high} leaves nothing of an output that is {covered} long"
        );
        Ok(Axis { input: input as usize, output, kernel, stride, dilation, padding: low })
    }

    /// The distance from a window's first tap to its last, both included.
    #[inline]
    pub fn span(&self) -> usize {
        self.kernel.saturating_sub(1) * self.dilation + 1
    }

    /// The input position that `tap` of window `output` reads. It may lie in the padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> isize {
        (output * self.stride + tap * self.dilation) as isize - self.padding
    }

    /// The outputs for which the span of `taps` overlaps the input range `pixels`. With a dilation,
    /// that includes windows whose taps step over the range. `taps` must not be empty.
    #[inline]
    pub fn outputs_reaching(&self, taps: Range<usize>, pixels: &Range<usize>) -> Range<usize> {
        let before = |pixel: usize, tap: usize| {
            ((pixel as isize - self.source(0, tap)).max(0) as usize)
                .div_ceil(self.stride)
                .min(self.output)
        };
        before(pixels.start, taps.end - 1)..before(pixels.end, taps.start)
    }

    /// The taps of window `output` that do not lie in the padding.
    #[inline]
    pub fn taps_inside(&self, output: usize) -> Range<usize> {
        let first = self.source(output, 0);
        let reaching = |position: isize| match (position - first).max(0) as usize {
            distance if self.dilation == 1 => distance.min(self.kernel),
            distance => distance.div_ceil(self.dilation).min(self.kernel),
        };
        reaching(0)..reaching(self.input as isize)
    }
}

fn checked_span(kernel: usize, stride: usize, dilation: usize) -> Result<i128> {
    for (name, value) in [("kernel size", kernel), ("stride", stride), ("dilation", dilation)] {
        ensure!(value > 0, Argument, "the {name} must be positive, but it is 0");
        ensure!(value as i128 <= MAX_COORDINATE, Shape, "the {name} {value} overflows");
    }
    let span = (kernel as i128 - 1) * dilation as i128 + 1;
    let fits = span <= MAX_COORDINATE;
    ensure!(fits, Shape, "a kernel of {kernel} with dilation {dilation} overflows");
    Ok(span)
}

/// One of the three primitives of convolution. The derivatives of each are the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// The output, from the input and the weight.
    Forward,
    /// The input's gradient, from the output's and the weight. This is transposed convolution.
    InputGrad,
    /// The weight's gradient, from the input and the output's gradient.
    WeightGrad,
}

impl Pass {
    /// The passes whose results have the shapes of this one's two operands.
    pub fn operands(self) -> [Pass; 2] {
        let [input, weight, output] = [Pass::InputGrad, Pass::WeightGrad, Pass::Forward];
        match self {
            Pass::Forward => [input, weight],
            Pass::InputGrad => [output, weight],
            Pass::WeightGrad => [input, output],
        }
    }
}

/// The sizes that relate a convolution's input `x`, weight `w` and output `y`:
///
/// ```text
/// y[n, g * out_channels + o, p] =
///     sum over i, k of w[g * out_channels + o, i, k] * x[n, g * in_channels + i, source(p, k)]
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConvGeometry {
    /// The number of samples.
    pub batch: usize,
    /// The number of independent groups of channels.
    pub groups: usize,
    /// The input channels of one group.
    pub in_channels: usize,
    /// The output channels of one group.
    pub out_channels: usize,
    /// Depth, height and width. A convolution of lower rank has leading axes of length 1.
    pub axes: [Axis; 3],
    /// The number of spatial dimensions that the tensors have.
    pub rank: usize,
}

impl ConvGeometry {
    /// The geometry with `[in_channels, out_channels]` in each group.
    ///
    /// # Panics
    /// If there are more than three axes.
    pub fn new(batch: usize, groups: usize, channels: [usize; 2], spatial: &[Axis]) -> Self {
        let ([in_channels, out_channels], rank) = (channels, spatial.len());
        let mut axes = [Axis::pointwise(1); 3];
        axes[3 - rank..].copy_from_slice(spatial);
        ConvGeometry { batch, groups, in_channels, out_channels, axes, rank }
    }

    /// The shape of what `pass` computes.
    pub fn result_shape(&self, pass: Pass) -> PerDim<usize> {
        let inputs = self.groups.saturating_mul(self.in_channels);
        let outputs = self.groups.saturating_mul(self.out_channels);
        let (leading, size): (_, fn(&Axis) -> usize) = match pass {
            Pass::Forward => ([self.batch, outputs], |axis| axis.output),
            Pass::InputGrad => ([self.batch, inputs], |axis| axis.input),
            Pass::WeightGrad => ([outputs, self.in_channels], |axis| axis.kernel),
        };
        leading.into_iter().chain(self.axes[3 - self.rank..].iter().map(size)).collect()
    }

    /// The shapes of the two operands of `pass`.
    pub fn operand_shapes(&self, pass: Pass) -> [PerDim<usize>; 2] {
        pass.operands().map(|pass| self.result_shape(pass))
    }
}
