//! `faltung bench`, run as a user runs it. No time is judged here.

use assert_cmd::cargo::cargo_bin_cmd;

fn bench(flags: &str) -> assert_cmd::assert::Assert {
    cargo_bin_cmd!("faltung").arg("bench").args(flags.split(' ')).assert()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

#[test]
fn each_pass_of_a_layer_is_shown_with_its_algorithm() {
    for (flag, algorithm) in [("--threads=1", " winograd F("), ("--direct", " direct ")] {
        let output = text(
            &bench(&format!("--input 2x64x28x28 --out-channels 64 --padding 1 {flag}"))
                .success()
                .get_output()
                .stdout,
        );
        assert!(output.contains("measured peak"), "{output}");
        assert_eq!(
            output
                .lines()
                .filter(|line| line.starts_with("your layer") && line.contains(algorithm))
                .count(),
            3,
            "{output}"
        );
    }
}

#[test]
fn a_bad_layer_is_refused_with_its_cause() {
    let cases = [
        ("--input 8x8 --out-channels 4", "one to three sizes"),
        ("--input 1x3x8 --out-channels 4 --groups 2", "--groups 2 must divide"),
        ("--input 1x3x8 --out-channels 4 --stride 0", "stride must be positive"),
        ("--input 1x3x8 --out-channels 4 --kernel 9", "a kernel of 9"),
        ("--kernel 5", "--input"),
    ];
    for (flags, cause) in cases {
        let message = text(&bench(flags).failure().get_output().stderr);
        assert!(message.contains(cause), "{message}");
    }
}
