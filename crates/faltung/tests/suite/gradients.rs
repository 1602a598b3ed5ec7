//! Every gradient rule against finite differences, to second order.

use faltung::{
    Activation, Conv, Interpolation, Lookup, Loss, Norm, PadMode, Pool, Reduction, Resize, Stft,
};
use faltung::{Result, Tensor, autograd, keep, step};

use crate::finite_differences::check;
use crate::{assert_close, randn};

fn positive(x: &Tensor) -> Result<Tensor> {
    x.square()?.add(0.5)
}

#[test]
fn arithmetic() {
    for shapes in [[&[2, 3][..], &[2, 3]], [&[2, 1], &[3]], [&[], &[2, 2]], [&[0, 2], &[1]]] {
        check(shapes, |[a, b]| a.add(b));
        check(shapes, |[a, b]| a.add_scaled(b, -0.7));
        check(shapes, |[a, b]| a.sub(b));
        check(shapes, |[a, b]| a.mul(b));
        check(shapes, |[a, b]| a.div(positive(b)?));
        check(shapes, |[a, b]| positive(a)?.pow(b));
        check(shapes, |[a, b]| a.mul(9)?.fmod(positive(b)?));
        check(shapes, |[a, b]| a.mul(9)?.remainder(positive(b)?));
        check(shapes, |[a, b]| a.div_floor(b)?.add(a.div_trunc(b)?));
        check(shapes, |[a, b]| a.maximum(b)?.mul(a.minimum(b)?.exp()?));
        check(shapes, |[a, b]| a.clamp(b, b.add(0.5)?)?.mul(a.clamp_min(b)?)?.mul(a.clamp_max(b)?));
        check(shapes, |[a, b]| a.square()?.where_or(&a.gt(b)?, b.exp()?));
    }
}

#[test]
fn in_place() {
    check([&[2, 3], &[3]], |[a, b]| {
        let mut x = a.exp()?;
        x.mul_(b)?;
        x.add_(a)?;
        x.div_(positive(b)?)?;
        x.sub_(b)?;
        let mut y = a.neg()?;
        y.copy_(b)?;
        y.slice_scatter_(b.slice(0, step(.., 2))?.exp()?, 1, step(.., 2))?;
        x.slice_add_(b, 0, 1..)?;
        y.mul(x)
    });
}

#[test]
fn functions_of_one_element() {
    for function in [
        Tensor::neg,
        Tensor::abs,
        Tensor::sign,
        Tensor::floor,
        Tensor::ceil,
        Tensor::round,
        Tensor::square,
        Tensor::exp,
        Tensor::sin,
        Tensor::cos,
        Tensor::tanh,
        Tensor::sigmoid,
        Tensor::erf,
        Tensor::nan_to_num,
        Tensor::relu,
        Tensor::relu6,
        Tensor::gelu,
        Tensor::gelu_tanh,
        Tensor::silu,
        Tensor::hardswish,
        Tensor::hardsigmoid,
        Tensor::softplus,
        |x: &Tensor| x.leaky_relu(0.2),
        |x: &Tensor| x.leaky_relu(-0.2),
        |x: &Tensor| x.elu(0.7),
        |x: &Tensor| x.softplus_with(2.0, 3.0),
        |x: &Tensor| x.div(9)?.tan(),
        |x: &Tensor| x.glu(1),
    ] {
        check([&[3, 4]], |[x]| function(&x.mul(3)?));
    }
    for function in [Tensor::sqrt, Tensor::rsqrt, Tensor::reciprocal, Tensor::log, Tensor::log1p] {
        check([&[3, 4]], |[x]| function(&positive(x)?));
    }
}

#[test]
fn powers_of_a_number() {
    for exponent in [0.0, 1.0, 2.0, 3.0, 0.5, -0.5, -1.0, 1.7] {
        check([&[5]], |[x]| positive(x)?.pow(exponent));
    }
    check([&[5]], |[x]| Tensor::from(2).pow(x));
}

#[test]
fn softmax_along_short_long_and_strided_lines() {
    for (shape, dim) in [(&[3, 4][..], 1), (&[2, 37], -1), (&[9, 2, 3], 0), (&[], 0)] {
        check([shape], |[x]| x.softmax(dim));
        check([shape], |[x]| x.log_softmax(dim));
    }
}

#[test]
fn views() {
    check([&[3, 5]], |[x]| x.slice(1, step(1.., 2))?.narrow(0, -2, 2)?.select(1, 0)?.flip(0));
    check([&[3, 5], &[3, 2]], |[x, y]| x.slice_scatter(y, 1, 3..));
    check([&[3, 5], &[3, 2]], |[x, y]| Tensor::cat(&[x, y, x], 1)?.roll(3, 1)?.repeat([2, 1, 2]));
    check([&[3, 5]], |[x]| {
        Tensor::stack(&x.split(2, 1)?[..2], 0)?.mul(&x.unbind(1)?[4].unsqueeze(1)?)
    });
    check([&[3, 4]], |[x]| x.tril(0)?.mul(x.triu(-1)?));
    check([&[3], &[2]], |[x, y]| Tensor::meshgrid(&[x, y]).map(|grid| &grid[0] * &grid[1]));
    check([&[2, 8, 2, 3]], |[x]| x.pixel_shuffle(2));
    for mode in [PadMode::Constant(1.5), PadMode::Reflect, PadMode::Replicate, PadMode::Circular] {
        check([&[2, 4, 5]], |[x]| x.pad_with([2, -1, 1, 2], mode));
    }
    check([&[2, 3, 4]], |[x]| x.permute([2, 0, 1])?.reshape([6, -1]));
    check([&[2, 3, 4]], |[x]| x.transpose(0, -1)?.contiguous()?.flatten(1, 2)?.deep_clone());
    check([&[3, 1]], |[x]| x.expand([2, -1, 4])?.unsqueeze(1)?.squeeze(..));
    check([&[3, 4]], |[x]| x.index_select(1, &Tensor::new([3, 0, 3])?));
}

#[test]
fn reductions() {
    for dims in [(..).into(), 1.into(), [0, -1].into(), keep(0), keep([1, 2])] {
        check([&[2, 3, 4]], |[x]| x.sum(dims.clone()));
        check([&[2, 3, 4]], |[x]| x.mean(dims.clone()));
        check([&[2, 3, 4]], |[x]| x.amax(dims.clone()));
        check([&[2, 3, 4]], |[x]| x.amin(dims.clone()));
        check([&[2, 3, 4]], |[x]| x.prod(dims.clone()));
        check([&[2, 3, 4]], |[x]| x.relu()?.prod(dims.clone()));
        check([&[2, 3, 4]], |[x]| x.var(dims.clone()));
        check([&[2, 3, 4]], |[x]| x.std_with(dims.clone(), 0.0));
        check([&[2, 3, 4]], |[x]| x.logsumexp(dims.clone()));
        check([&[2, 3, 4]], |[x]| x.normalize(dims.clone()));
        for p in [0.0, 1.0, 3.0, f64::INFINITY, f64::NEG_INFINITY] {
            check([&[2, 3, 4]], |[x]| x.norm(p, dims.clone()));
        }
    }
}

#[test]
fn products() {
    let matrices: [[&[usize]; 2]; 7] = [
        [&[3], &[3]],
        [&[2, 3], &[3]],
        [&[3], &[2, 3, 4]],
        [&[2, 3], &[3, 4]],
        [&[5, 2, 3], &[3, 1]],
        [&[2, 1, 2, 3], &[4, 3, 2]],
        [&[2, 0], &[0, 3]],
    ];
    for shapes in matrices {
        check(shapes, |[a, b]| a.matmul(b));
    }
    check([&[2, 5, 3], &[4, 3], &[4]], |[x, w, b]| x.linear(w, Some(b)));
}

#[test]
fn convolutions() {
    let options = || Conv::new().stride(2).padding(1).groups(2);
    check([&[2, 4, 9], &[6, 2, 3], &[6]], |[x, w, b]| x.conv1d(w, Some(b), options().dilation(2)));
    check([&[2, 4, 5, 6], &[6, 2, 3, 2], &[6]], |[x, w, b]| {
        x.conv2d(w, Some(b), options().stride([1, 3]))
    });
    check([&[4, 4, 3, 5], &[2, 2, 2, 3, 2]], |[x, w]| x.conv3d(w, None, options()));
    check([&[1, 3, 6, 7], &[3, 1, 3, 3]], |[x, w]| {
        x.conv2d(w, None, Conv::new().groups(3).uneven_padding([[2, -1], [0, 1]]))
    });
    check([&[2, 4, 5], &[4, 3, 3], &[6]], |[x, w, b]| {
        x.conv_transpose1d(w, Some(b), options().output_padding(1))
    });
    check([&[2, 4, 3, 4], &[4, 1, 3, 2]], |[x, w]| {
        x.conv_transpose2d(w, None, options().dilation([1, 3]))
    });
    check([&[1, 2, 3, 2, 3], &[2, 2, 2, 3, 2]], |[x, w]| x.conv_transpose3d(w, None, options()));
}

#[test]
fn general_convolutions() {
    let general = || Conv::new().input_dilation([2, 3]).uneven_padding([[1, -1], [2, 2]]);
    check([&[2, 4, 4, 3], &[6, 2, 3, 2], &[6]], |[x, w, b]| {
        x.conv2d(w, Some(b), general().groups(2))
    });
    check([&[4, 4, 3, 2], &[3, 2, 2, 4]], |[x, w]| {
        x.conv2d(
            w,
            None,
            general().stride([3, 2]).batch_groups(2).dimensions("NHWC", "HWIO", "CNWH"),
        )
    });
    check([&[1, 2, 5], &[3, 2, 3], &[1, 3, 3]], |[x, w, r]| {
        x.fused_conv(w, None, Conv::new(), Some(r), Activation::Silu)
    });
    check([&[2, 3, 3], &[3, 2, 3]], |[g, w]| {
        g.conv_input_grad(w, [2, 2, 8], Conv::new().stride(2))
    });
    check([&[2, 3, 3], &[2, 2, 8]], |[g, x]| {
        g.conv_weight_grad(x, [3, 2, 3], Conv::new().stride(2))
    });
}

#[test]
fn the_three_passes_of_a_convolution_are_adjoint() -> Result<()> {
    for (inputs, outputs, groups, stride, dilation) in
        [(3, 20, 1, 2, 1), (32, 48, 1, 1, 1), (24, 24, 24, 1, 2), (16, 8, 4, 3, 1)]
    {
        let x = randn(&[2, inputs, 17, 20]).requires_grad()?;
        let w = randn(&[outputs, inputs / groups, 3, 3]).requires_grad()?;
        let y = x.conv2d(
            &w,
            None,
            Conv::new().stride(stride).padding(1).dilation(dilation).groups(groups),
        )?;
        let total = y.mul(randn(y.shape()))?.sum(..)?;
        for (input, gradient) in [&x, &w].into_iter().zip(autograd::grad(&total, &[&x, &w])?) {
            assert_close(&input.mul(gradient)?.sum(..)?, &total, 1e-11);
        }
    }
    Ok(())
}

#[test]
fn pooling() {
    let options = || Pool::new(3).stride(2).padding(1).ceil_mode(true);
    check([&[2, 3, 8]], |[x]| x.max_pool1d(options().dilation(2)));
    check([&[3, 6, 7]], |[x]| x.max_pool2d(options()));
    check([&[1, 2, 4, 5, 4]], |[x]| x.max_pool3d(options()));
    check([&[2, 3, 8]], |[x]| x.avg_pool1d(options()));
    check([&[3, 6, 7]], |[x]| x.avg_pool2d(options().count_include_pad(false)));
    check([&[1, 2, 4, 5, 4]], |[x]| x.avg_pool3d(Pool::new([2, 1, 3])));
    check([&[2, 3, 5]], |[g]| g.avg_pool_grad([8], options()));
    check([&[2, 5, 7]], |[x]| x.adaptive_avg_pool2d([3, 4])?.mul(x.adaptive_max_pool2d([3, 4])?));
    check([&[2, 4, 5]], |[x]| {
        x.max_pool2d_with_indices(Pool::new(2)).and_then(|(y, at)| y.max_unpool2d(&at, [4, 5]))
    });
    for mode in
        [Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic, Interpolation::Area]
    {
        check([&[2, 2, 5, 3]], |[x]| {
            x.interpolate(Resize::to([3, 7]).mode(mode).antialias(mode == Interpolation::Cubic))
        });
    }
}

#[test]
fn losses() -> Result<()> {
    let labels = Tensor::new([[0, 2], [-100, 1]])?;
    for reduction in [Reduction::Mean, Reduction::Sum, Reduction::None] {
        let plain = Loss::new().reduction(reduction);
        for options in
            [plain.clone(), plain.weight(Tensor::new([1., 2., 0.5])?).label_smoothing(0.2)]
        {
            check([&[2, 3, 2]], |[x]| x.cross_entropy_with(&labels, options.clone()));
            check([&[2, 3], &[2, 3]], |[x, p]| x.cross_entropy_with(p, options.clone()));
        }
    }
    check([&[2, 3, 2]], |[x]| x.nll_loss(&labels));
    check([&[3, 4], &[4]], |[x, y]| x.mse_loss(y)?.mul(x.l1_loss(y)?));
    check([&[3, 4], &[3, 4], &[4]], |[x, y, w]| {
        x.binary_cross_entropy_with_logits_with(y, Loss::new().weight(w).pos_weight(w.exp()?))
    });
    Ok(())
}

#[test]
fn order_and_running_sums() {
    check([&[3, 5]], |[x]| x.max()?.mul(x.min()?));
    check([&[3, 5]], |[x]| x.max_with_indices(0)?.0.mul(x.min_with_indices(keep(1))?.0));
    check([&[3, 5]], |[x]| x.sort(0, true)?.0.mul(x.cumsum(1)?));
    check([&[3, 5]], |[x]| x.topk(2, 1, false)?.0.mul(x.kmax_pool(2, 1)?));
}

#[test]
fn indexing() -> Result<()> {
    let (index, ids) = (&Tensor::new([[2, 0], [2, 2]])?, &Tensor::new([2, 0, 2])?);
    check([&[3, 3]], |[x]| x.gather(1, index));
    check([&[3, 3], &[2, 4]], |[x, y]| x.scatter_add(0, index, y));
    check([&[2, 3], &[2, 3]], |[x, y]| x.index_add(1, ids, y));
    check([&[2, 3], &[]], |[x, y]| x.masked_fill(&ids.eq(0)?, y)?.masked_select(&x.gt(0)?));
    check([&[2, 3], &[3]], |[x, w]| x.prelu(w));
    check([&[3, 2]], |[g]| g.embedding_grad(ids, 4));
    for options in [Lookup::new(), Lookup::new().sparse(true)] {
        check([&[3, 2]], |[table]| index.embedding_with(table, options)?.mul(table.sum(0)?));
        check([&[2, 2]], |[table]| index.embedding_shard_with(table, 1, options));
    }
    Ok(())
}

#[test]
fn sequences_and_spectra() -> Result<()> {
    check([&[2, 4, 6], &[3, 4, 2]], |[x, f]| x.filter1d_narrow(f));
    check([&[2, 4, 6]], |[x]| x.fold_rows(2)?.kmh_ngram(3));
    for len in [1, 3, 6, 7] {
        check([&[2, 1, len], &[3, len]], |[a, b]| a.circular_conv(b)?.mul(a.circular_corr(b)?));
        check([&[len, 2]], |[x]| x.rfft(0));
        check([&[2, 3, 2]], |[x]| x.irfft(len, -1));
    }
    let options = |window: &Tensor| Ok(Stft::new(8).hop_length(3).window(positive(window)?));
    check([&[2, 20], &[6]], |[x, window]| x.stft(options(window)?));
    check([&[5, 4, 2], &[8]], |[x, window]| x.istft(options(window)?, Some(20)));
    Ok(())
}

#[test]
fn normalisation() {
    let affine = |w: &Tensor, b: &Tensor| Norm::new().weight(w).bias(b);
    for order in [[0, 1, 2], [0, 2, 1]] {
        let shapes: [&[usize]; 3] = [&[3, 4, 4], &[4], &[4]];
        check(shapes, |[x, w, b]| x.permute(order)?.batch_norm_training(None, affine(w, b)));
        check(shapes, |[x, w, b]| x.permute(order)?.batch_norm(b, &positive(w)?, affine(w, b)));
        check(shapes, |[x, w, b]| x.permute(order)?.instance_norm(None, affine(w, b)));
        check(shapes, |[x, w, b]| x.permute(order)?.group_norm(2, affine(w, b)));
        check(shapes, |[x, w, b]| x.permute(order)?.layer_norm([4], affine(w, b)));
    }
    check([&[70, 2, 9]], |[x]| x.layer_norm([2, 9], Norm::new()));
    check([&[4, 5]], |[x]| {
        faltung::with_generator(&mut faltung::Generator::new(0), || x.square()?.dropout(0.3))
    });
}

#[test]
fn custom_operations_and_checkpoints() {
    check([&[3], &[3]], |[a, b]| {
        let power = a.detach().exp()?.mul(b.detach())?;
        let backward = |up: autograd::Upstream| {
            Ok(vec![
                Some(&up.gradients[0] * &up.saved[1]),
                Some(&up.gradients[0] * up.saved[0].exp()?),
            ])
        };
        Ok(autograd::custom("scaled_exp", &[a, b], &[&power], &[a, &power], backward)?.remove(0))
    });
    check([&[3], &[3]], |[x, w]| {
        let captured = w.clone();
        let inner = |x: &[Tensor]| Ok(vec![x[0].tanh()?.mul(&x[0])?]);
        let outer = move |x: &[Tensor]| {
            Ok(vec![autograd::checkpoint(&[&x[0].mul(&captured)?], inner)?[0].exp()?, x[0].sin()?])
        };
        autograd::checkpoint(&[x], outer).map(|y| &y[0] * &y[1])
    });
}
