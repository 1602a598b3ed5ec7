//! Damaged files.

use std::fs;
use std::path::{Path, PathBuf};

use arbitrary::Unstructured;
use faltung::io::{self, Checkpoint};
use faltung::nn::{Linear, Module};
use faltung::{Create, DType, Result, Tensor, optim};
use faltung_core::budget::with_budget;
use faltung_graph::{Dim, Load, Model, Port};
use faltung_models::{Classifier, Wav2Vec2};
use serde_json::Value;

use crate::{byte, float, integer};

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

pub fn weights(bytes: &[u8]) -> bool {
    let (Ok(state), _) = faltung::catch_warnings(|| io::from_bytes(bytes)) else { return false };
    for tensor in state.values().filter(|tensor| tensor.numel() < 1 << 12) {
        _ = (tensor.to_string(), tensor.to_dtype(DType::F64).and_then(|own| own.to_bytes()));
    }
    true
}

/// Loads an ONNX file in both ways, runs it on ones, and saves it.
pub fn onnx(bytes: &[u8]) -> bool {
    let input = |port: &Port| {
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { *size } else { 2 };
        let shape = Vec::from_iter(port.shape().unwrap_or_default().iter().map(size));
        let ones = Tensor::ones_with(shape, Create::new().dtype(port.dtype().unwrap()))?;
        Ok((port.name().to_owned(), ones))
    };
    // A loop may rightly run for ever.
    let has_loop = bytes.windows(4).any(|word| word == b"Loop");
    [false, true].into_iter().all(|trainable| {
        let Ok(model) = Model::from_bytes_with(bytes, Load::new().trainable(trainable)) else {
            return false;
        };
        if !has_loop {
            let run = || model.run(model.inputs().iter().map(input).collect::<Result<Vec<_>>>()?);
            _ = with_budget(1 << 20, run);
        }
        !trainable || Model::from_bytes(&model.to_onnx().unwrap()).is_ok()
    })
}

/// The main file of a checkpoint, whose shards are whole.
pub fn checkpoint(bytes: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("checkpoint");
    let shards = in_checkout("crates/faltung/tests/version1/ranks.safetensors.shards");
    copy_folder(&shards, &path.with_extension("shards"));
    fs::write(&path, bytes).unwrap();
    let resume = || -> Result<()> {
        let (saved, head) = (Checkpoint::load(&path)?, Linear::new(2, 2)?);
        let mut adam = optim::AdamW::new(&head);
        saved.restore_model("head", &head)?;
        saved.restore_optimizer("adam", &mut adam)?;
        saved.restore_random();
        adam.step(
            &head
                .forward(&Tensor::randn([saved.get::<u8>("step")?.into(), 2])?)?
                .sum(..)?
                .backward()?,
        )
    };
    resume().is_ok()
}

/// A model with other numbers in its `config.json`.
pub fn configuration(bytes: &[u8]) -> bool {
    let (bytes, folder) = (&mut Unstructured::new(bytes), tempfile::tempdir().unwrap());
    let is_classifier = byte(bytes).is_multiple_of(2);
    let model =
        if is_classifier { "crates/faltung-cli/tests/version1/model" } else { "fuzz/wav2vec2" };
    copy_folder(&in_checkout(model), folder.path());
    let path = folder.path().join("config.json");
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    for _ in 0..=byte(bytes) % 3 {
        change(&mut config, bytes);
    }
    fs::write(path, config.to_string()).unwrap();
    let run = || -> Result<()> {
        if is_classifier {
            let picture = Tensor::zeros([3, 5, 9])?.to_dtype(DType::U8)?;
            return Classifier::load(&folder)?.classify(&picture).map(drop);
        }
        let model = Wav2Vec2::load(&folder)?;
        model.eval();
        model.transcribe(&Tensor::ones([40])?).map(drop)
    };
    faltung::with_threads(1, run).is_ok()
}

fn change(value: &mut Value, bytes: &mut Unstructured) {
    let choice = byte(bytes);
    match value {
        Value::Object(fields) => {
            let index = choice % fields.len();
            change(fields.values_mut().nth(index).unwrap(), bytes);
        }
        Value::Array(items) if choice < 32 => items.resize(choice % 5, 2.into()),
        Value::Array(items) => {
            items.get_mut(choice % 3).into_iter().for_each(|own| change(own, bytes))
        }
        Value::Bool(truth) => *truth ^= true,
        Value::Number(number) if number.is_f64() => *value = float(bytes).into(),
        Value::Number(_) => *value = (integer(bytes) as u64).into(),
        Value::String(_) => *value = ["resnet18", "layer", "nearest", ""][choice % 4].into(),
        Value::Null => {}
    }
}
