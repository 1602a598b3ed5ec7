//! Fourier transforms of real lines of any length. A spectrum interleaves real and imaginary
//! parts. All are computed in `f64`, so that the FFT library is compiled only once.

use std::cell::RefCell;
use std::sync::Arc;

use faltung_core::Result;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

use super::Lines;
use crate::simd::Ptr;
use crate::view::Address;
use crate::view::copy::{Matrix, copy_matrix};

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

/// Real or complex numbers as one row of `f64`.
fn row<T>(numbers: &mut [T]) -> Matrix {
    let start = Ptr::new(numbers.as_mut_ptr(), numbers.len());
    Matrix::new(Address::new(start.cast::<f64>()), 0, 1)
}

impl Lines {
    /// One line of the source, and of the sink, each as a row.
    fn rows(&self, line: usize) -> (Matrix, Matrix) {
        let row = |array: Address, len: usize| {
            Matrix::new(array.add(self.offset(line, len)), 0, self.inner as isize)
        };
        (row(self.source, self.from), row(self.sink, self.to))
    }

    /// # Safety
    /// Both arrays have the sizes of the lines, and the sink is writable.
    pub(super) unsafe fn rfft(&self) -> Result<()> {
        assert!(self.from > 0 && self.to == 2 * (self.from / 2 + 1));
        let (plan, _) = plans(self.from);
        self.split(&|lines| {
            let (mut signal, mut spectrum) = (plan.make_input_vec(), plan.make_output_vec());
            let mut scratch = plan.make_scratch_vec();
            for line in lines {
                let (source, sink) = self.rows(line);
                // SAFETY: the line exists, and is as long as the signal.
                unsafe { copy_matrix(self.cpu.isa, row(&mut signal), source, 1, self.from) };
                plan.process_with_scratch(&mut signal, &mut spectrum, &mut scratch)
                    .expect("the lengths are the plan's");
                // SAFETY: the line is this thread's, and the spectrum fills it.
                unsafe { copy_matrix(self.cpu.isa, sink, row(&mut spectrum), 1, self.to) };
            }
            Ok(())
        })
    }

    /// # Safety
    /// Both arrays have the sizes of the lines, and the sink is writable.
    pub(super) unsafe fn irfft(&self) -> Result<()> {
        assert!(self.from == 2 * (self.to / 2 + 1));
        let (_, plan) = plans(self.to);
        self.split(&|lines| {
            let (mut spectrum, mut signal) = (plan.make_input_vec(), plan.make_output_vec());
            let mut scratch = plan.make_scratch_vec();
            for line in lines {
                let (source, sink) = self.rows(line);
                // SAFETY: the line exists, and has two parts for each bin of the spectrum.
                unsafe { copy_matrix(self.cpu.isa, row(&mut spectrum), source, 1, self.from) };
                // The DC and Nyquist bins of a real signal are real.
                spectrum[0].im = 0.0;
                if self.to.is_multiple_of(2) {
                    spectrum[self.to / 2].im = 0.0;
                }
                plan.process_with_scratch(&mut spectrum, &mut signal, &mut scratch)
                    .expect("the lengths are the plan's");
                // SAFETY: the line is this thread's, and the signal fills it.
                unsafe { copy_matrix(self.cpu.isa, sink, row(&mut signal), 1, self.to) };
            }
            Ok(())
        })
    }
}
