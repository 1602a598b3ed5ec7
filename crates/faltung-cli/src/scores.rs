//! How well a model's guesses match the labels.

use std::collections::BTreeMap;

use anyhow::Result;
use faltung::Tensor;

use crate::text::{percent, printable};

pub struct Scores {
    /// The mean so far.
    pub loss: f64,
    /// The confusion matrix: for each true class, how often each class was predicted.
    pub guesses: Vec<BTreeMap<usize, usize>>,
}

/// The counts of one class.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub right: usize,
    pub examples: usize,
    /// How often it was predicted.
    pub predicted: usize,
}

impl Tally {
    /// NaN if the class was never predicted.
    pub fn precision(&self) -> f64 {
        self.right as f64 / self.predicted as f64
    }

    /// NaN if the class has no examples.
    pub fn recall(&self) -> f64 {
        self.right as f64 / self.examples as f64
    }
}

impl Scores {
    pub fn new(classes: usize) -> Scores {
        Scores { loss: 0.0, guesses: vec![BTreeMap::new(); classes] }
    }

    pub fn add(&mut self, logits: &Tensor, labels: &Tensor) -> Result<()> {
        let loss: f64 = logits.cross_entropy(labels)?.item()?;
        for (label, guess) in
            labels.to_vec::<i64>()?.into_iter().zip(logits.argmax(1)?.to_vec::<i64>()?)
        {
            *self.guesses[label as usize].entry(guess as usize).or_default() += 1;
        }
        self.loss += (loss - self.loss) * labels.numel() as f64 / self.total().examples as f64;
        Ok(())
    }

    pub fn tallies(&self) -> Vec<Tally> {
        let mut tallies = vec![Tally::default(); self.guesses.len()];
        for (class, row) in self.guesses.iter().enumerate() {
            for (&guess, &count) in row {
                tallies[class].examples += count;
                tallies[guess].predicted += count;
                tallies[class].right += if guess == class { count } else { 0 };
            }
        }
        tallies
    }

    /// The sum over all classes.
    pub fn total(&self) -> Tally {
        let tallies = self.tallies();
        let examples = tallies.iter().map(|own| own.examples).sum();
        Tally { right: tallies.iter().map(|own| own.right).sum(), examples, predicted: examples }
    }

    pub fn accuracy(&self) -> f64 {
        self.total().recall()
    }

    /// The mean of the recalls of the classes that have examples.
    pub fn balanced_accuracy(&self) -> f64 {
        let recalls =
            Vec::from_iter(self.tallies().iter().filter(|own| own.examples > 0).map(Tally::recall));
        recalls.iter().sum::<f64>() / recalls.len() as f64
    }

    /// A line with the recall of each class.
    pub fn recalls(&self, labels: &[String]) -> String {
        let line = |(own, label): (&Tally, &String)| {
            let counts = format!("{}/{}", own.right, own.examples);
            format!("{:>8} {counts:>11}  {}\n", percent(own.recall()), printable(label))
        };
        self.tallies().iter().zip(labels).map(line).collect()
    }
}
