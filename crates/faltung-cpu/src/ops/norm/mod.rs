//! Softmax and the normalisations, each fused into one pass over memory.

mod moments;
mod rows;

use std::borrow::Cow;
use std::mem::MaybeUninit;
use std::ops::Range;

use faltung_core::{Array, Buffer, Fused, Layout, Result, bail};
use smallvec::SmallVec;

use crate::runtime::Cpu;
use crate::simd::{wide, with_float};
use crate::view::{Address, Output, copy};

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
    let arranged = inputs
        .iter()
        .map(|input| copy::arranged(cpu, input, dtype, &Layout::contiguous(input.shape())?));
    let inputs: SmallVec<[Cow<Array>; 4]> = arranged.collect::<Result<_>>()?;
    let outputs: SmallVec<[Output; 3]> =
        layouts.iter().map(|layout| Output::new(dtype, layout)).collect::<Result<_>>()?;
    assert!(layouts.iter().all(Layout::is_contiguous));
    let call = Call {
        cpu,
        shape: inputs[0].shape(),
        inputs: inputs.iter().map(|input| (Address::of(input), input.layout.numel())).collect(),
        outputs: outputs
            .iter()
            .zip(layouts)
            .map(|(output, layout)| (output.address(), layout.numel()))
            .collect(),
    };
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
        Ok(outputs.into_iter().map(|output| output.finish()).collect())
    }
}

/// Contiguous arrays, each with its number of elements.
struct Call<'a> {
    cpu: Cpu,
    /// That of the first input.
    shape: &'a [usize],
    inputs: SmallVec<[(Address, usize); 4]>,
    outputs: SmallVec<[(Address, usize); 3]>,
}

impl Call<'_> {
    /// The inputs, after checking their lengths and those of the outputs.
    ///
    /// # Safety
    /// They hold `T`.
    unsafe fn checked<T, const N: usize>(
        &self,
        inputs: [usize; N],
        outputs: &[usize],
    ) -> [&[T]; N] {
        assert!(
            self.inputs.iter().map(|input| input.1).eq(inputs)
                && self.outputs.iter().map(|output| &output.1).eq(outputs)
        );
        // SAFETY: the caller's promise, and the arrays outlive the call.
        std::array::from_fn(|index| unsafe { self.inputs[index].0.cast().slice(inputs[index]) })
    }

    /// # Safety
    /// The output holds `T`, and nothing else uses this range of it.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "threads write disjoint ranges")]
    unsafe fn output<T>(&self, index: usize, range: Range<usize>) -> &mut [MaybeUninit<T>] {
        assert!(range.end <= self.outputs[index].1);
        // SAFETY: the caller's promise.
        unsafe { self.outputs[index].0.cast().add(range.start).uninit(range.len()) }
    }
}
