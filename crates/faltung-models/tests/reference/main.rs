//! The models against timm, Transformers and Pillow. `cargo test -- --ignored` runs these, with a
//! `python` that has the Python package's test dependencies. They download five models.

use std::process::Command;

use faltung::data::Dataset;
use faltung::image::{self, Preprocess};
use faltung::nn::{Module, StateDict};
use faltung::optim::{self, Group, Schedule};
use faltung::{DType, Result, Tensor, io};
use faltung_models::{Classifier, ResNet, UNet2d, UNet3d, Wav2Vec2};
use tempfile::TempDir;

fn python(case: &str, folder: TempDir) -> TempDir {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference/reference.py");
    assert!(
        Command::new("python").args([script, case]).arg(folder.path()).status().unwrap().success()
    );
    folder
}

#[track_caller]
fn assert_within(tolerance: f64, what: &str, got: &Tensor, want: &Tensor) -> Result<()> {
    assert_eq!(got.shape(), want.shape(), "{what}");
    let error: f64 = got.to_dtype(DType::F64)?.sub(want)?.abs()?.amax(..)?.item()?;
    println!("{what}: {error:.1e}");
    assert!(error <= tolerance, "{what} differs by {error}");
    Ok(())
}

#[test]
#[ignore = "needs timm and the network"]
fn resnets_give_timms_logits_and_labels() -> Result<()> {
    let folder = python("resnets", TempDir::new().unwrap());
    let saved = io::load(folder.path().join("resnets.pt"))?;
    for depth in [18, 50] {
        let model = Classifier::load(format!("timm/resnet{depth}.a1_in1k"))?;
        let (own, folded) = (io::under(&saved, &format!("{depth}.")), model.folded()?);
        assert_eq!(own.len(), 12);
        for photo in own.keys().filter_map(|name| name.strip_suffix(".input")) {
            let [input, logits] = ["input", "logits"].map(|part| &own[&format!("{photo}.{part}")]);
            assert_within(1e-3, photo, &model.forward(input)?, logits)?;
            assert_within(1e-3, photo, &folded.forward(input)?, logits)?;
            let best = &folded.classify(&image::load(folder.path().join(photo))?)?[0];
            assert_eq!(logits.argmax(1)?, [best.index as i64], "{photo}");
            assert_within(
                0.03,
                photo,
                &Tensor::new(best.probability)?,
                &logits.softmax(1)?.amax(..)?,
            )?;
            assert!(photo != "chelsea.png" || best.label.contains("cat"));
        }
    }
    for depth in [34, 101, 152] {
        let shapes = io::under(&saved, &format!("shapes{depth}."));
        let state = ResNet::new(depth, 1000)?.state_dict();
        assert!(state.keys().eq(shapes.keys()));
        for (name, tensor) in state {
            assert_eq!(
                shapes[&name],
                Vec::from_iter(tensor.shape().iter().map(|&size| size as i64))
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs timm"]
fn model_args_give_timms_logits_in_both_directions() -> Result<()> {
    let folder = python("variants", TempDir::new().unwrap());
    for name in ["0", "1", "2", "3"] {
        let path = folder.path().join(name);
        let (model, saved) = (Classifier::load(&path)?, io::load(path.join("x.safetensors"))?);
        let tolerance = 1e-5 * saved["logits"].abs()?.amax(..)?.item::<f64>()?;
        assert_within(tolerance, name, &model.forward(&saved["x"])?, &saved["logits"])?;
        assert_within(tolerance, name, &model.folded()?.forward(&saved["x"])?, &saved["logits"])?;
        assert_eq!(model.labels(), ["cat", "1", "2", "dog", "4"]);
        model.save_folder(path.join("again"))?;
    }
    assert!(Classifier::load(folder.path().join("4"))?.labels().is_empty());
    python("saved_variants", folder);
    Ok(())
}

#[test]
#[ignore = "needs Pillow"]
fn pictures_decode_as_pillows() -> Result<()> {
    let (folder, mut count) = (python("formats", TempDir::new().unwrap()), 0);
    for path in std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()) {
        if path.extension().unwrap() == "npy" {
            let ours =
                image::load(path.with_extension(""))?.permute([1, 2, 0])?.to_dtype(DType::F32)?;
            // Decoders of lossy formats may round differently.
            let error: f32 = ours.sub(io::load_tensor(&path)?)?.abs()?.mean(..)?.item()?;
            assert!(error < 1.0, "{path:?} differs by {error} on average");
            count += 1;
        }
    }
    assert_eq!(count, 46);
    Ok(())
}

#[test]
#[ignore = "needs Transformers and the network"]
fn wav2vec2_gives_transformers_logits_and_text() -> Result<()> {
    let folder = python("speech", TempDir::new().unwrap());
    let saved = io::load(folder.path().join("speech.pt"))?;
    let model = Wav2Vec2::load("facebook/wav2vec2-base-960h")?;
    let text = std::fs::read_to_string(folder.path().join("text")).unwrap();
    assert!(text.ends_with("YOUNG MAN") && model.transcribe(&saved["sound"])? == text);
    // In `f32`, rounding takes Transformers itself about 2e-3 from its result in `f64`.
    let rounding: f64 = saved["logits"].sub(&saved["exact"])?.abs()?.amax(..)?.item()?;
    assert_within(3.0 * rounding, "f32", &model.forward(&saved["input"])?, &saved["exact"])?;
    model.to_dtype(DType::F64)?;
    assert_within(
        1e-6,
        "f64",
        &model.forward(&saved["input"].to_dtype(DType::F64)?)?,
        &saved["exact"],
    )?;
    let stable = Wav2Vec2::load(folder.path().join("stable"))?;
    assert_within(1e-3, "stable", &stable.forward(&saved["input"])?, &saved["stable"])
}

#[test]
#[ignore = "needs timm"]
fn twenty_steps_follow_pytorchs_with_each_optimizer() -> Result<()> {
    faltung::manual_seed(0);
    let (folder, start) = (TempDir::new().unwrap(), ResNet::new(18, 10)?);
    start.to_dtype(DType::F64)?;
    start.save(folder.path().join("start.safetensors"))?;
    let x = Tensor::randn([20, 4, 3, 40, 40])?.to_dtype(DType::F64)?;
    let labels = Tensor::randint(0, 10, [20, 4])?;
    let mut data = StateDict::from([("x".into(), x.clone()), ("labels".into(), labels.clone())]);
    macro_rules! train {
        ($name:literal, $lr:literal, $new:path $(, $option:ident = $value:expr)*) => {
            let (net, mut losses) = (start.snapshot(), Vec::new());
            let head = Group::new().lr_scale(2.0).weight_decay(0.0);
            let mut optimizer = $new(&net)$(.$option($value))*.group(&net.fc, head);
            for step in 0..20 {
                let loss = net.forward(&x.get(step)?)?.cross_entropy(&labels.get(step)?)?;
                let mut grads = loss.backward()?;
                optim::clip_grad_norm(&net, &mut grads, 4.0)?;
                optimizer.set_lr(Schedule::cosine($lr, 20, 0.0).at(step));
                optimizer.step(&grads)?;
                losses.push(loss.item::<f64>()?);
            }
            net.save(folder.path().join(concat!($name, ".safetensors")))?;
            data.insert($name.into(), Tensor::new(losses)?);
        };
    }
    train!("sgd", 1e-2, optim::Sgd::new, momentum = 0.9, weight_decay = 1e-3);
    train!("nesterov", 1e-2, optim::Sgd::new, momentum = 0.9, nesterov = true);
    train!("adam", 1e-3, optim::Adam::new, weight_decay = 1e-3);
    train!("adamw", 1e-3, optim::AdamW::new);
    io::save(&data, folder.path().join("data.safetensors"))?;
    python("training", folder);
    Ok(())
}

#[test]
#[ignore = "needs timm"]
fn timm_loads_a_saved_classifier() -> Result<()> {
    let (folder, x) = (TempDir::new().unwrap(), Tensor::randn([2, 3, 64, 64])?);
    let model =
        Classifier::new("resnet18", Preprocess::new([64, 64]), vec!["chat".into(), "bär".into()])?;
    model.eval();
    model.save_folder(folder.path().join("model"))?;
    let saved = [("logits".into(), model.forward(&x)?), ("x".into(), x)];
    io::save(&saved.into(), folder.path().join("x.safetensors"))?;
    python("saved_classifier", folder);
    Ok(())
}

#[test]
#[ignore = "needs timm and the network"]
fn published_weights_give_timms_logits() -> Result<()> {
    let saved = io::load(python("published", TempDir::new().unwrap()).path().join("logits.pt"))?;
    for name in ["mobilenetv3_small_100.lamb_in1k", "convnext_tiny.fb_in1k"] {
        let model = Classifier::load(format!("timm/{name}"))?;
        let [x, logits] = ["input", "logits"].map(|part| &saved[&format!("{name}.{part}")]);
        assert_within(1e-4, name, &model.forward(x)?, logits)?;
        assert_within(1e-4, name, &model.folded()?.forward(x)?, logits)?;
    }
    Ok(())
}

/// Set `FALTUNG_ALL_ARCHITECTURES` to add those with over 30 million parameters.
#[test]
#[ignore = "needs timm"]
fn each_architecture_gives_timms_logits_on_random_weights() -> Result<()> {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("names"), Classifier::ARCHITECTURES[1..].join(" ")).unwrap();
    let (folder, mut count) = (python("architectures", folder), 0);
    for name in Classifier::ARCHITECTURES.iter().filter(|name| folder.path().join(name).exists()) {
        let path = folder.path().join(name);
        let (model, saved) = (Classifier::load(&path)?, io::load(path.join("x.safetensors"))?);
        let (x, exact) = (&saved["x"], &saved["logits"]);
        // The deepest random networks take timm itself nearly 1e-4 from its result in `f64`.
        let rounding: f64 = saved["rounded"].sub(exact)?.abs()?.amax(..)?.item()?;
        let tolerance = f64::max(1e-4, 3.0 * rounding);
        assert_within(tolerance, name, &model.forward(x)?, exact)?;
        assert_within(tolerance, name, &model.folded()?.forward(x)?, exact)?;
        model.to_dtype(DType::F64)?;
        assert_within(1e-9, "in f64", &model.forward(&x.to_dtype(DType::F64)?)?, exact)?;
        count += 1;
    }
    assert!(count > 40);
    Ok(())
}

#[test]
#[ignore = "needs ONNX Runtime and Transformers"]
fn traced_networks_give_the_same_in_onnx_runtime() -> Result<()> {
    faltung::manual_seed(0);
    let folder = python("random_speech_models", TempDir::new().unwrap());
    let save = |name: &str,
                module: &dyn Module,
                shape: &[usize],
                forward: &dyn Fn(&Tensor) -> Result<Tensor>| {
        let input = |batch: usize| Tensor::randn([&[batch], shape].concat());
        // Noise keeps any weight from being zero, and a pass in training mode sets the statistics.
        for param in module.parameters() {
            param.set(&param.get().add_scaled(param.get().randn_like()?, 0.02)?)?;
        }
        forward(&input(4)?)?;
        module.eval();
        let path = folder.path().join(name);
        faltung_graph::trace(&input(1)?, forward)?.save_onnx(path.with_extension("onnx"))?;
        let mut results = StateDict::new();
        for x in [input(1)?, input(7)?] {
            results.insert(format!("output{}", x.size(0)?), forward(&x)?);
            results.insert(format!("input{}", x.size(0)?), x);
        }
        io::save(&results, path.with_extension("safetensors"))
    };
    let (resnet, flat, solid) =
        (ResNet::new(18, 10)?, UNet2d::new(3, 2, &[8, 16, 32])?, UNet3d::new(1, 2, &[4, 8])?);
    save("resnet", &resnet, &[3, 64, 64], &|x| resnet.forward(x))?;
    save("unet2d", &flat, &[3, 27, 34], &|x| flat.forward(x))?;
    save("unet3d", &solid, &[1, 9, 8, 7], &|x| solid.forward(x))?;
    for name in ["plain", "stable"] {
        let speech = Wav2Vec2::load(folder.path().join(name))?;
        save(name, &speech, &[4000], &|x| speech.forward(x))?;
    }
    python("onnx_runtime", folder);
    Ok(())
}
