//! Times a classifier for `bench/networks.py`, which says how to run it.
//!
//! It takes a model's folder and a batch size. For each line that it reads, `folded` or `traced`, it
//! runs that form of the model once, and prints the seconds.

use std::io::stdin;
use std::time::Instant;

use faltung::nn::Layer;
use faltung::{Result, Tensor};
use faltung_models::Classifier;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|own| own != "--bench"));
    let [folder, batch] = &arguments[..] else {
        eprintln!("bench/networks.py runs this benchmark");
        return Ok(());
    };
    let model = Classifier::load(folder)?;
    let [height, width] = model.preprocess.size;
    let x = Tensor::randn([batch.parse().expect("a batch size"), 3, height, width])?;
    let (folded, traced) = (model.folded()?, faltung_graph::trace(&x, |x| model.forward(x))?);
    for form in stdin().lines().map_while(std::io::Result::ok) {
        let start = Instant::now();
        if form == "traced" { traced.forward(&x) } else { folded.forward(&x) }?;
        println!("{}", start.elapsed().as_secs_f64());
    }
    Ok(())
}
