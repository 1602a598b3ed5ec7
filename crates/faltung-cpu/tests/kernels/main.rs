//! Property tests of the kernels on each instruction set. This file has what they share: random
//! views, and the machines to imitate.

mod conv;
mod ops;
mod rounding;

use faltung_core::{Array, Backend, DType, Layout, Map, Pass};
use faltung_cpu::{Cpu, Distribution};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestCaseResult};

const PASSES: [Pass; 3] = [Pass::Forward, Pass::InputGrad, Pass::WeightGrad];

/// A number of threads and a cache size.
type Machine = (usize, usize);

/// A seeded configuration. `PROPTEST_CASES` asks for another number of cases.
fn config(cases: u32) -> ProptestConfig {
    let config = ProptestConfig::default();
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { config.cases } else { cases };
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..config }
}

/// With a tiny cache, small problems have many blocks.
fn machines() -> impl Strategy<Value = Machine> {
    (select(&[1, 2, 3, 7, 16, 64][..]), select(&[4 << 10, 32 << 10, 1 << 20][..]))
}

/// The machine with each instruction set, or with the one that `FALTUNG_ISA` names.
fn cpus((threads, cache): Machine) -> impl Iterator<Item = Cpu> {
    let wanted = std::env::var("FALTUNG_ISA").ok();
    let is_wanted = move |cpu: &Cpu| wanted.as_ref().is_none_or(|name| name == cpu.isa());
    assert!(Cpu::each_isa().any(|cpu| is_wanted(&cpu)));
    Cpu::each_isa().filter(is_wanted).map(move |cpu| cpu.imitating(threads, cache))
}

/// A dense layout in the memory order that `seed` picks.
fn dense_layout(shape: &[usize], seed: u64) -> Layout {
    if seed.is_multiple_of(2) && shape.len() >= 2 {
        return Layout::channels_last(shape).unwrap();
    }
    let mut order: Vec<usize> = (0..shape.len()).collect();
    if seed % 4 == 3 {
        order.sort_by_key(|&dim| (seed >> (8 + 3 * dim)) % 8);
    }
    let inverse: Vec<usize> =
        (0..shape.len()).map(|dim| order.iter().position(|&d| d == dim).unwrap()).collect();
    let permuted: Vec<usize> = order.iter().map(|&dim| shape[dim]).collect();
    Layout::contiguous(&permuted).unwrap().permute(&inverse)
}

fn normal(key: [u64; 4], shape: &[usize]) -> Array {
    Cpu::detect().unwrap().random(Distribution::Normal, key, DType::F32, shape).unwrap()
}

/// Normal random numbers in a view that `seed` picks: in any memory order, and now and then with
/// steps, reversed or broadcast along a dimension.
fn random_view(shape: &[usize], dtype: DType, seed: u64) -> Array {
    let kind =
        |dim: usize| if (seed >> 4).is_multiple_of(3) { (seed >> (32 + 3 * dim)) % 8 } else { 7 };
    let stored = (0..shape.len()).map(|dim| match kind(dim) {
        0 => 2 * shape[dim] + 1,
        1 => 1,
        _ => shape[dim],
    });
    let stored: Vec<usize> = stored.collect();
    let mut layout = dense_layout(&stored, seed);
    for (dim, &size) in shape.iter().enumerate() {
        match kind(dim) {
            0 => layout = layout.slice(dim, 1, size, 2),
            2 => layout = layout.slice(dim, size.saturating_sub(1), size, -1),
            _ => {}
        }
    }
    let integers = Distribution::Integer { low: -3, high: 4 };
    let distribution = if dtype.is_float() { Distribution::Normal } else { integers };
    let values = Cpu::detect().unwrap().random(distribution, [seed, 0, 0, 0], dtype, &stored);
    values.unwrap().view(layout.expand(shape).unwrap())
}

/// The position of each element in the buffer, in row-major order.
fn positions(layout: &Layout) -> Vec<usize> {
    let dims = layout.shape().iter().zip(layout.strides());
    dims.fold(vec![layout.offset()], |starts, (&size, &stride)| {
        let line =
            |start: usize| (0..size as isize).map(move |i| start.wrapping_add_signed(i * stride));
        starts.into_iter().flat_map(line).collect()
    })
}

/// The elements in row-major order, read without any of the kernels.
fn values(array: &Array) -> Vec<f64> {
    let size = array.dtype.size();
    let mut bytes = vec![0; array.layout.extent() * size];
    Cpu::detect().unwrap().download(&array.buffer, array.dtype, 0, &mut bytes).unwrap();
    let read = |bytes: &[u8]| match array.dtype {
        DType::F64 => bytemuck::pod_read_unaligned(bytes),
        DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        DType::F16 => bytemuck::pod_read_unaligned::<half::f16>(bytes).into(),
        DType::BF16 => bytemuck::pod_read_unaligned::<half::bf16>(bytes).into(),
        DType::I64 => bytemuck::pod_read_unaligned::<i64>(bytes) as f64,
        DType::I32 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
        _ => bytes[0].into(),
    };
    positions(&array.layout).into_iter().map(|at| read(&bytes[at * size..][..size])).collect()
}

/// An array of `dtype` with these elements in row-major order, in a dense `layout`.
fn array(values: &[f64], dtype: DType, layout: &Layout) -> Array {
    let cpu = Cpu::detect().unwrap();
    let buffer = cpu.upload(DType::F64, bytemuck::cast_slice(values)).unwrap();
    let plain = Array::new(buffer, DType::F64, Layout::contiguous(layout.shape()).unwrap());
    converted(cpu, &plain, dtype, layout)
}

fn converted(cpu: Cpu, array: &Array, dtype: DType, layout: &Layout) -> Array {
    Array::new(cpu.map(Map::Copy, &[array], dtype, layout).unwrap(), dtype, layout.clone())
}

/// Checks that the same elements are finite, and that those differ by at most `3e-5` of the root
/// mean square in `f32`, or what that amounts to in another dtype. A few sums may all cancel, so
/// the root mean square counts as at least 1, which is that of one product.
fn compare(got: &Array, want: &[f64]) -> Result<(), String> {
    compare_at_scale_of(want, got, want)
}

/// [`compare`] with the root mean square of `sums`.
fn compare_at_scale_of(sums: &[f64], got: &Array, want: &[f64]) -> Result<(), String> {
    let finite = || sums.iter().filter(|value| value.is_finite());
    let squares: f64 = finite().map(|value| value * value).sum();
    let scale = (squares / finite().count() as f64).sqrt().max(1.0);
    let (summing, rounding) = match got.dtype {
        DType::F32 => (3e-5, 0.0),
        DType::F16 => (3e-5, half::f16::EPSILON.to_f64() / 2.0),
        DType::BF16 => (3e-5, half::bf16::EPSILON.to_f64() / 2.0),
        _ => (1e-13, 0.0),
    };
    let got = values(got);
    assert_eq!(got.len(), want.len());
    let agree = |got: f64, want: f64| match want.is_finite() {
        true => (got - want).abs() <= summing * scale + rounding * want.abs(),
        false => got == want || (got.is_nan() && want.is_nan()),
    };
    let Some(i) = (0..want.len()).find(|&i| !agree(got[i], want[i])) else { return Ok(()) };
    Err(format!("element {i} is {}, not {}, at a scale of {scale}", got[i], want[i]))
}
