//! Picks the algorithm for a pass: the one with the fewest cycles, estimated from the geometry.
//!
//! The estimates assume two vector multiply-adds in each cycle. Their other constants are the
//! cycles that one vector takes through each step, fitted to timings of every algorithm on many
//! layers.

use std::array;
use std::fmt;

use faltung_core::Pass;

use super::blocks::volume;
use super::lanes::Packing;
use super::problem::{AXES, Problem};
use super::winograd::{self, Scheme, Tiled};
use crate::{Cpu, fft};

/// The cycles that make a thread worth waking.
const GRAIN: usize = 1 << 13;
/// The cycles that it takes to start on a problem.
const START: f64 = 3000.0;
/// The most transformed input that one Winograd tile may have.
const MAX_POINT_TERMS: f64 = 100_000.0;
/// More phases than this are not planned one by one.
const MAX_PHASES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Algorithm {
    /// A matrix product with the result's channels in the lanes.
    Direct,
    /// The same, in parts that leave out the taps in the padding.
    Cropped,
    /// A matrix product with taps and channels together in the lanes, or down the rows.
    Scatter,
    /// A group in each lane, or several lanes.
    Lanes,
    Winograd([Scheme; 2]),
    /// Overlap-save with transforms of this size.
    Fourier([usize; AXES]),
    /// A strided input gradient, with the best algorithm for each phase.
    Phases,
}

impl Algorithm {
    /// Whether it may round differently from a sum of products.
    pub fn may_transform(self) -> bool {
        matches!(self, Algorithm::Winograd(_) | Algorithm::Fourier(_) | Algorithm::Phases)
    }

    /// Whether its forward pass applies all of an epilogue, and not just the bias.
    pub fn has_epilogue(self) -> bool {
        matches!(
            self,
            Algorithm::Direct | Algorithm::Cropped | Algorithm::Lanes | Algorithm::Winograd(_)
        )
    }
}

/// What a choice depends on, besides the problem.
#[derive(Clone, Copy)]
pub(super) struct Planner {
    pub cpu: Cpu,
    /// The lanes of the type that is computed in.
    pub lanes: usize,
    /// Whether algorithms that round differently from a sum of products are allowed.
    pub transforms: bool,
}

impl Planner {
    /// The cheapest algorithm, and as many threads as are worth using for it.
    pub fn choose(self, pass: Pass, problem: &Problem) -> (Cpu, Algorithm) {
        let (algorithm, cycles) = self.cheapest(pass, problem);
        (self.cpu.for_work(cycles as usize, GRAIN), algorithm)
    }

    fn cheapest(self, pass: Pass, problem: &Problem) -> (Algorithm, f64) {
        let mut best = (Algorithm::Direct, f64::INFINITY);
        self.each_candidate(pass, problem, &mut |algorithm, cycles| {
            if cycles < best.1 {
                best = (algorithm, cycles);
            }
        });
        best
    }

    /// Calls `offer` with each algorithm that can run the pass, and its cycles.
    pub fn each_candidate(
        self,
        pass: Pass,
        problem: &Problem,
        offer: &mut dyn FnMut(Algorithm, f64),
    ) {
        let starts = if pass == Pass::InputGrad { problem.phase_count() } else { 1 } as f64 * START;
        offer(Algorithm::Direct, starts + self.direct(pass, problem));
        if problem.taps() == 0 {
            // A phase that no tap meets is only the bias.
            return;
        }
        if let Some(packing) = Packing::new(self.lanes, problem) {
            offer(Algorithm::Lanes, starts + self.in_lanes(pass, problem, packing));
        }
        if pass == Pass::InputGrad {
            offer(Algorithm::Scatter, START + self.scatter(problem));
            if self.transforms && problem.phase_count() <= MAX_PHASES {
                offer(
                    Algorithm::Phases,
                    problem
                        .phases()
                        .map(|phase| START + self.cheapest(Pass::Forward, &phase).1)
                        .sum(),
                );
            }
            return;
        }
        if let Some(mirror) = problem.mirror() {
            let cycles = if pass == Pass::Forward {
                self.scatter(&mirror)
            } else {
                1.05 * self.direct(pass, &mirror)
            };
            offer(Algorithm::Scatter, START + cycles);
        }
        if problem.is_mostly_padded() {
            offer(
                Algorithm::Cropped,
                problem.crops(pass).map(|crop| 3.0 * START + self.direct(pass, &crop)).sum(),
            );
        }
        if self.transforms && problem.taps() > 1 {
            self.winograd(pass, problem, offer);
            self.fourier(pass, problem, offer);
        }
    }

    fn vectors(self, channels: usize) -> f64 {
        channels.div_ceil(self.lanes) as f64
    }

    /// Fetching a vector of weights that were packed long ago.
    fn streaming(self) -> f64 {
        self.lanes as f64 * 0.8
    }

    /// A product on the register tile. One that is a single vector wide waits for its loads.
    fn product(self, rows: f64, depth: f64, columns: usize) -> f64 {
        let per_term = if columns <= self.lanes { 0.65 } else { 0.53 };
        rows * self.vectors(columns) * (per_term * depth + 2.5)
    }

    fn direct(self, pass: Pass, problem: &Problem) -> f64 {
        let Problem { groups, inputs, outputs, .. } = *problem;
        let (positions, taps, pixels) =
            (problem.positions() as f64, problem.taps() as f64, problem.pixels() as f64);
        let multiplying = match pass {
            Pass::Forward => self.product(positions, taps * inputs as f64, outputs),
            Pass::InputGrad => {
                self.product(pixels, taps * outputs as f64 * positions / pixels, inputs)
            }
            Pass::WeightGrad => 1.05 * self.product(taps * inputs as f64, positions, outputs),
        };
        let moving = 3.0
            * (pixels.min(positions * taps) * self.vectors(inputs)
                + positions * self.vectors(outputs));
        let packing = if problem.w.home.is_some() { self.streaming() } else { 8.0 };
        groups as f64
            * (multiplying
                + moving
                + packing * taps * inputs as f64 * self.vectors(outputs)
                + 500.0)
    }

    /// The input gradient by scattering patches.
    fn scatter(self, problem: &Problem) -> f64 {
        let Problem { groups, inputs, outputs, axes: [.., along], .. } = *problem;
        let (positions, taps) = (problem.positions() as f64, problem.taps());
        let run = inputs
            * if along.dilation == 1 && groups == 1 { along.stride.min(along.kernel) } else { 1 };
        let pieces = run / self.lanes + run % self.lanes / 4 + (run % 4).count_ones() as usize;
        let adding = 2.0 * positions * (taps * inputs) as f64 * pieces as f64 / run as f64;
        let moving = 3.0
            * (problem.pixels() as f64 * inputs as f64 / self.lanes as f64
                + positions * self.vectors(outputs));
        let packing = outputs as f64 * (200.0 + (taps * inputs) as f64);
        groups as f64
            * (1.1 * self.product(positions, outputs as f64, taps * inputs)
                + adding
                + moving
                + packing
                + 500.0)
    }

    fn in_lanes(self, pass: Pass, problem: &Problem, packing: Packing) -> f64 {
        let (positions, pixels, taps) =
            (problem.positions() as f64, problem.pixels() as f64, problem.taps() as f64);
        let (summed, read, written) = match pass {
            Pass::InputGrad => (problem.outputs, positions * problem.phase_count() as f64, pixels),
            _ => (problem.inputs, pixels.min(positions * taps), positions),
        };
        packing.vectors as f64
            * (summed as f64 * taps * (0.7 * positions + 8.0) + 3.0 * (read + written))
    }

    fn winograd(self, pass: Pass, problem: &Problem, offer: &mut dyn FnMut(Algorithm, f64)) {
        let Problem { groups, inputs, outputs, axes: [batch, depth, height, width], .. } = *problem;
        if inputs.min(outputs) < self.lanes / 2 || groups * inputs.min(outputs) < self.lanes {
            return;
        }
        let bundle = winograd::bundle(self.cpu, problem);
        let tilings = |axis| Scheme::all().filter_map(move |scheme| Tiled::new(&axis, scheme));
        let across: smallvec::SmallVec<[Tiled; 8]> = tilings(width).collect();
        for (rows, columns) in
            tilings(height).flat_map(|rows| across.iter().map(move |columns| (rows, columns)))
        {
            let schemes = [rows.scheme, columns.scheme];
            let [fewer, more] = [usize::min, usize::max]
                .map(|pick| pick(rows.scheme.points, columns.scheme.points));
            if more == 1 || (fewer > 1 && more > Scheme::MOST_IN_A_PLANE) {
                continue;
            }
            let tiles = (batch.output * depth.output * rows.tiles * columns.tiles) as f64;
            let segments = (batch.kernel * depth.kernel * rows.segments * columns.segments) as f64;
            let (points, passes) = ((fewer * more) as f64, if fewer > 1 { 2.0 } else { 1.0 });
            // A transform takes a few cycles for each point of each vector, and some to get going
            // on each piece of channels.
            let transform = |channels: usize, piece: usize, per_point: f64| {
                passes
                    * (60.0 * channels.div_ceil(piece) as f64
                        + points * per_point * self.vectors(channels))
            };
            let (terms, panel) =
                (segments * inputs as f64, self.cpu.isa.registers() / 8 * self.lanes);
            // So many terms would leave a block too few tiles, or a unit too many sums.
            if terms * points > MAX_POINT_TERMS {
                continue;
            }
            let (multiplying, repeats) = match pass {
                Pass::WeightGrad => {
                    let repeats =
                        [outputs, inputs].map(|channels| (channels as f64 / 64.0).max(1.0));
                    (
                        self.product(terms, tiles.min(48.0), outputs) * (tiles / 48.0).max(1.0),
                        repeats,
                    )
                }
                _ => (self.product(tiles.max(6.0), terms, outputs), [1.0; 2]),
            };
            let reading = repeats[0] * segments * transform(bundle * inputs, 64, 3.5);
            let writing = repeats[1] * transform(bundle * outputs, bundle * panel, 2.5);
            let weights = terms
                * match problem.w.home {
                    Some(_) => points * self.streaming() * self.vectors(outputs),
                    None => transform(outputs, panel, 4.5),
                };
            let of_group = 1.15 * points * multiplying
                + tiles / bundle as f64 * (reading + writing)
                + weights
                + 2000.0;
            offer(Algorithm::Winograd(schemes), 4.0 * START + groups as f64 * of_group);
        }
    }

    fn fourier(self, pass: Pass, problem: &Problem, offer: &mut dyn FnMut(Algorithm, f64)) {
        let Some(packing) = Packing::new(self.lanes, problem) else { return };
        if problem.taps() < 32
            || problem.axes.iter().any(|axis| axis.stride > 1 || axis.span() > fft::MAX_LEN)
        {
            return;
        }
        // Each axis tries up to four sizes, from the least that holds the kernel.
        for choice in 0..4usize.pow(AXES as u32 - 1) {
            let doublings: [usize; AXES] =
                array::from_fn(|axis| choice >> (2 * (AXES - 1 - axis)) & 3);
            let size: [usize; AXES] = array::from_fn(|axis| {
                problem.axes[axis].span().next_power_of_two() << doublings[axis]
            });
            let (len, inputs) = (volume(size), problem.inputs as f64);
            if len.saturating_mul(problem.inputs) > fft::MAX_LEN
                || (0..AXES).any(|axis| problem.axes[axis].kernel == 1 && size[axis] > 1)
            {
                continue;
            }
            let counts = array::from_fn(|axis| {
                problem.axes[axis].output.div_ceil(size[axis] - problem.axes[axis].span() + 1)
            });
            let (blocks, bytes) =
                (volume(counts) as f64, len * self.lanes * 4 * (1 + problem.inputs));
            let transform = (len / 2) as f64
                * (2.2 * f64::from(len.ilog2()) + if bytes > self.cpu.cache { 20.0 } else { 12.0 })
                + 1000.0;
            // Threads that share a vector each transform its weights.
            let repeats = if pass == Pass::Forward {
                (self.cpu.threads as f64 / packing.vectors as f64).clamp(1.0, blocks)
            } else {
                1.0
            };
            offer(
                Algorithm::Fourier(size),
                START
                    + packing.vectors as f64
                        * transform
                        * (blocks * (inputs + 1.0) + repeats * inputs),
            );
        }
    }

    /// What users are told of the choice.
    pub fn describe(self, pass: Pass, problem: &Problem) -> String {
        match self.cheapest(pass, problem).0 {
            Algorithm::Phases => {
                let richest = problem.phases().max_by_key(Problem::taps).expect("there is a phase");
                format!("phases by {}", self.describe(Pass::Forward, &richest))
            }
            algorithm => algorithm.to_string(),
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let by = |sizes: &[usize]| {
            sizes
                .iter()
                .skip_while(|&&size| size == 1)
                .map(usize::to_string)
                .collect::<Vec<_>>()
                .join("x")
        };
        match self {
            Algorithm::Winograd(schemes) => write!(
                f,
                "winograd F({}, {})",
                by(&schemes.map(Scheme::outputs)),
                by(&schemes.map(|scheme| scheme.taps))
            ),
            Algorithm::Fourier(size) => write!(f, "fft {}", by(size)),
            other => write!(f, "{}", format!("{other:?}").to_lowercase()),
        }
    }
}
