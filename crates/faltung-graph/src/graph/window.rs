//! How the window of a convolution or a pooling slides, for inputs of any size.

use faltung::{Conv, Result};
use faltung_core::{PerDim, ensure};

/// Each list has a value for each spatial axis, or is empty for the default.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub strides: PerDim<usize>,
    pub dilations: PerDim<usize>,
    pub padding: Padding,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Padding {
    /// The low and the high end of each axis.
    Explicit(PerDim<[usize; 2]>),
    /// As much as gives an output of the input's size over the stride, rounded up. Of an odd
    /// amount, the high end gets the greater part if `upper`.
    Same { upper: bool },
}

impl Window {
    pub fn stride(&self, axis: usize) -> usize {
        self.strides.get(axis).copied().unwrap_or(1)
    }

    pub fn dilation(&self, axis: usize) -> usize {
        self.dilations.get(axis).copied().unwrap_or(1)
    }

    /// The distance from the first to the last of `taps`, plus one.
    pub fn extent(&self, axis: usize, taps: usize) -> usize {
        taps.saturating_sub(1).saturating_mul(self.dilation(axis)).saturating_add(1)
    }

    /// The padding of each axis, for an input and a kernel of these spatial sizes.
    pub fn padding(&self, sizes: &[usize], kernel: &[usize]) -> Result<PerDim<[usize; 2]>> {
        let rank = kernel.len();
        let own = sizes.len();
        ensure!(own == rank, Shape, "the input has {own} spatial axes, but the kernel has {rank}");
        let pads = if let Padding::Explicit(pads) = &self.padding { pads.len() } else { 0 };
        for len in [self.strides.len(), self.dilations.len(), pads] {
            let fits = len == 0 || len == rank;
            ensure!(fits, Argument, "an attribute is for {len} axes, but the kernel has {rank}");
        }
        let of_axis = |axis: usize| match &self.padding {
            Padding::Explicit(pads) => pads.get(axis).copied().unwrap_or_default(),
            &Padding::Same { upper } => {
                let stride = self.stride(axis);
                let last_start = sizes[axis].div_ceil(stride).saturating_sub(1) * stride;
                let end = last_start.saturating_add(self.extent(axis, kernel[axis]));
                Padding::split(end.saturating_sub(sizes[axis]), upper)
            }
        };
        Ok((0..rank).map(of_axis).collect())
    }

    /// The options of a convolution of an input and a kernel of these spatial sizes.
    pub fn conv(&self, sizes: &[usize], kernel: &[usize]) -> Result<Conv> {
        let signed = |ends: [usize; 2]| ends.map(|end| end.min(isize::MAX as usize) as isize);
        let padding = PerDim::from_iter(self.padding(sizes, kernel)?.into_iter().map(signed));
        let mut options = Conv::new().uneven_padding(padding);
        if !self.strides.is_empty() {
            options = options.stride(&*self.strides);
        }
        if !self.dilations.is_empty() {
            options = options.dilation(&*self.dilations);
        }
        Ok(options)
    }
}

impl Padding {
    /// Halves `total`, with the greater part at the high end if `upper`.
    pub fn split(total: usize, upper: bool) -> [usize; 2] {
        let half = total / 2;
        if upper { [half, total - half] } else { [total - half, half] }
    }
}
