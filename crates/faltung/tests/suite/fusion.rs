//! Fused layers give what their parts give one after the other.

use faltung::autograd::{Backward, grad_with};
use faltung::internal::{FusedConv, FusedInput};
use faltung::{Activation, Conv, DType, Norm, Result, Tensor, manual_seed, no_grad, with_threads};

const ACTIVATIONS: [Activation; 13] = {
    use Activation::*;
    [
        Identity,
        Relu,
        Relu6,
        LeakyRelu(0.2),
        Gelu,
        GeluTanh,
        Silu,
        Hardswish,
        Hardsigmoid,
        Sigmoid,
        Mish,
        Tanh,
        Elu(0.5),
    ]
};

fn channels_last(shape: &[usize]) -> Result<Tensor> {
    let order =
        Vec::from_iter([0].into_iter().chain(2..shape.len()).chain([1]).map(|dim| shape[dim]));
    let back = Vec::from_iter([0, -1].into_iter().chain(1..shape.len() as isize - 1));
    Tensor::randn(order)?.permute(back)
}

/// The activation in `f64`, whose formulas are not those of the fused kernels.
fn activated(x: &Tensor, activation: Activation) -> Result<Tensor> {
    let mut x = x.to_dtype(DType::F64)?;
    x.activate_(activation)?;
    x.to_dtype(DType::F32)
}

#[track_caller]
fn assert_close(got: &Tensor, want: &Tensor, case: impl std::fmt::Debug) {
    assert_eq!(got.shape(), want.shape());
    let largest = |x: &Tensor| x.abs().unwrap().max().unwrap().item::<f32>().unwrap();
    assert!(largest(&(got - want)) <= 1e-4 * largest(want), "{case:?}");
}

#[test]
fn a_prologue_and_an_epilogue_work_with_each_algorithm() -> Result<()> {
    manual_seed(0);
    // The channels of the parts, the spatial sizes, the weight, and the options.
    type Sizes = &'static [usize];
    let layers: [(Sizes, Sizes, Sizes, Conv); 9] = [
        (&[5, 11], &[7, 9], &[24, 16, 1, 1], Conv::new()),
        (&[300, 1, 299], &[5, 3], &[8, 600, 1, 1], Conv::new().stride(2)),
        (&[32, 16], &[20, 23], &[32, 48, 3, 3], Conv::new().padding(1)),
        (&[32], &[300], &[32, 32, 7], Conv::new().padding(9).dilation(3)),
        (&[13, 7], &[9, 17], &[20, 1, 3, 3], Conv::new().padding(1).stride(2).groups(20)),
        (&[8, 16], &[5, 6, 7], &[12, 12, 3, 2, 3], Conv::new().padding(1).groups(2)),
        (&[6, 2], &[12, 30], &[1, 8, 5, 5], Conv::new().padding(2)),
        (&[16], &[4, 4], &[16, 16, 3, 3], Conv::new().padding(3).dilation(3)),
        (&[8], &[700], &[8, 1, 129], Conv::new().groups(8)),
    ];
    for (round, (channels, sizes, weight, options)) in layers.iter().cycle().take(45).enumerate() {
        let (all, weight) = (channels.iter().sum(), &Tensor::randn(weight)?);
        // Each part is cut out of a wider image.
        let part =
            |&own: &usize| channels_last(&[&[3, own + 2], *sizes].concat())?.narrow(1, 1, own);
        let parts = channels.iter().map(part).collect::<Result<Vec<_>>>()?;
        let factor =
            |samples: usize| Tensor::randn([&[samples, all][..], &vec![1; sizes.len()]].concat());
        let scale = (round % 4 != 0).then(|| factor(1 + round % 2 * 2)).transpose()?;
        let shift = (round % 5 != 0).then(|| factor(1)).transpose()?;
        let (before, activation) = (ACTIVATIONS[round % 11], ACTIVATIONS[round % 13]);

        let mut x = Tensor::cat(&parts, 1)?;
        scale.iter().try_for_each(|own| x.mul_(own))?;
        shift.iter().try_for_each(|own| x.add_(own))?;
        let (bias, direct) = (&Tensor::randn([weight.shape()[0]])?, options.clone().direct(true));
        let sums = activated(&x, before)?.fused_conv(
            weight,
            Some(bias),
            direct,
            None,
            Activation::Identity,
        )?;
        let residual = &sums.randn_like()?;
        let expected = activated(&sums.add(residual)?, activation)?;

        let (bias, residual, options) = (Some(bias), Some(residual), options.clone());
        let layer = FusedConv { weight, bias, options, is_transposed: false, residual, activation };
        let (parts, scale, shift) = (&Vec::from_iter(&parts), scale.as_ref(), shift.as_ref());
        let input = FusedInput { parts, scale, shift, activation: before };
        let fused = with_threads(1 + round % 3, || layer.try_run_on(&input))?.unwrap();
        assert_eq!(fused.shape(), expected.shape());
        let error = fused.sub(expected)?.abs()?.max()?.item::<f32>()?;
        assert!(error <= 1e-4 * sums.abs()?.max()?.item::<f32>()?, "round {round}");
    }
    Ok(())
}

#[test]
fn a_prologue_declines_what_its_kernel_cannot_do() -> Result<()> {
    let (x, weight) = (channels_last(&[1, 32, 24, 24])?, &Tensor::randn([32, 32, 3, 3])?);
    let (options, activation) = (Conv::new().padding(1), Activation::Identity);
    let layer =
        FusedConv { weight, bias: None, options, is_transposed: false, residual: None, activation };
    let declines = |x: &Tensor, scale: &Tensor| -> Result<bool> {
        let input = FusedInput { parts: &[x], scale: Some(scale), shift: None, activation };
        Ok(layer.try_run_on(&input)?.is_none())
    };
    let one = &Tensor::ones([])?;
    assert!(!declines(&x, one)? && !no_grad(|| declines(&x.requires_grad()?, one))?);
    assert!(declines(&x.contiguous()?, one)? && declines(&x.requires_grad()?, one)?);
    assert!(declines(&x, &Tensor::ones([24])?)? && declines(&x, &Tensor::ones([2, 32, 1, 1])?)?);
    assert!(declines(&x, &Tensor::new(f32::NAN)?)?);
    Ok(())
}

#[test]
fn a_fused_linear_layer_is_its_parts() -> Result<()> {
    manual_seed(0);
    let (weight, bias) = (&Tensor::randn([21, 10])?, &Tensor::randn([21])?);
    let shapes: [&[usize]; 3] = [&[10], &[1, 10], &[3, 37, 10]];
    for (shape, activation) in shapes.into_iter().cycle().zip(ACTIVATIONS) {
        let x = Tensor::randn(shape)?;
        let sums = x.linear(weight, Some(bias))?;
        for residual in [sums.randn_like()?, Tensor::randn([2, 1, 1, 21])?] {
            let expected = activated(&sums.add(&residual)?, activation)?;
            for x in [x.clone(), x.requires_grad()?] {
                let fused = x.fused_linear(weight, Some(bias), Some(&residual), activation)?;
                assert_close(&fused, &expected, (shape, activation));
                assert_eq!(fused.is_tracked(), x.is_tracked());
            }
        }
    }
    Ok(())
}

/// Checks the value and the first two derivatives of a `layer` with a fused epilogue in `f32`,
/// against the same layer followed by separate operations in `f64`. The last operand is the residual.
fn check_training(
    operands: &[Tensor],
    layer: impl Fn(&[Tensor], Option<&Tensor>, Activation) -> Result<Tensor>,
) -> Result<()> {
    for (activation, has_residual) in
        ACTIVATIONS.iter().flat_map(|&own| [(own, false), (own, true)])
    {
        let results = |dtype| {
            let own = operands.iter().map(|own| own.to_dtype(dtype)?.requires_grad());
            let own = own.collect::<Result<Vec<_>>>()?;
            let (residual, leaves) = (own.last(), &own[..own.len() - usize::from(!has_residual)]);
            let residual = residual.filter(|_| has_residual);
            let mut y = if dtype == DType::F32 {
                layer(&own, residual, activation)?
            } else {
                let sum = layer(&own, None, Activation::Identity)?;
                residual.map_or(Ok(sum.clone()), |residual| sum.add(residual))?
            };
            y.activate_(if dtype == DType::F32 { Activation::Identity } else { activation })?;
            let (loss, leaves) = (y.sin()?.sum(..)?, Vec::from_iter(leaves));
            let gradients = |of: &Tensor, options| grad_with(&[of], &leaves, options);
            let first = gradients(&loss, Backward::new().retain_graph(true))?;
            let tracked = gradients(&loss, Backward::new().create_graph(true))?.remove(0).unwrap();
            let second = gradients(&tracked.square()?.sum(..)?, Backward::new())?;
            let all = [Some(y)].into_iter().chain(first).chain(second);
            all.map(|own| own.unwrap().detach().to_dtype(DType::F32)).collect::<Result<Vec<_>>>()
        };
        let (gots, wants) = (with_threads(3, || results(DType::F32))?, results(DType::F64)?);
        for (index, (got, want)) in gots.iter().zip(&wants).enumerate() {
            assert_close(got, want, (activation, has_residual, operands[0].shape(), index));
        }
    }
    Ok(())
}

#[test]
fn norms_train_with_an_epilogue() -> Result<()> {
    manual_seed(0);
    for shape in [&[3, 20, 5, 3][..], &[1, 8, 301], &[2, 4, 3, 3]] {
        let vector = || Tensor::randn([shape[1]]);
        let operands = [channels_last(shape)?, vector()?, vector()?, Tensor::randn(shape)?];
        let (mean, variance) = (vector()?, vector()?.exp()?);
        for kind in 0..4 {
            check_training(&operands, |own, residual, activation| {
                let options = Norm::new().weight(&own[1]).bias(&own[2]).activation(activation);
                let (x, options) = (&own[0], residual.into_iter().fold(options, Norm::residual));
                match kind {
                    0 => x.batch_norm_training(None, options),
                    1 => x.instance_norm(None, options),
                    2 => x.group_norm(2, options),
                    _ => x.batch_norm(
                        &mean.to_dtype(x.dtype())?,
                        &variance.to_dtype(x.dtype())?,
                        options,
                    ),
                }
            })?;
        }
    }
    Ok(())
}

#[test]
fn products_train_with_an_epilogue() -> Result<()> {
    manual_seed(0);
    let shapes: [&[usize]; 4] = [&[2, 3, 5, 4], &[20, 3, 1, 2], &[20], &[2, 20, 5, 3]];
    check_training(
        &shapes.map(|shape| Tensor::randn(shape).unwrap()),
        |own, residual, activation| {
            own[0].fused_conv(&own[1], Some(&own[2]), Conv::new(), residual, activation)
        },
    )?;
    let shapes: [&[usize]; 4] = [&[3, 7, 5], &[9, 5], &[9], &[3, 7, 9]];
    check_training(
        &shapes.map(|shape| Tensor::randn(shape).unwrap()),
        |own, residual, activation| {
            own[0].fused_linear(&own[1], Some(&own[2]), residual, activation)
        },
    )
}

#[test]
fn the_gradient_of_a_gate_is_a_sum_of_products() -> Result<()> {
    for gate in [&[3, 10, 1, 1][..], &[10, 1, 1], &[7, 1], &[]] {
        let (x, gate) = (channels_last(&[3, 10, 7, 6])?, Tensor::randn(gate)?.requires_grad()?);
        let upstream = Tensor::randn(x.shape())?;
        let got = x.mul(&gate)?.backward_with(Backward::new().upstream(&upstream))?.get(&gate)?;
        let spread = gate.expand(x.shape())?;
        let want = spread.backward_with(Backward::new().upstream(upstream.mul(&x)?))?.get(&gate)?;
        assert_close(&got, &want, gate.shape());
    }
    Ok(())
}
