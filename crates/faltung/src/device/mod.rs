//! Where tensors live.

mod dispatch;

use std::fmt;
use std::str::FromStr;

pub(crate) use dispatch::{dispatch, dispatch_without_fallback, if_supported, moved_to, transfer};
use faltung_core::{Backend, Error, Result, bail, ensure};

use faltung_cpu::fork::{Guard, Lock};

/// Where a tensor's elements are, and where operations on it run. It prints as its name, and is
/// parsed from that.
///
/// ```
/// # use faltung::*;
/// assert_eq!("cpu".parse::<Device>()?, Device::cpu());
/// # Ok::<(), Error>(())
/// ```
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

    /// The fastest graphics adapter, or the one whose name contains `WGPU_ADAPTER_NAME`. Without
    /// the cargo feature `gpu`, it is an error. Further GPUs are parsed from `gpu:1`, `gpu:2` and
    /// so on, and `gpu:0` is this one.
    ///
    /// ```
    /// # use faltung::*;
    /// let device = Device::gpu().unwrap_or(Device::cpu());
    /// assert_eq!(Tensor::ones([2])?.to_device(device)?.sum(..)?, 2.0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn gpu() -> Result<Device> {
        "gpu".parse()
    }

    /// How many GPUs there are. Without the cargo feature `gpu`, there are none.
    ///
    /// ```
    /// # use faltung::*;
    /// for index in 0..Device::gpu_count() {
    ///     println!("{}", format!("gpu:{index}").parse::<Device>()?.description());
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    pub fn gpu_count() -> usize {
        #[cfg(feature = "gpu")]
        return faltung_gpu::Gpu::count();
        #[cfg(not(feature = "gpu"))]
        0
    }

    /// Adds a device for the rest of the process, under its name. `Backend` is in the crate
    /// `faltung-core`, and `faltung-conformance` tests it. The repository's `examples/device` shows
    /// both.
    pub fn register(backend: impl Backend + 'static) -> Result<Device> {
        let (mut devices, name) = (registered(), backend.name());
        let is_taken =
            ["cpu", "gpu"].contains(&name) || devices.iter().any(|own| own.name() == name);
        ensure!(!is_taken, Device, "there already is a device called {name:?}");
        Ok(add(&mut devices, backend))
    }

    /// What hardware it is, for people to read.
    ///
    /// ```
    /// # use faltung::*;
    /// println!("running on {}", Device::cpu().description());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn description(self) -> String {
        self.0.map_or("cpu".into(), Backend::description)
    }

    /// Waits for the work that the device has queued, and reports what went wrong in it. Reading a
    /// tensor does that too, so this is for timing.
    ///
    /// ```
    /// # use faltung::*;
    /// Device::cpu().synchronize()?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn synchronize(self) -> Result<()> {
        self.0.map_or(Ok(()), Backend::synchronize)
    }
}

fn registered() -> Guard<'static, Vec<&'static dyn Backend>> {
    static DEVICES: Lock<Vec<&dyn Backend>> = Lock::new(Vec::new());
    DEVICES.lock()
}

fn add(devices: &mut Vec<&'static dyn Backend>, backend: impl Backend + 'static) -> Device {
    devices.push(Box::leak(Box::new(backend)));
    Device(devices.last().copied())
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Device> {
        if name == "cpu" {
            return Ok(Device::cpu());
        }
        let devices = &mut registered();
        let find = |name: &str| devices.iter().copied().find(|own| own.name() == name);
        let index = gpu_index(name);
        if let Some(backend) = find(name).or_else(|| find("gpu").filter(|_| index == Some(0))) {
            return Ok(Device(Some(backend)));
        }
        match index {
            #[cfg(feature = "gpu")]
            Some(index) => Ok(add(devices, faltung_gpu::Gpu::open(index)?)),
            #[cfg(not(feature = "gpu"))]
            Some(_) => bail!(Device, "this build has no GPU back end; build with `--features gpu`"),
            None => {
                let others = devices.iter().map(|own| own.name()).filter(|&own| own != "gpu");
                let known = Vec::from_iter(["cpu", "gpu"].into_iter().chain(others)).join(", ");
                bail!(Device, "no device is called {name:?}; there are {known}")
            }
        }
    }
}

/// The index in `gpu:N`, or 0 for `gpu`. As in PyTorch, it has no sign and no leading zero.
fn gpu_index(name: &str) -> Option<usize> {
    let digits = if name == "gpu" { "0" } else { name.strip_prefix("gpu:")? };
    digits.parse().ok().filter(|index: &usize| index.to_string() == digits)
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
