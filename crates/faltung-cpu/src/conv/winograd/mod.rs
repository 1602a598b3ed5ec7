//! Winograd's minimal filtering, on the last two axes.
//!
//! Outputs are cut into tiles. A tile's input and the weights are taken to a few *points*, where
//! the convolution is one matrix product for each point, with far fewer multiplications in all.
//!
//! A [`Scheme`] takes taps that lie as far apart in the input as the tile's outputs do. So a kernel
//! is cut into *segments* of such taps, which the product sums over like channels. That one device
//! covers strides, long kernels, and the axes that are not transformed, whose segments are single
//! taps. Under dilation, tiles interleave instead.
//!
//! A fill value would spread over its whole tile, so both passes report one: see
//! [`rounding`](super::rounding).

mod forward;
mod kernels;
mod scheme;
mod transform;
mod weight_grad;

use std::array;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faltung_core::{Axis, Result};
pub(super) use forward::forward;
pub(super) use scheme::{Scheme, Tiled};
use transform::{Grid, Map, Transform};
pub(super) use weight_grad::weight_grad;

use super::blocks::{self, Block, Blocks};
use super::problem::{AXES, Image, Problem};
use super::rounding::Doubt;
use super::window::{Region, staged_pixels};
use crate::Cpu;
use crate::memory::Scratch;
use crate::threads::pieces;
use crate::tile::Panels;
use crate::walk::fill_offsets;

/// The channels that are staged at once.
const STAGED: usize = 128;

/// How many groups are transformed together, since one small group would not fill the vectors. The
/// outputs of each are a single panel.
pub(super) fn bundle(cpu: Cpu, problem: &Problem) -> usize {
    let fits = problem.outputs <= Panels::widest::<f32>(cpu.isa) && problem.inputs <= STAGED / 2;
    if fits { (STAGED / problem.inputs.max(problem.outputs)).min(problem.groups) } else { 1 }
}

/// A problem cut into tiles. Its blocks count tiles, not outputs.
struct Tiling<'a> {
    cpu: Cpu,
    problem: &'a Problem,
    axes: [Tiled; AXES],
    points: usize,
    segments: usize,
    basis: Transform,
    bundle: usize,
    /// Whether a tile may have held a fill value.
    has_fill: AtomicBool,
}

/// A matrix for each point: `[point][row][column]`.
#[derive(Clone, Copy)]
struct Stack {
    start: *mut f32,
    point: usize,
    row: usize,
}

impl Stack {
    fn at(&self, point: usize) -> *mut f32 {
        self.start.wrapping_add(point * self.point)
    }
}

/// What a thread keeps from one block to the next.
struct Worker {
    staged: Scratch<f32>,
    /// The input, the weights and the output, at the points.
    x: Scratch<f32>,
    w: Scratch<f32>,
    y: Scratch<f32>,
    /// The tables of the left operand and of the sums.
    rows: Vec<isize>,
    depth: Vec<isize>,
    sum_rows: Vec<isize>,
}

impl Worker {
    fn new() -> Result<Worker> {
        let (staged, x, w, y) =
            (Scratch::new(0)?, Scratch::new(0)?, Scratch::new(0)?, Scratch::new(0)?);
        Ok(Worker { staged, x, w, y, rows: Vec::new(), depth: Vec::new(), sum_rows: Vec::new() })
    }
}

impl<'a> Tiling<'a> {
    fn new(cpu: Cpu, problem: &'a Problem, [rows, columns]: [Scheme; 2]) -> Self {
        let schemes = [Scheme::PLAIN, Scheme::PLAIN, rows, columns];
        let axes: [Tiled; AXES] = array::from_fn(|axis| {
            Tiled::new(&problem.axes[axis], schemes[axis]).expect("the planner tried it")
        });
        let points = [rows.points, columns.points];
        let (basis, segments) = (
            Transform::new(cpu.isa, Map::Basis, points, points),
            axes.iter().map(|axis| axis.segments).product(),
        );
        Tiling {
            cpu,
            problem,
            axes,
            points: rows.points * columns.points,
            segments,
            basis,
            bundle: bundle(cpu, problem),
            has_fill: AtomicBool::new(false),
        }
    }

    fn note_fill(&self, has_fill: bool) {
        if has_fill {
            self.has_fill.store(true, Relaxed);
        }
    }

    fn doubt(&self) -> Doubt {
        Doubt::Fill.only_if(self.has_fill.load(Relaxed))
    }

    /// Something of each of the two axes that can be transformed.
    fn plane<T>(&self, value: impl Fn(&Tiled) -> T) -> [T; 2] {
        [value(&self.axes[AXES - 2]), value(&self.axes[AXES - 1])]
    }

    fn transform(&self, map: Map, len: fn(Scheme) -> usize) -> Transform {
        Transform::new(
            self.cpu.isa,
            map,
            self.plane(|axis| axis.scheme.points),
            self.plane(|axis| len(axis.scheme)),
        )
    }

    fn extent(&self) -> [usize; AXES] {
        self.axes.map(|axis| axis.tiles)
    }

    /// Blocks of at most `most` tiles, each of which makes `tasks` tasks for the threads of `cpu`.
    fn blocks(&self, cpu: Cpu, most: usize, tasks: usize) -> Blocks {
        let periods = self.axes.map(|axis| axis.tiles.div_ceil(axis.output_step));
        let extent = array::from_fn(|axis| periods[axis] * self.axes[axis].output_step);
        let input_axes = self.axes.map(|axis| axis.input_axis());
        let fits = |size: [usize; AXES]| {
            let reach = array::from_fn(|axis| self.axes[axis].origin(size[axis] - 1) + 1);
            let staged = staged_pixels(&input_axes, reach)
                .saturating_mul(STAGED.min(self.bundle * self.problem.inputs) * 4);
            blocks::volume(size) <= most && staged <= 2 * cpu.cache
        };
        let wanted = cpu.threads.div_ceil(tasks);
        Blocks::new(extent, &extent.map(Axis::pointwise), wanted, fits)
            .balanced(cpu, tasks)
            .within_periods(periods)
    }

    /// The groups of a bundle.
    fn members(&self, bundle: usize) -> Range<usize> {
        bundle * self.bundle..self.problem.groups.min((bundle + 1) * self.bundle)
    }

    /// Whole vectors of channels.
    fn padded(&self, channels: usize) -> usize {
        channels.next_multiple_of(self.cpu.isa.lanes::<f32>())
    }

    /// The elements of a [`Stack`] of `rows` by `columns`, and that stack at a start to be given.
    fn stack(&self, rows: usize, columns: usize, pitched: bool) -> (usize, Stack) {
        let row = if pitched { self.cpu.pitch::<f32>(columns) } else { self.padded(columns) };
        let point = self.cpu.pitch::<f32>(rows * row);
        (self.points * point, Stack { start: std::ptr::null_mut(), point, row })
    }

    fn reserve(
        &self,
        scratch: &mut Scratch<f32>,
        rows: usize,
        columns: usize,
        pitched: bool,
    ) -> Result<Stack> {
        let (len, stack) = self.stack(rows, columns, pitched);
        Ok(Stack { start: scratch.reserve(len)?, ..stack })
    }

    /// The points of one row of a stack.
    fn grid(&self, stack: Stack, row: usize) -> Grid {
        let steps = [self.axes[AXES - 1].scheme.points * stack.point, stack.point];
        Grid {
            start: stack.start.wrapping_add(row * stack.row),
            steps: steps.map(|step| step as isize),
        }
    }

    /// The offset of each segment's first tap, where taps have these strides.
    fn segment_offsets(&self, strides: [isize; AXES]) -> Vec<isize> {
        combine(|axis| {
            (0..self.axes[axis].segments)
                .map(move |segment| self.axes[axis].first_tap(segment) as isize * strides[axis])
        })
    }

    /// Takes some channels of `x` under a block to the points, as `[point][tile][segment][channel]`
    /// with whole vectors of channels.
    ///
    /// # Safety
    /// `x` is readable.
    unsafe fn inputs(
        &self,
        worker: &mut Worker,
        block: &Block,
        channels: Range<usize>,
    ) -> Result<Stack> {
        let width = self.padded(channels.len());
        let stack = self.reserve(
            &mut worker.x,
            blocks::volume(blocks::size(block)),
            self.segments * width,
            true,
        )?;
        let (axes, steps) =
            (self.axes.map(|axis| axis.input_axis()), self.plane(|axis| axis.tap_step));
        let source =
            Source { image: &self.problem.x, axes, steps, transform: &self.basis, segmented: true };
        // SAFETY: the caller's promise, and the stack has a row for each tile.
        unsafe { self.enter(&source, block, channels, stack, &mut worker.staged)? };
        Ok(stack)
    }

    unsafe fn enter(
        &self,
        source: &Source,
        block: &Block,
        channels: Range<usize>,
        to: Stack,
        scratch: &mut Scratch<f32>,
    ) -> Result<()> {
        let origin = |axis: usize, tile: usize| self.axes[axis].origin(tile);
        let origins: Block = array::from_fn(|axis| {
            origin(axis, block[axis].start)..origin(axis, block[axis].end - 1) + 1
        });
        let width = self.padded(channels.len()) as isize;
        for first in channels.clone().step_by(STAGED) {
            let piece = first..channels.end.min(first + STAGED);
            let (len, to) =
                (piece.len(), Stack { start: to.start.wrapping_add(first - channels.start), ..to });
            let region = Region {
                image: source.image,
                axes: &source.axes,
                block: &origins,
                channels: piece,
            };
            // SAFETY: the caller's promise.
            let window = unsafe { region.open_adjacent(self.cpu, scratch)? };
            let steps = [0, 1]
                .map(|axis| window.tap_strides[AXES - 2 + axis] * source.steps[axis] as isize);
            let from = Grid { start: window.start.cast_mut(), steps };
            let segments =
                if source.segmented { self.segment_offsets(window.tap_strides) } else { vec![0] };
            let origins = &origins;
            let tiles = combine(|axis| {
                block[axis].clone().map(move |tile| {
                    (origin(axis, tile) - origins[axis].start) as isize
                        * window.position_strides[axis]
                })
            });
            for (row, tile) in tiles.into_iter().enumerate() {
                for (index, segment) in (0..).zip(&segments) {
                    // SAFETY: the window has every tap of every origin.
                    self.note_fill(unsafe {
                        source.transform.enter(
                            self.grid(to, row).offset(index * width),
                            from.offset(tile + segment),
                            len,
                        )
                    });
                }
            }
        }
        Ok(())
    }

    /// The offset in a row of [`inputs`](Self::inputs) of each segment's first `channels`.
    fn channel_offsets(&self, table: &mut Vec<isize>, channels: usize, of: usize) {
        fill_offsets(table, [(self.segments, self.padded(of) as isize), (channels, 1)]);
    }
}

/// An image as tiles read it.
struct Source<'a> {
    image: &'a Image,
    axes: [Axis; AXES],
    /// The taps of those axes from one of a tile's pixels to the next.
    steps: [usize; 2],
    transform: &'a Transform,
    segmented: bool,
}

/// The sums of one offset from each axis, in row-major order.
fn combine<I: Iterator<Item = isize>>(offsets: impl Fn(usize) -> I) -> Vec<isize> {
    let mut sums = vec![0];
    for axis in 0..AXES {
        let own: smallvec::SmallVec<[isize; 16]> = offsets(axis).collect();
        if own[..] != [0] {
            sums = sums
                .iter()
                .flat_map(|outer| own.iter().map(move |offset| outer + offset))
                .collect();
        }
    }
    sums
}

/// Of the channels of some groups, those from the first one's `own` to the last one's.
fn across(groups: &Range<usize>, per_group: usize, own: &Range<usize>) -> Range<usize> {
    groups.start * per_group + own.start..(groups.end - 1) * per_group + own.end
}

/// `0..channels` in chunks of about `most` that start on whole vectors of any instruction set.
fn chunks(channels: usize, most: usize) -> Vec<Range<usize>> {
    let lanes = crate::simd::MAX_LANES;
    let vectors = pieces(0..channels.div_ceil(lanes), (most / lanes).max(1));
    vectors.map(|vectors| vectors.start * lanes..channels.min(vectors.end * lanes)).collect()
}
