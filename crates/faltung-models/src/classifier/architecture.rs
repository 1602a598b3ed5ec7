//! The networks that a classifier can have, by timm's names.

use faltung::Result;
use faltung::image::Preprocess;
use faltung_core::bail;

use crate::convnext::{self, ConvNeXt};
use crate::efficientnet::{self, EfficientNet};
use crate::network::Network;
use crate::resnet::{self, ResNet, Variant};
use crate::small::SmallNet;

#[rustfmt::skip]
pub(super) const NAMES: &[&str] = &[
    "small", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "wide_resnet50_2",
    "wide_resnet101_2", "resnext50_32x4d", "resnext101_32x4d", "resnext101_32x8d",
    "resnext101_32x16d", "resnext101_32x32d", "resnext101_64x4d", "mobilenetv3_small_050",
    "mobilenetv3_small_075", "mobilenetv3_small_100", "mobilenetv3_large_075",
    "mobilenetv3_large_100", "tf_mobilenetv3_small_075", "tf_mobilenetv3_small_100",
    "tf_mobilenetv3_small_minimal_100", "tf_mobilenetv3_large_075", "tf_mobilenetv3_large_100",
    "tf_mobilenetv3_large_minimal_100", "efficientnet_b0", "efficientnet_b1", "efficientnet_b2",
    "efficientnet_b3", "efficientnet_b4", "efficientnet_b5", "efficientnet_lite0",
    "tf_efficientnet_b0", "tf_efficientnet_b1", "tf_efficientnet_b2", "tf_efficientnet_b3",
    "tf_efficientnet_b4", "tf_efficientnet_b5", "tf_efficientnet_b6", "tf_efficientnet_b7",
    "tf_efficientnet_b8", "tf_efficientnet_lite0", "tf_efficientnet_lite1",
    "tf_efficientnet_lite2", "tf_efficientnet_lite3", "tf_efficientnet_lite4",
    "efficientnetv2_rw_t", "tf_efficientnetv2_b0", "tf_efficientnetv2_b1",
    "tf_efficientnetv2_b2", "tf_efficientnetv2_b3", "tf_efficientnetv2_s",
    "tf_efficientnetv2_m", "tf_efficientnetv2_l", "convnext_atto", "convnext_femto",
    "convnext_pico", "convnext_nano", "convnext_atto_ols", "convnext_femto_ols",
    "convnext_pico_ols", "convnext_nano_ols", "convnext_tiny", "convnext_small",
    "convnext_base", "convnext_large", "convnext_xlarge", "convnextv2_atto", "convnextv2_femto",
    "convnextv2_pico", "convnextv2_nano", "convnextv2_tiny", "convnextv2_base",
    "convnextv2_large", "convnextv2_huge",
];

pub(super) enum Architecture {
    Small,
    ResNet(resnet::Design),
    EfficientNet(efficientnet::Design),
    ConvNeXt(convnext::Design),
}

#[derive(Clone, Debug)]
pub(super) enum Net {
    Small(Box<SmallNet>),
    Res(Box<ResNet>),
    Efficient(Box<EfficientNet>),
    ConvNeXt(Box<ConvNeXt>),
}

impl Architecture {
    pub fn named(name: &str) -> Result<Architecture> {
        if !NAMES.contains(&name) {
            let family =
                |own: &str| own.trim_start_matches("tf_").chars().take(5).collect::<String>();
            let mut similar =
                Vec::from_iter(NAMES.iter().copied().filter(|own| family(own) == family(name)));
            if similar.is_empty() {
                similar = vec![
                    "small",
                    "resnet18",
                    "resnext50_32x4d",
                    "mobilenetv3_small_100",
                    "efficientnet_b0",
                    "convnext_tiny",
                    "their relatives",
                ];
            }
            bail!(Argument, "the architecture {name} is none of {}", similar.join(", "));
        }
        let design = (resnet::Design::named(name).map(Architecture::ResNet))
            .or_else(|| efficientnet::Design::named(name).map(Architecture::EfficientNet))
            .or_else(|| convnext::Design::named(name).map(Architecture::ConvNeXt));
        Ok(design.unwrap_or(Architecture::Small))
    }

    /// The names of the first convolution and of the last layer.
    pub fn ends(&self) -> [&'static str; 2] {
        match self {
            Architecture::Small | Architecture::ResNet(_) => ["conv1", "fc"],
            Architecture::EfficientNet(_) => ["conv_stem", "classifier"],
            Architecture::ConvNeXt(_) => ["stem.0", "head.fc"],
        }
    }

    /// A lower bound on the number of parameters, from the layers that a configuration can make
    /// large.
    pub fn min_parameters(&self, preprocess: &Preprocess, classes: usize) -> f64 {
        let [channels, classes] = [preprocess.mean.len(), classes].map(|count| count as f64);
        let pixels = preprocess.size[0] as f64 * preprocess.size[1] as f64;
        match self {
            Architecture::Small => 288.0 * channels + 128.0 * (4.0 * pixels + classes),
            Architecture::ResNet(_) | Architecture::EfficientNet(_) => 512.0 * classes,
            Architecture::ConvNeXt(design) => design.min_parameters() as f64 + 320.0 * classes,
        }
    }

    /// Only a ResNet heeds the `variant`.
    pub fn build(&self, variant: Variant, preprocess: &Preprocess, classes: usize) -> Result<Net> {
        let channels = preprocess.mean.len();
        Ok(match self {
            Architecture::Small => {
                Net::Small(SmallNet::new(channels, preprocess.size, classes)?.into())
            }
            &Architecture::ResNet(design) => {
                Net::Res(ResNet::of_design(design, channels, classes, variant)?.into())
            }
            Architecture::EfficientNet(design) => {
                Net::Efficient(EfficientNet::new(design, channels, classes)?.into())
            }
            Architecture::ConvNeXt(design) => {
                Net::ConvNeXt(ConvNeXt::new(design, channels, classes)?.into())
            }
        })
    }
}

impl Net {
    pub fn get(&self) -> &dyn Network {
        match self {
            Net::Small(net) => &**net,
            Net::Res(net) => &**net,
            Net::Efficient(net) => &**net,
            Net::ConvNeXt(net) => &**net,
        }
    }

    pub fn get_mut(&mut self) -> &mut dyn Network {
        match self {
            Net::Small(net) => &mut **net,
            Net::Res(net) => &mut **net,
            Net::Efficient(net) => &mut **net,
            Net::ConvNeXt(net) => &mut **net,
        }
    }
}
