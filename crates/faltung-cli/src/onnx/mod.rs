//! The commands for ONNX files.

mod arrays;
pub mod bench;
mod file;
pub mod inspect;
mod random;
pub mod run;

/// A message lists at most this many names.
const MAX_NAMES: usize = 12;

fn names(ports: &[faltung_graph::Port]) -> String {
    let names = Vec::from_iter(ports.iter().map(|port| port.name()));
    if names.is_empty() { "none".into() } else { crate::text::first_names(&names, MAX_NAMES) }
}
