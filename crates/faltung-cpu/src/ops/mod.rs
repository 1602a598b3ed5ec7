//! All operations but convolution.

pub(crate) mod affine;
pub(crate) mod axis;
pub(crate) mod elementwise;
mod fold;
pub(crate) mod index;
pub(crate) mod matmul;
pub(crate) mod matvec;
pub(crate) mod norm;
pub(crate) mod optimizer;
pub(crate) mod pad;
pub(crate) mod pool;
pub(crate) mod random;
pub(crate) mod reduce;
pub(crate) mod relu_mask;
pub(crate) mod sample;
