//! What the engine does, whatever the rules.

use std::sync::{Arc, Mutex};

use faltung::autograd::{Backward, checkpoint, grad, grad_with};
use faltung::{DType, Norm, Result, Tensor, no_grad};

use crate::{grad_of_sum, leaf};

#[test]
fn derivatives_go_to_any_order() -> Result<()> {
    let x = leaf(2.0);
    let mut y = x.square()?.square()?;
    for expected in [32., 48., 48., 24.] {
        y = y.backward_with(Backward::new().create_graph(true))?.get(&x)?;
        assert_eq!(y, expected);
    }
    Ok(())
}

#[test]
fn a_gradient_has_the_dtype_of_its_leaf() -> Result<()> {
    let (x, y) = (leaf([1f32, 2.]), leaf([3f64, 4.]));
    let grads = x.mul(&y)?.sum(..)?.backward()?;
    assert_eq!((grads.get(&x)?.dtype(), grads.get(&y)?.dtype()), (DType::F32, DType::F64));
    assert_eq!(grads.get(&x)?, [3., 4.]);
    assert!(!x.to_dtype(DType::I64)?.is_tracked() && !x.argmax(0)?.is_tracked());
    Ok(())
}

#[test]
fn only_what_is_asked_for_is_run_and_freed() -> Result<()> {
    let (x, w) = (leaf(2.0), leaf(3.0));
    let below = x.exp()?;
    assert_eq!(grad(&below.mul(&w)?, &[&w])?, [2f64.exp()]);
    assert_eq!(below.backward()?.get(&x)?, 2f64.exp());
    assert!(below.backward().unwrap_err().to_string().contains("freed what exp saved"));
    Ok(())
}

#[test]
fn outputs_may_depend_on_each_other_and_inputs_repeat() -> Result<()> {
    let x = leaf(2.0);
    let h = x.square()?;
    let grads = grad_with(&[&h, &h.square()?, &h], &[&x, &h, &x], Backward::new())?;
    assert_eq!(grads.into_iter().flatten().collect::<Vec<_>>(), [40., 10., 40.]);
    Ok(())
}

#[test]
fn adding_in_place_changes_no_gradient_that_others_hold() -> Result<()> {
    let (x, y, upstream) = (leaf([1., 2.]), leaf([1., 2.]), Tensor::new([1., 10.])?);
    let grads = (&x + &y + &x).backward_with(Backward::new().upstream(&upstream))?;
    assert!(grads.get(&x)? == [2., 20.] && grads.get(&y)? == [1., 10.] && upstream == [1., 10.]);
    Ok(())
}

#[test]
fn later_layers_are_delivered_first() -> Result<()> {
    let weights = [leaf(1.0), leaf(2.0), leaf(3.0)];
    let output = weights.iter().try_fold(Tensor::new(1.0)?, |x, w| x.mul(w.neg()?))?;
    let mut order = Vec::new();
    output.backward_each(Backward::new(), |leaf, _| {
        order.push(Some(leaf));
        Ok(())
    })?;
    assert!(order.into_iter().eq(weights.iter().rev().map(Tensor::leaf)));
    Ok(())
}

#[test]
fn nothing_flows_through_what_is_untracked() -> Result<()> {
    let x = leaf([3.0]);
    assert_eq!(grad_of_sum(&(&x * x.detach() * no_grad(|| &x * 2)), &x)?, [18.]);
    Ok(())
}

#[test]
fn threads_share_a_retained_graph() -> Result<()> {
    let x = leaf([1., 2.]);
    let y = x.square()?.sum(..)?;
    let pass = || {
        assert_eq!(
            y.backward_with(Backward::new().retain_graph(true)).unwrap().get(&x).unwrap(),
            [2., 4.]
        )
    };
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..100).for_each(|_| pass())))
    });
    Ok(())
}

#[test]
fn a_view_that_changes_nothing_has_its_own_gradient() -> Result<()> {
    let x = leaf([1., 1.]);
    for view in [x.reshape([2])?, x.expand([2])?] {
        assert_eq!(grad_of_sum(&(&x * &x + &view), &view)?, [1., 1.]);
    }
    Ok(())
}

#[test]
fn a_checkpoint_replays_dropout_and_updates_statistics_once() -> Result<()> {
    let run = |checkpointed: bool| {
        faltung::manual_seed(3);
        let (x, running) = (
            crate::randn(&[8, 3]).requires_grad()?,
            Arc::new(Mutex::new([Tensor::zeros([3])?, Tensor::ones([3])?])),
        );
        let shared = running.clone();
        let layer = move |x: &[Tensor]| {
            let normal = x[0]
                .to_dtype(DType::F32)?
                .batch_norm_training(Some(shared.lock().unwrap().each_mut()), Norm::new())?;
            Ok(vec![normal.dropout(0.5)?.exp()?])
        };
        let y =
            if checkpointed { checkpoint(&[&x], layer)? } else { layer(std::slice::from_ref(&x))? };
        let gradient = grad_of_sum(&y[0], &x)?;
        Result::Ok([gradient, running.lock().unwrap()[1].clone(), Tensor::rand([1])?])
    };
    assert_eq!(run(true)?, run(false)?);
    Ok(())
}

#[test]
fn a_custom_gradient_of_the_wrong_shape_is_an_error() -> Result<()> {
    let x = leaf([1., 2.]);
    let y = faltung::autograd::custom("odd", &[&x], &[&x], &[], |_| {
        Ok(vec![Some(Tensor::ones([3])?)])
    })?;
    assert_eq!(
        grad_of_sum(&y[0], &x).unwrap_err().to_string(),
        "grad: input 0 of odd has the shape [2], but its gradient has [3]"
    );
    Ok(())
}

#[test]
fn the_three_passes_of_a_convolution_are_adjoint() -> Result<()> {
    for (inputs, outputs, groups, stride, dilation) in
        [(3, 20, 1, 2, 1), (32, 48, 1, 1, 1), (24, 24, 24, 1, 2), (16, 8, 4, 3, 1)]
    {
        let x = crate::randn(&[2, inputs, 17, 20]).requires_grad()?;
        let w = crate::randn(&[outputs, inputs / groups, 3, 3]).requires_grad()?;
        let y = x.conv2d(
            &w,
            None,
            faltung::Conv::new().stride(stride).padding(1).dilation(dilation).groups(groups),
        )?;
        let total = y.mul(crate::randn(y.shape()))?.sum(..)?;
        for (input, gradient) in
            [&x, &w].into_iter().zip(faltung::autograd::grad(&total, &[&x, &w])?)
        {
            crate::assert_close(&input.mul(gradient)?.sum(..)?, &total, 1e-11);
        }
    }
    Ok(())
}
