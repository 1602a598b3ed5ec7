//! Users' names, written so that they stay text.

/// Whether a terminal would obey a character or reorder the line for it, or XML forbids it.
fn is_unfit(char: char) -> bool {
    char.is_control()
        || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` with `escape` applied to each character that must not reach a terminal.
pub fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().map(|char| if is_unfit(char) { escape(char) } else { char.into() }).collect()
}

/// `text` with those characters as Rust's escape sequences.
pub fn printable(text: &str) -> String {
    escaped(text, |char| char.escape_default().to_string())
}
