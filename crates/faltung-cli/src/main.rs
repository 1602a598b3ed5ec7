//! The `faltung` command.

mod bench;
mod idx;
mod network;
mod train;

use std::num::NonZero;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Convolutional networks on the CPU
#[derive(Parser)]
#[command(name = "faltung", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// How many threads to use [default: all cores]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZero<usize>>,
}

#[derive(Subcommand)]
enum Command {
    /// Train a small network that classifies pictures, and test it
    Train(train::Arguments),
    /// Time convolutions on this machine
    Bench(bench::Arguments),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Some(threads) = cli.threads {
        faltung::set_num_threads(threads.get());
    }
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads the output, such as `head`, has seen enough.
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // A bad `FALTUNG_ISA` or `FALTUNG_THREADS` is no fault of the first operation that meets it.
    faltung_cpu::Cpu::detect()?;
    match command {
        Command::Train(arguments) => train::run(&arguments),
        Command::Bench(arguments) => bench::run(&arguments),
    }
}

fn is_broken_pipe(error: &std::io::Error) -> bool {
    error.kind() == std::io::ErrorKind::BrokenPipe
}
