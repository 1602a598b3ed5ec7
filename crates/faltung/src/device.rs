//! Where tensors live, and the one place that decides where a kernel runs.

use std::fmt;

use faltung_core::{Array, Backend, ErrorKind, Result, bail};
use smallvec::SmallVec;

use crate::{Tensor, context, profile};

/// Where a tensor's elements are, and where operations on it run.
#[derive(Clone, Copy, Default)]
pub struct Device(Option<&'static dyn Backend>);

impl Device {
    /// This machine's processor and main memory, the default.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([2])?.device(), Device::cpu());
    /// # Ok::<(), Error>(())
    /// ```
    pub const fn cpu() -> Device {
        Device(None)
    }

    /// Lends the back end to `work`.
    #[inline]
    pub(crate) fn with_backend<R>(self, work: impl FnOnce(&dyn Backend) -> Result<R>) -> Result<R> {
        match self.0 {
            Some(backend) => work(backend),
            None => work(&context::cpu()?),
        }
    }

    /// The device of these operands. Tensors on the CPU without dimensions go with any.
    #[inline]
    fn common(inputs: &[&Tensor]) -> Result<Device> {
        let Some(device) =
            inputs.iter().map(|input| input.device()).find(|device| device.0.is_some())
        else {
            return Ok(Device::cpu());
        };
        let portable = |input: &Tensor| input.rank() == 0 && input.device().0.is_none();
        match inputs.iter().find(|input| input.device() != device && !portable(input)) {
            Some(other) => {
                bail!(Device, "one operand is on {device}, but another is on {}", other.device())
            }
            None => Ok(device),
        }
    }
}

impl PartialEq for Device {
    #[inline]
    fn eq(&self, other: &Device) -> bool {
        match (self.0, other.0) {
            (Some(own), Some(other)) => own.name() == other.name(),
            (own, other) => own.is_none() && other.is_none(),
        }
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.map_or("cpu", Backend::name))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Runs `kernel` on the device of `inputs`, or on the CPU if that device does not support the call.
/// The results are untracked.
#[inline]
pub(crate) fn dispatch<const N: usize>(
    inputs: &[&Tensor],
    kernel: impl Fn(&dyn Backend, &[&Array]) -> Result<[Array; N]>,
) -> Result<[Tensor; N]> {
    let device = Device::common(inputs)?;
    let results = match device.0 {
        None => {
            let arrays: SmallVec<[&Array; 4]> = inputs.iter().map(|input| input.array()).collect();
            kernel(&context::cpu()?, &arrays)?
        }
        Some(_) => match run_on(device, inputs, &kernel) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                let mut results = run_on(Device::cpu(), inputs, &kernel)?;
                for result in &mut results {
                    *result = transfer(result, Device::cpu(), device)?;
                }
                results
            }
            results => results?,
        },
    };
    profile::allocated(&results);
    Ok(results.map(|array| Tensor::from_array(array, device)))
}

/// Like [`dispatch`], but gives `None` if the device does not support the call.
pub(crate) fn native<const N: usize>(
    inputs: &[&Tensor],
    kernel: impl Fn(&dyn Backend, &[&Array]) -> Result<[Array; N]>,
) -> Result<Option<[Tensor; N]>> {
    let device = Device::common(inputs)?;
    let results = match device.0 {
        None => dispatch(inputs, kernel),
        Some(_) => run_on(device, inputs, &kernel)
            .inspect(|results| profile::allocated(results))
            .map(|results| results.map(|array| Tensor::from_array(array, device))),
    };
    if_supported(results)
}

/// What a kernel gave, or `None` if its device does not support the call.
#[inline]
pub(crate) fn if_supported<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        result => result.map(Some),
    }
}

fn run_on<R>(
    device: Device,
    inputs: &[&Tensor],
    kernel: &impl Fn(&dyn Backend, &[&Array]) -> Result<R>,
) -> Result<R> {
    let moved = inputs.iter().map(|input| transfer(input.array(), input.device(), device));
    let moved = moved.collect::<Result<Vec<_>>>()?;
    device.with_backend(|backend| kernel(backend, &moved.iter().collect::<Vec<_>>()))
}

/// The same view of a copy of the buffer, on another device.
pub(crate) fn transfer(array: &Array, from: Device, to: Device) -> Result<Array> {
    if from == to {
        return Ok(array.clone());
    }
    let mut bytes = crate::tensor::zeroed_vec(array.layout.extent() * array.dtype.size())?;
    from.with_backend(|backend| backend.download(&array.buffer, array.dtype, 0, &mut bytes))?;
    let buffer = to.with_backend(|backend| backend.upload(array.dtype, &bytes))?;
    Ok(Array::new(buffer, array.dtype, array.layout.clone()))
}
