//! How many threads each rank on a host gets.

use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

/// Divides the cores among the ranks that may use the same ones.
pub fn share_out(all: &SimpleCommunicator) {
    let (host, own) = (all.split_shared(0), first_core());
    let mut firsts = vec![0; host.size() as usize];
    host.all_gather_into(&own, &mut firsts[..]);
    let sharers = firsts.iter().filter(|&&first| first == own).count();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if std::env::var_os("FALTUNG_THREADS").is_none() {
        faltung::internal::set_default_threads(cores / sharers);
    }
}

/// By default Open MPI 4 binds each of two ranks to a single core, and leaves the others idle. This
/// undoes such a binding, but not one that was asked for.
#[cfg(target_os = "linux")]
fn first_core() -> u64 {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    let is_set = |name: &&str| std::env::var_os(format!("OMPI_MCA_{name}")).is_some();
    let wishes = [
        "hwloc_base_binding_policy",
        "hwloc_base_cpu_set",
        "rmaps_base_mapping_policy",
        "orte_rankfile",
    ];
    if is_set(&"orte_bound_at_launch")
        && !wishes.iter().any(is_set)
        && let Ok(launchers) = sched_getaffinity(rustix::process::getppid())
    {
        _ = sched_setaffinity(None, &launchers);
    }
    let first = |cores: CpuSet| (0..CpuSet::MAX_CPU).find(|&core| cores.is_set(core));
    sched_getaffinity(None).ok().and_then(first).unwrap_or(0) as u64
}

#[cfg(not(target_os = "linux"))]
fn first_core() -> u64 {
    0
}
