//! Lines up the recordings of one function at different batch sizes.

use faltung::internal::trace::{Node, Op, Operand};
use faltung::{DType, Result, Tensor};
use faltung_core::{PerDim, bail, ensure};

pub(crate) type PerRun<T> = [T; 3];

/// What the outputs of one run depend on. The order of its nodes follows from how they are
/// connected, and not from when they ran, which threads would make differ between runs.
pub(super) struct Run {
    nodes: Vec<Node>,
    outputs: Vec<Operand>,
}

/// A function that does the same at each of the batch sizes.
pub(crate) struct Traced {
    pub batches: PerRun<usize>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Source>,
}

pub(crate) struct Step {
    pub op: Op,
    pub inputs: Vec<Source>,
    pub shapes: PerRun<PerDim<usize>>,
    pub dtype: DType,
}

pub(crate) enum Source {
    /// The result of the step with this index.
    Step(usize),
    Constant(PerRun<Tensor>),
}

impl Run {
    pub fn new((nodes, mut outputs): (Vec<Node>, Vec<Operand>)) -> Run {
        let index =
            |own: &Operand| if let &Operand::Node(index) = own { Some(index) } else { None };
        let (mut places, mut order) = (vec![None; nodes.len()], Vec::new());
        // A depth-first search. Each node comes up again once its inputs are placed.
        let mut pending =
            Vec::from_iter(outputs.iter().rev().filter_map(index).map(|at| (at, false)));
        while let Some((at, is_ready)) = pending.pop() {
            if is_ready {
                places[at] = Some(order.len());
                order.push(at);
            } else if places[at].is_none() {
                pending.push((at, true));
                pending
                    .extend(nodes[at].inputs.iter().rev().filter_map(index).map(|at| (at, false)));
            }
        }
        let mut all = Vec::from_iter(nodes.into_iter().map(Some));
        let mut nodes = Vec::from_iter(order.into_iter().filter_map(|at| all[at].take()));
        for operand in nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut outputs) {
            if let Operand::Node(at) = operand {
                *at = places[*at].expect("the search has placed all that is used");
            }
        }
        Run { nodes, outputs }
    }
}

impl Traced {
    pub(super) fn new(runs: PerRun<Run>, batches: PerRun<usize>) -> Result<Traced> {
        let differs = |what: &str| {
            format!(
                "the function does not do the same at the batch sizes {batches:?}: {what}. If only \
                 one batch size is needed, name the input as fixed"
            )
        };
        let mut steps = Vec::new();
        for index in 0..runs.iter().map(|run| run.nodes.len()).max().unwrap_or(0) {
            let [Some(first), Some(second), Some(third)] =
                runs.each_ref().map(|run| run.nodes.get(index))
            else {
                bail!(Unsupported, "{}", differs("it calls different numbers of operations"));
            };
            let nodes = [first, second, third];
            let is_alike = |own: &&Node| {
                (&own.op, own.dtype, own.shape.len()) == (&first.op, first.dtype, first.shape.len())
            };
            let inputs = sources(nodes.map(|node| &*node.inputs));
            let Some(inputs) = inputs.filter(|_| nodes.iter().all(is_alike)) else {
                let calls = nodes.map(|node| format!("{} to {:?}", name(&node.op), &*node.shape));
                bail!(Unsupported, "{}", differs(&format!("one step is {}", calls.join(", or "))));
            };
            let shapes = nodes.map(|node| node.shape.clone());
            steps.push(Step { op: first.op.clone(), inputs, shapes, dtype: first.dtype });
        }
        let outputs = sources(runs.each_ref().map(|run| &*run.outputs));
        ensure!(outputs.is_some(), Unsupported, "{}", differs("it gives other outputs"));
        Ok(Traced { batches, steps, outputs: outputs.unwrap_or_default() })
    }

    pub fn shapes<'a>(&'a self, source: &'a Source) -> PerRun<&'a [usize]> {
        match source {
            Source::Step(index) => self.steps[*index].shapes.each_ref().map(|shape| &**shape),
            Source::Constant(values) => values.each_ref().map(Tensor::shape),
        }
    }

    pub fn dtype(&self, source: &Source) -> DType {
        match source {
            Source::Step(index) => self.steps[*index].dtype,
            Source::Constant(values) => values[0].dtype(),
        }
    }
}

impl Step {
    /// What errors call it.
    pub fn name(&self) -> String {
        name(&self.op)
    }
}

fn name(op: &Op) -> String {
    let text = match op {
        Op::Map(function, _) => format!("{function:?}"),
        _ => format!("{op:?}"),
    };
    text.chars().take_while(char::is_ascii_alphanumeric).collect()
}

/// The sources of these lists of operands, unless the runs disagree on them.
fn sources(lists: PerRun<&[Operand]>) -> Option<Vec<Source>> {
    let source = |index: usize| match lists.map(|list| list.get(index)) {
        [Some(Operand::Node(a)), Some(Operand::Node(b)), Some(Operand::Node(c))] => {
            (a == b && b == c).then_some(Source::Step(*a))
        }
        [Some(Operand::Constant(a)), Some(Operand::Constant(b)), Some(Operand::Constant(c))] => {
            let is_alike = |own: &Tensor| (own.dtype(), own.rank()) == (a.dtype(), a.rank());
            (is_alike(b) && is_alike(c)).then(|| Source::Constant([a, b, c].map(Tensor::clone)))
        }
        _ => None,
    };
    (0..lists.iter().map(|list| list.len()).max()?).map(source).collect()
}
