//! ReLU that saves a mask for its backward pass, with one bit for each element.

use std::ops::Range;

use faltung_core::{Array, Buffer, DType, Layout, Result, ensure};

use crate::runtime::Cpu;
use crate::simd::{Float, Ptr, Simd, Stored, Vector, vectorize, with_float};
use crate::view::copy::GRAIN;
use crate::view::stream::{BLOCK, StackBuffer, Stream};
use crate::view::{Address, Output};

/// The elements whose bits make a word, and so belong to one thread.
const WORD: usize = 32;

pub(crate) fn forward(cpu: Cpu, array: &mut Array, ceiling: f64) -> Result<Buffer> {
    let (len, layout) = (array.layout.numel(), array.layout.dense_like(array.shape())?);
    let output = Output::with_len(DType::I32, len.div_ceil(WORD))?;
    let words = output.address();
    // SAFETY: each word is written by the one thread that has its elements.
    unsafe {
        with_float!(array.dtype, |T| rewrite::<T>(cpu, array, layout, &|from, to, range| {
            let words = words.cast::<u32>().add(range.start / WORD);
            let ceiling = T::narrow(ceiling);
            vectorize!(cpu.isa, T, |simd| clip(simd, from, to, words, range.len(), ceiling))
        })?);
        Ok(output.finish())
    }
}

pub(crate) fn backward(cpu: Cpu, array: &mut Array, bits: &Array, layout: &Layout) -> Result<()> {
    assert!(layout.shape() == array.shape() && bits.layout.is_contiguous());
    assert!(bits.layout.numel() * bits.dtype.size() == 4 * layout.numel().div_ceil(WORD));
    // An array that went through ReLU in place may have started anywhere in its buffer.
    let (words, layout) = (Address::of(bits), layout.dense_like(layout.shape())?);
    // SAFETY: there is a word for each 32 elements.
    unsafe {
        with_float!(array.dtype, |T| rewrite::<T>(cpu, array, layout, &|from, to, range| {
            let words = words.cast::<u32>().add(range.start / WORD);
            vectorize!(cpu.isa, T, |simd| pass(simd, from, to, words, range.len()))
        }))
    }
}

/// Replaces `array` by one in the dense `layout`, in the same memory if it may. `change(from, to,
/// range)` writes a range that starts at a word, where both addresses may be the same.
///
/// # Safety
/// `change` reads and writes just the range's elements, and writes them all.
unsafe fn rewrite<T: Float>(
    cpu: Cpu,
    array: &mut Array,
    layout: Layout,
    change: &(dyn Fn(Ptr<T>, Ptr<T>, Range<usize>) + Sync),
) -> Result<()> {
    let (dtype, len) = (array.dtype, layout.numel());
    ensure!(dtype == T::DTYPE, Unsupported, "masks take f32 or f64");
    let own = if array.layout.lies_as(&layout) { Address::for_writing(array) } else { None };
    let output = own.is_none().then(|| Output::new(dtype, &layout)).transpose()?;
    let to = own.or(output.as_ref().map(Output::address)).expect("it is one or the other");
    let source = Stream::in_order_of(&layout, Address::of(array), &array.layout);
    cpu.split(len.div_ceil(BLOCK), GRAIN / BLOCK, &|blocks| {
        let mut staged = StackBuffer::<T>::EMPTY;
        for range in blocks.map(|block| block * BLOCK..len.min((block + 1) * BLOCK)) {
            let from = source.in_place::<T>(range.start, range.len()).unwrap_or_else(|| {
                // SAFETY: the range lies in the array.
                unsafe { source.copy_out(cpu.isa, range.start, range.len(), &mut staged) };
                staged.start()
            });
            change(from, to.cast::<T>().add(range.start), range);
        }
        Ok(())
    })?;
    if let Some(output) = output {
        // SAFETY: the ranges cover the layout.
        *array = Array::new(unsafe { output.finish() }, dtype, layout);
    }
    Ok(())
}

/// Calls `visit(word, count)` for each word, with a constant count for all whole ones.
#[inline(always)]
fn each_word(len: usize, mut visit: impl FnMut(usize, usize)) {
    for word in 0..len / WORD {
        visit(word, WORD);
    }
    if !len.is_multiple_of(WORD) {
        visit(len / WORD, len % WORD);
    }
}

/// Clamps `len` elements, and sets the bit of each one that passes its gradient.
///
/// # Safety
/// All three have that many elements or bits, and no other thread uses those that are written.
#[inline(always)]
unsafe fn clip<T: Float, S: Simd>(
    simd: S,
    from: Ptr<T>,
    to: Ptr<T>,
    words: Ptr<u32>,
    len: usize,
    ceiling: T,
) {
    let (zero, top) = (Vector::zero(simd), Vector::splat(simd, ceiling));
    // An infinite input passes its gradient if there is no ceiling, and NaN always does.
    let limit = if ceiling.to_f64().is_finite() { ceiling } else { T::narrow(f64::NAN) };
    let limit = Vector::splat(simd, limit);
    each_word(
        len,
        #[inline(always)]
        |word, count| {
            let (mut blocked, mut lane) = (0, 0);
            // SAFETY: only the word's `count` elements are touched.
            unsafe {
                while lane < count {
                    let at = word * WORD + lane;
                    let x = Vector::load_up_to(simd, from.add(at), count - lane);
                    blocked |= x.outside(zero, limit) << lane;
                    x.clamp(zero, top).store_up_to(to.add(at), count - lane);
                    lane += Vector::<T, S>::LANES;
                }
                words.add(word).write(!blocked);
            }
        },
    );
}

/// Copies the elements whose bit is set, and zeros the others.
///
/// # Safety
/// As for [`clip`].
#[inline(always)]
unsafe fn pass<T: Float, S: Simd>(simd: S, from: Ptr<T>, to: Ptr<T>, words: Ptr<u32>, len: usize) {
    each_word(
        len,
        #[inline(always)]
        |word, count| {
            // SAFETY: only the word's `count` elements are touched.
            unsafe {
                let (bits, mut lane) = (words.add(word).read(), 0);
                while lane < count {
                    let at = word * WORD + lane;
                    let x = Vector::load_up_to(simd, from.add(at), count - lane);
                    x.keep(bits >> lane).store_up_to(to.add(at), count - lane);
                    lane += Vector::<T, S>::LANES;
                }
            }
        },
    );
}
