//! The rows, grouped as the operations are in the manual.

pub(crate) mod activation;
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
use crate::value::{Either, Many};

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

/// Lengths or numbers of repeats, from a list or from a tensor.
fn counts(given: Either<Many<usize>, &Tensor>) -> Result<Vec<usize>> {
    let numbers = match given {
        Either::Left(list) => return Ok(list.0),
        Either::Right(own) if own.dtype().is_float() => {
            return invalid("counts must be integers".into());
        }
        Either::Right(own) => own.to_dtype(DType::I64)?.to_vec::<i64>()?,
    };
    let counts = numbers.into_iter().map(usize::try_from).collect::<Result<_, _>>();
    counts.or_else(|_| invalid("counts must not be negative".into()))
}
