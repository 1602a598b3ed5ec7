//! The thread split: how many threads a product gets, and into how many pieces each of its three
//! dimensions is cut.
//!
//! Cutting one dimension repeats the work on the operand that lacks it: each block of rows reads
//! all of B, each slice of columns reads all of A, and each part of the sum writes its own C. The
//! split is the one that is estimated to end first.

use super::Cpu;

/// The cycles of work that make a second thread worth waking.
const GRAIN: f64 = 8192.0;
/// The cycles that each thread adds to a parallel region, by waking and by missing its cache.
const PER_THREAD: f64 = 400.0;
/// The cycles that it takes to set up a task.
const PER_TASK: f64 = 2000.0;
/// The share of a task by which the last thread is expected to lag, for each doubling of the
/// threads. It favours several tasks for each thread where they are cheap, so that fast cores can
/// take over from slow ones.
const LAG: f64 = 0.018;

/// With fewer cycles than this for each thread, which is about 10 µs, waking and joining many
/// threads takes much of what they gain. Such work is split only while that adds at most `OVERHEAD`
/// to it.
const LITTLE: f64 = 25_000.0;
const OVERHEAD: f64 = 0.12;
/// This many threads may exceed that budget, unless the algorithm alone exceeds it `WASTEFUL` times.
const FEW_THREADS: usize = 4;
const WASTEFUL: f64 = 1.3;
/// A finer split must be estimated to be this many times as fast.
const MIN_GAIN: f64 = 1.02;

/// The estimated cost of a kernel, and the ways to cut it into tasks.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// The cycles on the calling thread before any task starts.
    pub setup: f64,
    /// The cycles of all tasks together, with the least pieces.
    pub cycles: f64,
    pub cuts: [Cut; 3],
    /// The least `cycles` among all algorithms for the same problem.
    pub cheapest: f64,
}

/// One dimension of the work.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    /// The pieces that the cache calls for anyway.
    pub least: usize,
    pub most: usize,
    /// `(pieces, cycles)`: more pieces than that cost those cycles once, as narrower panels do.
    pub step: (usize, f64),
    /// The cycles that each piece beyond the least adds.
    pub each: f64,
}

impl Cut {
    pub const NONE: Cut = Cut::new(1, 0.0);

    pub const fn new(most: usize, each: f64) -> Cut {
        Cut { least: 1, most, step: (1, 0.0), each }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Split {
    /// The processor, limited to the threads that are worth using.
    pub cpu: Cpu,
    /// The pieces along each dimension. Each combination of them is a task.
    pub counts: [usize; 3],
    /// The estimated cycles until the last thread ends.
    pub cycles: f64,
    /// The cycles of all tasks together.
    total: f64,
}

impl Work {
    pub fn new(setup: f64, cycles: f64, cuts: [Cut; 3]) -> Work {
        Work { setup, cycles, cuts, cheapest: cycles }
    }

    /// Work whose split is already settled.
    pub fn serial(cycles: f64) -> Work {
        Work::new(cycles, 0.0, [Cut::NONE; 3])
    }

    /// The same work with the pieces that a kernel's cache blocking has arrived at.
    pub fn blocked(mut self, least: [usize; 3]) -> Work {
        self.cuts.iter_mut().zip(least).for_each(|(cut, least)| cut.least = least);
        self
    }

    /// A lower bound on the estimated cycles of any split.
    pub fn lower_bound(&self, cpu: Cpu) -> f64 {
        self.setup + self.cycles / self.threads(cpu) as f64
    }

    /// The most cycles that all tasks together may take on more than a few threads.
    fn budget(&self, cpu: Cpu) -> f64 {
        let is_little = self.cheapest < LITTLE * cpu.threads as f64 && !cpu.is_eager;
        if is_little { self.cheapest * (1.0 + OVERHEAD) } else { f64::INFINITY }
    }

    fn threads(&self, cpu: Cpu) -> usize {
        let worth = (self.cycles / GRAIN).min((self.cycles / PER_THREAD).sqrt()) as usize;
        let most = match self.cycles / self.budget(cpu) {
            ..=1.0 => usize::MAX,
            ..=WASTEFUL => FEW_THREADS,
            _ => 1,
        };
        if cpu.is_eager { cpu.threads } else { cpu.threads.min(worth).clamp(1, most) }
    }

    /// Starts with the least pieces, and keeps cutting whichever dimension gains most.
    pub fn split(&self, cpu: Cpu) -> Split {
        let threads = self.threads(cpu);
        let mut best = self.estimate(cpu, threads, self.cuts.map(|cut| cut.least));
        if threads == 1 {
            return best;
        }
        let budget = self.budget(cpu);
        loop {
            let tasks: usize = best.counts.iter().product();
            let goal = (2 * tasks).min((tasks + 1).next_multiple_of(threads));
            let finer = (0..3).filter(|&dim| best.counts[dim] < self.cuts[dim].most).map(|dim| {
                let (mut counts, own) = (best.counts, best.counts[dim]);
                counts[dim] = (goal * own / tasks).clamp(own + 1, self.cuts[dim].most);
                self.estimate(cpu, threads, counts)
            });
            let finer = finer.filter(|own| own.cpu.threads <= FEW_THREADS || own.total <= budget);
            let gain = if tasks < threads && cpu.is_eager { 0.0 } else { MIN_GAIN };
            match finer.min_by(|a, b| a.cycles.total_cmp(&b.cycles)) {
                Some(finer) if (finer.cycles - self.setup) * gain < best.cycles - self.setup => {
                    best = finer
                }
                _ => return best,
            }
        }
    }

    fn estimate(&self, cpu: Cpu, threads: usize, counts: [usize; 3]) -> Split {
        let (mut cycles, mut tasks, mut largest) = (self.cycles, 1, 1.0);
        for (dim, (cut, count)) in self.cuts.iter().zip(counts).enumerate() {
            tasks *= count;
            cycles += (count - cut.least) as f64 * cut.each;
            cycles += if count > cut.step.0.max(cut.least) { cut.step.1 } else { 0.0 };
            // Positions can be cut almost anywhere, but channels only at whole panels or chunks.
            if dim > 0 && count > cut.least {
                largest *= (cut.most.div_ceil(count) * count) as f64 / cut.most as f64;
            }
        }
        let (threads, total) = (threads.min(tasks), cycles + (tasks - 1) as f64 * PER_TASK);
        if threads > 1 {
            let lag = LAG * f64::from(threads.ilog2());
            let rounds = (tasks.div_ceil(threads) as f64).max(largest) + lag;
            cycles = rounds * (cycles / tasks as f64 + PER_TASK);
        }
        Split { cpu: cpu.with_threads(threads), counts, cycles: self.setup + cycles, total }
    }
}

#[test]
fn the_cheapest_dimensions_are_cut_and_small_work_stays_on_one_thread() {
    let split = |cycles: f64, each: [f64; 2]| {
        let cuts = [Cut::new(1024, each[0]), Cut::new(16, each[1]), Cut::NONE];
        let split = Work::new(0.0, cycles, cuts).split(Cpu::PORTABLE.with_threads(64));
        (split.cpu.threads, split.counts)
    };
    assert_eq!(split(1e4, [0.0; 2]), (1, [1, 1, 1]));
    assert_eq!(split(1e8, [5e5, 1e8]), (64, [64, 1, 1]));
    assert_eq!(split(1e8, [2e6, 2e6]), (64, [8, 8, 1]));
    assert_eq!(split(1e8, [1e9, 0.0]), (16, [1, 16, 1]));
}
