//! The profiler, which measures each operation's time and memory.

mod report;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use faltung_core::Array;
pub use report::Profile;
use report::{Event, Label};

use faltung_cpu::fork::{Guard, Lock};

/// The most operations in a trace. Later ones count only toward the totals.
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
pub struct Profiler(Recorder);

/// A profiler's start time and its measurements. Those are `None` once it has ended.
#[derive(Clone)]
pub(crate) struct Recorder(Arc<(Instant, Lock<Option<Profile>>)>);

/// An operation that is under way.
struct Frame {
    label: Label,
    /// The name of the node that it runs, if it is a step of a graph.
    node: String,
    children: Duration,
    bytes: usize,
    fallbacks: u64,
    reads: u64,
}

/// The number of running profilers in the process. While it is 0, reading it is all that profiling
/// costs an operation.
static RUNNING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// This thread's recorders, the innermost last. Those that have ended are removed lazily.
    static RECORDERS: RefCell<Vec<Recorder>> = const { RefCell::new(Vec::new()) };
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
        let recorder = Recorder(Arc::new((Instant::now(), Lock::new(Some(profile)))));
        recorder.clone().join();
        RUNNING.fetch_add(1, Relaxed);
        Profiler(recorder)
    }

    /// Stops the clock, and gives the figures.
    pub fn finish(self) -> Profile {
        let profile = self.0.profile().take().expect("only its profiler ends a recorder");
        Profile { elapsed: self.0.start().elapsed(), ..profile }
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.0.profile().take();
        RUNNING.fetch_sub(1, Relaxed);
    }
}

impl Recorder {
    /// Makes the current thread record to this profiler.
    pub fn join(self) {
        RECORDERS.with_borrow_mut(|all| {
            all.retain(|own| own.profile().is_some());
            all.push(self);
        });
    }

    fn start(&self) -> Instant {
        self.0.0
    }

    fn profile(&self) -> Guard<'_, Option<Profile>> {
        self.0.1.lock()
    }
}

pub(crate) fn recorder() -> Option<Recorder> {
    RECORDERS.with_borrow_mut(|all| {
        all.retain(|own| own.profile().is_some());
        all.last().cloned()
    })
}

#[inline]
fn is_running() -> bool {
    RUNNING.load(Relaxed) > 0
}

/// Times what happens until it is dropped.
pub(crate) struct Span(Recorder, Instant);

/// Starts timing a public operation. One that is called by another counts toward that one.
#[inline]
pub(crate) fn operation(name: &'static str) -> Option<Span> {
    if is_running() { open(name, false) } else { None }
}

/// [`operation`] for a step of a graph, whose label also has the name of its node.
#[inline]
pub(crate) fn step(name: &'static str, node: &str) -> Option<Span> {
    let span = operation(name)?;
    FRAMES.with_borrow_mut(|frames| frames.last_mut().map(|frame| frame.node = node.into()));
    Some(span)
}

/// Starts timing an operation's gradient rule.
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
            frames.push(Frame {
                label,
                node: String::new(),
                children: Duration::ZERO,
                bytes: 0,
                fallbacks: 0,
                reads: 0,
            });
            Span(recorder, Instant::now())
        })
    })
}

/// Adds a detail, such as a convolution's algorithm, to the current operation's label.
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

/// Counts a kernel that ran on the CPU because its device lacks it.
pub(crate) fn fell_back() {
    FRAMES.with_borrow_mut(|frames| frames.last_mut().map(|frame| frame.fallbacks += 1));
}

/// Counts a read from a device.
pub(crate) fn read_from_device() {
    FRAMES.with_borrow_mut(|frames| frames.last_mut().map(|frame| frame.reads += 1));
}

impl Drop for Span {
    #[cold]
    fn drop(&mut self) {
        let duration = self.1.elapsed();
        let Frame { mut label, node, children, bytes, fallbacks, reads } =
            FRAMES.with_borrow_mut(|frames| {
                let frame = frames.pop().expect("a span has a frame");
                frames.last_mut().into_iter().for_each(|parent| parent.children += duration);
                frame
            });
        if !node.is_empty() {
            let comma = if label.detail.is_empty() { "" } else { ", " };
            label.detail = format!("{node}{comma}{}", label.detail);
        }
        let in_use = faltung_cpu::memory_in_use();
        let Some(profile) = &mut *self.0.profile() else { return };
        profile.peak = profile.peak.max(in_use);
        if profile.events.len() < MAX_EVENTS && profile.events.try_reserve(1).is_ok() {
            let (label, start, thread) =
                (label.clone(), self.1 - self.0.start(), THREAD.with(|&thread| thread));
            profile.events.push(Event { label, start, duration, thread, bytes, in_use });
        }
        let row = profile.rows.entry(label).or_default();
        (row.calls, row.bytes) = (row.calls + 1, row.bytes + bytes as u64);
        (row.fallbacks, row.reads) = (row.fallbacks + fallbacks, row.reads + reads);
        row.time += duration.saturating_sub(children);
    }
}
