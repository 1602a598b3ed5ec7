//! Users' names, written so that they stay text.

use faltung::internal::text::escaped;
pub use faltung::internal::text::printable;

/// One line of JSON. It may go to a terminal too, so more is escaped than JSON asks for.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(escaped(&serde_json::to_string(value)?, |char| format!("\\u{:04x}", u32::from(char))))
}
