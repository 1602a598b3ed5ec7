//! `faltung bench FILE`

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use faltung::Device;
use faltung_cpu::Cpu;
use faltung_graph::Port;

use super::arrays::{self, Inputs};
use super::file::OnnxFile;
use super::random::{self, Shape};
use crate::terminal::relay_warnings;
use crate::text::{columns, processor_text};
use crate::{Placement, Profiling};

/// After its first result, a model runs for this long, within these numbers of runs.
const DURATION: Duration = Duration::from_secs(2);
const MIN_RUNS: usize = 3;
const MAX_RUNS: usize = 1000;

/// The flags that describe a single layer.
const LAYER: [&str; 8] =
    ["input", "out_channels", "kernel", "stride", "padding", "dilation", "groups", "transposed"];

#[derive(clap::Args)]
#[group(id = "model", args = ["file", "shape", "device"], requires = "file")]
#[group(conflicts_with_all = LAYER)]
pub struct Arguments {
    /// An ONNX file to time in place of layers, or OWNER/REPO/PATH on Hugging Face
    pub file: Option<PathBuf>,

    /// Its inputs, as for `faltung run` [default: random floats, and ones for other types]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The shape of one of its inputs, such as images=1x3x480x640; a lone input needs no name
    #[arg(long, value_name = "NAME=SHAPE")]
    shape: Vec<Shape>,

    #[command(flatten)]
    placement: Placement,
}

pub fn run(name: &Path, arguments: &Arguments, profiling: &Profiling) -> Result<()> {
    let device = arguments.placement.open(0)?;
    let file = OnnxFile::find(name)?;
    file.fetch_weights()?;
    let start = Instant::now();
    let model = file.load()?;
    let load = start.elapsed();

    let mut inputs = arrays::read(&arguments.inputs, model.inputs())?;
    let made = random::make(model.inputs(), &inputs, &arguments.shape)?;
    inputs.extend(made.clone());
    print_setup(device, model.inputs(), &inputs, &made)?;
    let inputs = arrays::to_device(inputs, device)?;
    device.synchronize()?;
    let time_run = || -> Result<Duration> {
        let start = Instant::now();
        model.run(inputs.clone())?;
        device.synchronize()?;
        Ok(start.elapsed())
    };

    print_time("load", load, "")?;
    let mut first = relay_warnings(time_run);
    if !made.is_empty() {
        first = first.context("with made-up inputs (give --shape NAME=SHAPE, or NAME=PATH)");
    }
    print_time("first result", first?, "")?;
    let times = relay_warnings(|| repeat(time_run))?;
    let runs = times.len();
    print_time("median", times[runs / 2], &format!(" of {runs} runs"))?;
    print_time("fastest", times[0], "")?;

    // The profiler costs time, so it gets runs of its own.
    if profiling.is_on() {
        writeln!(stdout(), "\nThe profile sums {runs} more runs.")?;
        profiling.record(|| relay_warnings(|| (0..runs).try_for_each(|_| time_run().map(drop))))?;
    }
    Ok(())
}

/// The times of many runs, the shortest first.
fn repeat(time_run: impl Fn() -> Result<Duration>) -> Result<Vec<Duration>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < MIN_RUNS || (times.len() < MAX_RUNS && start.elapsed() < DURATION) {
        times.push(time_run()?);
    }
    times.sort();
    Ok(times)
}

fn print_setup(device: Device, ports: &[Port], inputs: &Inputs, made: &Inputs) -> Result<()> {
    let machine = match device == Device::cpu() {
        true => processor_text(&Cpu::detect()?.with_threads(faltung::num_threads())),
        false => device.description(),
    };
    writeln!(stdout(), "{machine}")?;
    let row = |port: &Port| {
        let (name, tensor) = (port.name(), &inputs[port.name()]);
        let values = match made.contains_key(name) {
            true if tensor.dtype().is_float() => "random",
            true => "ones",
            false => "from a file",
        };
        (name.to_owned(), format!("{} {:?}, {values}", port.element_type(), tensor.shape()))
    };
    let rows = Vec::from_iter(ports.iter().map(row));
    Ok(columns(&rows).try_for_each(|line| writeln!(stdout(), "input {line}"))?)
}

fn print_time(title: &str, time: Duration, remark: &str) -> Result<()> {
    Ok(writeln!(stdout(), "{title:12}{:11.3} ms{remark}", time.as_secs_f64() * 1e3)?)
}
