//! Trains a table in two shards on the card, to tell each id's remainder of a division by four.

use example_device::Card;
use faltung::nn::{Module, Param};
use faltung::{Device, Profile, Profiler, Result, Tensor, optim};

const SHARD: usize = 50;

/// The last loss, and where the work ran.
fn train() -> Result<(f32, Profile)> {
    let card = Device::register(Card)?;
    let shards =
        vec![Param::new(Tensor::randn([SHARD, 4])?)?, Param::new(Tensor::randn([SHARD, 4])?)?];
    shards.to_device(card)?;
    let (mut adam, mut last) = (optim::Adam::new(&shards).lr(0.1), f32::NAN);

    let profiler = Profiler::start();
    for _ in 0..100 {
        let ids = Tensor::randint(0, 2 * SHARD as i64, [64])?.to_device(card)?;
        let logits = ids.embedding_shard(&shards[0].get(), 0)?
            + ids.embedding_shard(&shards[1].get(), SHARD)?;
        let loss = logits.cross_entropy(&ids.remainder(4)?)?;
        adam.step(&loss.backward()?)?;
        last = loss.item()?;
    }
    Ok((last, profiler.finish()))
}

fn main() -> Result<()> {
    let (loss, profile) = train()?;
    println!("{profile}\nloss {loss:.4}");
    Ok(())
}

#[test]
fn it_learns_with_its_one_kernel() -> Result<()> {
    let (loss, profile) = train()?;
    assert!(loss < 0.05, "{loss}");
    assert!(profile.fallbacks().contains_key("cross_entropy"));

    let card: Device = "card".parse()?;
    let (rows, ids) =
        (Tensor::ones([2, 1])?.to_device(card)?, Tensor::new([1i64, 1])?.to_device(card)?);
    let profiler = Profiler::start();
    let sums = rows.embedding_grad(&ids, 2)?;
    assert!(profiler.finish().fallbacks().is_empty());
    assert_eq!(sums, [[0.0], [2.0]]);

    assert!(Device::register(Card).unwrap_err().to_string().contains("already"));
    let error = rows.add(Tensor::ones([2, 1])?).unwrap_err();
    assert_eq!(error.to_string(), "add: one operand is on card, but another is on cpu");
    Ok(())
}
