//! The members of the MobileNetV3 and EfficientNet families, by timm's names.

use faltung::Activation;

/// What a block is made of. All but `Plain` end in a 1x1 projection without an activation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// One convolution.
    Plain,
    /// A depthwise convolution.
    Separable,
    /// A 1x1 expansion and a depthwise convolution: the inverted residual block, or MBConv.
    Inverted,
    /// An expansion with a full kernel: Fused-MBConv.
    Fused,
}

/// A run of equal blocks, of which only the first has the stride.
#[derive(Clone, Copy, Debug)]
pub(super) struct Row {
    pub kind: Kind,
    pub repeats: usize,
    pub kernel: usize,
    pub stride: usize,
    /// The inner channels over the input's.
    pub expansion: f64,
    pub channels: usize,
    /// Whether it has squeeze-and-excite.
    pub has_gate: bool,
    /// Whether it has ReLU in place of the network's activation.
    pub has_relu: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Design {
    pub(super) stem: usize,
    pub(super) stages: Vec<Vec<Row>>,
    /// The inputs of the last layer.
    pub(super) features: usize,
    pub(super) activation: Activation,
    /// MobileNetV3 has other gates, and pools before its last convolution.
    pub(super) is_mobile: bool,
    /// Weights that were ported from TensorFlow need its padding and its epsilon.
    pub(super) is_ported: bool,
}

use Kind::{Fused, Inverted, Plain, Separable};

/// The numbers are the repeats, the kernel size, the stride and the output channels.
const fn row(kind: Kind, [repeats, kernel, stride, channels]: [usize; 4], expansion: f64) -> Row {
    Row { kind, repeats, kernel, stride, expansion, channels, has_gate: false, has_relu: false }
}

impl Row {
    const fn gated(self) -> Row {
        Row { has_gate: true, ..self }
    }

    const fn relu(self) -> Row {
        Row { has_relu: true, ..self }
    }
}

const MOBILE_SMALL: &[&[Row]] = &[
    &[row(Separable, [1, 3, 2, 16], 1.0).gated().relu()],
    &[row(Inverted, [1, 3, 2, 24], 4.5).relu(), row(Inverted, [1, 3, 1, 24], 3.67).relu()],
    &[row(Inverted, [1, 5, 2, 40], 4.0).gated(), row(Inverted, [2, 5, 1, 40], 6.0).gated()],
    &[row(Inverted, [2, 5, 1, 48], 3.0).gated()],
    &[row(Inverted, [3, 5, 2, 96], 6.0).gated()],
    &[row(Plain, [1, 1, 1, 576], 1.0)],
];

const MOBILE_LARGE: &[&[Row]] = &[
    &[row(Separable, [1, 3, 1, 16], 1.0).relu()],
    &[row(Inverted, [1, 3, 2, 24], 4.0).relu(), row(Inverted, [1, 3, 1, 24], 3.0).relu()],
    &[row(Inverted, [3, 5, 2, 40], 3.0).gated().relu()],
    &[
        row(Inverted, [1, 3, 2, 80], 6.0),
        row(Inverted, [1, 3, 1, 80], 2.5),
        row(Inverted, [2, 3, 1, 80], 2.3),
    ],
    &[row(Inverted, [2, 3, 1, 112], 6.0).gated()],
    &[row(Inverted, [3, 5, 2, 160], 6.0).gated()],
    &[row(Plain, [1, 1, 1, 960], 1.0)],
];

// In the EfficientNets, each stage is one row.

const B0: &[Row] = &[
    row(Separable, [1, 3, 1, 16], 1.0).gated(),
    row(Inverted, [2, 3, 2, 24], 6.0).gated(),
    row(Inverted, [2, 5, 2, 40], 6.0).gated(),
    row(Inverted, [3, 3, 2, 80], 6.0).gated(),
    row(Inverted, [3, 5, 1, 112], 6.0).gated(),
    row(Inverted, [4, 5, 2, 192], 6.0).gated(),
    row(Inverted, [1, 3, 1, 320], 6.0).gated(),
];

/// The factors of the width and the depth, for B0 to B8.
const SCALES: [[f64; 2]; 9] = [
    [1.0, 1.0],
    [1.0, 1.1],
    [1.1, 1.2],
    [1.2, 1.4],
    [1.4, 1.8],
    [1.6, 2.2],
    [1.8, 2.6],
    [2.0, 3.1],
    [2.2, 3.6],
];

/// The stages of every EfficientNetV2: their kind, stride and expansion.
const V2: [(Kind, usize, f64); 7] = [
    (Plain, 1, 1.0),
    (Fused, 2, 4.0),
    (Fused, 2, 4.0),
    (Inverted, 2, 4.0),
    (Inverted, 1, 6.0),
    (Inverted, 2, 6.0),
    (Inverted, 1, 6.0),
];

impl Design {
    pub fn named(name: &str) -> Option<Design> {
        let (name, is_ported) = name.strip_prefix("tf_").map_or((name, false), |rest| (rest, true));
        let design = match name.split_once('_')? {
            ("mobilenetv3", rest) => Design::mobile(rest)?,
            ("efficientnet", rest) => Design::first(rest)?,
            ("efficientnetv2", rest) => Design::second(rest)?,
            _ => return None,
        };
        Some(Design { is_ported, ..design })
    }

    /// For `small_100`, `large_075`, `small_minimal_100` and so on.
    fn mobile(name: &str) -> Option<Design> {
        let (size, percent) = name.rsplit_once('_')?;
        let (width, is_minimal) =
            (percent.parse::<f64>().ok()? / 100.0, size.ends_with("_minimal"));
        let (stages, features) =
            if size.starts_with("small") { (MOBILE_SMALL, 1024) } else { (MOBILE_LARGE, 1280) };
        let adapt = |&row: &Row| Row {
            channels: round_channels(row.channels as f64 * width),
            kernel: if is_minimal { row.kernel.min(3) } else { row.kernel },
            has_gate: row.has_gate && !is_minimal,
            ..row
        };
        Some(Design {
            stem: 16,
            stages: stages.iter().map(|rows| rows.iter().map(adapt).collect()).collect(),
            features,
            activation: if is_minimal { Activation::Relu } else { Activation::Hardswish },
            is_mobile: true,
            is_ported: false,
        })
    }

    /// For `b0` to `b8`, and `lite0` to `lite4`.
    fn first(name: &str) -> Option<Design> {
        let (family, scale) = numbered(name)?;
        let mut design = Design::scaled(32, B0, scale, round_channels);
        if family == "lite" {
            // EfficientNet-Lite has no squeeze-and-excitation, and does not scale its stem, its head
            // or the depth of its first and last stages.
            design.stages.iter_mut().flatten().for_each(|row| row.has_gate = false);
            (design.stages[0][0].repeats, design.stages[B0.len() - 1][0].repeats) = (1, 1);
            design = Design { stem: 32, features: 1280, activation: Activation::Relu6, ..design };
        }
        Some(design)
    }

    /// For `s`, `m`, `l`, `rw_t`, and `b0` to `b3`.
    fn second(name: &str) -> Option<Design> {
        let (stem, repeats, channels): (_, &[usize], &[usize]) = match name {
            "s" | "rw_t" => (24, &[2, 4, 4, 6, 9, 15], &[24, 48, 64, 128, 160, 256]),
            "m" => (24, &[3, 5, 5, 7, 14, 18, 5], &[24, 48, 80, 160, 176, 304, 512]),
            "l" => (32, &[4, 7, 7, 10, 19, 25, 7], &[32, 64, 96, 192, 224, 384, 640]),
            _ => (32, &[1, 2, 2, 3, 5, 8], &[16, 32, 48, 96, 112, 192]),
        };
        let stage = |(index, &(kind, stride, expansion)): (usize, &(Kind, usize, f64))| Row {
            has_gate: kind == Inverted,
            ..row(kind, [repeats[index], 3, stride, channels[index]], expansion)
        };
        let rows = Vec::from_iter(V2[..repeats.len()].iter().enumerate().map(stage));
        Some(match name {
            "s" | "m" | "l" => Design::scaled(stem, &rows, [1.0; 2], round_channels),
            "rw_t" => Design::scaled(stem, &rows, [0.8, 0.9], round_channels),
            _ => Design::scaled(stem, &rows, numbered(name)?.1, nearest_eight),
        })
    }

    fn scaled(
        stem: usize,
        rows: &[Row],
        [width, depth]: [f64; 2],
        round: fn(f64) -> usize,
    ) -> Design {
        let widened = |channels: usize| round(channels as f64 * width);
        let stage = |&row: &Row| {
            let repeats = (row.repeats as f64 * depth).ceil() as usize;
            vec![Row { repeats, channels: widened(row.channels), ..row }]
        };
        Design {
            stem: widened(stem),
            stages: rows.iter().map(stage).collect(),
            features: widened(1280),
            activation: Activation::Silu,
            is_mobile: false,
            is_ported: false,
        }
    }
}

/// Splits a name such as `b3` into its letters and the scale of its digit.
fn numbered(name: &str) -> Option<(&str, [f64; 2])> {
    let (letters, digit) = name.split_at_checked(name.len().checked_sub(1)?)?;
    Some((letters, *SCALES.get(digit.parse::<usize>().ok()?)?))
}

fn nearest_eight(channels: f64) -> usize {
    ((channels + 4.0) as usize / 8).max(1) * 8
}

/// The nearest multiple of 8, or the next if that would lose more than a tenth.
pub(crate) fn round_channels(channels: f64) -> usize {
    let nearest = nearest_eight(channels);
    if (nearest as f64) < 0.9 * channels { nearest + 8 } else { nearest }
}
