//! Runs numbered tasks on the calling thread and on resident workers.
//!
//! What a task computes never depends on which thread runs it, so results are repeatable however
//! many workers happen to be free.

mod workers;

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use faltung_core::Result;
use smallvec::SmallVec;
#[cfg(unix)]
pub(super) use workers::forget_workers;

use super::Cpu;

pub(crate) const MAX_THREADS: usize = 1024;

/// Calls a function with each number below a count, side by side, and waits for all the calls.
pub type ThreadPool = fn(usize, &(dyn Fn(usize) + Sync));

/// Part `index` of `0..len` cut into `parts` whose lengths differ by at most one.
#[inline]
pub(crate) fn share(len: usize, parts: usize, index: usize) -> Range<usize> {
    let (size, extra) = (len / parts, len % parts);
    let start = |index: usize| index * size + index.min(extra);
    start(index)..start(index + 1)
}

/// `range` cut into as few pieces of at most `most` as possible, all about as long.
pub(crate) fn pieces(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let count = range.len().div_ceil(most);
    (0..count).map(move |index| {
        let piece = share(range.len(), count, index);
        range.start + piece.start..range.start + piece.end
    })
}

/// The tasks that are left of one thread's share. It has its own cache lines.
#[repr(align(128))]
struct Queue {
    next: AtomicUsize,
    end: usize,
}

/// The tasks that one thread gets: its own consecutive share, then what it can steal.
///
/// The caller steals from every share, so that none is left. The others try only those at distances
/// of 1, 2, 4 and so on, since T threads that each tried all would miss their caches T² times.
pub(crate) struct Tasks<'a> {
    queues: &'a [Queue],
    own: usize,
    distance: usize,
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        while self.distance < self.queues.len() {
            let Queue { next, end } = &self.queues[(self.own + self.distance) % self.queues.len()];
            if next.load(Ordering::Relaxed) < *end
                && let task = next.fetch_add(1, Ordering::Relaxed)
                && task < *end
            {
                return Some(task);
            }
            self.distance += if self.own == 0 { 1 } else { self.distance.max(1) };
        }
        None
    }
}

type TaskJob<'a> = dyn Fn(Tasks) -> Result<()> + Sync + 'a;
type RangeJob<'a> = dyn Fn(Range<usize>) -> Result<()> + Sync + 'a;

impl Cpu {
    /// This processor with no more threads than get `grain` of `work` each.
    #[inline]
    pub(crate) fn for_work(self, work: usize, grain: usize) -> Cpu {
        self.with_threads(self.threads.min(work / grain))
    }

    /// Runs the tasks `0..count`. Each thread that takes part calls `job` once, with its tasks.
    pub(crate) fn run(self, count: usize, job: &TaskJob) -> Result<()> {
        let threads = self.threads.min(count).max(1);
        let mut queues = SmallVec::<[Queue; 4]>::with_capacity(threads);
        for thread in 0..threads {
            let tasks = share(count, threads, thread);
            queues.push(Queue { next: AtomicUsize::new(tasks.start), end: tasks.end });
        }
        let tasks = |own| Tasks { queues: &queues, own, distance: 0 };
        if threads == 1 {
            return job(tasks(0));
        }
        let failure = OnceLock::new();
        workers::together(self.pool, threads, &|own| {
            if let Err(error) = job(tasks(own)) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Calls `job` on pieces of `0..len` that are at least `grain` long, unless there is only one.
    pub(crate) fn split(self, len: usize, grain: usize, job: &RangeJob) -> Result<()> {
        if self.threads == 1 || len < 2 * grain.max(1) {
            return if len == 0 { Ok(()) } else { job(0..len) };
        }
        let most = len / grain.max(1);
        let threads = self.threads.min(most);
        let count = (most / threads).min(8) * threads;
        self.run(count, &|mut tasks| tasks.try_for_each(|task| job(share(len, count, task))))
    }
}

#[cfg(test)]
mod tests {
    use faltung_core::{Error, ErrorKind};

    use super::*;

    fn cpu(threads: usize) -> Cpu {
        Cpu::detect().unwrap().with_threads(threads)
    }

    #[test]
    fn every_task_runs_once_whoever_else_is_calling() {
        std::thread::scope(|scope| {
            for threads in [1, 2, 3, 5, 64] {
                scope.spawn(move || {
                    for count in 0..150 {
                        let runs: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                        let job = |tasks: Tasks| {
                            tasks.for_each(|task| _ = runs[task].fetch_add(1, Ordering::Relaxed));
                            Ok(())
                        };
                        cpu(threads).run(count, &job).unwrap();
                        assert!(runs.into_iter().all(|runs| runs.into_inner() == 1));
                    }
                });
            }
        });
    }

    #[test]
    fn every_task_runs_once_on_any_pool() {
        let scoped: ThreadPool = |threads, work| {
            std::thread::scope(|scope| {
                (0..threads).for_each(|own| _ = scope.spawn(move || work(own)))
            });
        };
        for pool in [scoped, |_, _| {}] {
            let runs = AtomicUsize::new(0);
            let job = |tasks: Tasks| {
                runs.fetch_add(tasks.count(), Ordering::Relaxed);
                Ok(())
            };
            cpu(3).with_pool(pool).run(100, &job).unwrap();
            assert_eq!(runs.into_inner(), 100);
        }
    }

    #[test]
    fn errors_and_panics_reach_the_caller() {
        let error = Error::new(ErrorKind::Index, "the last task");
        let failing =
            |mut tasks: Tasks| tasks.find(|&t| t == 99).map_or(Ok(()), |_| Err(error.clone()));
        assert_eq!(cpu(4).run(100, &failing).unwrap_err().to_string(), "the last task");

        let panicking = |mut tasks: Tasks| {
            assert!(tasks.all(|task| task != 99));
            Ok(())
        };
        assert!(std::panic::catch_unwind(|| cpu(4).run(100, &panicking)).is_err());
    }
}
