//! The command under a launcher such as `mpirun`.

use assert_cmd::cargo::cargo_bin_cmd;

#[test]
fn no_rank_trains_alone_when_the_ranks_cannot_meet() {
    let advice = if cfg!(feature = "mpi") { "set PMI_SIZE to 2" } else { "--features mpi" };
    for rank in ["0", "1"] {
        // This is what MPICH's `mpiexec -n 2` sets.
        let mut command = cargo_bin_cmd!("faltung");
        command.args(["train", "--epochs", "1"]).envs([("PMI_RANK", rank), ("PMI_SIZE", "2")]);
        let output = command.assert().failure().stdout("").get_output().clone();
        assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{output:?}");
    }
}
