//! Where the time and the memory go.

mod report;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use faltung_core::Array;
pub use report::Profile;
use report::{Event, Label};

/// Beyond so many operations, the trace ends, and only the totals grow.
const MAX_EVENTS: usize = 1 << 20;

/// Times the operations of this thread, and of those that it [`spawn`](crate::spawn)s, until it is
/// finished or dropped. An inner profiler takes them from an outer one.
///
/// ```
/// # use faltung::*;
/// let (x, w) = (Tensor::randn([1, 8, 16, 16])?, Tensor::randn([8, 8, 3, 3])?.requires_grad()?);
/// let profiler = Profiler::start();
/// x.conv2d(&w, None, Conv::new().direct(true))?.sum(..)?.backward()?;
/// let table = profiler.finish().to_string();
/// assert!(table.contains("conv2d") && table.contains("conv backward"));
/// # Ok::<(), Error>(())
/// ```
#[must_use]
pub struct Profiler {
    recorder: Recorder,
    outer: Option<Recorder>,
    /// It restores the state of the thread that started it.
    on_thread: PhantomData<*const ()>,
}

#[derive(Clone)]
pub(crate) struct Recorder(Arc<(Instant, Mutex<Profile>)>);

/// An operation that is under way.
struct Frame {
    label: Label,
    children: Duration,
    bytes: usize,
}

/// The profilers in the process. Without one, an operation pays for no more than reading this.
static RUNNING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static RECORDER: RefCell<Option<Recorder>> = const { RefCell::new(None) };
    static FRAMES: RefCell<Vec<Frame>> = const { RefCell::new(Vec::new()) };
    static THREAD: usize = {
        static COUNT: AtomicUsize = AtomicUsize::new(1);
        COUNT.fetch_add(1, Relaxed)
    };
}

impl Profiler {
    /// Starts the clock.
    pub fn start() -> Profiler {
        let profile =
            Profile { rows: BTreeMap::new(), events: Vec::new(), elapsed: Duration::ZERO, peak: 0 };
        Profiler::resume(Recorder(Arc::new((Instant::now(), Mutex::new(profile)))))
    }

    /// Has this thread record for a profiler that another started.
    pub(crate) fn resume(recorder: Recorder) -> Profiler {
        RUNNING.fetch_add(1, Relaxed);
        Profiler {
            outer: RECORDER.replace(Some(recorder.clone())),
            recorder,
            on_thread: PhantomData,
        }
    }

    /// Stops the clock, and gives the figures.
    pub fn finish(self) -> Profile {
        let (start, profile) = &*self.recorder.0;
        let mut profile = profile.lock().unwrap_or_else(PoisonError::into_inner);
        let (rows, events) =
            (std::mem::take(&mut profile.rows), std::mem::take(&mut profile.events));
        Profile { rows, events, elapsed: start.elapsed(), peak: profile.peak }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        _ = RECORDER.try_with(|recorder| recorder.replace(self.outer.take()));
        RUNNING.fetch_sub(1, Relaxed);
    }
}

pub(crate) fn recorder() -> Option<Recorder> {
    RECORDER.with_borrow(Clone::clone)
}

#[inline]
fn is_running() -> bool {
    RUNNING.load(Relaxed) > 0
}

/// Times what happens until it is dropped.
pub(crate) struct Span(Recorder, Instant);

/// A public operation, unless it is part of another.
#[inline]
pub(crate) fn operation(name: &'static str) -> Option<Span> {
    if is_running() { open(name, false) } else { None }
}

/// The gradient rule of an operation.
#[inline]
pub(crate) fn rule(name: &'static str) -> Option<Span> {
    if is_running() { open(name, true) } else { None }
}

#[cold]
fn open(name: &'static str, is_backward: bool) -> Option<Span> {
    let recorder = recorder()?;
    FRAMES.with_borrow_mut(|frames| {
        let is_part = !is_backward && !frames.is_empty();
        let label = Label { name, is_backward, detail: String::new() };
        (!is_part).then(|| {
            frames.push(Frame { label, children: Duration::ZERO, bytes: 0 });
            Span(recorder, Instant::now())
        })
    })
}

/// Says how the operation that is under way does its work.
#[inline]
pub(crate) fn describe(detail: impl FnOnce() -> String) {
    if is_running() && FRAMES.with_borrow(|frames| !frames.is_empty()) {
        let detail = detail();
        FRAMES.with_borrow_mut(|frames| frames.last_mut().map(|frame| frame.label.detail = detail));
    }
}

/// Counts new memory toward the operation that is under way.
#[inline]
pub(crate) fn allocated(arrays: &[Array]) {
    if is_running() {
        let bytes: usize =
            arrays.iter().map(|array| array.layout.numel() * array.dtype.size()).sum();
        FRAMES.with_borrow_mut(|frames| frames.last_mut().map(|frame| frame.bytes += bytes));
    }
}

impl Drop for Span {
    #[cold]
    fn drop(&mut self) {
        let (duration, (origin, profile)) = (self.1.elapsed(), &*self.0.0);
        let Frame { label, children, bytes, .. } = FRAMES.with_borrow_mut(|frames| {
            let frame = frames.pop().expect("a span has a frame");
            frames.last_mut().into_iter().for_each(|parent| parent.children += duration);
            frame
        });
        let in_use = faltung_cpu::memory_in_use();
        let mut profile = profile.lock().unwrap_or_else(PoisonError::into_inner);
        profile.peak = profile.peak.max(in_use);
        if profile.events.len() < MAX_EVENTS {
            let (label, start, thread) =
                (label.clone(), self.1 - *origin, THREAD.with(|&thread| thread));
            profile.events.push(Event { label, start, duration, thread, bytes, in_use });
        }
        let row = profile.rows.entry(label).or_default();
        (row.calls, row.bytes) = (row.calls + 1, row.bytes + bytes as u64);
        row.time += duration.saturating_sub(children);
    }
}
