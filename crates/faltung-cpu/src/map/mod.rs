//! Elementwise operations: how operands reach the loops in [`table`].

mod table;

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Range;

use faltung_core::{Array, Buffer, DType, Layout, Map, Result};
use smallvec::SmallVec;
pub(crate) use table::Apply;
use table::MAX_OPERANDS;

use crate::Cpu;
use crate::address::Address;
use crate::copy::{self, GRAIN};
use crate::memory::Output;
use crate::number::{Stored, with_number, with_stored};
use crate::simd::Isa;
use crate::stream::{BLOCK, Block, Stream};

pub(crate) fn map(
    cpu: Cpu,
    op: Map,
    inputs: &[&Array],
    dtype: DType,
    layout: &Layout,
) -> Result<Buffer> {
    let output = Output::new(op.result_dtype(dtype), layout)?;
    let target = Target { start: output.address(), layout, is_operand: false };
    // SAFETY: the output is new and has this layout, and either way of writing fills it.
    unsafe {
        if !target.write_tiny(cpu.isa, op, inputs, dtype)? {
            target.write(cpu, op, inputs, dtype)?;
        }
        Ok(output.finish())
    }
}

pub(crate) fn update(cpu: Cpu, op: Map, target: &mut Array, inputs: &[&Array]) -> Result<()> {
    let (start, dtype) = (Address::for_writing(target).expect("it has one owner"), target.dtype);
    let target = Target { start, layout: &target.layout, is_operand: true };
    // SAFETY: nobody else has the buffer, and the view repeats no position.
    unsafe { target.write(cpu, op, inputs, dtype) }
}

/// Replaces each element of `dims`, which are sizes with their strides, by `op` of it.
///
/// # Safety
/// The elements hold `T`, are writable and distinct, and no other thread uses them.
pub(crate) unsafe fn update_strided<T: Apply>(
    isa: Isa,
    op: Map,
    start: Address,
    dims: impl Iterator<Item = (usize, isize)> + Clone,
) -> Result<()> {
    let len = dims.clone().map(|(size, _)| size).product();
    // SAFETY: the caller's promise.
    unsafe {
        Job { isa, op, sources: &[], sink: Stream::new(start, dims), in_place: true }
            .run::<T>(0..len)
    }
}

struct Target<'a> {
    start: Address,
    layout: &'a Layout,
    /// Whether the old values are the first operand.
    is_operand: bool,
}

impl Target<'_> {
    /// Computes a few `f32`s from operands that lie as they do or are single numbers, where setting
    /// up streams would take longer than the work. Is `false` for anything else.
    ///
    /// # Safety
    /// As for [`write`](Self::write).
    #[inline]
    unsafe fn write_tiny(
        &self,
        isa: Isa,
        op: Map,
        inputs: &[&Array],
        dtype: DType,
    ) -> Result<bool> {
        const TINY: usize = 64;
        let len = self.layout.numel();
        let is_plain = |input: &&Array| {
            input.layout.rank() == 0 || (input.dtype == dtype && input.layout == *self.layout)
        };
        if len > TINY
            || dtype != DType::F32
            || !self.start.holds::<f32>()
            || op == Map::Copy
            || !inputs.iter().all(is_plain)
        {
            return Ok(false);
        }
        let (mut constants, mut operands) =
            ([MaybeUninit::<[f32; TINY]>::uninit(); MAX_OPERANDS], [&[][..]; MAX_OPERANDS]);
        // SAFETY: each input has one element, or `len` adjacent ones, as the target has.
        unsafe {
            for ((input, operand), constant) in inputs.iter().zip(&mut operands).zip(&mut constants)
            {
                let start = Address::of(input);
                *operand = match input.layout.rank() {
                    0 => &constant.write(
                        [with_stored!(input.dtype, |T| (*start.cast::<T>()).convert()); TINY],
                    )[..len],
                    _ => std::slice::from_raw_parts(start.cast(), len),
                };
            }
            f32::apply(isa, op, &operands, std::slice::from_raw_parts_mut(self.start.cast(), len))?;
        }
        Ok(true)
    }

    /// # Safety
    /// The target's elements are writable and distinct, and nothing else uses them.
    #[inline]
    unsafe fn write(&self, cpu: Cpu, op: Map, inputs: &[&Array], dtype: DType) -> Result<()> {
        if let (Map::Copy, [.., source]) = (op, inputs) {
            // SAFETY: the caller's promise.
            return unsafe { copy::assign(cpu, self.start, self.layout, source) };
        }
        let mut reordered = SmallVec::<[Cow<Array>; MAX_OPERANDS]>::new();
        let mut sources = SmallVec::<[Stream; MAX_OPERANDS]>::new();
        for input in inputs {
            let input = self.in_same_order(cpu, input)?;
            sources.push(self.stream(Address::of(&input), &input.layout)?);
            reordered.push(input);
        }
        let sink = self.stream(self.start, self.layout)?;
        let job = Job { isa: cpu.isa, op, sources: &sources, sink, in_place: self.is_operand };
        cpu.split(self.layout.numel(), GRAIN, |range| {
            // SAFETY: each stream has one element for each of the target's; ranges are disjoint.
            with_number!(dtype, |T| unsafe { job.run::<T>(range) })
        })
    }

    /// A large operand in another memory order is transposed first, which is faster than gathering.
    #[inline]
    fn in_same_order<'a>(&self, cpu: Cpu, input: &'a Array) -> Result<Cow<'a, Array>> {
        let layout = &input.layout;
        let innermost = |layout: &Layout| {
            (0..layout.rank()).find(|&dim| layout.shape()[dim] > 1 && layout.strides()[dim] == 1)
        };
        let transposed = layout.numel() > 4 * BLOCK
            && layout.shape() == self.layout.shape()
            && !layout.is_broadcast()
            && innermost(layout).is_some_and(|dim| Some(dim) != innermost(self.layout));
        if !transposed {
            return Ok(Cow::Borrowed(input));
        }
        copy::arranged(cpu, input, input.dtype, &self.layout.dense_like(layout.shape())?)
    }

    /// The elements of `layout`, broadcast, in the order that the target has in memory.
    #[inline]
    fn stream(&self, start: Address, layout: &Layout) -> Result<Stream> {
        let shape = self.layout.shape();
        if layout.rank() == 0 {
            return Ok(Stream::line(start, self.layout.numel(), 0));
        }
        if layout.shape() == shape && layout.is_contiguous() && self.layout.is_contiguous() {
            return Ok(Stream::line(start, layout.numel(), 1));
        }
        let expanded = layout.expand(shape)?;
        let dims = self.layout.order().into_iter().map(|dim| (shape[dim], expanded.strides()[dim]));
        Ok(Stream::new(start, dims))
    }
}

struct Job<'a> {
    isa: Isa,
    op: Map,
    sources: &'a [Stream],
    sink: Stream,
    in_place: bool,
}

impl Job<'_> {
    /// # Safety
    /// The range lies in every stream, and no other thread uses it in the sink.
    unsafe fn run<T: Apply>(&self, range: Range<usize>) -> Result<()> {
        let Job { isa, op, sources, ref sink, in_place } = *self;
        let mut blocks = [const { Block::<T>::EMPTY }; MAX_OPERANDS];
        let mut results = Block::<T>::EMPTY;
        // With blocks of whole periods, an operand that repeats is the same in each.
        let period = sources.iter().filter_map(Stream::period).max().unwrap_or(1);
        let step = if range.len() > BLOCK { BLOCK / period * period } else { BLOCK };
        for first in range.clone().step_by(step) {
            let len = step.min(range.end - first);
            let mut operands: [&[T]; MAX_OPERANDS] = [&[]; _];
            let mut slots = operands.iter_mut().zip(&mut blocks);
            // SAFETY: the caller's promise. The sink is copied before it is overwritten, and the
            // first block, which is the longest, has filled the block of an operand that repeats.
            unsafe {
                if in_place && let Some((operand, block)) = slots.next() {
                    *operand = sink.copy_out(isa, first, len, block);
                }
                for (source, (operand, block)) in sources.iter().zip(slots) {
                    *operand = match source.period().is_some_and(|own| own == 1 || own == period) {
                        true if first > range.start => {
                            std::slice::from_raw_parts(block.start(), len)
                        }
                        true => source.copy_out(isa, first, len, block),
                        false => source.read(isa, first, len, block),
                    };
                }
                let direct = sink.in_place::<T>(first, len);
                let start = direct.unwrap_or(results.start());
                let room = std::slice::from_raw_parts_mut(start.cast::<MaybeUninit<T>>(), len);
                T::apply(isa, op, &operands, room)?;
                if direct.is_none() {
                    sink.write(isa, first, std::slice::from_raw_parts(start, len));
                }
            }
        }
        Ok(())
    }
}
