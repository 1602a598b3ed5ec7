//! What `faltung.optim` is written on.

use faltung_bindings::Descent;
use pyo3::prelude::*;

use crate::convert::raise;
use crate::tensor::Tensor;

/// Updates `parameter` and its running averages, and returns those that it lacked.
#[pyfunction]
pub fn _step(
    py: Python<'_>,
    name: &str,
    settings: Vec<f64>,
    number: u64,
    parameter: &Tensor,
    gradient: &Tensor,
    moments: Vec<Bound<'_, Tensor>>,
) -> PyResult<Vec<Tensor>> {
    let (descent, gradient) = (Descent::new(name, &settings).map_err(raise)?, gradient.value());
    // Their memory is reused only if the objects give it up meanwhile.
    let take = |object: &Bound<'_, Tensor>| std::mem::replace(&mut *object.get().lock(), 0.into());
    let mut values: Vec<_> = moments.iter().map(take).collect();
    let result = py.detach(|| descent.step(number, &mut parameter.lock(), &gradient, &mut values));
    moments.iter().zip(&values).for_each(|(object, value)| *object.get().lock() = value.clone());
    result.map_err(raise)?;
    Ok(values.into_iter().skip(moments.len()).map(Tensor::new).collect())
}
