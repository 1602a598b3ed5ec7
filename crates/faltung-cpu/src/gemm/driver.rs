//! The blocked GEMM driver, which runs `matmul` and direct convolution.
//!
//! ```text
//! for each block of rows and slice of panels      a task
//!     for each chunk of channels                  this part of A stays in L2
//!         for each panel of B                     packed once for all tasks, or here
//!             for each MR rows                    the micro-kernel
//! ```

use std::mem::replace;
use std::ops::Range;
use std::sync::Arc;

use faltung_core::{Axis, DType, PerDim, Result};
use smallvec::SmallVec;

use super::microkernel::{A, B, C, multiply};
use super::{Epilogue, Format, Key, Packed, Panels, Workspace, pack_panel, run_tasks};

use crate::runtime::memory::{PackedCache, Scratch};
use crate::runtime::{Cpu, Work, share};
use crate::simd::wide;
use crate::view::blocks::{self, Block, Blocks};
use crate::view::copy::GRAIN;
use crate::view::walk::{self, Dim, fill_offsets};
use crate::view::{AXES, Address, Filter, Image, Region, Weights, staged_pixels};

/// The most channels of A that are staged at once.
const MAX_CHUNK: usize = 512;
/// The most terms in one running sum.
const MAX_TERMS: usize = 2048;
/// The most columns of one task, whose block of C is read again for each chunk.
const MAX_SLICE: usize = 1024;
/// With at most this many rows of A, neither packing B nor prefetching pays.
const FEW_ROWS: usize = 16;
/// The most bytes of B that are packed for all tasks of one call.
const MAX_SHARED: usize = 64 << 20;

/// `c[position, column] = Σ a[position + tap, channel] b[tap, channel, column]`
///
/// That is a convolution by implicit im2col. With one tap, it is a plain matrix product.
#[derive(Clone, Copy)]
pub(crate) struct Gemm {
    pub axes: [Axis; AXES],
    pub channels: usize,
    pub columns: usize,
    pub a: Image,
    pub b: Filter,
    pub c: Image,
}

impl Gemm {
    fn extent(&self) -> [usize; AXES] {
        self.axes.map(|axis| axis.output)
    }

    fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.kernel).product()
    }
}

/// Some rows and columns of B, in one matrix of one product.
struct Part {
    number: usize,
    matrix: usize,
    channels: Range<usize>,
    columns: Range<usize>,
}

pub(crate) struct GemmPlan {
    cpu: Cpu,
    dtype: DType,
    /// Products with the same channels and columns, none larger than the first. A task computes the
    /// same block of each.
    pub gemms: SmallVec<[Gemm; 1]>,
    /// The matrices of each product, with their strides in A, B and C.
    batch: PerDim<Dim<3>>,
    blocks: Blocks,
    /// All panels, in the order `[matrix][panel][gemm]`, are cut into this many slices.
    slices: usize,
    panels: Panels,
    chunks: usize,
    /// Whether B is packed before the tasks start, as `[gemm][matrix][panel][chunk]`. Otherwise
    /// each task packs a panel when it needs it, and so finds it in the cache.
    packs_ahead: bool,
}

impl GemmPlan {
    pub fn new(
        cpu: Cpu,
        work: Work,
        gemms: SmallVec<[Gemm; 1]>,
        batch: PerDim<Dim<3>>,
        is_cached: bool,
    ) -> GemmPlan {
        let first @ Gemm { channels, columns, .. } = gemms[0];
        let matrices = walk::count(&batch);
        let widest = gemms.iter().max_by_key(|gemm| gemm.taps()).unwrap_or(&first);
        let (dtype, taps) = (wide(first.a.start().dtype), widest.taps().max(1));
        // A block of A and a chunk of a panel each take a quarter of L2.
        let room = cpu.cache / 4 / dtype.size();
        let chunk = (room / Panels::nr(cpu.isa, dtype) / taps).clamp(16, MAX_CHUNK);
        let chunks = channels.div_ceil(chunk);
        let fits = |size| {
            let rows = blocks::volume(size);
            staged_pixels(&widest.axes, size).saturating_mul(channels.div_ceil(chunks)) <= room
                && rows <= 2048
                && (rows <= 192 || rows * columns <= 2 * room)
        };
        let blocks = Blocks::new(first.extent(), &widest.axes, &fits);
        let slices = if columns > MAX_SLICE { matrices * columns.div_ceil(MAX_SLICE) } else { 1 };
        let split = work.blocked([blocks.count(), slices, 1]).split(cpu);
        let (blocks, slices) = (blocks.refined(split.counts[0], &widest.axes), split.counts[1]);
        let panels = Panels::new(cpu.isa, dtype, columns);
        let panels = panels.narrowed(slices.div_ceil(matrices * gemms.len()));
        let bytes = matrices * taps * channels * columns * dtype.size();
        let packs_ahead = is_cached || (blocks.count() > 2 && bytes <= MAX_SHARED);
        let cpu = split.cpu;
        GemmPlan { cpu, dtype, gemms, batch, blocks, slices, panels, chunks, packs_ahead }
    }

    pub fn matrices(&self) -> usize {
        walk::count(&self.batch)
    }

    /// The bias has the columns of each matrix in turn. With a cache, the batch has at most one
    /// dimension.
    ///
    /// # Safety
    /// A, B and the epilogue are readable. Each C is writable and shares no element with another.
    pub unsafe fn run(&self, epilogue: Epilogue, cache: Option<&PackedCache>) -> Result<()> {
        // SAFETY: the caller's promise.
        let packed = self.packs_ahead.then(|| unsafe { self.pack_all(cache) }).transpose()?;
        let (packed, gemms) = (packed.as_ref().map(|packed| packed.start), self.gemms.len());
        let all_panels = self.matrices() * self.panels.count * gemms;
        run_tasks(self.cpu, self.blocks.count() * self.slices, &|workspace, task| {
            let slice = share(all_panels, self.slices, task % self.slices);
            for (number, gemm) in self.gemms.iter().enumerate() {
                let Some(block) = &self.blocks.get_within(task / self.slices, gemm.extent()) else {
                    continue;
                };
                // How many of the panels before an index belong to this product.
                let own = |index: usize| (index + gemms - 1 - number) / gemms;
                let panels = own(slice.start)..own(slice.end);
                // SAFETY: the caller's promise; no other task has these panels of this block.
                unsafe { self.compute(workspace, number, block, panels, epilogue, packed)? };
            }
            Ok(())
        })
    }

    fn weights(&self, Part { number, matrix, channels, columns }: &Part) -> Weights {
        let Gemm { axes, b, .. } = self.gemms[*number];
        let start = b.start.offset(walk::locate(&self.batch, *matrix)[1]);
        let filter = Filter { start, ..b }.at(0, columns.start, channels.start);
        let kernel = axes.map(|axis| axis.kernel);
        Weights { filter, groups: 1, outputs: columns.len(), inputs: channels.len(), kernel }
    }

    /// Where a part lies among all of packed B.
    fn packed_offset(&self, Part { number, matrix, channels, columns }: &Part) -> usize {
        let (gemm, earlier) = (&self.gemms[*number], &self.gemms[..*number]);
        let taps = earlier.iter().map(Gemm::taps).sum::<usize>() * self.matrices();
        let before = (taps + matrix * gemm.taps()) * self.panels.padded(gemm.columns);
        let in_panel = channels.start * gemm.taps() * self.panels.padded(columns.len());
        (before + columns.start * gemm.taps()) * gemm.channels + in_panel
    }

    /// # Safety
    /// B is readable.
    unsafe fn pack_all(&self, cache: Option<&PackedCache>) -> Result<Arc<Packed>> {
        let GemmPlan { cpu, dtype, ref gemms, panels, chunks, .. } = *self;
        let (Gemm { channels, columns, .. }, matrices) = (gemms[0], self.matrices());
        let whole = |number| Part { number, matrix: 0, channels: 0..channels, columns: 0..columns };
        let weights = |number| Weights { groups: matrices, ..self.weights(&whole(number)) };
        let key = || Key {
            weights: (0..gemms.len()).map(weights).collect(),
            format: Format::Panels { panels: panels.count, chunks },
            lanes: cpu.isa.lanes(dtype),
        };
        let taps: usize = gemms.iter().map(Gemm::taps).sum();
        let len = taps * matrices * channels * panels.padded(columns);
        let count = gemms.len() * matrices * panels.count * chunks;
        let parts = |index: usize| Part {
            number: index / chunks / panels.count / matrices,
            matrix: index / chunks / panels.count % matrices,
            channels: share(channels, chunks, index % chunks),
            columns: panels.columns(index / chunks % panels.count),
        };
        Packed::get(cache.map(|cache| (cache, key())), dtype, len, &|packed| {
            cpu.split(count, (GRAIN / 2 * count).div_ceil(len.max(1)), &|indices| {
                for part in indices.map(parts) {
                    let panel = packed.add(self.packed_offset(&part));
                    // SAFETY: the caller's promise, and each part has its own place in the scratch.
                    unsafe { pack_panel(cpu.isa, panel, &self.weights(&part)) };
                }
                Ok(())
            })?;
            Ok(false)
        })
    }

    /// Computes one block of one product, for a range of the panels of all its matrices.
    ///
    /// # Safety
    /// As for [`run`](Self::run), and no other thread uses this part of C.
    unsafe fn compute(
        &self,
        workspace: &mut Workspace,
        number: usize,
        block: &Block,
        panels: Range<usize>,
        epilogue: Epilogue,
        packed: Option<Address>,
    ) -> Result<()> {
        let (gemm, isa) = (&self.gemms[number], self.cpu.isa);
        let Workspace { a_rows, a_depth, c_rows, .. } = workspace;
        let mut last_span = 0..0;
        for (matrix, panels) in self.panels.by_matrix(panels) {
            let [a_offset, _, c_offset] = walk::locate(&self.batch, matrix);
            let (a_image, c_image) = (gemm.a.offset(a_offset), gemm.c.offset(c_offset));
            let span = self.panels.span(&panels);
            let epilogue = epilogue.at_channel(matrix * gemm.columns);
            let mut target = epilogue.target(c_image, block, span.clone(), &mut workspace.c)?;
            // The matrices of a batch have the same strides, and so the same tables.
            let has_tables = self.chunks == 1 && replace(&mut last_span, span.clone()) == span;
            // A copy of A does not pay for one column, or for one panel if A is compact.
            let is_compact = panels.len() == 1 && gemm.a.channel.abs() <= 256;
            let reads_in_place = gemm.taps() == 1 && (span.len() == 1 || is_compact);
            // SAFETY: the tables cover the window and the target, and each panel is packed first.
            unsafe {
                let sink = target.sink(isa);
                for chunk in 0..self.chunks {
                    let chunk = share(gemm.channels, self.chunks, chunk);
                    let region = Region::new(a_image, &gemm.axes, block, chunk.clone());
                    let window = reads_in_place.then(|| region.in_place()).flatten();
                    let window = window.map_or_else(|| region.open(isa, &mut workspace.a), Ok)?;
                    if !has_tables {
                        window.position_offsets(block, a_rows);
                        window.patch_offsets(&gemm.axes, chunk.len(), a_depth);
                        fill_offsets(c_rows, &target.size, &target.sums.strides);
                    }
                    let a = A { start: window.start, rows: a_rows, depth: a_depth };
                    let sink = sink.for_terms(chunk.start == 0, chunk.end == gemm.channels);
                    for columns in panels.clone().map(|panel| self.panels.columns(panel)) {
                        let part = Part { number, matrix, channels: chunk.clone(), columns };
                        let mut b = self.panel(&part, packed, a_rows.len(), &mut workspace.b)?;
                        if part.columns.end == span.end && a_rows.len() > FEW_ROWS {
                            b = b.prefetching(region.following());
                        }
                        let sink = sink.at(0, part.columns.start - span.start);
                        let c = C {
                            sink,
                            rows: c_rows,
                            columns: part.columns.len(),
                            is_cold: chunk.start == 0,
                        };
                        multiply(isa, MAX_TERMS, a, b, c);
                    }
                }
                target.finish(isa)?;
            }
        }
        Ok(())
    }

    /// One chunk of one panel of B, which will meet `rows` rows of A.
    ///
    /// # Safety
    /// B is readable.
    unsafe fn panel(
        &self,
        part: &Part,
        packed: Option<Address>,
        rows: usize,
        scratch: &mut Scratch,
    ) -> Result<B> {
        let (gemm, width) = (&self.gemms[part.number], self.panels.padded(part.columns.len()));
        let len = gemm.taps() * part.channels.len() * width;
        if let Some(packed) = packed {
            let panel = packed.add(self.packed_offset(part));
            let next = panel.add(gemm.taps() * gemm.channels * width);
            return Ok(B::new(panel, width).prefetching((next, len * self.dtype.size())));
        }
        // A panel needs no packing if it has whole vectors, and is dense or meets few rows.
        let weights @ Weights { filter, outputs, .. } = self.weights(part);
        if (filter.start.dtype, filter.output, gemm.taps(), outputs) == (self.dtype, 1, 1, width)
            && let Ok(pitch) = usize::try_from(filter.input)
            && (rows <= FEW_ROWS || pitch == width)
        {
            return Ok(B::new(filter.start, pitch));
        }
        let panel = Address::reserve(scratch, self.dtype, len)?;
        // SAFETY: the caller's promise, and the scratch has room.
        unsafe { pack_panel(self.cpu.isa, panel, &weights) };
        Ok(B::new(panel, width))
    }
}
