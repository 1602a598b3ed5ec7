//! Every algorithm, pass and instruction set against the definition in `f64`.

use faltung_core::{Axis, ConvCall, ConvGeometry};
use faltung_cpu::Algorithm;
use proptest::collection::vec;

use super::*;

/// The result of `pass` on operands in row-major order, one product at a time.
pub fn reference(
    geometry: &ConvGeometry,
    pass: Pass,
    [a, b]: [&[f64]; 2],
    bias: Option<&[f64]>,
) -> Vec<f64> {
    let ConvGeometry { batch, groups, in_channels, out_channels, axes, .. } = *geometry;
    // Each (input pixel, tap, output pixel) that meets, by its row-major number.
    let meetings = axes.iter().fold(vec![[0; 3]], |outer, axis| {
        let pairs = (0..axis.output).flat_map(|o| (0..axis.kernel).map(move |k| (o, k)));
        let own = pairs
            .map(|(o, k)| ((o * axis.stride + k * axis.dilation) as isize - axis.padding, k, o));
        let own: Vec<_> = own.filter(|(i, ..)| (0..axis.input as isize).contains(i)).collect();
        let extend = |[x, w, y]: [usize; 3]| {
            own.iter().map(move |&(i, k, o)| {
                [x * axis.input + i as usize, w * axis.kernel + k, y * axis.output + o]
            })
        };
        outer.into_iter().flat_map(extend).collect()
    });
    let [pixels, taps, positions] =
        axes.iter().fold([1; 3], |[x, w, y], a| [x * a.input, w * a.kernel, y * a.output]);
    let shape = geometry.result_shape(pass);
    let plane: usize = shape[2..].iter().product();
    let start = |i: usize| bias.map_or(0.0, |bias| bias[i / plane % shape[1]]);
    let mut result: Vec<f64> = (0..shape.iter().product()).map(start).collect();
    for sample_group in 0..batch * groups {
        for (o, i) in (0..out_channels).flat_map(|o| (0..in_channels).map(move |i| (o, i))) {
            let x = (sample_group * in_channels + i) * pixels;
            let w = ((sample_group % groups * out_channels + o) * in_channels + i) * taps;
            let y = (sample_group * out_channels + o) * positions;
            for &[pixel, tap, position] in &meetings {
                let (x, w, y) = (x + pixel, w + tap, y + position);
                match pass {
                    Pass::Forward => result[y] += a[x] * b[w],
                    Pass::InputGrad => result[x] += a[y] * b[w],
                    Pass::WeightGrad => result[w] += a[x] * b[y],
                }
            }
        }
    }
    result
}

fn algorithms(cpu: Cpu, call: &ConvCall, layout: &Layout) -> Vec<Algorithm> {
    cpu.conv_algorithms(call, layout).into_iter().map(|(algorithm, _)| algorithm).collect()
}

/// Calls `check` with the result of each algorithm that takes the call, on each instruction set.
pub fn each_result(
    machine: Machine,
    call: &ConvCall,
    seed: u64,
    mut check: impl FnMut(Array) -> Result<(), String>,
) -> TestCaseResult {
    let layout = dense_layout(&call.geometry.result_shape(call.pass), seed);
    for cpu in cpus(machine) {
        let algorithms = algorithms(cpu, call, &layout);
        // Of the many schemes and sizes, the seed picks a few.
        let count = algorithms.len();
        let picked = |&(index, algorithm): &(usize, Algorithm)| {
            !algorithm.is_transform()
                || (index + (seed >> 20) as usize).is_multiple_of(count.div_ceil(8))
        };
        let forced = algorithms.into_iter().enumerate().filter(picked).map(|(_, own)| Some(own));
        for algorithm in forced.chain((count == 0).then_some(None)) {
            let buffer = cpu.conv_by(call, &layout, algorithm)?;
            let outcome = check(Array::new(buffer, call.operands[0].dtype, layout.clone()));
            let (pass, isa) = (call.pass, cpu.isa());
            prop_assert!(outcome.is_ok(), "{pass:?} by {algorithm:?} on {isa}: {outcome:?}");
        }
    }
    Ok(())
}

/// Holds each algorithm to the definition.
pub fn check_algorithms(machine: Machine, call: &ConvCall, seed: u64) -> TestCaseResult {
    let ([a, b], bias) = (call.operands.map(values), call.bias.map(values));
    let mut want = reference(call.geometry, call.pass, [&a, &b], bias.as_deref());
    for (sum, term) in want.iter_mut().zip(call.residual.map(values).unwrap_or_default()) {
        *sum += term;
    }
    // The errors of sums that an activation hides still reach those that it passes.
    let sums = want.clone();
    for sum in &mut want {
        *sum = match call.activation {
            Some(Map::Relu) => sum.clamp(0.0, f64::INFINITY),
            Some(Map::Relu6) => sum.clamp(0.0, 6.0),
            Some(Map::LeakyRelu(slope)) if *sum < 0.0 => slope * *sum,
            _ => *sum,
        };
    }
    each_result(machine, call, seed, |got| compare_at_scale_of(&sums, &got, &want))
}

fn check_passes(
    machine: Machine,
    geometry: &ConvGeometry,
    dtype: DType,
    seeds: [u64; 4],
) -> TestCaseResult {
    for pass in PASSES {
        let shapes = geometry.operand_shapes(pass);
        let [a, b] = [0, 1].map(|i| random_view(&shapes[i], dtype, seeds[i]));
        let bias = random_view(&geometry.result_shape(pass)[1..2], dtype, seeds[2]);
        let mut call = ConvCall::new(pass, geometry, [&a, &b]);
        call.bias = (pass != Pass::WeightGrad && seeds[2] >> 63 == 0).then_some(&bias);
        // All algorithms share one weight, which tests the keys of the packed-weight cache.
        call.lasting_weight = seeds[3] >> 63 == 0;
        check_algorithms(machine, &call, seeds[3])?;
        if pass == Pass::Forward && dtype.size() > 2 {
            let residual = random_view(&geometry.result_shape(pass), dtype, seeds[3]);
            call.residual = (seeds[1] >> 63 == 0).then_some(&residual);
            let maps = [None, Some(Map::Relu), Some(Map::Relu6), Some(Map::LeakyRelu(0.5))];
            call.activation = maps[(seeds[0] >> 62) as usize];
            check_algorithms(machine, &call, seeds[1])?;
        }
    }
    Ok(())
}

/// Values to pick from.
type Choices = &'static [usize];

pub fn axis(longest: usize, kernels: Choices, steps: Choices) -> impl Strategy<Value = Axis> {
    let padding = || select(&[0, 0, 0, 1, 1, 1, 2, 3, 7, -1][..]);
    (1..=longest, select(kernels), select(steps), select(steps), padding(), padding()).prop_map(
        |(input, kernel, stride, dilation, low, high)| {
            let needed = ((kernel - 1) * dilation + 1) as isize - input as isize - low;
            Axis::new(input, kernel, stride, dilation, [low, high.max(needed)]).unwrap()
        },
    )
}

/// Groups, with input and output channels in each, on both sides of every vector and panel edge.
fn channels() -> impl Strategy<Value = (usize, usize, usize)> {
    let wide = || select(&[1, 2, 3, 4, 5, 8, 9, 15, 16, 17, 24, 32, 33, 48, 64, 65, 81, 130][..]);
    prop_oneof![
        3 => (select(&[1, 1, 1, 2, 3][..]), wide(), wide()),
        1 => (wide(), Just(1), Just(1)),
        1 => (1usize..20, 1usize..9, 1usize..9),
    ]
}

pub fn geometries(kernels: Choices, steps: Choices) -> impl Strategy<Value = ConvGeometry> {
    let axes = move |rank: usize| vec(axis([150, 22, 9][rank - 1], kernels, steps), rank);
    (1usize..4, channels(), (1usize..=3).prop_flat_map(axes))
        .prop_map(|(batch, (groups, inputs, outputs), axes)| {
            ConvGeometry::new(batch, groups, [inputs, outputs], &axes)
        })
        .prop_filter("the reference would take long", |g| {
            let terms: usize = g.axes.iter().map(|axis| axis.output * axis.kernel).product();
            terms * g.batch * g.groups * g.in_channels * g.out_channels < 6_000_000
        })
}

fn dtypes() -> impl Strategy<Value = DType> {
    use DType::*;
    select(&[F32, F32, F32, F32, F64, F64, F16, BF16][..])
}

proptest! {
    #![proptest_config(config(120))]

    #[test]
    fn any_geometry(
        geometry in geometries(&[1, 1, 2, 3, 3, 4, 5, 7, 9], &[1, 1, 1, 2, 2, 3, 4, 6]),
        machine in machines(), dtype in dtypes(), seeds: [u64; 4],
    ) {
        check_passes(machine, &geometry, dtype, seeds)?;
    }

    #[test]
    fn unit_steps(
        geometry in geometries(&[1, 2, 3, 3, 3, 4, 5, 6, 11], &[1]),
        machine in machines(), dtype in dtypes(), seeds: [u64; 4],
    ) {
        check_passes(machine, &geometry, dtype, seeds)?;
    }
}

proptest! {
    #![proptest_config(config(40))]

    #[test]
    fn long_kernels(
        (groups, inputs, outputs) in (1usize..20, 1usize..4, 1usize..4),
        axes in prop_oneof![
            vec(axis(400, &[32, 33, 70], &[1, 1, 1, 2]), 1),
            vec(axis(25, &[6, 7, 9], &[1, 1, 1, 1, 2]), 2),
            vec(axis(7, &[3, 4], &[1]), 3),
        ],
        batch in 1usize..4, machine in machines(), dtype in dtypes(), seeds: [u64; 4],
    ) {
        let geometry = ConvGeometry::new(batch, groups, [inputs, outputs], &axes);
        check_passes(machine, &geometry, dtype, seeds)?;
    }
}

/// Sizes at which rounding errors have room to add up: many channels, many positions, long kernels.
#[test]
fn large_layers_round_within_the_bound() {
    let axis =
        |input, kernel: usize| Axis::new(input, kernel, 1, 1, [kernel as isize / 2; 2]).unwrap();
    let layers = [
        ConvGeometry::new(1, 1, [512, 32], &[axis(20, 3); 2]),
        ConvGeometry::new(1, 1, [64, 64], &[axis(30, 5); 2]),
        ConvGeometry::new(2, 1, [128, 32], &[axis(500, 11)]),
        ConvGeometry::new(8, 1, [16, 16], &[axis(250, 3); 2]),
        ConvGeometry::new(1, 3, [1, 1], &[axis(9000, 1025)]),
        ConvGeometry::new(1, 1, [16, 16], &[axis(1500, 1025)]),
    ];
    let cpu = Cpu::detect().unwrap().with_threads(1);
    let passes = [Pass::Forward, Pass::WeightGrad];
    for (geometry, pass) in layers.iter().flat_map(|layer| passes.map(|pass| (layer, pass))) {
        let shapes = geometry.operand_shapes(pass);
        let single = [0, 1].map(|i| normal([i as u64; 4], &shapes[i]));
        let layout = Layout::channels_last(&geometry.result_shape(pass)).unwrap();
        // The property tests hold `f64` to the definition.
        let double = single.each_ref().map(|own| converted(cpu, own, DType::F64, &own.layout));
        let exact = cpu.conv(&ConvCall::new(pass, geometry, double.each_ref()), &layout).unwrap();
        let want = values(&Array::new(exact, DType::F64, layout.clone()));
        let call = ConvCall::new(pass, geometry, single.each_ref());
        for algorithm in algorithms(cpu, &call, &layout) {
            let buffer = cpu.conv_by(&call, &layout, Some(algorithm)).unwrap();
            let got = Array::new(buffer, DType::F32, layout.clone());
            assert_eq!(compare(&got, &want), Ok(()), "{pass:?} by {algorithm:?} on {geometry:?}");
        }
    }
}

#[test]
fn empty_sums_leave_the_bias() {
    let axis = Axis::new(5, 3, 1, 1, [1, 1]).unwrap();
    for (batch, channels) in [(0, [3, 4]), (2, [0, 4]), (2, [3, 0])] {
        let geometry = ConvGeometry::new(batch, 2, channels, &[axis, axis]);
        check_passes((2, 1 << 20), &geometry, DType::F32, [1, 2, 3, 4]).unwrap();
    }
}

#[test]
fn huge_steps_and_padding_take_no_memory() {
    let huge = 1 << 40;
    for (stride, dilation) in [(huge, 1), (huge, huge), (2, huge)] {
        let axis = Axis::new(8, 3, stride, dilation, [huge as isize; 2]).unwrap();
        let geometry = ConvGeometry::new(2, 1, [3, 2], &[axis, axis]);
        check_passes((2, 1 << 20), &geometry, DType::F32, [1, 2, 3, 4]).unwrap();
    }
}
