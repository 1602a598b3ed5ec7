//! Inputs on which other tensor libraries failed their users.

use faltung::{Conv, DType, Pool, Result, Tensor};

use crate::{assert_close, grad_of_sum, leaf, randn};

/// A grouped convolution by its definition, in operations that take no notice of memory order.
fn by_definition(x: &Tensor, w: &Tensor, padding: usize, groups: usize) -> Result<Tensor> {
    let (&[batch, _, height, width], &[outputs, inputs, rows, columns]) = (x.shape(), w.shape())
    else {
        panic!("2D")
    };
    let selection = |size: usize, taps: usize| {
        let positions = size + 2 * padding + 1 - taps;
        let meets = |i: usize| f64::from(i / size / taps + i / size % taps == i % size + padding);
        Tensor::from_slice(
            &Vec::from_iter((0..positions * taps * size).map(meets)),
            [positions * taps, size],
        )
    };
    let patches = selection(height, rows)?.matmul(x)?.linear(&selection(width, columns)?, None)?;
    let patches = patches.reshape([
        batch,
        groups,
        1,
        inputs,
        patches.size(2)? / rows,
        rows,
        patches.size(3)? / columns,
        columns,
    ])?;
    patches
        .mul(w.reshape([groups, outputs / groups, inputs, 1, rows, 1, columns])?)?
        .sum([3, 5, 7])?
        .flatten(1, 2)
}

#[track_caller]
fn assert_as_defined(y: Tensor, [x, w]: [&Tensor; 2], defined: Tensor) -> Result<()> {
    assert_close(&y, &defined, 1e-12);
    let upstream = randn(y.shape());
    let [got, want] = [y, defined].map(|y| (y * &upstream).sum(..)?.backward());
    let (got, want) = (got?, want?);
    assert_close(&got.get(x)?, &want.get(x)?, 1e-12);
    assert_close(&got.get(w)?, &want.get(w)?, 1e-12);
    Ok(())
}

fn leaves(x: &[usize], w: &[usize]) -> [Tensor; 2] {
    [x, w].map(|shape| randn(shape).requires_grad().unwrap())
}

#[test]
fn ambiguous_strides() -> Result<()> {
    let [x, w] = &leaves(&[1, 4, 4, 4], &[2, 4, 3, 3]);
    assert_as_defined(
        x.conv2d(w, None, Conv::new().padding(1))?,
        [x, w],
        by_definition(x, w, 1, 1)?,
    )
}

#[test]
fn weight_is_a_view() -> Result<()> {
    let [x, w] = &leaves(&[1, 2, 3, 3], &[2, 2, 2, 2]);
    let view = &w.transpose(0, 1)?;
    assert_as_defined(
        x.conv2d(view, None, Conv::new())?,
        [x, w],
        by_definition(x, &view.contiguous()?, 0, 1)?,
    )
}

#[test]
fn odd_strides_on_axes_of_size_one() -> Result<()> {
    let [x, w] = &leaves(&[1, 1, 16], &[8, 16, 1]);
    let view = &x.transpose(1, 2)?;
    assert_as_defined(view.conv1d(w, None, Conv::new())?, [x, w], w.squeeze(2)?.matmul(view)?)
}

#[test]
fn depthwise_with_a_channel_multiplier() -> Result<()> {
    let [x, w] = &leaves(&[2, 4, 5, 5], &[8, 1, 3, 3]);
    assert_as_defined(x.conv2d(w, None, Conv::new().groups(4))?, [x, w], by_definition(x, w, 0, 4)?)
}

#[test]
fn the_stride_leaves_input_unused() -> Result<()> {
    let (x, w) = (Tensor::randn([1, 2, 11])?.requires_grad()?, Tensor::ones([3, 2, 4])?);
    let row = [3., 3., 3., 3., 3., 3., 3., 3., 0., 0., 0.];
    assert_eq!(grad_of_sum(&x.conv1d(&w, None, Conv::new().stride(4))?, &x)?, [[row; 2]]);
    Ok(())
}

#[test]
fn padding_wider_than_the_kernel() -> Result<()> {
    let (x, w, bias) =
        (Tensor::randn([1, 2, 4, 5])?, Tensor::randn([3, 2, 3, 3])?, Tensor::new([1f32, 2., 3.])?);
    let y = x.conv2d(&w, Some(&bias), Conv::new().padding(4))?;
    assert_eq!(y.shape(), [1, 3, 10, 11]);
    for (dim, rings) in [(2, [0, 1, 8, 9]), (3, [0, 1, 9, 10])] {
        let rings = y.index_select(dim, &Tensor::new(rings)?)?;
        assert_eq!(rings, bias.reshape([3, 1, 1])?.expand(rings.shape())?);
    }
    Ok(())
}

#[test]
fn output_padding() -> Result<()> {
    let with = |extra| {
        randn(&[1, 2, 3]).conv_transpose1d(
            &randn(&[2, 1, 4]),
            None,
            Conv::new().stride(3).output_padding(extra),
        )
    };
    assert_eq!(with(2)?.shape(), [1, 1, 12]);
    assert!(with(3).unwrap_err().to_string().contains("output_padding 3"));
    Ok(())
}

#[test]
fn empty_batch() -> Result<()> {
    let ([x, w], bias) = (leaves(&[0, 3, 5, 5], &[4, 3, 3, 3]), leaf([1., 2., 3., 4.]));
    let y = x.conv2d(&w, Some(&bias), Conv::new())?;
    let grads = y.sum(..)?.backward()?;
    assert_eq!(y.shape(), [0, 4, 3, 3]);
    assert!(
        grads.get(&w)? == w.zeros_like()?
            && grads.get(&bias)? == [0.; 4]
            && grads.get(&x)?.shape() == x.shape()
    );
    Ok(())
}

#[test]
fn sizes_near_overflow() -> Result<()> {
    let options = Conv::new().padding(i32::MAX as usize).stride(i32::MAX as usize);
    assert_eq!(
        Tensor::ones([1, 1, 8])?.conv1d(&Tensor::ones([1, 1, 3])?, None, options)?,
        [[[0., 3., 0.]]]
    );
    Ok(())
}

#[test]
fn ceil_mode_does_not_count_the_overhang() -> Result<()> {
    assert_eq!(
        Tensor::new([[2., 4., 6., 8., 10.]])?.avg_pool1d(Pool::new(2).ceil_mode(true))?,
        [[3., 7., 10.]]
    );
    Ok(())
}

#[test]
fn pooling_keeps_nan() -> Result<()> {
    let x = leaf([[[2., f32::NAN], [7., 3.]]]);
    let y = x.max_pool2d(Pool::new(2))?;
    assert!(y.item::<f32>()?.is_nan());
    assert_eq!(grad_of_sum(&y, &x)?, [[[0., 1.], [0., 0.]]]);
    Ok(())
}

#[test]
fn ties() -> Result<()> {
    let x = leaf([[0., 5., 5., 5.]]);
    assert_eq!(grad_of_sum(&x.max_pool1d(Pool::new(4))?, &x)?, [[0., 1., 0., 0.]]);
    assert_eq!(grad_of_sum(&x.amax(1)?, &x)?, [[0., 1. / 3., 1. / 3., 1. / 3.]]);
    Ok(())
}

#[test]
fn overlapping_windows_and_padding_that_is_not_zero() -> Result<()> {
    let x = Tensor::from_slice(&Vec::from_iter((1..=25).map(|i| -i as f32)), [1, 1, 5, 5])?
        .requires_grad()?;
    let y = x.max_pool2d(Pool::new(3).stride(1).padding(1))?;
    let wins = Tensor::new([2f32, 1., 1., 1., 0.])?;
    assert_eq!(y.amax(..)?, -1.);
    assert_eq!(grad_of_sum(&y, &x)?.squeeze(..)?, wins.unsqueeze(1)? * wins);
    Ok(())
}

#[test]
fn both_operands_broadcast() -> Result<()> {
    let [a, b] = leaves(&[2, 1], &[1, 3]);
    let grads = (&a + &b).sum(..)?.backward()?;
    assert!(grads.get(&a)? == [[3.], [3.]] && grads.get(&b)? == [[2., 2., 2.]]);
    Ok(())
}

#[test]
fn a_tensor_used_twice() -> Result<()> {
    let x = leaf(1.0);
    let h: Tensor = 2.0 * &x;
    assert_eq!((&h * &h + &h + &x * &h).backward()?.get(&x)?, 14.);
    Ok(())
}

#[test]
fn a_deep_graph_fits_a_small_stack() {
    let work = || {
        let x = leaf(1.0);
        let deep = || (0..100_000).fold(x.clone(), |y, _| &y + &y * 1e-6);
        drop(deep());
        drop((0..100_000).fold(x.clone(), |y, _| &y * &y));
        deep().backward()?.get(&x)?.item::<f64>()
    };
    let slope =
        std::thread::Builder::new().stack_size(2 << 20).spawn(work).unwrap().join().unwrap();
    assert!((slope.unwrap() - (1.0 + 1e-6f64).powi(100_000)).abs() < 1e-9);
}

#[test]
fn half_precision_is_summed_in_single() -> Result<()> {
    let ones = |len| Tensor::ones([len])?.to_dtype(DType::F16);
    assert!(ones(4096)?.sum(..)? == 4096. && ones(70_000)?.mean(..)? == 1.);
    Ok(())
}

#[test]
fn repeated_indices() -> Result<()> {
    let table = randn(&[3, 2]).requires_grad()?;
    assert_eq!(
        grad_of_sum(&Tensor::new([1, 1, 0, 1])?.embedding(&table)?, &table)?,
        [[1., 1.], [3., 3.], [0., 0.]]
    );
    Ok(())
}

#[test]
fn softmax_of_rows_that_are_not_finite() -> Result<()> {
    let infinity = f32::INFINITY;
    // Longer rows take another kernel.
    for padding in [0, 30] {
        let rows = Tensor::new([[-infinity; 3], [0., infinity, 1.], [-infinity, 0., -infinity]])?;
        let y = rows
            .pad_with([0, padding], faltung::PadMode::Constant(f64::NEG_INFINITY))?
            .softmax(1)?
            .slice(1, ..3)?;
        assert!(y.slice(0, ..2)?.isnan()?.all(..)? == true && y.select(0, 2)? == [0., 1., 0.]);
    }
    Ok(())
}

#[test]
fn circular_convolution_at_odd_lengths() -> Result<()> {
    for len in [1, 3, 6, 7] {
        let (a, b) = (randn(&[len]), randn(&[len]));
        let (left, right) = (a.to_vec::<f64>()?, b.to_vec::<f64>()?);
        let wrapped =
            |k: usize| (0..len).map(|i| left[i] * right[(len + k - i) % len]).sum::<f64>();
        assert_close(
            &a.circular_conv(&b)?,
            &Tensor::new(Vec::from_iter((0..len).map(wrapped)))?,
            1e-13,
        );
    }
    Ok(())
}

#[test]
fn sizes_serve_as_positions() -> Result<()> {
    let (x, context) = (Tensor::new([1u8, 2, 3])?, 2usize);
    let len = x.size(0)?;
    assert_eq!(x.slice(0, len - context..)?.pad([context, 0])?, [0, 0, 2, 3]);
    assert!(x.select(0, context)? == 3 && x.narrow(0, context, 1)? == [3]);
    assert!(x.select(0, usize::MAX).is_err() && x.slice(0, ..usize::MAX)? == x);
    assert_eq!(x.one_hot(4)?.argmax(1)?, [1, 2, 3]);
    Ok(())
}

#[test]
fn a_loss_does_not_pair_each_example_with_every_target() -> Result<()> {
    let error = Tensor::ones([4, 1, 8])?.mse_loss(&Tensor::ones([4, 8])?).unwrap_err();
    assert!(error.to_string().contains("both be broadcast, to [4, 4, 8]"));
    Ok(())
}
