use std::path::Path;

use faltung::io::Checkpoint;
use faltung::nn::{self, Module};
use faltung::{Result, Tensor};
use faltung_mpi::{DataParallel, ShardedEmbedding, World};

use crate::launch;

#[track_caller]
fn fails(test: &str, cause: &str, job: impl FnOnce(World, &Path) -> Result<()>) {
    let text = launch(&format!("failures::{test}"), &[2], job).remove(0).unwrap_err();
    assert_eq!(text.matches(cause).count(), 1, "{text}");
}

#[test]
fn different_models() {
    fails(
        "different_models",
        "rank 0 has weight as f32 [2, 3], but rank 1 has weight as f32 [2, 4]",
        |world, _| DataParallel::new(world, &nn::Linear::new(3 + world.rank(), 2)?).map(drop),
    );
}

#[test]
fn an_early_end() {
    fails("an_early_end", "rank 0 has barrier, but rank 1 has the end of the job", |world, _| {
        if world.rank() == 0 { world.barrier() } else { Ok(()) }
    });
}

#[test]
fn an_error() {
    fails("an_error", "error on rank 1 of 2: reshape", |world, _| {
        Tensor::ones([2])?.reshape([2 + world.rank()])?;
        world.barrier()
    });
}

#[test]
fn a_panic() {
    fails("a_panic", "error on rank 1 of 2: it panicked", |world, _| {
        assert_eq!(world.rank(), 0);
        world.barrier()
    });
}

#[test]
fn a_bad_id() {
    fails("a_bad_id", "the id 5 is out of range for 5 rows", |world, _| {
        ShardedEmbedding::new(world, 5, 2)?
            .forward(&Tensor::new([4 + world.rank() as i64])?)
            .map(drop)
    });
}

#[test]
fn a_death_leaves_a_whole_checkpoint() {
    let outcomes =
        launch("failures::a_death_leaves_a_whole_checkpoint", &[2, 1], |world, folder| {
            let (path, table) =
                (folder.join("run.safetensors"), ShardedEmbedding::new(world, 100_000, 16)?);
            if world.size() == 1 {
                let saved = world.load(&path)?;
                saved.restore_model("table", &table)?;
                assert_eq!(
                    table.weight.get().detach(),
                    table.weight.get().full_like(saved.get::<f32>("step")?)?
                );
                return Ok(());
            }
            for step in 0.. {
                table.weight.set(&table.state_dict()["weight"].full_like(step)?)?;
                world.save(&Checkpoint::new().model("table", &table).value("step", step), &path)?;
                if (step, world.rank()) == (1, 1) {
                    std::thread::spawn(|| {
                        std::thread::sleep(std::time::Duration::from_millis(70));
                        std::process::abort()
                    });
                }
            }
            Ok(())
        });
    assert!(
        outcomes[0].as_ref().is_err_and(|text| text.contains("rank 1") && text.contains("signal")),
        "{outcomes:?}"
    );
    assert!(outcomes[1].is_ok(), "{outcomes:?}");
}
