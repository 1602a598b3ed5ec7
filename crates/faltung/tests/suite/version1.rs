//! The files in `tests/version1` must load in every release. Never write them again.

use faltung::io::Checkpoint;
use faltung::nn::{self, Module};
use faltung::{Result, Tensor, optim};

use crate::assert_close;

/// Both have a layer that was `[[1, 2], [3, 4]]` before one step of AdamW at a rate of 0.5, without
/// decay, and with gradients of 1. The generator had just been seeded with 7.
fn resume(name: &str) -> Result<Checkpoint> {
    let (saved, head) =
        (Checkpoint::load(format!("tests/version1/{name}"))?, nn::Linear::new(2, 2)?);
    let mut adam = optim::AdamW::new(&head).weight_decay(0.0);
    saved.restore_model("head", &head)?;
    saved.restore_optimizer("adam", &mut adam)?;
    assert_eq!(saved.get::<u64>("step")?, 1);
    // With a gradient of 0, only the restored averages move the weights.
    adam.step(&head.forward(&Tensor::zeros([2])?)?.sum(..)?.backward()?)?;
    let change = 0.5 * (0.09 / 0.19) / (0.000999f64 / 0.001999).sqrt();
    assert_close(
        &head.state_dict()["weight"],
        &(Tensor::new([[0.5, 1.5], [2.5, 3.5]])? - change),
        1e-6,
    );

    saved.restore_random();
    let next = Tensor::rand([3])?;
    faltung::manual_seed(7);
    assert_eq!(next, Tensor::rand([3])?);
    Ok(saved)
}

#[test]
fn a_checkpoint_loads() -> Result<()> {
    resume("alone.safetensors").map(drop)
}

#[test]
fn a_checkpoint_of_two_ranks_loads() -> Result<()> {
    let table = nn::Embedding::new(3, 2)?;
    resume("ranks.safetensors")?.restore_model("table", &table)?;
    assert_eq!(table.state_dict()["weight"], [[0., 1.], [2., 3.], [4., 5.]]);
    Ok(())
}
