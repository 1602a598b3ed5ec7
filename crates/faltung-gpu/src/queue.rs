//! Dispatches, gathered and submitted in batches.
//!
//! macOS aborts a command buffer that runs too long, and wgpu's Metal back end reports it as
//! finished. So a batch holds a limited amount of work, and ends with a dispatch of `fence.wgsl`,
//! which lets a read check that all batches before it ran to their end.

use std::num::NonZero;
use std::sync::Mutex;

use crate::sync::lock;

/// Each dispatch has a slot in a uniform buffer, with its `Params` and then its `Dispatch`, as
/// `prelude.wgsl` declares them. Both sizes are multiples of any adapter's alignment.
const PARAMETER_BYTES: usize = 768;
const SLOT_BYTES: usize = 1024;
/// The status buffer has three words for a fault, and then the number of the last whole batch.
pub(crate) const STATUS_BYTES: u64 = 16;
const FAULT_BYTES: u64 = 12;
/// Enough dispatches to hide the cost of a submission, and few enough that the device starts early.
const MAX_DISPATCHES: usize = 64;
/// The loop iterations of all threads in a batch. At 16 multiply-adds each, this is a tenth of a
/// second for a small integrated GPU of 100 billion multiply-adds a second.
pub(crate) const MAX_WORK: u64 = if cfg!(test) { 1 << 15 } else { 1 << 29 };

pub(crate) struct Queue {
    queue: wgpu::Queue,
    slots: wgpu::Buffer,
    pub status: wgpu::Buffer,
    fence: (wgpu::ComputePipeline, wgpu::BindGroup),
    batch: Mutex<Batch>,
}

/// The dispatches that are not yet submitted.
#[derive(Default)]
struct Batch {
    dispatches: Vec<Dispatch>,
    work: u64,
    /// The number of the batch before this one. It wraps around.
    previous: i32,
}

/// A range of one kernel's workgroups.
#[derive(Clone)]
pub(crate) struct Dispatch {
    pub pipeline: wgpu::ComputePipeline,
    pub buffers: wgpu::BindGroup,
    pub parameters: Vec<i32>,
    pub scalars: [i32; 8],
    pub workgroups: std::ops::Range<usize>,
    /// About how many loop iterations each workgroup's threads run together.
    pub workgroup_work: u64,
}

impl Queue {
    pub fn new(device: &wgpu::Device, queue: wgpu::Queue) -> Queue {
        use wgpu::BufferUsages as Usages;
        let buffer = |size, usage| {
            device.create_buffer(&wgpu::BufferDescriptor {
                label: None,
                size,
                usage: usage | Usages::COPY_DST,
                mapped_at_creation: false,
            })
        };
        let slots = buffer(((MAX_DISPATCHES + 1) * SLOT_BYTES) as u64, Usages::UNIFORM);
        let status = buffer(STATUS_BYTES, Usages::STORAGE | Usages::COPY_SRC);
        let fence = fence(device, &slots, &status);
        Queue { queue, slots, status, fence, batch: Mutex::default() }
    }

    /// The two parts of the first slot. A dispatch reaches its own by a dynamic offset.
    pub fn uniforms(&self) -> [wgpu::BindingResource<'_>; 2] {
        [0..PARAMETER_BYTES, PARAMETER_BYTES..SLOT_BYTES].map(|part| {
            let (offset, size) = (part.start as u64, NonZero::new(part.len() as u64));
            wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &self.slots, offset, size })
        })
    }

    pub fn push(&self, device: &wgpu::Device, dispatch: Dispatch) {
        let work = dispatch.workgroups.len() as u64 * dispatch.workgroup_work;
        let mut batch = lock(&self.batch);
        if !batch.dispatches.is_empty() && batch.work + work > MAX_WORK {
            self.flush(device, &mut batch, |_| {});
        }
        batch.dispatches.push(dispatch);
        batch.work += work;
        if batch.dispatches.len() == MAX_DISPATCHES || batch.work >= MAX_WORK {
            self.flush(device, &mut batch, |_| {});
        }
    }

    /// Writes to a buffer. wgpu runs a write before the next submission, so this first submits the
    /// waiting dispatches, which may still read the buffer's old contents.
    pub fn write(&self, device: &wgpu::Device, buffer: &wgpu::Buffer, bytes: &[u8]) {
        let mut batch = lock(&self.batch);
        if !batch.dispatches.is_empty() {
            self.flush(device, &mut batch, |_| {});
        }
        self.queue.write_buffer(buffer, 0, bytes);
    }

    /// Submits the waiting dispatches and writes.
    pub fn submit(&self, device: &wgpu::Device) {
        self.flush(device, &mut lock(&self.batch), |_| {});
    }

    /// Submits the waiting dispatches, then what `copy` encodes, and last a copy of the status to
    /// the start of `staging`. It clears the fault, and returns the batch number that the status
    /// has if nothing was aborted.
    pub fn submit_read(
        &self,
        device: &wgpu::Device,
        staging: &wgpu::Buffer,
        copy: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> i32 {
        let mut batch = lock(&self.batch);
        self.flush(device, &mut batch, |encoder| {
            copy(encoder);
            encoder.copy_buffer_to_buffer(&self.status, 0, staging, 0, STATUS_BYTES);
            encoder.clear_buffer(&self.status, 0, Some(FAULT_BYTES));
        });
        batch.previous
    }

    fn flush(
        &self,
        device: &wgpu::Device,
        batch: &mut Batch,
        more: impl FnOnce(&mut wgpu::CommandEncoder),
    ) {
        (batch.previous, batch.work) = (batch.previous.wrapping_add(1), 0);
        let mut encoder = device.create_command_encoder(&Default::default());
        // The first slot is the fence's.
        let mut slots = vec![[0i32; SLOT_BYTES / 4]; 1 + batch.dispatches.len()];
        slots[0][0] = batch.previous;
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (slot, dispatch) in (1..).zip(batch.dispatches.drain(..)) {
            let (parameters, rest) = slots[slot].split_at_mut(PARAMETER_BYTES / 4);
            parameters[..dispatch.parameters.len()].copy_from_slice(&dispatch.parameters);
            rest[..dispatch.scalars.len()].copy_from_slice(&dispatch.scalars);
            rest[dispatch.scalars.len()] = dispatch.workgroups.start as i32;
            pass.set_pipeline(&dispatch.pipeline);
            pass.set_bind_group(0, &dispatch.buffers, &[(slot * SLOT_BYTES) as u32; 2]);
            pass.dispatch_workgroups(dispatch.workgroups.len() as u32, 1, 1);
        }
        // wgpu gives each pass its own command buffer, so the fence must be in this pass.
        pass.set_pipeline(&self.fence.0);
        pass.set_bind_group(0, &self.fence.1, &[]);
        pass.dispatch_workgroups(1, 1, 1);
        drop(pass);
        more(&mut encoder);
        self.queue.write_buffer(&self.slots, 0, bytemuck::cast_slice(slots.as_flattened()));
        self.queue.submit([encoder.finish()]);
    }
}

fn fence(
    device: &wgpu::Device,
    slots: &wgpu::Buffer,
    status: &wgpu::Buffer,
) -> (wgpu::ComputePipeline, wgpu::BindGroup) {
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some("fence"),
        layout: None,
        module: &device.create_shader_module(wgpu::include_wgsl!("shaders/fence.wgsl")),
        entry_point: Some("main"),
        compilation_options: Default::default(),
        cache: None,
    });
    let first_slot = wgpu::BufferBinding { buffer: slots, offset: 0, size: NonZero::new(16) };
    let buffers = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[
            wgpu::BindGroupEntry {
                binding: 0,
                resource: wgpu::BindingResource::Buffer(first_slot),
            },
            wgpu::BindGroupEntry { binding: 1, resource: status.as_entire_binding() },
        ],
    });
    (pipeline, buffers)
}

#[cfg(test)]
impl Queue {
    pub fn submitted_batches(&self) -> i32 {
        lock(&self.batch).previous
    }

    /// Counts the waiting batch as submitted without running it, as if the system had aborted it.
    pub fn abort_batch(&self) {
        let mut batch = lock(&self.batch);
        *batch = Batch { previous: batch.previous + 1, ..Batch::default() };
    }
}
