//! What happens to each sum of a forward pass: `activation(sum + bias + residual)`.

use faltung_core::{Array, Map, Result};

use super::window::Target;
use crate::address::Address;
use crate::finish::Finish;
use crate::simd::{Float, Isa};
use crate::{Cpu, map};

#[derive(Clone, Copy, Default)]
pub(super) struct Epilogue {
    /// One value of the kernel's type for each channel of the result.
    pub bias: Option<Address>,
    /// The first elements of the result and of the residual, which have one layout and dtype.
    pub residual: Option<[Address; 2]>,
    pub activation: Option<Map>,
}

impl Epilogue {
    pub fn bias<T>(self, channel: usize) -> Option<*const T> {
        self.bias.map(|start| start.cast::<T>().wrapping_add(channel).cast_const())
    }

    /// The upper bound, if the activation only holds values between zero and that.
    fn ceiling(self) -> Option<f64> {
        match self.activation? {
            Map::Relu => Some(f64::INFINITY),
            Map::Relu6 => Some(6.0),
            _ => None,
        }
    }

    /// The part that is done in registers, to results that are written in place.
    pub fn finish<T: Float>(self) -> Finish<T> {
        Finish::new(
            self.residual.map(|starts| starts.map(Address::cast)),
            self.ceiling().map(T::narrow),
        )
    }

    /// The rest, which is done while a block is in the cache. Then it goes to its image.
    ///
    /// # Safety
    /// As for [`Target::finish`].
    pub unsafe fn deliver<T: Float>(self, isa: Isa, target: Target<T>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(op) = self.activation.filter(|_| self.ceiling().is_none()) {
                map::update_strided::<T>(isa, op, Address::new(target.start), target.dims())?;
            }
            target.finish(isa);
        }
        Ok(())
    }
}

/// Adds the residual and applies the activation in passes of their own.
pub(super) fn afterwards(
    cpu: Cpu,
    result: &mut Array,
    residual: Option<&Array>,
    activation: Option<Map>,
) -> Result<()> {
    residual
        .into_iter()
        .try_for_each(|residual| map::update(cpu, Map::Add, result, &[residual]))?;
    activation.into_iter().try_for_each(|op| map::update(cpu, op, result, &[]))
}
