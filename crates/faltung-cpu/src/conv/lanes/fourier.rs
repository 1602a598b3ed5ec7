//! Long kernels by overlap-save: a block's input is as large as an FFT, and the outputs that do not
//! wrap around are kept. Two blocks go through each transform, as its real and imaginary parts.
//!
//! A value that is not finite would spread over both blocks, so both passes report one, and the
//! caller starts again with the direct algorithm.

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
use crate::conv::window::{Region, dense_strides};
use crate::copy::copy_strided;
use crate::fft::{Fft, Signal};
use crate::memory::Scratch;
use crate::simd::{Vector, vectorize};

/// Computes `y` with FFTs of `size`, unless it is `false` for a value that is not finite.
///
/// # Safety
/// `x` and `w` are readable, and `y` is writable.
pub(in crate::conv) unsafe fn forward(
    cpu: Cpu,
    problem: &Problem,
    size: [usize; AXES],
    epilogue: Epilogue,
) -> Result<bool> {
    let job = Job::new(cpu, problem, size);
    cpu.run(job.packing.vectors * job.pairs, |tasks| {
        let (mut worker, mut loaded) = (job.worker()?, None);
        let weights = Scratch::new(Summand::len(&job, 0))?;
        for task in tasks.take_while(|_| job.finite.load(Relaxed)) {
            let (vector, pair) = (task / job.pairs, task % job.pairs);
            // SAFETY: the caller's promise; no other task has this vector of these blocks.
            unsafe {
                if loaded.replace(vector) != Some(vector) {
                    job.transform_weights(weights.start(), vector);
                }
                job.convolve(&mut worker, weights.start(), vector, pair, epilogue)?;
            }
        }
        Ok(())
    })?;
    Ok(job.finite.into_inner())
}

/// Computes `w` with FFTs of `size`, unless it is `false` for a value that is not finite.
///
/// # Safety
/// `x` and `y` are readable, and `w` is writable.
pub(in crate::conv) unsafe fn weight_grad(
    cpu: Cpu,
    problem: &Problem,
    size: [usize; AXES],
) -> Result<bool> {
    let job = Job::new(cpu, problem, size);
    // SAFETY: the caller's promise.
    unsafe { partial::sum_units(cpu, &job, job.packing.vectors, job.pairs)? };
    Ok(job.finite.into_inner())
}

struct Job<'a> {
    cpu: Cpu,
    problem: &'a Problem,
    packing: Packing,
    fft: Fft,
    /// The strides of a signal with one vector in each point.
    strides: [isize; AXES],
    /// The outputs of a whole block, and the blocks along each axis.
    step: [usize; AXES],
    counts: [usize; AXES],
    pairs: usize,
    finite: AtomicBool,
}

struct Worker {
    staged: [Scratch<f32>; 2],
    input: Scratch<f32>,
    output: Scratch<f32>,
}

impl<'a> Job<'a> {
    fn new(cpu: Cpu, problem: &'a Problem, size: [usize; AXES]) -> Self {
        let packing = Packing::new(cpu.isa.lanes::<f32>(), problem).expect("a group fits a vector");
        let step: [usize; AXES] = array::from_fn(|axis| size[axis] - problem.axes[axis].span() + 1);
        let counts = array::from_fn(|axis| problem.axes[axis].output.div_ceil(step[axis]));
        let (fft, strides) = (Fft::new(&size), dense_strides(size, packing.lanes));
        let (pairs, finite) = (blocks::volume(counts).div_ceil(2), AtomicBool::new(true));
        Job { cpu, problem, packing, fft, strides, step, counts, pairs, finite }
    }

    /// The two blocks of a pair. They may reach beyond the outputs, and the last may lie there.
    fn blocks(&self, pair: usize) -> [Block; 2] {
        [2 * pair, 2 * pair + 1].map(|mut index| {
            let mut block = Block::default();
            for axis in (0..AXES).rev() {
                let start =
                    if axis == 0 { index } else { index % self.counts[axis] } * self.step[axis];
                block[axis] = start..start + self.step[axis];
                index /= self.counts[axis];
            }
            block
        })
    }

    /// The size of the part of a block that has outputs.
    fn inside(&self, block: &Block) -> [usize; AXES] {
        array::from_fn(|axis| {
            block[axis].end.min(self.problem.axes[axis].output).saturating_sub(block[axis].start)
        })
    }

    /// The elements of one signal. The spare vector keeps its two parts out of the same cache sets.
    fn signal_len(&self) -> usize {
        2 * (self.fft.len() + 1) * self.packing.lanes
    }

    fn signal(&self, start: *mut f32, index: usize) -> Signal {
        let real = start.wrapping_add(index * self.signal_len());
        Signal { real, imaginary: real.wrapping_add(self.signal_len() / 2) }
    }

    /// The first of one vector's weights, and their dimensions `(size, stride in signals, stride in
    /// w)`.
    fn weights(&self, vector: usize) -> (Address, impl Iterator<Item = (usize, isize, isize)>) {
        let taps =
            array::from_fn(|axis| self.strides[axis] * self.problem.axes[axis].dilation as isize);
        self.packing.weights_at(self.problem, vector, self.signal_len(), taps)
    }

    /// Writes a spectrum for each input of a group.
    unsafe fn transform_weights(&self, to: *mut f32, vector: usize) {
        let (from, dims) = self.weights(vector);
        // SAFETY: `to` has a signal for each input, and the kernel's span fits one.
        unsafe {
            to.write_bytes(0, Summand::len(self, vector));
            copy_strided(self.cpu.isa, Address::new(to), from, dims);
            (0..self.problem.inputs)
                .for_each(|input| self.fft.forward(self.cpu.isa, self.signal(to, input)));
        }
    }

    /// The spectrum of a pair of blocks of `x`, for each input of a group in turn.
    unsafe fn inputs(
        &self,
        worker: &mut Worker,
        vector: usize,
        blocks: &[Block; 2],
        mut visit: impl FnMut(usize, Signal),
    ) -> Result<()> {
        let Job { cpu, problem, ref packing, .. } = *self;
        // Without dilation, a block is staged as one box.
        let mut axes = problem.axes;
        axes.iter_mut().for_each(|axis| (axis.kernel, axis.dilation) = (axis.span(), 1));
        let channels = packing.channels(problem, &(vector..vector + 1), problem.inputs);
        // SAFETY: `x` is readable, and every buffer has a vector for each of the FFT's points.
        unsafe {
            let mut parts = [std::ptr::null_mut(); 2];
            for ((part, scratch), block) in parts.iter_mut().zip(&mut worker.staged).zip(blocks) {
                let region =
                    Region { image: &problem.x, axes: &axes, block, channels: channels.clone() };
                *part = region.stage(cpu.isa, packing.lanes, scratch)?.start.cast_mut();
            }
            for input in 0..problem.inputs {
                // The last input takes the place of the staged ones.
                let last = Signal { real: parts[0], imaginary: parts[1] };
                let signal = if input + 1 == problem.inputs {
                    last
                } else {
                    self.signal(worker.input.reserve(self.signal_len())?, 0)
                };
                let route = packing.route::<f32>(problem, input);
                for (to, from) in [signal.real, signal.imaginary]
                    .into_iter()
                    .zip(parts)
                    .filter(|_| channels.len() < packing.lanes || packing.groups < packing.lanes)
                {
                    vectorize!(cpu.isa, |simd| for at in
                        (0..self.fft.len() * packing.lanes).step_by(packing.lanes)
                    {
                        Vector::load_up_to(simd, from.add(at), channels.len())
                            .permute(&route)
                            .store(to.add(at));
                    });
                }
                self.fft.forward(cpu.isa, signal);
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
        pair: usize,
        epilogue: Epilogue,
    ) -> Result<()> {
        let (Job { cpu, problem: Problem { y, outputs, .. }, .. }, blocks) =
            (self, self.blocks(pair));
        let channels = self.packing.channels(self.problem, &(vector..vector + 1), *outputs);
        let mut sum = self.signal(worker.output.reserve(self.signal_len())?, 0);
        // SAFETY: all signals have the FFT's length, and only outputs inside the image are written.
        unsafe {
            self.inputs(worker, vector, &blocks, |input, x| {
                sum = if self.problem.inputs == 1 { x } else { sum };
                self.fft.correlate(cpu.isa, sum, x, self.signal(weights, input), input > 0);
            })?;
            if let Some(bias) = epilogue.bias::<f32>(channels.start) {
                // A constant is the first point of a spectrum.
                vectorize!(cpu.isa, |simd| for part in [sum.real, sum.imaginary] {
                    (Vector::load(simd, part) + Vector::load_up_to(simd, bias, channels.len()))
                        .store(part);
                });
            }
            self.back(sum);
            for (block, part) in blocks.iter().zip([sum.real, sum.imaginary]) {
                let corner = block
                    .iter()
                    .zip(y.strides)
                    .map(|(range, stride)| range.start as isize * stride);
                let to =
                    y.start.offset(corner.sum::<isize>() + channels.start as isize * y.channel);
                let size = self.inside(block);
                let pixels =
                    (0..AXES).map(|axis| (size[axis], y.strides[axis], self.strides[axis]));
                copy_strided(
                    cpu.isa,
                    to,
                    Address::new(part),
                    pixels.chain([(channels.len(), y.channel, 1)]),
                );
            }
        }
        Ok(())
    }

    unsafe fn back(&self, signal: Signal) {
        // SAFETY: the caller's signal has the FFT's length.
        if !unsafe { self.fft.inverse(self.cpu.isa, signal) } {
            self.finite.store(false, Relaxed);
        }
    }
}

/// A unit is one vector, and its sums are a spectrum for each input of a group. The products of the
/// two blocks with each other end up in the imaginary part, which is not used.
impl Summand<f32> for Job<'_> {
    type Worker = Worker;

    fn worker(&self) -> Result<Worker> {
        Ok(Worker {
            staged: [Scratch::new(0)?, Scratch::new(0)?],
            input: Scratch::new(0)?,
            output: Scratch::new(0)?,
        })
    }

    fn len(&self, _: usize) -> usize {
        self.problem.inputs * self.signal_len()
    }

    unsafe fn sum(
        &self,
        worker: &mut Worker,
        vector: usize,
        pairs: Range<usize>,
        sums: *mut f32,
    ) -> Result<()> {
        let Job { cpu, problem, ref packing, .. } = *self;
        let channels = packing.channels(problem, &(vector..vector + 1), problem.outputs);
        let y = self.signal(worker.output.reserve(self.signal_len())?, 0);
        // SAFETY: all signals have the FFT's length, and a block's outputs fit one.
        unsafe {
            sums.write_bytes(0, self.len(vector));
            for blocks in pairs.map(|pair| self.blocks(pair)) {
                y.real.write_bytes(0, self.signal_len());
                for (block, part) in blocks.iter().zip([y.real, y.imaginary]) {
                    let (image, size) = (&problem.y, self.inside(block));
                    let corner = block
                        .iter()
                        .zip(image.strides)
                        .map(|(range, stride)| range.start as isize * stride);
                    let from = image
                        .start
                        .offset(corner.sum::<isize>() + channels.start as isize * image.channel);
                    let pixels =
                        (0..AXES).map(|axis| (size[axis], self.strides[axis], image.strides[axis]));
                    copy_strided(
                        cpu.isa,
                        Address::new(part),
                        from,
                        pixels.chain([(channels.len(), 1, image.channel)]),
                    );
                }
                self.fft.forward(cpu.isa, y);
                self.inputs(worker, vector, &blocks, |input, x| {
                    self.fft.correlate(cpu.isa, self.signal(sums, input), x, y, true)
                })?;
            }
        }
        Ok(())
    }

    unsafe fn finish(&self, _: &mut Worker, vector: usize, sums: *mut f32) -> Result<()> {
        let (to, dims) = self.weights(vector);
        // SAFETY: the sums have a signal for each input, and the vector's weights are this unit's
        // own.
        unsafe {
            (0..self.problem.inputs).for_each(|input| self.back(self.signal(sums, input)));
            copy_strided(
                self.cpu.isa,
                to,
                Address::new(sums),
                dims.map(|(size, packed, own)| (size, own, packed)),
            );
        }
        Ok(())
    }
}
