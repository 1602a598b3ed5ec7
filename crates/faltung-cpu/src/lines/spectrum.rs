//! Fourier transforms of real lines of any length. A spectrum has its real and imaginary parts in
//! turn.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use faltung_core::Result;
use realfft::num_complex::Complex;
use realfft::{ComplexToReal, FftNum, RealFftPlanner, RealToComplex};

use super::Lines;
use crate::number::Number;

/// The lengths whose plans a thread keeps.
const KEPT_PLANS: usize = 8;

type Plans<T> = (Arc<dyn RealToComplex<T>>, Arc<dyn ComplexToReal<T>>);

/// A planner would keep every plan for good, so each length gets a new one.
fn plans<T: FftNum>(len: usize) -> Plans<T> {
    thread_local! {
        static KEPT: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
    }
    KEPT.with_borrow_mut(|kept| {
        if let Some(plans) = kept
            .iter()
            .filter_map(|plans| plans.downcast_ref::<Plans<T>>())
            .find(|plans| plans.0.len() == len)
        {
            return plans.clone();
        }
        let mut planner = RealFftPlanner::new();
        let plans: Plans<T> = (planner.plan_fft_forward(len), planner.plan_fft_inverse(len));
        kept.truncate(KEPT_PLANS - 1);
        kept.insert(0, Box::new(plans.clone()));
        plans
    })
}

impl Lines {
    pub(super) unsafe fn spectrum<T: Number + FftNum>(&self) -> Result<()> {
        assert!(self.from > 0 && self.to == 2 * (self.from / 2 + 1));
        let (plan, _) = plans::<T>(self.from);
        self.split(|lines| {
            let (mut signal, mut spectrum, mut scratch) =
                (plan.make_input_vec(), plan.make_output_vec(), plan.make_scratch_vec());
            for line in lines {
                // SAFETY: the line exists and is this thread's, and the spectrum is as long as it
                // takes.
                unsafe {
                    signal.iter_mut().zip(self.read(line)).for_each(|(slot, value)| *slot = value);
                    plan.process_with_scratch(&mut signal, &mut spectrum, &mut scratch)
                        .expect("the lengths are the plan's");
                    self.write(line, spectrum.iter().flat_map(|bin| [bin.re, bin.im]));
                }
            }
            Ok(())
        })
    }

    pub(super) unsafe fn signal<T: Number + FftNum>(&self) -> Result<()> {
        assert!(self.from == 2 * (self.to / 2 + 1));
        let (_, plan) = plans::<T>(self.to);
        self.split(|lines| {
            let (mut spectrum, mut signal, mut scratch) =
                (plan.make_input_vec(), plan.make_output_vec(), plan.make_scratch_vec());
            for line in lines {
                // SAFETY: the line exists and is this thread's, and the signal is as long as it
                // takes.
                unsafe {
                    let mut parts = self.read::<T>(line);
                    for (index, bin) in spectrum.iter_mut().enumerate() {
                        let [re, im] = [parts.next(), parts.next()]
                            .map(|part| part.expect("the line has two parts for each bin"));
                        *bin = Complex::new(
                            re,
                            if index == 0 || 2 * index == self.to { T::ZERO } else { im },
                        );
                    }
                    plan.process_with_scratch(&mut spectrum, &mut signal, &mut scratch)
                        .expect("the lengths are the plan's");
                    self.write(line, signal.iter().copied());
                }
            }
            Ok(())
        })
    }
}
