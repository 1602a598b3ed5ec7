//! Strided views of memory, and copies between them.

mod address;
pub(crate) mod blocks;
pub(crate) mod copy;
mod foreign;
mod image;
mod prologue;
pub(crate) mod stream;
pub(crate) mod walk;
mod window;

pub(crate) use address::{Address, Output};
pub use foreign::{Loan, borrow, overwrite};
pub(crate) use image::{AXES, Filter, Image, Weights, dense_strides};
pub use prologue::Prologue;
pub(crate) use window::{Region, staged_pixels};
