//! Ranks whose binding or environment a launcher has set.

use std::env;
use std::process::Command;

/// Runs `test` again after the words of `prefix`, and returns whether it passed and what it
/// printed. In that process it starts a job, prints what the rank got, and exits.
fn start(test: &str, prefix: &str) -> (bool, String) {
    if env::var_os("TEST_IS_RANK").is_some() {
        let before = faltung::num_threads();
        faltung_mpi::run(|world| {
            let threads = faltung::num_threads();
            assert!(threads <= before, "the limit rose from {before} to {threads}");
            println!("local rank {}, threads: {threads};", world.local_rank());
            Ok::<(), faltung::Error>(())
        })
        .unwrap();
        std::process::exit(0);
    }
    let output = Command::new("env")
        .args(prefix.split(' '))
        .arg(env::current_exe().unwrap())
        .args(["--exact", &format!("launchers::{test}"), "--nocapture"])
        .env("TEST_IS_RANK", "1")
        .env_remove("FALTUNG_THREADS")
        .env_remove("OMP_NUM_THREADS")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    (output.status.success(), text)
}

const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --timeout 300";

#[test]
#[cfg(target_os = "linux")]
fn a_binding_that_leaves_cores_idle_gives_a_warning() {
    let run = |options: &str| {
        let test = "a_binding_that_leaves_cores_idle_gives_a_warning";
        let (passed, text) = start(test, &format!("{MPIRUN} -n 1 {options}"));
        assert!(passed, "{text}");
        (text.matches("`--bind-to none`").count(), text.contains("threads: 1;"))
    };
    let hardware_threads = std::thread::available_parallelism().unwrap().get();
    let cores = num_cpus::get_physical().min(hardware_threads);
    assert_eq!(run("--map-by node --bind-to none"), (0, cores == 1));
    assert_eq!(run("--bind-to hwthread"), ((hardware_threads > 1).into(), true));
    assert_eq!(run("--bind-to hwthread -x FALTUNG_THREADS=1"), (0, true));
}

#[test]
fn ranks_divide_the_cores_within_the_users_limit() {
    let run = |options: &str| {
        let test = "ranks_divide_the_cores_within_the_users_limit";
        let (passed, text) = start(test, &format!("{MPIRUN} --bind-to none {options}"));
        assert!(passed, "{text}");
        text
    };
    let cores = num_cpus::get_physical().min(std::thread::available_parallelism().unwrap().get());
    for (options, threads) in [("-n 2", (cores / 2).max(1)), ("-n 2 -x FALTUNG_THREADS=5", 5)] {
        let text = run(options);
        for rank in 0..2 {
            assert!(text.contains(&format!("local rank {rank}, threads: {threads};")), "{text}");
        }
    }
    // The rank itself checks that its limit did not rise.
    run("-n 1 -x OMP_NUM_THREADS=1");
}

#[test]
fn the_launcher_of_another_mpi_is_refused() {
    let run = |prefix: &str| start("the_launcher_of_another_mpi_is_refused", prefix);
    // This is what MPICH's `mpiexec -n 2` sets.
    for rank in 0..2 {
        let (passed, text) = run(&format!("PMI_RANK={rank} PMI_SIZE=2"));
        assert!(!passed && text.contains("set PMI_SIZE to 2, but MPI makes this"), "{text}");
        assert!(!text.contains("threads:"), "{text}");
    }
    for prefix in ["PMI_RANK=0 PMI_SIZE=1", &format!("PMI_RANK=3 PMI_SIZE=4 {MPIRUN} -n 2")] {
        let (passed, text) = run(prefix);
        assert!(passed && text.contains("threads:"), "{text}");
    }
}
