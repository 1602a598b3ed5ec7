//! The processor, as the value that every kernel is given.

use std::num::NonZero;
use std::sync::OnceLock;

use faltung_core::{DType, Error, ErrorKind, Result, bail};

use super::threads::{MAX_THREADS, ThreadPool};
use super::{fork, topology};
use crate::simd::{Isa, PORTABLE};

const COMMON_CACHE: usize = 512 << 10;

/// This machine's processor, as an instruction set and a limit on threads.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub(crate) isa: Isa,
    pub(crate) threads: usize,
    /// The bytes of one core's L2 cache, which all blocks of work are sized by.
    pub(crate) cache: usize,
    pub(crate) pool: Option<ThreadPool>,
    /// Whether even the smallest work is split over all threads, as tests want.
    pub(crate) is_eager: bool,
}

impl Cpu {
    /// What every machine runs: the portable kernels, on one thread.
    pub const PORTABLE: Cpu = Cpu {
        isa: Isa::Portable(PORTABLE),
        threads: 1,
        cache: COMMON_CACHE,
        pool: None,
        is_eager: false,
    };

    /// The widest instruction set and the physical cores that the process may use, unless the
    /// variables `FALTUNG_ISA`, and `FALTUNG_THREADS` or else `OMP_NUM_THREADS`, say otherwise.
    /// They are read once.
    #[inline]
    pub fn detect() -> Result<Cpu> {
        static DETECTED: OnceLock<Result<Cpu>> = OnceLock::new();
        fork::once(&DETECTED, || Cpu::from_environment(variable)).clone()
    }

    fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Result<Cpu> {
        let mut cpu = Cpu::each_isa().next().expect("every machine runs the portable kernels");
        if let Some(name) = variable("FALTUNG_ISA") {
            cpu = Cpu::each_isa().find(|cpu| cpu.isa() == name).ok_or_else(|| {
                let known = Cpu::each_isa().map(Cpu::isa).collect::<Vec<_>>().join(", ");
                let message = format!("FALTUNG_ISA is {name:?}, but this CPU runs {known}");
                Error::new(ErrorKind::Argument, message)
            })?;
        }
        if let Some(text) = variable("FALTUNG_THREADS") {
            let Ok(threads) = text.parse::<NonZero<usize>>() else {
                bail!(Argument, "FALTUNG_THREADS must be a positive number, but it is {text:?}");
            };
            cpu = cpu.with_threads(threads.get());
        } else if let Some(threads) = variable("OMP_NUM_THREADS").and_then(outermost_level) {
            cpu = cpu.with_threads(threads.get());
        }
        Ok(cpu)
    }

    /// This processor with each instruction set that it runs, the widest first.
    pub fn each_isa() -> impl Iterator<Item = Cpu> {
        let threads = topology::cores().min(MAX_THREADS);
        let cache = topology::l2_cache().unwrap_or(COMMON_CACHE).clamp(128 << 10, 2 << 20);
        Isa::available().map(move |isa| Cpu { isa, threads, cache, ..Cpu::PORTABLE })
    }

    /// The same processor with another limit on threads, the caller's included. The limit is at
    /// least 1 and at most 1,024.
    #[inline]
    pub fn with_threads(self, threads: usize) -> Cpu {
        Cpu { threads: threads.clamp(1, MAX_THREADS), ..self }
    }

    /// The same processor on another library's threads. Two pools whose idle workers spin would
    /// take the cores from each other.
    pub fn with_pool(self, pool: ThreadPool) -> Cpu {
        Cpu { pool: Some(pool), ..self }
    }

    /// For tests: splits even small work over `threads`, and blocks it for `cache`.
    #[doc(hidden)]
    pub fn imitating(self, threads: usize, cache: usize) -> Cpu {
        Cpu { cache, is_eager: true, ..self.with_threads(threads) }
    }

    /// The limit on threads.
    pub fn threads(self) -> usize {
        self.threads
    }

    /// The name of the instruction set, as `FALTUNG_ISA` takes it.
    pub fn isa(self) -> &'static str {
        self.isa.name()
    }

    /// The distance to keep between rows of `len` elements: an odd number of cache lines, so that a
    /// column does not crowd into a few of the cache's sets.
    #[inline]
    pub(crate) fn pitch(self, dtype: DType, len: usize) -> usize {
        let line = 64 / dtype.size();
        if len < line {
            len.next_multiple_of(self.isa.lanes(dtype))
        } else {
            (len.div_ceil(line) | 1) * line
        }
    }
}

/// OpenMP takes a list with a number for each level of nesting. The variable is not faltung's own,
/// so any other text is ignored.
fn outermost_level(list: String) -> Option<NonZero<usize>> {
    list.split(',').next()?.trim().parse().ok()
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_lowercase();
    (!value.is_empty()).then_some(value)
}

#[test]
fn the_thread_limit_obeys_openmp_unless_faltung_has_its_own() {
    let threads = |variables: &[(&str, &str)]| {
        let find = |name: &str| variables.iter().find(|own| own.0 == name).map(|own| own.1.into());
        Cpu::from_environment(find).unwrap().threads
    };
    assert_eq!(threads(&[("OMP_NUM_THREADS", "1")]), 1);
    assert_eq!(threads(&[("OMP_NUM_THREADS", "300,2")]), 300);
    assert_eq!(threads(&[("OMP_NUM_THREADS", "1"), ("FALTUNG_THREADS", "5")]), 5);
    assert_eq!(threads(&[("OMP_NUM_THREADS", "0")]), topology::cores());
}
