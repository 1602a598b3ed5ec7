//! A loaded model.

use std::fmt;
use std::ops::Index;
use std::path::Path;
use std::sync::Arc;

use faltung::internal::{first_names, name_text, save_bytes};
use faltung::nn::{Layer, Module, Param, Visitor};
use faltung::{Result, Tensor, no_grad};
use faltung_core::budget::with_budget;
use faltung_core::{bail, ensure};

use crate::onnx::{self, File};
use crate::program::Program;
use crate::{Metadata, Port, passes};

/// How a model is loaded.
#[derive(Clone, Debug)]
#[must_use]
pub struct Load {
    trainable: bool,
    optimize: bool,
}

impl Default for Load {
    fn default() -> Load {
        Load { trainable: false, optimize: true }
    }
}

impl Load {
    /// For inference, with all optimisations.
    pub fn new() -> Load {
        Load::default()
    }

    /// Makes the file's weights parameters, which an optimizer can change and
    /// [`save_onnx`](Model::save_onnx) writes. They are then not folded into each other.
    pub fn trainable(self, trainable: bool) -> Load {
        Load { trainable, ..self }
    }

    /// Whether to fold constants and fuse nodes. Without that, each node runs as the file has it.
    pub fn optimize(self, optimize: bool) -> Load {
        Load { optimize, ..self }
    }
}

/// An ONNX file or a [trace](crate::trace()) that is ready to run, on inputs of any size that its
/// file allows, and from many threads at once.
///
/// A clone shares its weights with the original.
///
/// Loaded as [trainable](Load::trainable), it is a [`Module`] whose parameters have the file's names:
///
/// ```no_run
/// use faltung::nn::Layer;
/// use faltung::{Tensor, optim};
/// use faltung_graph::{Load, Model};
///
/// let net = Model::load_with("net.onnx", Load::new().trainable(true))?;
/// let mut adam = optim::Adam::new(&net).lr(1e-4);
/// # let (images, labels) = (Tensor::randn([2, 3, 32, 32])?, Tensor::new([0i64, 1])?);
/// adam.step(&net.forward(&images)?.cross_entropy(&labels)?.backward()?)?;
/// net.save_onnx("tuned.onnx")?;
/// # Ok::<(), faltung::Error>(())
/// ```
#[derive(Clone)]
pub struct Model {
    shared: Arc<Shared>,
    parameters: Vec<(String, Param)>,
}

struct Shared {
    program: Program,
    inputs: Vec<Port>,
    outputs: Arc<[Port]>,
    metadata: Metadata,
    /// Only a trainable or a traced model keeps its file, to save it.
    file: Option<File>,
}

impl Model {
    /// Reads, checks and optimises an ONNX file, with any weights that it keeps in other files.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        Model::load_with(path, Load::new())
    }

    /// [`load`](Model::load) with options.
    pub fn load_with(path: impl AsRef<Path>, options: Load) -> Result<Model> {
        let path = path.as_ref();
        in_file("load", path, || Model::new(File::open(path)?, Some(path), &options))
    }

    /// [`load`](Model::load) from the bytes of a file that holds all its weights.
    pub fn from_bytes(bytes: &[u8]) -> Result<Model> {
        Model::from_bytes_with(bytes, Load::new())
    }

    /// [`from_bytes`](Model::from_bytes) with options.
    pub fn from_bytes_with(bytes: &[u8], options: Load) -> Result<Model> {
        let model = File::decode(bytes.to_vec()).and_then(|file| Model::new(file, None, &options));
        model.map_err(|error| error.during("load"))
    }

    /// The file's weights are shared with its clone, so keeping it takes no further copy.
    pub(crate) fn of_trace(file: File) -> Result<Model> {
        let mut model = Model::new(file.clone(), None, &Load::new())?;
        Arc::get_mut(&mut model.shared).expect("it has no clone yet").file = Some(file);
        Ok(model)
    }

    fn new(mut file: File, path: Option<&Path>, options: &Load) -> Result<Model> {
        let mut unsupported = Vec::from_iter(file.operators().into_keys());
        unsupported.retain(|operator| !onnx::is_supported(operator));
        let names = unsupported.join(", ");
        ensure!(unsupported.is_empty(), Unsupported, "faltung lacks these operators: {names}");
        file.read_external(path)?;

        let (inputs, mut outputs, metadata) = (file.inputs(), file.outputs(), file.metadata());
        let budget = file.budget();
        let (weights, mut graph) = with_budget(budget, || -> Result<_> {
            let weights = if options.trainable { file.weights()? } else { Vec::new() };
            let graph = onnx::import(&file, &weights, &inputs, &mut outputs)?;
            Ok((weights, graph))
        })?;
        let file = options.trainable.then_some(file);
        if options.optimize {
            no_grad(|| passes::optimize(&mut graph, budget))?;
        }
        let program = Program::compile(graph);
        let parameter = |weight: onnx::Weight| Ok((weight.name, Param::new(weight.value)?));
        Ok(Model {
            shared: Arc::new(Shared { program, inputs, outputs: outputs.into(), metadata, file }),
            parameters: weights.into_iter().map(parameter).collect::<Result<_>>()?,
        })
    }

    /// The inputs that [`run`](Model::run) needs.
    pub fn inputs(&self) -> &[Port] {
        &self.shared.inputs
    }

    /// The outputs that [`run`](Model::run) gives.
    pub fn outputs(&self) -> &[Port] {
        &self.shared.outputs
    }

    /// The file's descriptive fields.
    pub fn metadata(&self) -> &Metadata {
        &self.shared.metadata
    }

    /// Computes all outputs from named inputs, on the device that holds the inputs. Gradients flow
    /// to tracked inputs and to the parameters.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
    ) -> Result<Outputs> {
        self.run_with_parameters(inputs, &self.parameter_values())
    }

    /// [`run`](Model::run) with other values for the parameters, for the Python package.
    #[doc(hidden)]
    pub fn run_with_parameters(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Tensor>)>,
        parameters: &[Tensor],
    ) -> Result<Outputs> {
        let mut given = vec![None; self.inputs().len()];
        let give = |(name, tensor): (_, _)| {
            self.give(&mut given, AsRef::as_ref(&name), Into::into(tensor))
        };
        let outputs = inputs.into_iter().try_for_each(give);
        outputs.and_then(|()| self.execute(given, parameters)).map_err(|error| error.during("run"))
    }

    fn give(&self, given: &mut [Option<Tensor>], name: &str, tensor: Tensor) -> Result<()> {
        let Some(index) = self.inputs().iter().position(|port| port.name == name) else {
            bail!(Argument, "the model has no input {name:?}; it has {}", names(self.inputs()));
        };
        self.inputs()[index].check(&tensor)?;
        let is_new = given[index].replace(tensor).is_none();
        ensure!(is_new, Argument, "the input {name:?} is given twice");
        Ok(())
    }

    fn execute(&self, given: Vec<Option<Tensor>>, parameters: &[Tensor]) -> Result<Outputs> {
        let (count, needed) = (parameters.len(), self.parameters.len());
        ensure!(count == needed, Argument, "the model has {needed} parameters, but got {count}");
        let mut inputs = Vec::with_capacity(given.len() + count);
        for (port, tensor) in self.inputs().iter().zip(given) {
            let Some(tensor) = tensor else {
                bail!(Argument, "the input {:?} ({port}) is missing", port.name);
            };
            inputs.push(tensor);
        }
        inputs.extend_from_slice(parameters);
        let tensors = self.shared.program.run(inputs)?;
        Ok(Outputs { ports: self.shared.outputs.clone(), tensors })
    }

    fn parameter_values(&self) -> Vec<Tensor> {
        self.parameters.iter().map(|(_, param)| param.get()).collect()
    }

    /// Writes a [traced](crate::trace()) model, or the file that a trainable model came from with the
    /// parameters as they are now. All weights go into that one file. An older file at `path` is
    /// replaced atomically.
    pub fn save_onnx(&self, path: impl AsRef<Path>) -> Result<()> {
        let saved = self.to_onnx().and_then(|bytes| save_bytes(&bytes, path));
        saved.map_err(|error| error.during("save_onnx"))
    }

    /// The bytes that [`save_onnx`](Model::save_onnx) writes.
    pub fn to_onnx(&self) -> Result<Vec<u8>> {
        let Some(file) = &self.shared.file else {
            bail!(Argument, "only a model that was traced or loaded as trainable can be saved");
        };
        no_grad(|| file.with_weights(&self.parameter_values()))
    }
}

impl Module for Model {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind("Model");
        self.parameters.iter().for_each(|(name, param)| visitor.field(name, param));
    }
}

impl Layer for Model {
    /// The first output of a model with one input.
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let [port] = self.inputs() else {
            let names = names(self.inputs());
            bail!(Argument, "forward: it needs a model with one input, but this has {names}");
        };
        Ok(self.run([(port.name(), input)])?.tensors.swap_remove(0))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Model");
        fields.field("inputs", &self.inputs()).field("outputs", &self.outputs());
        fields.finish_non_exhaustive()
    }
}

/// The results of [`Model::run`], in the order of [`Model::outputs`]. Index them by position or by
/// name; that panics if there is no such output.
#[derive(Clone, Debug)]
pub struct Outputs {
    ports: Arc<[Port]>,
    tensors: Vec<Tensor>,
}

impl Outputs {
    /// The output with this name, if there is one.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.ports.iter().position(|port| port.name == name).map(|index| &self.tensors[index])
    }
}

impl Index<usize> for Outputs {
    type Output = Tensor;

    fn index(&self, index: usize) -> &Tensor {
        &self.tensors[index]
    }
}

impl Index<&str> for Outputs {
    type Output = Tensor;

    #[track_caller]
    fn index(&self, name: &str) -> &Tensor {
        match self.get(name) {
            Some(tensor) => tensor,
            None => panic!("the model has no output {name:?}; it has {}", names(&self.ports)),
        }
    }
}

impl IntoIterator for Outputs {
    type Item = Tensor;
    type IntoIter = std::vec::IntoIter<Tensor>;

    fn into_iter(self) -> Self::IntoIter {
        self.tensors.into_iter()
    }
}

fn names(ports: &[Port]) -> String {
    let names = Vec::from_iter(ports.iter().map(|port| format!("{:?}", port.name)));
    if names.is_empty() { "none".into() } else { first_names(&names, 20) }
}

/// Runs `work`, and names the operation and the file in its error.
pub(crate) fn in_file<T>(
    operation: &'static str,
    path: &Path,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    work().map_err(|error| error.about(name_text(path)).during(operation))
}
