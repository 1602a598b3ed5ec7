//! `faltung run`

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use faltung::{DType, Device, Tensor, io};
use faltung_graph::Port;

use super::file::OnnxFile;
use super::{arrays, names};
use crate::terminal::relay_warnings;
use crate::text::{columns, name_text};
use crate::{Placement, Profiling};

/// An output with at most this many elements is printed in full.
const MAX_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX file, or OWNER/REPO/PATH on Hugging Face
    file: PathBuf,

    /// A .npy file for the only input, NAME=PATH for one of several, or an .npz file with the
    /// inputs' names
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// Write the outputs to an .npz file, or the only one to a .npy file [default: describe them]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,

    /// Replace the file at --out
    #[arg(long, requires = "out")]
    overwrite: bool,

    #[command(flatten)]
    placement: Placement,
}

pub fn run(arguments: &Arguments, profiling: &Profiling) -> Result<()> {
    let out = arguments.out.as_deref();
    out.map_or(Ok(()), |path| check_destination(path, arguments.overwrite))?;
    let device = arguments.placement.open(0)?;
    let file = OnnxFile::find(&arguments.file)?;
    file.fetch_weights()?;
    let model = file.load()?;
    let ports = model.outputs();
    let is_lone = out.is_some_and(|path| has_extension(path, "npy"));
    ensure!(
        !is_lone || ports.len() == 1,
        "a .npy file holds one array, but the model's outputs are {}; end --out in .npz",
        names(ports)
    );

    let inputs = arrays::read(&arguments.inputs, model.inputs())?;
    if let Some(port) = model.inputs().iter().find(|port| !inputs.contains_key(port.name())) {
        let name = port.name();
        bail!("the input {name} ({port}) is missing; give {name}=PATH, with a .npy file");
    }
    let inputs = arrays::to_device(inputs, device)?;
    let outputs = profiling.record(|| {
        let outputs = relay_warnings(|| model.run(inputs))?.into_iter();
        Ok(outputs.map(|own| own.to_device(Device::cpu())).collect::<Result<Vec<_>, _>>()?)
    })?;

    let names = ports.iter().map(|port| port.name().to_owned());
    match out {
        Some(path) if is_lone => io::save_tensor(&outputs[0], path)?,
        Some(path) => io::save(&names.zip(outputs).collect(), path)?,
        None => print(ports, &outputs)?,
    }
    Ok(())
}

fn check_destination(path: &Path, overwrite: bool) -> Result<()> {
    let name = name_text(path);
    let is_numpy = has_extension(path, "npy") || has_extension(path, "npz");
    ensure!(is_numpy, "--out must end in .npy or .npz, but is {name}");
    crate::destination::check(path, overwrite)
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn print(ports: &[Port], outputs: &[Tensor]) -> Result<()> {
    let mut rows = Vec::new();
    for (port, output) in ports.iter().zip(outputs) {
        let account = format!("{} {:?}: {}", port.element_type(), output.shape(), account(output)?);
        rows.push((port.name().to_owned(), account));
    }
    Ok(columns(&rows).try_for_each(|line| writeln!(stdout(), "{line}"))?)
}

/// The elements if they are few, and else their range and mean, and how many are not finite.
fn account(output: &Tensor) -> Result<String> {
    if output.numel() == 0 {
        return Ok("empty".into());
    }
    if output.numel() <= MAX_SHOWN {
        return elements(output);
    }
    let finite = output.masked_select(&output.isfinite()?)?;
    let mut parts = Vec::new();
    if finite.numel() > 0 {
        let mean = finite.to_dtype(DType::F64)?.mean(..)?.to_dtype(DType::F32)?;
        for (title, value) in [("min", finite.min()?), ("mean", mean), ("max", finite.max()?)] {
            parts.push(format!("{title} {}", elements(&value)?));
        }
    }
    if finite.numel() < output.numel() {
        parts.push(format!("{} NaN or infinite", output.numel() - finite.numel()));
    }
    Ok(parts.join(", "))
}

fn elements(tensor: &Tensor) -> Result<String> {
    fn joined<T: faltung::Element + std::fmt::Debug>(tensor: &Tensor) -> Result<String> {
        let elements = tensor.to_vec::<T>()?;
        Ok(Vec::from_iter(elements.iter().map(|own| format!("{own:?}"))).join(" "))
    }
    match tensor.dtype() {
        DType::Bool => joined::<bool>(tensor),
        DType::F64 => joined::<f64>(tensor),
        dtype if dtype.is_float() => joined::<f32>(&tensor.to_dtype(DType::F32)?),
        _ => joined::<i64>(&tensor.to_dtype(DType::I64)?),
    }
}
