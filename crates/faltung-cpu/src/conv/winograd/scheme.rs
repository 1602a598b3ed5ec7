//! How one axis is cut into tiles, and its kernel into segments.

use faltung_core::Axis;

use crate::conv::problem::gcd;

/// Winograd's `F(outputs, taps)` along one axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scheme {
    pub(in crate::conv) points: usize,
    pub(in crate::conv) taps: usize,
}

const fn of(points: usize, taps: usize) -> Scheme {
    Scheme { points, taps }
}

impl Scheme {
    /// Leaves the axis as it is.
    pub const PLAIN: Scheme = of(1, 1);
    /// The most points whose rounding errors are small enough on two axes at once.
    pub const MOST_IN_A_PLANE: usize = 6;

    /// The larger ones come first, since they usually win.
    #[rustfmt::skip]
    pub const ALL: [Scheme; 12] = [
        of(6, 3), of(6, 2), of(6, 4), of(6, 5), of(8, 3), of(8, 4), of(8, 5),
        of(5, 2), of(5, 3), of(4, 2), of(4, 3), Scheme::PLAIN,
    ];

    pub fn outputs(self) -> usize {
        self.points - self.taps + 1
    }
}

/// One axis under a scheme.
#[derive(Clone, Copy, Debug)]
pub(in crate::conv) struct TiledAxis {
    pub axis: Axis,
    pub scheme: Scheme,
    /// A segment has every `tap_step`-th tap, and a tile has every `output_step`-th output.
    pub tap_step: usize,
    pub output_step: usize,
    pub segments: usize,
    pub tiles: usize,
}

impl TiledAxis {
    /// `None` unless the scheme saves multiplications on this axis, or is plain.
    pub fn new(axis: &Axis, scheme: Scheme) -> Option<TiledAxis> {
        let (segments, tiles) = (axis.kernel, axis.output);
        let plain = TiledAxis { axis: *axis, scheme, tap_step: 1, output_step: 1, segments, tiles };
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
        let saves = tiles * segments * scheme.points < axis.output * axis.kernel;
        saves.then_some(TiledAxis { tap_step, output_step, segments, tiles, ..plain })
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

    /// An axis whose window at a tile's first output covers all of the tile's input.
    pub(super) fn input_axis(&self) -> Axis {
        let mut axis = self.axis;
        axis.kernel = self.padded_taps() + (self.scheme.outputs() - 1) * self.tap_step;
        axis
    }

    /// An axis over the outputs, whose window at a tile's first output covers all of the tile's.
    pub(super) fn output_axis(&self) -> Axis {
        let mut axis = Axis::pointwise(self.axis.output);
        (axis.kernel, axis.dilation) = (self.scheme.outputs(), self.output_step);
        axis
    }
}
