//! Every operation with its gradient, on small inputs.

use faltung::{
    Activation, Conv, Interpolation, Lookup, Loss, Norm, PadMode, Pool, Reduction, Resize, Stft,
};
use faltung::{Result, Tensor, autograd, keep, step};

use super::beside;
use crate::Suite;

fn positive(x: &Tensor) -> Result<Tensor> {
    x.square()?.add(0.5)
}

pub fn arithmetic(suite: &Suite) {
    for shapes in [[&[2, 3][..], &[2, 3]], [&[2, 1], &[3]], [&[], &[2, 2]], [&[0, 2], &[1]]] {
        suite.check(shapes, |[a, b]| a.add(b));
        suite.check(shapes, |[a, b]| a.add_scaled(b, -0.7));
        suite.check(shapes, |[a, b]| a.sub(b));
        suite.check(shapes, |[a, b]| a.mul(b));
        suite.check(shapes, |[a, b]| a.div(positive(b)?));
        suite.check(shapes, |[a, b]| positive(a)?.pow(b));
        suite.check(shapes, |[a, b]| a.mul(9)?.fmod(positive(b)?));
        suite.check(shapes, |[a, b]| a.mul(9)?.remainder(positive(b)?));
        suite.check(shapes, |[a, b]| a.div_floor(b)?.add(a.div_trunc(b)?));
        suite.check(shapes, |[a, b]| a.maximum(b)?.mul(a.minimum(b)?.exp()?));
        suite.check(shapes, |[a, b]| {
            a.clamp(b, b.add(0.5)?)?.mul(a.clamp_min(b)?)?.mul(a.clamp_max(b)?)
        });
        suite.check(shapes, |[a, b]| a.square()?.where_or(&a.gt(b)?, b.exp()?));
    }
}

pub fn in_place(suite: &Suite) {
    suite.check([&[2, 3], &[3]], |[a, b]| {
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

pub fn functions_of_one_element(suite: &Suite) {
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
        Tensor::mish,
        Tensor::softplus,
        |x: &Tensor| x.leaky_relu(0.2),
        |x: &Tensor| x.leaky_relu(-0.2),
        |x: &Tensor| x.elu(0.7),
        |x: &Tensor| x.softplus_with(2.0, 3.0),
        |x: &Tensor| x.div(9)?.tan(),
        |x: &Tensor| x.glu(1),
    ] {
        suite.check([&[3, 4]], |[x]| function(&x.mul(3)?));
    }
    for function in [Tensor::sqrt, Tensor::rsqrt, Tensor::reciprocal, Tensor::log, Tensor::log1p] {
        suite.check([&[3, 4]], |[x]| function(&positive(x)?));
    }
}

pub fn powers_of_a_number(suite: &Suite) {
    for exponent in [0.0, 1.0, 2.0, 3.0, 0.5, -0.5, -1.0, 1.7] {
        suite.check([&[5]], |[x]| positive(x)?.pow(exponent));
    }
    suite.check([&[5]], |[x]| Tensor::from(2).pow(x));
}

pub fn softmax_along_short_long_and_strided_lines(suite: &Suite) {
    for (shape, dim) in [(&[3, 4][..], 1), (&[2, 37], -1), (&[9, 2, 3], 0), (&[], 0)] {
        suite.check([shape], |[x]| x.softmax(dim));
        suite.check([shape], |[x]| x.log_softmax(dim));
    }
}

pub fn views(suite: &Suite) {
    suite.check([&[3, 5]], |[x]| x.slice(1, step(1.., 2))?.narrow(0, -2, 2)?.select(1, 0)?.flip(0));
    suite.check([&[3, 5], &[3, 2]], |[x, y]| x.slice_scatter(y, 1, 3..));
    suite.check([&[3, 5], &[3, 2]], |[x, y]| {
        Tensor::cat(&[x, y, x], 1)?.roll(3, 1)?.repeat([2, 1, 2])
    });
    suite.check([&[3, 5]], |[x]| {
        Tensor::stack(&x.split(2, 1)?[..2], 0)?.mul(&x.unbind(1)?[4].unsqueeze(1)?)
    });
    suite.check([&[3, 4]], |[x]| x.tril(0)?.mul(x.triu(-1)?));
    suite.check([&[3], &[2]], |[x, y]| Tensor::meshgrid(&[x, y]).map(|grid| &grid[0] * &grid[1]));
    suite.check([&[2, 8, 2, 3]], |[x]| x.pixel_shuffle(2));
    for mode in [PadMode::Constant(1.5), PadMode::Reflect, PadMode::Replicate, PadMode::Circular] {
        suite.check([&[2, 4, 5]], |[x]| x.pad_with([2, -1, 1, 2], mode));
    }
    suite.check([&[2, 3, 4]], |[x]| x.permute([2, 0, 1])?.reshape([6, -1]));
    suite.check([&[2, 3, 4]], |[x]| x.transpose(0, -1)?.contiguous()?.flatten(1, 2)?.deep_clone());
    suite.check([&[3, 1]], |[x]| x.expand([2, -1, 4])?.unsqueeze(1)?.squeeze(..));
    suite.check([&[3, 4]], |[x]| x.index_select(1, &beside(x, [3, 0, 3])?));
}

pub fn reductions(suite: &Suite) {
    for dims in [(..).into(), 1.into(), [0, -1].into(), keep(0), keep([1, 2])] {
        suite.check([&[2, 3, 4]], |[x]| x.sum(dims.clone()));
        suite.check([&[2, 3, 4]], |[x]| x.mean(dims.clone()));
        suite.check([&[2, 3, 4]], |[x]| x.amax(dims.clone()));
        suite.check([&[2, 3, 4]], |[x]| x.amin(dims.clone()));
        suite.check([&[2, 3, 4]], |[x]| x.prod(dims.clone()));
        suite.check([&[2, 3, 4]], |[x]| x.relu()?.prod(dims.clone()));
        suite.check([&[2, 3, 4]], |[x]| x.var(dims.clone()));
        suite.check([&[2, 3, 4]], |[x]| x.std_with(dims.clone(), 0.0));
        suite.check([&[2, 3, 4]], |[x]| x.logsumexp(dims.clone()));
        suite.check([&[2, 3, 4]], |[x]| x.normalize(dims.clone()));
        for p in [0.0, 1.0, 3.0, f64::INFINITY, f64::NEG_INFINITY] {
            suite.check([&[2, 3, 4]], |[x]| x.norm(p, dims.clone()));
        }
    }
}

pub fn products(suite: &Suite) {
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
        suite.check(shapes, |[a, b]| a.matmul(b));
    }
    suite.check([&[2, 5, 3], &[4, 3], &[4]], |[x, w, b]| x.linear(w, Some(b)));
}

pub fn convolutions(suite: &Suite) {
    let options = || Conv::new().stride(2).padding(1).groups(2);
    suite.check([&[2, 4, 9], &[6, 2, 3], &[6]], |[x, w, b]| {
        x.conv1d(w, Some(b), options().dilation(2))
    });
    suite.check([&[2, 4, 5, 6], &[6, 2, 3, 2], &[6]], |[x, w, b]| {
        x.conv2d(w, Some(b), options().stride([1, 3]))
    });
    suite.check([&[4, 4, 3, 5], &[2, 2, 2, 3, 2]], |[x, w]| x.conv3d(w, None, options()));
    suite.check([&[1, 3, 6, 7], &[3, 1, 3, 3]], |[x, w]| {
        x.conv2d(w, None, Conv::new().groups(3).uneven_padding([[2, -1], [0, 1]]))
    });
    suite.check([&[2, 4, 5], &[4, 3, 3], &[6]], |[x, w, b]| {
        x.conv_transpose1d(w, Some(b), options().output_padding(1))
    });
    suite.check([&[2, 4, 3, 4], &[4, 1, 3, 2]], |[x, w]| {
        x.conv_transpose2d(w, None, options().dilation([1, 3]))
    });
    suite.check([&[1, 2, 3, 2, 3], &[2, 2, 2, 3, 2]], |[x, w]| {
        x.conv_transpose3d(w, None, options())
    });
}

pub fn general_convolutions(suite: &Suite) {
    let general = || Conv::new().input_dilation([2, 3]).uneven_padding([[1, -1], [2, 2]]);
    suite.check([&[2, 4, 4, 3], &[6, 2, 3, 2], &[6]], |[x, w, b]| {
        x.conv2d(w, Some(b), general().groups(2))
    });
    suite.check([&[4, 4, 3, 2], &[3, 2, 2, 4]], |[x, w]| {
        x.conv2d(
            w,
            None,
            general().stride([3, 2]).batch_groups(2).dimensions("NHWC", "HWIO", "CNWH"),
        )
    });
    suite.check([&[1, 2, 5], &[3, 2, 3], &[1, 3, 3]], |[x, w, r]| {
        x.fused_conv(w, None, Conv::new(), Some(r), Activation::Silu)
    });
    suite.check([&[2, 3, 3], &[3, 2, 3]], |[g, w]| {
        g.conv_input_grad(w, [2, 2, 8], Conv::new().stride(2))
    });
    suite.check([&[2, 3, 3], &[2, 2, 8]], |[g, x]| {
        g.conv_weight_grad(x, [3, 2, 3], Conv::new().stride(2))
    });
}

pub fn pooling(suite: &Suite) {
    let options = || Pool::new(3).stride(2).padding(1).ceil_mode(true);
    suite.check([&[2, 3, 8]], |[x]| x.max_pool1d(options().dilation(2)));
    suite.check([&[3, 6, 7]], |[x]| x.max_pool2d(options()));
    suite.check([&[1, 2, 4, 5, 4]], |[x]| x.max_pool3d(options()));
    suite.check([&[2, 3, 8]], |[x]| x.avg_pool1d(options()));
    suite.check([&[3, 6, 7]], |[x]| x.avg_pool2d(options().count_include_pad(false)));
    suite.check([&[1, 2, 4, 5, 4]], |[x]| x.avg_pool3d(Pool::new([2, 1, 3])));
    suite.check([&[2, 3, 5]], |[g]| g.avg_pool_grad([8], options()));
    suite.check([&[2, 5, 7]], |[x]| {
        x.adaptive_avg_pool2d([3, 4])?.mul(x.adaptive_max_pool2d([3, 4])?)
    });
    suite.check([&[2, 4, 5]], |[x]| {
        x.max_pool2d_with_indices(Pool::new(2)).and_then(|(y, at)| y.max_unpool2d(&at, [4, 5]))
    });
    for mode in
        [Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic, Interpolation::Area]
    {
        suite.check([&[2, 2, 5, 3]], |[x]| {
            x.interpolate(Resize::to([3, 7]).mode(mode).antialias(mode == Interpolation::Cubic))
        });
    }
}

pub fn losses(suite: &Suite) {
    let labels = |x: &Tensor| beside(x, [[0, 2], [-100, 1]]);
    for reduction in [Reduction::Mean, Reduction::Sum, Reduction::None] {
        let plain = || Loss::new().reduction(reduction);
        let weighted = |x: &Tensor| {
            Ok(plain()
                .weight(beside(x, [1f32, 2., 0.5])?.to_dtype(x.dtype())?)
                .label_smoothing(0.2))
        };
        suite.check([&[2, 3, 2]], |[x]| x.cross_entropy_with(&labels(x)?, plain()));
        suite.check([&[2, 3, 2]], |[x]| x.cross_entropy_with(&labels(x)?, weighted(x)?));
        suite.check([&[2, 3], &[2, 3]], |[x, p]| x.cross_entropy_with(p, plain()));
        suite.check([&[2, 3], &[2, 3]], |[x, p]| x.cross_entropy_with(p, weighted(x)?));
    }
    suite.check([&[2, 3, 2]], |[x]| x.nll_loss(&labels(x)?));
    suite.check([&[3, 4], &[4]], |[x, y]| x.mse_loss(y)?.mul(x.l1_loss(y)?));
    suite.check([&[3, 4], &[3, 4], &[4]], |[x, y, w]| {
        x.binary_cross_entropy_with_logits_with(y, Loss::new().weight(w).pos_weight(w.exp()?))
    });
}

pub fn order_and_running_sums(suite: &Suite) {
    suite.check([&[3, 5]], |[x]| x.max()?.mul(x.min()?));
    suite.check([&[3, 5]], |[x]| x.max_with_indices(0)?.0.mul(x.min_with_indices(keep(1))?.0));
    suite.check([&[3, 5]], |[x]| x.sort(0, true)?.0.mul(x.cumsum(1)?));
    suite.check([&[3, 5]], |[x]| x.topk(2, 1, false)?.0.mul(x.kmax_pool(2, 1)?));
}

pub fn indexing(suite: &Suite) {
    let (index, ids) =
        (|x: &Tensor| beside(x, [[2, 0], [2, 2]]), |x: &Tensor| beside(x, [2, 0, 2]));
    suite.check([&[3, 3]], |[x]| x.gather(1, &index(x)?));
    suite.check([&[3, 3], &[2, 4]], |[x, y]| x.scatter_add(0, &index(x)?, y));
    suite.check([&[2, 3], &[2, 3]], |[x, y]| x.index_add(1, &ids(x)?, y));
    suite.check([&[2, 3], &[]], |[x, y]| {
        x.masked_fill(&ids(x)?.eq(0)?, y)?.masked_select(&x.gt(0)?)
    });
    suite.check([&[2, 3], &[3]], |[x, w]| x.prelu(w));
    suite.check([&[3, 2]], |[g]| g.embedding_grad(&ids(g)?, 4));
    for options in [Lookup::new(), Lookup::new().sparse(true)] {
        suite.check([&[3, 2]], |[table]| {
            index(table)?.embedding_with(table, options)?.mul(table.sum(0)?)
        });
        suite.check([&[2, 2]], |[table]| index(table)?.embedding_shard_with(table, 1, options));
    }
}

pub fn sequences_and_spectra(suite: &Suite) {
    suite.check([&[2, 4, 6], &[3, 4, 2]], |[x, f]| x.filter1d_narrow(f));
    suite.check([&[2, 4, 6]], |[x]| x.fold_rows(2)?.kmh_ngram(3));
    for len in [1, 3, 6, 7] {
        suite.check([&[2, 1, len], &[3, len]], |[a, b]| {
            a.circular_conv(b)?.mul(a.circular_corr(b)?)
        });
        suite.check([&[len, 2]], |[x]| x.rfft(0));
        suite.check([&[2, 3, 2]], |[x]| x.irfft(len, -1));
    }
    let options = |window: &Tensor| Ok(Stft::new(8).hop_length(3).window(positive(window)?));
    suite.check([&[2, 20], &[6]], |[x, window]| x.stft(options(window)?));
    suite.check([&[5, 4, 2], &[8]], |[x, window]| x.istft(options(window)?, Some(20)));
}

pub fn normalisation(suite: &Suite) {
    let affine = |w: &Tensor, b: &Tensor| Norm::new().weight(w).bias(b);
    for order in [[0, 1, 2], [0, 2, 1]] {
        let shapes: [&[usize]; 3] = [&[3, 4, 4], &[4], &[4]];
        suite.check(shapes, |[x, w, b]| x.permute(order)?.batch_norm_training(None, affine(w, b)));
        suite.check(shapes, |[x, w, b]| {
            x.permute(order)?.batch_norm(b, &positive(w)?, affine(w, b))
        });
        suite.check(shapes, |[x, w, b]| x.permute(order)?.instance_norm(None, affine(w, b)));
        suite.check(shapes, |[x, w, b]| x.permute(order)?.group_norm(2, affine(w, b)));
        suite.check(shapes, |[x, w, b]| x.permute(order)?.layer_norm([4], affine(w, b)));
    }
    suite.check([&[70, 2, 9]], |[x]| x.layer_norm([2, 9], Norm::new()));
    suite.check([&[4, 5]], |[x]| {
        faltung::with_generator(&mut faltung::Generator::new(0), || {
            x.square()?.contiguous()?.dropout(0.3)
        })
    });
}

pub fn custom_operations_and_checkpoints(suite: &Suite) {
    suite.check([&[3], &[3]], |[a, b]| {
        let power = a.detach().exp()?.mul(b.detach())?;
        let backward = |up: autograd::Upstream| {
            Ok(vec![
                Some(&up.gradients[0] * &up.saved[1]),
                Some(&up.gradients[0] * up.saved[0].exp()?),
            ])
        };
        Ok(autograd::custom("scaled_exp", &[a, b], &[&power], &[a, &power], backward)?.remove(0))
    });
    suite.check([&[3], &[3]], |[x, w]| {
        let captured = w.clone();
        let inner = |x: &[Tensor]| Ok(vec![x[0].tanh()?.mul(&x[0])?]);
        let outer = move |x: &[Tensor]| {
            Ok(vec![autograd::checkpoint(&[&x[0].mul(&captured)?], inner)?[0].exp()?, x[0].sin()?])
        };
        autograd::checkpoint(&[x], outer).map(|y| &y[0] * &y[1])
    });
}
