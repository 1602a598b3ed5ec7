//! One member of each family, without timm. `tests/reference` compares them all with it.

use faltung::image::Preprocess;
use faltung::nn::{Layer, Module};
use faltung::{Result, Tensor};
use faltung_models::Classifier;

#[test]
fn each_has_timms_size_and_is_the_same_saved_folded_and_traced() -> Result<()> {
    // The number of parameters that timm gives each with 1,000 classes.
    for (name, parameters) in [
        ("mobilenetv3_small_100", 2_542_856),
        ("tf_efficientnet_lite0", 4_652_008),
        ("convnextv2_atto", 3_708_400),
        ("convnext_atto_ols", 3_702_912),
    ] {
        let labels = Vec::from_iter((0..1000).map(|class| class.to_string()));
        let mut preprocess = Preprocess::new([32, 40]);
        preprocess.squash = true;
        let model = Classifier::new(name, preprocess, labels)?;
        assert_eq!(
            model.parameters().iter().map(|own| own.get().numel()).sum::<usize>(),
            parameters,
            "{name}"
        );

        let x = Tensor::randn([3, 3, 32, 40])?;
        let grads = model.forward(&x)?.square()?.sum(..)?.backward()?;
        model.parameters().iter().try_for_each(|own| grads.get(own).map(drop))?;
        model.eval();
        let (want, folder) = (model.forward(&x)?, tempfile::tempdir().unwrap());
        model.save_folder(&folder)?;
        let loaded = Classifier::load(&folder)?;
        assert_eq!(loaded.preprocess, model.preprocess);
        let traced = faltung_graph::trace(&x.narrow(0, 0, 1)?, |x| model.forward(x))?;
        for got in [loaded.forward(&x)?, model.folded()?.forward(&x)?, traced.forward(&x)?] {
            let error = got.sub(&want)?.abs()?.max()?.div(want.abs()?.max()?)?;
            assert!(error.item::<f32>()? < 1e-4, "{name}: {error}");
        }
    }
    Ok(())
}

#[test]
fn an_unknown_architecture_gets_its_relatives_named() {
    let error = Classifier::new("convnext_giant", Preprocess::new([8, 8]), Vec::new()).unwrap_err();
    assert!(error.to_string().contains("convnext_tiny") && !error.to_string().contains("resnet"));
}
