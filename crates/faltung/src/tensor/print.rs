//! Tensors as text, laid out as NumPy does.

use std::fmt::{self, Write};

use faltung_core::{DType, Result};

use crate::Tensor;

/// A tensor with more elements shows only the `EDGE` first and last of each dimension.
const THRESHOLD: usize = 1000;
const EDGE: usize = 3;
const LINE: usize = 80;
/// If even the shortened tensor has this many elements, it prints as `[...]`.
const MOST_SHOWN: usize = 100_000;

/// Floats show up to four decimals, or as many as the format's precision asks for.
///
/// ```
/// # use faltung::*;
/// assert_eq!(
///     Tensor::new([[1.5, -2.], [10., 0.25]])?.to_string(),
///     "[[ 1.5  -2.  ]\n [10.    0.25]]"
/// );
/// assert_eq!(Tensor::arange(0, 2000, 1)?.to_string(), "[   0    1    2 ... 1997 1998 1999]");
/// # Ok::<(), Error>(())
/// ```
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text(self, f.precision(), "", 0))
    }
}

/// Adds commas, the dtype, and whatever else the elements do not tell.
///
/// ```
/// # use faltung::*;
/// assert_eq!(
///     format!("{:?}", Tensor::ones([2])?.requires_grad()?),
///     "tensor([1., 1.], f32, tracked)"
/// );
/// # Ok::<(), Error>(())
/// ```
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tensor({}", text(self, f.precision(), ",", "tensor(".len()))?;
        if !(1..=THRESHOLD).contains(&self.numel()) {
            write!(f, ", shape {:?}", self.shape())?;
        }
        write!(f, ", {}", self.dtype())?;
        if self.device() != crate::Device::cpu() {
            write!(f, ", on {}", self.device())?;
        }
        f.write_str(if self.is_tracked() { ", tracked)" } else { ")" })
    }
}

fn text(tensor: &Tensor, precision: Option<usize>, separator: &str, indent: usize) -> String {
    let cut: Vec<bool> =
        tensor.shape().iter().map(|&size| tensor.numel() > THRESHOLD && size > 2 * EDGE).collect();
    let shown: Vec<usize> = tensor
        .shape()
        .iter()
        .zip(&cut)
        .map(|(&size, &cut)| if cut { 2 * EDGE } else { size })
        .collect();
    match shown.iter().product() {
        0 => return "[]".into(),
        MOST_SHOWN.. => return "[...]".into(),
        _ => {}
    }
    let mut page = Page { text: String::new(), separator, cut: &cut, shown: &shown, indent };
    match edges(tensor, &cut).and_then(|edges| cells(&edges, precision)) {
        Ok(cells) => page.block(&cells, 0),
        Err(error) => _ = write!(page.text, "<{error}>"),
    }
    page.text
}

/// The elements that are shown. Each shortened dimension becomes two windows, at its start and its
/// end, so the rest is never copied.
fn edges(tensor: &Tensor, cut: &[bool]) -> Result<Tensor> {
    let mut layout = tensor.layout().clone();
    for dim in (0..cut.len()).rev().filter(|&dim| cut[dim]) {
        layout = layout.windows(dim, EDGE, tensor.shape()[dim] - EDGE)?;
    }
    // Printing cannot change a result, so a trace allows it.
    Ok(tensor.clone().with_mark(None).with_layout(layout))
}

/// Each element as text, all of one width and with their points lined up.
fn cells(tensor: &Tensor, precision: Option<usize>) -> Result<Vec<String>> {
    let cells: Vec<String> = match tensor.dtype() {
        DType::Bool => tensor.to_vec::<bool>()?.iter().map(bool::to_string).collect(),
        dtype if dtype.is_float() => floats(&tensor.to_vec()?, precision),
        _ => tensor.to_vec::<i64>()?.iter().map(i64::to_string).collect(),
    };
    let width = cells.iter().map(String::len).max().unwrap_or(0);
    Ok(cells.iter().map(|cell| format!("{cell:>width$}")).collect())
}

fn floats(values: &[f64], precision: Option<usize>) -> Vec<String> {
    let sizes = || {
        values
            .iter()
            .map(|value| value.abs())
            .filter(|size| size.is_normal() || size.is_subnormal())
    };
    let (least, most) = (sizes().fold(f64::INFINITY, f64::min), sizes().fold(0.0, f64::max));
    let (scientific, decimals) =
        (most >= 1e8 || least < 1e-4 || most / least > 1e4, precision.unwrap_or(4));
    // The digits, with a point, and the exponent if there is one.
    let parts = |value: f64| {
        let text =
            if scientific { format!("{value:.decimals$e}") } else { format!("{value:.decimals$}") };
        let (digits, exponent) = text.split_once('e').unwrap_or((&text, ""));
        let exponent =
            exponent.parse::<i32>().map_or(String::new(), |exponent| format!("e{exponent:+03}"));
        let digits = if precision.is_none() { digits.trim_end_matches('0') } else { digits };
        (digits.to_owned(), exponent)
    };
    let fraction = |digits: &str| digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let longest = values
        .iter()
        .filter(|value| value.is_finite())
        .map(|&value| fraction(&parts(value).0))
        .max()
        .unwrap_or(0);
    let cell = |&value: &f64| {
        if !value.is_finite() {
            return value.to_string().to_lowercase();
        }
        let (digits, exponent) = parts(value);
        format!(
            "{digits}{}{exponent}",
            if scientific { "0" } else { " " }.repeat(longest - fraction(&digits))
        )
    };
    values.iter().map(cell).collect()
}

struct Page<'a> {
    text: String,
    separator: &'a str,
    cut: &'a [bool],
    shown: &'a [usize],
    indent: usize,
}

impl Page<'_> {
    /// Writes the cells of the dimensions from `dim` on.
    fn block(&mut self, cells: &[String], dim: usize) {
        let Some(&size) = self.shown.get(dim) else { return self.text.push_str(&cells[0]) };
        let mut items: Vec<Option<&[String]>> =
            cells.chunks(cells.len() / size).map(Some).collect();
        if self.cut[dim] {
            items.insert(EDGE, None);
        }
        self.text.push('[');
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.gap(dim, item.map_or(3, |cells| cells[0].len()));
            }
            match item {
                Some(cells) => self.block(cells, dim + 1),
                None => self.text.push_str("..."),
            }
        }
        self.text.push(']');
    }

    /// Writes the separator between two items of `dim`, and a space or line breaks. `width` is that
    /// of the next item's first cell.
    fn gap(&mut self, dim: usize, width: usize) {
        self.text.push_str(self.separator);
        let column = self
            .text
            .rfind('\n')
            .map_or(self.indent + self.text.len(), |at| self.text.len() - at - 1);
        match self.shown.len() - 1 - dim {
            0 if column + 1 + width + self.shown.len() < LINE => self.text.push(' '),
            inner => self.text += &("\n".repeat(inner.max(1)) + &" ".repeat(self.indent + dim + 1)),
        }
    }
}
