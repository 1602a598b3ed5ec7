//! Modules and optimizers.

use faltung::nn::{self, Module, Param};
use faltung::{Conv, Result, Tensor, optim};

use crate::assert_close;

#[derive(Clone)]
struct Block {
    conv: nn::Conv2d,
    r#in: Option<Box<nn::Linear>>,
}
faltung::module!(Block { conv, r#in });

#[derive(Clone)]
struct Net {
    blocks: Vec<Block>,
    scale: Param,
    tied: Param,
}
faltung::module!(Net { blocks, scale, tied });

fn net() -> Result<Net> {
    let conv = || nn::Conv2d::new(4, 6, [3, 1], Conv::new().groups(2));
    let blocks = vec![
        Block { conv: conv()?.without_bias(), r#in: None },
        Block { conv: conv()?, r#in: Some(Box::new(nn::Linear::new(2, 3)?.without_bias())) },
    ];
    let scale = Param::new(Tensor::randn([])?)?;
    Ok(Net { blocks, tied: scale.clone(), scale })
}

#[test]
fn names_are_pytorchs_and_a_tied_parameter_is_trained_once() -> Result<()> {
    let net = net()?;
    let names = [
        "blocks.0.conv.weight",
        "blocks.1.conv.weight",
        "blocks.1.conv.bias",
        "blocks.1.in.weight",
        "scale",
    ];
    assert!(net.named_parameters().iter().map(|(name, _)| name).eq(names));
    assert_eq!(net.state_dict()["tied"], net.scale.get());

    net.scale.set(&Tensor::new(0.0)?)?;
    optim::Sgd::new(&net.clone()).lr(1.0).step(&net.scale.get().add(&net.tied)?.backward()?)?;
    assert_eq!(net.tied.get(), -2.0);
    Ok(())
}

#[test]
fn loading_names_every_misfit_and_then_changes_nothing() -> Result<()> {
    let (net, mut state) = (net()?, net()?.state_dict());
    let before = net.state_dict();
    state.retain(|name, _| !["scale", "tied"].contains(&name.as_str()));
    state.insert("extra".into(), Tensor::ones([1])?);
    state.insert("blocks.1.conv.bias".into(), Tensor::ones([1])?);
    assert_eq!(
        net.load_state_dict(&state).unwrap_err().to_string(),
        "load_state_dict: blocks.1.conv.bias has the shape [1], not [6]; scale is missing; tied \
         is missing; extra is not in the module"
    );
    assert_eq!(net.state_dict(), before);
    Ok(())
}

#[test]
fn an_error_names_the_first_of_many_misfits_and_counts_them() -> Result<()> {
    let layers = |inputs| (0..100).map(|_| nn::Linear::new(inputs, 1)).collect::<Result<Vec<_>>>();
    let (net, mut state) = (layers(1)?, layers(2)?.state_dict());
    let rename = |(name, tensor): (String, _)| match name.ends_with("bias") {
        true => (format!("module.{name}"), tensor),
        false => (name, tensor),
    };
    state = state.into_iter().map(rename).collect();
    let text = net.load_state_dict(&state).unwrap_err().to_string();
    for part in [
        "3.weight has the shape [1, 2], not [1, 1]; in all, 100 tensors have another shape",
        "3.bias is missing; in all, 100 tensors are missing",
        "module.0.bias is not in the module",
        "in all, 100 tensors are not in the module",
    ] {
        assert!(text.contains(part) && text.len() < 600, "{text}");
    }
    assert_eq!(net.load_matching(&state)?.missing.len(), 100);

    let mut optimizer = optim::Sgd::new(&net);
    state.extend(optimizer.state_dict());
    let text = optimizer.load_state_dict(&state).unwrap_err().to_string();
    assert!(text.ends_with(" and 195 more") && text.len() < 200, "{text}");

    let folder = tempfile::tempdir().unwrap();
    net.save(folder.path().join("net.safetensors"))?;
    let text = net[0].load(folder.path().join("net.safetensors")).unwrap_err().to_string();
    assert!(text.contains(r#"["0.", "1.", "10.", "11." and 96 more]"#), "{text}");
    Ok(())
}

#[test]
fn layers_start_evenly_within_the_root_of_their_fan_in() -> Result<()> {
    let weight = nn::Conv2d::new(32, 64, 5, Conv::new().groups(2))?.weight.get();
    assert_close(&weight.amax(..)?, &Tensor::new(0.05)?, 1e-3);
    assert_close(&weight.amin(..)?, &Tensor::new(-0.05)?, 1e-3);
    Ok(())
}

/// The parameter after three steps on `Σ (w² + w)` from `[1, -2]`.
fn descend<O>(
    make: impl Fn(&Param) -> O,
    step: impl Fn(&mut O, &faltung::Grads) -> Result<()>,
) -> Result<Tensor> {
    let w = Param::new(Tensor::new([1., -2.])?)?;
    let mut optimizer = make(&w);
    for _ in 0..3 {
        let grads = w.get().square()?.add(&w)?.sum(..)?.backward()?;
        step(&mut optimizer, &grads)?;
    }
    Ok(w.get())
}

#[test]
fn optimizers_step_as_pytorchs_do() -> Result<()> {
    let sgd = |nesterov| {
        descend(
            |w| optim::Sgd::new(w).lr(0.1).momentum(0.9).weight_decay(0.1).nesterov(nesterov),
            optim::Sgd::step,
        )
    };
    let adam = descend(
        |w| optim::AdamW::new(w).lr(0.1).betas(0.8, 0.9).weight_decay(0.1),
        optim::AdamW::step,
    )?;
    assert_close(&sgd(false)?, &Tensor::new([-0.440291, -0.513248])?, 1e-12);
    assert_close(&sgd(true)?, &Tensor::new([-0.683548589, -0.262143392])?, 1e-12);
    assert_close(&adam, &Tensor::new([0.6743983146426, -1.6448357014967])?, 1e-12);
    Ok(())
}

#[test]
fn adam_on_sparse_gradients_steps_as_pytorchs_sparse_adam() -> Result<()> {
    let table = Param::new(Tensor::new([[1.], [2.], [3.]])?)?;
    let mut adam = optim::AdamW::new(&table).lr(0.1).eps(0.1).weight_decay(0.0);
    for ids in [[0, 0], [2, 0], [2, 2]] {
        let rows =
            Tensor::new(ids)?.embedding_with(&table.get(), faltung::Lookup::new().sparse(true))?;
        adam.step(&rows.square()?.sum(..)?.backward()?)?;
    }
    assert_close(&table.get(), &Tensor::new([[0.8902994327668], [2.0], [2.8842655847037]])?, 1e-12);
    Ok(())
}

#[test]
fn a_snapshot_keeps_its_ties_and_shares_nothing_that_changes() -> Result<()> {
    let net = net()?;
    let (copy, before) = (net.snapshot(), net.state_dict());
    copy.scale.set(&Tensor::new(5.0)?)?;
    copy.freeze();
    assert!(copy.tied.get() == 5.0 && net.state_dict() == before && net.scale.get().is_tracked());
    Ok(())
}

#[test]
fn accumulated_and_clipped_gradients_stay_sparse() -> Result<()> {
    let table = nn::Embedding::new_with(100, 1, faltung::Lookup::new().sparse(true))?;
    let mut total = faltung::Grads::default();
    for ids in [[7, 2, 2, 7], [7, 7, 2, 2]] {
        total.accumulate(table.forward(&Tensor::new(ids)?)?.sum(..)?.backward()?)?;
    }
    total.scale(0.5)?;
    assert!((optim::clip_grad_norm(&table, &mut total, 2f64.sqrt())? - 8f64.sqrt()).abs() < 1e-6);
    let (ids, rows) = total.rows(&table.weight).unwrap();
    assert_eq!(ids, [2, 7]);
    assert_close(&rows, &Tensor::ones([2, 1])?, 1e-5);
    Ok(())
}

#[test]
fn batch_norm_folds_into_a_grouped_transposed_convolution() -> Result<()> {
    let conv = nn::ConvTranspose1d::new(4, 6, 3, Conv::new().groups(2).stride(2))?;
    let (norm, x) = (nn::BatchNorm1d::new(6)?, Tensor::randn([3, 4, 5])?);
    norm.parameters().iter().try_for_each(|param| param.set(&Tensor::randn([6])?))?;
    norm.forward(&conv.forward(&x)?)?;
    norm.eval();
    assert_close(
        &conv.fold_batch_norm(&norm)?.forward(&x)?,
        &norm.forward(&conv.forward(&x)?)?,
        1e-5,
    );
    Ok(())
}

#[test]
fn steps_in_half_precision_follow_the_fused_ones() -> Result<()> {
    let run = |dtype, make: fn(&Param) -> Box<optim::Optimizer>| {
        let w = Param::new(Tensor::linspace(-2., 2., 40)?.to_dtype(dtype)?)?;
        let mut optimizer = make(&w);
        (0..3).try_for_each(|_| optimizer.step(&w.get().square()?.sum(..)?.backward()?))?;
        Ok::<_, faltung::Error>(w.get())
    };
    let choices: [fn(&Param) -> Box<optim::Optimizer>; 3] = [
        |w| Box::new(optim::Sgd::new(w).lr(0.1).momentum(0.9).nesterov(true).weight_decay(0.5)),
        |w| Box::new(optim::Adam::new(w).lr(0.1).betas(0.5, 0.5).weight_decay(0.5)),
        |w| Box::new(optim::AdamW::new(w).lr(0.1).betas(0.5, 0.5).weight_decay(0.5)),
    ];
    for make in choices {
        assert_close(&run(faltung::DType::F16, make)?, &run(faltung::DType::F32, make)?, 1e-2);
    }
    Ok(())
}

#[test]
fn initialisers_have_pytorchs_spread_and_range() -> Result<()> {
    use faltung::Activation::{LeakyRelu, Relu, Tanh};
    use nn::init::{self, Fan};

    faltung::manual_seed(0);
    // The fan-in is 200, and the fan-out 800.
    let weight = &nn::Param::new(Tensor::zeros([200, 50, 2, 2])?)?;
    let check = |done: Result<()>, mean: f64, std: f64, reach: f64| {
        let values = done.and_then(|()| weight.get().sub(mean))?;
        assert!((values.square()?.mean(..)?.sqrt()?.item::<f64>()? - std).abs() <= 0.02 * std);
        assert!(values.abs()?.max()?.item::<f64>()? <= 1.0001 * reach * std && values.is_tracked());
        Result::Ok(())
    };
    let (flat, bell) = (3f64.sqrt(), 6.0);
    check(init::constant(weight, 2.0), 2.0, 0.0, flat)?;
    check(init::uniform(weight, 1.0, 3.0), 2.0, 1.0 / flat, flat)?;
    check(init::normal(weight, 1.0, 2.0), 1.0, 2.0, bell)?;
    check(init::trunc_normal(weight, 0.0, 1.0, -1.0, 1.0), 0.0, 0.5396, 1.0 / 0.5396)?;
    check(init::kaiming_normal(weight, Fan::In, Relu), 0.0, 0.1, bell)?;
    check(init::kaiming_normal(weight, Fan::In, Tanh), 0.0, 5.0 / 3.0 / 200f64.sqrt(), bell)?;
    check(init::kaiming_uniform(weight, Fan::Out, LeakyRelu(3.0)), 0.0, 4000f64.powf(-0.5), flat)?;
    check(init::xavier_normal(weight, 2.0), 0.0, 0.008f64.sqrt(), bell)?;
    check(init::xavier_uniform(weight, 1.0), 0.0, 0.002f64.sqrt(), flat)?;
    assert!(init::xavier_normal(&nn::Param::new(Tensor::zeros([3])?)?, 1.0).is_err());
    Ok(())
}
