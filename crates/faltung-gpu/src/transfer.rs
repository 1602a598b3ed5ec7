//! Uploads and downloads, which convert between the host's elements and the device's words.

use std::borrow::Cow;
use std::sync::mpsc;

use bytemuck::pod_read_unaligned as read;
use faltung_core::{Array, Buffer, DType, Error, ErrorKind, Result, bail, bf16, f16};

use crate::Gpu;
use crate::buffer_pool::Block;
use crate::memory::Memory;
use crate::queue::STATUS_BYTES;

/// The value of one element's bytes.
pub(crate) fn number(dtype: DType, bytes: &[u8]) -> f64 {
    match dtype {
        DType::F64 => read(bytes),
        DType::F32 => read::<f32>(bytes).into(),
        DType::F16 => read::<f16>(bytes).into(),
        DType::BF16 => read::<bf16>(bytes).into(),
        DType::I64 => read::<i64>(bytes) as f64,
        DType::I32 => read::<i32>(bytes).into(),
        _ => bytes[0].into(),
    }
}

/// The word that holds a number as a float or as an integer.
pub(crate) fn word(number: f64, is_float: bool) -> Result<i32> {
    if is_float {
        return Ok((number as f32).to_bits() as i32);
    }
    i32::try_from(number as i64).map_err(|_| {
        Error::new(
            ErrorKind::Argument,
            format!("the GPU keeps integers in 32 bits, which cannot hold {number}"),
        )
    })
}

fn write_element(dtype: DType, word: i32, bytes: &mut [u8]) {
    let float = f32::from_bits(word as u32);
    match dtype {
        DType::F16 => bytes.copy_from_slice(&f16::from_f32(float).to_ne_bytes()),
        DType::BF16 => bytes.copy_from_slice(&bf16::from_f32(float).to_ne_bytes()),
        DType::I64 => bytes.copy_from_slice(&i64::from(word).to_ne_bytes()),
        _ => bytes[0] = word as u8,
    }
}

impl Gpu {
    pub(crate) fn write(&self, dtype: DType, bytes: &[u8]) -> Result<Buffer> {
        self.check()?;
        match bytes.len() == dtype.size() {
            true => Ok(Memory::of_scalar(bytes)),
            false => self.upload_block(dtype, bytes).map(Memory::of_block),
        }
    }

    pub(crate) fn upload_block(&self, dtype: DType, bytes: &[u8]) -> Result<Block> {
        let block = self.block(dtype, bytes.len() / dtype.size())?;
        let words: Cow<[u8]> = if self.width(dtype) != dtype.size() {
            let words = bytes
                .chunks(dtype.size())
                .map(|element| word(number(dtype, element), dtype.is_float()));
            bytemuck::pod_collect_to_vec(&words.collect::<Result<Vec<_>>>()?).into()
        } else if bytes.len().is_multiple_of(4) {
            bytes.into()
        } else {
            [bytes, &[0, 0]].concat().into()
        };
        self.queue.write(&self.device, &block.buffer, &words);
        Ok(block)
    }

    /// The buffer of an array. A scalar that the host has kept is uploaded now.
    pub(crate) fn binding<'a>(&self, array: &'a Array) -> Result<&'a wgpu::Buffer> {
        let memory = Memory::of(&array.buffer)?;
        if let (Some(bytes), None) = (&memory.scalar, memory.block.get()) {
            _ = memory.block.set(self.upload_block(array.dtype, bytes)?);
        }
        Ok(memory.buffer())
    }

    /// Readies an array that has one owner for a kernel to write.
    pub(crate) fn prepare_write(&self, array: &mut Array) -> Result<()> {
        self.binding(array)?;
        array.buffer.get_mut::<Memory>().expect("it has one owner").scalar = None;
        Ok(())
    }

    pub(crate) fn read(
        &self,
        buffer: &Buffer,
        dtype: DType,
        start: usize,
        bytes: &mut [u8],
    ) -> Result<()> {
        let memory = Memory::of(buffer)?;
        match &memory.scalar {
            _ if bytes.is_empty() => return self.synchronized(),
            Some(scalar) => {
                bytes.copy_from_slice(scalar);
                return Ok(());
            }
            None => {}
        }
        let (width, count) = (self.width(dtype), bytes.len() / dtype.size());
        let (first, end) = (start * width, (start + count) * width);
        let range = (first & !3) as u64..end.next_multiple_of(4) as u64;
        self.fetch(Some((memory.buffer(), range)), |fetched| {
            let fetched = &fetched[first % 4..][..count * width];
            if width == dtype.size() {
                return bytes.copy_from_slice(fetched);
            }
            for (element, word) in bytes.chunks_mut(dtype.size()).zip(fetched.chunks(4)) {
                write_element(dtype, read(word), element);
            }
        })
    }

    /// Waits for all work, and reports its faults.
    pub(crate) fn synchronized(&self) -> Result<()> {
        self.fetch(None, |_| {})
    }

    /// Waits for all work, and passes a range of a buffer to `take` unless there was a fault.
    fn fetch(
        &self,
        source: Option<(&wgpu::Buffer, std::ops::Range<u64>)>,
        take: impl FnOnce(&[u8]),
    ) -> Result<()> {
        self.check()?;
        let len = source.as_ref().map_or(0, |(_, range)| range.end - range.start);
        let staging = self.buffer(
            STATUS_BYTES + len,
            wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST,
        )?;
        let batch = self.queue.submit_read(&self.device, &staging, |encoder| {
            if let Some((buffer, range)) = source {
                encoder.copy_buffer_to_buffer(buffer, range.start, &staging, STATUS_BYTES, len);
            }
        });
        let (sender, receiver) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |result| _ = sender.send(result));
        self.wait()?;
        // The callback may still be running in another thread's `wait`, so this blocks for it.
        let mapped = receiver
            .recv()
            .ok()
            .and_then(Result::ok)
            .and_then(|()| staging.get_mapped_range(..).ok());
        let Some(mapped) = mapped else { bail!(Device, "the GPU was lost during a read") };
        let (status, fetched) = mapped.split_at(STATUS_BYTES as usize);
        let [fault @ .., last_batch]: [i32; 4] = read(status);
        if last_batch != batch {
            return Err(self.fail(
                "the GPU was lost: the system aborted some of its work, as it does when a kernel \
                 runs too long; a smaller batch may help",
            ));
        }
        check_fault(fault)?;
        take(fetched);
        Ok(())
    }
}

/// The kinds are those of `prelude.wgsl`.
fn check_fault([kind, index, size]: [i32; 3]) -> Result<()> {
    let when = "in an earlier operation on the GPU";
    match kind & 0xff {
        0 => Ok(()),
        1 => bail!(Index, "{when}, the index {index} is out of range for a size of {size}"),
        2 => bail!(Argument, "{when}, an integer is divided by zero"),
        _ => bail!(Argument, "{when}, an i64 does not fit the 32 bits that it has there"),
    }
}
