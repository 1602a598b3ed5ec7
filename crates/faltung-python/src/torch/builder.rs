//! Builds the program for one part of a graph from Dynamo.

use faltung_graph::torch::{self, Argument, Kind};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::program::{Program, borrow};
use crate::convert::to_value;
use crate::dtype::PyDType;
use crate::error::raise;
use crate::function::Function;

/// A value of the graph.
#[pyclass(module = "faltung._native", name = "_Slot", frozen)]
pub struct Slot(torch::Slot);

#[pyclass(module = "faltung._native", name = "_Builder")]
pub struct Builder(torch::Builder);

/// A rank and a dtype.
type PyKind<'py> = (usize, Bound<'py, PyDType>);

fn kind((rank, dtype): PyKind<'_>) -> Kind {
    Kind { rank, dtype: dtype.get().0 }
}

fn argument(object: &Bound<'_, PyAny>) -> PyResult<Argument> {
    if let Ok(slot) = object.cast::<Slot>() {
        Ok(Argument::Slot(slot.get().0))
    } else if let Some(value) = to_value(object)? {
        Ok(Argument::Literal(value))
    } else if let Ok(list) = object.cast::<PyList>() {
        Ok(Argument::List(list.iter().map(|item| argument(&item)).collect::<PyResult<_>>()?))
    } else {
        Err(PyTypeError::new_err(format!("no operation takes a {}", object.get_type())))
    }
}

#[pymethods]
impl Builder {
    #[new]
    fn new() -> Builder {
        Builder(torch::Builder::default())
    }

    /// Adds an input: a tensor of this kind, or else a number.
    fn input(&mut self, tensor: Option<PyKind<'_>>) -> Slot {
        Slot(self.0.input(tensor.map(kind)))
    }

    /// Adds a copy of a tensor.
    fn constant(&mut self, capsule: &Bound<'_, PyAny>) -> PyResult<Slot> {
        Ok(Slot(self.0.constant(borrow(capsule)?.deep_clone().map_err(raise)?)))
    }

    /// Adds a call of one of the package's functions, with an argument for each parameter.
    fn call(
        &mut self,
        function: &Function,
        arguments: Vec<Bound<'_, PyAny>>,
        results: Vec<PyKind<'_>>,
        name: &str,
    ) -> PyResult<Vec<Slot>> {
        let arguments = arguments.iter().map(argument).collect::<PyResult<_>>()?;
        let results = Vec::from_iter(results.into_iter().map(kind));
        let slots = self.0.call(function.operation(), arguments, &results, name);
        Ok(slots.into_iter().map(Slot).collect())
    }

    /// The optimised program. Each input and each output has a memory order: its dimensions from the
    /// outermost to the innermost. That of an input is for its gradient.
    fn finish(
        &mut self,
        py: Python<'_>,
        outputs: Vec<Bound<'_, Slot>>,
        orders: [Vec<Vec<isize>>; 2],
        threads: usize,
    ) -> PyResult<Program> {
        let outputs = Vec::from_iter(outputs.iter().map(|slot| slot.get().0));
        let builder = std::mem::take(&mut self.0);
        let compiled = super::threads::run(py, threads, || builder.finish(&outputs))?;
        Ok(Program::new(compiled, orders))
    }
}
