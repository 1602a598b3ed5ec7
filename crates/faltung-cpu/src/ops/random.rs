//! Random numbers that depend on a key and a position alone, so on no thread count or machine.

use faltung_core::{Array, DType, Layout, Result};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::runtime::Cpu;
use crate::simd::Isa;
use crate::view::stream::{BLOCK, StackBuffer, Stream};
use crate::view::{Address, Output};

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
        self.split(len.div_ceil(BLOCK), 2, &|blocks| {
            let mut generator = ChaCha8Rng::from_seed(bytemuck::cast(key.map(u64::to_le_bytes)));
            for block in blocks {
                generator.set_stream(block as u64);
                generator.set_word_pos(0);
                let first = block * BLOCK;
                let (to, len) = (output.address().add(first), BLOCK.min(len - first));
                // SAFETY: the block lies in the new output, and has one task.
                unsafe { draw(self.isa, distribution, &mut generator, to, len) };
            }
            Ok(())
        })?;
        // SAFETY: the blocks cover the output.
        Ok(Array::new(unsafe { output.finish() }, dtype, layout))
    }
}

/// Writes `len` draws, at most a block of them.
///
/// # Safety
/// `len` elements at `to` are writable, and no other thread uses them.
unsafe fn draw(isa: Isa, from: Distribution, bits: &mut ChaCha8Rng, to: Address, len: usize) {
    let sink = Stream::line(to, len, 1);
    let (mut reals, mut integers) = (StackBuffer::<f64>::EMPTY, StackBuffer::<i64>::EMPTY);
    // SAFETY: the caller's promise.
    unsafe {
        match from {
            Distribution::Uniform => {
                let values = reals.filled(len, 0.0);
                values.fill_with(|| uniform(bits, to.dtype));
                sink.write(isa, 0, values);
            }
            Distribution::Normal => {
                let values = reals.filled(len.next_multiple_of(2), 0.0);
                normal_pairs(bits, values.as_chunks_mut().0);
                sink.write(isa, 0, &values[..len]);
            }
            Distribution::Bernoulli(chance) => {
                let words = &mut [0u32; BLOCK][..len];
                bits.fill_bytes(bytemuck::cast_slice_mut(words));
                let limit = (chance * (1u64 << 32) as f64) as u64;
                for word in &mut *words {
                    *word = f32::from(u64::from(u32::from_le(*word)) < limit).to_bits();
                }
                sink.write::<f32>(isa, 0, bytemuck::cast_slice(words));
            }
            Distribution::Integer { low, high } => {
                let values = integers.filled(len, 0);
                values.fill_with(|| integer(bits, low, high));
                sink.write(isa, 0, values);
            }
        }
    }
}

/// A uniform draw with no more bits than `dtype` holds, so that none rounds up to 1.
fn uniform(bits: &mut ChaCha8Rng, dtype: DType) -> f64 {
    let digits = match dtype {
        DType::BF16 => half::bf16::MANTISSA_DIGITS,
        DType::F16 => half::f16::MANTISSA_DIGITS,
        DType::F32 => f32::MANTISSA_DIGITS,
        _ => f64::MANTISSA_DIGITS,
    };
    (bits.next_u64() >> (64 - digits)) as f64 / (1u64 << digits) as f64
}

/// By Marsaglia's polar method. The points are drawn first, in a loop with no branch to mispredict.
fn normal_pairs(bits: &mut ChaCha8Rng, pairs: &mut [[f64; 2]]) {
    let mut count = 0;
    while let Some(point) = pairs.get_mut(count) {
        let [x, y] = [0; 2].map(|_| 2.0 * uniform(bits, DType::F64) - 1.0);
        let square = x * x + y * y;
        *point = [x, y];
        count += usize::from((square > 0.0) & (square < 1.0));
    }
    for [x, y] in pairs {
        let square = *x * *x + *y * *y;
        let scale = (-2.0 * square.ln() / square).sqrt();
        (*x, *y) = (*x * scale, *y * scale);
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
