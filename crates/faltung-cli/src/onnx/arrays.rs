//! A model's inputs, from NumPy's files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use faltung::nn::StateDict;
use faltung::{DType, Device, Tensor, io};
use faltung_graph::Port;

use super::{MAX_NAMES, names};
use crate::terminal::{relay_warnings, warn};
use crate::text::{first_names, name_text};

/// Tensors by the names of the model's inputs.
pub type Inputs = BTreeMap<String, Tensor>;

/// Reads the arguments, each `PATH` or `NAME=PATH`. They need not cover all of `ports`.
pub fn read(arguments: &[PathBuf], ports: &[Port]) -> Result<Inputs> {
    let mut inputs = Inputs::new();
    for argument in arguments {
        let (port, path) = split(argument, ports)?;
        let (file, arrays) = (name_text(path), load(path)?);
        let pairs = match port {
            Some(port) => array_for(port, &arrays).map(|array| vec![(port, array)]),
            None => assign(&arrays, ports, &file),
        };
        for (port, array) in pairs.with_context(|| file.clone())? {
            let name = port.name();
            let tensor = convert(array, port).with_context(|| file.clone())?;
            let is_new = inputs.insert(name.into(), tensor).is_none();
            ensure!(is_new, "the input {name} is given twice");
        }
    }
    Ok(inputs)
}

pub fn to_device(inputs: Inputs, device: Device) -> Result<Inputs> {
    inputs.into_iter().map(|(name, tensor)| Ok((name, tensor.to_device(device)?))).collect()
}

/// The input that an argument names, if any, and its path. Both may have a `=` in them.
fn split<'a>(argument: &'a Path, ports: &'a [Port]) -> Result<(Option<&'a Port>, &'a Path)> {
    let text = argument.to_str().unwrap_or_default();
    let path_for = |port: &Port| text.strip_prefix(port.name())?.strip_prefix('=');
    let matches = ports.iter().filter_map(|port| Some((port, path_for(port)?)));
    if let Some((port, path)) = matches.min_by_key(|(_, path)| path.len()) {
        return Ok((Some(port), Path::new(path)));
    }
    match text.split_once('=') {
        Some((name, _)) if !argument.exists() => bail!(
            "there is no file {text}, and the model has no input {name}; it has {}",
            names(ports)
        ),
        _ => Ok((None, argument)),
    }
}

/// The arrays in a file. That of a `.npy` file has an empty name.
fn load(path: &Path) -> Result<StateDict> {
    const MAGIC: &[u8] = b"\x93NUMPY";
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(8).read_to_end(&mut start));
    read.with_context(|| format!("cannot read {}", name_text(path)))?;
    let arrays = match start.starts_with(MAGIC) {
        true => [(String::new(), io::load_tensor(path)?)].into(),
        false => relay_warnings(|| io::load(path))?,
    };
    ensure!(!arrays.is_empty(), "{} holds no array of numbers", name_text(path));
    Ok(arrays)
}

/// The array that has the input's name, or else the only one.
fn array_for<'a>(port: &Port, arrays: &'a StateDict) -> Result<&'a Tensor> {
    let only = arrays.values().next().filter(|_| arrays.len() == 1);
    let found = arrays.get(port.name()).or(only);
    found.with_context(|| format!("it has no array {}, only {}", port.name(), keys(arrays)))
}

/// Pairs inputs with arrays: by name, or else a lone array with a lone input, or else in the order
/// of `np.savez(path, first, second)`.
fn assign<'a>(
    arrays: &'a StateDict,
    ports: &'a [Port],
    file: &str,
) -> Result<Vec<(&'a Port, &'a Tensor)>> {
    let by_name = |port: &'a Port| Some((port, arrays.get(port.name())?));
    let pairs = Vec::from_iter(ports.iter().filter_map(by_name));
    if !pairs.is_empty() {
        let is_unused = |key: &&str| ports.iter().all(|port| port.name() != *key);
        let unused = Vec::from_iter(arrays.keys().map(String::as_str).filter(is_unused));
        if !unused.is_empty() {
            let unused = first_names(&unused, MAX_NAMES);
            warn(&format!("{file}: skipped {unused}, which the model does not take"));
        }
        return Ok(pairs);
    }
    let wanted = names(ports);
    if arrays.len() == 1 {
        let [port] = ports else {
            bail!("it holds one array, but the model's inputs are {wanted}; give NAME={file}");
        };
        return Ok(vec![(port, array_for(port, arrays)?)]);
    }
    let by_position = |(at, port)| Some((port, arrays.get(&format!("arr_{at}"))?));
    let pairs: Option<Vec<_>> = ports.iter().enumerate().map(by_position).collect();
    let pairs = pairs.filter(|pairs| pairs.len() == arrays.len());
    pairs.with_context(|| format!("it holds {}, but the model's inputs are {wanted}", keys(arrays)))
}

fn keys(arrays: &StateDict) -> String {
    first_names(&Vec::from_iter(arrays.keys().map(String::as_str)), MAX_NAMES)
}

/// The array in the input's dtype. A float may be rounded, but no value may change in another way.
fn convert(array: &Tensor, port: &Port) -> Result<Tensor> {
    let Some(dtype) = port.dtype().filter(|&dtype| dtype != array.dtype()) else {
        return Ok(array.clone());
    };
    let (name, element_type) = (port.name(), port.element_type());
    let converted = array.to_dtype(dtype)?;
    let wide = if array.dtype().is_float() { DType::F64 } else { DType::I64 };
    let exact = array.to_dtype(wide)?;
    let is_lost = match dtype.is_float() {
        true => exact.isfinite()?.ne(converted.isfinite()?)?,
        false => exact.ne(converted.to_dtype(wide)?)?,
    };
    let lost = exact.masked_select(&is_lost)?;
    if lost.numel() > 0 {
        let first = lost.narrow(0, 0, 1)?;
        let value = match wide {
            DType::F64 => format!("{:?}", first.item::<f64>()?),
            _ => first.item::<i64>()?.to_string(),
        };
        bail!("the input {name} is of type {element_type}, which cannot hold the value {value}");
    }
    if array.dtype() == DType::U8 && dtype.is_float() {
        warn(&format!("the uint8 values for {name} were converted to {element_type}, not scaled"));
    }
    Ok(converted)
}
