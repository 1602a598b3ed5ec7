//! `faltung train`, run as a user runs it.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use assert_cmd::cargo::cargo_bin_cmd;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use tempfile::TempDir;

const FILES: [&str; 4] = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
];

/// The first `count` items of a built-in file, unpacked.
fn cut(name: &str, count: u32) -> Vec<u8> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("data/{name}.gz"));
    let mut bytes = Vec::new();
    GzDecoder::new(&fs::read(path).unwrap()[..]).read_to_end(&mut bytes).unwrap();
    bytes[4..8].copy_from_slice(&count.to_be_bytes());
    bytes.truncate(if name.contains("images") { 16 + 784 * count } else { 8 + count } as usize);
    bytes
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn folder(save: impl Fn(&str, Vec<u8>) -> (String, Vec<u8>)) -> TempDir {
    let folder = TempDir::with_prefix("données d'essai ").unwrap();
    for (name, bytes) in FILES.map(|name| save(name, cut(name, 130))) {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    folder
}

fn plain_folder() -> TempDir {
    folder(|name, bytes| (name.into(), bytes))
}

/// The losses and the accuracy that a run prints.
fn figures(folder: &Path, seed: &str) -> Vec<String> {
    let run = cargo_bin_cmd!("faltung")
        .arg("train")
        .arg(folder)
        .args(["--epochs", "2", "--seed", seed])
        .assert();
    let text = String::from_utf8(run.success().get_output().stdout.clone()).unwrap();
    let words: Vec<&str> = text.split_whitespace().collect();
    words
        .windows(2)
        .filter(|pair| ["loss", "accuracy"].contains(&pair[0]))
        .map(|pair| pair[1].into())
        .collect()
}

fn failure(folder: &Path) -> String {
    let run = cargo_bin_cmd!("faltung").arg("train").arg(folder).assert().code(1);
    String::from_utf8(run.get_output().stderr.clone()).unwrap()
}

#[test]
fn the_default_run_learns() {
    let output = cargo_bin_cmd!("faltung").arg("train").unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let accuracy = text.lines().last().unwrap().strip_prefix("test accuracy ").unwrap();
    assert!(accuracy.strip_suffix('%').unwrap().parse::<f64>().unwrap() >= 84.0, "{text}");
    assert!(text.contains("5000 training and 1000 test pictures") && text.contains("images/s"));
}

#[test]
fn the_seed_decides_the_run_and_the_form_of_the_files_does_not() {
    let expected = figures(plain_folder().path(), "1");
    assert_eq!(expected.len(), 3);
    assert_ne!(figures(plain_folder().path(), "2"), expected);
    let forms = [
        folder(|name, bytes| (format!("{name}.gz"), gzip(&bytes))),
        folder(|name, bytes| (format!("{name}.gz"), bytes)),
        folder(|name, bytes| (name.replace("-idx", ".idx").to_uppercase(), bytes)),
        folder(|name, bytes| (format!("kmnist-{}", name.replace("t10k", "test")), gzip(&bytes))),
    ];
    for form in forms {
        fs::write(form.path().join("._train-images-idx3-ubyte"), "left by macOS").unwrap();
        assert_eq!(figures(form.path(), "1"), expected);
    }
}

#[test]
fn emnists_pictures_are_turned_upright() {
    let emnist = folder(|name, mut bytes| {
        if name.contains("images") {
            for picture in bytes[16..].as_chunks_mut::<784>().0 {
                *picture = std::array::from_fn(|at| picture[at % 28 * 28 + at / 28]);
            }
        }
        (format!("emnist-digits-{}", name.replace("t10k", "test")), bytes)
    });
    let plain = plain_folder();
    assert_eq!(figures(emnist.path(), "1"), figures(plain.path(), "1"));

    // The first release read these files as it read all others.
    let warnings = |data: &TempDir, options: &[&str]| {
        let mut command = cargo_bin_cmd!("faltung");
        command.arg("train").arg(data.path()).arg("--out").arg(plain.path().join("model"));
        String::from_utf8(command.args(options).unwrap().stderr).unwrap()
    };
    assert_eq!(warnings(&plain, &["--epochs=1"]), "");
    assert!(warnings(&emnist, &["--epochs=2", "--resume"]).contains("transposed"));
    assert_eq!(warnings(&emnist, &["--epochs=3", "--resume"]), "");
}

#[test]
fn a_bad_file_is_named_with_its_fault() {
    for name in FILES {
        let whole = cut(name, 130);
        let (packed, mut huge) = (gzip(&whole), whole.clone());
        huge[3..12].copy_from_slice(&[2, 255, 255, 255, 255, 255, 255, 255, 255]);
        let faults = [
            (None, "missing"),
            (Some(Vec::new()), "truncated"),
            (Some(whole[..whole.len() - 1].to_vec()), "truncated"),
            (Some(packed[..packed.len() / 2].to_vec()), "truncated"),
            (Some(packed[..packed.len() - 3].to_vec()), "truncated"),
            (Some([&whole[..], b"!"].concat()), "goes on after"),
            (Some(b"<html>Not found</html>".to_vec()), "not an IDX file"),
            (Some(huge), "more than 4 GiB"),
            (Some(cut(name, 129)), "129"),
        ];
        for (contents, fault) in faults {
            let folder = plain_folder();
            let path = folder.path().join(name);
            contents
                .map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes))
                .unwrap();
            let message = failure(folder.path());
            assert!(
                message.contains(path.to_str().unwrap()) && message.contains(fault),
                "{message}"
            );
        }
    }
    let mixed = folder(|name, bytes| (name.replace("train-images", "kmnist-train-images"), bytes));
    assert!(failure(mixed.path()).contains("two data sets"));
    let unseen = folder(|name, bytes| {
        (name.into(), if name == FILES[3] { [&bytes[..8], &[77; 130]].concat() } else { bytes })
    });
    assert!(failure(unseen.path()).contains("t10k-labels-idx1-ubyte has the label 77"));
    assert!(failure(Path::new("no such folder")).contains("no such folder"));
}

#[test]
fn bad_options_are_refused() {
    for option in ["--epochs", "--threads"] {
        let run = cargo_bin_cmd!("faltung").args(["train", option, "0"]).assert().code(2);
        assert!(String::from_utf8_lossy(&run.get_output().stderr).contains(option));
    }
    let run = cargo_bin_cmd!("faltung").arg("train").env("FALTUNG_ISA", "mmx").assert().code(1);
    assert!(String::from_utf8_lossy(&run.get_output().stderr).contains("FALTUNG_ISA"));
}

#[test]
fn a_device_is_used_or_refused_with_advice() {
    let (arguments, data) =
        (["train", "--epochs", "2", "--batch", "13", "--device", "gpu"], plain_folder());
    let output = cargo_bin_cmd!("faltung").args(arguments).arg(data.path()).output().unwrap();
    let [text, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if cfg!(feature = "gpu") {
        assert!(text.contains("device: ") && accuracy(&text) > 50.0, "{text}{errors}");
    } else {
        assert!(!output.status.success() && errors.contains("--features gpu"), "{errors}");
    }
}

#[test]
#[cfg(feature = "mpi")]
fn ranks_train_as_one_and_only_the_first_prints() {
    let folder = TempDir::new().unwrap();
    let train = |ranks: &str, more: &[&str]| {
        let mut command = std::process::Command::new("mpirun");
        command.args(["--allow-run-as-root", "--oversubscribe", "-n", ranks]);
        // The last batch has two pictures, which is less than one for each of three ranks.
        command.args([env!("CARGO_BIN_EXE_faltung"), "train", "--batch", "98", "--out"]);
        let output = command.arg(folder.path()).args(more).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let first = train("3", &["--epochs", "1"]);
    assert!(first.matches("epoch 1/1").count() == 1 && first.contains("ranks: 3"), "{first}");
    let second = train("2", &["--epochs", "2", "--resume"]);
    assert!(!second.contains("epoch 1/") && accuracy(&second) > 75.0, "{second}");
    let own = folder.path().to_str().unwrap();
    let frozen = train("2", &["--epochs", "1", "--freeze", "--model", own, "--overwrite"]);
    assert!(accuracy(&frozen) > 75.0, "{frozen}");

    let rank = ["-n", "1", env!("CARGO_BIN_EXE_faltung"), "train"];
    let mut unlike = assert_cmd::Command::new("mpirun");
    unlike.args(["--allow-run-as-root", "--oversubscribe"]).args(rank).arg(":").args(rank);
    let errors = unlike.arg("--lr=0.1").assert().failure().get_output().stderr.clone();
    assert!(String::from_utf8_lossy(&errors).contains("the ranks have different options"));
}

/// The percentage with which the output of a run ends.
fn accuracy(text: &str) -> f64 {
    text.trim_end().trim_end_matches('%').rsplit(' ').next().unwrap().parse().unwrap()
}
