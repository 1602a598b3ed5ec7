//! The `faltung` command.

mod bench;
mod classify;
mod data;
mod destination;
mod eval;
mod export;
mod onnx;
mod predict;
mod ranks;
mod scores;
mod terminal;
mod text;
mod train;

use std::num::NonZero;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use terminal::{relay_warnings, warn};
use text::printable;

const DEFAULT_MODEL: &str = "timm/resnet18.a1_in1k";

/// Convolutional networks on the CPU
#[derive(Parser)]
#[command(name = "faltung", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// How many threads to use [default: all cores]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZero<usize>>,

    /// Print the time and memory of each operation at the end, and with =FILE, also write a trace
    /// that Perfetto opens
    #[arg(long, global = true, value_name = "FILE", require_equals = true)]
    profile: Option<Option<PathBuf>>,
}

#[derive(Subcommand)]
enum Command {
    /// Train a network that classifies pictures
    Train(train::Arguments),
    /// Tell what pictures show
    Classify(classify::Arguments),
    /// Measure a classifier on labelled pictures, and show its mistakes
    Eval(eval::Arguments),
    /// Save a classifier as an ONNX file
    Export(export::Arguments),
    /// List the inputs, outputs and operators of an ONNX file
    Inspect(onnx::inspect::Arguments),
    /// Run an ONNX file on arrays that NumPy saved
    Run(onnx::run::Arguments),
    /// Time an ONNX file, or convolutions on this machine
    Bench(bench::Arguments),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Some(threads) = cli.threads {
        faltung::set_num_threads(threads.get());
    }
    match run(cli.command, &Profiling(cli.profile)) {
        Ok(()) => ExitCode::SUCCESS,
        // A broken pipe is no failure: the reader, such as `head`, has stopped reading.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) if error.is::<Interrupted>() => {
            if ranks::is_rank_zero() {
                eprintln!("{error}");
            }
            ExitCode::from(130)
        }
        Err(error) => {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, profiling: &Profiling) -> anyhow::Result<()> {
    // Report a bad `FALTUNG_ISA` or `FALTUNG_THREADS` here, and not as an error of the first tensor
    // operation.
    faltung_cpu::Cpu::detect()?;
    match command {
        Command::Train(arguments) => profiling
            .record(|| ranks::run(|ranks| relay_warnings(|| train::run(&arguments, ranks)))),
        Command::Classify(arguments) => {
            profiling.record(|| relay_warnings(|| classify::run(&arguments)))
        }
        Command::Eval(arguments) => profiling.record(|| relay_warnings(|| eval::run(&arguments))),
        Command::Export(arguments) => {
            profiling.record(|| relay_warnings(|| export::run(&arguments)))
        }
        Command::Inspect(arguments) => profiling.record(|| onnx::inspect::run(&arguments)),
        Command::Run(arguments) => onnx::run::run(&arguments, profiling),
        Command::Bench(arguments) => bench::run(&arguments, profiling),
    }
}

/// The value of `--profile`.
struct Profiling(Option<Option<PathBuf>>);

impl Profiling {
    fn is_on(&self) -> bool {
        self.0.is_some() && ranks::is_rank_zero()
    }

    /// Runs `work`. If profiling is on, it then prints where the time went, even after an error.
    fn record<T>(&self, work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let profiler = self.is_on().then(faltung::Profiler::start);
        let outcome = work();
        if let Some(figures) = profiler.map(faltung::Profiler::finish) {
            eprintln!("{figures}");
            self.0.iter().flatten().try_for_each(|path| figures.save_trace(path))?;
        }
        outcome
    }
}

/// The option that chooses a device.
#[derive(clap::Args)]
struct Placement {
    /// Where to compute: cpu, or in a build with the feature gpu, also gpu or gpu:N
    #[arg(long, default_value = "cpu", value_name = "NAME")]
    device: String,
}

impl Placement {
    /// Opens the device. With `gpu` and no index, the ranks on a host get its GPUs round-robin.
    fn open(&self, local_rank: usize) -> anyhow::Result<faltung::Device> {
        anyhow::ensure!(
            cfg!(feature = "gpu") || self.device.split(':').next() != Some("gpu"),
            "this build has no GPU back end; in a checkout, `cargo install --path crates/faltung-cli --features gpu` makes one that has"
        );
        let name = match self.device.as_str() {
            "gpu" if local_rank > 0 => {
                &format!("gpu:{}", local_rank % faltung::Device::gpu_count().max(1))
            }
            name => name,
        };
        Ok(relay_warnings(|| name.parse())?)
    }
}

fn is_broken_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}

/// The error with which a run ends after Ctrl-C.
#[derive(Debug)]
struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("stopped and saved; add --resume to go on")
    }
}

impl std::error::Error for Interrupted {}
