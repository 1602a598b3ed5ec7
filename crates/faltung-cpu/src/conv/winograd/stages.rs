//! The stages of a forward pass, which its fused and its non-fused schedule share.
//!
//! `y[point, tile, output] = Σ x[point, tile, segment, input] w[point, segment, input, output]`

use std::array;
use std::ops::Range;
use std::sync::Arc;

use faltung_core::{DType::F32, Result};

use super::transform::{Matrix, Tile, Transform};
use super::{Scheme, Source, Stack, Tiling, cut_channels};
use crate::conv::rounding::Doubt;
use crate::gemm::microkernel::{A, B, C, multiply};
use crate::gemm::{Epilogue, Format, Packed, Panels, Sink, Workspace, run_tasks};
use crate::runtime::memory::{PackedCache, Scratch};
use crate::runtime::share;
use crate::view::Address;
use crate::view::blocks::{self, Block};
use crate::view::copy::GRAIN;
use crate::view::walk::fill_offsets;

/// The terms that one GEMM sums. More would push its weights out of L1, and round worse.
const DEPTH: usize = 128;

pub(super) struct Stages {
    pub tiling: Tiling,
    pub panels: Panels,
    /// The inputs that one GEMM sums over.
    pub chunks: Vec<Range<usize>>,
    /// Whether all weights are transformed beforehand, to a stack for each group, panel and chunk.
    /// Otherwise each is transformed when it is needed, and never leaves the cache.
    pub shares_weights: bool,
    /// The elements of the largest of those stacks.
    pitch: usize,
    pub input: Source,
    filter: Transform,
    output: Transform,
}

/// The GEMMs of one panel of some groups, for some chunks and points.
pub(super) struct Products<'a> {
    pub x: Stack,
    pub y: Stack,
    pub shared_weights: Option<&'a Packed>,
    pub tiles: usize,
    pub groups: Range<usize>,
    pub panel: usize,
    pub chunks: Range<usize>,
    pub points: Range<usize>,
}

impl Stages {
    pub fn new(tiling: Tiling, panels: Panels, shares_weights: bool) -> Stages {
        let depth = if shares_weights { DEPTH } else { DEPTH / 2 };
        let chunks = cut_channels(tiling.problem.inputs, depth / tiling.segments);
        let width = tiling.padded(panels.columns(0).len());
        let pitch = tiling.stack_len(tiling.segments * chunks[0].len(), width);
        let input = tiling.input();
        let filter = tiling.transform(Matrix::G, |scheme| scheme.taps);
        let output = tiling.transform(Matrix::A, Scheme::outputs);
        Stages { tiling, panels, chunks, shares_weights, pitch, input, filter, output }
    }

    /// Transforms all weights, if they are shared.
    ///
    /// # Safety
    /// The weights are readable.
    pub unsafe fn weights(&self, cache: Option<&PackedCache>) -> Result<Option<Arc<Packed>>> {
        if !self.shares_weights {
            return Ok(None);
        }
        let tiling @ Tiling { cpu, problem, .. } = &self.tiling;
        let (panels, chunks) = (self.panels.count, self.chunks.len());
        let axes = tiling.axes.map(|axis| [axis.scheme.points, axis.scheme.taps, axis.tap_step]);
        let format = Format::Winograd { axes, panels, chunks };
        let cache = cache.map(|cache| (cache, problem.key(*cpu, F32, format)));
        // Each stack is made in a few pieces, so that even a single one keeps the threads busy.
        let stacks = problem.groups * panels * chunks;
        let pieces = self.chunks[chunks - 1].len().div_ceil(16);
        let packed = Packed::get(cache, F32, stacks * self.pitch, &|all| {
            let cpu = cpu.for_work(stacks * self.pitch, GRAIN / 2);
            run_tasks(cpu, stacks * pieces, &|Workspace { staged, .. }, task| {
                let (index, piece) = (task / pieces, task % pieces);
                let (group, panel) = (index / chunks / panels, index / chunks % panels);
                let chunk = &self.chunks[index % chunks];
                let rows = share(chunk.len(), pieces, piece);
                let inputs = chunk.start + rows.start..chunk.start + rows.end;
                let weights = problem.weights(group..group + 1, self.panels.columns(panel), inputs);
                let start = all.cast().add(index * self.pitch);
                let stack = tiling.weight_stack(start, chunk.len(), weights.outputs);
                let to = stack.skip(rows.start, 0);
                // SAFETY: the caller's promise, and each task has its own rows of a stack.
                unsafe { tiling.transform_weights(&self.filter, &weights, to, staged) }
            })?;
            Ok(tiling.doubt() == Doubt::Fill)
        })?;
        tiling.note_fill(packed.has_fill);
        Ok(Some(packed))
    }

    /// Meanwhile it prefetches some of the `following` input.
    ///
    /// # Safety
    /// `x` and `y` have a row for each tile, no other thread uses those points of `y`, and the
    /// weights are readable.
    pub unsafe fn multiply(
        &self,
        workspace: &mut Workspace,
        products: Products,
        following: &mut (Address, usize),
    ) -> Result<()> {
        let Products { x, y, shared_weights, tiles, groups, panel, chunks, points } = products;
        let Workspace { b: scratch, staged, a_rows, a_depth, c_rows, .. } = workspace;
        let tiling @ Tiling { cpu, problem, .. } = &self.tiling;
        let columns = self.panels.columns(panel);
        fill_offsets(a_rows, &[tiles], &[x.row as isize]);
        fill_offsets(c_rows, &[tiles], &[y.row as isize]);
        for chunk in chunks.clone() {
            let inputs = &self.chunks[chunk];
            tiling.channel_offsets(a_depth, inputs.len(), groups.len() * problem.inputs);
            for (member, group) in groups.clone().enumerate() {
                let index = (group * self.panels.count + panel) * self.chunks.len() + chunk;
                let start = match shared_weights {
                    Some(shared) => shared.start.cast().add(index * self.pitch),
                    None => scratch.reserve(self.pitch)?,
                };
                let w = tiling.weight_stack(start, inputs.len(), columns.len());
                if shared_weights.is_none() {
                    let own = problem.weights(group..group + 1, columns.clone(), inputs.clone());
                    // SAFETY: the caller's promise, and the scratch has room for the stack.
                    unsafe { tiling.transform_weights(&self.filter, &own, w, staged)? };
                }
                for point in points.clone() {
                    let next = match point + 1 < points.end {
                        true => w.at(point + 1, 0),
                        false => w.at(points.start, self.pitch),
                    };
                    let start = x.at(point, member * problem.inputs + inputs.start);
                    let a = A { start, rows: a_rows, depth: a_depth };
                    let b = B::new(w.at(point, 0), w.row).prefetching((next, 4 * w.point));
                    let b = b.then_prefetching(following, tiles, a_depth.len());
                    let sink = Sink::plain(y.at(point, member * problem.outputs));
                    let sink = sink.for_terms(chunk == chunks.start, true);
                    let c = C { sink, rows: c_rows, columns: columns.len(), is_cold: false };
                    // SAFETY: the caller's promise, and the tables stay within the stacks.
                    unsafe { multiply(cpu.isa, DEPTH, a, b, c) };
                }
            }
        }
        Ok(())
    }

    /// Transforms a block's results from the points to `y`. Tiles that interleave are written one
    /// phase at a time, since the outputs of one phase form a box.
    ///
    /// # Safety
    /// `from` has a row for each tile. These channels of the block are writable and this thread's.
    pub unsafe fn write(
        &self,
        from: Stack,
        block: &Block,
        channels: Range<usize>,
        epilogue: Epilogue,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let tiling @ Tiling { cpu, axes, problem, .. } = &self.tiling;
        let (size, steps) = (blocks::size(block), tiling.plane(|axis| axis.output_step));
        let tile = tiling.plane(|axis| axis.scheme.outputs());
        let phases = [steps[0].min(size[2]), steps[1].min(size[3])];
        let mut tiles = Vec::with_capacity(blocks::volume(size));
        for index in 0..phases[0] * phases[1] {
            let phase = [0, 0, index / phases[1], index % phases[1]];
            let origin = |axis: usize| axes[axis].origin(block[axis].start + phase[axis]);
            let image = problem.y.at(|axis| origin(axis) as isize);
            let image = image.step_by(|axis| axes[axis].output_step);
            let outputs = &array::from_fn(|axis| {
                let (own, step) = (&axes[axis], axes[axis].output_step);
                let covered = (size[axis] - phase[axis]).div_ceil(step) * own.scheme.outputs();
                0..covered.min((own.axis.output - origin(axis)).div_ceil(step))
            });
            let mut target = epilogue.target(image, outputs, channels.clone(), scratch)?;
            let [.., height, width] = target.size;
            let [sample, layer, strides @ ..] = target.sums.strides;
            tiles.clear();
            for plane in 0..size[0] * size[1] {
                let (batch, depth) = (plane / size[1], plane % size[1]);
                let corner = batch as isize * sample + depth as isize * layer;
                for (down, y) in (0..height).step_by(tile[0]).enumerate() {
                    let first = (plane * size[2] + phase[2] + down * steps[0]) * size[3] + phase[3];
                    tiles.extend((0..width).step_by(tile[1]).enumerate().map(|(across, x)| Tile {
                        to: corner + y as isize * strides[0] + x as isize * strides[1],
                        from: ((first + across * steps[1]) * from.row) as isize,
                        kept: [tile[0].min(height - y), tile[1].min(width - x)],
                    }));
                }
            }
            // SAFETY: the caller's promise; the kept parts of the tiles cover the target.
            unsafe {
                let (sink, points) = (target.sink(cpu.isa), tiling.grid(from, 0, 0));
                self.output.apply(sink, strides, points, channels.len(), &tiles);
                target.finish(cpu.isa)?;
            }
        }
        Ok(())
    }
}
