//! The host's side of each kernel.

pub mod conv;
pub mod descent;
mod fourier;
pub mod fused;
pub mod index;
pub mod lines;
pub mod map;
pub mod matmul;
pub mod pool;
mod product;
pub mod rectify;
pub mod reduce;
mod sort;
