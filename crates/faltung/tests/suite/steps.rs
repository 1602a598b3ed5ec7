//! An optimizer's step: in 16 bits, and beside other threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use faltung::nn::{Module, Param};
use faltung::optim::{Adam, Optimizer, Sgd};
use faltung::{DType, Grads, Lookup, Result, Tensor};

use crate::assert_close;

fn ones(shape: &[usize], dtype: DType) -> Result<Param> {
    Param::new(Tensor::ones(shape)?.to_dtype(dtype)?)
}

#[test]
fn the_averages_of_a_16_bit_parameter_are_f32() -> Result<()> {
    let ids = Tensor::new([0, 1])?;
    for (dtype, tolerance) in [(DType::F16, 1e-3), (DType::BF16, 8e-3)] {
        for is_sparse in [false, true] {
            let w = ones(&[2, 1], dtype)?;
            let rows = ids.embedding_with(&w.get(), Lookup::new().sparse(is_sparse))?;
            let grads = rows.mul(1e-3)?.sum(..)?.backward()?;
            let (mut adam, mut sgd) = (Adam::new(&w).lr(0.01), Sgd::new(&w).lr(0.).momentum(0.9));
            for _ in 0..2 {
                adam.step(&grads)?;
                sgd.step(&grads)?;
            }
            assert_eq!(w.get().dtype(), dtype);
            assert_close(&w.get(), &Tensor::new([[0.98], [0.98]])?, tolerance);
            let (adam, sgd) = (adam.state_dict(), sgd.state_dict());
            for moment in [&adam["exp_avg"], &adam["exp_avg_sq"], &sgd["momentum_buffer"]] {
                assert!(moment.dtype() == DType::F32 && moment.min()?.item::<f64>()? > 0.);
            }
        }
    }
    Ok(())
}

#[test]
fn a_state_loads_from_16_bits_and_is_not_rounded_to_them() -> Result<()> {
    let w = ones(&[1], DType::F16)?;
    let mut adam = Adam::new(&w);
    adam.step(&w.get().mul(1e-3)?.backward()?)?;
    let mut state = adam.state_dict();
    state.insert("exp_avg".into(), Tensor::new([0.5])?.to_dtype(DType::F16)?);
    adam.load_state_dict(&state)?;
    let loaded = adam.state_dict();
    assert!(loaded["exp_avg"].dtype() == DType::F32 && loaded["exp_avg"] == [0.5]);
    assert!(loaded["exp_avg_sq"] == state["exp_avg_sq"] && loaded["exp_avg_sq"] != [0.]);
    Ok(())
}

/// Runs `observe` while two optimizers, which hold the parameters in opposite orders, take 1 from
/// all of them at each step.
fn beside_steps(observe: impl FnOnce(&Vec<Param>, &Grads) -> Result<()>) -> Result<()> {
    struct Stop<'a>(&'a AtomicBool);

    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }

    let params = (0..8).map(|_| ones(&[100], DType::F64)).collect::<Result<Vec<_>>>()?;
    let sum = params.iter().try_fold(Tensor::from(0), |sum, param| sum.add(param))?;
    let (grads, is_over) = (&sum.sum(..)?.backward()?, &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let _stop = Stop(is_over);
        for own in [params.clone(), params.iter().rev().cloned().collect()] {
            let mut sgd: Box<Optimizer> = Box::new(Sgd::new(&own).lr(1.));
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    sgd.step(grads).unwrap();
                    std::thread::yield_now();
                }
            });
        }
        while params[0].get().max()? == 1. {}
        observe(&params, grads)
    })
}

fn are_in_step(params: &Vec<Param>) -> bool {
    let state = params.state_dict();
    state.values().all(|value| *value == state["0"])
}

#[test]
fn a_state_dict_has_all_of_a_step_or_none() -> Result<()> {
    beside_steps(|params, _| {
        assert!((0..2000).all(|_| are_in_step(params)));
        Ok(())
    })
}

#[test]
#[cfg(target_os = "linux")]
fn a_forked_child_has_whole_parameters_and_can_step() -> Result<()> {
    unsafe extern "C" {
        fn fork() -> i32;
        fn waitpid(child: i32, status: &mut i32, options: i32) -> i32;
        safe fn alarm(seconds: u32) -> u32;
        safe fn _exit(status: i32) -> !;
    }

    beside_steps(|params, grads| {
        for _ in 0..20 {
            // SAFETY: glibc's allocator works in a child, which uses nothing else but faltung.
            let child = unsafe { fork() };
            if child == 0 {
                alarm(60);
                let is_sound = are_in_step(params) && Sgd::new(params).step(grads).is_ok();
                _exit(i32::from(!is_sound));
            }
            let mut status = -1;
            // SAFETY: it writes only to `status`.
            unsafe { waitpid(child, &mut status, 0) };
            assert_eq!(status, 0);
        }
        Ok(())
    })
}
