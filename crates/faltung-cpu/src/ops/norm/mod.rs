//! Softmax and the normalisations, each fused into one pass over memory.

mod layer_norm;
mod moments;
mod softmax;

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Range;

use faltung_core::{Array, Buffer, Fused, Layout, Result, bail};
use smallvec::SmallVec;

use crate::runtime::Cpu;
use crate::simd::{MAX_OPERANDS, wide, with_float};
use crate::view::copy::{self, GRAIN};
use crate::view::{Address, Output};

pub(crate) fn run(
    cpu: Cpu,
    op: Fused,
    inputs: &[&Array],
    layouts: &[Layout],
) -> Result<Vec<Buffer>> {
    let dtype = inputs[0].dtype;
    if dtype != wide(dtype) || !dtype.is_float() || inputs[0].layout.numel() == 0 {
        bail!(Unsupported, "fused kernels take f32 or f64, and something to work on");
    }
    assert!(layouts.iter().all(Layout::is_contiguous));
    let mut call = Call { cpu, inputs: SmallVec::new(), outputs: SmallVec::new() };
    for input in inputs {
        call.inputs.push(copy::arranged(cpu, input, dtype, &Layout::contiguous(input.shape())?)?);
    }
    for layout in layouts {
        call.outputs.push(Output::new(dtype, layout)?);
    }
    // SAFETY: all arrays hold `T`, and each kernel fills outputs whose lengths it has asserted.
    unsafe {
        with_float!(dtype, |T| match op {
            Fused::Softmax { log } => call.softmax::<T>(log)?,
            Fused::SoftmaxGrad { log } => call.softmax_grad::<T>(log)?,
            Fused::LayerNorm { eps } => call.layer_norm::<T>(eps)?,
            Fused::LayerNormGrad => call.layer_norm_grad::<T>()?,
            Fused::Moments => call.moments::<T, false>()?,
            Fused::CentredSums => call.moments::<T, true>()?,
            _ => bail!(Unsupported, "the CPU has no kernel for {op:?}"),
        });
        Ok(call.outputs.into_iter().map(|output| output.finish()).collect())
    }
}

/// The operands of one kernel, all contiguous.
struct Call<'a> {
    cpu: Cpu,
    inputs: SmallVec<[Cow<'a, Array>; MAX_OPERANDS]>,
    outputs: SmallVec<[Output; 3]>,
}

impl Call<'_> {
    /// The rows of the first input, their length, and all their elements.
    fn sizes(&self) -> [usize; 3] {
        let &[rows, len] = self.inputs[0].shape() else { panic!("rows have two dimensions") };
        [rows, len, rows * len]
    }

    /// Calls `job` with the range of each row's elements, on all threads.
    fn each_row(&self, job: &(dyn Fn(Range<usize>) + Sync)) -> Result<()> {
        let [rows, len, _] = self.sizes();
        self.cpu.split(rows, (GRAIN / 2).div_ceil(len), &|rows| {
            rows.for_each(|row| job(row * len..(row + 1) * len));
            Ok(())
        })
    }

    fn assert_lengths(&self, inputs: &[usize], outputs: &[usize]) {
        assert!(self.inputs.len() == inputs.len() && self.outputs.len() == outputs.len());
        let size = self.inputs[0].dtype.size();
        assert!(self.inputs.iter().zip(inputs).all(|(input, &len)| input.layout.numel() == len));
        assert!(self.outputs.iter().zip(outputs).all(|(own, &len)| own.bytes() / size == len));
    }

    /// The inputs, after checking that they and the outputs have these lengths.
    ///
    /// # Safety
    /// They hold `T`.
    unsafe fn checked<T, const N: usize>(&self, lens: [usize; N], outputs: &[usize]) -> [&[T]; N] {
        self.assert_lengths(&lens, outputs);
        // SAFETY: the caller's promise, and the arrays outlive the call.
        std::array::from_fn(|i| unsafe { Address::of(&self.inputs[i]).cast().slice(lens[i]) })
    }

    /// # Safety
    /// The output holds `T`, and nothing else uses this range of it.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "threads write disjoint ranges")]
    unsafe fn output<T>(&self, index: usize, range: Range<usize>) -> &mut [MaybeUninit<T>] {
        let output = &self.outputs[index];
        assert!(range.end <= output.bytes() / size_of::<T>());
        // SAFETY: the caller's promise.
        unsafe { output.address().cast().add(range.start).uninit(range.len()) }
    }
}
