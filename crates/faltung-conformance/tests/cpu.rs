//! The suite on the CPU.

faltung_conformance::suite!(faltung::Device::cpu(), no_fallbacks);
