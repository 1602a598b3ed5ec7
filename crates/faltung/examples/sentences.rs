//! Tells the topic of a saying with the network of Kalchbrenner et al. (2014):
//! `cargo run --release --example sentences -- [FOLDER]`. The sayings are those of `fortune`, which
//! Debian has as `fortunes`.

use std::collections::HashMap;
use std::error::Error;

use faltung::data::Dataset;
use faltung::nn::{self, Module};
use faltung::{Result, Tensor, optim};

const TOPICS: [&str; 5] = ["computers", "law", "politics", "science", "songs-poems"];
const WORDS: usize = 48;
const BLANK: i64 = 0;

struct Net {
    words: nn::Embedding,
    filters: nn::Param,
    dropout: nn::Dropout,
    head: nn::Linear,
}
faltung::module!(Net { words, filters, dropout, head });

impl Net {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let columns = self.dropout.forward(&self.words.forward(ids)?)?.transpose(1, 2)?;
        let matches = columns.filter1d_narrow(&self.filters.get())?.relu()?;
        let strongest = matches.fold_rows(2)?.kmax_pool(4, -1)?;
        self.head.forward(&self.dropout.forward(&strongest.flatten(1, -1)?)?)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args().nth(1).unwrap_or("/usr/share/games/fortunes".into());
    let (mut vocabulary, mut sentences, mut topics) = (HashMap::new(), Vec::new(), Vec::new());
    for (topic, name) in (0i64..).zip(TOPICS) {
        let path = format!("{folder}/{name}");
        let bytes = std::fs::read(&path).map_err(|error| format!("{path}: {error}"))?;
        for saying in String::from_utf8_lossy(&bytes).to_lowercase().split_terminator("\n%\n") {
            let words =
                saying.split(|char: char| !char.is_alphabetic()).filter(|word| !word.is_empty());
            let ids = words.map(|word| {
                let next = vocabulary.len() as i64 + 1;
                *vocabulary.entry(word.to_owned()).or_insert(next)
            });
            sentences.push(Vec::from_iter(ids.chain(std::iter::repeat(BLANK)).take(WORDS)));
            topics.push(topic);
        }
    }
    faltung::manual_seed(0);
    let all = (Tensor::new(sentences)?, Tensor::new(topics)?);
    let (test, train): (Vec<_>, Vec<_>) = (0..all.len()).partition(|index| index % 5 == 0);
    let (test, train) = (all.batch(&test)?, all.batch(&train)?);

    let net = Net {
        words: nn::Embedding::new(vocabulary.len() + 1, 64)?,
        filters: nn::Param::new(Tensor::randn([128, 64, 2])? * 0.1)?,
        dropout: nn::Dropout::new(0.5),
        head: nn::Linear::new(64 * 4, TOPICS.len())?,
    };
    net.words.weight.set(&(net.words.weight.get() * 0.05))?;
    let mut adam = optim::AdamW::new(&net).lr(2e-3);
    for _epoch in 0..10 {
        for batch in train.batches(32).shuffled() {
            let (ids, topics) = batch?;
            adam.step(&net.forward(&ids)?.cross_entropy(&topics)?.backward()?)?;
        }
    }

    net.eval();
    let share = |guess: Tensor| {
        Ok::<_, faltung::Error>(
            100.0 * guess.eq(&test.1)?.sum(..)?.item::<f64>()? / test.len() as f64,
        )
    };
    println!(
        "accuracy on {} unseen sayings: {:.1}%",
        test.len(),
        share(net.forward(&test.0)?.argmax(1)?)?
    );
    let commonest = train.1.one_hot(TOPICS.len())?.sum(0)?.argmax(0)?;
    println!("always the commonest topic: {:.1}%", share(commonest)?);
    Ok(())
}
