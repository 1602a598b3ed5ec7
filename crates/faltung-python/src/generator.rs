use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;

/// A source of random numbers of its own, for the `generator` argument.
#[pyclass(module = "faltung", frozen)]
pub struct Generator(pub Arc<Mutex<faltung::Generator>>);

#[pymethods]
impl Generator {
    #[new]
    fn new() -> Generator {
        Generator(Arc::new(Mutex::new(faltung::Generator::new(0))))
    }

    /// Starts again from `seed`, and returns the generator.
    fn manual_seed(this: Bound<'_, Self>, seed: i128) -> Bound<'_, Self> {
        *this.get().0.lock().unwrap_or_else(PoisonError::into_inner) =
            faltung::Generator::new(seed as u64);
        this
    }
}
