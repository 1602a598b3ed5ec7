//! Bad input gets an error of the right kind, which names the operation and the cause.

use faltung::ErrorKind::{self, Argument, Autograd, Index, OutOfMemory, Shape};
use faltung::{Conv, DType, Pool, Result, Tensor, autograd, nn};

use crate::leaf;

#[track_caller]
pub fn refused<T>(result: Result<T>, kind: ErrorKind, start: &str) {
    let Err(error) = result else { panic!("it was accepted") };
    assert!(
        error.kind() == kind && error.to_string().starts_with(start),
        "{:?}: {error}",
        error.kind()
    );
}

pub fn ones(shape: &[usize]) -> Tensor {
    Tensor::ones(shape).unwrap()
}

#[test]
fn convolution() -> Result<()> {
    let (x, w) = (ones(&[1, 4, 5, 5]), ones(&[6, 4, 3, 3]));
    let with = |options| x.conv2d(&w, None, options);
    refused(
        ones(&[1, 3, 5, 5]).conv2d(&ones(&[16, 4, 3, 3]), None, Conv::new()),
        Shape,
        "conv2d: the input has 3 channels, but the weight [16, 4, 3, 3] with groups = 1 needs 4",
    );
    refused(with(Conv::new().stride([1, 0])), Argument, "conv2d: the stride must be positive");
    refused(with(Conv::new().dilation(0)), Argument, "conv2d: the dilation must be positive");
    refused(with(Conv::new().groups(0)), Argument, "conv2d: groups must be positive");
    refused(
        with(Conv::new().groups(4)),
        Shape,
        "conv2d: the first size of the weight [6, 4, 3, 3]",
    );
    refused(with(Conv::new().stride([1, 1, 1])), Argument, "conv2d: the stride takes one value");
    refused(with(Conv::new().dilation(3)), Shape, "conv2d: a kernel of 3 with dilation 3 spans 7");
    refused(with(Conv::new().padding(1 << 40)), Shape, "conv2d: the size of the shape");
    refused(with(Conv::new().padding(1 << 24)), OutOfMemory, "conv2d: cannot allocate");
    refused(
        x.conv2d(&w, Some(&ones(&[5])), Conv::new()),
        Shape,
        "conv2d: the result has 6 channels",
    );
    refused(x.conv1d(&w, None, Conv::new()), Shape, "conv1d: the input must have 3 dimensions");
    refused(
        x.conv2d(&w.to_dtype(DType::F64)?, None, Conv::new()),
        ErrorKind::DType,
        "conv2d: the input is f32, but the weight is f64",
    );
    refused(
        nn::Conv2d::new(3, 4, 3, Conv::new().groups(2)),
        Argument,
        "Conv2d: groups = 2 must divide",
    );
    Ok(())
}

/// Any mix of these must give a result or an error, and never a panic or a long wait.
#[test]
fn extreme_options() {
    let extremes = [0, 1, 3, (1 << 31) - 1, 1 << 59, isize::MAX as usize, usize::MAX];
    let (x, w) = (
        ones(&[1, 2, 4, 4]).requires_grad().unwrap(),
        ones(&[2, 2, 2, 2]).requires_grad().unwrap(),
    );
    let mut accepted = 0;
    for index in 0..extremes.len().pow(4) {
        let [a, b, c, d] =
            [0, 1, 2, 3].map(|digit| extremes[index / extremes.len().pow(digit) % extremes.len()]);
        let conv = || Conv::new().stride(a).padding(b).dilation(c);
        let pool = || Pool::new(d).stride(a).padding(b).ceil_mode(c % 2 == 0);
        let results = [
            x.conv2d(&w, None, conv().groups(d)),
            x.conv2d(&w, None, conv().same_padding().groups(d)),
            x.conv2d(&w, None, conv().uneven_padding([[b as isize, (d as isize).wrapping_neg()]])),
            x.conv_transpose2d(&w, None, conv().output_padding(d)),
            x.max_pool2d(pool().dilation(c)),
            x.avg_pool2d(pool()),
        ];
        for result in results.into_iter().flatten() {
            result.sum(..).unwrap().backward().unwrap();
            accepted += 1;
        }
    }
    assert!(accepted > 100);
}

#[test]
fn sizes_without_elements_take_no_memory() -> Result<()> {
    let (long, pool) = (1 << 40, || Pool::new(3).stride(1).padding(1).count_include_pad(false));
    let empty = Tensor::zeros([0, 1, long])?.requires_grad()?;
    for result in [empty.avg_pool1d(pool())?, empty.circular_conv(&empty)?] {
        assert_eq!(result.sum(..)?.backward()?.get(&empty)?.shape(), [0, 1, long]);
    }
    refused(ones(&[1, 4]).avg_pool_grad([long], pool()), Shape, "avg_pool_grad: the pooling gives");
    Ok(())
}

#[test]
fn shapes_and_dimensions() -> Result<()> {
    let x = ones(&[2, 3]);
    refused(x.add(ones(&[4])), Shape, "add: the shapes [2, 3] and [4] do not broadcast");
    refused(x.matmul(&x), Shape, "matmul: [2, 3] cannot be multiplied by [2, 3]");
    refused(x.linear(&ones(&[4, 2]), None), Shape, "linear: the input [2, 3] must end in 2");
    refused(x.reshape([4, -1]), Shape, "reshape: no one size for the -1");
    refused(x.reshape([-1, -1]), Shape, "reshape: the shape [-1, -1] may have one -1");
    refused(x.reshape([usize::MAX, 2]), Shape, "reshape: the size of the shape");
    refused(x.expand([-1, 2, 3]), Shape, "expand: the shape [2, 3] cannot be expanded");
    refused(x.permute([0, 0]), Argument, "permute: [0, 0] must name each dimension");
    refused(x.sum(2), Index, "sum: dimension 2 is out of range");
    refused(x.sum([1, -1]), Argument, "sum: dimension -1 is given twice");
    refused(ones(&[0, 2]).amax(0), Index, "amax: a reduced dimension of [0, 2] is empty");
    refused(x.item::<f32>(), Shape, "item: the tensor must have one element");
    refused(
        x.max_pool1d(Pool::new(2).padding(2)),
        Argument,
        "max_pool1d: the padding 2 is more than half",
    );
    refused(
        x.cross_entropy(&Tensor::new([0, 3])?),
        Index,
        "cross_entropy: the index 3 is out of range",
    );
    refused(
        x.cross_entropy(&Tensor::new([0])?),
        Shape,
        "cross_entropy: the input [2, 3] needs labels of the shape [2]",
    );
    refused(
        Tensor::new(vec![vec![1], vec![]]),
        Shape,
        "new: one row has 1 items, but another has 0",
    );
    refused(Tensor::zeros([1 << 40, 1 << 40]), Shape, "zeros: the size of the shape");
    refused(Tensor::zeros([1 << 55]), OutOfMemory, "zeros: cannot allocate");
    refused(
        ones(&[1]).expand([1usize << 55])?.to_vec::<f32>(),
        OutOfMemory,
        "to_vec: cannot allocate",
    );
    Ok(())
}

#[test]
fn gradients() -> Result<()> {
    let (mut x, other) = (leaf([1., 2.]), leaf(1.0));
    refused(
        x.exp()?.backward(),
        Autograd,
        "backward: an output of shape [2] needs an upstream gradient",
    );
    refused(ones(&[]).backward(), Autograd, "backward: the output is not tracked");
    refused(
        autograd::grad(&x.sum(..)?, &[&x, &other]),
        Autograd,
        "grad: the output was not computed from input 1",
    );
    refused(x.sum(..)?.backward()?.get(x.exp()?), Autograd, "Grads::get: the tensor is not a leaf");
    refused(
        faltung::optim::Sgd::new(&nn::Linear::new(1, 1)?).step(&other.backward()?),
        Autograd,
        "Sgd: none of its parameters",
    );
    refused(x.add_(1), Autograd, "add_: a leaf can be changed only under no_grad");
    refused(Tensor::new(1)?.requires_grad(), ErrorKind::DType, "requires_grad: only floats");
    Ok(())
}

#[test]
#[should_panic(expected = "mul: the shapes [2] and [3] do not broadcast")]
fn operators_panic_with_the_same_message() {
    _ = ones(&[2]) * ones(&[3]);
}
