//! Padding of all dimensions in one pass, a row at a time.
//!
//! A row is the innermost padded dimension, with all that lies inside it in memory.

use std::mem::MaybeUninit;

use faltung_core::{Array, Border, Buffer, Layout, PerDim, Result, bail};

use crate::runtime::Cpu;
use crate::simd::with_bits;
use crate::view::copy::{self, GRAIN};
use crate::view::{Address, Output};

pub(crate) fn pad(
    cpu: Cpu,
    input: &Array,
    starts: &[usize],
    border: Border,
    layout: &Layout,
) -> Result<Buffer> {
    let order = layout.order();
    let permuted = input.view(input.layout.permute(&order));
    let source =
        copy::arranged(cpu, &permuted, input.dtype, &Layout::contiguous(permuted.shape())?)?;
    let side =
        |&dim: &usize| Side::new(starts[dim], input.shape()[dim], layout.shape()[dim], border);
    let mut outer = order.iter().map(side).collect::<Result<PerDim<Side>>>()?;
    let mut inner = 1;
    while let Some(side) = outer.last().filter(|side| side.from == side.to) {
        inner *= side.from;
        outer.pop();
    }
    let [row, plane] = [(); 2].map(|()| outer.pop().unwrap_or(Side::UNIT));
    let constant = match border {
        Border::Constant(value) => {
            assert!(value.dtype == input.dtype && value.layout.numel() == 1);
            Address::of(value)
        }
        _ => Address::zero(input.dtype),
    };

    let (output, len) = (Output::new(input.dtype, layout)?, row.to * inner);
    let start = Address::of(&source);
    cpu.split(layout.numel() / len, GRAIN.div_ceil(len), &|rows| {
        for index in rows.start / plane.to..rows.end.div_ceil(plane.to) {
            let (first, source) = (index * plane.to, locate(&outer, index));
            // SAFETY: both arrays are dense in one order, each side maps to an index of the input,
            // and each row has one task.
            with_bits!(input.dtype, |T| unsafe {
                let constant = constant.cast::<T>().read();
                for own in rows.start.max(first)..rows.end.min(first + plane.to) {
                    let to = output.address().cast::<T>().add(own * len).uninit(len);
                    match source.zip(plane.source(own - first)) {
                        Some((index, own)) => {
                            let len = row.from * inner;
                            let from = start.cast::<T>().add((index * plane.from + own) * len);
                            row.copy(to, from.slice(len), inner, constant);
                        }
                        None => to.fill(MaybeUninit::new(constant)),
                    }
                }
            });
        }
        Ok(())
    })?;
    // SAFETY: the rows cover the output.
    Ok(unsafe { output.finish() })
}

/// One dimension: `from` indices that lie from `start` on among `to`.
#[derive(Clone, Copy)]
struct Side<'a> {
    start: usize,
    from: usize,
    to: usize,
    border: Border<'a>,
}

impl<'a> Side<'a> {
    const UNIT: Side<'a> = Side { start: 0, from: 1, to: 1, border: Border::Replicate };

    fn new(start: usize, from: usize, to: usize, border: Border<'a>) -> Result<Side<'a>> {
        assert!(from > 0 && from <= to && start <= to - from);
        let widest = start.max(to - from - start);
        match border {
            Border::Constant(_) | Border::Replicate => {}
            Border::Reflect => assert!(widest < from),
            Border::Circular => assert!(widest <= from),
            _ => bail!(Unsupported, "the CPU has no kernel for {border:?}"),
        }
        Ok(Side { start, from, to, border })
    }

    /// The index of the input that one of the output copies, unless it is the constant.
    #[inline]
    fn source(&self, index: usize) -> Option<usize> {
        let (place, last) = (index as isize - self.start as isize, self.from as isize - 1);
        let source = match self.border {
            _ if (0..=last).contains(&place) => place,
            Border::Reflect => last - (last - place.abs()).abs(),
            Border::Replicate => place.clamp(0, last),
            Border::Circular => place - place.signum() * (last + 1),
            _ => return None,
        };
        Some(source as usize)
    }

    /// Pads a row in which each index has `inner` elements.
    #[inline]
    fn copy<T: Copy>(&self, to: &mut [MaybeUninit<T>], from: &[T], inner: usize, constant: T) {
        to[self.start * inner..][..from.len()].write_copy_of_slice(from);
        for end in [0..self.start, self.start + self.from..self.to] {
            if matches!(self.border, Border::Constant(_)) {
                to[end.start * inner..end.end * inner].fill(MaybeUninit::new(constant));
                continue;
            }
            for index in end {
                let source = self.source(index).expect("only a constant has none");
                match inner {
                    1 => _ = to[index].write(from[source]),
                    _ => {
                        _ = to[index * inner..][..inner]
                            .write_copy_of_slice(&from[source * inner..][..inner])
                    }
                }
            }
        }
    }
}

/// [`Side::source`] for a row-major index over several dimensions.
fn locate(sides: &[Side], index: usize) -> Option<usize> {
    let Some((last, outer)) = sides.split_last() else { return Some(0) };
    Some(locate(outer, index / last.to)? * last.from + last.source(index % last.to)?)
}
