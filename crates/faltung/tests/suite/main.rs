//! The library through its public interface. One binary, since each takes seconds to link.

mod autograd;
mod composed;
mod context;
mod data;
mod errors;
mod files;
mod fusion;
#[cfg(feature = "image")]
mod images;
mod in_place;
mod modules;
mod printing;
mod steps;
mod threads;
mod user_cases;
mod version1;

use faltung::{Create, DType, Result, Tensor};

/// Normal numbers in `f64`.
fn randn(shape: &[usize]) -> Tensor {
    Tensor::randn_with(shape, Create::new().dtype(DType::F64)).unwrap()
}

fn leaf(data: impl faltung::Data) -> Tensor {
    Tensor::new(data).unwrap().requires_grad().unwrap()
}

/// The gradient of the sum of `output`.
fn grad_of_sum(output: &Tensor, input: &Tensor) -> Result<Tensor> {
    Ok(faltung::autograd::grad(&output.sum(..)?, &[input])?.remove(0))
}

#[track_caller]
fn assert_close(got: &Tensor, want: &Tensor, tolerance: f64) {
    assert_eq!(got.shape(), want.shape());
    for (got, want) in got.to_vec::<f64>().unwrap().into_iter().zip(want.to_vec::<f64>().unwrap()) {
        assert!((got - want).abs() <= tolerance * want.abs().max(1.0), "{got} is not {want}");
    }
}
