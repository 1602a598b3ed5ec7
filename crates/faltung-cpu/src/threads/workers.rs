//! Resident threads that help whichever caller claims them first.
//!
//! A general pool takes ten microseconds or more to wake and leaves the caller idle, which a small
//! layer cannot afford. Here the caller works too and never waits for a worker to start: an offer
//! that is still open when the work is done is taken back. So callers cannot block each other, and
//! none ever runs another's job.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{MAX_THREADS, ThreadPool};
use crate::topology::cores;

/// How long a worker stays awake: longer than the gaps between the operations of a network.
const SPIN: Duration = Duration::from_micros(200);

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    /// How many workers have started; it gives each its number.
    started: AtomicUsize,
    finished: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    fn take_part(&self, number: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.work)(number))) {
            *self.panic.lock().expect("nothing panics under this lock") = Some(panic);
        }
    }
}

#[repr(align(128))]
struct Worker {
    /// `IDLE`, `BUSY`, or the [`Job`] on offer.
    mailbox: AtomicPtr<()>,
    /// Null until the thread is started.
    thread: AtomicPtr<Thread>,
}

const IDLE: *mut () = null_mut();
const BUSY: *mut () = std::ptr::dangling_mut();

static WORKERS: [Worker; MAX_THREADS - 1] =
    [const { Worker { mailbox: AtomicPtr::new(IDLE), thread: AtomicPtr::new(null_mut()) } }; _];

/// Calls `work(0)` here, and `work(1)`, `work(2)`, .. on up to `threads - 1` workers that are free
/// in time. Any one call must be able to do all the work.
pub(super) fn together(pool: Option<ThreadPool>, threads: usize, work: &(dyn Fn(usize) + Sync)) {
    let (started, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let job = Job { work, started, finished, panic: Mutex::new(None) };
    match pool {
        None => on_workers(threads, &job),
        Some(pool) => on_pool(pool, threads, &job),
    }
    if let Some(panic) = job.panic.into_inner().expect("nothing panics under this lock") {
        resume_unwind(panic);
    }
}

fn on_pool(pool: ThreadPool, threads: usize, job: &Job) {
    pool(threads, &|number| {
        job.take_part(number);
        job.finished.fetch_add(1, Release);
    });
    // A kernel's result must be written even if the pool fails.
    if job.finished.load(Acquire) == 0 {
        job.take_part(0);
    }
}

fn on_workers(threads: usize, job: &Job) {
    let offer = std::ptr::from_ref(job).cast_mut().cast::<()>();
    let invited: SmallVec<[&Worker; 16]> = (WORKERS[..threads.max(cores()).min(MAX_THREADS) - 1]
        .iter())
    .filter(|worker| worker.invite(offer))
    .take(threads - 1)
    .collect();

    job.take_part(0);

    let declined = |worker: &Worker| worker.mailbox.compare_exchange(offer, IDLE, AcqRel, Acquire);
    let accepted = invited.iter().filter(|worker| declined(worker).is_err()).count();
    let mut turns = 0u32;
    while job.finished.load(Acquire) < accepted {
        turns = turns.saturating_add(1);
        // A worker that keeps the caller waiting this long may need the caller's core.
        if turns < 1 << 11 { std::hint::spin_loop() } else { thread::yield_now() }
    }
}

impl Worker {
    fn invite(&'static self, offer: *mut ()) -> bool {
        if self.thread.load(Acquire).is_null() {
            self.start();
        }
        // SAFETY: the pointer is null or comes from a box that is never freed.
        let Some(thread) = (unsafe { self.thread.load(Acquire).as_ref() }) else { return false };
        let free = self.mailbox.compare_exchange(IDLE, offer, AcqRel, Relaxed).is_ok();
        if free {
            thread.unpark();
        }
        free
    }

    /// Starts the thread, unless another caller is doing so or the system has none to give.
    #[cold]
    fn start(&'static self) {
        if self.mailbox.compare_exchange(IDLE, BUSY, Acquire, Relaxed).is_err() {
            return;
        }
        if self.thread.load(Acquire).is_null()
            && let Ok(handle) = thread::Builder::new().name("faltung".into()).spawn(|| self.serve())
        {
            self.thread.store(Box::into_raw(Box::new(handle.thread().clone())), Release);
        }
        self.mailbox.store(IDLE, Release);
    }

    fn serve(&self) {
        loop {
            let job = self.accept().cast::<Job>();
            // SAFETY: the caller keeps an accepted job alive until `finished` counts this worker.
            unsafe {
                (*job).take_part((*job).started.fetch_add(1, Relaxed) + 1);
                self.mailbox.store(IDLE, Release);
                (*job).finished.fetch_add(1, Release);
            }
        }
    }

    fn accept(&self) -> *mut () {
        loop {
            let awake = Instant::now();
            while awake.elapsed() < SPIN {
                for _ in 0..64 {
                    let offer = self.mailbox.load(Relaxed);
                    if offer != IDLE
                        && offer != BUSY
                        && let Ok(job) = self.mailbox.compare_exchange(offer, BUSY, AcqRel, Relaxed)
                    {
                        return job;
                    }
                    std::hint::spin_loop();
                }
            }
            thread::park();
        }
    }
}

/// Makes later calls start new workers, in a child process that has inherited none.
#[cfg(unix)]
pub(crate) fn forget_workers() {
    for worker in &WORKERS {
        worker.thread.store(null_mut(), Relaxed);
        worker.mailbox.store(IDLE, Relaxed);
    }
}
