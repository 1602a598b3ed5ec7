//! Datasets and their batches.

use faltung::data::Dataset;
use faltung::{Result, Tensor};

/// Each index plus noise, and a panic at 13.
#[derive(Clone)]
struct Noisy(usize);

impl Dataset for Noisy {
    type Item = Tensor;

    fn len(&self) -> usize {
        self.0
    }

    fn get(&self, index: usize) -> Result<Tensor> {
        assert!(index != 13, "unlucky");
        Tensor::rand([])?.mul(0.5)?.add(index)
    }
}

#[test]
fn a_pass_has_each_example_once_whoever_prepares_it_and_wherever_it_starts() -> Result<()> {
    let batches = Noisy(11).batches(3).shuffled().seed(1);
    let all = batches.clone().workers(0).into_iter().collect::<Result<Vec<_>>>()?;
    assert_eq!(Tensor::cat(&all, 0)?.floor()?.sort(0, false)?.0, Tensor::arange(0, 11, 1)?);
    for (workers, start) in [(1, 0), (3, 1), (9, 3), (2, 7)] {
        let rest = batches.clone().workers(workers).start_at(start).into_iter();
        assert_eq!(rest.collect::<Result<Vec<_>>>()?, all[start.min(4)..]);
    }
    Ok(())
}

#[test]
fn faults_reach_the_loop() -> Result<()> {
    let outcomes = Vec::from_iter(Noisy(20).batches(5).workers(2));
    assert!(
        outcomes.len() == 3 && outcomes[2].as_ref().unwrap_err().to_string().contains("unlucky")
    );
    let outcomes = Vec::from_iter(Noisy(5).batches(0));
    assert!(outcomes.len() == 1 && outcomes[0].is_err());
    let unequal = (Tensor::ones([3])?, Tensor::ones([4])?).batches(2).into_iter().next().unwrap();
    assert!(unequal.unwrap_err().to_string().contains("[3, 4]"));
    Ok(())
}
