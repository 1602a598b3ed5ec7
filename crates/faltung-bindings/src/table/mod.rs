//! The rows, grouped as the operations are in the manual.

mod create;
mod elementwise;
mod layers;
mod losses;
mod reduce;
mod shape;

use faltung::{Error, ErrorKind, Result};

use crate::Operation;

/// Every operation.
pub fn operations() -> impl Iterator<Item = &'static Operation> {
    [
        create::OPERATIONS,
        elementwise::OPERATIONS,
        layers::OPERATIONS,
        losses::OPERATIONS,
        reduce::OPERATIONS,
        shape::OPERATIONS,
    ]
    .into_iter()
    .flatten()
}

fn invalid<T>(message: String) -> Result<T> {
    Err(Error::new(ErrorKind::Argument, message))
}

/// What the word `given` stands for, as the parameter `name`.
fn choice<T: Copy>(name: &str, given: &str, choices: &[(&str, T)]) -> Result<T> {
    let words = || choices.iter().map(|(word, _)| word).collect::<Vec<_>>();
    match choices.iter().find(|(word, _)| *word == given) {
        Some(&(_, meaning)) => Ok(meaning),
        None => invalid(format!("{name} must be one of {:?}, but it is {given:?}", words())),
    }
}
