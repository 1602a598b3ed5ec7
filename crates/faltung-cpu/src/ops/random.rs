//! Random numbers that depend on a key and a position alone, so on no thread count or machine.

use faltung_core::{Array, DType, Layout, Result};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::runtime::Cpu;
use crate::simd::Stored;
use crate::view::Output;
use crate::view::stream::{BLOCK, StackBuffer, Stream};

/// What random numbers are drawn from.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Distribution {
    /// Evenly from 0 up to but without 1.
    Uniform,
    /// Normal, with mean 0 and variance 1.
    Normal,
    /// 1 with this probability, and else 0.
    Bernoulli(f64),
    /// Evenly from the integers `low..high`, which must not be empty.
    Integer {
        /// The smallest.
        low: i64,
        /// One more than the largest.
        high: i64,
    },
}

impl Cpu {
    /// A contiguous array of draws from the ChaCha8 stream that `key` selects.
    pub fn random(
        self,
        distribution: Distribution,
        key: [u64; 4],
        dtype: DType,
        shape: &[usize],
    ) -> Result<Array> {
        let layout = Layout::contiguous(shape)?;
        let (output, len) = (Output::new(dtype, &layout)?, layout.numel());
        let sink = Stream::line(output.address(), len, 1);
        self.split(len.div_ceil(BLOCK), 2, &|blocks| {
            let mut generator = ChaCha8Rng::from_seed(bytemuck::cast(key.map(u64::to_le_bytes)));
            for block in blocks {
                generator.set_stream(block as u64);
                generator.set_word_pos(0);
                let (first, bits) = (block * BLOCK, &mut generator);
                let place = (self, &sink, first, BLOCK.min(len - first));
                // SAFETY: the block lies in the new output, and has one task.
                unsafe {
                    match distribution {
                        Distribution::Uniform => {
                            fill(place, || [0; 2].map(|_| uniform(bits, dtype)))
                        }
                        Distribution::Normal => fill(place, || normal_pair(bits)),
                        Distribution::Bernoulli(chance) => {
                            let mut words = [0u32; BLOCK];
                            bits.fill_bytes(bytemuck::cast_slice_mut(&mut words[..place.3]));
                            let limit = (chance * (1u64 << 32) as f64) as u64;
                            let flags =
                                words.map(|word| f32::from(u64::from(u32::from_le(word)) < limit));
                            sink.write(self.isa, first, &flags[..place.3]);
                        }
                        Distribution::Integer { low, high } => {
                            fill(place, || [0; 2].map(|_| integer(bits, low, high)));
                        }
                    }
                }
            }
            Ok(())
        })?;
        // SAFETY: the blocks cover the output.
        Ok(Array::new(unsafe { output.finish() }, dtype, layout))
    }
}

/// # Safety
/// As for [`Stream::write`], of `len` elements from `first`.
unsafe fn fill<T: Stored>(
    (cpu, sink, first, len): (Cpu, &Stream, usize, usize),
    mut pair: impl FnMut() -> [T; 2],
) {
    let mut block = StackBuffer::<T>::EMPTY;
    let values = block.filled(len.next_multiple_of(2), T::narrow(0i64));
    values.as_chunks_mut().0.fill_with(&mut pair);
    // SAFETY: the caller's promise.
    unsafe { sink.write(cpu.isa, first, &values[..len]) }
}

/// It has no more bits than `dtype` holds, so that none rounds up to 1.
fn uniform(bits: &mut ChaCha8Rng, dtype: DType) -> f64 {
    let digits = match dtype {
        DType::BF16 => half::bf16::MANTISSA_DIGITS,
        DType::F16 => half::f16::MANTISSA_DIGITS,
        DType::F32 => f32::MANTISSA_DIGITS,
        _ => f64::MANTISSA_DIGITS,
    };
    (bits.next_u64() >> (64 - digits)) as f64 / (1u64 << digits) as f64
}

/// By Marsaglia's polar method.
fn normal_pair(bits: &mut ChaCha8Rng) -> [f64; 2] {
    loop {
        let [x, y] = [0; 2].map(|_| 2.0 * uniform(bits, DType::F64) - 1.0);
        let square = x * x + y * y;
        if square > 0.0 && square < 1.0 {
            let scale = (-2.0 * square.ln() / square).sqrt();
            return [x * scale, y * scale];
        }
    }
}

/// By Lemire's method: the high half of a product, drawn again where that would be biased.
fn integer(bits: &mut ChaCha8Rng, low: i64, high: i64) -> i64 {
    let range = high.abs_diff(low);
    loop {
        let product = u128::from(bits.next_u64()) * u128::from(range);
        if product as u64 >= range || product as u64 >= range.wrapping_neg() % range {
            return low.wrapping_add((product >> 64) as i64);
        }
    }
}
