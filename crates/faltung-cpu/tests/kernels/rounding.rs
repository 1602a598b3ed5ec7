//! What a plain sum of products guarantees, with each transform forced in turn.

use faltung_core::{Axis, ConvCall, ConvGeometry};
use proptest::collection::vec;

use super::conv::{axis, check_algorithms, each_result, geometries, reference};
use super::*;

/// Layers that Winograd's algorithm or an FFT can run.
fn layers() -> impl Strategy<Value = ConvGeometry> {
    let layer = |(batch, groups, channels, axes): (_, _, _, Vec<Axis>)| {
        ConvGeometry::new(batch, groups, channels, &axes)
    };
    let dense = vec(axis(14, &[2, 3, 3, 5], &[1, 1, 1, 2]), 1..3);
    let long_line = vec(axis(200, &[32, 41], &[1]), 1..2);
    let long = prop_oneof![long_line, vec(axis(16, &[6, 7], &[1]), 2..3)];
    prop_oneof![
        2 => (2usize..4, 1usize..3, [16usize..20, 16..20], dense).prop_map(layer),
        1 => (2usize..4, 1usize..10, [1usize..3, 1..3], long).prop_map(layer),
    ]
}

/// One pass, whose operands a test may change.
#[derive(Clone)]
struct Case {
    geometry: ConvGeometry,
    pass: Pass,
    machine: Machine,
    seed: u64,
    /// Both operands in row-major order. The second is the kernel.
    operands: [Vec<f64>; 2],
}

impl Case {
    fn each(geometry: ConvGeometry, machine: Machine, seed: u64) -> [Case; 3] {
        PASSES.map(|pass| {
            let shapes = geometry.operand_shapes(pass);
            let operands = [0, 1].map(|i| values(&normal([seed, i as u64, 0, 0], &shapes[i])));
            Case { geometry, pass, machine, seed, operands }
        })
    }

    fn exact(&self) -> Vec<f64> {
        reference(&self.geometry, self.pass, self.operands.each_ref().map(Vec::as_slice), None)
    }

    /// The results of the algorithms, always in the same order.
    fn results(&self) -> Vec<Vec<f64>> {
        let mut results = Vec::new();
        let keep = |got| {
            results.push(values(&got));
            Ok(())
        };
        self.with_call(|call| each_result(self.machine, call, self.seed, keep)).unwrap();
        results
    }

    fn with_call<R>(&self, work: impl FnOnce(&ConvCall) -> R) -> R {
        let shapes = self.geometry.operand_shapes(self.pass);
        let layout = |i: usize| dense_layout(&shapes[i], self.seed >> i);
        let operands = [0, 1].map(|i| array(&self.operands[i], DType::F32, &layout(i)));
        let mut call = ConvCall::new(self.pass, &self.geometry, operands.each_ref());
        call.lasting_weight = self.seed >> 63 == 0;
        work(&call)
    }

    /// Checks that each error is small beside the terms of its own sum, as only a plain sum's is.
    /// So zeros are exact, and no sum of non-negative terms is negative.
    fn check_plain(&self, slack: f64) -> TestCaseResult {
        let mut magnitudes = self.clone();
        magnitudes.operands.iter_mut().flatten().for_each(|value| *value = value.abs());
        let (want, terms) = (self.exact(), magnitudes.exact());
        let check = |got| {
            let got = values(&got);
            let is_near = |i: usize| (got[i] - want[i]).abs() <= 1e-5 * terms[i] + slack;
            let Some(i) = (0..want.len()).find(|&i| !is_near(i)) else { return Ok(()) };
            Err(format!("element {i} is {}, not {}", got[i], want[i]))
        };
        self.with_call(|call| each_result(self.machine, call, self.seed, check))
    }

    /// Scales runs of the input by 0, 1 and 100,000, so that some windows hold only zeros.
    fn vary_input(&mut self) {
        let run = self.geometry.axes.iter().map(|axis| axis.input).product::<usize>().div_ceil(3);
        let pixels = self.geometry.operand_shapes(self.pass)[0][2..].iter().product::<usize>();
        for (index, value) in self.operands[0].iter_mut().enumerate() {
            *value = f64::from((*value * [0.0, 1.0, 1e5][index % pixels / run % 3]) as f32);
        }
    }
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn one_signed_kernels_keep_zeros_and_signs(
        layer in layers(), machine in machines(), seed: u64,
    ) {
        for mut case in Case::each(layer, machine, seed) {
            let sign = if seed & 8 == 0 { 1.0 } else { -1.0 };
            case.operands.iter_mut().flatten().for_each(|value| *value = sign * value.abs());
            case.vary_input();
            case.check_plain(0.0)?;
        }
    }

    #[test]
    fn one_such_channel_is_enough(layer in layers(), machine in machines(), seed: u64) {
        let [forward, transposed, _] = Case::each(layer, machine, seed);
        let (inputs, outputs) = (layer.in_channels, layer.out_channels);
        let taps = forward.operands[1].len() / (layer.groups * inputs * outputs);
        for mut case in [forward, transposed] {
            for (kernel, weights) in case.operands[1].chunks_mut(taps).enumerate() {
                let (output, input) = (kernel / inputs, kernel % inputs);
                let is_chosen = match case.pass {
                    Pass::Forward => output == layer.groups * outputs - 1,
                    _ => output / outputs == layer.groups - 1 && input == inputs - 1,
                };
                weights.iter_mut().filter(|_| is_chosen).for_each(|weight| *weight = weight.abs());
            }
            case.vary_input();
            case.check_plain(0.0)?;
        }
    }

    #[test]
    fn a_masked_tap_has_no_effect(layer in layers(), machine in machines(), seed: u64) {
        let [forward, transposed, _] = Case::each(layer, machine, seed);
        let taps: usize = layer.axes.iter().map(|axis| axis.kernel).product();
        for mut case in [forward, transposed] {
            let masked = seed as usize % taps;
            case.operands[1].chunks_mut(taps).for_each(|weights| weights[masked] = 0.0);
            case.vary_input();
            case.check_plain(0.0)?;
        }
    }

    #[test]
    fn samples_never_mix(
        layer in layers(), factor in select(&[0.0, 1e3, 1e6, 1e20, f64::NAN][..]),
        machine in machines(), seed: u64,
    ) {
        let [forward, transposed, _] = Case::each(layer, machine, seed);
        for mut case in [forward, transposed] {
            let (before, loud) = (case.results(), seed as usize % layer.batch);
            let len = case.operands[0].len() / layer.batch;
            case.operands[0][loud * len..][..len].iter_mut().for_each(|value| *value *= factor);
            for (before, after) in before.iter().zip(case.results()) {
                let len = after.len() / layer.batch;
                prop_assert!((0..after.len()).all(|i| i / len == loud || before[i] == after[i]));
            }
        }
    }

    #[test]
    fn fill_values_stay_in_their_windows(
        layer in layers(), fill in select(&[-1e9f32, 1e20, -3e36, 16_777_216.0][..]),
        operand in 0usize..2, machine in machines(), seed: u64,
    ) {
        for mut case in Case::each(layer, machine, seed) {
            // With zeros in the other operand, a fill value in a kernel misses some results too.
            case.operands[0].iter_mut().step_by(2).for_each(|value| *value = 0.0);
            let at = (seed >> 8) as usize % case.operands[operand].len();
            case.operands[operand][at] = fill.into();
            case.check_plain(2e-3)?;
        }
    }

    /// Exactly the results that the definition touches are not finite, and padding touches none.
    #[test]
    fn values_that_are_not_finite(
        layer in prop_oneof![layers(), geometries(&[2, 3, 3, 6, 33], &[1, 1, 1, 2])],
        poison in select(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY][..]),
        machine in machines(), seed: u64,
    ) {
        let cases = Case::each(layer, machine, seed);
        for (case, operand) in cases.iter().flat_map(|case| [(case, 0), (case, 1)]) {
            let mut case = case.clone();
            // The first element of a kernel is the likeliest to meet padding.
            let at = if seed & 16 == 0 { 0 } else { (seed >> 8) as usize };
            let len = case.operands[operand].len();
            case.operands[operand][at % len] = poison;
            case.with_call(|call| check_algorithms(machine, call, seed))?;
        }
    }
}

#[test]
fn learned_weights_keep_their_transforms() {
    let axis = Axis::new(32, 3, 1, 1, [1, 1]).unwrap();
    for mut case in Case::each(ConvGeometry::new(4, 1, [64, 64], &[axis; 2]), (1, 1 << 20), 0) {
        // Neither a dead channel nor an input without negative values is a reason for a plain sum.
        case.operands[0].iter_mut().for_each(|value| *value = value.max(0.0));
        case.operands[1][..64 * 9].fill(0.0);
        let layout = Layout::channels_last(&case.geometry.result_shape(case.pass)).unwrap();
        let name = case.with_call(|call| Cpu::detect().unwrap().conv_algorithm(call, &layout));
        assert!(name.starts_with("winograd"), "{:?} runs by {name}", case.pass);
    }
}

#[test]
fn a_fill_value_that_no_window_holds_does_not_tie_samples() {
    let axis = Axis::new(27, 4, 2, 1, [0, 0]).unwrap();
    let [mut case, ..] = Case::each(ConvGeometry::new(2, 1, [16, 16], &[axis; 2]), (1, 1 << 20), 0);
    let first_samples = |case: &Case| -> Vec<Vec<f64>> {
        case.results().iter().map(|all| all[..all.len() / 2].to_vec()).collect()
    };
    case.operands[0][27 * 27 - 1] = -1e9;
    let before = first_samples(&case);
    case.operands[0][16 * 27 * 27] = 1e9;
    assert!(first_samples(&case) == before);
}
