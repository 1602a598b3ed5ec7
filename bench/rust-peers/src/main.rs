//! Times a forward pass with both gradients in faltung, candle and Burn, on the layers of
//! `layers.csv`: `cargo run --release -- [FAMILY_OR_NAME]...`
//!
//! The libraries take turns on each layer, with all cores and PyTorch's plain memory order. A figure
//! is the fastest call, and a dash is a layer that the library cannot differentiate.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

type Step = Box<dyn Fn() -> Result<(), Box<dyn Error>>>;

#[derive(Clone)]
struct Layer {
    input: Vec<usize>,
    weight: Vec<usize>,
    stride: usize,
    padding: usize,
    dilation: usize,
    groups: usize,
    transposed: bool,
}

impl Layer {
    fn parse(fields: &[&str]) -> Result<Layer, Box<dyn Error>> {
        let sizes =
            |at: usize| fields[at].split('x').map(str::parse).collect::<Result<Vec<usize>, _>>();
        let number = |at: usize| fields[at].parse::<usize>();
        let (inputs, outputs, groups, transposed) =
            (number(3)?, number(4)?, number(10)?, number(11)? == 1);
        let channels =
            if transposed { [inputs, outputs / groups] } else { [outputs, inputs / groups] };
        Ok(Layer {
            input: [vec![number(2)?, inputs], sizes(5)?].concat(),
            weight: [channels.to_vec(), sizes(6)?].concat(),
            stride: number(7)?,
            padding: number(8)?,
            dilation: number(9)?,
            groups,
            transposed,
        })
    }
}

fn faltung(layer: Layer) -> Result<Step, Box<dyn Error>> {
    use faltung::{Conv, Tensor};

    let (x, w) = (
        Tensor::randn(&layer.input)?.requires_grad()?,
        Tensor::randn(&layer.weight)?.requires_grad()?,
    );
    let options = Conv::new()
        .stride(layer.stride)
        .padding(layer.padding)
        .dilation(layer.dilation)
        .groups(layer.groups);
    let convolve = match layer.transposed {
        false => [Tensor::conv1d, Tensor::conv2d, Tensor::conv3d][x.rank() - 3],
        true => [Tensor::conv_transpose1d, Tensor::conv_transpose2d, Tensor::conv_transpose3d]
            [x.rank() - 3],
    };
    Ok(Box::new(move || {
        Ok(convolve(&x, &w, None, options.clone())?.square()?.sum(..)?.backward().map(drop)?)
    }))
}

fn candle(layer: Layer) -> Result<Step, Box<dyn Error>> {
    use candle_core::{Device, Var};

    let Layer { input, weight, stride, padding, dilation, groups, transposed } = layer;
    let (x, w) =
        (Var::randn(0f32, 1.0, input, &Device::Cpu)?, Var::randn(0f32, 1.0, weight, &Device::Cpu)?);
    Ok(Box::new(move || {
        let y = match (x.rank(), transposed) {
            (3, false) => x.conv1d(&w, padding, stride, dilation, groups)?,
            (4, false) => x.conv2d(&w, padding, stride, dilation, groups)?,
            (3, true) => x.conv_transpose1d(&w, padding, 0, stride, dilation, groups)?,
            (4, true) if groups == 1 => x.conv_transpose2d(&w, padding, 0, stride, dilation)?,
            _ => return Err("candle has no such convolution".into()),
        };
        Ok(y.sqr()?.sum_all()?.backward().map(drop)?)
    }))
}

fn burn(layer: Layer) -> Result<Step, Box<dyn Error>> {
    use burn::tensor::ops::{ConvOptions, ConvTransposeOptions};
    use burn::tensor::{Device, Distribution, Tensor, module};

    let Layer { stride, padding, dilation, groups, .. } = layer;
    macro_rules! step {
        ($rank:literal, $plain:ident, $transposed:ident) => {{
            let random = |shape: &[usize]| {
                let normal = Distribution::Normal(0.0, 1.0);
                Tensor::<{ $rank + 2 }>::random(shape, normal, &Device::flex().autodiff())
                    .require_grad()
            };
            let (x, w) = (random(&layer.input), random(&layer.weight));
            let [stride, padding, dilation] =
                [stride, padding, dilation].map(|value| [value; $rank]);
            Box::new(move || {
                let y = if layer.transposed {
                    let options =
                        ConvTransposeOptions::new(stride, padding, [0; $rank], dilation, groups);
                    module::$transposed(x.clone(), w.clone(), None, options)
                } else {
                    module::$plain(
                        x.clone(),
                        w.clone(),
                        None,
                        ConvOptions::new(stride, padding, dilation, groups),
                    )
                };
                drop((y.clone() * y).sum().backward());
                Ok(())
            })
        }};
    }
    Ok(match layer.input.len() {
        3 => step!(1, conv1d, conv_transpose1d),
        4 => step!(2, conv2d, conv_transpose2d),
        _ => step!(3, conv3d, conv_transpose3d),
    })
}

/// The seconds of the fastest call within half a second, or of the only one.
fn fastest(step: &Step) -> Option<f64> {
    let (start, mut best) = (Instant::now(), f64::INFINITY);
    while start.elapsed() < Duration::from_millis(500) {
        let call = Instant::now();
        catch_unwind(AssertUnwindSafe(step)).ok()?.ok()?;
        best = best.min(call.elapsed().as_secs_f64());
    }
    Some(best)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (only, mut ratios) = (Vec::from_iter(std::env::args().skip(1)), [Vec::new(), Vec::new()]);
    println!("{:20}{:>12}{:>22}{:>22}", "layer", "faltung ms", "candle ms", "Burn ms");
    for line in include_str!("../../layers.csv").lines().skip(1) {
        let fields = Vec::from_iter(line.split(','));
        if !only.is_empty() && !only.iter().any(|name| fields[..2].contains(&name.as_str())) {
            continue;
        }
        let layer = Layer::parse(&fields)?;
        let ours = fastest(&faltung(layer.clone())?).ok_or("faltung failed")?;
        print!("{:20}{:12.2}", fields[1], 1e3 * ours);
        for (peer, ratios) in [candle, burn].into_iter().zip(&mut ratios) {
            match fastest(&peer(layer.clone())?) {
                Some(time) => {
                    ratios.push(time / ours);
                    print!("{:13.2}{:8.1}x", 1e3 * time, time / ours);
                }
                None => print!("{:>22}", "-"),
            }
        }
        println!();
    }
    for (name, mut ratios) in
        ["candle", "Burn"].into_iter().zip(ratios).filter(|(_, ratios)| !ratios.is_empty())
    {
        let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        ratios.sort_by(f64::total_cmp);
        let (count, worst) = (ratios.len(), ratios[0]);
        let median = ratios[(count - 1) / 2].midpoint(ratios[count / 2]);
        println!(
            "{name}: geometric mean {mean:.1}x, median {median:.1}x, worst {worst:.1}x, {count} layers"
        );
    }
    Ok(())
}
