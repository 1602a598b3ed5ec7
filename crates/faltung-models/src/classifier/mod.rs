mod arguments;
mod config;

use std::fs;
use std::path::Path;

use config::Config;
use faltung::image::Preprocess;
use faltung::nn::{Linear, Module, Visitor};
use faltung::{Error, ErrorKind, Result, Tensor, io, no_grad};
use faltung_core::ensure;

use crate::resnet::{ResNet, Variant};
use crate::small::SmallNet;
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
    /// What turns a picture into the network's input. A ResNet takes any size.
    pub preprocess: Preprocess,
    architecture: String,
    net: Net,
    labels: Vec<String>,
}

#[derive(Clone, Debug)]
enum Net {
    Res(Box<ResNet>),
    Small(Box<SmallNet>),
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
    /// What [`new`](Classifier::new) builds. `small` has two convolutions and two linear layers.
    pub const ARCHITECTURES: &[&str] =
        &["small", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152"];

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
        let (channels, classes) = (preprocess.mean.len(), labels.len());
        let net = match resnet_depth(architecture)? {
            Some(depth) => Net::Res(ResNet::of_variant(depth, channels, classes, variant)?.into()),
            None => Net::Small(SmallNet::new(channels, preprocess.size, classes)?.into()),
        };
        Ok(Classifier { preprocess, architecture: architecture.into(), net, labels })
    }

    /// A classifier in evaluation mode, from a folder or a Hugging Face repository in timm's form,
    /// such as `timm/resnet18.a1_in1k`. Unnamed classes get numbers, or if there are 1,000,
    /// ImageNet's names. A backbone has no classes until [`with_labels`](Classifier::with_labels)
    /// gives it some.
    ///
    /// Of timm's `model_args`, `in_chans`, `output_stride` and `global_pool` are followed. Any
    /// other that changes the network is an error.
    pub fn load(model: impl AsRef<Path>) -> Result<Classifier> {
        Source::read(model.as_ref(), |source| {
            let config = Config::read(source)?;
            // The configuration is checked first, since the weights may be a long download.
            let is_resnet = resnet_depth(&config.architecture)?.is_some();
            let (variant, mut preprocess) = (config.variant()?, config.preprocess()?);
            let mut weights = source.weights(config.min_parameters())?;
            if is_resnet {
                config.fit_channels(&mut preprocess, &weights)?;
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
                    weights.entry(format!("fc.{name}")).or_insert(empty);
                }
            }
            classifier.load_state_dict(&weights)?;
            classifier.eval();
            Ok(classifier)
        })
    }

    /// Writes `config.json` and `model.safetensors` to a folder, which is made if need be. timm
    /// loads a ResNet from there as `local-dir:FOLDER`.
    pub fn save_folder(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (folder, state) = (folder.as_ref(), self.state_dict());
        ensure!(
            matches!(self.net, Net::Small(_)) || state.contains_key("bn1.weight"),
            Argument,
            "a folded ResNet would not load again; save the one that it was made from"
        );
        let arguments = match &self.net {
            Net::Res(net) => arguments::of(net.in_channels()?, net.variant),
            Net::Small(_) => None,
        };
        let config = Config::new(&self.architecture, arguments, &self.preprocess, &self.labels)?;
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

    /// One of the [`ARCHITECTURES`](Classifier::ARCHITECTURES).
    pub fn architecture(&self) -> &str {
        &self.architecture
    }

    #[doc(hidden)]
    pub fn variant(&self) -> Variant {
        match &self.net {
            Net::Res(net) => net.variant,
            Net::Small(_) => Variant::default(),
        }
    }

    /// The names of the classes, in the order of the logits.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The last layer.
    pub fn head(&self) -> &Linear {
        match &self.net {
            Net::Res(net) => &net.fc,
            Net::Small(net) => &net.fc,
        }
    }

    /// The classifier for other classes, with a new last layer to train. If the labels are the
    /// same, the layer stays.
    pub fn with_labels(mut self, labels: Vec<String>) -> Result<Classifier> {
        if labels != self.labels {
            let old = self.head().weight.get();
            let head = Linear::new(old.size(1)?, labels.len())?;
            head.to_dtype(old.dtype())?;
            head.to_device(old.device())?;
            match &mut self.net {
                Net::Res(net) => net.fc = head,
                Net::Small(net) => net.fc = head,
            }
        }
        Ok(Classifier { labels, ..self })
    }

    /// A frozen copy that is faster to evaluate: see [`ResNet::folded`].
    pub fn folded(&self) -> Result<Classifier> {
        let net = match &self.net {
            Net::Res(net) => Net::Res(net.folded()?.into()),
            Net::Small(net) => Net::Small(net.snapshot()),
        };
        let copy = Classifier { net, ..self.clone() };
        copy.freeze();
        Ok(copy)
    }

    /// The logits `[batch, classes]` of a batch of preprocessed pictures.
    pub fn forward(&self, batch: &Tensor) -> Result<Tensor> {
        match &self.net {
            Net::Res(net) => net.forward(batch),
            Net::Small(net) => net.forward(batch),
        }
    }

    /// All classes for a [picture](faltung::image), the most likely first. After training, call
    /// [`eval`](Module::eval) or [`folded`](Classifier::folded) before this.
    pub fn classify(&self, picture: &Tensor) -> Result<Vec<Prediction>> {
        ensure!(!self.labels.is_empty(), Argument, "the model has no classes; fine-tune it first");
        let weight = self.head().weight.get();
        let input =
            self.preprocess.apply(picture)?.to_dtype(weight.dtype())?.to_device(weight.device())?;
        let logits = no_grad(|| self.forward(&input.unsqueeze(0)?))?.squeeze(0)?;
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

/// The depth of a known architecture, if it is a ResNet.
fn resnet_depth(architecture: &str) -> Result<Option<usize>> {
    let known = Classifier::ARCHITECTURES;
    ensure!(
        known.contains(&architecture),
        Argument,
        "the architecture {architecture} is none of {}",
        known.join(", ")
    );
    Ok(architecture.strip_prefix("resnet").and_then(|depth| depth.parse().ok()))
}

impl Module for Classifier {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match &self.net {
            Net::Res(net) => net.visit(visitor),
            Net::Small(net) => net.visit(visitor),
        }
    }
}
