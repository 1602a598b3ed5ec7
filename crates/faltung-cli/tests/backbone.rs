//! Fine-tuning a ResNet that timm saved with arguments of its own.

use std::fs;

use assert_cmd::cargo::cargo_bin_cmd;
use faltung::image::Preprocess;
use faltung::io;
use faltung_models::Classifier;
use serde_json::{Value, json};

const PICTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version1/pictures");

#[test]
fn a_grey_backbone_is_fine_tuned_and_resumed_as_it_is() -> faltung::Result<()> {
    let (home, mut preprocess) = (tempfile::tempdir().unwrap(), Preprocess::new([16, 16]));
    let path = |name| home.path().join(name);
    let config = |name| serde_json::from_slice::<Value>(&fs::read(path(name)).unwrap()).unwrap();
    (preprocess.mean, preprocess.std) = (vec![0.5], vec![0.25]);
    Classifier::new("resnet18", preprocess, Vec::new())?.save_folder(path("backbone"))?;
    let mut weights = io::load(path("backbone"))?;
    weights.retain(|name, _| !name.starts_with("fc."));
    io::save(&weights, path("backbone/model.safetensors"))?;
    let arguments = json!({"in_chans": 1, "output_stride": 16, "global_pool": "catavgmax"});
    let mut changed = config("backbone/config.json");
    changed["model_args"] = arguments.clone();
    fs::write(path("backbone/config.json"), changed.to_string()).unwrap();

    let faltung = |arguments: &str, path: &str| {
        cargo_bin_cmd!("faltung").current_dir(&home).args(arguments.split(' ')).arg(path).assert()
    };
    let picture = format!("{PICTURES}/dark/0.png");
    let refusal = faltung("classify --model backbone", &picture).failure();
    assert!(String::from_utf8_lossy(&refusal.get_output().stderr).contains("fine-tune it"));
    faltung("train --model backbone --epochs 1 --out tuned", PICTURES).success();
    faltung("train --resume --epochs 2 --out tuned", PICTURES).success();
    assert_eq!(config("tuned/config.json")["model_args"], arguments);
    faltung("classify --model tuned", &picture).success();
    Ok(())
}
