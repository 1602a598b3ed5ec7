//! Finding a device, and noticing when it fails.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use faltung_core::{Error, ErrorKind, Result, ensure};

use crate::kernel::Pipelines;
use crate::memory::Pool;
use crate::queue::Queue;

/// An open graphics adapter.
pub struct Gpu {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: Queue,
    pub(crate) pool: Arc<Mutex<Pool>>,
    pub(crate) pipelines: Pipelines,
    pub(crate) has_f16: bool,
    /// The most that one tensor may take.
    pub(crate) max_bytes: u64,
    /// Why the device is no longer of use.
    failure: Arc<OnceLock<String>>,
    process: u32,
}

impl Gpu {
    /// Opens the fastest adapter, or the one whose name contains `WGPU_ADAPTER_NAME`.
    pub fn open() -> Result<Gpu> {
        Gpu::open_with(wgpu::Features::SHADER_F16)
    }

    pub(crate) fn open_with(wanted: wgpu::Features) -> Result<Gpu> {
        let adapter = choose()?;
        let (features, limits) = (adapter.features() & wanted, adapter.limits());
        let request = wgpu::DeviceDescriptor {
            required_features: features,
            required_limits: limits.clone(),
            ..Default::default()
        };
        let (device, queue) =
            pollster::block_on(adapter.request_device(&request)).map_err(|error| {
                Error::new(
                    ErrorKind::Device,
                    format!("{} cannot be opened: {error}", adapter.get_info().name),
                )
            })?;

        let failure = Arc::new(OnceLock::new());
        let [lost, failed] = [failure.clone(), failure.clone()];
        device.set_device_lost_callback(move |reason, message| {
            _ = lost.set(format!("the GPU was lost ({reason:?}) {message}").trim().into())
        });
        device.on_uncaptured_error(Arc::new(move |error| {
            _ = failed.set(format!("the GPU failed: {error}"))
        }));
        Ok(Gpu {
            queue: Queue::new(&device, queue),
            device,
            pool: Arc::default(),
            pipelines: Pipelines::default(),
            has_f16: features.contains(wgpu::Features::SHADER_F16),
            max_bytes: limits
                .max_storage_buffer_binding_size
                .min(limits.max_buffer_size)
                .min(1 << 31)
                & !3,
            failure,
            process: std::process::id(),
        })
    }

    /// The error that ended the device, if one did.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.process == std::process::id(),
            Device,
            "a forked process cannot use its parent's GPU; spawn it instead"
        );
        self.failure.get().map_or(Ok(()), |cause| Err(Error::new(ErrorKind::Device, cause)))
    }
}

fn choose() -> Result<wgpu::Adapter> {
    // Validation layers would make debug builds many times slower.
    let mut options = wgpu::InstanceDescriptor::new_without_display_handle();
    options.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(options.with_env());
    let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    let names = Vec::from_iter(adapters.iter().map(|adapter| adapter.get_info().name)).join(", ");
    ensure!(
        !adapters.is_empty(),
        Device,
        "no GPU was found; it needs a driver for Vulkan, Metal or DirectX 12"
    );

    let wanted = std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default();
    let is_wanted = |adapter: &wgpu::Adapter| {
        adapter.get_info().name.to_lowercase().contains(&wanted.to_lowercase())
    };
    let rank = |adapter: &wgpu::Adapter| match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => 0,
        wgpu::DeviceType::IntegratedGpu => 1,
        wgpu::DeviceType::Cpu => 3,
        _ => 2,
    };
    adapters.into_iter().filter(is_wanted).min_by_key(rank).ok_or_else(|| {
        Error::new(
            ErrorKind::Device,
            format!("WGPU_ADAPTER_NAME is {wanted:?}, but the adapters are {names}"),
        )
    })
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use faltung_core::{Array, Backend, DType, Layout, Map, f16};

    use super::*;

    #[test]
    fn a_lost_device_says_so() {
        let gpu = Gpu::open().unwrap();
        let buffer = gpu.upload(DType::U8, &[1, 2]).unwrap();
        gpu.device.destroy();
        let read = gpu.download(&buffer, DType::U8, 0, &mut [0; 2]);
        for error in [read.unwrap_err(), gpu.upload(DType::U8, &[1, 2]).unwrap_err()] {
            assert!(
                error.kind() == ErrorKind::Device && error.to_string().contains("lost"),
                "{error}"
            );
        }
    }

    #[test]
    fn a_lack_of_memory_is_an_error_that_passes() {
        let mut gpu = Gpu::open().unwrap();
        gpu.max_bytes = u64::MAX;
        let error = gpu.allocate(DType::F32, &Layout::contiguous(&[1 << 50]).unwrap()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::OutOfMemory
                && error.to_string().contains("bytes on the GPU"),
            "{error}"
        );
        gpu.upload(DType::U8, &[1, 2]).unwrap();
    }

    #[test]
    fn f16_rounds_alike_with_and_without_the_adapters_help() {
        let exact = [
            1.0f32,
            1.0 + 1.0 / 2048.0,
            1.0 + 3.0 / 2048.0,
            65519.0,
            65520.0,
            -3e-8,
            2.9e-8,
            1e-5,
            -7.3,
        ];
        let layout = Layout::contiguous(&[exact.len()]).unwrap();
        for features in [wgpu::Features::SHADER_F16, wgpu::Features::empty()] {
            let gpu = Gpu::open_with(features).unwrap();
            let wide = Array::new(
                gpu.upload(DType::F32, bytemuck::cast_slice(&exact)).unwrap(),
                DType::F32,
                layout.clone(),
            );
            let (narrow, mut got) =
                (gpu.map(Map::Copy, &[&wide], DType::F16, &layout).unwrap(), [f16::ZERO; 8]);
            gpu.download(&narrow, DType::F16, 1, bytemuck::cast_slice_mut(&mut got)).unwrap();
            assert_eq!(got, exact.map(f16::from_f32)[1..]);
        }
    }
}
