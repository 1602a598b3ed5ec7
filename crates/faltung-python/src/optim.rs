//! The native step behind `faltung.optim`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use faltung_bindings::{OptimizerConfig, Update, Variable};
use faltung_core::ensure;
use pyo3::prelude::*;

use crate::error::raise;
use crate::fork::detach;
use crate::tensor::Tensor;

/// For each parameter by its index, the number of its steps and its running averages.
type Entries<T> = BTreeMap<usize, (u64, Vec<T>)>;

/// An optimizer's step counts and running averages. A step is one call that runs no Python code and
/// holds all of its locks throughout, so neither a signal handler nor another thread sees it half
/// done.
#[pyclass(name = "_OptimizerState", module = "faltung._native", frozen)]
pub struct State(Mutex<Entries<faltung::Tensor>>);

/// A parameter that is to be updated.
struct UpdateTask<'a> {
    index: usize,
    config: OptimizerConfig,
    parameter: &'a Tensor,
    gradient: faltung::Tensor,
}

impl State {
    fn lock(&self) -> MutexGuard<'_, Entries<faltung::Tensor>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, tasks: Vec<UpdateTask<'_>>) -> faltung::Result<()> {
        let variables = Vec::from_iter(tasks.iter().map(|task| &task.parameter.variable));
        let distinct = BTreeSet::from_iter(variables.iter().map(|&own| std::ptr::from_ref(own)));
        ensure!(
            distinct.len() == tasks.len(),
            Argument,
            "step: a parameter is in the groups twice"
        );
        let mut entries = self.lock();
        Variable::update_all(&variables, |values| {
            let taken = tasks.iter().map(|task| entries.remove(&task.index).unwrap_or_default());
            let mut own = Vec::from_iter(taken);
            let updates = tasks.iter().zip(values).zip(&mut own).map(|((task, value), own)| {
                task.config.update(own.0.saturating_add(1), value, &task.gradient, &mut own.1)
            });
            let result = updates.collect::<faltung::Result<_>>().and_then(Update::apply);
            for (task, (steps, moments)) in tasks.iter().zip(own) {
                let steps = steps.saturating_add(result.is_ok().into());
                entries.extend((steps > 0).then_some((task.index, (steps, moments))));
            }
            result
        })
    }
}

#[pymethods]
impl State {
    #[new]
    fn new(entries: Entries<Bound<'_, Tensor>>) -> PyResult<State> {
        Ok(State(Mutex::new(converted(&entries, |moment| Ok(moment.get().value()?.detach()))?)))
    }

    fn entries(&self, py: Python<'_>) -> PyResult<Entries<Tensor>> {
        converted(&detach(py, || self.lock().clone()), |moment| Ok(Tensor::new(moment.clone())))
    }

    /// Updates those of the parameters that have a `grad`, each with its settings.
    fn step(
        &self,
        py: Python<'_>,
        name: &str,
        parameters: Vec<(Bound<'_, Tensor>, Vec<f64>)>,
    ) -> PyResult<()> {
        let mut tasks = Vec::new();
        for (index, (parameter, settings)) in parameters.iter().enumerate() {
            if let Some(grad) = parameter.get().grad(py) {
                let config = OptimizerConfig::new(name, settings).map_err(raise)?;
                let (parameter, gradient) = (parameter.get(), grad.get().value()?);
                tasks.push(UpdateTask { index, config, parameter, gradient });
            }
        }
        detach(py, || self.run(tasks)).map_err(raise)
    }
}

fn converted<T, U>(
    entries: &Entries<T>,
    convert: impl Fn(&T) -> PyResult<U>,
) -> PyResult<Entries<U>> {
    let entry = |(&index, (steps, moments)): (&usize, &(u64, Vec<T>))| {
        Ok((index, (*steps, moments.iter().map(&convert).collect::<PyResult<_>>()?)))
    };
    entries.iter().map(entry).collect()
}
