//! Predicts missing links between WordNet's verbs with the holographic embeddings of Nickel et al.
//! (2016): `cargo run --release --example holographic -- [data.verb]`. WordNet is by Princeton
//! University, and Debian has it as `wordnet-base`. It lists most links in both directions, so as
//! in the paper, the model can learn an unseen one from its reverse.

use std::collections::HashMap;
use std::error::Error;

use faltung::data::Dataset;
use faltung::nn::Embedding;
use faltung::{DType, Lookup, Result, Tensor, optim};

const WIDTH: usize = 128;
/// How many random verbs each batch's true ones compete with.
const RIVALS: usize = 512;

struct Model {
    verbs: Embedding,
    relations: Embedding,
}
faltung::module!(Model { verbs, relations });

impl Model {
    /// For links `[count, 3]`, vectors whose product with an object is the paper's score,
    /// `relation · (subject ⋆ object)`. That equals `object · (subject ∗ relation)`.
    fn queries(&self, links: &Tensor) -> Result<Tensor> {
        let subjects = self.verbs.forward(&links.select(1, 0)?)?;
        subjects.circular_conv(&self.relations.forward(&links.select(1, 1)?)?)
    }

    /// The score of each link `[count, 1]`.
    fn score(&self, links: &Tensor) -> Result<Tensor> {
        let [subjects, objects] =
            [0, 2].map(|column| self.verbs.forward(&links.select(1, column)?));
        let relations = self.relations.forward(&links.select(1, 1)?)?;
        subjects?.circular_corr(&objects?)?.mul(relations)?.sum(faltung::keep(1))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).unwrap_or("/usr/share/wordnet/data.verb".into());
    let text = std::fs::read_to_string(&path).map_err(|error| format!("{path}: {error}"))?;
    let (mut verbs, mut relations, mut links) = (HashMap::new(), HashMap::new(), Vec::new());
    for line in text.lines().filter(|line| !line.starts_with(' ')) {
        // A link from the meaning that a line is about reads `SYMBOL OFFSET v 0000`.
        let fields = Vec::from_iter(line.split(' ').take_while(|&field| field != "|"));
        for link in fields.windows(4).filter(|link| link[2..] == ["v", "0000"]) {
            links.push([
                id(&mut verbs, fields[0]),
                id(&mut relations, link[0]),
                id(&mut verbs, link[1]),
            ]);
        }
    }
    faltung::manual_seed(0);
    let links = Tensor::new(&links)?.index_select(0, &Tensor::randperm(links.len())?)?;
    let (test, train) = (links.slice(0, ..1000)?, links.slice(0, 1000..)?);

    let table = Embedding::new_with(verbs.len(), WIDTH, Lookup::new().sparse(true))?;
    table.weight.set(&(table.weight.get() * 0.05))?;
    let model = Model { verbs: table, relations: Embedding::new(relations.len(), WIDTH)? };
    let mut adam = optim::Adam::new(&model).lr(3e-3);
    for _epoch in 0..25 {
        for batch in train.batches(256).shuffled() {
            let links = batch?;
            let rivals = model.verbs.forward(&Tensor::randint(0, verbs.len() as i64, [RIVALS])?)?;
            let scores = [model.score(&links)?, model.queries(&links)?.linear(&rivals, None)?];
            let first = Tensor::zeros([links.len()])?.to_dtype(DType::I64)?;
            adam.step(&Tensor::cat(&scores, 1)?.cross_entropy(&first)?.backward()?)?;
        }
    }

    let objects = test.slice(1, 2..)?;
    let hits =
        |top: Tensor| Ok::<_, faltung::Error>(top.eq(&objects)?.sum(..)?.item::<f64>()? / 10.0);
    let scores = model.queries(&test)?.linear(&model.verbs.weight.get(), None)?;
    println!(
        "the object of an unseen link is in the top 10 of {} verbs: {:.1}%",
        verbs.len(),
        hits(scores.topk(10, 1, true)?.1)?
    );
    let counts = Tensor::zeros([verbs.len()])?.index_add(
        0,
        &train.select(1, 2)?,
        &Tensor::ones([train.len()])?,
    )?;
    println!("always the 10 commonest objects: {:.1}%", hits(counts.topk(10, 0, true)?.1)?);
    Ok(())
}

fn id<'a>(known: &mut HashMap<&'a str, i64>, name: &'a str) -> i64 {
    let next = known.len() as i64;
    *known.entry(name).or_insert(next)
}
