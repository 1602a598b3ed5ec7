//! Layers and files against PyTorch and NumPy. `cargo test -- --ignored` runs these, with a
//! `python` that has the Python package's test dependencies.

use std::path::Path;
use std::process::Command;

use faltung::nn::{self, Layer, Module};
use faltung::{Activation, Conv, DType, PadMode, Pool, Result, Tensor, io, optim};

fn python(case: &str, folder: &Path) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pytorch/reference.py");
    assert!(Command::new("python").args([script, case]).arg(folder).status().unwrap().success());
}

/// Compares a step of training, and then evaluation, with what PyTorch recorded.
fn compare<M: Module>(
    path: &Path,
    module: M,
    call: impl Fn(&M, &[Tensor]) -> Result<Tensor>,
) -> Result<()> {
    let saved = io::load(path.with_extension("pt"))?;
    let close = |what: &str, got: &Tensor, want: &Tensor| {
        assert_eq!(got.shape(), want.shape(), "{path:?} {what}");
        let error: f64 = got.sub(want)?.abs()?.amax(..)?.item()?;
        assert!(error < 1e-10, "{path:?} {what}: {error}");
        Ok(())
    };
    module.to_dtype(DType::F64)?;
    module.load_state_dict(&io::under(&saved, "before."))?;
    let inputs = Vec::from_iter(io::under(&saved, "inputs.").into_values());
    let output = call(&module, &inputs)?;
    close("training", &output, &saved["training"])?;
    optim::Sgd::new(&module).lr(0.1).step(&output.sin()?.sum(..)?.backward()?)?;
    module.eval();
    close("evaluation", &call(&module, &inputs)?, &saved["evaluation"])?;
    let ours = module.state_dict();
    module.load_state_dict(&io::under(&saved, "after."))?;
    module.state_dict().iter().try_for_each(|(name, want)| close(name, &ours[name], want))
}

fn joined(tensors: &[Tensor]) -> Result<Tensor> {
    Tensor::cat(&tensors.iter().map(|tensor| tensor.flatten(0, -1)).collect::<Result<Vec<_>>>()?, 0)
}

#[test]
#[ignore = "needs PyTorch"]
fn layers_load_train_and_evaluate_as_pytorchs() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    python("layers", folder.path());
    let at = |name: &str| folder.path().join(name);
    let layer =
        |name: &str, layer: &dyn Layer| compare(&at(name), layer, |layer, x| layer.forward(&x[0]));

    let same = Conv::new().same_padding().dilation(2).groups(2);
    layer("reflect", &nn::Conv1d::new(4, 6, 4, same)?.padding_mode(PadMode::Reflect))?;
    let strided = Conv::new().stride(2).padding([1, 2]);
    layer("circular", &nn::Conv2d::new(2, 3, 3, strided)?.padding_mode(PadMode::Circular))?;
    layer(
        "replicate",
        &nn::Conv3d::new(2, 3, 2, Conv::new().padding(1))?.padding_mode(PadMode::Replicate),
    )?;
    let options = Conv::new().stride(2).padding(1).output_padding(1).groups(2);
    layer("transposed", &nn::ConvTranspose2d::new(4, 6, 3, options)?)?;
    layer("batch", &nn::BatchNorm1d::new(3)?.eps(1e-3).momentum(None))?;
    layer("instance", &nn::InstanceNorm2d::new(3)?.affine(true)?.track_running_stats(true)?)?;
    layer("group", &nn::GroupNorm::new(2, 4)?)?;
    let stages = nn::Sequential::new()
        .then(nn::Conv2d::new(2, 4, 3, Conv::new())?)
        .then(nn::BatchNorm2d::new(4)?)
        .then(Activation::Relu)
        .then(nn::MaxPool2d::new(Pool::new(2)))
        .then_fn(|x| x.flatten(1, -1))
        .then(nn::LayerNorm::new([16])?)
        .then(nn::Linear::new(16, 3)?);
    layer("sequential", &stages)?;
    layer(
        "weight_norm",
        &nn::WeightNorm::new_with(nn::Conv1d::new(2, 3, 4, Conv::new())?, Some(2))?,
    )?;
    layer("spectral", &nn::SpectralNorm::new(nn::ConvTranspose1d::new(2, 3, 2, Conv::new())?)?)?;
    layer("old_weight_norm", &nn::WeightNorm::new(nn::Linear::new(4, 3)?)?)?;
    let old = nn::SpectralNorm::new(nn::Linear::new(4, 3)?)?;
    let saved = io::load(at("old_spectral.pt"))?;
    old.to_dtype(DType::F64)?;
    old.load_state_dict(&io::under(&saved, "after."))?;
    old.eval();
    assert!(
        (old.forward(&saved["inputs.0"])? - &saved["evaluation"]).abs()?.amax(..)?.item::<f64>()?
            < 1e-10
    );

    let stack = nn::Recurrent::new().num_layers(2);
    compare(
        &at("lstm"),
        nn::Lstm::new(3, 4, stack.batch_first(true).bidirectional(true))?,
        |lstm, x| {
            let (output, (hidden, cell)) =
                lstm.forward(&x[0], Some(&(x[1].clone(), x[2].clone())))?;
            joined(&[output, hidden, cell])
        },
    )?;
    compare(&at("gru"), nn::Gru::new(3, 4, stack)?, |gru, x| {
        joined(&<[_; 2]>::from(gru.forward(&x[0], None)?))
    })?;
    compare(
        &at("attention"),
        nn::MultiheadAttention::new_with(6, 2, 3, 5)?.batch_first(true),
        |layer, x| {
            layer.forward_with(
                &x[0],
                &x[1],
                &x[2],
                nn::AttentionMask::new().key_padding_mask(&x[3]),
            )
        },
    )?;
    compare(&at("causal"), nn::MultiheadAttention::new(6, 3)?, |layer, x| {
        layer.forward_with(&x[0], &x[0], &x[0], nn::AttentionMask::new().causal(true))
    })
}

#[test]
#[ignore = "needs PyTorch"]
fn files_go_both_ways_and_nothing_in_them_runs() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    python("files", folder.path());
    let at = |name: &str| folder.path().join(name);
    let expected = io::load(at("expected.safetensors"))?;
    let forms = [
        ("safetensors", 18),
        ("sharded", 18),
        ("pt", 18),
        ("protocol5.bin", 15),
        ("legacy.pth", 15),
        ("npz", 17),
        ("swapped.npz", 17),
    ];
    for (form, count) in forms {
        let state = io::load(at(&format!("same.{form}")))?;
        assert_eq!(state.len(), count, "{form}");
        for (name, tensor) in &state {
            assert_eq!(tensor.to_dtype(DType::F64)?, expected[name], "{name} in {form}");
        }
        assert_eq!([state["int8"].dtype(), state["float16"].dtype()], [DType::I32, DType::F16]);
    }

    let nested = io::load(at("nested.pt"))?;
    assert!(
        nested["epoch"] == 3 && nested["args.lr"] == 0.5 && nested["list.1.7"] == -(1i64 << 40)
    );
    assert!(!Path::new("sprung").exists() && !at("sprung").exists());
    let layer = nn::Linear::new(2, 3)?;
    layer.load(at("nested.pt"))?;
    assert_eq!(layer.weight.get(), nested["model.module.weight"]);
    for (name, hint) in
        [("whole.pt", "False).state_dict()"), ("whole.legacy.pt", "[\"ema\"].state_dict()")]
    {
        let error = io::load(at(name)).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(hint), "{error}");
    }
    assert!(io::load_tensor(at("objects.npy")).unwrap_err().to_string().contains("dtype |O"));

    // Whatever is done to a file, it loads or gives an error.
    for name in ["same.pt", "same.legacy.pth", "same.swapped.npz", "same.safetensors"] {
        let whole = std::fs::read(at(name)).unwrap();
        for place in 0..whole.len() {
            let mut changed = whole.clone();
            changed[place] = changed[place].wrapping_mul(3).wrapping_add(place as u8 | 1);
            std::fs::write(at("changed"), changed).unwrap();
            _ = faltung::catch_warnings(|| io::load(at("changed")));
            std::fs::write(at("cut"), &whole[..place]).unwrap();
            assert!(place % 7 > 0 || io::load(at("cut")).is_err(), "{name} cut at {place}");
        }
    }

    let state = io::load(at("same.pt"))?;
    io::save(&state, at("ours.safetensors"))?;
    io::save(&state, at("ours.npz"))?;
    io::save_tensor(&state["permuted"], at("ours.npy"))?;
    python("read_back", folder.path());
    Ok(())
}
