//! Rewrites that keep a graph's meaning and make it faster.

mod activations;
mod affine;
mod epilogue;
mod fold;
mod layer_norm;
mod linear;
mod matcher;
mod one_hot;
mod padding;
mod prologue;
mod prune;

use faltung::Result;
use matcher::{Rule, rewrite};

use crate::graph::Graph;

/// Each rule finds what those before it have left. Those that fold a norm rely on it having no
/// epilogue yet.
const RULES: [Rule; 10] = [
    activations::recognise,
    layer_norm::recognise,
    layer_norm::absorb,
    linear::from_matmul,
    padding::into_conv,
    affine::into_weights,
    one_hot::into_lookup,
    epilogue::of_product,
    prologue::into_conv,
    epilogue::of_norm,
];

/// The constants that folding makes may take `budget` bytes.
pub(crate) fn optimize(graph: &mut Graph, budget: usize) -> Result<()> {
    prune::prune(graph);
    fold::fold(graph, budget)?;
    for rule in RULES {
        prune::prune(graph);
        rewrite(graph, rule)?;
    }
    prune::prune(graph);
    Ok(())
}
