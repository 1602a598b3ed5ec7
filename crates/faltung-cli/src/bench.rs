//! `faltung bench`

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use faltung::autograd::{Backward, grad_with};
use faltung::{Conv, Tensor};
use faltung_cpu::Cpu;

use crate::text::{processor_text, rate_text};
use crate::{Profiling, onnx};

/// The built-in layers, each with the command-line flags that describe it.
const LAYERS: [(&str, &str); 10] = [
    ("ResNet 3x3", "--input 8x64x56x56 --out-channels 64 --kernel 3 --padding 1"),
    ("ResNet stem", "--input 8x3x224x224 --out-channels 64 --kernel 7 --stride 2 --padding 3"),
    ("ResNet 1x1", "--input 8x256x14x14 --out-channels 1024 --kernel 1"),
    ("ResNeXt groups", "--input 8x128x56x56 --out-channels 128 --kernel 3 --padding 1 --groups 32"),
    (
        "ConvNeXt depthwise",
        "--input 8x96x56x56 --out-channels 96 --kernel 7 --padding 3 --groups 96",
    ),
    (
        "DeepLab dilated",
        "--input 2x256x33x33 --out-channels 256 --kernel 3 --padding 6 --dilation 6",
    ),
    (
        "DCGAN transposed",
        "--input 16x256x8x8 --out-channels 128 --kernel 4 --stride 2 --padding 1 --transposed",
    ),
    ("Whisper 1D", "--input 1x384x3000 --out-channels 384 --kernel 3 --stride 2 --padding 1"),
    ("long filters", "--input 4x16x8192 --out-channels 16 --kernel 1025 --padding 512 --groups 16"),
    ("3D U-Net", "--input 1x32x32x32x32 --out-channels 32 --kernel 3 --padding 1"),
];

/// Each pass is repeated for this long, and its fastest run counts.
const DURATION: Duration = Duration::from_millis(200);

/// Without FILE or --input, a built-in set of layers is timed. Sizes are joined by x; in a layer, a
/// single one stands for all spatial axes.
#[derive(Parser)]
pub struct Arguments {
    #[command(flatten)]
    model: onnx::bench::Arguments,

    /// The input of your own layer: batch, channels and one to three sizes, such as 8x64x56x56
    #[arg(long, value_name = "SHAPE", value_delimiter = 'x', requires = "out_channels")]
    input: Vec<usize>,

    /// Its output channels
    #[arg(long, value_name = "N", requires = "input")]
    out_channels: Option<usize>,

    /// The size of its kernel
    #[arg(
        long,
        value_name = "SIZES",
        value_delimiter = 'x',
        default_value = "3",
        requires = "input"
    )]
    kernel: Vec<usize>,

    /// The distance between its windows
    #[arg(
        long,
        value_name = "SIZES",
        value_delimiter = 'x',
        default_value = "1",
        requires = "input"
    )]
    stride: Vec<usize>,

    /// The zeros at both ends of its input
    #[arg(
        long,
        value_name = "SIZES",
        value_delimiter = 'x',
        default_value = "0",
        requires = "input"
    )]
    padding: Vec<usize>,

    /// The distance between its taps
    #[arg(
        long,
        value_name = "SIZES",
        value_delimiter = 'x',
        default_value = "1",
        requires = "input"
    )]
    dilation: Vec<usize>,

    /// Its groups of channels
    #[arg(long, value_name = "N", default_value_t = 1, requires = "input")]
    groups: usize,

    /// Make it a transposed convolution
    #[arg(long, requires = "input")]
    transposed: bool,

    /// Use neither Winograd's algorithm nor an FFT
    #[arg(long)]
    direct: bool,
}

pub fn run(arguments: &Arguments, profiling: &Profiling) -> Result<()> {
    let Some(file) = &arguments.model.file else {
        return profiling.record(|| time_layers(arguments));
    };
    if arguments.direct {
        faltung::set_direct_conv(true);
    }
    onnx::bench::run(file, &arguments.model, profiling)
}

fn time_layers(arguments: &Arguments) -> Result<()> {
    let built_in = |&(name, flags): &(&'static str, &str)| {
        let layer = Arguments::try_parse_from(["bench"].into_iter().chain(flags.split(' ')))?;
        Ok((name, Layer::new(&Arguments { direct: arguments.direct, ..layer })?))
    };
    let layers = match arguments.input.is_empty() {
        true => LAYERS.iter().map(built_in).collect::<Result<_>>()?,
        false => vec![("your layer", Layer::new(arguments)?)],
    };

    let cpu = Cpu::detect()?.with_threads(faltung::num_threads());
    writeln!(stdout(), "{}", processor_text(&cpu))?;
    writeln!(stdout(), "measured peak {:.0} GFLOP/s", cpu.measure_peak()? / 1e9)?;
    writeln!(
        stdout(),
        "Rates count the direct algorithm's arithmetic, so they can exceed the peak.\n"
    )?;
    writeln!(stdout(), "{:20}{:13}{:32}{:>9}{:>9}", "layer", "pass", "algorithm", "ms", "GFLOP/s")?;
    for (name, layer) in layers {
        for (pass, title) in ["forward", "input grad", "weight grad"].into_iter().enumerate() {
            let (algorithm, seconds) = (&layer.algorithms[pass], layer.time(pass)?);
            writeln!(
                stdout(),
                "{name:20}{title:13}{algorithm:32}{:9.3}{:>9}",
                seconds * 1e3,
                rate_text(layer.flops / seconds / 1e9)
            )?;
        }
    }
    Ok(())
}

type Convolve = fn(&Tensor, &Tensor, Option<&Tensor>, Conv) -> faltung::Result<Tensor>;

struct Layer {
    input: Tensor,
    weight: Tensor,
    output: Tensor,
    convolve: Convolve,
    options: Conv,
    algorithms: [String; 3],
    flops: f64,
}

impl Layer {
    fn new(arguments: &Arguments) -> Result<Layer> {
        let Arguments { input: shape, kernel, groups, transposed, .. } = arguments;
        let (rank, outputs) = (
            shape.len().saturating_sub(2),
            arguments.out_channels.context("--out-channels is missing")?,
        );
        ensure!(
            (1..=3).contains(&rank),
            "--input takes a batch, channels and one to three sizes, but has {} numbers",
            shape.len()
        );
        ensure!(kernel.len() == 1 || kernel.len() == rank, "--kernel takes one size, or {rank}");
        let divides =
            *groups > 0 && shape[1].is_multiple_of(*groups) && outputs.is_multiple_of(*groups);
        ensure!(divides, "--groups {groups} must divide both {} and {outputs} channels", shape[1]);

        let channels =
            if *transposed { [shape[1], outputs / groups] } else { [outputs, shape[1] / groups] };
        let weight_shape: Vec<usize> =
            channels.into_iter().chain(kernel.iter().copied().cycle().take(rank)).collect();
        let (input, weight) =
            (channels_last(shape)?.requires_grad()?, Tensor::randn(weight_shape)?.requires_grad()?);

        let options = Conv::new()
            .stride(&arguments.stride[..])
            .padding(&arguments.padding[..])
            .dilation(&arguments.dilation[..]);
        let options = options.groups(*groups).direct(arguments.direct);
        let (convolve, algorithms): ([Convolve; 3], _) = match transposed {
            true => (
                [Tensor::conv_transpose1d, Tensor::conv_transpose2d, Tensor::conv_transpose3d],
                options.transposed_algorithms(&input, &weight),
            ),
            false => (
                [Tensor::conv1d, Tensor::conv2d, Tensor::conv3d],
                options.algorithms(&input, &weight),
            ),
        };
        let convolve = convolve[rank - 1];
        let output = convolve(&input, &weight, None, options.clone())?;
        let windows = if *transposed { &input } else { &output };
        let flops = 2.0 * (windows.numel() / channels[0]) as f64 * weight.numel() as f64;
        Ok(Layer { input, weight, output, convolve, options, algorithms: algorithms?, flops })
    }

    /// The fastest time, in seconds, of the forward pass (0), the input's gradient (1) or the
    /// weight's gradient (2).
    fn time(&self, pass: usize) -> Result<f64> {
        let backward =
            Backward::new().upstream(channels_last(self.output.shape())?).retain_graph(true);
        let (end, mut best) = (Instant::now() + DURATION, Duration::MAX);
        while Instant::now() < end {
            let start = Instant::now();
            match pass {
                0 => drop((self.convolve)(&self.input, &self.weight, None, self.options.clone())?),
                _ => drop(grad_with(
                    &[&self.output],
                    &[[&self.input, &self.weight][pass - 1]],
                    backward.clone(),
                )?),
            }
            best = best.min(start.elapsed());
        }
        Ok(best.as_secs_f64())
    }
}

/// A random tensor in channels-last memory order, which is how activations lie inside a network.
fn channels_last(shape: &[usize]) -> Result<Tensor> {
    let (stored, last) =
        ([&shape[..1], &shape[2..], &shape[1..2]].concat(), shape.len() as isize - 1);
    Ok(Tensor::randn(stored)?.permute(Vec::from_iter([0, last].into_iter().chain(1..last)))?)
}
