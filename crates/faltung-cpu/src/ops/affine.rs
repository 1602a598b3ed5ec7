//! A scale and a shift for each channel, a residual and an activation, in one pass over memory in
//! each direction. That is all of a norm but its statistics.

use std::borrow::Cow;

use faltung_core::{Array, DType, Layout, Map, Result, bail};

use crate::runtime::memory::Scratch;
use crate::runtime::{Cpu, share};
use crate::simd::{Activation, GradRows, Products, Ptr, Rows, Slope};
use crate::view::copy::{self, GRAIN};
use crate::view::{Address, Output};

/// The rows that are summed in `f32`. Their sums are then added in `f64`.
const RUN: usize = 256;

/// `input * scale + shift`, in `f32`.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    /// `[outer, length, inner]`, with at least one element.
    pub input: &'a Array,
    /// The scale and the shift, each `[outer, inner]`.
    pub factors: Option<[&'a Array; 2]>,
}

/// A contiguous operand, with a matrix or a vector for each index of `outer`.
struct Operand<'a>(Cow<'a, Array>);

impl<'a> Operand<'a> {
    fn new(cpu: Cpu, array: &'a Array, shape: &[usize]) -> Result<Operand<'a>> {
        assert!(array.shape() == shape && array.dtype == DType::F32);
        Ok(Operand(copy::arranged(cpu, array, DType::F32, &Layout::contiguous(shape)?)?))
    }

    fn at(&self, offset: usize) -> Ptr<f32> {
        Address::of(&self.0).cast().add(offset)
    }
}

impl<'a> Affine<'a> {
    fn sizes(self) -> [usize; 3] {
        self.input.shape().try_into().expect("the input has three dimensions")
    }

    fn operands(self, cpu: Cpu) -> Result<(Operand<'a>, Option<[Operand<'a>; 2]>)> {
        let sizes @ [outer, _, inner] = self.sizes();
        let factor = |array| Operand::new(cpu, array, &[outer, inner]);
        let factors = match self.factors {
            Some([scale, shift]) => Some([factor(scale)?, factor(shift)?]),
            None => None,
        };
        Ok((Operand::new(cpu, self.input, &sizes)?, factors))
    }

    /// `activation(self + residual)`, contiguous.
    pub fn activate(self, cpu: Cpu, activation: Map, residual: Option<&Array>) -> Result<Array> {
        let Some(activation) = Activation::new(activation) else {
            bail!(Unsupported, "the CPU has no fused kernel for {activation:?}")
        };
        let (sizes @ [outer, length, inner], (input, factors)) =
            (self.sizes(), self.operands(cpu)?);
        let residual = residual.map(|array| Operand::new(cpu, array, &sizes)).transpose()?;
        let layout = Layout::contiguous(&sizes)?;
        let output = Output::new(DType::F32, &layout)?;
        cpu.split(outer * length, GRAIN.div_ceil(2 * inner), &|range| {
            for block in range.start / length..range.end.div_ceil(length) {
                let first = range.start.max(block * length);
                let factor = |index: usize| Some(factors.as_ref()?[index].at(block * inner));
                let rows = Rows {
                    to: output.address().cast().add(first * inner),
                    from: input.at(first * inner),
                    pitches: [inner as isize; 2],
                    rows: range.end.min((block + 1) * length) - first,
                    columns: inner,
                    scale: factor(0),
                    shift: factor(1),
                    residual: residual.as_ref().map(|own| own.at(first * inner)),
                };
                // SAFETY: the operands' shapes are checked, and each row has one thread.
                unsafe { activation.apply(cpu.isa, &rows) };
            }
            Ok(())
        })?;
        // SAFETY: the ranges cover all rows.
        Ok(Array::new(unsafe { output.finish() }, DType::F32, layout))
    }

    /// Multiplies `grad` by an activation's slope at `self`, in its own memory if it may.
    ///
    /// The result is `[2, outer, inner]`. Its first half has the sums of the new `grad` along the
    /// middle. Given `[with, centre]`, the second half has those of `grad * (with - centre)`.
    pub fn differentiate(
        self,
        cpu: Cpu,
        slope: Map,
        grad: &mut Array,
        centred: Option<[&Array; 2]>,
    ) -> Result<Array> {
        let Some(slope) = Slope::new(slope) else {
            bail!(Unsupported, "the CPU has no fused kernel for {slope:?}")
        };
        let (sizes @ [outer, length, inner], (input, factors)) =
            (self.sizes(), self.operands(cpu)?);
        let centred = match centred {
            Some([with, centre]) => Some([
                Operand::new(cpu, with, &sizes)?,
                Operand::new(cpu, centre, &[outer, inner])?,
            ]),
            None => None,
        };
        *grad = Operand::new(cpu, grad, &sizes)?.0.into_owned();
        let (layout, own) = (Layout::contiguous(&sizes)?, Address::for_writing(grad));
        let output = own.is_none().then(|| Output::new(DType::F32, &layout)).transpose()?;
        let to = own.or(output.as_ref().map(Output::address)).expect("it is one or the other");

        let cpu = cpu.for_work(layout.numel(), GRAIN / 2);
        let parts = if outer >= 4 * cpu.threads { 1 } else { cpu.threads.min(length) };
        let mut scratch = Scratch::default();
        let totals = scratch.reserve::<f64>(outer * parts * 2 * inner)?;
        let from = Address::of(grad).cast::<f32>();
        cpu.split(outer * parts, 1, &|items| {
            let mut run = vec![0f32; 2 * inner];
            for item in items {
                let (block, range) = (item / parts, share(length, parts, item % parts));
                let totals = totals.add(item * 2 * inner);
                // SAFETY: each item has its own totals, which are cleared before they are read.
                let totals = unsafe {
                    Address::new(totals).clear(2 * inner);
                    totals.slice_mut(2 * inner)
                };
                for first in range.clone().step_by(RUN) {
                    let (start, line) = ((block * length + first) * inner, block * inner);
                    let sums = Ptr::new(run.as_mut_ptr(), run.len());
                    let rows = GradRows {
                        to: to.cast().add(start),
                        grad: from.add(start),
                        at: input.at(start),
                        rows: RUN.min(range.end - first),
                        columns: inner,
                        factors: factors.as_ref().map(|own| [own[0].at(line), own[1].at(line)]),
                        sums: Some(sums),
                        products: centred.as_ref().map(|[with, centre]| Products {
                            sums: sums.add(inner),
                            with: with.at(start),
                            centre: centre.at(line),
                        }),
                    };
                    // SAFETY: the operands' shapes are checked, and each row has one thread.
                    unsafe { slope.apply(cpu.isa, &rows) };
                    for (total, sum) in totals.iter_mut().zip(&mut run) {
                        *total += f64::from(std::mem::take(sum));
                    }
                }
            }
            Ok(())
        })?;
        if let Some(output) = output {
            // SAFETY: the items cover all rows.
            *grad = Array::new(unsafe { output.finish() }, DType::F32, layout);
        }
        // SAFETY: all items have written their totals.
        sum_parts(unsafe { totals.slice(outer * parts * 2 * inner) }, [outer, parts, inner])
    }
}

/// Sums `[outer, parts, 2, inner]` to `[2, outer, inner]`.
fn sum_parts(totals: &[f64], [outer, parts, inner]: [usize; 3]) -> Result<Array> {
    let mut sums = vec![0f32; 2 * outer * inner];
    for (line, sums) in sums.chunks_mut(inner).enumerate() {
        let first = (line % outer * parts * 2 + line / outer) * inner;
        for (column, sum) in sums.iter_mut().enumerate() {
            let terms = (0..parts).map(|part| totals[first + part * 2 * inner + column]);
            *sum = terms.sum::<f64>() as f32;
        }
    }
    let buffer = Output::copy_of(bytemuck::cast_slice(&sums))?;
    Ok(Array::new(buffer, DType::F32, Layout::contiguous(&[2, outer, inner])?))
}
