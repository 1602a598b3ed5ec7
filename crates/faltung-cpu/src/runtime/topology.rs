//! What the hardware says about its cores and caches.

use std::sync::OnceLock;

use super::fork;

/// The physical cores, but no more than the affinity mask and the cgroup's quota allow. A second
/// hardware thread on a core would share its multiply-add units and its L2 cache.
pub(crate) fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *fork::once(&CORES, || {
        let physical = allowed_cores().unwrap_or_else(num_cpus::get_physical);
        std::thread::available_parallelism().map_or(1, |most| physical.min(most.get()))
    })
}

/// The physical cores that have a hardware thread in the affinity mask, if the system tells.
fn allowed_cores() -> Option<usize> {
    cfg_select! {
        target_os = "linux" => {
            // SAFETY: zeros are an empty set, the call writes at most its size, and each index fits it.
            unsafe {
                let mut mask: libc::cpu_set_t = std::mem::zeroed();
                libc::sched_getaffinity(0, size_of_val(&mask), &mut mask);
                let cpus = (0..8 * size_of_val(&mask)).filter(|&cpu| libc::CPU_ISSET(cpu, &mask));
                distinct_cores("/sys/devices/system/cpu".as_ref(), cpus)
            }
        }
        _ => { None }
    }
}

/// Counts the cores of some hardware threads by Linux's lists of siblings.
#[cfg(any(test, target_os = "linux"))]
fn distinct_cores(folder: &std::path::Path, cpus: impl Iterator<Item = usize>) -> Option<usize> {
    let file = |cpu| folder.join(format!("cpu{cpu}/topology/thread_siblings_list"));
    let siblings = cpus.map(|cpu| std::fs::read(file(cpu)).ok()).collect::<Option<Vec<_>>>()?;
    let is_first = |&index: &usize| !siblings[..index].contains(&siblings[index]);
    Some((0..siblings.len()).filter(is_first).count()).filter(|&count| count > 0)
}

/// The bytes of L2 cache for each core, if the system tells.
pub(crate) fn l2_cache() -> Option<usize> {
    cfg_select! {
        target_arch = "x86_64" => { from_cpuid(&raw_cpuid::CpuId::new()) }
        target_vendor = "apple" => {
            sysctl(c"hw.perflevel0.l2cachesize")?.checked_div(sysctl(c"hw.perflevel0.cpusperl2")?)
        }
        _ => { from_sysfs("/sys/devices/system/cpu/cpu0/cache".as_ref()) }
    }
}

/// The processor's own name for itself, or else that of its architecture.
pub(crate) fn model() -> String {
    #[cfg(target_arch = "x86_64")]
    if let Some(brand) = raw_cpuid::CpuId::new().get_processor_brand_string() {
        return brand.as_str().into();
    }
    std::env::consts::ARCH.into()
}

/// Reads leaf 4 on Intel, and leaf `0x8000001D` on AMD. The older leaf `0x80000006` is wrong on
/// some Intel processors.
#[cfg(target_arch = "x86_64")]
fn from_cpuid(cpuid: &raw_cpuid::CpuId<impl raw_cpuid::CpuIdReader>) -> Option<usize> {
    let l2 = cpuid.get_cache_parameters()?.find(|cache| cache.level() == 2)?;
    Some(l2.associativity() * l2.physical_line_partitions() * l2.coherency_line_size() * l2.sets())
}

/// Reads Linux's description of one core's caches, in which several cores may share the L2.
#[cfg(any(test, not(any(target_arch = "x86_64", target_vendor = "apple"))))]
fn from_sysfs(folder: &std::path::Path) -> Option<usize> {
    folder.read_dir().ok()?.flatten().find_map(|cache| {
        let read = |name| std::fs::read_to_string(cache.path().join(name)).ok();
        read("level").filter(|level| level.trim() == "2")?;
        let kibibytes: usize = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
        let mask = read("shared_cpu_map")?;
        let sharers = mask.chars().filter_map(|digit| digit.to_digit(16)).map(u32::count_ones);
        (kibibytes << 10).checked_div(sharers.sum::<u32>() as usize)
    })
}

/// An integer of 32 or 64 bits, on a little-endian processor.
#[cfg(all(target_vendor = "apple", not(target_arch = "x86_64")))]
fn sysctl(name: &std::ffi::CStr) -> Option<usize> {
    let (mut value, mut size) = (0usize, size_of::<usize>());
    let (to, no_new_value) = ((&raw mut value).cast(), std::ptr::null_mut());
    // SAFETY: the name ends in a zero, and the call writes at most `size` bytes to `value`.
    let status = unsafe { libc::sysctlbyname(name.as_ptr(), to, &mut size, no_new_value, 0) };
    (status == 0).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Skylake-X has 16 ways of 1,024 lines, but gives 256 KiB in leaf `0x80000006`.
    #[cfg(target_arch = "x86_64")]
    #[test]
    fn skylake_x_has_a_mebibyte() {
        let cpuid = raw_cpuid::CpuId::with_cpuid_fn(|leaf, index| {
            let [eax, ebx, ecx, edx] = match (leaf, index) {
                (0, _) => [0x16, 0x756e_6547, 0x6c65_746e, 0x4965_6e69],
                (4, 0) => [1 << 5 | 1, 7 << 22 | 63, 63, 0],
                (4, 1) => [1 << 5 | 2, 7 << 22 | 63, 63, 0],
                (4, 2) => [2 << 5 | 3, 15 << 22 | 63, 1023, 0],
                (0x8000_0000, _) => [0x8000_0008, 0, 0, 0],
                (0x8000_0006, _) => [0, 0, 256 << 16 | 0x6040, 0],
                _ => [0; 4],
            };
            raw_cpuid::CpuIdResult { eax, ebx, ecx, edx }
        });
        assert_eq!(from_cpuid(&cpuid), Some(1 << 20));
    }

    #[test]
    fn siblings_in_the_mask_count_as_one_core() {
        let folder = tempfile::tempdir().unwrap();
        for (cpu, siblings) in ["0,2", "1,3", "0,2", "1,3"].iter().enumerate() {
            let topology = folder.path().join(format!("cpu{cpu}/topology"));
            std::fs::create_dir_all(&topology).unwrap();
            std::fs::write(topology.join("thread_siblings_list"), siblings).unwrap();
        }
        let cores = |cpus: [usize; 2]| distinct_cores(folder.path(), cpus.into_iter());
        assert_eq!([[0, 2], [0, 1], [0, 4]].map(cores), [Some(1), Some(2), None]);
    }

    #[test]
    fn cores_divide_a_cache_that_they_share() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(from_sysfs(folder.path()), None);
        for (name, files) in [("index0", ["1", "64K", "01"]), ("index2", ["2", "1024K", "00,0f"])] {
            let cache = folder.path().join(name);
            std::fs::create_dir(&cache).unwrap();
            for (file, text) in ["level", "size", "shared_cpu_map"].into_iter().zip(files) {
                std::fs::write(cache.join(file), format!("{text}\n")).unwrap();
            }
        }
        assert_eq!(from_sysfs(folder.path()), Some(256 << 10));
    }
}
