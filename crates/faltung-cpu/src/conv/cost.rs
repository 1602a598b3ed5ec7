//! The cost model: which algorithms can run a pass, and the [`Work`] of each.
//!
//! The constants are the cycles that one vector takes through a step. `docs/kernels.md` says how
//! they are fitted. A forward pass is cut into blocks of positions and slices of output channels.
//! A weight gradient is cut into parts of the positions (split-K), slices of output channels, and
//! chunks of input channels.

use std::array;

use faltung_core::{Axis, DType, Pass};

use super::depthwise::LaneLayout;
use super::plan::{Algorithm, Planner};
use super::problem::Problem;
use super::{dot, fft, winograd};
use crate::gemm::{Costs, GemmSize};
use crate::runtime::{Cut, Work};
use crate::view::AXES;
use crate::view::blocks::volume;

/// The cycles that it takes to start on a problem.
pub(super) const START: f64 = 3000.0;
/// More phases than this are not planned one by one.
const MAX_PHASES: usize = 16;

pub(super) type Offer<'a> = &'a mut dyn FnMut(Algorithm, Work);

impl Planner {
    /// Each algorithm that can run the pass, with its work. The first is the direct one.
    pub fn candidates(self, pass: Pass, problem: &Problem) -> Vec<(Algorithm, Work)> {
        let mut all = Vec::new();
        let offer: Offer = &mut |algorithm, work| all.push((algorithm, work));
        offer(Algorithm::Direct, self.direct(pass, problem));
        if problem.taps() == 0 {
            // A phase that no tap meets is only the epilogue.
            return all;
        }
        // In one group, a GEMM broadcasts each input where the lanes would have to permute it.
        let is_dense = pass == Pass::Forward
            && problem.groups == 1
            && problem.inputs > 1
            && problem.outputs > 1;
        if let Some(layout) = LaneLayout::new(self.costs().lanes, problem).filter(|_| !is_dense) {
            offer(Algorithm::Depthwise, self.depthwise(pass, problem, layout));
        }
        if pass == Pass::InputGrad {
            offer(Algorithm::Col2im, self.col2im(problem));
            if self.transforms && problem.phase_count() <= MAX_PHASES {
                let cycles = |phase| START + self.fastest(Pass::Forward, &phase).cycles;
                offer(Algorithm::Phases, Work::serial(problem.phases().map(cycles).sum()));
            }
            return all;
        }
        match problem.mirror().filter(|_| problem.taps() > 1 || pass == Pass::WeightGrad) {
            Some(mirror) if pass == Pass::Forward => offer(Algorithm::Col2im, self.col2im(&mirror)),
            Some(mirror) => {
                let work = self.direct(pass, &mirror);
                offer(Algorithm::Col2im, Work { cycles: 1.05 * work.cycles, ..work });
            }
            None => {}
        }
        if let Some(work) = self.dot(problem).filter(|_| pass == Pass::Forward) {
            offer(Algorithm::Dot, work);
        }
        if problem.is_mostly_padded() {
            let cycles = |crop| START + self.direct(pass, &crop).split(self.cpu).cycles;
            offer(Algorithm::Cropped, Work::serial(problem.crops(pass).map(cycles).sum()));
        }
        if self.transforms && problem.taps() > 1 {
            winograd::cost::candidates(self, pass, problem, offer);
            self.fft(pass, problem, offer);
        }
        all
    }

    pub fn costs(self) -> Costs {
        Costs::new(self.cpu.isa, self.dtype)
    }

    pub fn direct(self, pass: Pass, problem: &Problem) -> Work {
        let Problem { groups, inputs, outputs, .. } = *problem;
        let (rows, columns, pixels, channels) = match pass {
            Pass::Forward => (problem.positions(), outputs, pixels_read(problem), inputs),
            Pass::InputGrad => (problem.pixels(), inputs, problem.positions() as f64, outputs),
            Pass::WeightGrad => return self.direct_weight_grad(problem),
        };
        let depth = problem.taps() * channels;
        let terms =
            if pass == Pass::Forward { depth as f64 } else { depth as f64 * pixels / rows as f64 };
        let size = GemmSize { matrices: groups, rows, columns, pixels, channels, terms, depth };
        let (mut work, phases) = (self.costs().gemm(&size, self.is_cached), phases(pass, problem));
        work.cuts[1].most *= phases;
        work.cuts[1].step.0 *= phases;
        Work { setup: START, cycles: work.cycles + START * (phases as f64 - 1.0), ..work }
    }

    fn direct_weight_grad(self, problem: &Problem) -> Work {
        let (Problem { groups, inputs, outputs, .. }, costs) = (*problem, self.costs());
        let (positions, rows) = (problem.positions() as f64, (problem.taps() * inputs) as f64);
        // The vectors of one group in each operand.
        let x = pixels_read(problem) * costs.vectors(inputs);
        let (y, w) = (positions * costs.vectors(outputs), rows * costs.vectors(outputs));
        let product = 1.05 * costs.product(rows, positions, outputs);
        let of_group = product + Costs::MOVE * (x + y) + Costs::PACK * w + 500.0;
        let partial_sums = groups as f64 * w * costs.handed_over();
        let parts = Cut::new(problem.positions().div_ceil(16), partial_sums);
        let slices = Cut::new(groups * outputs.div_ceil(costs.nr), Costs::MOVE * x);
        let chunks = Cut::new(inputs.div_ceil(16), groups as f64 * Costs::MOVE * y);
        Work::new(START, groups as f64 * of_group, [parts, Cut { least: groups, ..slices }, chunks])
    }

    /// The input gradient by a GEMM and col2im.
    fn col2im(self, problem: &Problem) -> Work {
        let Problem { groups, inputs, outputs, axes: [.., along], .. } = *problem;
        let costs = self.costs();
        let (positions, columns) = (problem.positions() as f64, problem.taps() * inputs);
        let is_adjacent = along.dilation == 1 && groups == 1;
        let run = if is_adjacent { inputs * along.stride.min(along.kernel) } else { inputs };
        let pieces = run / costs.lanes + run % costs.lanes / 4 + (run % 4).count_ones() as usize;
        let adding = 2.0 * positions * columns as f64 * pieces as f64 / run as f64;
        let x = problem.pixels() as f64 * inputs as f64 / costs.lanes as f64;
        let moving = Costs::MOVE * (x + positions * costs.vectors(outputs));
        let packing = outputs as f64 * (200.0 + columns as f64);
        let product = 1.1 * costs.product(positions, outputs as f64, columns);
        let cycles = groups as f64 * (product + adding + moving + packing + 500.0);
        // A block reads all weights, and recomputes the positions that it shares with the next.
        let weights = (groups * outputs) as f64 * costs.vectors(columns);
        let rows = problem.positions().div_ceil(along.output).min(16);
        let shared = (along.span() - 1) / along.stride * rows;
        let each = weights * costs.reread() + cycles * shared as f64 / positions;
        let blocks = Cut::new(problem.positions().div_ceil(12), each);
        Work::new(START, cycles, [blocks, Cut::NONE, Cut::NONE])
    }

    fn dot(self, problem: &Problem) -> Option<Work> {
        let (Problem { groups, inputs, outputs, axes: [.., along], .. }, costs) =
            (*problem, self.costs());
        let run = if along.dilation == 1 { along.kernel * inputs } else { inputs };
        let runs = (problem.taps() * inputs / run) as f64;
        let terms = runs * costs.vectors(run);
        let is_fit = groups == 1 && outputs <= costs.lanes / 2 && self.dtype == DType::F32;
        let each = 0.8 * terms + 0.5 * runs + 8.0;
        let moving = 2.0 * Costs::MOVE * pixels_read(problem) * inputs as f64 / costs.lanes as f64;
        let cycles = (problem.positions() * outputs) as f64 * each + moving + 500.0;
        let blocks = Cut::new(problem.positions().div_ceil(16), terms * costs.reread());
        (is_fit && terms <= dot::MAX_TERMS as f64)
            .then(|| Work::new(START, cycles, [blocks, Cut::NONE, Cut::NONE]))
    }

    fn depthwise(self, pass: Pass, problem: &Problem, layout: LaneLayout) -> Work {
        let (positions, pixels) = (problem.positions() as f64, problem.pixels() as f64);
        let (taps, phases) = (problem.taps() as f64, phases(pass, problem) as f64);
        let (summed, read, written) = match pass {
            Pass::InputGrad => (problem.outputs, positions * phases, pixels),
            _ => (problem.inputs, pixels.min(positions * taps), positions),
        };
        let weights = (layout.vectors * summed) as f64 * taps;
        // With several inputs in a group, each load is permuted too.
        let per_term = if summed > 1 { 0.95 } else { 0.7 };
        // The last few positions of a row go one by one, and each takes as long as a strip of four.
        let width = problem.axes[AXES - 1].output;
        let slowdown =
            if width.is_multiple_of(7) { 0.0 } else { (3 * (width % 4)) as f64 / width as f64 };
        let cycles = weights * (per_term * positions * (1.0 + slowdown) + Costs::PACK)
            + layout.vectors as f64 * Costs::MOVE * (read + written);
        let blocks = Cut::new(problem.positions().div_ceil(16), weights * self.per_block(pass));
        // Each slice walks over all strips. It has whole cache lines, which no other thread writes.
        let slices = Cut::new(layout.vectors.div_ceil(16 / layout.lanes.min(16)), 10.0 * written);
        Work::new(START, cycles + START * (phases - 1.0), [blocks, slices, Cut::NONE])
    }

    /// What each further block of positions costs for one vector of weights, or of their sums.
    fn per_block(self, pass: Pass) -> f64 {
        if pass == Pass::WeightGrad { self.costs().handed_over() } else { self.costs().reread() }
    }

    fn fft(self, pass: Pass, problem: &Problem, offer: Offer) {
        let Problem { inputs, axes, .. } = *problem;
        let is_unfit = |axis: &Axis| axis.stride > 1 || axis.span() > fft::MAX_LEN;
        if problem.taps() < 32 || axes.iter().any(is_unfit) {
            return;
        }
        // Each axis tries up to four sizes, from the least that holds the kernel.
        for choice in 0..4usize.pow(AXES as u32 - 1) {
            let doublings = |axis: usize| choice >> (2 * (AXES - 1 - axis)) & 3;
            let size =
                array::from_fn(|axis| axes[axis].span().next_power_of_two() << doublings(axis));
            let len = volume(size);
            let is_idle = |axis: usize| axes[axis].kernel == 1 && size[axis] > 1;
            if len.saturating_mul(inputs) > fft::MAX_LEN || (0..AXES).any(is_idle) {
                continue;
            }
            let blocks = volume(fft::block_counts(problem, size));
            let Some((_, layout)) = fft::lanes(self.cpu, problem, blocks) else { return };
            let LaneLayout { lanes, vectors, .. } = layout;
            let moving = if len * lanes * 4 * (1 + inputs) > self.cpu.cache { 20.0 } else { 12.0 };
            let transform = (len / 2) as f64 * (2.2 * f64::from(len.ilog2()) + moving) + 1000.0;
            let transforms = vectors as f64 * (blocks as f64 * (inputs + 1) as f64 + inputs as f64);
            let for_signal = self.per_block(pass) * len as f64;
            let blocks = Cut::new(blocks, (vectors * inputs) as f64 * for_signal);
            let cuts = [blocks, Cut { least: vectors, ..Cut::NONE }, Cut::NONE];
            offer(Algorithm::Fft(size), Work::new(START, transforms * transform, cuts));
        }
    }
}

/// The forward problems that a pass consists of.
fn phases(pass: Pass, problem: &Problem) -> usize {
    if pass == Pass::InputGrad { problem.phase_count() } else { 1 }
}

/// The pixels of `x` that some tap reads, at most.
fn pixels_read(problem: &Problem) -> f64 {
    problem.pixels().min(problem.positions().saturating_mul(problem.taps())) as f64
}
