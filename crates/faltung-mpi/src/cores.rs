//! How many threads each rank on a host gets.

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

/// What a rank knows about the processors of its host.
#[derive(Clone, Copy)]
struct Cores {
    physical: usize,
    /// The hardware threads that the job could use here if no rank were bound.
    unbound: usize,
    /// The hardware threads that this rank is bound to.
    bound: usize,
    /// The ranks on the host, and those of them with this rank's binding.
    local_ranks: usize,
    sharing_ranks: usize,
}

impl Cores {
    fn threads(self) -> usize {
        let even_share = self.physical.min(self.unbound) / self.local_ranks;
        even_share.min(self.bound / self.sharing_ranks).max(1)
    }

    /// Whether the binding leaves this rank at most half of what it would otherwise get.
    fn is_confined(self) -> bool {
        2 * self.bound.div_ceil(self.sharing_ranks) <= self.unbound / self.local_ranks
    }
}

/// Divides a host's cores among its ranks. It only ever lowers the limit on threads.
pub fn divide(host: &SimpleCommunicator, may_warn: bool) {
    let (own, mut firsts) = (affinity::first_cpu(), vec![0; host.size() as usize]);
    host.all_gather_into(&own, &mut firsts[..]);
    let cores = Cores {
        physical: num_cpus::get_physical(),
        unbound: affinity::unbound(hardware_threads),
        bound: hardware_threads(),
        local_ranks: firsts.len(),
        sharing_ranks: firsts.iter().filter(|&&first| first == own).count(),
    };
    let limit = faltung::num_threads();
    let is_chosen = std::env::var_os("FALTUNG_THREADS").is_some_and(|value| !value.is_empty());
    if !is_chosen {
        faltung::internal::set_default_threads(cores.threads().min(limit));
    }
    if may_warn && cores.is_confined() && !(is_chosen && limit <= cores.bound) {
        faltung::internal::warn(format!(
            "the first rank is bound to {} of its host's {} hardware threads, which leaves cores \
             idle; to use them all, start mpirun with `--bind-to none`",
            cores.bound, cores.unbound
        ));
    }
}

/// The hardware threads within the calling thread's affinity mask and the cgroup's quota.
fn hardware_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[cfg(target_os = "linux")]
mod affinity {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    /// The lowest CPU in this thread's mask. Ranks with one binding have the same.
    pub fn first_cpu() -> usize {
        let first = |mask: CpuSet| (0..CpuSet::MAX_CPU).find(|&cpu| mask.is_set(cpu));
        sched_getaffinity(None).ok().and_then(first).unwrap_or(0)
    }

    /// Calls `count` on a new thread that has the widest mask that the cgroup allows.
    pub fn unbound(count: fn() -> usize) -> usize {
        let thread = std::thread::spawn(move || {
            let mut all = CpuSet::new();
            (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
            _ = sched_setaffinity(None, &all);
            count()
        });
        thread.join().expect("counting does not panic")
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    pub fn first_cpu() -> usize {
        0
    }

    pub fn unbound(count: fn() -> usize) -> usize {
        count()
    }
}

#[test]
fn ranks_divide_the_physical_cores() {
    // Two sockets, each of eight cores with two hardware threads.
    let on_host = |unbound, bound, local_ranks, sharing_ranks| {
        let cores = Cores { physical: 16, unbound, bound, local_ranks, sharing_ranks };
        (cores.threads(), cores.is_confined())
    };
    assert_eq!(on_host(32, 32, 1, 1), (16, false), "alone");
    assert_eq!(on_host(32, 32, 2, 2), (8, false), "not bound");
    assert_eq!(on_host(32, 32, 64, 64), (1, false), "oversubscribed");
    assert_eq!(on_host(32, 16, 2, 1), (8, false), "a socket each");
    assert_eq!(on_host(32, 16, 4, 2), (4, false), "two on each socket");
    assert_eq!(on_host(4, 4, 2, 1), (2, false), "a socket each, under a quota");
    assert_eq!(on_host(32, 2, 16, 1), (1, false), "a rank on every core");
    assert_eq!(on_host(32, 1, 2, 1), (1, true), "a hardware thread each");
    assert!(on_host(32, 2, 2, 1).1, "a core each");
}
