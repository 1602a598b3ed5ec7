//! Picks the algorithm for a pass: the one with the fewest cycles, estimated from the geometry.

use faltung_core::{ConvCall, Pass};

use super::lanes::Packing;
use super::problem::Problem;
use crate::Cpu;
use crate::number::with_float;

/// The cycles that make a thread worth waking.
const GRAIN: usize = 1 << 13;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Algorithm {
    /// A matrix product with the result's channels in the lanes.
    Direct,
    /// A matrix product with taps and channels together in the lanes, or down the rows.
    Scatter,
    /// A group in each lane, or several lanes.
    Lanes,
}

pub(super) fn choose(cpu: Cpu, call: &ConvCall, problem: &Problem) -> (Cpu, Algorithm) {
    let lanes = with_float!(call.operands[0].dtype, |T| cpu.isa.lanes::<T>());
    let cheapest = candidates(lanes, call.pass, problem).min_by(|a, b| a.1.total_cmp(&b.1));
    let (algorithm, cycles) = cheapest.expect("the direct algorithm takes every problem");
    (cpu.for_work((cycles * problem.positions() as f64) as usize, GRAIN), algorithm)
}

/// The algorithms that can run this pass, each with its cycles for one position.
pub(super) fn candidates(
    lanes: usize,
    pass: Pass,
    problem: &Problem,
) -> impl Iterator<Item = (Algorithm, f64)> {
    let (groups, taps) = (problem.groups as f64, problem.taps());
    let (summed, kept) = match pass {
        Pass::InputGrad => (problem.outputs, problem.inputs),
        _ => (problem.inputs, problem.outputs),
    };
    let product = |depth: usize, columns: usize| {
        groups * (depth as f64 / 2.0 + 2.0) * columns.div_ceil(lanes) as f64
    };
    let scatter = match pass {
        Pass::WeightGrad => problem.mirror().map(|_| 1.1 * product(taps * kept, summed)),
        _ if pass == Pass::Forward && problem.mirror().is_none() => None,
        _ => Some(1.1 * product(summed, taps * kept) + groups * (taps * kept.div_ceil(4)) as f64),
    };
    let in_lanes = Packing::new(lanes, problem)
        .map(|packing| (packing.vectors * summed) as f64 * (0.6 * taps as f64 + 2.0));
    [
        (Algorithm::Direct, Some(product(taps * summed, kept))),
        (Algorithm::Scatter, scatter),
        (Algorithm::Lanes, in_lanes),
    ]
    .into_iter()
    .filter_map(|(algorithm, cycles)| Some((algorithm, cycles?)))
}
