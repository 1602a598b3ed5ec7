//! Elementwise operations: how their operands become streams. The loops are in `simd::formulas`.

use std::borrow::Cow;
use std::mem::MaybeUninit;

use faltung_core::{Array, Buffer, DType, Layout, Map, Result};
use smallvec::SmallVec;

use crate::runtime::Cpu;
use crate::simd::{Apply, Isa, MAX_OPERANDS, Stored, with_stored};
use crate::view::copy::{self, GRAIN};
use crate::view::stream::{BLOCK, Elementwise, Stream};
use crate::view::{Address, Output};

pub(crate) fn map(
    cpu: Cpu,
    op: Map,
    inputs: &[&Array],
    dtype: DType,
    layout: &Layout,
) -> Result<Buffer> {
    let output = Output::new(op.result_dtype(dtype), layout)?;
    let target = Destination { start: output.address(), layout, is_operand: false };
    // SAFETY: the output is new and has this layout, and either way of writing fills it.
    unsafe {
        if !target.try_tiny(cpu.isa, op, inputs, dtype)? {
            target.write(cpu, op, inputs, dtype)?;
        }
        Ok(output.finish())
    }
}

pub(crate) fn update(cpu: Cpu, op: Map, target: &mut Array, inputs: &[&Array]) -> Result<()> {
    let (start, dtype) = (Address::for_writing(target).expect("it has one owner"), target.dtype);
    let target = Destination { start, layout: &target.layout, is_operand: true };
    // SAFETY: nobody else has the buffer, and the view repeats no position.
    unsafe { target.write(cpu, op, inputs, dtype) }
}

struct Destination<'a> {
    start: Address,
    layout: &'a Layout,
    /// Whether the old values are the first operand.
    is_operand: bool,
}

impl Destination<'_> {
    /// Computes a few `f32`s from operands that lie as they do or are single numbers, where setting
    /// up streams would take longer than the work. Is `false` for anything else.
    ///
    /// # Safety
    /// As for [`write`](Self::write).
    #[inline]
    unsafe fn try_tiny(&self, isa: Isa, op: Map, inputs: &[&Array], dtype: DType) -> Result<bool> {
        const TINY: usize = 64;
        let len = self.layout.numel();
        let is_plain = |input: &&Array| {
            input.layout.rank() == 0 || (input.dtype == dtype && input.layout == *self.layout)
        };
        let is_f32 = dtype == DType::F32 && self.start.dtype == DType::F32;
        if len > TINY || !is_f32 || op == Map::Copy || !inputs.iter().all(is_plain) {
            return Ok(false);
        }
        let mut constants = [MaybeUninit::<[f32; TINY]>::uninit(); MAX_OPERANDS];
        let mut operands = [&[][..]; MAX_OPERANDS];
        let slots = operands.iter_mut().zip(&mut constants);
        // SAFETY: each input has one element, or `len` adjacent ones, as the target has.
        unsafe {
            for (input, (operand, constant)) in inputs.iter().zip(slots) {
                let start = Address::of(input);
                *operand = if input.layout.rank() == 0 {
                    let value = with_stored!(input.dtype, |T| start.cast::<T>().read().convert());
                    &constant.write([value; TINY])[..len]
                } else {
                    start.cast().slice(len)
                };
            }
            f32::apply(isa, op, &operands, self.start.cast().uninit(len))?;
        }
        Ok(true)
    }

    /// # Safety
    /// The target's elements are writable and distinct, and nothing else uses them.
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
        let pass =
            Elementwise { isa: cpu.isa, op, sources: &sources, sink, in_place: self.is_operand };
        // SAFETY: each stream has one element for each of the destination's; ranges are disjoint.
        cpu.split(self.layout.numel(), GRAIN, &|range| unsafe { pass.run(dtype, range) })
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
    fn stream(&self, start: Address, layout: &Layout) -> Result<Stream> {
        let shape = self.layout.shape();
        if layout.rank() == 0 {
            return Ok(Stream::line(start, self.layout.numel(), 0));
        }
        if layout.shape() == shape && layout.is_contiguous() && self.layout.is_contiguous() {
            return Ok(Stream::line(start, layout.numel(), 1));
        }
        Ok(Stream::in_order_of(self.layout, start, &layout.expand(shape)?))
    }
}
