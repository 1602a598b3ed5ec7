//! XLA's `conv_general_dilated`, built from views and the three convolution primitives.

use faltung_core::{Axis, ConvGeometry, Pass, PerDim, Result, bail, ensure};

use super::{Conv, Convolution, checked};
use crate::ops::along_dim::inverse;
use crate::{Tensor, step};

/// The permutations that bring the input, the weight and the result to PyTorch's order of
/// dimensions.
fn orders(specs: &[String; 3], rank: usize) -> Result<[PerDim<usize>; 3]> {
    let spatial: String = specs[1].chars().filter(|letter| !"OI".contains(*letter)).collect();
    let order = |spec: &str, leading: &str| {
        let places = leading
            .chars()
            .chain(spatial.chars())
            .map(|letter| spec.chars().position(|other| other == letter));
        match places.collect::<Option<PerDim<usize>>>() {
            Some(order)
                if spec.chars().count() == rank + 2
                    && (0..rank + 2).all(|dim| order.contains(&dim))
                    && order.len() == rank + 2 =>
            {
                Ok(order)
            }
            _ => bail!(
                Argument,
                "{spec:?} must have the letters {leading} and those of the weight's {rank} \
                 spatial axes, once each"
            ),
        }
    };
    Ok([order(&specs[0], "NC")?, order(&specs[1], "OI")?, order(&specs[2], "NC")?])
}

/// Runs `convolve` on the operands in PyTorch's order.
pub(super) fn reordered(
    specs: &[String; 3],
    rank: usize,
    operands: [&Tensor; 2],
    convolve: impl FnOnce([&Tensor; 2]) -> Result<Tensor>,
) -> Result<Tensor> {
    let (orders, [input, weight]) = (orders(specs, rank)?, operands.map(Tensor::shape));
    let fits = input.len() == rank + 2 && weight.len() == rank + 2;
    ensure!(
        fits,
        Shape,
        "the input {input:?} and the weight {weight:?} must have the dimensions {} and {}",
        specs[0],
        specs[1]
    );
    convolve([&operands[0].permuted(&orders[0])?, &operands[1].permuted(&orders[1])?])?
        .permuted(&inverse(&orders[2]))
}

/// A convolution of a batch in PyTorch's order, which may have batch groups and a dilated input.
pub(super) fn convolve(
    pass: Pass,
    [input, weight]: [&Tensor; 2],
    bias: Option<&Tensor>,
    options: &Conv,
) -> Result<Tensor> {
    let gaps = options.input_dilation.get("input dilation", input.rank() - 2)?;
    let is_dilated = gaps.iter().any(|&gap| gap != 1);
    ensure!(
        pass == Pass::Forward || (!is_dilated && options.batch_groups == 1),
        Argument,
        "a transposed convolution takes no input_dilation or batch_groups"
    );
    let (input, options) = &match options.batch_groups {
        1 => (input.clone(), options.clone()),
        groups => (batch_as_channels(input, options)?, options.clone().groups(groups)),
    };
    let convolution = checked(pass, input, weight, bias, options)?;
    if is_dilated {
        with_dilated_input(&convolution, &gaps, [input, weight], bias)
    } else {
        convolution.run(pass, [input, weight], bias)
    }
}

/// Turns batch groups into channel groups: `[groups * batch, channels, ..]` becomes
/// `[batch, groups * channels, ..]`.
fn batch_as_channels(input: &Tensor, options: &Conv) -> Result<Tensor> {
    let (groups, shape) = (options.batch_groups, input.shape());
    ensure!(options.groups == 1, Argument, "groups and batch_groups cannot both be more than 1");
    ensure!(
        groups > 0 && shape[0].is_multiple_of(groups),
        Argument,
        "batch_groups must divide the batch of {}, but it is {groups}",
        shape[0]
    );
    input
        .reshaped(&[&[groups, shape[0] / groups], &shape[1..]].concat())?
        .transpose(0, 1)?
        .flatten(1, 2)
}

/// A convolution whose geometry is that of the input with `gaps - 1` zeros between its pixels,
/// computed without those zeros.
fn with_dilated_input(
    convolution: &Convolution,
    gaps: &[usize],
    [input, weight]: [&Tensor; 2],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let ConvGeometry { batch, groups, in_channels, out_channels, axes, rank, .. } =
        convolution.geometry;
    let axes = &axes[3 - rank..];
    if axes.iter().any(|axis| axis.stride > 1) {
        return by_phases(convolution, gaps, 0, [input, weight], bias);
    }
    // This is the input gradient of a convolution with the gaps as its stride and the kernel
    // reversed.
    let reversed = |((axis, &gap), &pixels): ((&Axis, &usize), &usize)| {
        let mut own = *axis;
        (own.input, own.output, own.stride, own.padding) =
            (axis.output, pixels, gap, axis.span() as isize - 1 - axis.padding);
        own
    };
    let axes: PerDim<Axis> = axes.iter().zip(gaps).zip(&input.shape()[2..]).map(reversed).collect();
    let grouped = weight.reshaped(&[&[groups, out_channels], &weight.shape()[1..]].concat())?;
    let weight = &grouped.transpose(1, 2)?.flatten(0, 1)?.flip(&[2, 3, 4][..rank])?;
    let geometry = ConvGeometry::new(batch, groups, [out_channels, in_channels], &axes);
    Convolution { geometry, weight_layout: weight.layout().clone(), ..*convolution }.run(
        Pass::InputGrad,
        [input, weight],
        bias,
    )
}

/// A strided convolution of a dilated input, by polyphase decomposition. Outputs whose indices are
/// equal modulo `period` read real pixels through the same taps, so each such phase is a plain
/// convolution. This splits the spatial axis `number`, and recurses for the later ones.
fn by_phases(
    convolution: &Convolution,
    gaps: &[usize],
    number: usize,
    [input, weight]: [&Tensor; 2],
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let Some(&gap) = gaps.get(number) else {
        return convolution.run(Pass::Forward, [input, weight], bias);
    };
    let (slot, dim) = (3 - gaps.len() + number, 2 + number as isize);
    let axis = convolution.geometry.axes[slot];
    let (period, tap_step) = (gap / gcd(gap, axis.stride), gap / gcd(gap, axis.dilation));
    let phases = (0..period.min(axis.output)).map(|phase| {
        let first =
            (0..axis.kernel.min(tap_step)).find(|&tap| axis.source(phase, tap) % gap as isize == 0);
        let taps = &weight.slice(dim, step(first.unwrap_or(axis.kernel) as isize.., tap_step))?;
        let mut own = Convolution { weight_layout: taps.layout().clone(), ..*convolution };
        let plain = &mut own.geometry.axes[slot];
        (plain.input, plain.output, plain.kernel) =
            (input.size(dim)?, axis.output.div_ceil(period), taps.size(dim)?);
        (plain.stride, plain.dilation) =
            (axis.stride / (gap / period), axis.dilation / (gap / tap_step));
        plain.padding = -axis.source(phase, first.unwrap_or(0)) / gap as isize;
        by_phases(&own, gaps, number + 1, [input, taps], bias)
    });
    match &phases.collect::<Result<Vec<_>>>()?[..] {
        [only] => Ok(only.clone()),
        phases => {
            Tensor::stack(phases, dim + 1)?.flatten(dim, dim + 1)?.narrow(dim, 0, axis.output)
        }
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
