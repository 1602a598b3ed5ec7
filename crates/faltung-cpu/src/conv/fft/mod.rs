//! Long kernels by overlap-save: a block's input is as large as an FFT, and the outputs that do not
//! wrap around are kept. Channels lie in the lanes as for depthwise layers, so each lane transforms
//! one block of one channel of one sample.
//!
//! A fill value would spread over its whole block, so both passes report one: see
//! [`rounding`](super::rounding).

mod transform;

use std::array;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faltung_core::{DType::F32, Result};
use transform::Fft;
pub(super) use transform::MAX_LEN;

use super::depthwise::LaneLayout;
use super::plan::{Context, Step};
use super::problem::Problem;
use super::rounding::{Doubt, may_have_fill};
use crate::gemm::{Packed, SplitK, Workspace};
use crate::runtime::{Cpu, Work};
use crate::simd::{Ptr, Vector, vectorize};
use crate::view::blocks::{self, Block};
use crate::view::{AXES, Address, Filter, Image, Region, dense_strides};

/// A problem cut into blocks. A *signal* has a vector for each element of the FFT.
struct OverlapSave {
    cpu: Cpu,
    problem: Problem,
    layout: LaneLayout,
    fft: Fft,
    size: [usize; AXES],
    /// The outputs of a whole block, and the blocks along each axis.
    step: [usize; AXES],
    counts: [usize; AXES],
    has_fill: AtomicBool,
}

/// The blocks along each axis, for FFTs of this size.
pub(super) fn block_counts(problem: &Problem, size: [usize; AXES]) -> [usize; AXES] {
    let axes = &problem.axes;
    array::from_fn(|axis| axes[axis].output.div_ceil(size[axis] - axes[axis].span() + 1))
}

/// The processor and the lane layout for so many blocks. Where there would be tasks for only half
/// the threads, narrower vectors make more of them.
pub(super) fn lanes(cpu: Cpu, problem: &Problem, blocks: usize) -> Option<(Cpu, LaneLayout)> {
    let on = |cpu: Cpu| Some((cpu, LaneLayout::new(cpu.isa.lanes(F32), problem)?));
    let widest = on(cpu)?;
    let is_short = cpu.threads / widest.1.vectors.saturating_mul(blocks) == 2;
    on(Cpu { isa: cpu.isa.without_avx512(), ..cpu }).filter(|_| is_short).or(Some(widest))
}

impl OverlapSave {
    fn new(cpu: Cpu, work: Work, problem: Problem, size: [usize; AXES]) -> Self {
        let counts = block_counts(&problem, size);
        let (cpu, layout) = lanes(cpu, &problem, blocks::volume(counts)).expect("a group fits");
        let step = array::from_fn(|axis| size[axis] - problem.axes[axis].span() + 1);
        let (cpu, fft, has_fill) = (work.split(cpu).cpu, Fft::new(&size), AtomicBool::new(false));
        OverlapSave { cpu, problem, layout, fft, size, step, counts, has_fill }
    }

    /// A block of outputs.
    fn block(&self, mut index: usize) -> Block {
        let mut block = Block::default();
        for axis in (0..AXES).rev() {
            let start = index % self.counts[axis] * self.step[axis];
            block[axis] = start..self.problem.axes[axis].output.min(start + self.step[axis]);
            index /= self.counts[axis];
        }
        block
    }

    fn signal_len(&self) -> usize {
        self.fft.len() * self.layout.lanes
    }

    /// The elements of one vector's weights, which have a signal for each input of a group.
    fn weights_len(&self) -> usize {
        self.problem.inputs * self.signal_len()
    }

    /// Where the taps lie in those signals.
    fn filter(&self, signals: Ptr<f32>) -> Filter {
        let strides = dense_strides(self.size, self.layout.lanes);
        let taps = array::from_fn(|axis| strides[axis] * self.problem.axes[axis].dilation as isize);
        let packed = self.layout.packed(&self.problem, Address::new(signals));
        Filter { input: self.signal_len() as isize, taps, ..packed }
    }

    fn image(&self, signal: Ptr<f32>) -> Image {
        Image::dense(Address::new(signal), self.size, self.layout.lanes)
    }

    /// Looks for fill values in a signal, and turns it into its spectrum.
    ///
    /// # Safety
    /// The signal is written, and no other thread uses it.
    unsafe fn transform(&self, signal: Ptr<f32>) {
        let lanes = self.layout.lanes;
        // SAFETY: the caller's promise, and the FFT's length is a multiple of 4.
        unsafe {
            let has_fill = vectorize!(self.cpu.isa, |simd| {
                let mut squares = [Vector::zero(simd); 4];
                for first in (0..self.fft.len()).step_by(4) {
                    for (index, sum) in squares.iter_mut().enumerate() {
                        let value = Vector::load(simd, signal.add((first + index) * lanes));
                        *sum = value.mul_add(value, *sum);
                    }
                }
                may_have_fill(squares[0] + squares[1] + squares[2] + squares[3])
            });
            if has_fill {
                self.has_fill.store(true, Relaxed);
            }
            self.fft.forward(self.cpu.isa, signal);
        }
    }

    /// Calls `visit(input, spectrum)` on a block of `x`, for each input of a group in turn.
    ///
    /// # Safety
    /// `x` is readable.
    unsafe fn inputs(
        &self,
        workspace: &mut Workspace,
        vector: usize,
        block: &Block,
        visit: &mut dyn FnMut(usize, Ptr<f32>),
    ) -> Result<()> {
        let OverlapSave { cpu, ref problem, layout, .. } = *self;
        // Without dilation, a whole block is staged as one box.
        let mut axes = problem.axes;
        axes.iter_mut().for_each(|axis| (axis.kernel, axis.dilation) = (axis.span(), 1));
        let whole = &array::from_fn(|axis| block[axis].start..block[axis].start + self.step[axis]);
        let channels = layout.channels(&(vector..vector + 1), problem.inputs);
        let (count, lanes, len) = (channels.len(), layout.lanes, self.signal_len());
        let region = Region::new(problem.x, &axes, whole, channels);
        // SAFETY: the caller's promise, and every buffer has a vector for each element of the FFT.
        unsafe {
            let staged = region.stage(cpu, Some(lanes), &mut workspace.staged)?.start.cast::<f32>();
            for input in 0..problem.inputs {
                // The last input takes the place of the staged ones.
                let is_last = input + 1 == problem.inputs;
                let signal = if is_last { staged } else { workspace.a.reserve(len)? };
                if count < lanes || layout.groups < lanes {
                    let permutation = layout.permutation(F32, problem, input);
                    vectorize!(cpu.isa, |simd| for at in (0..len).step_by(lanes) {
                        let value = Vector::load_up_to(simd, staged.add(at), count);
                        value.permute(&permutation).store(signal.add(at));
                    });
                }
                self.transform(signal);
                visit(input, signal);
            }
        }
        Ok(())
    }
}

/// A task is one vector of one block.
pub(super) struct Forward(OverlapSave);

impl Forward {
    pub fn new(cpu: Cpu, work: Work, problem: Problem, size: [usize; AXES]) -> Forward {
        Forward(OverlapSave::new(cpu, work, problem, size))
    }
}

impl Step for Forward {
    unsafe fn run(&self, Context { epilogue, .. }: Context) -> Result<Doubt> {
        let own @ OverlapSave { cpu, problem, layout, fft, .. } = &self.0;
        let blocks = blocks::volume(own.counts);
        let (len, pitch) = (own.signal_len(), own.weights_len());
        // SAFETY: the caller's promise; `to` has a signal for each input, and the kernel fits one.
        let transform_weights = |to: Ptr<f32>, vector: usize| unsafe {
            Address::new(to).clear(pitch);
            layout.weights(problem, vector).copy_to(cpu.isa, own.filter(to));
            (0..problem.inputs).for_each(|input| own.transform(to.add(input * len)));
        };
        // Where several threads work on one vector, they share its transformed weights.
        let transform_all = |all: Address| {
            cpu.split(layout.vectors, 1, &|vectors| {
                vectors.for_each(|index| transform_weights(all.cast().add(index * pitch), index));
                Ok(())
            })?;
            Ok(false)
        };
        let share = || Packed::get(None, F32, layout.vectors * pitch, &transform_all);
        let shared = (cpu.threads > layout.vectors).then(share).transpose()?;
        cpu.run(layout.vectors * blocks, &|tasks| {
            let (workspace, mut loaded) = (&mut Workspace::default(), None);
            for (vector, block) in tasks.map(|task| (task / blocks, own.block(task % blocks))) {
                let weights = match (&shared, loaded) {
                    (Some(shared), _) => shared.start.cast().add(vector * pitch),
                    (None, Some((last, weights))) if last == vector => weights,
                    _ => workspace.b.reserve(pitch).inspect(|&to| transform_weights(to, vector))?,
                };
                loaded = Some((vector, weights));
                let mut sum = workspace.c.reserve(if problem.inputs == 1 { 0 } else { len })?;
                let channels = layout.channels(&(vector..vector + 1), problem.outputs);
                // SAFETY: the caller's promise; no other task has this vector of this block.
                unsafe {
                    own.inputs(workspace, vector, &block, &mut |input, x| {
                        sum = if problem.inputs == 1 { x } else { sum };
                        fft.correlate(cpu.isa, sum, [x, weights.add(input * len)], input > 0);
                    })?;
                    fft.inverse(cpu.isa, sum);
                    let sums = Some(own.image(sum));
                    epilogue.target_in(sums, problem.y, &block, channels).finish(cpu.isa)?;
                }
            }
            Ok(())
        })?;
        Ok(Doubt::Fill.only_if(own.has_fill.load(Relaxed)))
    }
}

/// A tile of split-K is one vector, and its sums are a spectrum for each input of a group.
pub(super) struct WeightGrad(OverlapSave, SplitK);

impl WeightGrad {
    pub fn new(cpu: Cpu, work: Work, problem: Problem, size: [usize; AXES]) -> WeightGrad {
        let own = OverlapSave::new(cpu, work, problem, size);
        let (tiles, blocks) = (own.layout.vectors, blocks::volume(own.counts));
        let [parts, ..] = work.split(cpu).counts;
        let split_k = SplitK { cpu: own.cpu, dtype: F32, tiles, blocks, parts };
        WeightGrad(own, split_k)
    }
}

impl Step for WeightGrad {
    unsafe fn run(&self, _: Context) -> Result<Doubt> {
        let WeightGrad(own @ OverlapSave { cpu, problem, layout, fft, .. }, split_k) = self;
        let len = own.signal_len();
        // SAFETY: the caller's promise. A block's outputs fit a signal, and tiles share no weights.
        unsafe {
            let sum = |workspace: &mut Workspace, vector, blocks: Range<usize>, sums: Address| {
                let y = workspace.b.reserve(len)?;
                let channels = layout.channels(&(vector..vector + 1), problem.outputs);
                let image = problem.y.at_channel(channels.start);
                for index in blocks.clone() {
                    let block = &own.block(index);
                    let outputs = image.at(|axis| block[axis].start as isize);
                    Address::new(y).clear(len);
                    own.image(y).copy_from(cpu.isa, &outputs, blocks::size(block), channels.len());
                    own.transform(y);
                    own.inputs(workspace, vector, block, &mut |input, x| {
                        let sum = sums.cast().add(input * len);
                        fft.correlate(cpu.isa, sum, [x, y], index > blocks.start)
                    })?;
                }
                Ok(())
            };
            split_k.run(&|_| own.weights_len(), &sum, &|_, vector, sums| {
                let sums = sums.cast();
                (0..problem.inputs).for_each(|input| fft.inverse(cpu.isa, sums.add(input * len)));
                layout.weights(problem, vector).copy_from(cpu.isa, own.filter(sums));
                Ok(())
            })?;
        }
        Ok(Doubt::Fill.only_if(own.has_fill.load(Relaxed)))
    }
}
