//! What `faltung.torch` calls.

mod builder;
mod convolve;
mod program;
mod threads;

pub use builder::{Builder, Slot};
pub use convolve::_convolve;
pub use program::{Program, Tape};
pub use threads::_use_torch_threads;
