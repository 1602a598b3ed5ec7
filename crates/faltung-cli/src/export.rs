//! `faltung export`

use std::path::PathBuf;

use anyhow::Result;
use faltung::{Device, Tensor};
use faltung_graph::{Trace, trace_with};

use crate::terminal::print;
use crate::text::{name_text, printable};
use crate::{destination, predict};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder that `faltung train` wrote, or the Hugging Face name of one of timm's models
    #[arg(value_name = "MODEL")]
    model: PathBuf,

    /// The ONNX file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,

    /// Replace the file at --out
    #[arg(long)]
    overwrite: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    destination::check(&arguments.out, arguments.overwrite)?;
    let model = predict::load(&arguments.model, Device::cpu())?;
    let [height, width] = model.preprocess.size;
    let example = Tensor::zeros([1, model.preprocess.mean.len(), height, width])?;
    let options = (Trace::new().input_names(["pictures"]).output_names(["logits"]))
        .property("architecture", model.architecture())
        .property("labels", serde_json::to_string(model.labels())?)
        .property("preprocessing", model.preprocess_json()?);
    let traced = trace_with(&[&example], options, |inputs| Ok(vec![model.forward(&inputs[0])?]))?;
    traced.save_onnx(&arguments.out)?;
    let (name, input, output) =
        (printable(&name_text(&arguments.out)), &traced.inputs()[0], &traced.outputs()[0]);
    Ok(print(&format!("{name} maps pictures, {input}, to logits, {output}\n"))?)
}
