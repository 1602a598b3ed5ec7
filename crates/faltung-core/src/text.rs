//! Escapes the characters in untrusted text, such as file names, that could control a terminal.

/// Whether this is a control character, a line separator, a bidirectional override, or a character
/// that XML forbids.
fn is_unfit(char: char) -> bool {
    char.is_control()
        || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` with `escape` applied to each character that must not reach a terminal.
pub fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().map(|char| if is_unfit(char) { escape(char) } else { char.into() }).collect()
}

/// `text` with each such character replaced by its Rust escape sequence.
pub fn printable(text: &str) -> String {
    escaped(text, |char| char.escape_default().to_string())
}
