//! Running out of memory in small pieces, under an allocator that gives each thread a budget.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use faltung::nn::{Module, Param};
use faltung::{DType, ErrorKind, Result, Tensor, optim};

const MIB: isize = 1 << 20;

thread_local! {
    static BUDGET: Cell<isize> = const { Cell::new(isize::MAX / 2) };
}

struct Budgeted;

#[global_allocator]
static ALLOCATOR: Budgeted = Budgeted;

// SAFETY: it passes each call on to the system's allocator, or refuses it.
unsafe impl GlobalAlloc for Budgeted {
    /// # Safety
    /// As for [`GlobalAlloc::alloc`]: `layout` has a size above zero.
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let left = BUDGET.get() - layout.size() as isize;
        if left < 0 {
            return std::ptr::null_mut();
        }
        BUDGET.set(left);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    /// # Safety
    /// As for [`GlobalAlloc::dealloc`]: `start` is a live allocation of this allocator, with
    /// `layout`.
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        BUDGET.set(BUDGET.get() + layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

fn within<R>(budget: isize, work: impl FnOnce() -> R) -> R {
    let before = BUDGET.replace(budget);
    let result = work();
    BUDGET.set(before);
    result
}

#[track_caller]
fn assert_runs_out<T>(budget: isize, work: impl FnOnce() -> Result<T>) {
    assert_eq!(within(budget, work).err().map(|error| error.kind()), Some(ErrorKind::OutOfMemory));
}

fn leaf() -> Result<Tensor> {
    Tensor::ones([4])?.requires_grad()
}

#[test]
fn a_growing_graph_ends_in_an_error_however_often_that_is_ignored() -> Result<()> {
    let mut y = leaf()?;
    within(8 * MIB, || {
        for _ in 0..10_000 {
            let error = loop {
                match y.mul(&y) {
                    Ok(product) => y = product,
                    Err(error) => break error,
                }
            };
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        }
        drop(y);
        leaf().map(drop)
    })
}

#[test]
fn so_do_many_untracked_tensors() -> Result<()> {
    let (small, larger) = (Tensor::ones([4])?, Tensor::ones([4000])?);
    let makers: [&dyn Fn() -> Result<Tensor>; 5] = [
        &|| small.neg(),
        &|| larger.neg(),
        &|| small.unsqueeze(0),
        &|| Tensor::zeros([4000]),
        &|| Tensor::new([1f32; 4000]),
    ];
    for make in makers {
        let mut all = Vec::with_capacity(1 << 20);
        assert_runs_out(6 * MIB, || (0..1 << 20).try_for_each(|_| make().map(|new| all.push(new))));
    }
    Ok(())
}

#[test]
fn a_huge_graph_is_refused_by_backward_and_dropped_without_memory() -> Result<()> {
    let x = leaf()?;
    // The deep input comes last, so the others wait while it is dropped.
    let y = (0..30_000).try_fold(x.clone(), |y, _| x.neg()?.add(y))?.sum(..)?;
    for budget in [1, 5, 9] {
        assert_runs_out(budget * MIB, || y.backward());
    }
    assert_eq!(y.backward()?.get(&x)?, [-29_999.; 4]);
    within(0, || drop(y));
    Ok(())
}

#[test]
fn a_step_that_runs_out_changes_nothing() -> Result<()> {
    for dtype in [DType::F32, DType::F16] {
        let param = |_| Param::new(Tensor::ones([4000])?.to_dtype(dtype)?);
        let params = (0..400).map(param).collect::<Result<Vec<_>>>()?;
        let sum = params.iter().try_fold(Tensor::from(0), |sum, param| sum.add(param))?;
        let (grads, mut adam) = (sum.sum(..)?.backward()?, optim::Adam::new(&params).lr(0.5));
        assert_runs_out(10 * MIB, || adam.step(&grads));
        assert!(params.state_dict().values().all(|value| value.min().unwrap() == 1.));
        assert!(adam.state_dict().keys().eq(["lr"]));
        adam.step(&grads)?;
        assert!((params[0].get().min()?.item::<f64>()? - 0.5).abs() < 1e-5);
    }
    Ok(())
}
