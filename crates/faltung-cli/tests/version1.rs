//! What the first release stored in `tests/version1` must work in every later one. Never write it
//! again. It is from `faltung train pictures --model small --size 8 --epochs 30 --out model`.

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

#[test]
fn the_run_resumes() {
    let (folder, name) = (tempfile::tempdir().unwrap(), "checkpoint.safetensors");
    fs::copy(format!("tests/version1/model/{name}"), folder.path().join(name)).unwrap();
    let out = folder.path().to_str().unwrap();
    let text = faltung(&["train", "pictures", "--resume", "--epochs", "31", "--out", out]);
    assert!(text.matches("epoch ").count() == 1 && text.contains("accuracy 100.0%"), "{text}");
}
