//! An optimizer's step on one parameter, in a single pass over it and its running averages.

use faltung_core::{Array, Descent, Result, bail, ensure};
use smallvec::SmallVec;

use crate::runtime::Cpu;
use crate::simd::{Float, vectorize_streaming, wide, with_float};
use crate::view::Address;
use crate::view::copy::GRAIN;
use crate::view::stream::{BLOCK, StackBuffer, Stream};

pub(crate) fn update(cpu: Cpu, op: Descent, targets: &mut [&mut Array], dw: &Array) -> Result<()> {
    let (dtype, layout) = (targets[0].dtype, &targets[0].layout.dense_like(dw.shape())?);
    let is_alike = |target: &&mut Array| target.dtype == dtype && target.layout.lies_as(layout);
    let is_supported = dtype == wide(dtype) && dtype.is_float() && targets.iter().all(is_alike);
    ensure!(is_supported, Unsupported, "a fused step takes f32 or f64 in one dense order");
    let mut starts = SmallVec::<[Address; 3]>::new();
    for target in targets {
        starts.push(Address::for_writing(target).expect("it has one owner"));
    }
    let gradients = Stream::in_order_of(layout, Address::of(dw), &dw.layout);
    cpu.split(layout.numel(), GRAIN / 2, &|range| {
        with_float!(dtype, |T| {
            let mut block = StackBuffer::<T>::EMPTY;
            // SAFETY: all arrays have as many elements, no two share any, and ranges are disjoint.
            range.clone().step_by(BLOCK).try_for_each(|first| unsafe {
                let len = BLOCK.min(range.end - first);
                step(cpu, op, &starts, first, gradients.read(cpu.isa, first, len, &mut block))
            })
        })
    })
}

/// Updates the elements from `first` on, one for each gradient.
///
/// # Safety
/// The targets are distinct, hold `T` and have those elements, which no other thread uses.
unsafe fn step<T: Float>(
    cpu: Cpu,
    op: Descent,
    targets: &[Address],
    first: usize,
    gradients: &[T],
) -> Result<()> {
    // SAFETY: the caller's promise; each target is borrowed once.
    let own =
        |index: usize| unsafe { targets[index].cast::<T>().add(first).slice_mut(gradients.len()) };
    let of = T::narrow::<f64>;
    // Without decay, an infinite value must not turn its gradient into NaN.
    let decayed = |gradient: T, decay: T, value: T| {
        if decay == T::ZERO { gradient } else { gradient + decay * value }
    };
    match (op, targets.len()) {
        (Descent::Sgd { lr, weight_decay, .. }, 1) => {
            let (lr, decay) = (of(lr), of(weight_decay));
            vectorize_streaming!(cpu.isa, T, |_| {
                for (value, &gradient) in own(0).iter_mut().zip(gradients) {
                    *value = *value - lr * decayed(gradient, decay, *value);
                }
            });
        }
        (Descent::Sgd { lr, weight_decay, momentum, nesterov }, 2) => {
            let (lr, decay, momentum) = (of(lr), of(weight_decay), of(momentum));
            vectorize_streaming!(cpu.isa, T, |_| {
                for ((value, velocity), &gradient) in own(0).iter_mut().zip(own(1)).zip(gradients) {
                    let gradient = decayed(gradient, decay, *value);
                    *velocity = momentum * *velocity + gradient;
                    let change = if nesterov { gradient + momentum * *velocity } else { *velocity };
                    *value = *value - lr * change;
                }
            });
        }
        (Descent::Adam { lr, weight_decay, shrink, betas, eps }, 3) => {
            let [lr, decay, shrink, eps] = [lr, weight_decay, shrink, eps].map(of);
            let (kept, new) = (betas.map(of), betas.map(|beta| of(1.0 - beta)));
            vectorize_streaming!(cpu.isa, T, |_| {
                let states = own(0).iter_mut().zip(own(1).iter_mut().zip(own(2)));
                for ((value, (mean, square)), &gradient) in states.zip(gradients) {
                    let gradient = decayed(gradient, decay, *value);
                    *mean = kept[0] * *mean + new[0] * gradient;
                    *square = kept[1] * *square + new[1] * (gradient * gradient);
                    *value = shrink * *value - lr * (*mean / (square.sqrt() + eps));
                }
            });
        }
        _ => bail!(Unsupported, "the CPU has no kernel for {op:?}"),
    }
    Ok(())
}
