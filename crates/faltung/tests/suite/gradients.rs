//! Every gradient rule against finite differences, to second order.

use faltung::{Conv, Loss, Pool, Reduction, Result, Tensor, autograd, keep};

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
        y.mul(x)
    });
}

#[test]
fn functions_of_one_element() {
    for function in [Tensor::neg, Tensor::square, Tensor::exp, Tensor::relu] {
        check([&[3, 4]], |[x]| function(x));
    }
    for function in [Tensor::sqrt, Tensor::log] {
        check([&[3, 4]], |[x]| function(&positive(x)?));
    }
}

#[test]
fn views() {
    check([&[2, 3, 4]], |[x]| x.permute([2, 0, 1])?.reshape([6, -1]));
    check([&[2, 3, 4]], |[x]| x.transpose(0, -1)?.contiguous()?.flatten(1, 2)?.copy());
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
    check([&[3, 4]], |[x]| x.log_softmax(0));
    Ok(())
}
