//! The GPU back end of faltung, through `wgpu`.
//!
//! Programs use `faltung` with its feature `gpu`. This crate offers it [`Gpu`], a
//! [`Backend`](faltung_core::Backend) that has every kernel, and may change in any release.
//!
//! A kernel call only joins a queue. What goes wrong on the device, such as an index out of range,
//! is reported by the next read.

#![forbid(unsafe_code)]

mod adapter;
mod backend;
mod kernel;
mod kernels;
mod memory;
mod queue;
mod transfer;
mod walk;

pub use adapter::Gpu;
