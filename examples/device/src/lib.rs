//! A device with memory and one kernel: the sum that makes the gradient of an embedding's shard.
//! faltung runs all else on the CPU.

use bytemuck::pod_read_unaligned;
use faltung_core::{Array, Backend, Buffer, DType, Layout, Result, ensure};

/// Stands for a card whose memory the host cannot see.
pub struct Card;

struct Memory(Vec<u8>);

fn memory(buffer: &Buffer) -> &[u8] {
    &buffer.get::<Memory>().expect("faltung brings operands to the device").0
}

impl Backend for Card {
    fn name(&self) -> &str {
        "card"
    }

    fn upload(&self, _: DType, bytes: &[u8]) -> Result<Buffer> {
        Ok(Buffer::new(Memory(bytes.to_vec())))
    }

    fn download(
        &self,
        buffer: &Buffer,
        dtype: DType,
        start: usize,
        bytes: &mut [u8],
    ) -> Result<()> {
        bytes.copy_from_slice(&memory(buffer)[start * dtype.size()..][..bytes.len()]);
        Ok(())
    }

    fn scatter_sum(
        &self,
        source: &Array,
        dim: usize,
        index: &Array,
        output: &Layout,
    ) -> Result<Buffer> {
        // A kernel may take only the calls that it is good at.
        let is_wanted =
            (source.dtype, index.dtype, dim, output.rank()) == (DType::F32, DType::I64, 0, 2);
        ensure!(is_wanted, Unsupported, "the card sums only rows of f32");

        let (mut sums, rows) = (vec![0f32; output.numel()], output.shape()[0]);
        for row in 0..source.shape()[0] {
            for column in 0..source.shape()[1] {
                let id: i64 = element(index, [row, column]);
                ensure!(
                    (0..rows as i64).contains(&id),
                    Index,
                    "the index {id} is out of range for {rows} rows"
                );
                sums[position(output, [id as usize, column])] +=
                    element::<f32>(source, [row, column]);
            }
        }
        self.upload(DType::F32, bytemuck::cast_slice(&sums))
    }
}

/// Operands are views, whose strides may be zero or negative.
fn position(layout: &Layout, [row, column]: [usize; 2]) -> usize {
    let strides = layout.strides();
    layout.offset().wrapping_add_signed(row as isize * strides[0] + column as isize * strides[1])
}

fn element<T: bytemuck::Pod>(array: &Array, at: [usize; 2]) -> T {
    let start = position(&array.layout, at) * size_of::<T>();
    pod_read_unaligned(&memory(&array.buffer)[start..][..size_of::<T>()])
}

/// Compiles the manual's line.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/devices.md")]
struct Manual;
