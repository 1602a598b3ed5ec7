//! Fourier transforms of real lines of any length. A spectrum has its real and imaginary parts in
//! turn. All are computed in `f64`, so that the FFT library is compiled only once.

use std::cell::RefCell;
use std::sync::Arc;

use faltung_core::Result;
use realfft::num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

use super::Lines;
use crate::simd::{Number, Stored};

/// The lengths whose plans a thread keeps.
const KEPT_PLANS: usize = 8;

type Plans = (Arc<dyn RealToComplex<f64>>, Arc<dyn ComplexToReal<f64>>);

/// A planner would keep every plan for good, so each length gets a new one.
fn plans(len: usize) -> Plans {
    thread_local! {
        static KEPT: RefCell<Vec<Plans>> = const { RefCell::new(Vec::new()) };
    }
    KEPT.with_borrow_mut(|kept| {
        if let Some(plans) = kept.iter().find(|plans| plans.0.len() == len) {
            return plans.clone();
        }
        let mut planner = RealFftPlanner::new();
        kept.truncate(KEPT_PLANS - 1);
        kept.insert(0, (planner.plan_fft_forward(len), planner.plan_fft_inverse(len)));
        kept[0].clone()
    })
}

impl Lines {
    /// # Safety
    /// Both arrays hold `T` and have the sizes of the lines, and the sink is writable.
    pub(super) unsafe fn rfft<T: Number>(&self) -> Result<()> {
        assert!(self.from > 0 && self.to == 2 * (self.from / 2 + 1));
        let (plan, _) = plans(self.from);
        self.split(&|lines| {
            let (mut signal, mut spectrum) = (plan.make_input_vec(), plan.make_output_vec());
            let mut scratch = plan.make_scratch_vec();
            // SAFETY: each line exists and is this thread's, and the spectrum fills it.
            lines.for_each(|line| unsafe {
                signal
                    .iter_mut()
                    .zip(self.read::<T>(line))
                    .for_each(|(slot, x)| *slot = x.to_f64());
                plan.process_with_scratch(&mut signal, &mut spectrum, &mut scratch)
                    .expect("the lengths are the plan's");
                self.write::<T>(
                    line,
                    spectrum.iter().flat_map(|bin| [bin.re, bin.im]).map(Stored::convert),
                );
            });
            Ok(())
        })
    }

    /// # Safety
    /// Both arrays hold `T` and have the sizes of the lines, and the sink is writable.
    pub(super) unsafe fn irfft<T: Number>(&self) -> Result<()> {
        assert!(self.from == 2 * (self.to / 2 + 1));
        let (_, plan) = plans(self.to);
        self.split(&|lines| {
            let (mut spectrum, mut signal) = (plan.make_input_vec(), plan.make_output_vec());
            let mut scratch = plan.make_scratch_vec();
            // SAFETY: each line exists and is this thread's, and the signal fills it.
            lines.for_each(|line| unsafe {
                let mut parts = self.read::<T>(line).map(T::to_f64);
                for (index, bin) in spectrum.iter_mut().enumerate() {
                    let [re, im] = [(); 2].map(|()| parts.next().expect("a bin has two parts"));
                    *bin =
                        Complex::new(re, if index == 0 || 2 * index == self.to { 0.0 } else { im });
                }
                plan.process_with_scratch(&mut spectrum, &mut signal, &mut scratch)
                    .expect("the lengths are the plan's");
                self.write::<T>(line, signal.iter().map(|x| x.convert()));
            });
            Ok(())
        })
    }
}
