use faltung::data::Dataset;
use faltung::io::Checkpoint;
use faltung::nn::{self, Module, Sequential, StateDict};
use faltung::{Activation, Conv, Create, DType, Lookup, Result, Tensor, optim};
use faltung_mpi::{DataParallel, ShardedEmbedding, World};

use crate::{assert_close, passes};

type Data = (Tensor, Tensor);

/// Twenty steps, on the ranks or alone. Each fifth batch has two examples, and so leaves ranks
/// idle.
fn train(net: &Sequential, data: &Data, world: Option<World>) -> Result<()> {
    let mut parallel = world.map(|world| DataParallel::new(world, net)).transpose()?;
    let mut adam = optim::AdamW::new(net).lr(0.02).eps(1e-4);
    for epoch in 0..4 {
        let batches = data.batches(7).shuffled().seed(epoch);
        for batch in if let Some(world) = world { world.share(batches)? } else { batches } {
            let (x, labels) = batch?;
            let loss = net.forward(&x)?.cross_entropy(&labels)?;
            let mut grads = if let Some(parallel) = &mut parallel {
                parallel.backward(&loss, labels.numel())?
            } else {
                loss.backward()?
            };
            match &parallel {
                Some(parallel) => parallel.clip_grad_norm(&mut grads, 0.3)?,
                None => optim::clip_grad_norm(net, &mut grads, 0.3)?,
            };
            adam.step(&grads)?;
        }
    }
    Ok(())
}

#[track_caller]
fn assert_same(got: &StateDict, want: &StateDict) {
    assert!(got.keys().eq(want.keys()));
    got.iter().zip(want.values()).for_each(|((name, got), want)| assert_close(name, got, want));
}

#[test]
fn convolutional() {
    passes("training::convolutional", &[2, 3, 4], |world, _| {
        let data = (
            Tensor::randn_with([30, 3, 8, 8], Create::new().dtype(DType::F64))?,
            Tensor::randint(0, 5, [30])?,
        );
        let make = |seed| {
            faltung::manual_seed(seed);
            let net = Sequential::new()
                .then(nn::Conv2d::new(3, 8, 3, Conv::new().padding(1))?)
                .then(nn::BatchNorm2d::new(8)?)
                .then(Activation::Relu)
                .then(nn::Conv2d::new(8, 64, 3, Conv::new().stride(2))?)
                .then_fn(|x| x.flatten(1, -1))
                // This one fills a bucket.
                .then(nn::Linear::new(576, 1900)?)
                .then(nn::Linear::new(1900, 5)?);
            net.to_dtype(DType::F64).map(|()| net)
        };
        let (alone, shared) = (make(0)?, make(world.rank() as u64)?);
        world.sync_batch_norm(&shared);
        train(&shared, &data, Some(world))?;
        train(&alone, &data, None)?;
        assert_same(&shared.state_dict(), &alone.state_dict());
        Ok(())
    });
}

#[test]
fn embeddings() {
    passes("training::embeddings", &[2, 3, 4], |world, _| {
        // With so few rows, ids repeat and meet every boundary. Of three rows, a rank may have
        // none.
        for (rows, sparse) in [(11, false), (11, true), (3, true)] {
            faltung::manual_seed(0);
            let data = (Tensor::randint(0, rows as i64, [30, 2])?, Tensor::randint(0, 5, [30])?);
            let (table, head) =
                (ShardedEmbedding::new(world, rows, 4)?.sparse(sparse), nn::Linear::new(8, 5)?);
            let whole = nn::Embedding::new_with(rows, 4, Lookup::new().sparse(sparse))?;
            whole.weight.set(&world.all_gather(&table.weight.get().detach())?)?;
            let finish = |start: Sequential| {
                let net = start.then_fn(|x| x.flatten(1, -1)?.tanh()).then(head.snapshot());
                net.to_dtype(DType::F64).map(|()| net)
            };
            let [alone, copied] =
                [(); 2].map(|()| finish(Sequential::new().then(whole.snapshot())).unwrap());
            let sharded = finish(Sequential::new().then(table))?;
            train(&alone, &data, None)?;
            train(&copied, &data, Some(world))?;
            train(&sharded, &data, Some(world))?;
            let mut state = sharded.state_dict();
            state.insert("0.weight".into(), world.all_gather(&state["0.weight"])?);
            assert_same(&state, &alone.state_dict());
            assert_same(&copied.state_dict(), &alone.state_dict());
        }
        Ok(())
    });
}

#[test]
fn ranks_may_take_different_paths() {
    passes("training::ranks_may_take_different_paths", &[2], |world, _| {
        let params = [(); 3].map(|()| nn::Param::new(Tensor::ones([]).unwrap()).unwrap());
        let mut parallel = DataParallel::new(world, &params)?;
        for used in [[0, 1], [1, 2], [2, 2], [0, 1]] {
            let loss = params[used[world.rank()]].get().mul(1 + world.rank())?;
            let grads = parallel.backward(&loss, 1)?;
            assert_eq!(parallel.mean(&loss, 1)?, 1.5);
            for (index, param) in params.iter().enumerate() {
                let want = 0.5 * f64::from(used[0] == index) + f64::from(used[1] == index);
                assert_eq!(
                    grads.get(param).ok().map(|own| own.item().unwrap()),
                    (want > 0.0).then_some(want)
                );
            }
        }
        Ok(())
    });
}

#[test]
fn checkpoints() {
    // Each job goes on from the one before, and checks the result in one process without shards.
    passes("training::checkpoints", &[3, 2, 4, 1], |world, folder| {
        let (path, ids) = (folder.join("run.safetensors"), Tensor::new([0, 1024, 2499, 833])?);
        let (table, whole) = (ShardedEmbedding::new(world, 2500, 3)?, nn::Embedding::new(2500, 3)?);
        whole.weight.set(&world.all_gather(&table.weight.get().detach())?)?;
        let (mut adam, mut reference) = (optim::Adam::new(&table), optim::Adam::new(&whole));
        let restore = |saved: Checkpoint, model: &dyn Module, optimizer: &mut optim::Optimizer| {
            saved
                .restore_model("table", model)
                .and_then(|()| saved.restore_optimizer("adam", optimizer))
        };
        if path.exists() {
            restore(world.load(&path)?, &table, &mut adam)?;
            restore(Checkpoint::load(&path)?, &whole, &mut reference)?;
        }
        adam.step(
            &DataParallel::new(world, &table)?
                .backward(&table.forward(&ids)?.exp()?.sum(..)?, 1)?,
        )?;
        reference.step(&whole.forward(&ids)?.exp()?.sum(..)?.backward()?)?;

        let checkpoint = Checkpoint::new().model("table", &table).optimizer("adam", &adam);
        assert!(checkpoint.save(&path).unwrap_err().to_string().contains("World::save"));
        world.save(&checkpoint, &path)?;
        let (next, want) = (Tensor::rand([2])?, whole.weight.get().detach());
        world.load(&path)?.restore_random();
        assert_eq!(Tensor::rand([2])?, next);
        restore(Checkpoint::load(&path)?, &whole, &mut reference)?;
        assert!(whole.weight.get().sub(want)?.abs()?.max()?.item::<f64>()? < 1e-6);
        assert_eq!(folder.join("run.safetensors.shards").read_dir().unwrap().count(), world.size());
        Ok(())
    });
}

#[test]
fn an_idle_rank_spreads_no_nan() {
    passes("training::an_idle_rank_spreads_no_nan", &[2], |world, _| {
        let scale = nn::Param::new(Tensor::ones([])?)?;
        let loss = Tensor::full([world.rank()], 3f32)?.mean(..)?.mul(scale.get())?;
        assert_eq!(
            DataParallel::new(world, &scale)?.backward(&loss, world.rank())?.get(&scale)?,
            3.
        );
        Ok(())
    });
}

#[test]
fn a_whole_table_loads_into_shards() {
    passes("training::a_whole_table_loads_into_shards", &[2], |world, folder| {
        let (path, whole) = (folder.join(world.rank().to_string()), nn::Embedding::new(5, 2)?);
        let mut adam = optim::Adam::new(&whole);
        adam.step(&whole.weight.get().square()?.sum(..)?.backward()?)?;
        Checkpoint::new().model("table", &whole).optimizer("adam", &adam).save(&path)?;

        let (saved, table) = (world.load(&path)?, ShardedEmbedding::new(world, 5, 2)?);
        let mut own = optim::Adam::new(&table);
        saved.restore_model("table", &table)?;
        saved.restore_optimizer("adam", &mut own)?;
        assert_eq!(world.all_gather(&table.state_dict()["weight"])?, whole.state_dict()["weight"]);
        let key = "weight.exp_avg";
        assert_eq!(world.all_gather(&own.state_dict()[key])?, adam.state_dict()[key]);
        assert!(table.save(&path).unwrap_err().to_string().contains("World::save"));
        Ok(())
    });
}
