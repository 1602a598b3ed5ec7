//! The kernels beside convolution, on each instruction set, against their definitions in `f64`.

use faltung_core::{Axis, Border, Buffer, Fused, Line, Reduce, SparseRows};
use half::{bf16, f16};
use proptest::collection::vec;

use super::*;

/// Shapes with sizes on both sides of vector, block and thread thresholds.
fn shapes(ranks: std::ops::Range<usize>) -> impl Strategy<Value = Vec<usize>> {
    let size = select(&[0, 1, 1, 2, 3, 3, 5, 8, 16, 17, 40, 128, 129, 300, 1025, 40_000][..]);
    vec(size, ranks).prop_filter("too large", |shape| {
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
fn check(got: Array, want: &[f64]) -> TestCaseResult {
    compare(&got, want).map_err(TestCaseError::fail)
}

#[track_caller]
fn check_buffer(got: Buffer, dtype: DType, layout: &Layout, want: &[f64]) -> TestCaseResult {
    check(Array::new(got, dtype, layout.clone()), want)
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn relu_and_its_mask(
        shape in shapes(0..5), dtype in select(&[DType::F32, DType::F64][..]),
        ceiling in select(&[1.0, f64::INFINITY][..]), machine in machines(), seeds: [u64; 2],
    ) {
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
    fn maps_and_updates(
        shape in shapes(0..5), dtypes in [numbers(), numbers()],
        machine in machines(), seeds: [u64; 3],
    ) {
        let [a, b] = [0, 1].map(|i| random_view(&shape, dtypes[i], seeds[i]));
        let (dtype, layout) = (dtypes[0].promote(dtypes[1]), dense_layout(&shape, seeds[2]));
        let want: Vec<f64> = values(&a).iter().zip(values(&b)).map(|(a, b)| a - 2.0 * b).collect();
        for cpu in cpus(machine) {
            let result = cpu.map(Map::AddScaled(-2.0), &[&a, &b], dtype, &layout)?;
            check_buffer(result, dtype, &layout, &want)?;
            let mut target = random_view(&shape, dtypes[0], seeds[0]);
            if dtype == target.dtype && !target.layout.is_broadcast() {
                cpu.update(Map::AddScaled(-2.0), &mut target, &[&b])?;
                check(target, &want)?;
            }
        }
    }

    #[test]
    fn reductions(
        shape in shapes(0..5), dtype in numbers(), machine in machines(), seeds: [u64; 3],
    ) {
        let input = random_view(&shape, dtype, seeds[0]);
        let kept_size = |dim: usize| if seeds[1] >> dim & 1 == 1 { 1 } else { shape[dim] };
        let kept: Vec<usize> = (0..shape.len()).map(kept_size).collect();
        let layout = dense_layout(&kept, seeds[2]);
        let mut terms = vec![Vec::new(); layout.numel()];
        for (index, value) in indices(&shape).iter().zip(values(&input)) {
            terms[position(index, &kept)].push(value);
        }
        let largest = |terms: &[f64]| terms.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let one_dim = shape.iter().zip(&kept).filter(|(size, kept)| size != kept).count() <= 1;
        for op in [Reduce::Sum, Reduce::Mean, Reduce::SumOfSquares, Reduce::Max, Reduce::ArgMax] {
            let want = terms.iter().map(|terms| {
                let (sum, largest) = (terms.iter().sum::<f64>(), largest(terms));
                match op {
                    Reduce::Sum => Some(sum),
                    Reduce::Mean => dtype.is_float().then_some(sum / terms.len() as f64),
                    Reduce::SumOfSquares => (!terms.is_empty() && dtype != DType::F16)
                        .then(|| terms.iter().map(|x| x * x).sum()),
                    Reduce::Max => (!terms.is_empty()).then_some(largest),
                    _ => terms.iter().position(|&x| one_dim && x == largest).map(|at| at as f64),
                }
            });
            let Some(want) = want.collect::<Option<Vec<f64>>>() else { continue };
            // A sum's error follows the size of its terms, even where they cancel.
            let slack = 1e-6 * (input.layout.numel() as f64).sqrt();
            for cpu in cpus(machine) {
                let buffer = cpu.reduce(op, &input, &layout)?;
                let got = Array::new(buffer, op.result_dtype(dtype), layout.clone());
                if !values(&got).iter().zip(&want).all(|(got, want)| (got - want).abs() < slack) {
                    check(got, &want)?;
                }
            }
        }
    }

    #[test]
    fn gathering_and_scattering(
        shape in shapes(1..4), entries in 1usize..9, dtype in numbers(),
        machine in machines(), seeds: [u64; 4],
    ) {
        let (dim, mut table_shape) = (seeds[0] as usize % shape.len(), shape.clone());
        table_shape[dim] = entries;
        let table = random_view(&table_shape, dtype, seeds[1]);
        let source = random_view(&shape, dtype, seeds[2]);
        let mut picks = values(&random_view(&shape, DType::F64, seeds[3]));
        picks.iter_mut().for_each(|pick| *pick = (pick.to_bits() % entries as u64) as f64);
        let index_dtype = [DType::I32, DType::I64][entries % 2];
        let index = array(&picks, index_dtype, &dense_layout(&shape, seeds[0]));
        let entries = values(&table);
        let (mut gathered, mut sums) = (Vec::new(), vec![0.0; table.layout.numel()]);
        for ((mut at, pick), term) in indices(&shape).into_iter().zip(picks).zip(values(&source)) {
            at[dim] = pick as usize;
            gathered.push(entries[position(&at, &table_shape)]);
            sums[position(&at, &table_shape)] += term;
        }
        let [layout, table_layout] = [&shape, &table_shape].map(|own| dense_layout(own, seeds[3]));
        for cpu in cpus(machine) {
            check_buffer(cpu.gather(&table, dim, &index, &layout)?, dtype, &layout, &gathered)?;
            if shape[dim] < 2000 {
                let got = cpu.scatter_sum(&source, dim, &index, &table_layout)?;
                check_buffer(got, dtype, &table_layout, &sums)?;
            }
        }
    }

    #[test]
    fn matrix_products(
        batch in 1usize..3,
        [m, k, n] in [0; 3].map(|_| select(&[0, 1, 2, 5, 6, 7, 13, 16, 33, 64, 65, 130, 257][..])),
        dtype in floats(), machine in machines(), seeds: [u64; 3],
    ) {
        let a = random_view(&[batch, m, k], dtype, seeds[0]);
        let b = random_view(&[batch, k, n], dtype, seeds[1]);
        let layout = dense_layout(&[batch, m, n], seeds[2]);
        let (left, right) = (values(&a), values(&b));
        let entry = |at: &Vec<usize>| {
            let (row, column) = ((at[0] * m + at[1]) * k, at[0] * k * n + at[2]);
            (0..k).map(|i| left[row + i] * right[column + i * n]).sum()
        };
        let want: Vec<f64> = indices(layout.shape()).iter().map(entry).collect();
        for cpu in cpus(machine) {
            check_buffer(cpu.matmul(&a, &b, &layout)?, dtype, &layout, &want)?;
        }
    }

    #[test]
    fn max_pooling(
        channels in 1usize..70, steps in vec([1usize..4, 1usize..4, 1usize..3], 1..4),
        dtype in numbers(), machine in machines(), seeds: [u64; 2],
    ) {
        let axis = |&[kernel, stride, dilation]: &[usize; 3]| {
            Axis::new(7, kernel, stride, dilation, [kernel as isize / 2; 2]).unwrap()
        };
        let axes: Vec<Axis> = steps.iter().map(axis).collect();
        let sizes = |size: fn(&Axis) -> usize| -> Vec<usize> {
            [2, channels].into_iter().chain(axes.iter().map(size)).collect()
        };
        let input = random_view(&sizes(|axis| axis.input), dtype, seeds[0]);
        let layout = dense_layout(&sizes(|axis| axis.output), seeds[1]);
        let (elements, taps) = (values(&input), indices(&sizes(|axis| axis.kernel)[2..]));
        let winner = |at: &Vec<usize>| {
            let plane = &elements[(at[0] * channels + at[1]) * 7usize.pow(axes.len() as u32)..];
            let pixel = |tap: &Vec<usize>| {
                let mut sources = (0..axes.len()).map(|i| axes[i].source(at[2 + i], tap[i]));
                sources.try_fold(0, |pixel, i| (0..7).contains(&i).then(|| pixel * 7 + i as usize))
            };
            let window = taps.iter().filter_map(pixel).map(|pixel| (plane[pixel], pixel as f64));
            window.reduce(|best, next| if next.0 > best.0 { next } else { best }).unwrap()
        };
        let outputs = indices(layout.shape());
        let (maxima, positions): (Vec<f64>, Vec<f64>) = outputs.iter().map(winner).unzip();
        for cpu in cpus(machine) {
            let [got, at] = cpu.max_pool(&input, &axes, &layout)?;
            check_buffer(got, dtype, &layout, &maxima)?;
            check_buffer(at, DType::I32, &layout, &positions)?;
            check_buffer(cpu.max_pool_values(&input, &axes, &layout)?, dtype, &layout, &maxima)?;
        }
    }

    #[test]
    fn max_pooling_of_long_rows(
        channels in select(&[1, 7, 8][..]), len in select(&[47, 48, 100, 1025, 9000][..]),
        kernel in select(&[1, 2, 3, 20][..]), stride in select(&[1, 2, 3, 20][..]),
        dilation in 1usize..3, dtype in numbers(), machine in machines(), seeds: [u64; 2],
    ) {
        let axis = Axis::new(len, kernel, stride, dilation, [kernel as isize / 2; 2]).unwrap();
        let input = random_view(&[2, channels, len], dtype, seeds[0]);
        let layout = dense_layout(&[2, channels, axis.output], seeds[1]);
        let largest = |row: &[f64], x: usize| {
            let taps = (0..kernel).filter_map(|tap| row.get(axis.source(x, tap) as usize));
            taps.copied().fold(f64::NEG_INFINITY, f64::max)
        };
        let pooled = |row: &[f64]| Vec::from_iter((0..axis.output).map(|x| largest(row, x)));
        let want: Vec<f64> = values(&input).chunks(len).flat_map(pooled).collect();
        for cpu in cpus(machine) {
            check_buffer(cpu.max_pool_values(&input, &[axis], &layout)?, dtype, &layout, &want)?;
        }
    }

    #[test]
    fn products_with_vectors(
        batch in 1usize..3, lines in select(&[1, 3, 7, 8, 70, 400][..]),
        depth in select(&[1, 3, 15, 16, 150, 2049, 40_000][..]), is_left: bool,
        dtype in floats(), machine in machines(), seeds: [u64; 3],
    ) {
        prop_assume!(lines * depth < 300_000);
        let matrix = random_view(&[batch, lines, depth], dtype, seeds[0]);
        let vector = random_view(&[batch, 1, depth], dtype, seeds[1]);
        let factors = values(&vector);
        let dot = |(line, terms): (usize, &[f64])| {
            terms.iter().zip(&factors[line / lines * depth..]).map(|(a, b)| a * b).sum()
        };
        let want: Vec<f64> = values(&matrix).chunks(depth).enumerate().map(dot).collect();
        let (a, b) = if is_left { (&vector, &matrix) } else { (&matrix, &vector) };
        let layout = dense_layout(&[batch, a.shape()[1], b.shape()[1]], seeds[2]);
        let b = &b.view(b.layout.permute(&[0, 2, 1]));
        for cpu in cpus(machine) {
            let got = Array::new(cpu.matmul(a, b, &layout)?, dtype, layout.clone());
            // A sum's error follows the size of its terms, even where they cancel.
            let scale = [want.clone(), vec![(depth as f64).sqrt()]].concat();
            compare_at_scale_of(&scale, &got, &want).map_err(TestCaseError::fail)?;
        }
    }

    #[test]
    fn concatenation(
        shape in shapes(1..5), sizes in vec(select(&[0, 1, 2, 3, 7, 9][..]), 1..6),
        dtype in numbers(), machine in machines(), seeds: [u64; 3],
    ) {
        let dim = seeds[0] as usize % shape.len();
        let sized = |size: usize| [&shape[..dim], &[size], &shape[dim + 1..]].concat();
        let layout = dense_layout(&sized(sizes.iter().sum()), seeds[1]);
        prop_assume!(layout.numel() < 500_000);
        let input = |(i, &size)| random_view(&sized(size), dtype, seeds[2].rotate_left(i));
        let inputs: Vec<Array> = (0..).zip(&sizes).map(input).collect();
        let elements = Vec::from_iter(inputs.iter().map(values));
        let outer = shape[..dim].iter().product();
        let run = |at: usize| {
            elements.iter().flat_map(move |own| &own[at * own.len() / outer..][..own.len() / outer])
        };
        let want: Vec<f64> = (0..outer).flat_map(run).copied().collect();
        for cpu in cpus(machine) {
            let got = cpu.concat(&Vec::from_iter(&inputs), dim, dtype, &layout)?;
            check_buffer(got, dtype, &layout, &want)?;
        }
    }

    #[test]
    fn padding(
        shape in shapes(1..5), ends in vec([0usize..3, 0usize..3], 4),
        mode in 0usize..4, dtype in numbers(), machine in machines(), seeds: [u64; 2],
    ) {
        prop_assume!(!shape.contains(&0));
        let seven = array(&[7.0], dtype, &Layout::SCALAR);
        let border =
            [Border::Constant(&seven), Border::Reflect, Border::Replicate, Border::Circular][mode];
        let end = |dim: usize, end: usize| ends[dim][end].min(shape[dim] - usize::from(mode == 1));
        let starts = Vec::from_iter((0..shape.len()).map(|dim| end(dim, 0)));
        let padded = (0..shape.len()).map(|dim| end(dim, 0) + shape[dim] + end(dim, 1));
        let (padded, input) = (Vec::from_iter(padded), random_view(&shape, dtype, seeds[0]));
        let layout = dense_layout(&padded, seeds[1]);
        prop_assume!(layout.numel() < 300_000);
        let source = |(dim, &index): (usize, &usize)| {
            let (at, size) = (index as isize - starts[dim] as isize, shape[dim] as isize);
            let at = match border {
                Border::Reflect if at < 0 => -at,
                Border::Reflect if at >= size => 2 * size - 2 - at,
                Border::Replicate => at.clamp(0, size - 1),
                Border::Circular => at.rem_euclid(size),
                _ => at,
            };
            (0..size).contains(&at).then_some(at as usize)
        };
        let elements = values(&input);
        let element = |index: &Vec<usize>| {
            let at: Option<Vec<usize>> = index.iter().enumerate().map(source).collect();
            at.map_or(7.0, |at| elements[position(&at, &shape)])
        };
        let want: Vec<f64> = indices(&padded).iter().map(element).collect();
        for cpu in cpus(machine) {
            check_buffer(cpu.pad(&input, &starts, border, &layout)?, dtype, &layout, &want)?;
        }
    }

    #[test]
    fn resampling(
        outer in select(&[1, 2, 7, 8, 33][..]),
        inner in select(&[1, 3, 7, 8, 15, 16, 31, 32, 40][..]),
        [from, to] in [0; 2].map(|_| select(&[1, 5, 128, 129, 300][..])),
        dtype in floats(), machine in machines(), seed: u64,
    ) {
        let row = |row: usize| {
            (0..row % 4).map(move |tap| ((row * from / to + 2 * tap) % from, 0.5 + tap as f64))
        };
        let matrix = SparseRows::new(from, (0..to).map(row));
        let input = random_view(&[outer, from, inner], dtype, seed);
        let (elements, layout) = (values(&input), Layout::contiguous(&[outer, to, inner])?);
        let product = |at: &Vec<usize>| {
            let line = &elements[at[0] * from * inner + at[2]..];
            row(at[1]).map(|(column, weight)| weight * line[column * inner]).sum()
        };
        let want: Vec<f64> = indices(layout.shape()).iter().map(product).collect();
        for cpu in cpus(machine) {
            let got = cpu.along(Line::Resample(&matrix), &input, &layout)?;
            check_buffer(got, dtype, &layout, &want)?;
        }
    }

    #[test]
    fn softmax_layer_norm_and_moments_of_rows(
        rows in select(&[1, 7, 8, 9, 50][..]),
        len in select(&[3, 8, 31, 128, 129, 257, 512, 513, 1024, 1025, 2100][..]),
        dtype in select(&[DType::F32, DType::F64][..]), machine in machines(), seeds: [u64; 3],
    ) {
        let x = random_view(&[rows, len], dtype, seeds[0] | 16);
        let [weight, bias] = [1, 2].map(|i| random_view(&[len], dtype, seeds[i]));
        let (weights, biases) = (values(&weight), values(&bias));
        let [mut shares, mut normed, mut means, mut variances] = [const { Vec::new() }; 4];
        for row in values(&x).chunks(len) {
            let total: f64 = row.iter().map(|x| x.exp()).sum();
            let mean = row.iter().sum::<f64>() / len as f64;
            let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len as f64;
            let scale = (variance + 0.1).sqrt().recip();
            shares.extend(row.iter().map(|x| x - total.ln()));
            normed.extend((0..len).map(|i| (row[i] - mean) * scale * weights[i] + biases[i]));
            means.push(mean);
            variances.push(variance);
        }
        let [whole, pairs, each] = [len, 2, 1].map(|len| Layout::contiguous(&[rows, len]).unwrap());
        let lines = x.view(x.layout.reshape(&[rows, len, 1])?.unwrap());
        for cpu in cpus(machine) {
            let got = cpu.fused(Fused::Softmax { log: true }, &[&x], std::slice::from_ref(&whole))?;
            check_buffer(got[0].clone(), dtype, &whole, &shares)?;
            let layouts = [whole.clone(), pairs.clone()];
            let got = cpu.fused(Fused::LayerNorm { eps: 0.1 }, &[&x, &weight, &bias], &layouts)?;
            check_buffer(got[0].clone(), dtype, &whole, &normed)?;
            let got = cpu.fused(Fused::Moments, &[&lines], &[each.clone(), each.clone()])?;
            check_buffer(got[0].clone(), dtype, &each, &means)?;
            check_buffer(got[1].clone(), dtype, &each, &variances)?;
        }
    }
}

#[test]
fn long_sums_stay_accurate_along_every_dimension() {
    let (len, tenth) = (1 << 22, array(&[0.1], DType::F32, &Layout::SCALAR));
    for (shape, kept) in [([len, 3], [1, 3]), ([3, len], [3, 1])] {
        let [layout, kept] = [shape, kept].map(|shape| Layout::contiguous(&shape).unwrap());
        let cpu = Cpu::detect().unwrap();
        let input = converted(cpu, &tenth, DType::F32, &layout);
        let sums = Array::new(cpu.reduce(Reduce::Sum, &input, &kept).unwrap(), DType::F32, kept);
        assert!(values(&sums).iter().all(|sum| (sum / len as f64 / 0.1 - 1.0).abs() < 3e-6));
    }
}

/// Each number is the second operand of a block by itself, and then beside all the others.
#[test]
fn powers_remainders_and_angles_agree_with_the_system_library() {
    let sizes = [0., 1e-42, 1e-3, 0.3, 0.5, 0.9999, 1., 2., 3., 7.5, 10., 77., 1e6, 2e7, 3e38];
    let sizes = sizes.into_iter().chain([f32::INFINITY, f32::NAN]);
    let numbers: Vec<f64> = sizes.flat_map(|size| [size, -size].map(f64::from)).collect();
    type Exact = fn(f64, f64) -> f64;
    let ops: [(Map, Exact, f32); 5] = [
        (Map::Pow, f64::powf, 2.0),
        (Map::Fmod, |a, b| a % b, 0.0),
        (Map::Sin, |a, _| a.sin(), 2.0),
        (Map::Cos, |a, _| a.cos(), 2.0),
        (Map::Tan, |a, _| a.tan(), 4.0),
    ];
    let pairs = Vec::from_iter(numbers.iter().flat_map(|&b| numbers.iter().map(move |&a| (a, b))));
    for pairs in pairs.chunks(1).chain([&pairs[..]]) {
        let layout = Layout::contiguous(&[pairs.len()]).unwrap();
        let operands: (Vec<f64>, Vec<f64>) = pairs.iter().copied().unzip();
        let [a, b] = [operands.0, operands.1].map(|own| array(&own, DType::F32, &layout));
        for (cpu, (op, exact, units)) in Cpu::each_isa().flat_map(|cpu| ops.map(|op| (cpu, op))) {
            let buffer = cpu.map(op, &[&a, &b], DType::F32, &layout).unwrap();
            let results = values(&Array::new(buffer, DType::F32, layout.clone()));
            for (got, &(a, b)) in results.into_iter().zip(pairs) {
                let (got, want) = (got as f32, exact(a, b) as f32);
                let is_near = (got - want).abs() <= units * (want.abs().next_up() - want.abs());
                let agrees = (is_near || got == want) && got.signum() == want.signum();
                assert!(agrees || (got.is_nan() && want.is_nan()), "{op:?} of {a}, {b}: {got}");
            }
        }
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
            let single = Array::new(buffer, DType::F32, layout.clone());
            let narrow = converted(cpu, &single, dtype, &layout);
            let back = values(&converted(cpu, &narrow, DType::F32, &layout));
            for (got, &number) in back.into_iter().zip(&numbers) {
                let want = f64::from(rounded(number));
                let is_same = got.to_bits() == want.to_bits() || (got.is_nan() && want.is_nan());
                assert!(is_same, "{got} is not {want}");
            }
        }
    };
    check(DType::F16, |bits| f16::from_bits(bits).into(), |x| f16::from_f32(x).into());
    check(DType::BF16, |bits| bf16::from_bits(bits).into(), |x| bf16::from_f32(x).into());
}
