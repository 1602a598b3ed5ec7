//! The GPU back end of faltung, through `wgpu`.
//!
//! Programs use `faltung` with its feature `gpu`. This crate provides [`Gpu`], a
//! [`Backend`](faltung_core::Backend) that has every kernel, and may change in any release.
//!
//! A kernel call only joins a queue. What goes wrong on the device, such as an index out of range,
//! is reported by the next read.

#![forbid(unsafe_code)]

mod adapter;
mod backend;
mod buffer_pool;
mod gpu;
mod kernel;
mod kernels;
mod limits;
mod memory;
mod pipelines;
mod queue;
mod sync;
mod transfer;
mod walk;

pub use gpu::Gpu;
