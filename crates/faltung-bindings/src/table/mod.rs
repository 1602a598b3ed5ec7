//! The rows, grouped as the operations are in the manual.

mod activation;
mod conv;
mod create;
mod elementwise;
mod layers;
mod losses;
mod pool;
mod reduce;
mod sample;
mod shape;
mod spectrum;

use faltung::{DType, Error, ErrorKind, Result, Tensor};

use crate::Operation;

/// Every operation.
pub fn operations() -> impl Iterator<Item = &'static Operation> {
    [
        activation::OPERATIONS,
        conv::OPERATIONS,
        create::OPERATIONS,
        elementwise::OPERATIONS,
        layers::OPERATIONS,
        losses::OPERATIONS,
        pool::OPERATIONS,
        reduce::OPERATIONS,
        sample::OPERATIONS,
        shape::OPERATIONS,
        spectrum::OPERATIONS,
    ]
    .into_iter()
    .flatten()
}

fn cast(input: &Tensor, dtype: Option<DType>) -> Result<Tensor> {
    input.to_dtype(dtype.unwrap_or(input.dtype()))
}

fn invalid<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Argument, message))
}

/// Looks up the string `given` among the `choices` of the parameter `name`.
fn choice<T: Copy>(name: &str, given: &str, choices: &[(&str, T)]) -> Result<T> {
    let words = || choices.iter().map(|(word, _)| word).collect::<Vec<_>>();
    match choices.iter().find(|(word, _)| *word == given) {
        Some(&(_, meaning)) => Ok(meaning),
        None => invalid(format!("{name} must be one of {:?}, but it is {given:?}", words())),
    }
}
