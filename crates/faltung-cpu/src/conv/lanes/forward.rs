//! `y[position] = Σ x[input, position + tap] w[input, tap]`, lane by lane.

use std::sync::Arc;

use faltung_core::Result;

use super::Packing;
use super::strip::Operands;
use super::sweep::Sweeper;
use crate::Cpu;
use crate::address::Address;
use crate::conv::Epilogue;
use crate::conv::problem::Problem;
use crate::conv::weights;
use crate::conv::window::Target;
use crate::copy::{GRAIN, copy_strided};
use crate::memory::Scratch;
use crate::simd::Float;
use crate::threads::share;

/// Computes `y` of each problem. They have the same channels, and none is larger than the first.
///
/// # Safety
/// Each `x` and `w` is readable, and each `y` is writable and shares no element with another.
pub(in crate::conv) unsafe fn forward<T: Float>(
    cpu: Cpu,
    problems: &[Problem],
    epilogue: Epilogue,
) -> Result<()> {
    let first = &problems[0];
    let widest = problems.iter().max_by_key(|problem| problem.taps()).unwrap_or(first);
    let packing = Packing::new(cpu.isa.lanes::<T>(), first).expect("a group fits a vector");
    let weights_len = packing.weights_len(widest);
    // SAFETY: the caller's promise.
    let packed = unsafe { pack::<T>(cpu, problems, &packing, weights_len)? };

    let chunks = packing.chunks(widest);
    let blocks = packing
        .blocks::<T>(cpu, first.extent(), widest, cpu.threads.div_ceil(chunks))
        .balanced(cpu, chunks);
    cpu.run(blocks.count() * chunks, |tasks| {
        let (mut sweeper, mut results) = (Sweeper::<T>::new(first, &packing)?, Scratch::new(0)?);
        for task in tasks {
            let vectors = share(packing.vectors, chunks, task % chunks);
            for (number, problem) in problems.iter().enumerate() {
                let Some(block) = &blocks.get_within(task / chunks, problem.extent()) else {
                    continue;
                };
                let channels = packing.channels(problem, &vectors, problem.outputs);
                let (bias, target) = (
                    epilogue.bias(channels.start),
                    Target::<T>::new(&problem.y, block, channels, &mut results)?,
                );
                let w = packed
                    .start()
                    .wrapping_add((number * packing.vectors + vectors.start) * weights_len);
                let operands = Operands {
                    y: target.start,
                    y_strides: target.strides,
                    w,
                    w_len: weights_len,
                    bias,
                    finish: epilogue.finish(),
                };
                // SAFETY: the caller's promise; no other task has these channels of this block.
                unsafe {
                    sweeper.sweep::<false>(cpu, problem, &packing, block, &vectors, operands)?;
                    epilogue.deliver(cpu.isa, target)?;
                }
            }
        }
        Ok(())
    })
}

/// The weights as `[problem][vector]`, each `len` long.
unsafe fn pack<T: Float>(
    cpu: Cpu,
    problems: &[Problem],
    packing: &Packing,
    len: usize,
) -> Result<Arc<Scratch<T>>> {
    let count = problems.len() * packing.vectors;
    let pack = |packed: &Scratch<T>| {
        cpu.split(count, GRAIN / len.max(1), |indices| {
            // SAFETY: the weights are readable, and each index has its own part of the scratch.
            unsafe {
                packed.start().add(indices.start * len).write_bytes(0, indices.len() * len);
                for index in indices {
                    let (from, dims) = packing
                        .weights(&problems[index / packing.vectors], index % packing.vectors);
                    copy_strided(
                        cpu.isa,
                        Address::new(packed.start().add(index * len)),
                        from,
                        dims,
                    );
                }
            }
            Ok(())
        })
    };
    // SAFETY: the weight is readable.
    unsafe { weights::packed(cpu.isa, problems, [1], count * len, pack) }
}
