//! The scoped context, and random numbers.

use std::panic::catch_unwind;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake};

use faltung::{Conv, Generator, Result, Tensor};
use faltung::{
    is_grad_enabled, manual_seed, no_grad, num_threads, spawn, with_generator, with_threads,
};

use crate::grad_of_sum;

#[test]
fn scopes_nest_and_survive_a_panic() {
    with_threads(5, || {
        assert!(catch_unwind(|| with_threads(2, || no_grad(|| panic!("inside")))).is_err());
        assert!(is_grad_enabled() && num_threads() == 5);
    });
    assert!(no_grad(|| std::thread::spawn(is_grad_enabled).join().unwrap()));
}

#[test]
fn random_numbers_do_not_depend_on_the_threads() -> Result<()> {
    let draw = |threads| {
        with_threads(threads, || with_generator(&mut Generator::new(1), || Tensor::randn([10_001])))
    };
    assert_eq!(draw(1)?, draw(3)?);
    Ok(())
}

#[test]
fn a_lent_generator_advances_and_the_own_one_does_not() -> Result<()> {
    manual_seed(1);
    let mut lent = Generator::new(1);
    let first = with_generator(&mut lent, || Tensor::rand([4]))?;
    assert_ne!(with_generator(&mut lent, || Tensor::rand([4]))?, first);
    assert_eq!(Tensor::rand([4])?, first);
    Ok(())
}

#[test]
fn draws_have_their_distributions_moments() -> Result<()> {
    manual_seed(2);
    let shape = [400_000];
    let cases = [
        (Tensor::randn(shape)?, [0., 1., 3.]),
        (Tensor::rand(shape)?, [1. / 2., 1. / 3., 1. / 5.]),
        (Tensor::randint(-1, 2, shape)?.mul(1.0)?, [0., 2. / 3., 2. / 3.]),
    ];
    for (x, moments) in cases {
        for (power, moment) in [x.clone(), x.square()?, x.square()?.square()?].iter().zip(moments) {
            assert!(
                (power.mean(..)?.item::<f64>()? - moment).abs() < 0.015 * f64::max(moment, 0.4)
            );
        }
    }
    let mut counts = std::collections::HashMap::new();
    for _ in 0..6000 {
        *counts.entry(Tensor::randperm(3)?.to_vec::<i64>()?).or_insert(0) += 1;
    }
    assert!(counts.len() == 6 && counts.values().all(|count| (880..1120).contains(count)));
    Ok(())
}

#[test]
fn the_same_limit_gives_the_same_bits_whoever_else_is_working() -> Result<()> {
    let (x, w) = (Tensor::randn([4, 16, 30, 30])?, Tensor::randn([24, 16, 3, 3])?.requires_grad()?);
    let run = || with_threads(3, || grad_of_sum(&x.conv2d(&w, None, Conv::new())?.square()?, &w));
    let alone = run()?;
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| assert_eq!(run().unwrap(), alone)))
    });
    Ok(())
}

#[test]
fn spawned_work_inherits_the_context_and_reports_a_panic() -> Result<()> {
    let child = || {
        with_threads(3, || {
            no_grad(|| spawn(|| Ok((num_threads(), is_grad_enabled(), Tensor::rand([2])?))))
        })
        .wait()
    };
    manual_seed(5);
    let (first, second) = (child()?, child()?);
    manual_seed(5);
    assert!((first.0, first.1) == (3, false) && first != second && child()? == first);
    assert_eq!(
        spawn::<()>(|| panic!("lost")).wait().unwrap_err().to_string(),
        "spawn: the work panicked: lost"
    );
    Ok(())
}

#[test]
fn a_task_wakes_whoever_awaits_it() {
    struct Bell(mpsc::Sender<()>);
    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let ((start, started), (ring, rung)) = (mpsc::channel(), mpsc::channel());
    let (mut task, waker) = (pin!(spawn(move || Ok(started.recv()))), Arc::new(Bell(ring)).into());
    let context = &mut Context::from_waker(&waker);
    assert!(task.as_mut().poll(context).is_pending());
    start.send(7).unwrap();
    rung.recv().unwrap();
    assert!(matches!(task.poll(context), Poll::Ready(Ok(Ok(7)))));
}

#[test]
fn a_profiler_sees_its_thread_and_what_that_spawns() -> Result<()> {
    let (x, profiler) = (Tensor::ones([3])?, faltung::Profiler::start());
    let own = x.clone();
    faltung::spawn(move || own.exp()).wait()?;
    std::thread::scope(|scope| scope.spawn(|| x.sin()).join().unwrap())?;
    let inner = faltung::Profiler::start();
    x.cos()?;
    let inner = inner.finish().to_string();
    x.tanh()?;
    let last = faltung::Profiler::start();
    let outer = profiler.finish().to_string();
    x.log()?;
    assert!(last.finish().to_string().contains("log"));
    let lists = |table: &str| {
        ["exp", "sin", "cos", "tanh"].map(|name| table.lines().any(|line| line.ends_with(name)))
    };
    assert_eq!(
        [lists(&outer), lists(&inner)],
        [[true, false, false, true], [false, false, true, false]]
    );
    Ok(())
}
