//! What timm and Transformers may write beside the weights. `reference` compares the results.

use std::fs;
use std::path::Path;

use faltung::image::Preprocess;
use faltung::nn::Module;
use faltung::{DType, Result, Tensor, io};
use faltung_models::{Classifier, Wav2Vec2};
use serde_json::{Value, json};
use tempfile::TempDir;

/// A folder with an untrained classifier of three classes.
fn saved(architecture: &str, channels: usize) -> Result<TempDir> {
    let (folder, mut preprocess) = (TempDir::new().unwrap(), Preprocess::new([40, 40]));
    (preprocess.mean, preprocess.std) = (vec![0.5; channels], vec![0.25; channels]);
    let labels = ["a", "b", "c"].map(String::from).into();
    Classifier::new(architecture, preprocess, labels)?.save_folder(&folder)?;
    Ok(folder)
}

fn load_with(folder: &TempDir, change: impl FnOnce(&mut Value)) -> Result<Classifier> {
    let path = folder.path().join("config.json");
    let mut config = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    change(&mut config);
    fs::write(path, config.to_string()).unwrap();
    Classifier::load(folder)
}

fn picture() -> Result<Tensor> {
    Tensor::randint(0, 256, [3, 50, 60])?.to_dtype(DType::U8)
}

#[test]
fn model_args_are_followed_and_saved_again() -> Result<()> {
    let (folder, x) = (saved("resnet18", 3)?, Tensor::randn([1, 3, 40, 40])?);
    let load = |arguments| load_with(&folder, |config| config["model_args"] = arguments);
    let plain = Classifier::load(&folder)?.forward(&x)?;
    let usual = json!({"in_chans": 3, "num_classes": 3, "global_pool": "avg", "cardinality": 1});
    assert_eq!(load(usual)?.forward(&x)?, plain);

    let max = load(json!({"global_pool": "max", "drop_rate": 0.2}))?.forward(&x)?;
    let both = load(json!({"global_pool": "fastavgmax"}))?.forward(&x)?;
    assert!(max != plain);
    assert!(both.mul(2)?.sub(max.add(&plain)?)?.abs()?.amax(..)?.item::<f32>()? < 1e-4);

    let (dilated, copy) = (load(json!({"output_stride": 8}))?, TempDir::new().unwrap());
    dilated.save_folder(&copy)?;
    assert!(dilated.forward(&x)? != plain);
    assert_eq!(Classifier::load(&copy)?.forward(&x)?, dilated.forward(&x)?);
    Ok(())
}

#[test]
fn other_model_args_are_refused_by_name() -> Result<()> {
    let folder = saved("resnet18", 3)?;
    let refused = json!({
        "act_layer": "gelu", "output_stride": 4, "global_pool": "", "num_classes": 5,
        "in_chans": 1u64 << 40, "aa_layer": "blur", "unheard_of": true,
    });
    for (name, value) in refused.as_object().unwrap() {
        let result = load_with(&folder, |config| config["model_args"] = json!({name: value}));
        let error = result.unwrap_err().to_string();
        assert!(error.contains(name), "{error}");
    }
    let unused = |config: &mut Value| {
        (config["model_args"], config["global_pool"]) = (json!({}), json!("max"));
    };
    let (model, warnings) = faltung::catch_warnings(|| load_with(&folder, unused));
    assert!(model.is_ok() && warnings[0].contains("global_pool \"max\""));
    Ok(())
}

#[test]
fn a_resnet_takes_as_many_channels_as_its_weights() -> Result<()> {
    let grey = saved("resnet18", 1)?;
    assert_eq!(Classifier::load(&grey)?.folded()?.classify(&picture()?)?.len(), 3);
    // Older versions of timm keep the statistics for colour, and write no arguments.
    let model = load_with(&grey, |config| {
        config["model_args"] = Value::Null;
        config["pretrained_cfg"]["mean"] = json!([0.25, 0.5, 0.75]);
        config["pretrained_cfg"]["std"] = json!([1, 1, 1]);
    })?;
    assert_eq!(model.preprocess.mean, [0.5]);
    assert_eq!(model.classify(&picture()?)?.len(), 3);

    let model = load_with(&saved("resnet18", 3)?, |config| {
        config["pretrained_cfg"]["mean"] = json!([0.5]);
        config["pretrained_cfg"]["std"] = json!([1]);
    })?;
    assert_eq!(model.classify(&picture()?)?.len(), 3);
    Ok(())
}

#[test]
fn a_backbone_loads_and_gets_classes() -> Result<()> {
    let folder = saved("resnet18", 3)?;
    let mut weights = io::load(&folder)?;
    weights.retain(|name, _| !name.starts_with("fc."));
    io::save(&weights, folder.path().join("model.safetensors"))?;
    assert!(Classifier::load(&folder).unwrap_err().to_string().contains("fc.weight"));

    let backbone = load_with(&folder, |config| {
        (config["num_classes"], config["label_names"]) = (json!(0), Value::Null);
        config["model_args"] = json!({"num_classes": 0, "global_pool": ""});
    })?;
    assert_eq!(backbone.state_dict()["conv1.weight"], weights["conv1.weight"]);
    assert!(backbone.classify(&picture()?).unwrap_err().to_string().contains("no classes"));
    let model = backbone.with_labels(vec!["cat".into(), "dog".into()])?;
    assert_eq!(model.classify(&picture()?)?.len(), 2);
    Ok(())
}

#[test]
fn labels_may_be_a_map_or_inherited() -> Result<()> {
    let folder = saved("small", 3)?;
    let load = |own: Value, inherited: Value| {
        load_with(&folder, |config| {
            (config["label_names"], config["pretrained_cfg"]["label_names"]) = (own, inherited);
        })
    };
    let xyz = || json!(["x", "y", "z"]);
    assert_eq!(load(json!({"2": "dog", "0": "cat"}), xyz())?.labels(), ["cat", "1", "dog"]);
    assert_eq!(load(Value::Null, xyz())?.labels(), ["x", "y", "z"]);
    assert_eq!(load(Value::Null, json!(["x"]))?.labels(), ["0", "1", "2"]);
    for (labels, cause) in [(json!({"3": "x"}), "the class \"3\""), (json!(7), "label_names")] {
        let error = load(labels, Value::Null).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

#[test]
fn wav2vec2_finds_its_feature_extractor_in_either_file() -> Result<()> {
    let (folder, stored) = (TempDir::new().unwrap(), Path::new("../../fuzz/wav2vec2"));
    for name in ["config.json", "model.safetensors", "vocab.json"] {
        fs::copy(stored.join(name), folder.path().join(name)).unwrap();
    }
    let write =
        |name, value: Value| fs::write(folder.path().join(name), value.to_string()).unwrap();
    let extractor = |rate| json!({"do_normalize": true, "sampling_rate": rate});
    write("processor_config.json", json!({"feature_extractor": extractor(8000)}));
    assert_eq!(Wav2Vec2::load(&folder)?.sample_rate(), 8000);
    write("preprocessor_config.json", extractor(4000));
    assert_eq!(Wav2Vec2::load(&folder)?.sample_rate(), 8000);
    write("processor_config.json", json!({"processor_class": "Wav2Vec2Processor"}));
    assert_eq!(Wav2Vec2::load(&folder)?.sample_rate(), 4000);
    Ok(())
}
