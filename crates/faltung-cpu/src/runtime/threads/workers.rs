//! The thread pool: resident workers that help whichever caller claims them first.
//!
//! A general pool takes ten microseconds or more to wake and leaves the caller idle, which a small
//! layer cannot afford. Here the caller works too and never waits for a worker to start: an offer
//! that is still open when the work is done is taken back. So callers cannot block each other, and
//! none ever runs another's job.
//!
//! The members of a job form a tree, with the caller as member 0. Each invites its own children and
//! waits for them, so both take logarithmic time. Member `n` is worker `n - 1` whenever that is
//! free, so a core gets the same share of the data from one layer to the next.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::{MAX_THREADS, ThreadPool};
use crate::runtime::topology::cores;

/// How long a worker stays awake: longer than the gaps between the operations of a network.
const SPIN: Duration = Duration::from_micros(200);
/// The children of each member.
const FAN_OUT: usize = 4;

struct Job<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    members: usize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// An invitation to be a member of a job.
struct Offer<'a> {
    job: &'a Job<'a>,
    member: usize,
    is_done: AtomicBool,
}

#[repr(align(128))]
struct Worker {
    /// `IDLE`, `BUSY`, or an [`Offer`].
    mailbox: AtomicPtr<()>,
    /// Null until the thread is started.
    thread: AtomicPtr<Thread>,
}

const IDLE: *mut () = null_mut();
const BUSY: *mut () = std::ptr::dangling_mut();

static WORKERS: [Worker; MAX_THREADS - 1] =
    [const { Worker { mailbox: AtomicPtr::new(IDLE), thread: AtomicPtr::new(null_mut()) } }; _];

/// Calls `work(0)`, and `work(n)` for those `n` below `members` that find a thread in time. So
/// `work(0)` must do whatever the others have not started.
pub(super) fn together(pool: Option<ThreadPool>, members: usize, work: &(dyn Fn(usize) + Sync)) {
    let job = Job { work, members, panic: Mutex::new(None) };
    match pool {
        None => job.lead(0),
        Some(pool) => {
            let has_leader = AtomicBool::new(false);
            pool(members, &|member| {
                has_leader.fetch_or(member == 0, Relaxed);
                job.take_part(member);
            });
            // A kernel's result must be written even if the pool fails.
            if !has_leader.into_inner() {
                job.take_part(0);
            }
        }
    }
    if let Some(panic) = job.panic.into_inner().expect("nothing panics under this lock") {
        resume_unwind(panic);
    }
}

impl Job<'_> {
    fn take_part(&self, member: usize) {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.work)(member))) {
            *self.panic.lock().expect("nothing panics under this lock") = Some(panic);
        }
    }

    /// Invites a member's children, does its work, and waits for those that have accepted.
    fn lead(&self, member: usize) {
        let offers: [Offer; FAN_OUT] = std::array::from_fn(|child| Offer {
            job: self,
            member: FAN_OUT * member + 1 + child,
            is_done: AtomicBool::new(false),
        });
        // Callers with a lower limit than the machine's cores find further workers for themselves.
        let workers = &WORKERS[..self.members.max(cores()).min(MAX_THREADS) - 1];
        let mut invited = SmallVec::<[(&Worker, &Offer); FAN_OUT]>::new();
        for offer in offers.iter().filter(|offer| offer.member < self.members) {
            let mut choices = workers[offer.member - 1..].iter().step_by(self.members - 1);
            if let Some(worker) = choices.find(|worker| worker.invite(offer)) {
                invited.push((worker, offer));
            }
        }

        self.take_part(member);

        invited.retain(|(worker, offer)| !worker.exchange(offer.address(), IDLE));
        let mut turns = 0u32;
        while !invited.iter().all(|(_, offer)| offer.is_done.load(Acquire)) {
            turns = turns.saturating_add(1);
            // A worker that keeps this thread waiting so long may need its core.
            if turns < 1 << 11 { std::hint::spin_loop() } else { thread::yield_now() }
        }
    }
}

impl Offer<'_> {
    fn address(&self) -> *mut () {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

impl Worker {
    fn exchange(&self, expected: *mut (), new: *mut ()) -> bool {
        self.mailbox.compare_exchange(expected, new, AcqRel, Acquire).is_ok()
    }

    fn invite(&'static self, offer: &Offer) -> bool {
        if self.thread.load(Acquire).is_null() {
            self.start();
        }
        // SAFETY: the pointer is null or comes from a box that is never freed.
        let thread = unsafe { self.thread.load(Acquire).as_ref() };
        thread.filter(|_| self.exchange(IDLE, offer.address())).map(Thread::unpark).is_some()
    }

    /// Starts the thread, unless another caller is doing so or the system has none to give.
    #[cold]
    fn start(&'static self) {
        if !self.exchange(IDLE, BUSY) {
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
        // Far more workers than cores would spin on cores that the others need.
        let is_surplus = WORKERS.element_offset(self).is_some_and(|index| index >= 2 * cores());
        loop {
            let offer = self.accept(is_surplus).cast::<Offer>();
            // SAFETY: an offer that is accepted, and its job, are kept alive until it is done.
            unsafe {
                (*offer).job.lead((*offer).member);
                self.mailbox.store(IDLE, Release);
                (*offer).is_done.store(true, Release);
            }
        }
    }

    fn accept(&self, is_surplus: bool) -> *mut () {
        loop {
            let awake = Instant::now();
            loop {
                for _ in 0..64 {
                    let offer = self.mailbox.load(Relaxed);
                    if offer != IDLE && offer != BUSY && self.exchange(offer, BUSY) {
                        return offer;
                    }
                    std::hint::spin_loop();
                }
                if is_surplus || awake.elapsed() >= SPIN {
                    break;
                }
            }
            thread::park();
        }
    }
}

/// Makes later calls start new workers, in a child process that has inherited none.
#[cfg(unix)]
pub(in crate::runtime) fn forget_workers() {
    for worker in &WORKERS {
        worker.thread.store(null_mut(), Relaxed);
        worker.mailbox.store(IDLE, Relaxed);
    }
}
