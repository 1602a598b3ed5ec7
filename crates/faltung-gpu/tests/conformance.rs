//! The suite on the GPU.

faltung_conformance::suite!(faltung::Device::gpu().unwrap(), no_fallbacks);
