//! Fourier transforms, windows and mel filters. A complex number is a last dimension of size 2.

use std::f64::consts::TAU;

use faltung::internal::headroom::zeroed_vec;
use faltung::{DType, Result, Tensor};
use faltung_core::{bail, ensure};

use super::{Node, Table};
use crate::graph::Ids;
use crate::onnx::Element;
use crate::program::{Args, axis};

pub(super) const OPERATORS: Table = &[
    ("BlackmanWindow", |node| window(node, [0.42, 0.5, 0.08])),
    ("DFT", dft),
    ("HammingWindow", hamming_window),
    ("HannWindow", |node| window(node, [0.5, 0.5, 0.0])),
    ("MelWeightMatrix", mel_weight_matrix),
    ("STFT", stft),
];

fn length(args: &Args<'_>, input: usize) -> Result<usize> {
    let length = args.int(input)?;
    ensure!(length > 0, Argument, "a length must be positive, but it is {length}");
    Ok(length.try_into().unwrap_or(usize::MAX))
}

fn hamming_window(node: &mut Node) -> Result<Ids> {
    if node.opset < 29 {
        return window(node, [25.0 / 46.0, 21.0 / 46.0, 0.0]);
    }
    let terms = [node.float("alpha", 0.54)?, node.float("beta", 0.46)?, 0.0];
    window(node, terms)
}

/// `a - b cos(θ) + c cos(2θ)`
fn window(node: &mut Node, [a, b, c]: [f64; 3]) -> Result<Ids> {
    let element = node.type_attribute("output_datatype", Element::FLOAT)?;
    let is_periodic = node.flag("periodic", true)?;
    node.giving(&[element]).call(move |args| {
        let size = args.int(0)?;
        let period = size as f64 - if is_periodic { 0.0 } else { 1.0 };
        let angles = Tensor::arange(0, size, 1)?.to_dtype(DType::F64)?.mul(TAU / period)?;
        element.cast(&angles.cos()?.mul(-b)?.add(angles.mul(2)?.cos()?.mul(c)?)?.add(a)?)
    })
}

fn conjugate(z: &Tensor) -> Result<Tensor> {
    Tensor::stack(&[z.select(-1, 0)?, z.select(-1, 1)?.neg()?], -1)
}

/// Cuts `x` along `dim`, or fills it up with zeros.
fn fitted(x: &Tensor, dim: isize, len: usize) -> Result<Tensor> {
    let mut last_first = vec![0; 2 * (x.rank() - dim as usize)];
    *last_first.last_mut().expect("the dimension is there") = len as i64 - x.size(dim)? as i64;
    x.pad(last_first)
}

/// The transform along `dim` of a real or complex signal, or only its first half.
fn transform(signal: &Tensor, dim: isize, is_half: bool) -> Result<Tensor> {
    let len = signal.size(dim)?;
    let of_part = |part: usize| {
        let half = signal.select(-1, part)?.rfft(dim)?;
        if is_half {
            return Ok(half);
        }
        let mirror = conjugate(&half.narrow(dim, 1, (len - 1) / 2)?.flip(dim)?)?;
        Tensor::cat(&[half, mirror], dim)
    };
    match signal.size(-1)? {
        1 => of_part(0),
        2 => of_part(0)?.add(conjugate(&of_part(1)?)?.flip(-1)?),
        size => bail!(Shape, "the last size must be 1 or 2, but it is {size}"),
    }
}

fn dft(node: &mut Node) -> Result<Ids> {
    let default = node.int("axis", if node.opset < 20 { 1 } else { -2 })?;
    let (is_inverse, is_half) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    node.call(move |args| {
        let x = args.tensor(0)?;
        let dim = axis(args.optional_int(2)?.unwrap_or(default), x.rank())? as isize;
        ensure!(dim + 1 < x.rank() as isize, Index, "the last axis holds the complex numbers");
        let (size, given) = (x.size(dim)?, args.has(1).then(|| length(args, 1)).transpose()?);
        if is_inverse && is_half {
            let len = given.unwrap_or(2 * size.saturating_sub(1));
            return fitted(x, dim, len / 2 + 1)?.irfft(len, dim)?.unsqueeze(-1);
        }
        let len = given.unwrap_or(size);
        let spectrum = transform(&fitted(x, dim, len)?, dim, is_half)?;
        // The inverse has the same values, at the opposite frequencies.
        if is_inverse { spectrum.flip(dim)?.roll(1, dim)?.div(len as f64) } else { Ok(spectrum) }
    })
}

fn stft(node: &mut Node) -> Result<Ids> {
    let is_half = node.flag("onesided", true)?;
    node.call(move |args| {
        let (signal, hop, window) = (args.tensor(0)?, length(args, 1)?, args.optional(2)?);
        let signal = if signal.rank() == 2 { signal.unsqueeze(2)? } else { signal.clone() };
        let total = signal.size(1)?;
        let frame =
            if args.has(3) { length(args, 3)? } else { window.map_or(total, Tensor::numel) };
        ensure!(frame <= total, Shape, "a frame of {frame} is longer than the signal of {total}");
        let starts = Tensor::arange(0, (total - frame + 1) as i64, hop as i64)?.unsqueeze(1)?;
        let places = starts.add(Tensor::arange(0, frame as i64, 1)?)?.flatten(0, 1)?;
        let frames = signal.index_select(1, &places.to_device(signal.device())?)?;
        let frames = frames.reshape([signal.size(0)?, starts.numel(), frame, signal.size(2)?])?;
        let frames = window.map_or(Ok(frames.clone()), |own| frames.mul(own.unsqueeze(1)?))?;
        transform(&frames, 2, is_half)
    })
}

fn mel_weight_matrix(node: &mut Node) -> Result<Ids> {
    let element = node.type_attribute("output_datatype", Element::FLOAT)?;
    node.giving(&[element]).call(move |args| {
        let (bands, len, rate) = (length(args, 0)?, length(args, 1)?, length(args, 2)?);
        let mel = |hertz: f64| (hertz / 700.0).ln_1p();
        let (low, high, bins) = (mel(args.float(3)?), mel(args.float(4)?), len / 2 + 1);
        let edge = |index: usize| {
            let hertz = 700.0 * (low + (high - low) * index as f64 / (bands + 2) as f64).exp_m1();
            ((len as f64 + 1.0) * hertz / rate as f64) as usize
        };
        let mut weights = zeroed_vec::<f64>(bins.saturating_mul(bands))?;
        for band in 0..bands {
            let [left, peak, right] = [band, band + 1, band + 2].map(edge);
            let fits = left <= peak && peak <= right && peak < bins && right <= bins;
            ensure!(fits, Argument, "its edges must rise, and lie below half the sample rate");
            for bin in left..right.max(peak + 1) {
                weights[bin * bands + band] = match bin.cmp(&peak) {
                    std::cmp::Ordering::Less => (bin - left) as f64 / (peak - left) as f64,
                    std::cmp::Ordering::Equal => 1.0,
                    std::cmp::Ordering::Greater => (right - bin) as f64 / (right - peak) as f64,
                };
            }
        }
        element.cast(&Tensor::from_slice(&weights, [bins, bands])?)
    })
}
