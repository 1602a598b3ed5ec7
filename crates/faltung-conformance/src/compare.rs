//! Runs a function on a device and on the CPU.

use std::sync::{Mutex, PoisonError};

use faltung::autograd::{Backward, grad_with};
use faltung::{DType, Device, Profiler, Result, Tensor, step};

use crate::{differences, randn};

/// The device under test.
pub struct Suite {
    pub(crate) device: Device,
    may_fall_back: bool,
    /// A device may report a fault to whichever thread reads next, so the cases take turns.
    turn: Mutex<()>,
}

impl Suite {
    /// The suite for `device`.
    pub fn new(device: Device, may_fall_back: bool) -> Suite {
        Suite { device, may_fall_back, turn: Mutex::new(()) }
    }

    /// The same suite, for rare kernels that any device may leave to the CPU.
    pub(crate) fn with_fallbacks(&self) -> Suite {
        Suite::new(self.device, true)
    }

    /// Runs one case.
    pub fn run(&self, case: fn(&Suite)) {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        faltung::manual_seed(0);
        case(self);
    }

    /// Compares the result and its gradients on random inputs. If the device is the CPU, it also
    /// checks those gradients against finite differences.
    #[track_caller]
    pub(crate) fn check<const N: usize>(
        &self,
        shapes: [&[usize]; N],
        function: impl Fn([&Tensor; N]) -> Result<Tensor>,
    ) {
        self.check_large(shapes, &function);
        if self.device == Device::cpu() {
            differences::check(random(shapes), function);
        }
    }

    /// Like `check`, but without finite differences. Among many inputs, one would lie too near a
    /// point where the function is not differentiable.
    #[track_caller]
    pub(crate) fn check_large<const N: usize>(
        &self,
        shapes: [&[usize]; N],
        function: impl Fn([&Tensor; N]) -> Result<Tensor>,
    ) {
        let inputs = random(shapes);
        let upstream = randn(function(inputs.each_ref()).unwrap().shape());
        let run = |inputs: [Tensor; N], upstream: Tensor| {
            let leaves = inputs.map(|input| input.requires_grad().unwrap());
            let output = function(leaves.each_ref())?;
            let mut results = vec![output.clone()];
            if output.is_tracked() {
                let gradients =
                    grad_with(&[&output], &leaves.each_ref(), Backward::new().upstream(upstream))?;
                results.extend(gradients.into_iter().flatten());
            }
            Ok(results)
        };
        let wanted = run(inputs.clone(), upstream.clone()).unwrap();
        let place = |tensor: &Tensor| self.view(&tensor.to_dtype(DType::F32).unwrap()).unwrap();
        let (inputs, upstream) = (inputs.each_ref().map(place), place(&upstream));
        let results = self.natively(|| run(inputs, upstream));
        assert_eq!(results.len(), wanted.len());
        for (index, (got, want)) in results.iter().zip(&wanted).enumerate() {
            assert_eq!((got.device(), got.dtype()), (self.device, DType::F32));
            assert_close(&format!("result {index} on {shapes:?}"), got, want, 2e-4);
        }
    }

    /// Compares the result on these inputs, in their own dtypes.
    #[track_caller]
    pub(crate) fn check_values<const N: usize>(
        &self,
        what: &str,
        inputs: [&Tensor; N],
        function: impl Fn([&Tensor; N]) -> Result<Tensor>,
    ) {
        let (want, inputs) =
            (function(inputs).unwrap(), inputs.map(|input| self.view(input).unwrap()));
        let got = self.natively(|| function(inputs.each_ref()));
        assert_eq!((got.device(), got.dtype()), (self.device, want.dtype()), "{what}");
        let tolerance = match want.dtype() {
            DType::F32 => 2e-5,
            DType::F16 => 2e-3,
            DType::BF16 => 1.6e-2,
            _ => 0.0,
        };
        assert_close(&format!("{what} in {}", inputs[0].dtype()), &got, &want, tolerance);
    }

    /// Runs `work`, and asserts that no kernel fell back to the CPU, unless the suite allows that.
    #[track_caller]
    pub(crate) fn natively<R>(&self, work: impl FnOnce() -> Result<R>) -> R {
        let (profiler, result) = (Profiler::start(), work());
        let fallbacks = profiler.finish().fallbacks();
        assert!(self.may_fall_back || fallbacks.is_empty(), "these fell back: {fallbacks:?}");
        result.unwrap()
    }

    /// The elements on the device, in a random order in memory, perhaps with gaps or backward.
    fn view(&self, tensor: &Tensor) -> Result<Tensor> {
        let kind: i64 = Tensor::randint(0, 4, [])?.item()?;
        if kind == 0 || tensor.rank() == 0 || tensor.numel() == 0 {
            return tensor.to_device(self.device);
        }
        let order = Tensor::randperm(tensor.rank())?;
        let dims = |order: Tensor| {
            Result::Ok(Vec::from_iter(order.to_vec::<i64>()?.into_iter().map(|dim| dim as isize)))
        };
        let stored = tensor.permute(dims(order.clone())?)?.contiguous()?;
        let view = match kind {
            1 => stored.to_device(self.device)?,
            2 => stored.flip(0)?.contiguous()?.to_device(self.device)?.flip(0)?,
            _ => {
                let spaced = Tensor::stack(&[&stored.zeros_like()?, &stored], 1)?.flatten(0, 1)?;
                spaced.to_device(self.device)?.slice(0, step(1.., 2))?
            }
        };
        view.permute(dims(order.argsort(0, false)?)?)
    }
}

fn random<const N: usize>(shapes: [&[usize]; N]) -> [Tensor; N] {
    faltung::manual_seed(shapes.concat().iter().sum::<usize>() as u64);
    shapes.map(randn)
}

/// The tolerance is relative to each element, or to the size of the typical one if that is more.
#[track_caller]
pub(crate) fn assert_close(what: &str, got: &Tensor, want: &Tensor, tolerance: f64) {
    assert_eq!(got.shape(), want.shape(), "{what}");
    let [got, want] = [got, want].map(|tensor| tensor.to_vec::<f64>().unwrap());
    let mut sizes =
        Vec::from_iter(want.iter().filter(|want| want.is_finite()).map(|want| want.abs()));
    sizes.sort_by(f64::total_cmp);
    let typical = sizes.get(sizes.len() / 2).map_or(1.0, |size| size.max(1.0));
    for (index, (&got, &want)) in got.iter().zip(&want).enumerate() {
        let is_near = want.is_finite() && (got - want).abs() <= tolerance * want.abs().max(typical);
        let agrees = is_near || got == want || got.is_nan() && want.is_nan();
        assert!(agrees, "{what}: element {index} is {got}, not {want}");
    }
}

#[test]
#[should_panic(expected = "result 0")]
fn a_wrong_result_is_noticed() {
    let off = |[x]: [&Tensor; 1]| x.add(if x.dtype() == DType::F32 { 1e-3 } else { 0.0 });
    Suite::new(Device::cpu(), false).check([&[3]], off);
}
