//! Each test starts itself again under `mpirun`.

mod collectives;
mod failures;
mod launchers;
mod training;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use faltung::{Result, Tensor};
use faltung_mpi::World;

/// What the ranks printed, or `Err` of that if the job failed. In a rank it runs the job, and
/// exits. The job gets a folder that lasts as long as the test.
fn launch(
    test: &str,
    sizes: &[usize],
    job: impl FnOnce(World, &Path) -> Result<()>,
) -> Vec<Result<String, String>> {
    if let Some(folder) = env::var_os("TEST_FOLDER").map(PathBuf::from) {
        faltung::manual_seed(0);
        faltung_mpi::run(|world| job(world, &folder)).unwrap();
        std::process::exit(0);
    }
    let folder = tempfile::tempdir().unwrap();
    let run = |size: &usize| {
        let output = Command::new("mpirun")
            .args([
                "--allow-run-as-root",
                "--oversubscribe",
                "--timeout",
                "300",
                "-x",
                "TEST_FOLDER",
            ])
            .args(["-n", &size.to_string()])
            .arg(env::current_exe().unwrap())
            .args(["--exact", test, "--nocapture", "--include-ignored"])
            .env("TEST_FOLDER", folder.path())
            .output()
            .expect("mpirun is installed");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(text.contains("running 1 test") && !text.contains("time limit"), "{text}");
        if output.status.success() { Ok(text) } else { Err(text) }
    };
    sizes.iter().map(run).collect()
}

#[track_caller]
fn passes(test: &str, sizes: &[usize], job: impl FnOnce(World, &Path) -> Result<()>) {
    for outcome in launch(test, sizes, job) {
        outcome.unwrap_or_else(|text| panic!("{text}"));
    }
}

#[track_caller]
fn assert_close(name: &str, got: &Tensor, want: &Tensor) {
    assert_eq!(got.shape(), want.shape(), "{name}");
    for (got, want) in got.to_vec::<f64>().unwrap().into_iter().zip(want.to_vec::<f64>().unwrap()) {
        assert!((got - want).abs() <= 1e-9, "{name}: {got} is not {want}");
    }
}
