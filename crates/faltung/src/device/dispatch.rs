//! The one place that decides where a kernel runs.

use faltung_core::{Array, Backend, ErrorKind, Result, bail};
use smallvec::SmallVec;

use super::Device;
use crate::{Tensor, context, headroom, profile, trace};

impl Tensor {
    /// Whether this is a CPU tensor without dimensions. As in PyTorch, one can be combined with
    /// operands on any device.
    pub(crate) fn is_cpu_scalar(&self) -> bool {
        self.rank() == 0 && self.device().0.is_none()
    }
}

impl Device {
    /// Calls `work` with this device's back end.
    #[inline]
    pub(crate) fn with_backend<R>(self, work: impl FnOnce(&dyn Backend) -> Result<R>) -> Result<R> {
        match self.0 {
            Some(backend) => work(backend),
            None => work(&context::cpu()?),
        }
    }

    /// The device of these operands.
    #[inline]
    fn common(inputs: &[&Tensor]) -> Result<Device> {
        let Some(device) =
            inputs.iter().map(|input| input.device()).find(|device| device.0.is_some())
        else {
            return Ok(Device::cpu());
        };

        match inputs.iter().find(|input| input.device() != device && !input.is_cpu_scalar()) {
            Some(other) => {
                bail!(Device, "one operand is on {device}, but another is on {}", other.device())
            }
            None => Ok(device),
        }
    }
}

/// Runs `kernel` on the device of `inputs`, or on the CPU if that device does not support the call.
/// The results are untracked.
#[inline]
pub(crate) fn dispatch<const N: usize>(
    inputs: &[&Tensor],
    kernel: impl Fn(&dyn Backend, &[&Array]) -> Result<[Array; N]>,
) -> Result<[Tensor; N]> {
    trace::refuse(inputs)?;
    let device = Device::common(inputs)?;
    let results = match device.0 {
        None => {
            let arrays: SmallVec<[&Array; 4]> = inputs.iter().map(|input| input.array()).collect();
            kernel(&context::cpu()?, &arrays)?
        }
        Some(_) => match run_on(device, inputs, &kernel) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                profile::fell_back();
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
    headroom::spend(results.iter().map(|array| array.layout.numel() * array.dtype.size()).sum())?;
    Ok(results.map(|array| Tensor::from_array(array, device)))
}

/// Like [`dispatch`], but gives `None` if the device does not support the call, or if an input is
/// traced.
pub(crate) fn dispatch_without_fallback<const N: usize>(
    inputs: &[&Tensor],
    kernel: impl Fn(&dyn Backend, &[&Array]) -> Result<[Array; N]>,
) -> Result<Option<[Tensor; N]>> {
    if trace::any(inputs.iter().copied()) {
        return Ok(None);
    }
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
    let moved = moved_to(device, inputs)?;
    device.with_backend(|backend| kernel(backend, &moved.iter().collect::<Vec<_>>()))
}

pub(crate) fn moved_to(device: Device, inputs: &[&Tensor]) -> Result<Vec<Array>> {
    inputs.iter().map(|input| transfer(input.array(), input.device(), device)).collect()
}

/// Copies the span of memory that `array` touches to another device, and returns the same view of
/// the copy.
pub(crate) fn transfer(array: &Array, from: Device, to: Device) -> Result<Array> {
    if from == to {
        return Ok(array.clone());
    }
    if from != Device::cpu() {
        profile::read_from_device();
    }
    let (start, layout) = array.layout.trimmed();
    let mut bytes = headroom::zeroed_vec(layout.extent() * array.dtype.size())?;
    from.with_backend(|backend| backend.download(&array.buffer, array.dtype, start, &mut bytes))?;
    let buffer = to.with_backend(|backend| backend.upload(array.dtype, &bytes))?;
    Ok(Array::new(buffer, array.dtype, layout))
}
