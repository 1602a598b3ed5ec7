//! Winograd's part of the [cost model](crate::conv::cost): a candidate for each pair of schemes.

use faltung_core::Pass;
use smallvec::SmallVec;

use super::{FEW_TILES, Scheme, TiledAxis, bundle};
use crate::conv::cost::{Offer, START};
use crate::conv::plan::{Algorithm, Planner};
use crate::conv::problem::Problem;
use crate::gemm::Costs;
use crate::runtime::{Cut, Work};

/// The most transformed input that one tile may have. More would leave a block too few tiles, or
/// split-K too many sums.
const MAX_POINT_TERMS: usize = 100_000;

/// A problem's sizes under one pair of schemes.
struct Estimate<'a> {
    planner: Planner,
    costs: Costs,
    problem: &'a Problem,
    bundles: usize,
    tiles: usize,
    points: usize,
    segments: usize,
    /// The cycles that the transforms of `x`, `y` and `w` take.
    x: f64,
    y: f64,
    w: f64,
    /// The vectors of all transformed weights.
    weights: f64,
}

pub(in crate::conv) fn candidates(planner: Planner, pass: Pass, problem: &Problem, offer: Offer) {
    let Problem { groups, inputs, outputs, axes: [batch, depth, height, width], .. } = *problem;
    let (costs, bundle) = (planner.costs(), bundle(planner.cpu, problem));
    let fewest = inputs.min(outputs);
    let fills_lanes = fewest >= costs.lanes / 2 && groups * fewest >= costs.lanes;
    if !fills_lanes || !planner.cpu.isa.is_tuned(planner.dtype) {
        return;
    }
    let [all_rows, all_columns]: [SmallVec<[_; 8]>; 2] = [height, width]
        .map(|axis| Scheme::ALL.iter().filter_map(|&own| TiledAxis::new(&axis, own)).collect());
    for (rows, columns) in all_rows.iter().flat_map(|a| all_columns.iter().map(move |b| (a, b))) {
        let schemes = [rows.scheme, columns.scheme];
        let [down, across] = schemes.map(|scheme| scheme.points);
        let (points, passes) = (down * across, usize::from(down > 1) + usize::from(across > 1));
        let tiles = batch.output * depth.output * rows.tiles * columns.tiles;
        let segments = batch.kernel * depth.kernel * rows.segments * columns.segments;
        let rounds_badly = passes == 2 && down.max(across) > Scheme::MOST_IN_A_PLANE;
        let is_too_deep = (segments * points).saturating_mul(inputs) > MAX_POINT_TERMS;
        if passes == 0 || rounds_badly || is_too_deep {
            continue;
        }
        // A transform takes a few cycles for each point of each vector, plus a fixed overhead for
        // each piece of channels.
        let transform = |channels: usize, piece: usize, per_point: f64| {
            let moving = points as f64 * per_point * costs.vectors(channels);
            (passes * groups) as f64 * (60.0 * channels.div_ceil(piece) as f64 + moving)
        };
        let (images, terms) = (tiles as f64 / bundle as f64, (segments * inputs) as f64);
        let estimate = Estimate {
            x: images * segments as f64 * transform(bundle * inputs, 64, 5.0),
            y: images * transform(bundle * outputs, bundle * costs.nr, 4.0),
            w: terms * transform(outputs, costs.nr, 4.5),
            weights: (groups * points) as f64 * terms * costs.vectors(outputs),
            bundles: groups.div_ceil(bundle),
            planner,
            costs,
            problem,
            tiles,
            points,
            segments,
        };
        if pass == Pass::WeightGrad {
            offer(Algorithm::Winograd(schemes), estimate.weight_grad());
            continue;
        }
        offer(Algorithm::Winograd(schemes), estimate.fused());
        // The transformed images must fit the caches of all threads.
        let bytes = 4.0 * tiles as f64 * points as f64 * (terms + outputs as f64);
        let (threads, cache) = (planner.cpu.threads, planner.cpu.cache);
        if groups == 1 && threads > 1 && bytes <= (threads * cache) as f64 {
            offer(Algorithm::WinogradNonfused(schemes), estimate.nonfused());
        }
    }
}

impl Estimate<'_> {
    fn work(&self, product: f64, transforms: f64, cuts: [Cut; 3]) -> Work {
        let of_group = 1.15 * self.points as f64 * product + 2000.0;
        Work::new(START, self.problem.groups as f64 * of_group + transforms + 3.0 * START, cuts)
    }

    fn forward(&self, more: f64, cuts: [Cut; 3]) -> Work {
        let terms = (self.segments * self.problem.inputs) as f64;
        let product = self.costs.product(self.tiles.max(6) as f64, terms, self.problem.outputs);
        let w = if self.planner.is_cached { self.costs.cached() * self.weights } else { self.w };
        self.work(product, self.x + self.y + w + more, cuts)
    }

    fn panels(&self) -> usize {
        self.bundles * self.problem.outputs.div_ceil(self.costs.nr)
    }

    /// What it adds to store the transformed weights of one call, and to read them back.
    fn storing(&self) -> f64 {
        let bytes = 4.0 * self.weights * self.costs.lanes as f64;
        let fits = bytes <= 8.0 * self.planner.cpu.cache as f64;
        let each = if fits { Costs::MOVE } else { self.costs.cached() };
        if self.planner.is_cached { 0.0 } else { each * self.weights }
    }

    /// The cuts are blocks of tiles, and slices of panels.
    fn fused(&self) -> Work {
        let (least, each) = (self.tiles.div_ceil(FEW_TILES), self.costs.reread() * self.weights);
        let step = (1, if least == 1 { self.storing() } else { 0.0 });
        let blocks = Cut { least, most: self.tiles.div_ceil(4), step, each };
        let slices = Cut::new(self.panels(), self.x / self.bundles as f64);
        let more = if least == 1 { 0.0 } else { self.storing() + (least - 1) as f64 * each / 4.0 };
        self.forward(more, [blocks, slices, Cut::NONE])
    }

    /// The cuts are rows, panels, and points or chunks.
    fn nonfused(&self) -> Work {
        let Problem { inputs, outputs, .. } = *self.problem;
        let (rows, reread) = ((self.tiles * self.points) as f64, self.costs.reread());
        // Both transformed images leave the cache, and in many streams at once.
        let spill = 1.5 * self.costs.handed_over();
        let x = rows * self.segments as f64 * self.costs.vectors(inputs);
        let y = rows * self.costs.vectors(outputs) * spill;
        let uncut = self.forward(0.0, [Cut::NONE; 3]).cycles;
        let panels = self.costs.slices(1, outputs, x * reread, uncut);
        let panels = Cut { least: self.panels(), ..panels };
        let more = x * (spill + reread * (self.panels() - 1) as f64) + y;
        let work = if self.planner.is_cached || self.tiles > FEW_TILES {
            let blocks = Cut::new(self.tiles.div_ceil(12), reread * self.weights);
            let blocks = Cut { least: self.tiles.div_ceil(192), ..blocks };
            self.forward(more + self.storing(), [blocks, panels, Cut::new(self.points, 0.0)])
        } else {
            let chunks = Cut::new((self.segments * inputs / 64).clamp(1, inputs.div_ceil(16)), y);
            self.forward(more, [Cut::NONE, panels, chunks])
        };
        Work { setup: 3.0 * START, ..work }
    }

    /// Each tile of 64 by 64 weights transforms its own part of both images.
    fn weight_grad(&self) -> Work {
        let Problem { groups, inputs, outputs, .. } = *self.problem;
        let [across, down] = [outputs, inputs].map(|channels| (channels as f64 / 64.0).max(1.0));
        let per_part = self.costs.handed_over() * self.weights + self.w;
        let parts = Cut::new(self.tiles.div_ceil(8), per_part);
        let slices = Cut::new(self.panels(), self.x / self.bundles as f64);
        let most_chunks = if self.bundles < groups { 1 } else { inputs.div_ceil(16) };
        let chunks = Cut::new(most_chunks, 1.5 * self.y);
        let (tiles, terms) = (self.tiles as f64, (self.segments * inputs) as f64);
        let product = self.costs.product(terms, tiles.min(48.0), outputs) * (tiles / 48.0).max(1.0);
        let transforms = across * self.x + down * self.y + self.w;
        let work = self.work(product, transforms, [parts, slices, chunks]);
        work.blocked([1, self.bundles * across as usize, down as usize])
    }
}
