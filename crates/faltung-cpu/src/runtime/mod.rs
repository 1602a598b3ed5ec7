//! The processor, its threads and its memory.

mod cpu;
pub mod fork;
pub(crate) mod memory;
mod peak;
mod split;
mod threads;
mod topology;

pub use cpu::Cpu;
pub(crate) use split::{Cut, Work};
pub use threads::ThreadPool;
pub(crate) use threads::{pieces, share};
