//! Inputs that are large enough for a device to cut them into tiles and parts.

use faltung::nn::{self, Module};
use faltung::{Activation, Conv, Lookup, Norm, Pool, Result, Tensor, keep, optim};

use crate::Suite;
use crate::compare::assert_close;

pub fn long_reductions(suite: &Suite) {
    for shape in [&[300_001, 1][..], &[65, 4099], &[4099, 3]] {
        for dim in [0, 1] {
            suite.check_large([shape], |[x]| x.sum(dim));
            suite.check_large([shape], |[x]| x.mean(dim)?.add(x.max_with_indices(dim)?.0));
            suite.check_large([shape], |[x]| x.var_with(keep(dim), 0.0)?.sub(x.amin(keep(dim))?));
            suite.check_large([shape], |[x]| x.log_softmax(dim));
        }
    }
    let shapes: [&[usize]; 3] = [&[9, 37, 23, 37], &[37], &[37]];
    let affine = |w: &Tensor, b: &Tensor| Norm::new().weight(w).bias(b);
    suite.check_large(shapes, |[x, w, b]| x.batch_norm_training(None, affine(w, b)));
    suite.check_large(shapes, |[x, w, b]| x.layer_norm([37], affine(w, b)));
    suite.check_large([shapes[0]], |[x]| x.relu()?.max_pool2d(Pool::new(3).stride(2).padding(1)));
}

pub fn long_lines(suite: &Suite) {
    suite.check_large([&[2, 4999]], |[x]| x.cumsum(1));
    suite.check_large([&[1025, 3]], |[x]| Ok(x.sort(0, false)?.0));
    suite.check_large([&[3, 1025]], |[x]| x.kmax_pool(70, 1));
    for len in [512, 210, 127] {
        suite.check_large([&[3, len]], |[x]| x.rfft(1)?.square()?.irfft(len, 1));
    }
}

pub fn many_indices(suite: &Suite) {
    for (count, rows) in [(40_000, 3), (700, 500)] {
        let ids = &Tensor::randint(0, rows as i64, [count]).unwrap();
        for options in [Lookup::new(), Lookup::new().sparse(true)] {
            suite.check_large([&[rows, 5]], |[table]| {
                ids.to_device(table.device())?.embedding_with(table, options)
            });
            suite.check_large([&[rows / 2, 5]], |[table]| {
                ids.to_device(table.device())?.embedding_shard_with(table, 1, options)
            });
        }
    }
}

pub fn large_products(suite: &Suite) {
    for [batch, rows, terms, columns] in
        [[1, 64, 16, 64], [2, 65, 33, 129], [1, 9, 5000, 8], [3, 1, 20_000, 2], [1, 300, 1, 70]]
    {
        suite.check_large([&[batch, rows, terms], &[batch, terms, columns]], |[a, b]| a.matmul(b));
    }
}

pub fn large_convolutions(suite: &Suite) {
    for (inputs, outputs, groups, kernel, stride, dilation) in [
        (3, 70, 1, 7, 2, 1),
        (65, 33, 1, 3, 1, 1),
        (20, 24, 1, 1, 2, 1),
        (24, 24, 24, 3, 1, 2),
        (24, 48, 24, 5, 2, 1),
        (32, 32, 2, 3, 3, 2),
    ] {
        let options = || Conv::new().stride(stride).padding(1).dilation(dilation).groups(groups);
        let weight = &[outputs, inputs / groups, kernel, kernel];
        suite.check_large([&[3, inputs, 17, 20], weight, &[outputs]], |[x, w, b]| {
            x.fused_conv(w, Some(b), options(), None, Activation::Silu)
        });
        suite.check_large([&[2, outputs, 5, 6], weight], |[x, w]| {
            x.conv_transpose2d(w, None, options())
        });
    }
    suite.check_large([&[2, 9, 6, 7, 8], &[10, 9, 3, 2, 3]], |[x, w]| {
        x.conv3d(w, None, Conv::new().padding(1))
    });
    suite.check_large([&[2, 2, 3000], &[2, 1, 257]], |[x, w]| {
        x.conv1d(w, None, Conv::new().groups(2))
    });
}

pub fn optimizers(suite: &Suite) {
    type Make = fn(&nn::Embedding) -> Box<optim::Optimizer>;
    let makers: [Make; 4] = [
        |layer| Box::new(optim::Sgd::new(layer).lr(0.1)),
        |layer| {
            Box::new(optim::Sgd::new(layer).lr(0.1).momentum(0.9).nesterov(true).weight_decay(0.1))
        },
        |layer| Box::new(optim::Adam::new(layer).lr(0.1).weight_decay(0.1)),
        |layer| Box::new(optim::AdamW::new(layer).lr(0.1)),
    ];
    for (make, sparse) in makers.into_iter().flat_map(|make| [(make, false), (make, true)]) {
        let here = nn::Embedding::new_with(70, 9, Lookup::new().sparse(sparse)).unwrap();
        let there = here.snapshot();
        there.to_device(suite.device).unwrap();
        let train = |layer: &nn::Embedding| {
            let mut optimizer = make(layer);
            for ids in [[0, 69, 0], [5, 69, 7], [0, 1, 2]] {
                let rows = layer.forward(&super::beside(&layer.weight.get(), ids)?)?;
                optimizer.step(&rows.exp()?.mean(..)?.backward()?)?;
            }
            Result::Ok(layer.weight.get())
        };
        assert_close(
            "the weights",
            &suite.natively(|| train(&there)),
            &train(&here).unwrap(),
            1e-4,
        );
    }
}
