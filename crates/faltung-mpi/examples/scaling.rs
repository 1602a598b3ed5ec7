//! Times a training step of ResNet-18 on 32 pictures, which the ranks share, and on the first rank
//! alone, in turns. With `table`, it tells the memory that a sharded table of 1 GiB takes.
//!
//! ```sh
//! cargo build --release -p faltung-mpi --example scaling
//! FALTUNG_THREADS=1 mpirun -n 2 target/release/examples/scaling
//! ```

use std::time::Instant;

use faltung::nn::Module;
use faltung::{Result, Tensor, optim};
use faltung_models::ResNet;
use faltung_mpi::{DataParallel, ShardedEmbedding, World};

const BATCH: usize = 32;

fn main() -> Result<()> {
    faltung_mpi::run(if std::env::args().any(|word| word == "table") { table } else { resnet })
}

fn resnet(world: World) -> Result<()> {
    let shared = ResNet::new(18, 1000)?;
    let (alone, mut parallel) = (shared.snapshot(), DataParallel::new(world, &shared)?);
    let [mut first, mut second] = [&alone, &shared].map(|net| optim::Sgd::new(net).momentum(0.9));
    let loss = |net: &ResNet, count| {
        net.forward(&Tensor::randn([count, 3, 224, 224])?)?.cross_entropy(&Tensor::randint(
            0,
            1000,
            [count],
        )?)
    };
    let (own, mut times) =
        ((BATCH + world.size() - 1 - world.rank()) / world.size(), [const { Vec::new() }; 2]);
    for _ in 0..9 {
        let start = Instant::now();
        if world.rank() == 0 {
            first.step(&loss(&alone, BATCH)?.backward()?)?;
        }
        world.barrier()?;
        let middle = Instant::now();
        second.step(&parallel.backward(&loss(&shared, own)?, own)?)?;
        world.barrier()?;
        times[0].push(middle - start);
        times[1].push(middle.elapsed());
    }
    times.iter_mut().for_each(|times| times.sort());
    if world.rank() == 0 {
        let [one, all] = times.map(|times| times[times.len() / 2].as_secs_f64());
        let bytes: usize = shared.parameters().iter().map(|param| 4 * param.get().numel()).sum();
        println!(
            "threads for each rank: {}; gradients: {:.1} MB",
            faltung::num_threads(),
            bytes as f64 / 1e6
        );
        println!(
            "median step: 1 rank {one:.3} s, {} ranks {all:.3} s, {:.2}x",
            world.size(),
            one / all
        );
    }
    Ok(())
}

fn table(world: World) -> Result<()> {
    let table = ShardedEmbedding::new(world, 1 << 21, 128)?.sparse(true);
    let (mut parallel, mut adam) = (DataParallel::new(world, &table)?, optim::Adam::new(&table));
    for _ in 0..3 {
        let loss = table.forward(&Tensor::randint(0, 1 << 21, [1024])?)?.square()?.mean(..)?;
        adam.step(&parallel.backward(&loss, 1024)?)?;
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown");
    println!(
        "rank {} of {}: at most {} with Adam's state",
        world.rank(),
        world.size(),
        peak.trim()
    );
    Ok(())
}
