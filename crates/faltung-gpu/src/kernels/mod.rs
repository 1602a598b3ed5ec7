//! The host's side of each kernel.

pub mod conv;
pub mod elementwise;
pub mod fft;
mod gemm;
pub mod index;
pub mod matmul;
pub mod norm;
pub mod optimizer;
pub mod pool;
pub mod reduce;
pub mod relu_mask;
pub mod resample;
mod rowwise;
pub mod scan;
pub mod softmax;
pub mod sort;
