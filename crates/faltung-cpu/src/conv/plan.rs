//! The choice of algorithm, and the plan that it leads to.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;

use faltung_core::{Axis, DType, Pass, Result};
use smallvec::SmallVec;

use super::problem::Problem;
use super::rounding::Doubt;
use super::winograd::Scheme;
use super::{depthwise, direct, dot, fft, winograd};
use crate::gemm::Epilogue;
use crate::runtime::memory::PackedCache;
use crate::runtime::{Cpu, Work};
use crate::view::AXES;

/// A way to compute a pass.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    /// An indirect GEMM, with the result's channels as its columns.
    Direct,
    /// The same, in parts that leave out the taps in the padding.
    Cropped,
    /// A GEMM with taps and channels together as its columns, and then col2im. For a weight
    /// gradient, the direct algorithm with the two images exchanged.
    Col2im,
    /// A channel in each lane, for depthwise layers and small groups.
    Depthwise,
    /// Dot products along the taps and the inputs, for a forward pass with few output channels.
    Dot,
    /// Winograd's algorithm, with a scheme for each of the last two axes.
    Winograd([Scheme; 2]),
    /// The same, with each stage of a forward pass run on all tiles before the next.
    WinogradNonfused([Scheme; 2]),
    /// Overlap-save with FFTs of this size.
    Fft([usize; AXES]),
    /// A strided input gradient, with the best algorithm for each phase.
    Phases,
}

impl Algorithm {
    /// Whether it rounds differently from a sum of products.
    pub fn is_transform(self) -> bool {
        matches!(self, Self::Winograd(_) | Self::WinogradNonfused(_) | Self::Fft(_))
    }
}

/// A kernel with its blocking and its thread split, ready to run on one problem.
pub(super) trait Step {
    /// # Safety
    /// The problem's two operands and the epilogue are readable, and its result is writable.
    unsafe fn run(&self, context: Context) -> Result<Doubt>;
}

/// The epilogue and the cache that a plan is given when it runs. A weight gradient ignores both.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub epilogue: Epilogue,
    /// Where the packed copy of a constant weight is cached.
    pub cache: Option<&'a PackedCache>,
}

pub(super) enum Plan {
    Step(Algorithm, Box<dyn Step>),
    /// Plans for the crops or the phases of a problem, which run one after the other.
    Parts(Algorithm, Vec<Plan>),
}

impl Plan {
    /// # Safety
    /// As for [`Step::run`].
    pub unsafe fn run(&self, context: Context) -> Result<Doubt> {
        // SAFETY: the caller's promise; crops and phases are views of the same elements.
        let run_part = |doubt: Doubt, part: &Plan| Ok(doubt.max(unsafe { part.run(context)? }));
        match self {
            // SAFETY: the caller's promise.
            Plan::Step(_, step) => unsafe { step.run(context) },
            Plan::Parts(_, parts) => parts.iter().try_fold(Doubt::None, run_part),
        }
    }

    pub fn has_transform(&self) -> bool {
        match self {
            Plan::Step(algorithm, _) => algorithm.is_transform(),
            Plan::Parts(_, parts) => parts.iter().any(Plan::has_transform),
        }
    }
}

/// What a choice depends on, besides the problem.
#[derive(Clone, Copy)]
pub(super) struct Planner {
    pub cpu: Cpu,
    /// The dtype of the sums.
    pub dtype: DType,
    /// Whether algorithms that round differently from a sum of products are allowed.
    pub transforms: bool,
    /// Whether packed weights will be kept for later calls.
    pub is_cached: bool,
}

/// An algorithm with its work, and the estimated cycles until its last thread ends.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    algorithm: Algorithm,
    work: Work,
    pub cycles: f64,
}

/// All that a [`Choice`] depends on: the pass, axes, channels, processor, dtype and options.
type ChoiceKey = (Pass, [Axis; AXES], [usize; 3], (&'static str, [usize; 2]), DType, [bool; 3]);

/// A thread remembers this many choices, since making one takes as long as a small layer does.
const REMEMBERED: usize = 1024;

thread_local! {
    static CHOICES: RefCell<HashMap<ChoiceKey, Choice>> = RefCell::default();
}

impl Planner {
    /// The algorithm that is estimated to end first on this many threads.
    pub fn fastest(self, pass: Pass, problem: &Problem) -> Choice {
        let Planner { cpu, dtype, transforms, is_cached } = self;
        let channels = [problem.groups, problem.inputs, problem.outputs];
        let processor = (cpu.isa(), [cpu.threads, cpu.cache]);
        let options = [cpu.is_eager, transforms, is_cached];
        let key = (pass, problem.axes, channels, processor, dtype, options);
        if let Ok(Some(choice)) = CHOICES.try_with(|known| known.borrow().get(&key).copied()) {
            return choice;
        }
        let choice = self.choose(pass, problem);
        _ = CHOICES.try_with(|known| {
            let mut known = known.borrow_mut();
            if known.len() == REMEMBERED {
                known.clear();
            }
            known.insert(key, choice)
        });
        choice
    }

    fn choose(self, pass: Pass, problem: &Problem) -> Choice {
        let candidates = self.candidates(pass, problem);
        let unsplit = candidates.iter().map(|(_, work)| work.cycles).filter(|&cycles| cycles > 0.0);
        let cheapest = unsplit.fold(f64::INFINITY, f64::min);
        let (algorithm, work) = candidates[0];
        let mut best = Choice { algorithm, work, cycles: f64::INFINITY };
        for (algorithm, work) in candidates {
            let work = Work { cheapest, ..work };
            if work.lower_bound(self.cpu) < best.cycles
                && let cycles = work.split(self.cpu).cycles
                && cycles < best.cycles
            {
                best = Choice { algorithm, work, cycles };
            }
        }
        best
    }

    /// The plan by `algorithm`, which is a candidate or `Cropped`, or else by the fastest one.
    pub fn plan(self, pass: Pass, problem: &Problem, algorithm: Option<Algorithm>) -> Plan {
        let Some(algorithm) = algorithm else {
            let Choice { algorithm, work, .. } = self.fastest(pass, problem);
            return self.build(pass, problem, algorithm, work);
        };
        let own = self.candidates(pass, problem).into_iter().rfind(|own| own.0 == algorithm);
        self.build(pass, problem, algorithm, own.map_or(Work::serial(0.0), |(_, work)| work))
    }

    fn build(self, pass: Pass, problem: &Problem, algorithm: Algorithm, work: Work) -> Plan {
        use Algorithm::*;
        use Pass::*;

        let Planner { cpu, dtype, is_cached, .. } = self;
        let mirror = || problem.mirror().expect("it is a candidate only with strides of 1");
        let forwards = || -> SmallVec<[Problem; 1]> {
            if pass == InputGrad { problem.phases().collect() } else { [*problem].into() }
        };
        let step: Box<dyn Step> = match (pass, algorithm) {
            (_, Cropped) => {
                let pass = if pass == InputGrad { Forward } else { pass };
                let crops = forwards().into_iter().flat_map(|problem| problem.crops(pass));
                let plan = |crop| self.build(pass, &crop, Direct, self.direct(pass, &crop));
                return Plan::Parts(algorithm, crops.map(plan).collect());
            }
            (_, Phases) => {
                let mut phases = forwards();
                // The phase with the most taps comes first, and gives the plan its name.
                let richest = (0..phases.len()).max_by_key(|&index| phases[index].taps());
                phases.swap(0, richest.expect("there is a phase"));
                let plans = phases.iter().map(|phase| self.plan(Forward, phase, None));
                return Plan::Parts(algorithm, plans.collect());
            }
            (WeightGrad, Direct) => Box::new(direct::WeightGrad::new(cpu, dtype, work, *problem)),
            (WeightGrad, Col2im) => Box::new(direct::WeightGrad::new(cpu, dtype, work, mirror())),
            (WeightGrad, Depthwise) => {
                Box::new(depthwise::WeightGrad::new(cpu, dtype, work, *problem))
            }
            (WeightGrad, Winograd(schemes)) => {
                Box::new(winograd::WeightGrad::new(cpu, work, *problem, schemes))
            }
            (WeightGrad, Fft(size)) => Box::new(fft::WeightGrad::new(cpu, work, *problem, size)),
            (_, Direct) => Box::new(direct::forward(cpu, work, &forwards(), is_cached)),
            (Forward, Col2im) => Box::new(direct::Col2im::new(cpu, dtype, work, mirror())),
            (_, Col2im) => Box::new(direct::Col2im::new(cpu, dtype, work, *problem)),
            (_, Depthwise) => Box::new(depthwise::Forward::new(cpu, dtype, work, forwards())),
            (_, Dot) => Box::new(dot::Dot::new(cpu, work, *problem)),
            (_, Winograd(schemes)) => {
                Box::new(winograd::Fused::new(cpu, work, *problem, schemes, is_cached))
            }
            (_, WinogradNonfused(schemes)) => {
                Box::new(winograd::Nonfused::new(cpu, work, *problem, schemes, is_cached))
            }
            (_, Fft(size)) => Box::new(fft::Forward::new(cpu, work, *problem, size)),
        };
        Plan::Step(algorithm, step)
    }
}

/// The names that users see, which the manual lists.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = |sizes: &[usize]| {
            let sizes = sizes.iter().skip_while(|&&size| size == 1).map(usize::to_string);
            sizes.collect::<Vec<_>>().join("x")
        };
        match self {
            Plan::Parts(Algorithm::Phases, phases) => write!(f, "phases by {}", phases[0]),
            Plan::Parts(..) => f.write_str("cropped"),
            Plan::Step(Algorithm::Winograd(schemes) | Algorithm::WinogradNonfused(schemes), _) => {
                let outputs = by(&schemes.map(Scheme::outputs));
                write!(f, "winograd F({outputs}, {})", by(&schemes.map(|scheme| scheme.taps)))
            }
            Plan::Step(Algorithm::Fft(size), _) => write!(f, "fft {}", by(size)),
            Plan::Step(Algorithm::Col2im, _) => f.write_str("scatter"),
            Plan::Step(Algorithm::Depthwise, _) => f.write_str("lanes"),
            Plan::Step(Algorithm::Dot, _) => f.write_str("dot"),
            Plan::Step(..) => f.write_str("direct"),
        }
    }
}
