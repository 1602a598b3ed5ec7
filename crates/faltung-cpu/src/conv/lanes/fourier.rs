//! Long kernels by overlap-save: a block's input is as large as an FFT, and the outputs that do not
//! wrap around are kept. Each lane transforms one block of one channel of one sample.
//!
//! A fill value would spread over its whole block, so both passes report one: see
//! [`rounding`](crate::conv::rounding).

use std::array;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use faltung_core::Result;

use super::Packing;
use crate::Cpu;
use crate::address::Address;
use crate::conv::Epilogue;
use crate::conv::blocks::{self, Block};
use crate::conv::partial::{self, Summand};
use crate::conv::problem::{AXES, Problem};
use crate::conv::rounding::{Doubt, may_have_fill};
use crate::conv::window::{Region, dense_strides};
use crate::copy::copy_strided;
use crate::fft::Fft;
use crate::memory::Scratch;
use crate::simd::{Vector, vectorize};

/// Computes `y` with FFTs of `size`.
///
/// # Safety
/// `x` and `w` are readable, and `y` is writable.
pub(in crate::conv) unsafe fn forward(
    cpu: Cpu,
    problem: &Problem,
    size: [usize; AXES],
    epilogue: Epilogue,
) -> Result<Doubt> {
    let job = Job::new(cpu, problem, size);
    let blocks = blocks::volume(job.counts);
    cpu.run(job.packing.vectors * blocks, |tasks| {
        let (mut worker, mut loaded) = (job.worker()?, None);
        let weights = Scratch::new(Summand::len(&job, 0))?;
        for task in tasks {
            let (vector, block) = (task / blocks, &job.block(task % blocks));
            // SAFETY: the caller's promise; no other task has this vector of this block.
            unsafe {
                if loaded.replace(vector) != Some(vector) {
                    job.transform_weights(weights.start(), vector);
                }
                job.convolve(&mut worker, weights.start(), vector, block, epilogue)?;
            }
        }
        Ok(())
    })?;
    Ok(Doubt::Fill.only_if(job.has_fill.into_inner()))
}

/// Computes `w` with FFTs of `size`.
///
/// # Safety
/// `x` and `y` are readable, and `w` is writable.
pub(in crate::conv) unsafe fn weight_grad(
    cpu: Cpu,
    problem: &Problem,
    size: [usize; AXES],
) -> Result<Doubt> {
    let job = Job::new(cpu, problem, size);
    // SAFETY: the caller's promise.
    unsafe { partial::sum_units(cpu, &job, job.packing.vectors, blocks::volume(job.counts))? };
    Ok(Doubt::Fill.only_if(job.has_fill.into_inner()))
}

struct Job<'a> {
    cpu: Cpu,
    problem: &'a Problem,
    packing: Packing,
    fft: Fft,
    /// The strides of a signal, which has a vector for each element.
    strides: [isize; AXES],
    /// The outputs of a whole block, and the blocks along each axis.
    step: [usize; AXES],
    counts: [usize; AXES],
    has_fill: AtomicBool,
}

struct Worker {
    staged: Scratch<f32>,
    input: Scratch<f32>,
    output: Scratch<f32>,
}

impl<'a> Job<'a> {
    fn new(cpu: Cpu, problem: &'a Problem, size: [usize; AXES]) -> Self {
        let packing = Packing::new(cpu.isa.lanes::<f32>(), problem).expect("a group fits a vector");
        let step: [usize; AXES] = array::from_fn(|axis| size[axis] - problem.axes[axis].span() + 1);
        let counts = array::from_fn(|axis| problem.axes[axis].output.div_ceil(step[axis]));
        let (fft, strides) = (Fft::new(&size), dense_strides(size, packing.lanes));
        Job { cpu, problem, packing, fft, strides, step, counts, has_fill: AtomicBool::new(false) }
    }

    /// A block, which may reach beyond the outputs.
    fn block(&self, mut index: usize) -> Block {
        let mut block = Block::default();
        for axis in (0..AXES).rev() {
            let start = index % self.counts[axis] * self.step[axis];
            block[axis] = start..start + self.step[axis];
            index /= self.counts[axis];
        }
        block
    }

    /// The first of a block's outputs in `y`, and their dimensions `(size, stride in a signal, stride
    /// in y)`.
    fn outputs(
        &self,
        vector: usize,
        block: &Block,
    ) -> (Address, [(usize, isize, isize); AXES + 1]) {
        let Problem { y, axes, outputs, .. } = self.problem;
        let channels = self.packing.channels(self.problem, &(vector..vector + 1), *outputs);
        let mut start = y.start.offset(channels.start as isize * y.channel);
        let mut dims = [(channels.len(), 1, y.channel); AXES + 1];
        for (axis, range) in block.iter().enumerate() {
            start = start.offset(range.start as isize * y.strides[axis]);
            let size = range.end.min(axes[axis].output) - range.start;
            dims[axis] = (size, self.strides[axis], y.strides[axis]);
        }
        (start, dims)
    }

    fn signal_len(&self) -> usize {
        self.fft.len() * self.packing.lanes
    }

    /// The first of one vector's weights, and their dimensions `(size, stride in signals, stride in
    /// w)`.
    fn weights(&self, vector: usize) -> (Address, impl Iterator<Item = (usize, isize, isize)>) {
        let taps =
            array::from_fn(|axis| self.strides[axis] * self.problem.axes[axis].dilation as isize);
        self.packing.weights_at(self.problem, vector, self.signal_len(), taps)
    }

    /// Looks for fill values in a signal, and turns it into its spectrum.
    unsafe fn transform(&self, signal: *mut f32) {
        let lanes = self.packing.lanes;
        // SAFETY: the caller's signal has the FFT's length, which is a multiple of 4.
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

    /// Writes a spectrum for each input of a group.
    unsafe fn transform_weights(&self, to: *mut f32, vector: usize) {
        let (from, dims) = self.weights(vector);
        // SAFETY: `to` has a signal for each input, and the kernel's span fits one.
        unsafe {
            to.write_bytes(0, Summand::len(self, vector));
            copy_strided(self.cpu.isa, Address::new(to), from, dims);
            (0..self.problem.inputs)
                .for_each(|input| self.transform(to.add(input * self.signal_len())));
        }
    }

    /// The spectrum of a block of `x`, for each input of a group in turn.
    unsafe fn inputs(
        &self,
        worker: &mut Worker,
        vector: usize,
        block: &Block,
        mut visit: impl FnMut(usize, *mut f32),
    ) -> Result<()> {
        let Job { cpu, problem, ref packing, .. } = *self;
        // Without dilation, a block is staged as one box.
        let mut axes = problem.axes;
        axes.iter_mut().for_each(|axis| (axis.kernel, axis.dilation) = (axis.span(), 1));
        let channels = packing.channels(problem, &(vector..vector + 1), problem.inputs);
        let region = Region { image: &problem.x, axes: &axes, block, channels: channels.clone() };
        // SAFETY: `x` is readable, and every buffer has a vector for each of the FFT's elements.
        unsafe {
            let staged = region.stage(cpu.isa, packing.lanes, &mut worker.staged)?.start.cast_mut();
            for input in 0..problem.inputs {
                // The last input takes the place of the staged ones.
                let is_last = input + 1 == problem.inputs;
                let signal =
                    if is_last { staged } else { worker.input.reserve(self.signal_len())? };
                if channels.len() < packing.lanes || packing.groups < packing.lanes {
                    let route = packing.route::<f32>(problem, input);
                    vectorize!(cpu.isa, |simd| for at in
                        (0..self.signal_len()).step_by(packing.lanes)
                    {
                        Vector::load_up_to(simd, staged.add(at), channels.len())
                            .permute(&route)
                            .store(signal.add(at));
                    });
                }
                self.transform(signal);
                visit(input, signal);
            }
        }
        Ok(())
    }

    unsafe fn convolve(
        &self,
        worker: &mut Worker,
        weights: *mut f32,
        vector: usize,
        block: &Block,
        epilogue: Epilogue,
    ) -> Result<()> {
        let Job { cpu, problem, ref packing, .. } = *self;
        let channels = packing.channels(problem, &(vector..vector + 1), problem.outputs);
        let mut sum = worker.output.reserve(self.signal_len())?;
        // SAFETY: all signals have the FFT's length, and only outputs inside the image are written.
        unsafe {
            self.inputs(worker, vector, block, |input, x| {
                sum = if problem.inputs == 1 { x } else { sum };
                self.fft.correlate(
                    cpu.isa,
                    sum,
                    [x, weights.add(input * self.signal_len())],
                    input > 0,
                );
            })?;
            if let Some(bias) = epilogue.bias::<f32>(channels.start) {
                // A constant is the first point of a spectrum.
                vectorize!(cpu.isa, |simd| for part in [sum, sum.add(packing.lanes)] {
                    (Vector::load(simd, part) + Vector::load_up_to(simd, bias, channels.len()))
                        .store(part);
                });
            }
            self.fft.inverse(cpu.isa, sum);
            let (to, dims) = self.outputs(vector, block);
            copy_strided(
                cpu.isa,
                to,
                Address::new(sum),
                dims.map(|(size, own, in_y)| (size, in_y, own)),
            );
        }
        Ok(())
    }
}

/// A unit is one vector, and its sums are a spectrum for each input of a group.
impl Summand<f32> for Job<'_> {
    type Worker = Worker;

    fn worker(&self) -> Result<Worker> {
        Ok(Worker { staged: Scratch::new(0)?, input: Scratch::new(0)?, output: Scratch::new(0)? })
    }

    fn len(&self, _: usize) -> usize {
        self.problem.inputs * self.signal_len()
    }

    unsafe fn sum(
        &self,
        worker: &mut Worker,
        vector: usize,
        blocks: Range<usize>,
        sums: *mut f32,
    ) -> Result<()> {
        let (isa, y) = (self.cpu.isa, worker.output.reserve(self.signal_len())?);
        // SAFETY: all signals have the FFT's length, and a block's outputs fit one.
        unsafe {
            sums.write_bytes(0, self.len(vector));
            for block in blocks.map(|index| self.block(index)) {
                let (from, dims) = self.outputs(vector, &block);
                y.write_bytes(0, self.signal_len());
                copy_strided(isa, Address::new(y), from, dims);
                self.transform(y);
                self.inputs(worker, vector, &block, |input, x| {
                    self.fft.correlate(isa, sums.add(input * self.signal_len()), [x, y], true)
                })?;
            }
        }
        Ok(())
    }

    unsafe fn finish(&self, _: &mut Worker, vector: usize, sums: *mut f32) -> Result<()> {
        let (isa, (to, dims)) = (self.cpu.isa, self.weights(vector));
        // SAFETY: the sums have a signal for each input, and the vector's weights are this unit's
        // own.
        unsafe {
            (0..self.problem.inputs)
                .for_each(|input| self.fft.inverse(isa, sums.add(input * self.signal_len())));
            copy_strided(
                isa,
                to,
                Address::new(sums),
                dims.map(|(size, packed, own)| (size, own, packed)),
            );
        }
        Ok(())
    }
}
