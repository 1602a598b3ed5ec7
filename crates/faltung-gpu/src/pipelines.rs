//! The cache of compiled shaders.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use crate::sync::lock;

pub(crate) type Pipeline = (wgpu::ComputePipeline, wgpu::BindGroupLayout);

/// The shader's name, and the declarations that the host generated for it.
type Key = (&'static str, String);

#[derive(Default)]
pub(crate) struct Pipelines(Mutex<HashMap<Key, Arc<OnceLock<Pipeline>>>>);

impl Pipelines {
    /// Compiles outside the lock, so only threads that need this same pipeline wait.
    pub fn get_or_compile(&self, key: Key, compile: impl FnOnce() -> Pipeline) -> Pipeline {
        let cell = lock(&self.0).entry(key).or_default().clone();
        cell.get_or_init(compile).clone()
    }
}
