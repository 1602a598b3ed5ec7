mod architecture;
mod arguments;
mod config;

use std::fs;
use std::path::Path;

use architecture::{Architecture, Net};
use config::Config;
use faltung::image::Preprocess;
use faltung::nn::{Linear, Module, Visitor};
use faltung::{Error, ErrorKind, Result, Tensor, io, no_grad};
use faltung_core::ensure;

use crate::resnet::Variant;
use crate::source::Source;

/// A network for pictures, with its preprocessing and the names of its classes.
///
/// ```
/// # use faltung::*;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model");
/// use faltung_models::Classifier;
/// let labels = vec!["cat".into(), "dog".into()];
/// Classifier::new("small", image::Preprocess::new([16, 16]), labels)?.save_folder(&path)?;
///
/// let picture = Tensor::zeros([3, 40, 30])?.to_dtype(DType::U8)?;
/// let predictions = Classifier::load(&path)?.folded()?.classify(&picture)?;
/// assert!(predictions.len() == 2 && predictions[0].probability >= 0.5);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Classifier {
    /// What turns a picture into the network's input. All but `small` take any size.
    pub preprocess: Preprocess,
    architecture: String,
    net: Net,
    labels: Vec<String>,
    /// The channels of its input, which later changes to `preprocess` do not touch.
    channels: usize,
    is_folded: bool,
}

/// One class, and how likely a picture is to show it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// The place of the class among the [labels](Classifier::labels).
    pub index: usize,
    /// The name of the class.
    pub label: String,
    /// From 0 to 1.
    pub probability: f32,
}

impl Classifier {
    /// What [`new`](Classifier::new) builds and [`load`](Classifier::load) reads. `small` has two
    /// convolutions and two linear layers. The others are timm's names in the families ResNet,
    /// ResNeXt, MobileNetV3, EfficientNet and ConvNeXt.
    pub const ARCHITECTURES: &[&str] = architecture::NAMES;

    /// An untrained classifier with one of the [`ARCHITECTURES`](Classifier::ARCHITECTURES). It
    /// takes as many channels as `preprocess` has means.
    pub fn new(
        architecture: &str,
        preprocess: Preprocess,
        labels: Vec<String>,
    ) -> Result<Classifier> {
        Classifier::of_variant(architecture, Variant::default(), preprocess, labels)
    }

    /// With [`variant`](Classifier::variant), this lets the command rebuild a checkpoint's network.
    #[doc(hidden)]
    pub fn of_variant(
        architecture: &str,
        variant: Variant,
        preprocess: Preprocess,
        labels: Vec<String>,
    ) -> Result<Classifier> {
        let net = Architecture::named(architecture)?.build(variant, &preprocess, labels.len())?;
        let (architecture, channels) = (architecture.into(), preprocess.mean.len());
        Ok(Classifier { preprocess, architecture, net, labels, channels, is_folded: false })
    }

    /// A classifier in evaluation mode, from a folder or a Hugging Face repository in timm's form,
    /// such as `timm/resnet18.a1_in1k`. Unnamed classes get numbers, or if there are 1,000,
    /// ImageNet's names. A backbone has no classes until [`with_labels`](Classifier::with_labels)
    /// gives it some.
    ///
    /// Of timm's `model_args`, `in_chans` is followed, and for a ResNet or a ResNeXt also
    /// `output_stride` and `global_pool`. Any other that changes the network is an error.
    pub fn load(model: impl AsRef<Path>) -> Result<Classifier> {
        Source::read(model.as_ref(), |source| {
            let config = Config::read(source)?;
            // The configuration is checked first, since the weights may be a long download.
            let architecture = Architecture::named(&config.architecture)?;
            let (variant, mut preprocess) = (config.variant(&architecture)?, config.preprocess()?);
            let mut weights =
                source.weights(architecture.min_parameters(&preprocess, config.num_classes))?;
            let [first, last] = architecture.ends();
            if !matches!(architecture, Architecture::Small) {
                config.fit_channels(&mut preprocess, weights.get(&format!("{first}.weight")))?;
            }
            let classifier = Classifier::of_variant(
                &config.architecture,
                variant,
                preprocess,
                config.labels()?,
            )?;
            if classifier.labels.is_empty() {
                // timm saves a backbone without a last layer.
                for (name, empty) in classifier.head().state_dict() {
                    weights.entry(format!("{last}.{name}")).or_insert(empty);
                }
            }
            classifier.load_state_dict(&weights)?;
            classifier.eval();
            Ok(classifier)
        })
    }

    /// Writes `config.json` and `model.safetensors` to a folder, which is made if need be. timm
    /// loads all but `small` from there as `local-dir:FOLDER`.
    pub fn save_folder(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, state) = (folder.as_ref(), self.state_dict());
        ensure!(
            matches!(self.net, Net::Small(_)) || !self.is_folded,
            Argument,
            "a folded network would not load again; save the one that it was made from"
        );
        let config = self.config()?;
        let failed = |error| {
            Error::new(ErrorKind::Io, format!("{}: {error}", folder.display()))
                .during("save_folder")
        };
        fs::create_dir_all(folder).map_err(failed)?;
        let [weights, json, next] =
            ["model.safetensors", "config.json", ".next.safetensors"].map(|name| folder.join(name));
        if Config::read(&Source::Folder(folder.into())).is_ok_and(|old| old == config) {
            return io::save(&state, weights);
        }
        // Remove the old config.json before the new weights get their name, so that a crash never
        // leaves one model's labels beside another's weights.
        io::save(&state, &next)?;
        _ = fs::remove_file(&json);
        fs::rename(next, weights).map_err(failed)?;
        faltung::internal::save_bytes(format!("{:#}\n", serde_json::json!(config)).as_bytes(), json)
    }

    fn config(&self) -> Result<Config> {
        let is_timms = !matches!(self.net, Net::Small(_));
        let arguments = arguments::of(self.channels, self.variant()).filter(|_| is_timms);
        Config::new(&self.architecture, arguments, &self.preprocess, &self.labels)
    }

    /// The preprocessing as a JSON object with timm's names, for the command's ONNX files.
    #[doc(hidden)]
    pub fn preprocess_json(&self) -> Result<String> {
        Ok(self.config()?.preprocessing())
    }

    /// One of the [`ARCHITECTURES`](Classifier::ARCHITECTURES).
    pub fn architecture(&self) -> &str {
        &self.architecture
    }

    #[doc(hidden)]
    pub fn variant(&self) -> Variant {
        match &self.net {
            Net::Res(net) => net.variant,
            _ => Variant::default(),
        }
    }

    /// The names of the classes, in the order of the logits.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The last layer.
    pub fn head(&self) -> &Linear {
        self.net.get().head()
    }

    /// The classifier for other classes, with a new last layer to train. If the labels are the
    /// same, the layer stays.
    pub fn with_labels(mut self, labels: Vec<String>) -> Result<Classifier> {
        if labels != self.labels {
            let old = self.head().weight.get();
            let head = Linear::new(old.size(1)?, labels.len())?;
            head.to_dtype(old.dtype())?;
            head.to_device(old.device())?;
            *self.net.get_mut().head_mut() = head;
        }
        Ok(Classifier { labels, ..self })
    }

    /// A frozen copy that is faster to evaluate, with each batch norm and layer scale folded into
    /// the layer before it.
    pub fn folded(&self) -> Result<Classifier> {
        let mut copy = Classifier { is_folded: true, ..self.snapshot() };
        copy.net.get_mut().fold()?;
        copy.freeze();
        Ok(copy)
    }

    /// The logits `[batch, classes]` of a batch of preprocessed pictures.
    pub fn forward(&self, batch: &Tensor) -> Result<Tensor> {
        self.head().forward(&self.embed(batch)?)
    }

    /// The vectors `[batch, features]` that the [`head`](Classifier::head) takes, for a batch of
    /// preprocessed pictures.
    pub fn embed(&self, batch: &Tensor) -> Result<Tensor> {
        self.net.get().embed(batch)
    }

    /// All classes for a [picture](faltung::image), the most likely first. After training, call
    /// [`eval`](Module::eval) or [`folded`](Classifier::folded) before this.
    pub fn classify(&self, picture: &Tensor) -> Result<Vec<Prediction>> {
        ensure!(!self.labels.is_empty(), Argument, "the model has no classes; fine-tune it first");
        let weight = self.head().weight.get();
        let input =
            self.preprocess.apply(picture)?.to_dtype(weight.dtype())?.to_device(weight.device())?;
        self.predictions(&no_grad(|| self.forward(&input.unsqueeze(0)?))?.squeeze(0)?)
    }

    /// All classes for one picture's `logits`, a row of what [`forward`](Classifier::forward) gives,
    /// with the most likely first.
    #[doc(hidden)]
    pub fn predictions(&self, logits: &Tensor) -> Result<Vec<Prediction>> {
        let (shape, classes) = (logits.shape(), self.labels.len());
        ensure!(
            shape == [classes],
            Shape,
            "there are {classes} classes, but the logits are {shape:?}"
        );
        let is_finite: bool = logits.isfinite()?.all(..)?.item()?;
        ensure!(
            is_finite,
            Argument,
            "the model's scores are not finite; its weights may be damaged"
        );
        let (probabilities, order) = logits.softmax(0)?.sort(0, true)?;
        let ranked = order.to_vec::<i64>()?.into_iter().map(|index| index as usize);
        let predict = |(index, probability)| Prediction {
            index,
            label: String::clone(&self.labels[index]),
            probability,
        };
        Ok(ranked.zip(probabilities.to_vec()?).map(predict).collect())
    }
}

impl Module for Classifier {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.net.get().visit(visitor);
    }
}
