//! How one axis is cut into tiles, and its kernel into segments.

use faltung_core::Axis;

use crate::conv::problem::gcd;

/// `F(outputs, taps)` along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::conv) struct Scheme {
    pub points: usize,
    pub taps: usize,
}

impl Scheme {
    /// Leaves the axis as it is.
    pub const PLAIN: Scheme = Scheme { points: 1, taps: 1 };
    /// The most points whose rounding errors are small enough on two axes at once.
    pub const MOST_IN_A_PLANE: usize = 6;

    pub fn all() -> impl Iterator<Item = Scheme> + Clone {
        let sizes = [
            (1, 1),
            (4, 2),
            (4, 3),
            (5, 2),
            (5, 3),
            (6, 2),
            (6, 3),
            (6, 4),
            (6, 5),
            (8, 3),
            (8, 4),
            (8, 5),
        ];
        sizes.into_iter().map(|(points, taps)| Scheme { points, taps })
    }

    pub fn outputs(self) -> usize {
        self.points - self.taps + 1
    }
}

/// One axis under a scheme.
#[derive(Clone, Copy, Debug)]
pub(in crate::conv) struct Tiled {
    pub axis: Axis,
    pub scheme: Scheme,
    /// A segment has every `tap_step`-th tap, and a tile has every `output_step`-th output.
    pub tap_step: usize,
    pub output_step: usize,
    pub segments: usize,
    pub tiles: usize,
}

impl Tiled {
    /// `None` unless the scheme saves multiplications on this axis, or is plain.
    pub fn new(axis: &Axis, scheme: Scheme) -> Option<Tiled> {
        let plain = Tiled {
            axis: *axis,
            scheme,
            tap_step: 1,
            output_step: 1,
            segments: axis.kernel,
            tiles: axis.output,
        };
        if scheme == Scheme::PLAIN {
            return Some(plain);
        }
        let common = gcd(axis.stride, axis.dilation);
        let (tap_step, output_step) = (axis.stride / common, axis.dilation / common);
        let taps = axis.kernel.div_ceil(tap_step);
        if taps < scheme.taps || output_step >= axis.output {
            return None;
        }
        let period = scheme.outputs() * output_step;
        let tiles = axis.output / period * output_step + output_step.min(axis.output % period);
        let segments = tap_step * taps.div_ceil(scheme.taps);
        (tiles * segments * scheme.points < axis.output * axis.kernel).then_some(Tiled {
            tap_step,
            output_step,
            segments,
            tiles,
            ..plain
        })
    }

    /// The first output of a tile.
    pub(super) fn origin(&self, tile: usize) -> usize {
        match self.output_step {
            1 => tile * self.scheme.outputs(),
            step => tile / step * step * self.scheme.outputs() + tile % step,
        }
    }

    pub(super) fn first_tap(&self, segment: usize) -> usize {
        segment % self.tap_step + segment / self.tap_step * self.tap_step * self.scheme.taps
    }

    /// The taps of all segments. Those beyond the kernel's are zero.
    pub(super) fn padded_taps(&self) -> usize {
        self.segments * self.scheme.taps
    }

    /// The axis on which a tile's origin has all the tile's input under its taps.
    pub(super) fn input_axis(&self) -> Axis {
        let mut axis = self.axis;
        axis.kernel = self.padded_taps() + (self.scheme.outputs() - 1) * self.tap_step;
        axis
    }

    /// The axis of the outputs on which a tile's origin has all of them under its taps.
    pub(super) fn output_axis(&self) -> Axis {
        let mut axis = Axis::pointwise(self.axis.output);
        (axis.kernel, axis.dilation) = (self.scheme.outputs(), self.output_step);
        axis
    }
}
