//! Memory use, as the system counts it. This is the only test in its process.

#![cfg(target_os = "linux")]

use faltung::autograd::checkpoint;
use faltung::nn::Param;
use faltung::{Conv, Lookup, Result, Tensor, empty_cache, no_grad, optim};
use faltung_cpu::memory_in_use;

const MIB: usize = 1 << 20;

fn status(field: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// How much more memory the process holds after the second half of the steps than before it.
fn growth(steps: usize, mut step: impl FnMut(usize) -> Result<()>) -> Result<usize> {
    (0..steps / 2).try_for_each(&mut step)?;
    let before = status("VmRSS:");
    (steps / 2..steps).try_for_each(step)?;
    Ok(status("VmRSS:").saturating_sub(before))
}

#[test]
fn memory_levels_off() -> Result<()> {
    // A leak of one saved output for each pass would be 80 MiB.
    let x = Tensor::randn([4096])?.requires_grad()?;
    let never_backward = growth(10_000, |_| x.exp()?.relu()?.sum(..).map(drop))?;
    assert!(never_backward < 4 * MIB, "{never_backward}");

    let w = Tensor::randn([16, 8, 3, 3])?;
    let changing_shapes = growth(1000, |step| {
        let size = step * 617 % 1000;
        Tensor::ones([1, 8, 30 + size / 25, 30 + size % 25])?
            .conv2d(&w, None, Conv::new())
            .map(drop)
    })?;
    assert!(changing_shapes < 4 * MIB, "{changing_shapes}");

    // Inference keeps one packed copy of a weight, until the weight changes.
    for rows in [1, 40] {
        let (x, weight) = (Tensor::ones([rows, 256])?, Param::new(Tensor::ones([1024, 256])?)?);
        let infer = || no_grad(|| x.linear(&weight.get(), None)?.amin(..));
        let grads = weight.get().sum(..)?.backward()?;
        let kept = |before| {
            empty_cache();
            (memory_in_use() + MIB / 2 - before) / MIB
        };
        empty_cache();
        let before = memory_in_use();
        assert!(infer()? == 256. && infer()? == 256. && kept(before) == 1);
        optim::Sgd::new(&weight).lr(0.5).step(&grads)?;
        assert!(kept(before) == 0 && infer()? == 128.);
        assert_eq!(no_grad(|| x.narrow(0, 0, 0)?.linear(&weight.get(), None))?.shape(), [0, 1024]);
    }

    // Plain descent needs no memory of its own, so a copy of the weights would show in the peak.
    let weights = Param::new(Tensor::ones([16 * MIB])?)?;
    let grads = weights.get().sum(..)?.backward()?;
    let before = status("VmHWM:");
    optim::Sgd::new(&weights).lr(0.5).step(&grads)?;
    assert!(status("VmHWM:") - before < 16 * MIB && weights.get().amax(..)? == 0.5);

    // Nor may a dense gradient of a table, or a copy for a change to a slice.
    let table = Param::new(Tensor::ones([MIB, 16])?)?;
    let mut buffer = Tensor::ones([16 * MIB])?;
    let before = status("VmHWM:");
    let rows =
        Tensor::new([3, 99_999])?.embedding_with(&table.get(), Lookup::new().sparse(true))?;
    optim::Sgd::new(&table).lr(1.0).step(&rows.sum(..)?.backward()?)?;
    buffer.slice_add_(1, 0, 5..9)?;
    assert!(
        status("VmHWM:") - before < 16 * MIB
            && table.get().select(0, 3)? == [0.; 16]
            && buffer.select(0, 5)? == 2.
    );

    // Without checkpoints, these layers would save 40 outputs of 4 MiB.
    let (mut x, before) = (Tensor::ones([MIB])?.requires_grad()?, status("VmHWM:"));
    for _ in 0..4 {
        x = checkpoint(&[&x], |x| Ok(vec![(0..10).try_fold(x[0].clone(), |x, _| x.tanh())?]))?
            .remove(0);
    }
    x.sum(..)?.backward()?;
    assert!(status("VmHWM:") - before < 100 * MIB);

    // Freed memory goes back when asked for, and by itself, also from beside a block in use.
    for is_asked in [true, false] {
        faltung::empty_cache();
        let before = status("VmRSS:");
        let mut large = [(); 6].map(|()| Tensor::ones([25 * MIB])?.add(1)).into_iter();
        let _kept = Tensor::ones([MIB])?.add(1)?;
        assert!(status("VmRSS:") > before + 500 * MIB);
        large.try_for_each(|tensor| tensor.map(drop))?;
        let is_back = |_| {
            std::thread::sleep(std::time::Duration::from_millis(100));
            status("VmRSS:") < before + 32 * MIB
        };
        if is_asked {
            faltung::empty_cache();
        }
        assert!((0..if is_asked { 1 } else { 200 }).any(is_back));
    }
    Ok(())
}
