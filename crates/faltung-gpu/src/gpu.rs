//! An open device, and noticing when it fails.

use std::sync::{Arc, OnceLock};

use faltung_core::{Error, ErrorKind, Result, ensure};

use crate::adapter;
use crate::buffer_pool::BufferPool;
use crate::pipelines::Pipelines;
use crate::queue::Queue;

/// An open graphics adapter.
pub struct Gpu {
    pub(crate) name: String,
    pub(crate) device: wgpu::Device,
    pub(crate) queue: Queue,
    pub(crate) pool: BufferPool,
    pub(crate) pipelines: Pipelines,
    pub(crate) has_f16: bool,
    /// The most bytes that one tensor may take.
    pub(crate) max_bytes: u64,
    /// Why the device was lost, once it is.
    failure: Arc<OnceLock<String>>,
    process: u32,
}

impl Gpu {
    /// How many GPUs there are: the adapters of the fastest kind, among those whose name contains
    /// `WGPU_ADAPTER_NAME`.
    pub fn count() -> usize {
        adapter::list().map_or(0, |adapters| adapters.len())
    }

    /// Opens the GPU with this index, which is below [`count`](Gpu::count).
    pub fn open(index: usize) -> Result<Gpu> {
        Gpu::open_with(index, wgpu::Features::SHADER_F16)
    }

    pub(crate) fn open_with(index: usize, wanted: wgpu::Features) -> Result<Gpu> {
        let adapter = adapter::choose(index)?;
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
            pool: BufferPool::default(),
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

    /// Waits for the work that has been submitted.
    pub(crate) fn wait(&self) -> Result<()> {
        let waited = self.device.poll(wgpu::PollType::wait_indefinitely());
        self.check()?;
        waited
            .map(drop)
            .map_err(|error| Error::new(ErrorKind::Device, format!("the GPU failed: {error}")))
    }

    /// Marks the device as lost, so that all later calls fail with `cause`.
    pub(crate) fn fail(&self, cause: &str) -> Error {
        Error::new(ErrorKind::Device, self.failure.get_or_init(|| cause.into()))
    }

    /// Fails if the device is lost, or if this process is a forked child.
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            self.process == std::process::id(),
            Device,
            "a forked process cannot use its parent's GPU; spawn it instead"
        );
        self.failure.get().map_or(Ok(()), |cause| Err(Error::new(ErrorKind::Device, cause)))
    }
}

#[cfg(test)]
mod tests {
    use faltung_core::{Array, Backend, DType, Layout, Map, f16};

    use super::*;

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
        // The batches that are submitted while `[rows, 16]` is multiplied by `[16, 64]`.
        let batches = |rows: usize, times: usize| {
            let (a, b) = (matrix(&[rows, 16]), matrix(&[16, 64]));
            let layout = Layout::contiguous(&[rows, 64]).unwrap();
            let before = gpu.queue.submitted_batches();
            let results =
                (0..times).map(|_| gpu.matmul(&a, &b, &layout).unwrap()).collect::<Vec<_>>();
            let (batches, mut got) =
                (gpu.queue.submitted_batches() - before, vec![0f32; rows * 64]);
            gpu.download(&results[0], DType::F32, 0, bytemuck::cast_slice_mut(&mut got)).unwrap();
            assert!(got.iter().all(|&sum| sum == 16.0));
            batches
        };
        assert_eq!(batches(64, 4), 0);
        assert_eq!(batches(128, 8), 2);
        assert_eq!(batches(1024, 1), 2, "one large kernel is cut too");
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
