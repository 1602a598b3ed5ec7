//! Winograd's minimal filtering, on the last two axes.
//!
//! Outputs are cut into tiles. A tile's input and the weights are transformed to values at a few
//! interpolation *points*, where the convolution is one GEMM for each point, with far fewer
//! multiplications in all.
//!
//! A [`Scheme`] takes taps that lie as far apart in the input as the tile's outputs do. So a kernel
//! is cut into *segments* of such taps, which the GEMM sums over like channels. That covers
//! strides, long kernels, and the axes that are not transformed, whose segments are single taps.
//! Under dilation, tiles interleave instead.
//!
//! A fill value would spread over its whole tile, so both passes report one: see
//! [`rounding`](super::rounding).

pub(super) mod cost;
mod fused;
mod nonfused;
mod scheme;
mod stages;
mod toom_cook;
mod transform;
mod weight_grad;
mod weights;

use std::array;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faltung_core::{Axis, DType::F32, Result};
use fused::FEW_TILES;
pub(super) use fused::Fused;
pub(super) use nonfused::Nonfused;
pub use scheme::Scheme;
use scheme::TiledAxis;
use transform::{Grid, Matrix, Transform};
pub(super) use weight_grad::WeightGrad;

use super::problem::Problem;
use super::rounding::Doubt;
use crate::gemm::Panels;
use crate::runtime::memory::Scratch;
use crate::runtime::{Cpu, pieces};
use crate::simd::{MAX_LANES, Ptr};
use crate::view::blocks::{self, Block, Blocks};
use crate::view::walk::fill_offsets;
use crate::view::{AXES, Address, Image, Region, staged_pixels};

/// The channels that are staged at once.
const STAGED: usize = 128;

/// The schemes of the last two axes.
type Schemes = [Scheme; 2];
/// Cuts blocks further for the thread split.
type Refine<'a> = &'a mut dyn FnMut(Blocks, &[Axis; AXES]) -> Blocks;

/// How many groups are transformed together, as a *bundle*, since one small group would not fill
/// the vectors. The outputs of each are a single panel.
fn bundle(cpu: Cpu, problem: &Problem) -> usize {
    let fits = problem.outputs <= Panels::nr(cpu.isa, F32) && problem.inputs <= STAGED / 2;
    if fits { (STAGED / problem.inputs.max(problem.outputs)).min(problem.groups) } else { 1 }
}

/// A problem cut into tiles. Its blocks count tiles, not outputs.
struct Tiling {
    cpu: Cpu,
    problem: Problem,
    axes: [TiledAxis; AXES],
    points: usize,
    segments: usize,
    bundle: usize,
    /// Whether a tile may have held a fill value.
    has_fill: AtomicBool,
}

/// One operand of the GEMMs: a matrix for each point, whose columns are adjacent.
#[derive(Clone, Copy)]
struct Stack {
    start: Ptr<f32>,
    /// The strides of the points, the rows and the segments. `y` has no segments.
    point: usize,
    row: usize,
    segment: usize,
}

impl Stack {
    fn at(&self, point: usize, column: usize) -> Address {
        Address::new(self.start.add(point * self.point + column))
    }

    /// The part from this row and column on.
    fn skip(self, row: usize, column: usize) -> Stack {
        Stack { start: self.start.add(row * self.row + column), ..self }
    }
}

/// An image as tiles read it, and its transform.
struct Source {
    image: Image,
    axes: [Axis; AXES],
    /// The taps of those axes from one of a tile's pixels to the next.
    steps: [usize; 2],
    transform: Transform,
    is_segmented: bool,
}

impl Tiling {
    fn new(cpu: Cpu, problem: Problem, [rows, columns]: Schemes) -> Tiling {
        let schemes = [Scheme::PLAIN, Scheme::PLAIN, rows, columns];
        let axes: [TiledAxis; AXES] = array::from_fn(|axis| {
            TiledAxis::new(&problem.axes[axis], schemes[axis]).expect("it is a candidate")
        });
        let points = rows.points * columns.points;
        let segments = axes.iter().map(|axis| axis.segments).product();
        let bundle = bundle(cpu, &problem);
        Tiling { cpu, problem, axes, points, segments, bundle, has_fill: AtomicBool::new(false) }
    }

    fn note_fill(&self, has_fill: bool) {
        if has_fill {
            self.has_fill.store(true, Relaxed);
        }
    }

    fn doubt(&self) -> Doubt {
        Doubt::Fill.only_if(self.has_fill.load(Relaxed))
    }

    /// A property of each of the last two axes, which are the ones that can be transformed.
    fn plane(&self, value: impl Fn(&TiledAxis) -> usize) -> [usize; 2] {
        [value(&self.axes[AXES - 2]), value(&self.axes[AXES - 1])]
    }

    fn transform(&self, matrix: Matrix, len: fn(Scheme) -> usize) -> Transform {
        let points = self.plane(|axis| axis.scheme.points);
        Transform::new(self.cpu.isa, matrix, points, self.plane(|axis| len(axis.scheme)))
    }

    /// `x` with the input transform.
    fn input(&self) -> Source {
        let axes = self.axes.map(|axis| axis.input_axis());
        let steps = self.plane(|axis| axis.tap_step);
        let transform = self.transform(Matrix::B, |scheme| scheme.points);
        Source { image: self.problem.x, axes, steps, transform, is_segmented: true }
    }

    /// `y` with the filter transform, as the weight gradient reads it.
    fn gradient(&self) -> Source {
        let axes = self.axes.map(|axis| axis.output_axis());
        let transform = self.transform(Matrix::G, Scheme::outputs);
        Source { image: self.problem.y, axes, steps: [1, 1], transform, is_segmented: false }
    }

    fn extent(&self) -> [usize; AXES] {
        self.axes.map(|axis| axis.tiles)
    }

    /// Blocks of at most `most` tiles, which `refine` may cut further.
    fn blocks(&self, most: usize, refine: Refine) -> Blocks {
        let periods = self.axes.map(|axis| axis.tiles.div_ceil(axis.output_step));
        let extent = array::from_fn(|axis| periods[axis] * self.axes[axis].output_step);
        let input_axes = self.axes.map(|axis| axis.input_axis());
        let pixel = 4 * STAGED.min(self.bundle * self.problem.inputs);
        let fits = |size: [usize; AXES]| {
            let reach = || array::from_fn(|axis| self.axes[axis].origin(size[axis] - 1) + 1);
            blocks::volume(size) <= most
                && staged_pixels(&input_axes, reach()).saturating_mul(pixel) <= 2 * self.cpu.cache
        };
        let axes = &extent.map(Axis::pointwise);
        refine(Blocks::new(extent, axes, &fits), axes).aligned_to(periods)
    }

    fn bundles(&self) -> usize {
        self.problem.groups.div_ceil(self.bundle)
    }

    /// The groups of a bundle.
    fn groups(&self, bundle: usize) -> Range<usize> {
        bundle * self.bundle..self.problem.groups.min((bundle + 1) * self.bundle)
    }

    /// A number of channels rounded up to whole vectors.
    fn padded(&self, channels: usize) -> usize {
        channels.next_multiple_of(self.cpu.isa.lanes(F32))
    }

    /// The elements of a [`Stack`] with `rows` rows that are `row` apart.
    fn stack_len(&self, rows: usize, row: usize) -> usize {
        self.points * self.cpu.pitch(F32, rows * row)
    }

    fn stack(&self, start: Ptr<f32>, rows: usize, row: usize) -> Stack {
        Stack { start, point: self.cpu.pitch(F32, rows * row), row, segment: 0 }
    }

    /// A stack of weights, whose rows are `[segment][input]`.
    fn weight_stack(&self, start: Ptr<f32>, inputs: usize, outputs: usize) -> Stack {
        let row = self.padded(outputs);
        Stack { segment: inputs * row, ..self.stack(start, self.segments * inputs, row) }
    }

    fn reserve(&self, scratch: &mut Scratch, rows: usize, row: usize) -> Result<Stack> {
        Ok(self.stack(scratch.reserve(self.stack_len(rows, row))?, rows, row))
    }

    /// Room for the transformed input. A tile's row is `[segment][channel]`, in whole vectors.
    fn reserve_input(&self, scratch: &mut Scratch, tiles: usize, channels: usize) -> Result<Stack> {
        let segment = self.padded(channels);
        let row = self.cpu.pitch(F32, self.segments * segment);
        Ok(Stack { segment, ..self.reserve(scratch, tiles, row)? })
    }

    /// The offset in such a row of each segment's first `channels`, if it has `all` of them.
    fn channel_offsets(&self, table: &mut Vec<isize>, channels: usize, all: usize) {
        fill_offsets(table, &[self.segments, channels], &[self.padded(all) as isize, 1]);
    }

    /// The points of one segment of one row of a stack.
    fn grid(&self, stack: Stack, row: usize, segment: usize) -> Grid {
        let point = stack.point as isize;
        let steps = [self.axes[AXES - 1].scheme.points as isize * point, point];
        Grid { start: stack.start.add(row * stack.row + segment * stack.segment), steps }
    }

    /// The offset of each segment's first tap, where taps have these strides.
    fn segment_offsets(&self, strides: [isize; AXES]) -> Vec<isize> {
        combine(self.axes.map(|axis| axis.segments), &|axis, segment| {
            self.axes[axis].first_tap(segment) as isize * strides[axis]
        })
    }

    /// Transforms some channels of a block to `to`, with a row for each tile.
    ///
    /// # Safety
    /// The source is readable, and `to` has room for whole vectors of the channels.
    unsafe fn transform_block(
        &self,
        source: &Source,
        block: &Block,
        channels: Range<usize>,
        to: Stack,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let origin = |axis: usize, tile: usize| self.axes[axis].origin(block[axis].start + tile);
        let origins: &Block =
            &array::from_fn(|axis| origin(axis, 0)..origin(axis, block[axis].len() - 1) + 1);
        for first in channels.clone().step_by(STAGED) {
            let piece = first..channels.end.min(first + STAGED);
            let to = to.skip(0, first - channels.start);
            let region = Region::new(source.image, &source.axes, origins, piece.clone());
            // SAFETY: the caller's promise.
            let window = unsafe { region.open_channels_last(self.cpu, scratch)? };
            let taps = window.tap_strides;
            let steps = [0, 1].map(|axis| taps[AXES - 2 + axis] * source.steps[axis] as isize);
            let corner = Grid { start: window.start.cast(), steps };
            let segments = if source.is_segmented { self.segment_offsets(taps) } else { vec![0] };
            let tiles = combine(blocks::size(block), &|axis, tile| {
                (origin(axis, tile) - origins[axis].start) as isize * window.position_strides[axis]
            });
            let (transform, points) = (&source.transform, self.grid(to, 0, 0));
            let mut places = Vec::with_capacity(tiles.len() * segments.len());
            for (row, tile) in tiles.into_iter().enumerate() {
                places.extend(segments.iter().enumerate().map(|(index, segment)| {
                    transform
                        .whole_tile((row * to.row + index * to.segment) as isize, tile + segment)
                }));
            }
            // SAFETY: the window has every tap of every origin.
            self.note_fill(unsafe {
                transform.apply(points.sink(), points.steps, corner, piece.len(), &places)
            });
        }
        Ok(())
    }

    /// The input that the block after this one is likely to read, if that is one run of memory.
    ///
    /// # Safety
    /// The input is readable.
    unsafe fn following(&self, block: &Block, channels: Range<usize>) -> (Address, usize) {
        let outputs: Block = array::from_fn(|axis| {
            let first = self.axes[axis].origin(block[axis].start);
            first..first + block[axis].len() * self.axes[axis].scheme.outputs()
        });
        let is_whole = |axis: usize| block[axis].len() == self.axes[axis].tiles;
        let is_one_run =
            (0..AXES).skip_while(|&axis| outputs[axis].len() == 1).skip(1).all(is_whole);
        let region = Region::new(self.problem.x, &self.problem.axes, &outputs, channels);
        // SAFETY: the caller's promise.
        let (start, bytes) = unsafe { region.following() };
        (start, if is_one_run { bytes } else { 0 })
    }
}

/// The sums of one `offset(axis, index)` from each axis of a box, in row-major order.
fn combine(size: [usize; AXES], offset: &dyn Fn(usize, usize) -> isize) -> Vec<isize> {
    let mut sums = Vec::with_capacity(blocks::volume(size));
    sums.push((0..AXES).map(|axis| offset(axis, 0)).sum());
    for axis in (0..AXES).rev() {
        let inner = sums.len();
        for step in (1..size[axis]).map(|index| offset(axis, index) - offset(axis, 0)) {
            (0..inner).for_each(|index| sums.push(sums[index] + step));
        }
    }
    sums
}

/// The smallest range of channels that holds the channels `own` of each of the groups.
fn across(groups: &Range<usize>, per_group: usize, own: &Range<usize>) -> Range<usize> {
    groups.start * per_group + own.start..(groups.end - 1) * per_group + own.end
}

/// `0..channels` in chunks of about `most` that start on whole vectors of any instruction set.
fn cut_channels(channels: usize, most: usize) -> Vec<Range<usize>> {
    let vectors = pieces(0..channels.div_ceil(MAX_LANES), (most / MAX_LANES).max(1));
    vectors.map(|own| own.start * MAX_LANES..channels.min(own.end * MAX_LANES)).collect()
}
