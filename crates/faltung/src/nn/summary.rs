//! A module's layers as a table.

use std::collections::HashSet;

use super::Module;
use super::visitor::{Found, walk};

struct Row {
    path: String,
    kind: String,
    /// The shapes of the parameters that are its own, and not those of a module inside it.
    shapes: Vec<String>,
    count: usize,
}

pub(super) fn table(module: &(impl Module + ?Sized)) -> String {
    let (mut rows, mut seen) = (Vec::<Row>::new(), HashSet::new());
    let (mut total, mut frozen) = (0, 0);
    let row = |path: &str, kind: &str| Row {
        path: path.into(),
        kind: kind.into(),
        shapes: Vec::new(),
        count: 0,
    };
    walk(module, |path, found| match found {
        Found::Kind(kind) => rows.push(row(path, kind)),
        Found::Tensor(slot) if slot.is_param => {
            if !rows.iter().any(|row| inside(path, &row.path).is_some()) {
                rows.push(row(path, "Param"));
            }
            let value = slot.cell.get();
            let count = if seen.insert(slot.cell.address()) { value.numel() } else { 0 };
            total += count;
            frozen += if value.is_tracked() { 0 } else { count };
            let owners =
                rows.iter_mut().rev().filter_map(|row| Some((inside(path, &row.path)?, row)));
            for (depth, (name, row)) in owners.enumerate() {
                row.count += count;
                if depth == 0 {
                    row.shapes.push(format!("{name} {:?}", value.shape()));
                }
            }
        }
        _ => {}
    });
    let title = |row: &Row| format!("{}  {}", row.path, row.kind).trim_start().to_owned();
    let width = rows.iter().map(|row| title(row).chars().count()).max().unwrap_or(0);
    let digits = grouped(total).len();
    let line = |row: &Row| {
        let (title, count) = (title(row), grouped(row.count));
        format!("{title:width$}  {count:>digits$}  {}", row.shapes.join(", ")).trim_end().to_owned()
    };
    let last = format!("{} parameters, {} frozen", grouped(total), grouped(frozen));
    rows.iter().map(line).chain([last]).collect::<Vec<_>>().join("\n")
}

/// What is left of `path` below `parent`.
fn inside<'a>(path: &'a str, parent: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(parent)?;
    if parent.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

/// `1,234,567`
fn grouped(number: usize) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}
