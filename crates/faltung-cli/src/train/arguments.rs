//! The options of `faltung train`, as they are typed.

use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::Placement;
use crate::data::LabelOptions;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder with a subfolder of pictures for each class, or with train/ and val/ that are laid
    /// out so, or with the four IDX files of a data set like MNIST
    /// [default: 6,000 pictures from Zalando Research's Fashion-MNIST, built in]
    #[arg(value_name = "DIR")]
    pub folder: Option<PathBuf>,

    /// What to fine-tune: a Hugging Face name, or a folder that this command wrote. Or what to
    /// train from scratch: small, or an architecture of timm, such as resnet18 or
    /// mobilenetv3_small_100
    /// [default: timm/resnet18.a1_in1k, or for IDX files, small]
    #[arg(long, value_name = "NAME_OR_PATH")]
    pub model: Option<PathBuf>,

    /// Train only the last layer of a pretrained model, on features that are computed once
    #[arg(long)]
    pub freeze: bool,

    #[command(flatten)]
    pub labels: LabelOptions,

    /// Weigh the classes equally in the loss, however many pictures each has
    #[arg(long)]
    pub balance: bool,

    /// Never mirror a training picture, for classes that differ by left and right
    #[arg(long)]
    pub no_mirror: bool,

    /// The folder for the model, the checkpoint and the report
    /// [default: DIR's name with -model, or for IDX files, none]
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,

    /// Go on from the checkpoint in --out, with the options that it was made with. Give DIR and any
    /// --labels again
    #[arg(long)]
    pub resume: bool,

    /// Replace the model that --out holds
    #[arg(long, conflicts_with = "resume")]
    pub overwrite: bool,

    /// How often to go through the training pictures
    /// [default: 8, or 40 for pictures from scratch, or 30 with --freeze]
    #[arg(long, value_name = "N")]
    pub epochs: Option<NonZero<usize>>,

    /// How many pictures make one step [default: 16, or for IDX files, 64]
    #[arg(long, value_name = "N")]
    pub batch: Option<NonZero<usize>>,

    /// The highest learning rate
    /// [default: 0.001, or 0.003 for IDX files, or 0.0001 to fine-tune all of a ConvNeXt]
    #[arg(long, value_name = "RATE", value_parser = positive)]
    pub lr: Option<f64>,

    /// The side of the square that pictures are scaled to [default: the model's own]
    #[arg(long, value_name = "PIXELS", value_parser = clap::value_parser!(u16).range(8..=4096))]
    pub size: Option<u16>,

    /// The seed of the first weights, the validation split and the augmentation [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    #[command(flatten)]
    pub placement: Placement,
}

fn positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number > 0.0 && number.is_finite(), "it must be above 0");
    Ok(number)
}
