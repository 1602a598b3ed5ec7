//! Users' names, written so that they stay text.

/// Whether a terminal would obey a character or reorder the line for it, or XML forbids it.
fn is_unfit(char: char) -> bool {
    char.is_control()
        || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().map(|char| if is_unfit(char) { escape(char) } else { char.into() }).collect()
}

pub fn printable(name: &str) -> String {
    escaped(name, |char| char.escape_default().to_string())
}

/// One line of JSON. It may go to a terminal too, so more is escaped than JSON asks for.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(escaped(&serde_json::to_string(value)?, |char| format!("\\u{:04x}", u32::from(char))))
}
