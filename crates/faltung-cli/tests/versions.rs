//! What a release stored in `tests/version1` and `tests/version2` must work in every later one.
//! Never write those files again. They come from these commands, in `tests/version1`:
//!
//! 1. `faltung train pictures --model small --size 8 --epochs 30 --out model`
//! 2. `faltung train pictures --model model --freeze --balance --epochs 3`, and `faltung export model`

use std::fs;

use assert_cmd::cargo::cargo_bin_cmd;

fn faltung(arguments: &[&str]) -> String {
    let output = cargo_bin_cmd!("faltung").current_dir("tests/version1").args(arguments).unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_model_classifies_as_it_did() {
    let text = faltung(&["classify", "pictures/light/0.png", "--model", "model", "--json"]);
    let best = &serde_json::from_str::<serde_json::Value>(&text).unwrap()["predictions"][0];
    assert_eq!(best["label"], "light");
    assert!((best["probability"].as_f64().unwrap() - 0.99697804).abs() < 1e-5, "{best}");
}

/// Resumes a checkpoint to this many epochs, which is one more. Gives the rows of `history.csv`.
fn resume(checkpoint: &str, epochs: &str) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(checkpoint, folder.path().join("checkpoint.safetensors")).unwrap();
    let out = folder.path().to_str().unwrap();
    let text = faltung(&["train", "pictures", "--resume", "--epochs", epochs, "--out", out]);
    assert!(text.matches("epoch ").count() == 1 && text.contains("accuracy 100.0%"), "{text}");
    let history = fs::read_to_string(folder.path().join("history.csv")).unwrap();
    history.lines().skip(1).map(String::from).collect()
}

#[test]
fn the_runs_resume() {
    assert_eq!(resume("tests/version1/model/checkpoint.safetensors", "31").len(), 31);
    let rows = resume("tests/version2/checkpoint.safetensors", "4");
    assert!(
        rows.len() == 4 && rows[2].starts_with("3,0.003124,0.002537,1.000000,1.000000"),
        "{rows:?}"
    );
}

#[test]
fn the_exported_file_classifies_as_its_model_does() {
    let file = faltung_graph::Model::load("tests/version2/exported.onnx").unwrap();
    assert_eq!(file.metadata().properties["labels"], r#"["dark","light"]"#);
    let picture = faltung::image::load("tests/version1/pictures/light/0.png").unwrap();
    let preprocess = faltung_models::Classifier::load("tests/version1/model").unwrap().preprocess;
    let batch = preprocess.apply(&picture).unwrap().unsqueeze(0).unwrap();
    let shares = file.run([("pictures", batch)]).unwrap()["logits"].softmax(1).unwrap();
    assert!((shares.to_vec::<f32>().unwrap()[1] - 0.99697804).abs() < 1e-5, "{shares}");
}
