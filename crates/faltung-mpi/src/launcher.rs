//! What the launcher, such as `mpirun`, says about this process.

use faltung::Result;
use faltung_core::ensure;

/// The variables for the rank and the job's size, of Open MPI, PMIx and PMI (MPICH, Intel MPI).
/// A launcher that runs inside another inherits that one's, so only the first that is set counts.
const VARIABLES: [(&str, Option<&str>); 3] = [
    ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    ("PMIX_RANK", None),
    ("PMI_RANK", Some("PMI_SIZE")),
];

/// A variable's name and value.
type Setting = Option<(&'static str, usize)>;

#[derive(Default)]
pub struct Launcher {
    rank: Setting,
    size: Setting,
}

impl Launcher {
    /// Call this before MPI starts, which may set the same variables.
    pub fn from_environment() -> Launcher {
        let read = |name| Some((name, std::env::var(name).ok()?.parse().ok()?));
        VARIABLES
            .into_iter()
            .map(|(rank, size)| Launcher { rank: read(rank), size: size.and_then(read) })
            .find(|launcher| launcher.rank.is_some())
            .unwrap_or_default()
    }

    /// Checks that MPI gives the same rank and size. Under another MPI's launcher, each process
    /// would silently be a job of its own.
    pub fn check(&self, rank: usize, size: usize) -> Result<()> {
        for (setting, actual) in [(self.size, size), (self.rank, rank)] {
            let Some((name, value)) = setting else { continue };
            ensure!(
                value == actual,
                Task,
                "the launcher set {name} to {value}, but MPI makes this process rank {rank} of \
                 {size}; use the mpirun of the MPI that the program was built with, which is {}",
                library()
            );
        }
        Ok(())
    }
}

/// The name and version of the MPI library.
fn library() -> String {
    let text = mpi::environment::library_version().unwrap_or_default();
    text.split([',', '\n', '\0']).next().unwrap_or_default().replace('\t', " ")
}
