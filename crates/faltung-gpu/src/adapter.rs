//! Finding a device, and noticing when it fails.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use faltung_core::{Error, ErrorKind, Result, bail, ensure, warn};
use wgpu::{AdapterInfo, DeviceType};

use crate::kernel::Pipelines;
use crate::memory::Pool;
use crate::queue::Queue;

/// An open graphics adapter.
pub struct Gpu {
    pub(crate) name: String,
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
    /// How many GPUs there are: the adapters of the fastest kind, among those whose name contains
    /// `WGPU_ADAPTER_NAME`.
    pub fn count() -> usize {
        list().map_or(0, |adapters| adapters.len())
    }

    /// Opens the GPU with this index, which is below [`count`](Gpu::count).
    pub fn open(index: usize) -> Result<Gpu> {
        Gpu::open_with(index, wgpu::Features::SHADER_F16)
    }

    pub(crate) fn open_with(index: usize, wanted: wgpu::Features) -> Result<Gpu> {
        let adapter = choose(index)?;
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
            name: if index == 0 { "gpu".into() } else { format!("gpu:{index}") },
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

    /// Marks the device as lost, so that all later calls fail with `cause`.
    pub(crate) fn fail(&self, cause: &str) -> Error {
        Error::new(ErrorKind::Device, self.failure.get_or_init(|| cause.into()))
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

fn choose(index: usize) -> Result<wgpu::Adapter> {
    let adapters = list()?;
    let Some(adapter) = adapters.get(index) else {
        let describe = |(index, adapter): (usize, &wgpu::Adapter)| {
            format!("gpu:{index} is {}", adapter.get_info().name)
        };
        let known = Vec::from_iter(adapters.iter().enumerate().map(describe)).join(", ");
        bail!(Device, "there is no gpu:{index}; {known}")
    };
    let AdapterInfo { name, device_type, .. } = adapter.get_info();
    if device_type == DeviceType::Cpu && wanted_name().is_empty() {
        warn(format!(
            "the GPU is {name}, a software driver that is far slower than the device \"cpu\"; \
             install a driver for your GPU, or set WGPU_ADAPTER_NAME to this one's name"
        ));
    }
    Ok(adapter.clone())
}

fn wanted_name() -> String {
    std::env::var("WGPU_ADAPTER_NAME").unwrap_or_default()
}

/// The adapters of `gpu:0`, `gpu:1` and so on. There is at least one.
fn list() -> Result<Vec<wgpu::Adapter>> {
    // Validation layers would make debug builds many times slower.
    let mut options = wgpu::InstanceDescriptor::new_without_display_handle();
    options.flags = wgpu::InstanceFlags::empty();
    let instance = wgpu::Instance::new(options.with_env());
    let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    ensure!(
        !adapters.is_empty(),
        Device,
        "no GPU was found; it needs a driver for Vulkan, Metal or DirectX 12"
    );

    let (infos, wanted) =
        (Vec::from_iter(adapters.iter().map(|own| own.get_info())), wanted_name());
    let selected = select(&infos, &wanted);
    ensure!(
        !selected.is_empty(),
        Device,
        "WGPU_ADAPTER_NAME is {wanted:?}, but the adapters are {}",
        Vec::from_iter(infos.into_iter().map(|info| info.name)).join(", ")
    );
    Ok(selected.into_iter().map(|position| adapters[position].clone()).collect())
}

/// The positions of the adapters of the fastest kind whose name contains `wanted`, each card once.
fn select(infos: &[AdapterInfo], wanted: &str) -> Vec<usize> {
    let is_wanted = |info: &&AdapterInfo| info.name.to_lowercase().contains(&wanted.to_lowercase());
    let slowness = |info: &&AdapterInfo| match info.device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::Cpu => 3,
        _ => 2,
    };
    let Some(best) = infos.iter().filter(is_wanted).min_by_key(slowness) else { return Vec::new() };
    // Windows lists a card under both Vulkan and DirectX, and Vulkan lists it once for each of its
    // drivers. Only Vulkan's bus addresses are reliable: under DirectX, like cards get the same.
    let mut addresses = HashSet::new();
    let is_selected = |&position: &usize| {
        let info = &infos[position];
        let has_address =
            info.backend == wgpu::Backend::Vulkan && !info.device_pci_bus_id.is_empty();
        is_wanted(&info)
            && (info.device_type, info.backend) == (best.device_type, best.backend)
            && (!has_address || addresses.insert(&info.device_pci_bus_id))
    };
    (0..infos.len()).filter(is_selected).collect()
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use faltung_core::{Array, Backend, DType, Layout, Map, f16};

    use super::*;

    #[test]
    fn each_card_of_the_fastest_kind_is_listed_once() {
        use DeviceType::{Cpu, DiscreteGpu, IntegratedGpu};
        use wgpu::Backend::{Dx12, Vulkan};
        let infos = [
            ("llvmpipe", Cpu, Vulkan, ""),
            ("Intel UHD", IntegratedGpu, Vulkan, "0000:00:02.0"),
            ("Radeon (RADV)", DiscreteGpu, Vulkan, "0000:01:00.0"),
            ("Radeon (RADV)", DiscreteGpu, Vulkan, "0000:02:00.0"),
            ("Radeon", DiscreteGpu, Vulkan, "0000:01:00.0"),
            ("Radeon", DiscreteGpu, Dx12, "0000:01:00.0"),
            ("Radeon", DiscreteGpu, Dx12, "0000:01:00.0"),
        ]
        .map(|(name, kind, backend, address)| AdapterInfo {
            name: name.into(),
            device_pci_bus_id: address.into(),
            ..AdapterInfo::new(kind, backend)
        });
        assert_eq!(select(&infos, ""), [2, 3]);
        assert_eq!(select(&infos[5..], ""), [0, 1]);
        assert_eq!(select(&infos[..2], ""), [1]);
        assert_eq!(select(&infos, "LLVM"), [0]);
        assert!(select(&infos, "GeForce").is_empty());
    }

    #[test]
    fn a_lost_device_says_so() {
        let gpu = Gpu::open(0).unwrap();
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
    fn a_read_notices_an_aborted_batch() {
        let (gpu, layout) = (Gpu::open(0).unwrap(), Layout::contiguous(&[2]).unwrap());
        let input = Array::new(gpu.upload(DType::U8, &[1, 2]).unwrap(), DType::U8, layout.clone());
        let copy = || gpu.map(Map::Copy, &[&input], DType::U8, &layout);
        gpu.synchronize().unwrap();
        let unwritten = copy().unwrap();
        gpu.queue.abort_batch();
        // A later batch that does finish must not hide it.
        copy().unwrap();
        gpu.queue.submit(&gpu.device);
        let read = gpu.download(&unwritten, DType::U8, 0, &mut [0; 2]);
        for error in [read.unwrap_err(), copy().unwrap_err()] {
            assert!(
                error.kind() == ErrorKind::Device && error.to_string().contains("aborted"),
                "{error}"
            );
        }
    }

    #[test]
    fn batches_are_cut_by_their_work() {
        let gpu = Gpu::open(0).unwrap();
        let matrix = |shape: &[usize]| {
            let ones = vec![1f32; shape.iter().product()];
            let buffer = gpu.upload(DType::F32, bytemuck::cast_slice(&ones)).unwrap();
            Array::new(buffer, DType::F32, Layout::contiguous(shape).unwrap())
        };
        // The batches that are submitted while `[rows, 16]` is multiplied by `[16, 512]`.
        let batches = |rows: usize, times: usize| {
            let (a, b) = (matrix(&[rows, 16]), matrix(&[16, 512]));
            let layout = Layout::contiguous(&[rows, 512]).unwrap();
            let before = gpu.queue.submitted_batches();
            let results =
                (0..times).map(|_| gpu.matmul(&a, &b, &layout).unwrap()).collect::<Vec<_>>();
            let (batches, mut got) =
                (gpu.queue.submitted_batches() - before, vec![0f32; rows * 512]);
            gpu.download(&results[0], DType::F32, 0, bytemuck::cast_slice_mut(&mut got)).unwrap();
            assert!(got.iter().all(|&sum| sum == 16.0));
            batches
        };
        assert_eq!(batches(64, 8), 0);
        assert_eq!(batches(1024, 8), 2);
        assert_eq!(batches(16384, 1), 2, "one large kernel is cut too");
    }

    #[test]
    fn a_lack_of_memory_is_an_error_that_passes() {
        let mut gpu = Gpu::open(0).unwrap();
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
            let gpu = Gpu::open_with(0, features).unwrap();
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
