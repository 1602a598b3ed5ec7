//! One model on many threads.

use faltung::nn::{self, Module, Sequential};
use faltung::{Activation, Conv, DType, Pool, Result, Tensor, with_threads};
use rayon::prelude::*;

/// Layers that get different algorithms, and are large enough to be shared out.
fn network() -> Result<Sequential> {
    faltung::manual_seed(0);
    let net = Sequential::new()
        .then(nn::Conv2d::new(3, 32, 5, Conv::new().stride(2))?)
        .then(nn::GroupNorm::new(4, 32)?)
        .then(nn::Conv2d::new(32, 64, 3, Conv::new().padding(1))?)
        .then(Activation::Gelu)
        .then(nn::Conv2d::new(64, 64, 7, Conv::new().groups(64))?)
        .then(nn::ConvTranspose2d::new(64, 16, 2, Conv::new().stride(2))?)
        .then_fn(|x| x.avg_pool2d(Pool::new(4))?.flatten(1, -1))
        .then(nn::Linear::new(16 * 12 * 12, 10)?);
    Ok(net)
}

/// The output, and the gradient of each parameter that has one.
fn results(net: &Sequential, x: &Tensor) -> Result<Vec<Tensor>> {
    let output = net.forward(x)?;
    if !output.is_tracked() {
        return Ok(vec![output]);
    }
    let grads = output.log_softmax(1)?.select(1, 0)?.sum(..)?.backward()?;
    net.parameters().iter().map(|param| grads.get(param)).chain([Ok(output.detach())]).collect()
}

#[test]
fn sixteen_threads_share_a_model_also_in_a_rayon_pool() -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(16).build().unwrap();
    let inputs = Tensor::randn([16, 1, 3, 64, 64])?.unbind(0)?;
    for (is_frozen, limit) in [(false, 1), (true, 1), (true, 3)] {
        // The threads race to pack a frozen model's weights.
        let fresh = || {
            network()
                .inspect(|net| {
                    if is_frozen {
                        net.freeze()
                    }
                })
                .unwrap()
        };
        let run = |net: &Sequential, x| with_threads(limit, || results(net, x)).unwrap();
        let (first, second, third) = (&fresh(), &fresh(), &fresh());
        let alone = Vec::from_iter(inputs.iter().map(|x| run(first, x)));
        let together = std::thread::scope(|scope| {
            let threads =
                Vec::from_iter(inputs.iter().map(|x| scope.spawn(move || run(second, x))));
            Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
        });
        assert!(together == alone);
        assert!(
            pool.install(|| inputs.par_iter().map(|x| run(third, x)).collect::<Vec<_>>()) == alone
        );
    }
    Ok(())
}

#[test]
fn any_number_of_threads_is_right_and_repeatable() -> Result<()> {
    let (net, exact, x) = (network()?, network()?, Tensor::randn([8, 3, 64, 64])?);
    exact.to_dtype(DType::F64)?;
    let expected = with_threads(1, || results(&exact, &x.to_dtype(DType::F64)?))?;
    for threads in [1, 3, 64] {
        let run = || with_threads(threads, || results(&net, &x));
        let first = run()?;
        assert!(run()? == first && run()? == first, "{threads} threads");
        for (got, want) in first.iter().zip(&expected) {
            let error: f64 = got.sub(want)?.norm(2.0, ..)?.div(want.norm(2.0, ..)?)?.item()?;
            assert!(error < 3e-5, "{threads} threads are off by {error}");
        }
    }
    Ok(())
}
