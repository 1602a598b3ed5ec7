//! Kernel calls, gathered and submitted in batches.

use std::num::NonZero;
use std::sync::Mutex;

use crate::adapter::lock;

/// A call's slot has its parameters and then its scalars. Both are multiples of any alignment.
const PARAMETER_BYTES: usize = 768;
const SLOT_BYTES: usize = 1024;
pub(crate) const FAULT_BYTES: u64 = 16;
/// Enough calls to hide the cost of a submission, and few enough that the device starts early.
const BATCH: usize = 64;

pub(crate) struct Queue {
    queue: wgpu::Queue,
    slots: wgpu::Buffer,
    pub fault: wgpu::Buffer,
    calls: Mutex<Vec<Call>>,
}

pub(crate) struct Call {
    pub pipeline: wgpu::ComputePipeline,
    pub buffers: wgpu::BindGroup,
    pub parameters: Vec<i32>,
    pub scalars: [i32; 8],
    pub workgroups: [u32; 2],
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
        Queue {
            queue,
            slots: buffer((BATCH * SLOT_BYTES) as u64, Usages::UNIFORM),
            fault: buffer(FAULT_BYTES, Usages::STORAGE | Usages::COPY_SRC),
            calls: Mutex::default(),
        }
    }

    /// The parameters and the scalars of the first slot.
    pub fn uniforms(&self) -> [wgpu::BindingResource<'_>; 2] {
        [0..PARAMETER_BYTES, PARAMETER_BYTES..SLOT_BYTES].map(|part| {
            let (offset, size) = (part.start as u64, NonZero::new(part.len() as u64));
            wgpu::BindingResource::Buffer(wgpu::BufferBinding { buffer: &self.slots, offset, size })
        })
    }

    pub fn push(&self, device: &wgpu::Device, call: Call) {
        let mut calls = lock(&self.calls);
        calls.push(call);
        if calls.len() == BATCH {
            self.flush(device, &mut calls, |_| {});
        }
    }

    /// A write comes before all that is not yet submitted, which may still use a pooled buffer.
    pub fn write(&self, device: &wgpu::Device, buffer: &wgpu::Buffer, bytes: &[u8]) {
        let mut calls = lock(&self.calls);
        if !calls.is_empty() {
            self.flush(device, &mut calls, |_| {});
        }
        self.queue.write_buffer(buffer, 0, bytes);
    }

    /// Submits the calls so far, and then what `more` encodes.
    pub fn submit(&self, device: &wgpu::Device, more: impl FnOnce(&mut wgpu::CommandEncoder)) {
        self.flush(device, &mut lock(&self.calls), more);
    }

    fn flush(
        &self,
        device: &wgpu::Device,
        calls: &mut Vec<Call>,
        more: impl FnOnce(&mut wgpu::CommandEncoder),
    ) {
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut slots = vec![[0i32; SLOT_BYTES / 4]; calls.len()];
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (slot, call) in calls.drain(..).enumerate() {
            let (parameters, scalars) = slots[slot].split_at_mut(PARAMETER_BYTES / 4);
            parameters[..call.parameters.len()].copy_from_slice(&call.parameters);
            scalars[..call.scalars.len()].copy_from_slice(&call.scalars);
            pass.set_pipeline(&call.pipeline);
            pass.set_bind_group(0, &call.buffers, &[(slot * SLOT_BYTES) as u32; 2]);
            pass.dispatch_workgroups(call.workgroups[0], call.workgroups[1], 1);
        }
        drop(pass);
        more(&mut encoder);
        self.queue.write_buffer(&self.slots, 0, bytemuck::cast_slice(slots.as_flattened()));
        self.queue.submit([encoder.finish()]);
    }
}
