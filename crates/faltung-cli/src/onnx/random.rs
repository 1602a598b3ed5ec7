//! Made-up inputs, for timing a model.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use faltung::{Create, DType, Tensor};
use faltung_graph::{Dim, Port};

use super::arrays::Inputs;
use super::names;

/// The value of `--shape`.
#[derive(Clone)]
pub struct Shape {
    input: Option<String>,
    sizes: Vec<usize>,
}

impl FromStr for Shape {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Shape, Self::Err> {
        let (input, sizes) = match text.rsplit_once('=') {
            Some((input, sizes)) => (Some(input.into()), sizes),
            None => (None, text),
        };
        let sizes: Result<_, _> = sizes.split('x').map(str::parse).collect();
        let sizes = sizes.or(Err("sizes are joined by x, as in images=1x3x480x640"))?;
        Ok(Shape { input, sizes })
    }
}

/// A tensor for each of `ports` that is not among `given`. Floats are uniform in [0, 1). All else
/// is 1, which is valid as a token, a mask, a count and a divisor.
pub fn make(ports: &[Port], given: &Inputs, shapes: &[Shape]) -> Result<Inputs> {
    let mut known = BTreeMap::from_iter(given.iter().map(|(name, own)| (&**name, own.shape())));
    for shape in shapes {
        let name = port_of(shape, ports)?.name();
        let is_new = known.insert(name, &shape.sizes).is_none();
        ensure!(is_new, "the shape of the input {name} is given twice");
    }
    let mut symbols = BTreeMap::new();
    for port in ports {
        let dims = port.shape().unwrap_or_default();
        for (dim, &size) in dims.iter().zip(known.get(port.name()).copied().unwrap_or_default()) {
            symbols.extend(symbol(dim, dims).map(|name| (name, size)));
        }
    }

    let mut made = Inputs::new();
    for port in ports.iter().filter(|port| !given.contains_key(port.name())) {
        let name = port.name();
        let sizes = match (known.get(name), port.shape()) {
            (Some(sizes), _) => sizes.to_vec(),
            (None, Some(dims)) => choose_sizes(dims, &mut symbols),
            (None, None) => bail!("the input {name} has no fixed rank; give --shape {name}=SIZES"),
        };
        let dtype = port.dtype().unwrap_or(DType::F32);
        let create = if dtype.is_float() { Tensor::rand_with } else { Tensor::ones_with };
        let tensor = create(sizes, Create::new().dtype(dtype));
        made.insert(name.into(), tensor.with_context(|| format!("the input {name}"))?);
    }
    Ok(made)
}

fn port_of<'a>(shape: &Shape, ports: &'a [Port]) -> Result<&'a Port> {
    let all = names(ports);
    match (&shape.input, ports) {
        (Some(name), _) => (ports.iter().find(|port| port.name() == name))
            .with_context(|| format!("--shape: the model has no input {name}; it has {all}")),
        (None, [port]) => Ok(port),
        (None, _) => bail!("--shape needs NAME=SIZES, since the model's inputs are {all}"),
    }
}

/// The name that ties a dimension to those of other inputs. One that repeats within a shape does
/// not count, since some exporters call every open dimension `?`.
fn symbol<'a>(dim: &'a Dim, dims: &[Dim]) -> Option<&'a str> {
    let Dim::Named(name) = dim else { return None };
    let uses = dims.iter().filter(|other| matches!(other, Dim::Named(own) if own == name));
    (uses.count() == 1).then_some(name)
}

fn choose_sizes<'a>(dims: &'a [Dim], symbols: &mut BTreeMap<&'a str, usize>) -> Vec<usize> {
    let size = |(axis, dim): (usize, &'a Dim)| match (dim, symbol(dim, dims)) {
        (&Dim::Fixed(size), _) => size,
        (_, Some(name)) => *symbols.entry(name).or_insert_with(|| usual_size(dims, axis)),
        (_, None) => usual_size(dims, axis),
    };
    dims.iter().enumerate().map(size).collect()
}

/// A guess at an open dimension: one sample, and a small picture, volume or sequence.
fn usual_size(dims: &[Dim], axis: usize) -> usize {
    let name = if let Dim::Named(name) = &dims[axis] { name.to_lowercase() } else { String::new() };
    let is_channels_last = matches!(dims.last(), Some(Dim::Fixed(1..=4)));
    match dims.len() {
        _ if axis == 0 || name.contains("batch") => 1,
        4 if name.contains("channel") || (axis == 1 && !is_channels_last) => 3,
        _ if name.contains("channel") => 1,
        4 => 224,
        5.. => 64,
        _ => 128,
    }
}
