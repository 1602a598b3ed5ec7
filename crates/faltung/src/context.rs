//! Thread-local settings: the gradient mode, the thread limit, the random generator, and whether
//! convolutions must use direct algorithms.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use faltung_cpu::{Cpu, ThreadPool};

use crate::autograd::SaveMode;
use crate::profile::{self, Recorder};
use crate::{Generator, Result};

struct Context {
    grad: Cell<bool>,
    /// 0 stands for [`DEFAULT_THREADS`].
    threads: Cell<usize>,
    /// Another library's threads, in place of faltung's own.
    pool: Cell<Option<ThreadPool>>,
    direct_conv: Cell<bool>,
    /// `None` until it is seeded or first used.
    generator: Cell<Option<Generator>>,
    save_mode: Cell<SaveMode>,
    /// Whether a checkpoint's function is running for the second time.
    replaying: Cell<bool>,
}

thread_local! {
    static CONTEXT: Context = const {
        Context {
            grad: Cell::new(true),
            threads: Cell::new(0),
            pool: Cell::new(None),
            direct_conv: Cell::new(false),
            generator: Cell::new(None),
            save_mode: Cell::new(SaveMode::Keep),
            replaying: Cell::new(false),
        }
    };
}

/// The thread limit of the whole process. 0 stands for the detected default.
static DEFAULT_THREADS: AtomicUsize = AtomicUsize::new(0);
static DIRECT_CONV: AtomicBool = AtomicBool::new(false);

/// Swaps `value` with one field of the context, runs `work`, and swaps them back, even after a
/// panic.
fn with_swapped<T: Default, R>(
    field: fn(&Context) -> &Cell<T>,
    value: &mut T,
    work: impl FnOnce() -> R,
) -> R {
    struct Guard<'a, T>(&'a Cell<T>, &'a Cell<T>);

    impl<T> Drop for Guard<'_, T> {
        fn drop(&mut self) {
            self.0.swap(self.1);
        }
    }

    CONTEXT.with(|context| {
        let guard = Guard(field(context), Cell::from_mut(value));
        guard.0.swap(guard.1);
        work()
    })
}

/// Runs `work` without recording anything for gradients.
///
/// ```
/// # use faltung::*;
/// let x = Tensor::ones([2])?.requires_grad()?;
/// assert!(!no_grad(|| x.exp())?.is_tracked());
/// # Ok::<(), Error>(())
/// ```
pub fn no_grad<R>(work: impl FnOnce() -> R) -> R {
    with_grad_enabled(false, work)
}

/// Runs `work` with the recording of gradients turned on or off.
pub fn with_grad_enabled<R>(mut enabled: bool, work: impl FnOnce() -> R) -> R {
    with_swapped(|context| &context.grad, &mut enabled, work)
}

/// Turns the recording of gradients on or off for this thread, until it is set again or the
/// enclosing [`no_grad`] ends.
///
/// ```
/// # use faltung::*;
/// set_grad_enabled(false);
/// assert!(!is_grad_enabled());
/// # Ok::<(), Error>(())
/// ```
pub fn set_grad_enabled(enabled: bool) {
    CONTEXT.with(|context| context.grad.set(enabled));
}

/// Whether operations on this thread record what gradients need.
///
/// ```
/// # use faltung::*;
/// assert!(is_grad_enabled() && !no_grad(is_grad_enabled));
/// # Ok::<(), Error>(())
/// ```
#[inline]
pub fn is_grad_enabled() -> bool {
    CONTEXT.with(|context| context.grad.get())
}

/// Runs `work` with at most `threads` threads for each operation, the caller's included. With one,
/// all work stays on the caller, so many callers can run side by side. Zero counts as one.
///
/// The same inputs, machine and limit give the same bits.
///
/// ```
/// # use faltung::*;
/// assert_eq!(with_threads(3, num_threads), 3);
/// # Ok::<(), Error>(())
/// ```
pub fn with_threads<R>(threads: usize, work: impl FnOnce() -> R) -> R {
    with_swapped(|context| &context.threads, &mut threads.max(1), work)
}

/// Sets the limit for the whole process, wherever [`with_threads`] gives none. At the start it is
/// `FALTUNG_THREADS`, or else `OMP_NUM_THREADS`, or else the number of physical cores that the
/// process may use. Zero counts as one.
///
/// ```
/// # use faltung::*;
/// set_num_threads(1);
/// assert_eq!(num_threads(), 1);
/// # Ok::<(), Error>(())
/// ```
pub fn set_num_threads(threads: usize) {
    DEFAULT_THREADS.store(threads.max(1), Relaxed);
}

pub(crate) fn set_num_threads_unless_set(threads: usize) {
    _ = DEFAULT_THREADS.compare_exchange(0, threads.max(1), Relaxed, Relaxed);
}

/// The most threads that an operation called from here uses.
///
/// ```
/// # use faltung::*;
/// assert!(num_threads() >= 1);
/// # Ok::<(), Error>(())
/// ```
pub fn num_threads() -> usize {
    cpu().map_or(1, Cpu::threads)
}

/// The CPU, under this thread's limit.
#[inline]
pub(crate) fn cpu() -> Result<Cpu> {
    let (threads, pool) = CONTEXT.with(|context| (context.threads.get(), context.pool.get()));
    let cpu = pool.into_iter().fold(Cpu::detect()?, Cpu::with_pool);
    Ok(match (threads, DEFAULT_THREADS.load(Relaxed)) {
        (0, 0) => cpu,
        (0, threads) | (threads, _) => cpu.with_threads(threads),
    })
}

/// Runs `work` on `threads` threads of `pool`, or without one on as many of faltung's own.
pub fn with_pool<R>(mut pool: Option<ThreadPool>, threads: usize, work: impl FnOnce() -> R) -> R {
    with_swapped(|context| &context.pool, &mut pool, || with_threads(threads, work))
}

/// Runs `work` with [`Conv::direct`](crate::Conv::direct) for all its convolutions. Their gradients
/// are plain sums too, wherever they are computed.
///
/// ```
/// # use faltung::*;
/// let (x, w) = (Tensor::randn([8, 64, 56, 56])?, Tensor::randn([64, 64, 3, 3])?);
/// assert_eq!(with_direct_conv(|| Conv::new().algorithms(&x, &w))?[0], "direct");
/// # Ok::<(), Error>(())
/// ```
pub fn with_direct_conv<R>(work: impl FnOnce() -> R) -> R {
    with_swapped(|context| &context.direct_conv, &mut true, work)
}

/// Sets [`Conv::direct`](crate::Conv::direct) for all convolutions of the process, or takes that
/// back.
///
/// ```
/// # use faltung::*;
/// set_direct_conv(true);
/// let (x, w) = (Tensor::randn([8, 64, 56, 56])?, Tensor::randn([64, 64, 3, 3])?);
/// assert_eq!(Conv::new().algorithms(&x, &w)?[0], "direct");
/// # Ok::<(), Error>(())
/// ```
pub fn set_direct_conv(direct: bool) {
    DIRECT_CONV.store(direct, Relaxed);
}

/// Whether convolutions on this thread must use direct algorithms, and not Winograd's or an FFT.
pub fn is_direct_conv() -> bool {
    CONTEXT.with(|context| context.direct_conv.get()) || DIRECT_CONV.load(Relaxed)
}

/// Enters or leaves the scope of [`with_direct_conv`], and tells whether this thread was inside.
pub fn replace_direct_conv(inside: bool) -> bool {
    CONTEXT.with(|context| context.direct_conv.replace(inside))
}

/// Returns the memory of dropped tensors to the system. That also happens by itself, within two
/// seconds in which no large tensor is made or dropped.
///
/// ```
/// # use faltung::*;
/// drop(Tensor::randn([1 << 20])?);
/// empty_cache();
/// # Ok::<(), Error>(())
/// ```
pub fn empty_cache() {
    faltung_cpu::empty_cache();
}

/// Seeds this thread's generator. Without a seed, each thread starts from a random one.
///
/// ```
/// # use faltung::*;
/// manual_seed(7);
/// let first = Tensor::randn([3])?;
/// manual_seed(7);
/// assert_eq!(Tensor::randn([3])?, first);
/// # Ok::<(), Error>(())
/// ```
pub fn manual_seed(seed: u64) {
    CONTEXT.with(|context| context.generator.set(Some(Generator::new(seed))));
}

/// Runs `work` with its random numbers drawn from `generator`, and leaves the thread's own alone.
///
/// ```
/// # use faltung::*;
/// let draw = || with_generator(&mut Generator::new(7), || Tensor::rand([3]));
/// assert_eq!(draw()?, draw()?);
/// # Ok::<(), Error>(())
/// ```
pub fn with_generator<R>(generator: &mut Generator, work: impl FnOnce() -> R) -> R {
    let mut lent = Some(generator.clone());
    let result = with_swapped(|context| &context.generator, &mut lent, work);
    *generator = lent.expect("a seeded context stays seeded");
    result
}

/// Lends this thread's generator to `draw`.
pub(crate) fn generator<R>(draw: impl FnOnce(&mut Generator) -> R) -> R {
    CONTEXT.with(|context| {
        let mut generator = context.generator.take().unwrap_or_else(Generator::from_entropy);
        let result = draw(&mut generator);
        context.generator.set(Some(generator));
        result
    })
}

pub(crate) fn with_save_mode<R>(mut save_mode: SaveMode, work: impl FnOnce() -> R) -> R {
    with_swapped(|context| &context.save_mode, &mut save_mode, work)
}

pub(crate) fn save_mode() -> SaveMode {
    CONTEXT.with(|context| {
        let save_mode = context.save_mode.take();
        context.save_mode.set(save_mode.clone());
        save_mode
    })
}

/// Whether a checkpoint's function is running for the second time.
pub fn is_replaying() -> bool {
    CONTEXT.with(|context| context.replaying.get())
}

/// A copy of a thread's settings, to run under on another thread or in a checkpoint's
/// recomputation.
#[derive(Clone)]
pub(crate) struct CapturedContext {
    grad: bool,
    threads: usize,
    direct_conv: bool,
    generator: Generator,
    replaying: bool,
    recorder: Option<Recorder>,
}

impl CapturedContext {
    /// This thread's settings for a spawned task, with a generator that is split from this
    /// thread's.
    pub fn for_child() -> CapturedContext {
        CapturedContext {
            generator: generator(Generator::split),
            replaying: is_replaying(),
            recorder: profile::recorder(),
            ..CapturedContext::for_replay()
        }
    }

    /// This thread's settings for a recomputation, with a copy of the generator, so that it draws
    /// the same random numbers.
    pub fn for_replay() -> CapturedContext {
        CapturedContext {
            grad: is_grad_enabled(),
            threads: CONTEXT.with(|context| context.threads.get()),
            direct_conv: CONTEXT.with(|context| context.direct_conv.get()),
            generator: generator(|generator| generator.clone()),
            replaying: true,
            recorder: None,
        }
    }

    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        let CapturedContext {
            grad,
            mut threads,
            mut direct_conv,
            mut generator,
            mut replaying,
            recorder,
        } = self;
        recorder.into_iter().for_each(Recorder::join);
        let work = || with_grad_enabled(grad, || with_generator(&mut generator, work));
        let work = || with_swapped(|context| &context.direct_conv, &mut direct_conv, work);
        let work = || with_swapped(|context| &context.replaying, &mut replaying, work);
        with_swapped(|context| &context.threads, &mut threads, work)
    }
}
