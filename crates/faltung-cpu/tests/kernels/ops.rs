//! The kernels beside convolution, on each instruction set, against their definitions in `f64`.

use faltung_core::{Axis, Reduce};
use half::{bf16, f16};
use proptest::sample::select;

use super::*;

/// Shapes with sizes on both sides of vector, block and thread thresholds.
fn shapes(ranks: std::ops::Range<usize>) -> impl Strategy<Value = Vec<usize>> {
    let size = select(&[0, 1, 1, 2, 3, 3, 5, 16, 17, 40, 129, 300, 1025, 40_000][..]);
    prop::collection::vec(size, ranks).prop_filter("too large", |shape| {
        shape.iter().map(|&size| size.max(1)).product::<usize>() < 100_000
    })
}

fn floats() -> impl Strategy<Value = DType> {
    select(&[DType::F32, DType::F32, DType::F64, DType::F16, DType::BF16][..])
}

fn numbers() -> impl Strategy<Value = DType> {
    prop_oneof![3 => floats(), 1 => select(&[DType::I32, DType::I64][..])]
}

/// The index along each dimension, for each element in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |outer, &size| {
        outer.iter().flat_map(|start| (0..size).map(|i| [&start[..], &[i]].concat())).collect()
    })
}

/// The row-major position of an index, which is taken as 0 on dimensions of size 1.
fn position(index: &[usize], shape: &[usize]) -> usize {
    index.iter().zip(shape).fold(0, |at, (&i, &size)| at * size + if size == 1 { 0 } else { i })
}

#[track_caller]
fn check(got: Array, want: &[f64]) -> Result<(), TestCaseError> {
    compare(&got, want).map_err(TestCaseError::fail)
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn relu_and_its_mask(shape in shapes(0..5), dtype in select(&[DType::F32, DType::F64][..]),
        ceiling in select(&[1.0, f64::INFINITY][..]), machine in machines(), seeds: [u64; 2]) {
        let [x, grad] = seeds.map(|seed| random_view(&shape, dtype, seed));
        let (xs, grads) = (values(&x), values(&grad));
        let clipped: Vec<f64> = xs.iter().map(|x| x.clamp(0.0, ceiling)).collect();
        let passed = |(&x, &grad): (&f64, &f64)| if x > 0.0 && x < ceiling { grad } else { 0.0 };
        let passed: Vec<f64> = xs.iter().zip(&grads).map(passed).collect();
        for (cpu, shared) in cpus(machine).flat_map(|cpu| [(cpu, true), (cpu, false)]) {
            let [mut y, mut masked] = match shared {
                true => [x.clone(), grad.clone()],
                false => seeds.map(|seed| random_view(&shape, dtype, seed)),
            };
            let words = Layout::contiguous(&[xs.len().div_ceil(32)])?;
            let bits = Array::new(cpu.rectify(&mut y, ceiling)?, DType::I32, words);
            cpu.mask(&mut masked, &bits, &y.layout)?;
            check(y, &clipped)?;
            check(masked, &passed)?;
        }
        prop_assert!(values(&x) == xs && values(&grad) == grads);
    }

    #[test]
    fn maps_and_updates(shape in shapes(0..5), dtypes in [numbers(), numbers()],
        machine in machines(), seeds: [u64; 3]) {
        let [a, b] = [0, 1].map(|i| random_view(&shape, dtypes[i], seeds[i]));
        let (dtype, layout) = (dtypes[0].promote(dtypes[1]), dense_layout(&shape, seeds[2]));
        let want: Vec<f64> = values(&a).iter().zip(values(&b)).map(|(a, b)| a - 2.0 * b).collect();
        for cpu in cpus(machine) {
            let result = cpu.map(Map::AddScaled(-2.0), &[&a, &b], dtype, &layout)?;
            check(Array::new(result, dtype, layout.clone()), &want)?;
            let mut target = random_view(&shape, dtypes[0], seeds[0]);
            if dtype == target.dtype && !target.layout.is_broadcast() {
                cpu.update(Map::AddScaled(-2.0), &mut target, &[&b])?;
                check(target, &want)?;
            }
        }
    }

    #[test]
    fn reductions(shape in shapes(0..5), dtype in numbers(), machine in machines(),
        seeds: [u64; 3]) {
        let input = random_view(&shape, dtype, seeds[0]);
        let kept: Vec<usize> = (0..shape.len())
            .map(|dim| if seeds[1] >> dim & 1 == 1 { 1 } else { shape[dim] }).collect();
        let layout = dense_layout(&kept, seeds[2]);
        let mut terms = vec![Vec::new(); layout.numel()];
        indices(&shape).iter().zip(values(&input))
            .for_each(|(index, value)| terms[position(index, &kept)].push(value));
        let largest = |terms: &[f64]| terms.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let one_dim = shape.iter().zip(&kept).filter(|(size, kept)| size != kept).count() <= 1;
        for op in [Reduce::Sum, Reduce::Mean, Reduce::Max, Reduce::ArgMax] {
            let want = terms.iter().map(|terms| match op {
                Reduce::Sum => Some(terms.iter().sum()),
                Reduce::Mean
                    => dtype.is_float().then(|| terms.iter().sum::<f64>() / terms.len() as f64),
                Reduce::Max => (!terms.is_empty()).then(|| largest(terms)),
                _ => {
                    let largest = largest(terms);
                    terms.iter().position(|&term| one_dim && term == largest)
                        .map(|index| index as f64)
                }
            });
            let Some(want) = want.collect::<Option<Vec<f64>>>() else { continue };
            // A sum's error follows the size of its terms, even where they cancel.
            let slack = 1e-6 * (input.layout.numel() as f64).sqrt();
            for cpu in cpus(machine) {
                let got = Array::new(cpu.reduce(op, &input, &layout)?, op.result_dtype(dtype),
                    layout.clone());
                if !values(&got).iter().zip(&want).all(|(got, want)| (got - want).abs() < slack) {
                    check(got, &want)?;
                }
            }
        }
    }

    #[test]
    fn gathering_and_scattering(shape in shapes(1..4), entries in 1usize..9, dtype in numbers(),
        machine in machines(), seeds: [u64; 4]) {
        let (dim, mut table_shape) = (seeds[0] as usize % shape.len(), shape.clone());
        table_shape[dim] = entries;
        let (table, source) = (random_view(&table_shape, dtype, seeds[1]),
            random_view(&shape, dtype, seeds[2]));
        let picks = values(&random_view(&shape, DType::F64, seeds[3]));
        let picks: Vec<f64> = picks.iter().map(|pick| (pick.to_bits() % entries as u64) as f64)
            .collect();
        let index = array(&picks, [DType::I32, DType::I64][entries % 2],
            &dense_layout(&shape, seeds[0]));
        let (entries, mut gathered, mut sums) = (values(&table), Vec::new(),
            vec![0.0; table.layout.numel()]);
        for ((mut at, pick), term) in indices(&shape).into_iter().zip(picks).zip(values(&source)) {
            at[dim] = pick as usize;
            gathered.push(entries[position(&at, &table_shape)]);
            sums[position(&at, &table_shape)] += term;
        }
        let layouts = [&shape, &table_shape].map(|shape| dense_layout(shape, seeds[3]));
        for cpu in cpus(machine) {
            check(Array::new(cpu.gather(&table, dim, &index, &layouts[0])?, dtype,
                layouts[0].clone()), &gathered)?;
            if shape[dim] < 2000 {
                check(Array::new(cpu.scatter_sum(&source, dim, &index, &layouts[1])?, dtype,
                    layouts[1].clone()), &sums)?;
            }
        }
    }

    #[test]
    fn matrix_products(
        batch in 1usize..3, [m, k,
            n] in [0; 3].map(|_| select(&[0, 1, 2, 5, 6, 7, 13, 16, 33, 64, 65, 130, 257][..])),
        dtype in floats(), machine in machines(), seeds: [u64; 3],
    ) {
        let (a, b) = (random_view(&[batch, m, k], dtype, seeds[0]),
            random_view(&[batch, k, n], dtype, seeds[1]));
        let (left, right, layout) = (values(&a), values(&b),
            dense_layout(&[batch, m, n], seeds[2]));
        let entry = |at: &Vec<usize>| (0..k)
            .map(|i| left[(at[0] * m + at[1]) * k + i] * right[(at[0] * k + i) * n + at[2]]).sum();
        let want: Vec<f64> = indices(layout.shape()).iter().map(entry).collect();
        for cpu in cpus(machine) {
            check(Array::new(cpu.matmul(&a, &b, &layout)?, dtype, layout.clone()), &want)?;
        }
    }

    #[test]
    fn max_pooling(
        channels in 1usize..40,
            steps in prop::collection::vec([1usize..4, 1usize..4, 1usize..3], 1..4),
        dtype in numbers(), machine in machines(), seeds: [u64; 2],
    ) {
        let axis = |&[kernel, stride, dilation]: &[usize; 3]| Axis::new(7, kernel, stride, dilation,
            [kernel as isize / 2; 2]).unwrap();
        let axes: Vec<Axis> = steps.iter().map(axis).collect();
        let sizes = |size: fn(&Axis) -> usize|
            -> Vec<usize> { [2, channels].into_iter().chain(axes.iter().map(size)).collect() };
        let (input, layout) = (random_view(&sizes(|axis| axis.input), dtype, seeds[0]),
            dense_layout(&sizes(|axis| axis.output), seeds[1]));
        let (elements, taps, pixels) = (values(&input), indices(&sizes(|axis| axis.kernel)[2..]),
            7usize.pow(axes.len() as u32));
        let winner = |at: &Vec<usize>| {
            let pixel = |tap: &Vec<usize>| {
                let mut sources = (0..axes.len()).map(|i| axes[i].source(at[2 + i], tap[i]));
                sources.try_fold(0, |pixel,
                    source| (0..7).contains(&source).then(|| pixel * 7 + source as usize))
            };
            let window = taps.iter().filter_map(pixel).map(|pixel|
                (elements[(at[0] * channels + at[1]) * pixels + pixel], pixel as f64));
            window.reduce(|best, next| if next.0 > best.0 { next } else { best }).unwrap()
        };
        let (maxima, positions): (Vec<f64>, Vec<f64>) = indices(layout.shape()).iter().map(winner)
            .unzip();
        for cpu in cpus(machine) {
            let [got, at] = cpu.max_pool(&input, &axes, &layout)?;
            check(Array::new(got, dtype, layout.clone()), &maxima)?;
            check(Array::new(at, DType::I32, layout.clone()), &positions)?;
        }
    }
}

#[test]
fn long_sums_stay_accurate_along_every_dimension() {
    let (len, tenth) = (1 << 22, array(&[0.1], DType::F32, &Layout::SCALAR));
    for (shape, kept) in [([len, 3], [1, 3]), ([3, len], [3, 1])] {
        let [layout, kept] = [shape, kept].map(|shape| Layout::contiguous(&shape).unwrap());
        let cpu = Cpu::detect().unwrap();
        let input = Array::new(
            cpu.map(Map::Copy, &[&tenth], DType::F32, &layout).unwrap(),
            DType::F32,
            layout,
        );
        let sums = Array::new(cpu.reduce(Reduce::Sum, &input, &kept).unwrap(), DType::F32, kept);
        assert!(values(&sums).iter().all(|sum| (sum / len as f64 / 0.1 - 1.0).abs() < 3e-6));
    }
}

/// Every 16-bit float, the numbers halfway between them, and those on both sides of that.
#[test]
fn conversions_round_as_the_half_crate_does() {
    let check = |dtype, exact: fn(u16) -> f32, rounded: fn(f32) -> f32| {
        let around = |bits: u16| {
            let half = exact(bits).midpoint(exact(bits.wrapping_add(1)));
            [exact(bits), half, half.next_down(), half.next_up(), exact(bits) * 1.0003]
        };
        let numbers: Vec<f32> = (0..=u16::MAX).flat_map(around).skip(1).collect();
        let layout = Layout::contiguous(&[numbers.len()]).unwrap();
        for cpu in Cpu::each_isa() {
            let buffer = cpu.upload(DType::F32, bytemuck::cast_slice(&numbers)).unwrap();
            let narrow =
                converted(cpu, &Array::new(buffer, DType::F32, layout.clone()), dtype, &layout);
            let back = values(&converted(cpu, &narrow, DType::F32, &layout));
            for (got, want) in back.into_iter().zip(numbers.iter().map(|&x| f64::from(rounded(x))))
            {
                let is_same = got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan());
                assert!(is_same, "{got} is not {want}");
            }
        }
    };
    check(DType::F16, |bits| f16::from_bits(bits).into(), |x| f16::from_f32(x).into());
    check(DType::BF16, |bits| bf16::from_bits(bits).into(), |x| bf16::from_f32(x).into());
}
