//! `faltung inspect`

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use faltung_graph::{Port, Summary};

use super::file::OnnxFile;
use crate::text::printable;

/// A value of the metadata is cut to this many characters. Some hold a whole vocabulary.
const MAX_VALUE: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// An ONNX file, or OWNER/REPO/PATH on Hugging Face
    file: PathBuf,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let file = OnnxFile::find(&arguments.file)?;
    let summary = faltung_graph::inspect(&file.path)?;
    let port = |port: &Port| (port.name().to_owned(), port.to_string());
    let count = |(name, count): (&String, &usize)| (name.clone(), count.to_string());
    let property = |(key, value): (&String, &String)| (key.clone(), shortened(value));

    print_table("model", facts(&summary))?;
    print_table("metadata", summary.metadata.properties.iter().map(property).collect())?;
    print_table("inputs", summary.inputs.iter().map(port).collect())?;
    print_table("outputs", summary.outputs.iter().map(port).collect())?;
    print_table("operators", summary.operators.iter().map(count).collect())?;

    let verdict = if summary.unsupported.is_empty() {
        match file.fetch_weights().and_then(|()| file.load()) {
            Ok(_) => "faltung loads this file".into(),
            Err(error) => format!("faltung cannot load this file: {error:#}"),
        }
    } else {
        format!("faltung cannot load this file; unsupported: {}", summary.unsupported.join(", "))
    };
    Ok(writeln!(stdout(), "{}", printable(&verdict))?)
}

fn facts(summary: &Summary) -> Vec<(String, String)> {
    let metadata = &summary.metadata;
    let producer = format!("{} {}", metadata.producer_name, metadata.producer_version);
    let facts = [
        ("producer", shortened(producer.trim())),
        ("description", shortened(&metadata.description)),
        ("opset", metadata.opset.to_string()),
        ("weights", summary.weight_count.to_string()),
        ("external files", summary.external_files.join(", ")),
    ];
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    known.map(|(name, value)| (name.into(), value)).collect()
}

fn shortened(value: &str) -> String {
    match value.char_indices().nth(MAX_VALUE) {
        Some((end, _)) => format!("{}...", &value[..end]),
        None => value.into(),
    }
}

fn print_table(title: &str, rows: Vec<(String, String)>) -> Result<()> {
    if !rows.is_empty() {
        writeln!(stdout(), "{title}")?;
        crate::text::columns(&rows).try_for_each(|line| writeln!(stdout(), "  {line}"))?;
    }
    Ok(())
}
