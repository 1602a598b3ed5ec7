//! Makes a model of a function by running it.
//!
//! Sizes are plain integers, so one run cannot tell which of them follow the batch size. The
//! function therefore runs at three batch sizes, and [`Traced`] lines up what those runs recorded.

mod constant;
mod runs;

use std::collections::{BTreeMap, HashSet};

pub(crate) use constant::{Constant, Linear};
use faltung::internal::trace::Tape;
use faltung::{Result, Tensor, no_grad};
use faltung_core::{bail, ensure};
use runs::Run;
pub(crate) use runs::{PerRun, Source, Step, Traced};

use crate::Model;
use crate::onnx::{self, Interface};

/// The names and the metadata of a model that [`trace_with`] makes.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Trace {
    inputs: Option<Vec<String>>,
    outputs: Option<Vec<String>>,
    fixed: Vec<String>,
    properties: BTreeMap<String, String>,
    is_foreign: bool,
}

impl Trace {
    /// One input is called `input`, and several `input_0`, `input_1` and so on. So are the outputs.
    pub fn new() -> Trace {
        Trace::default()
    }

    /// Names the inputs.
    pub fn input_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Trace {
        Trace { inputs: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Names the outputs.
    pub fn output_names(self, names: impl IntoIterator<Item = impl Into<String>>) -> Trace {
        Trace { outputs: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Gives the input of this name exactly the shape of its example, with no open batch size.
    pub fn fixed_input(mut self, input: impl Into<String>) -> Trace {
        self.fixed.push(input.into());
        self
    }

    /// Adds to the model's [`properties`](crate::Metadata::properties).
    pub fn property(mut self, key: impl Into<String>, value: impl Into<String>) -> Trace {
        self.properties.insert(key.into(), value.into());
        self
    }

    /// For a function in another language, whose errors should not point at lines of Rust.
    #[doc(hidden)]
    pub fn foreign(self) -> Trace {
        Trace { is_foreign: true, ..self }
    }
}

/// Records what `forward` does to an input like `example`, as a model for inference. The model runs
/// with every fusion, takes any batch size, and can be [saved as ONNX](Model::save_onnx).
///
/// ```
/// use faltung::nn::{self, Layer};
/// use faltung::{Conv, Tensor};
///
/// let conv = nn::Conv2d::new(3, 8, 3, Conv::new())?;
/// let example = Tensor::randn([1, 3, 32, 32])?;
/// let model = faltung_graph::trace(&example, |x| conv.forward(x)?.relu()?.mean([2, 3]))?;
/// assert_eq!(model.forward(&Tensor::randn([7, 3, 32, 32])?)?.shape(), [7, 8]);
/// assert_eq!(model.outputs()[0].to_string(), "float [batch, 8]");
/// # Ok::<(), faltung::Error>(())
/// ```
///
/// The first dimension is the batch, and all other sizes are fixed. The model holds a copy of the
/// weights as they are now. To find the sizes that follow the batch size, `forward` is called three
/// times: on the example, and on two other numbers of its samples, at most five. Code that would act
/// differently only at other batch sizes goes unseen.
///
/// # Errors
/// If `forward` reads a value that depends on its input (with [`item`](Tensor::item), say), uses a
/// layer in training mode or random numbers, does other things at another batch size, or calls an
/// operation that cannot be saved as ONNX.
pub fn trace(
    example: &Tensor,
    mut forward: impl FnMut(&Tensor) -> Result<Tensor>,
) -> Result<Model> {
    trace_with(&[example], Trace::new(), |inputs| Ok(vec![forward(&inputs[0])?]))
}

/// [`trace`] for any number of inputs and outputs, and with options.
///
/// ```
/// use faltung::Tensor;
/// use faltung_graph::{Trace, trace_with};
///
/// let (x, gain) = (Tensor::randn([2, 4])?, Tensor::ones([4])?);
/// let options = Trace::new().input_names(["x", "gain"]).fixed_input("gain");
/// let options = options.output_names(["scaled", "total"]);
/// let model = trace_with(&[&x, &gain], options, |inputs| {
///     let scaled = inputs[0].mul(&inputs[1])?;
///     Ok(vec![scaled.clone(), scaled.sum(1)?])
/// })?;
/// assert_eq!(model.run([("x", Tensor::ones([3, 4])?), ("gain", gain)])?["total"], [4., 4., 4.]);
/// # Ok::<(), faltung::Error>(())
/// ```
pub fn trace_with(
    examples: &[&Tensor],
    options: Trace,
    mut forward: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Model> {
    no_grad(|| make_model(examples, options, &mut forward))
}

type Forward<'a> = &'a mut dyn FnMut(&[Tensor]) -> Result<Vec<Tensor>>;

fn make_model(examples: &[&Tensor], options: Trace, forward: Forward<'_>) -> Result<Model> {
    let during = |error: faltung::Error| error.during("trace");
    let inputs = names("input", options.inputs, examples.len()).map_err(during)?;
    let is_open = open_inputs(examples, &inputs, &options.fixed).map_err(during)?;
    let batches = batch_sizes(examples, &is_open).map_err(during)?;

    // All tapes last until the end, so that a tensor which outlives its run is noticed.
    let tapes = batches.map(|_| Tape::new(!options.is_foreign));
    let mut run = |index: usize| {
        let (batch, tape) = (batches[index], &tapes[index]);
        let input = |(place, &example): (usize, &&Tensor)| {
            let resized = if is_open[place] { &with_batch(example, batch)? } else { example };
            Ok(tape.input(place, resized))
        };
        let given = examples.iter().enumerate().map(input).collect::<Result<Vec<_>>>()?;
        let recorded = forward(&given).and_then(|outputs| tape.finish(&outputs).map_err(during));
        recorded.map(Run::new).map_err(|error| match batch == batches[0] {
            true => error,
            false => {
                let (kind, hint) =
                    (error.kind(), "an input without a batch must be named as fixed");
                during(faltung::Error::new(
                    kind,
                    format!("at a batch size of {batch}: {error} ({hint})"),
                ))
            }
        })
    };
    let runs = [run(0)?, run(1)?, run(2)?];
    drop(tapes);

    let model = || {
        let traced = Traced::new(runs, batches)?;
        let outputs = names("output", options.outputs, traced.outputs.len())?;
        let mut seen = HashSet::new();
        if let Some(name) = inputs.iter().chain(&outputs).find(|&name| !seen.insert(name)) {
            bail!(Argument, "the name {name:?} is given twice");
        }
        let inputs = inputs.iter().zip(examples).zip(&is_open);
        let inputs =
            inputs.map(|((name, example), &is_open)| (&**name, *example, is_open)).collect();
        let interface = Interface { inputs, outputs: &outputs, properties: &options.properties };
        Model::of_trace(onnx::export(&traced, &interface)?)
    };
    model().map_err(during)
}

fn names(role: &str, given: Option<Vec<String>>, count: usize) -> Result<Vec<String>> {
    ensure!(count > 0, Argument, "the function needs at least one {role}");
    let names = given.unwrap_or_else(|| match count {
        1 => vec![role.into()],
        _ => (0..count).map(|index| format!("{role}_{index}")).collect(),
    });
    ensure!(
        names.len() == count,
        Argument,
        "the number of {role}s is {count}, but their names are {names:?}"
    );
    ensure!(!names.contains(&String::new()), Argument, "the name of an {role} is empty");
    Ok(names)
}

/// Whether the first dimension of each input is the batch.
fn open_inputs(examples: &[&Tensor], names: &[String], fixed: &[String]) -> Result<Vec<bool>> {
    if let Some(stray) = fixed.iter().find(|name| !names.contains(name)) {
        bail!(Argument, "{stray:?} is named as fixed, but the inputs are {names:?}");
    }
    Ok(examples
        .iter()
        .zip(names)
        .map(|(own, name)| own.rank() > 0 && !fixed.contains(name))
        .collect())
}

/// The example's own size comes first. Without a batch, the runs can still reveal changing state.
fn batch_sizes(examples: &[&Tensor], is_open: &[bool]) -> Result<PerRun<usize>> {
    let open = examples.iter().zip(is_open).filter(|(_, is_open)| **is_open);
    let sizes = Vec::from_iter(open.map(|(example, _)| example.shape()[0]));
    let Some(&own) = sizes.first() else { return Ok([1; 3]) };
    ensure!(
        sizes.iter().all(|&size| size == own),
        Shape,
        "the first dimension of each input is the batch, but their sizes are {sizes:?}; an input \
         without a batch must be named as fixed"
    );
    ensure!(own > 0, Shape, "the example needs at least one sample");
    Ok([own, if own == 2 { 3 } else { 2 }, if own == 5 { 3 } else { 5 }])
}

/// The example with its samples repeated or cut to a number of `batch`.
fn with_batch(example: &Tensor, batch: usize) -> Result<Tensor> {
    let samples = Tensor::arange(0, batch, 1)?.remainder(example.shape()[0])?;
    example.index_select(0, &samples.to_device(example.device())?)
}
