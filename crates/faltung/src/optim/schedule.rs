use std::f64::consts::PI;

/// A learning rate for each step, to give to [`set_lr`](super::Optimizer::set_lr). It keeps no
/// state, so a resumed run needs only the number of its step.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Schedule {
    peak: f64,
    warm_up: usize,
    decay: Decay,
}

#[derive(Clone, Copy, Debug)]
enum Decay {
    Step { every: usize, gamma: f64 },
    Cosine { steps: usize, last: f64 },
}

impl Schedule {
    /// Always `lr`.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(optim::Schedule::constant(0.1).at(1000), 0.1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn constant(lr: f64) -> Schedule {
        Schedule::step(lr, 1, 1.0)
    }

    /// `lr`, multiplied by `gamma` after `every` so many steps, as PyTorch's `StepLR`. Zero counts
    /// as one.
    ///
    /// ```
    /// # use faltung::*;
    /// let schedule = optim::Schedule::step(1., 2, 0.5);
    /// assert_eq!([0, 1, 2, 4].map(|step| schedule.at(step)), [1., 1., 0.5, 0.25]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn step(lr: f64, every: usize, gamma: f64) -> Schedule {
        Schedule { peak: lr, warm_up: 0, decay: Decay::Step { every: every.max(1), gamma } }
    }

    /// Half a cosine wave from `lr` down to `last` at the step `steps`, as PyTorch's
    /// `CosineAnnealingLR`. There it stays.
    ///
    /// ```
    /// # use faltung::*;
    /// let schedule = optim::Schedule::cosine(3., 10, 1.);
    /// assert_eq!([0, 5, 10, 99].map(|step| schedule.at(step)), [3., 2., 1., 1.]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn cosine(lr: f64, steps: usize, last: f64) -> Schedule {
        Schedule { peak: lr, warm_up: 0, decay: Decay::Cosine { steps, last } }
    }

    /// Puts so many steps first, over which the rate rises evenly to its peak.
    ///
    /// ```
    /// # use faltung::*;
    /// let schedule = optim::Schedule::step(1., 1, 0.5).warm_up(3);
    /// assert_eq!([0, 1, 2, 3, 4].map(|step| schedule.at(step)), [0.25, 0.5, 0.75, 1., 0.5]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn warm_up(self, steps: usize) -> Schedule {
        Schedule { warm_up: steps, ..self }
    }

    /// The rate of a step, which counts from 0.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(optim::Schedule::cosine(0.1, 100, 0.).at(0), 0.1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn at(&self, step: usize) -> f64 {
        let Some(step) = step.checked_sub(self.warm_up) else {
            return self.peak * (step as f64 + 1.0) / (self.warm_up as f64 + 1.0);
        };
        match self.decay {
            Decay::Step { every, gamma } => self.peak * gamma.powf((step / every) as f64),
            Decay::Cosine { steps, last } if step >= steps => last,
            Decay::Cosine { steps, last } => {
                last + (self.peak - last) * (1.0 + (PI * step as f64 / steps as f64).cos()) / 2.0
            }
        }
    }
}
