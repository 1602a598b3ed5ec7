//! Formatting for the terminal: names with their control characters escaped, JSON, CSV, tables
//! and rates.

use faltung::internal::text::escaped;
pub use faltung::internal::text::printable;
pub use faltung::internal::{first_names, name_text};
use faltung_cpu::Cpu;

/// One line of JSON. It may go to a terminal, so the characters that could control one are escaped
/// even where JSON allows them.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(escaped(&serde_json::to_string(value)?, |char| format!("\\u{:04x}", u32::from(char))))
}

/// Whether a spreadsheet would take this text for a formula, once any apostrophes in front are gone.
fn is_formula(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@'])
}

/// One line of CSV. Text that would be a formula gets an apostrophe in front, and so stays text.
pub fn csv_line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let guarded = |cell: &str| if is_formula(cell) { format!("'{cell}") } else { cell.into() };
    writer.write_record(cells.into_iter().map(|cell| guarded(cell.as_ref())))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// A cell without the apostrophe that [`csv_line`] may have added.
pub fn cell_text(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(cell)
}

/// The text in Unicode's composed form, in which an accented letter has only one spelling.
pub fn composed(text: &str) -> String {
    unicode_normalization::UnicodeNormalization::nfc(text).collect()
}

/// A share with one decimal, or a dash if it is one of nothing.
pub fn percent(share: f64) -> String {
    if share.is_nan() { "-".into() } else { format!("{:.1}%", 100.0 * share) }
}

/// A line for each row, with both cells escaped and the second ones aligned.
pub fn columns(rows: &[(String, String)]) -> impl Iterator<Item = String> {
    /// A longer first cell does not push the other rows to the right.
    const MAX_WIDTH: usize = 60;
    let widths = rows.iter().map(|(name, _)| printable(name).chars().count());
    let width = widths.max().unwrap_or(0).min(MAX_WIDTH);
    rows.iter()
        .map(move |(name, value)| format!("{:width$}  {}", printable(name), printable(value)))
}

pub fn processor_text(cpu: &Cpu) -> String {
    let (model, isa, threads, cache) =
        (cpu.model(), cpu.isa(), cpu.threads(), cpu.cache_bytes() >> 10);
    format!("{model} with {isa} and {cache} KiB of L2 cache a core; threads: {threads}")
}

/// A rate rounded to a whole number, or to two significant digits if it is below 10.
pub fn rate_text(rate: f64) -> String {
    let decimals = if rate > 0.0 { (1.0 - rate.log10().floor()) as usize } else { 0 };
    format!("{rate:.decimals$}")
}

#[test]
fn a_low_rate_keeps_two_digits() {
    let rates = [1234.2, 12.0, 2.54, 0.00333, 0.0];
    assert_eq!(rates.map(rate_text), ["1234", "12", "2.5", "0.0033", "0"]);
}
