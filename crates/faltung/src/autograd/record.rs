use std::sync::Arc;

use faltung_core::Result;
use smallvec::smallvec;

use super::node::{BackwardContext, BackwardFn, Edge, Few, Node, Rule, Saved, Value};
use crate::{Tensor, is_grad_enabled};

/// Adds an operation to the graph, with a gradient rule for each input:
///
/// ```text
/// Record::new("mul", &product)
///     .input(a, [b], |grad, [b]| grad.mul(b))
///     .input(b, [a], |grad, [a]| grad.mul(a))
///     .finish()
/// ```
///
/// A rule lists the tensors that it needs, and its closure must capture none: that way they are
/// saved only if the input is tracked, and are freed by the backward pass. It is written in tensor
/// operations, so it can be differentiated too. The engine sums over broadcast dimensions and
/// undoes casts.
#[must_use]
pub(crate) struct Record<'a> {
    name: &'static str,
    outputs: Few<&'a Tensor>,
    enabled: bool,
    inputs: Few<Option<Edge>>,
    rules: Few<Rule>,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn new(name: &'static str, output: &'a Tensor) -> Self {
        Record::with_outputs(name, [output])
    }

    #[inline]
    pub fn with_outputs(name: &'static str, outputs: impl IntoIterator<Item = &'a Tensor>) -> Self {
        let outputs: Few<&Tensor> = outputs.into_iter().collect();
        let enabled = is_grad_enabled() && outputs.iter().any(|output| output.dtype().is_float());
        Record { name, outputs, enabled, inputs: Few::new(), rules: Few::new() }
    }

    /// Adds the rule for one input of an operation with a single output.
    #[inline]
    pub fn input<const N: usize>(
        self,
        input: &Tensor,
        saved: [&Tensor; N],
        formula: impl Fn(&Tensor, &[Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        self.inputs(&[input], &saved, move |ctx| {
            Ok(smallvec![Some(formula(ctx.gradient(), ctx.saved())?)])
        })
    }

    /// Like [`input`](Self::input), but the formula gets the gradient by value, so that it can work
    /// in place.
    pub fn consuming<const N: usize>(
        self,
        input: &Tensor,
        saved: [&Tensor; N],
        formula: impl Fn(Tensor, &[Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        self.inputs(&[input], &saved, move |mut ctx| {
            Ok(smallvec![Some(formula(ctx.take(), ctx.saved())?)])
        })
    }

    /// Like [`input`](Self::input), for a row-sparse gradient: the formula gives only the rows
    /// `ids` of the matrix `input`.
    pub fn rows<const N: usize>(
        mut self,
        input: &Tensor,
        ids: &Tensor,
        saved: [&Tensor; N],
        formula: impl Fn(&Tensor, &[Tensor; N]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        if self.tracks(input) {
            let formula = move |ctx: BackwardContext<'_>| {
                Ok(smallvec![Some(formula(ctx.gradient(), ctx.saved())?)])
            };
            self.add_rule(&[input], &[&saved[..], &[ids]].concat(), Arc::new(formula), true);
        }
        self
    }

    /// Whether `input` gets a gradient from this operation.
    #[inline]
    pub fn tracks(&self, input: &Tensor) -> bool {
        self.enabled && input.is_tracked()
    }

    /// Adds one rule for several inputs, which gets the gradients of all outputs.
    #[inline]
    pub fn inputs(
        mut self,
        inputs: &[&Tensor],
        saved: &[&Tensor],
        formula: impl Fn(BackwardContext<'_>) -> Result<Few<Option<Tensor>>> + Send + Sync + 'static,
    ) -> Self {
        if inputs.iter().any(|input| self.tracks(input)) {
            self.add_rule(inputs, saved, Arc::new(formula), false);
        }
        self
    }

    fn add_rule(
        &mut self,
        inputs: &[&Tensor],
        saved: &[&Tensor],
        formula: Arc<BackwardFn>,
        sparse: bool,
    ) {
        let save_mode = crate::context::save_mode();
        let save = |&tensor: &&Tensor| {
            let output = self
                .outputs
                .iter()
                .position(|output| output.is(tensor) && output.dtype().is_float());
            let value = match save_mode.note(tensor) {
                Some((checkpoint, number)) => {
                    Value::Recomputed(checkpoint, number, tensor.edge().cloned())
                }
                None => Value::Kept(tensor.clone()),
            };
            Saved { value, output }
        };
        let (saved, first) = (Some(saved.iter().map(save).collect()), self.inputs.len());
        self.inputs.extend(inputs.iter().map(|input| input.edge().cloned()));
        self.rules.push(Rule { inputs: first..self.inputs.len(), saved, formula, sparse });
    }

    /// The only output, tracked if an input is.
    #[inline]
    pub fn finish(self) -> Result<Tensor> {
        if self.rules.is_empty() {
            return Ok(self.outputs[0].clone());
        }
        Ok(self.finish_all().next().expect("there is an output"))
    }

    /// All outputs. The floats among them are tracked if an input is.
    pub fn finish_all(self) -> impl Iterator<Item = Tensor> {
        let Record { name, outputs, inputs, rules, .. } = self;
        let node = (!rules.is_empty()).then(|| Arc::new(Node::new(name, &outputs, inputs, rules)));
        outputs.into_iter().enumerate().map(move |(output, tensor)| {
            let node = node.as_ref().filter(|_| tensor.dtype().is_float());
            tensor.clone().with_edge(node.map(|node| Edge { node: node.clone(), output }))
        })
    }
}
