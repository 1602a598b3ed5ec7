//! `faltung train` on a folder of pictures, and `faltung classify`, run as a user runs them.

mod photos;

use std::fs;
use std::process::Command;

use faltung::Tensor;
use faltung::io::Checkpoint;
use photos::{CLASSES, TRAIN, faltung, photos, printed};

#[test]
fn a_messy_folder_gives_a_model_that_classifies() {
    let home = photos(&[""]);
    let (home, class) = (home.path(), home.path().join("photos").join(CLASSES[2]));
    for litter in [".DS_Store", "Thumbs.db", "._été 0.png", "notes.txt", "broken.jpg", "../README"]
    {
        fs::write(class.join(litter), "no picture").unwrap();
    }
    let whole = fs::read(class.join("été 1.JPG")).unwrap();
    fs::write(class.join("cut.jpg"), &whole[..whole.len() - 40]).unwrap();
    let text = printed(&mut faltung(home, &format!("{TRAIN} --epochs 5")), 0);
    assert!(text.contains("24 training and 6 validation pictures of 16x16 in 3 classes"), "{text}");
    assert!(text.contains("2/2  grün") && text.contains("validation accuracy 100.0%"), "{text}");
    assert!(
        text.matches("warning").count() == 2
            && text.contains("broken.jpg")
            && text.contains("cut.jpg"),
        "{text}"
    );

    let mut classify = faltung(home, "classify --model photos-model --json --top 2");
    let text = printed(classify.args([class.join("broken.jpg"), class.join("été 1.JPG")]), 1);
    let line: serde_json::Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
    let [best, _] = &line["predictions"].as_array().unwrap()[..] else { panic!("{line}") };
    assert!(
        best["label"] == "red wine"
            && best["index"] == 2
            && best["probability"].as_f64() > Some(0.5)
    );
    assert!(
        line["path"] == class.join("été 1.JPG").to_str().unwrap() && text.contains("broken.jpg")
    );

    assert!(printed(&mut faltung(home, TRAIN), 1).contains("--resume, --overwrite"));
    assert!(
        printed(&mut faltung(home, "train photos --resume --batch 5"), 1).contains("--batch 4")
    );
    fs::remove_file(home.join("photos-model/config.json")).unwrap();
    assert!(printed(&mut faltung(home, "train photos --resume"), 0).contains("already done"));
    printed(faltung(home, "classify --model photos-model").arg(class.join("été 1.JPG")), 0);
    let text = printed(&mut faltung(home, "train photos --resume --epochs 6 --profile=trace"), 0);
    assert!(text.contains("epoch 6/6") && text.contains("conv backward: of the weight"), "{text}");
    let trace: serde_json::Value =
        serde_json::from_slice(&fs::read(home.join("trace")).unwrap()).unwrap();
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|event| event["name"] == "AdamW"));
    printed(&mut faltung(home, "train photos --model photos-model --out again --epochs 1"), 0);
    fs::remove_file(class.join("été 0.png")).unwrap();
    assert!(
        printed(&mut faltung(home, "train photos --resume"), 1).contains("pictures are not those")
    );
}

#[test]
#[cfg(unix)]
fn names_stay_text() {
    const NAME: &str = "<a>\"\u{1b}[2J\n\u{9b}\u{202e}";
    let home = photos(&[""]);
    let (home, class) = (home.path(), home.path().join("photos").join(NAME));
    fs::rename(home.join("photos").join(CLASSES[0]), &class).unwrap();
    fs::write(class.join("broken.png"), "").unwrap();
    let pictures = [class.join("été 0.png"), class.join("broken.png")];
    let run = |arguments: &str| printed(faltung(home, arguments).args(&pictures), 1);

    let training = printed(faltung(home, &format!("{TRAIN} --epochs 1 --out")).arg(NAME), 0);
    fs::rename(home.join(NAME), home.join("model")).unwrap();
    let report = fs::read_to_string(home.join("model/report.svg")).unwrap();
    let json = run("classify --model model --json");
    for text in [&training, &report, &json, &run("classify --model model")] {
        assert!(
            text.contains("[2J\\n") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{text}"
        );
    }
    assert!(report.contains("&lt;a&gt;&quot;") && !report.contains("<a>"));
    let line: serde_json::Value = serde_json::from_str(json.lines().next().unwrap()).unwrap();
    assert_eq!(line["path"], pictures[0].to_str().unwrap());
    assert!(line["predictions"].as_array().unwrap().iter().any(|own| own["label"] == NAME));
}

#[test]
#[cfg(target_os = "linux")]
fn names_that_are_not_utf8_stay_apart() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    // γάτα, ψάρι and σκύλος in Windows-1253
    let names = [&b"\xe3\xdc\xf4\xe1"[..], b"\xf8\xdc\xf1\xe9", b"\xf3\xea\xfd\xeb\xef\xf2"];
    let home = photos(&["train", "val"]);
    let (home, data) = (home.path(), home.path().join(OsStr::from_bytes(b"caf\xe9")));
    fs::rename(home.join("photos"), &data).unwrap();
    for (old, new) in [("train", &b"train \xe9"[..]), ("val", b"val \xe9")] {
        let part = data.join(OsStr::from_bytes(new));
        fs::rename(data.join(old), &part).unwrap();
        for (old, new) in CLASSES.into_iter().zip(names.map(OsStr::from_bytes)) {
            fs::write(part.join(old).join("broken.png"), "").unwrap();
            fs::rename(part.join(old), part.join(new)).unwrap();
        }
    }
    let text = printed(faltung(home, "train --model small --size 16 --epochs 1").arg(&data), 0);
    assert!(
        text.contains("30 training and 30 validation pictures of 16x16 in 3 classes"),
        "{text}"
    );
    assert!(text.contains(r"classes: \xe3\xdc\xf4\xe1, \xf3\xea\xfd\xeb\xef\xf2, \xf8"), "{text}");
    assert_eq!(text.matches("skipped a picture").count(), 6, "{text}");

    let model = OsStr::from_bytes(b"caf\xe9-model");
    for options in ["--epochs 1", "--epochs 2 --resume"] {
        let mut command = faltung(home, &format!("train {options} --out again --model"));
        let text = printed(command.arg(model).arg(&data), 0);
        assert!(text.contains(r"model: caf\xe9-model") && text.contains("epoch "), "{text}");
    }
    let picture = OsStr::from_bytes(b"\xe9t\xe9.ppm");
    fs::write(home.join(picture), b"P6 1 1 255\n\0\0\xff").unwrap();
    let text = printed(faltung(home, "classify --json --model").args([model, picture]), 0);
    assert!(text.starts_with(r#"{"path":"\\xe9t\\xe9.ppm""#), "{text}");
}

#[test]
fn a_refused_resume_keeps_the_model_and_does_not_advise_to_replace_it() {
    let home = photos(&["", "../others"]);
    let (home, weights) = (home.path(), home.path().join("photos-model/model.safetensors"));
    printed(&mut faltung(home, &format!("{TRAIN} --epochs 1")), 0);
    let before = fs::read(&weights).unwrap();
    fs::remove_file(home.join("others/grün/été 0.png")).unwrap();
    for (arguments, advice) in [
        ("train", "give its folder again"),
        ("train others", "give the folder that it had"),
        ("train photos --seed 1", "leave the option out"),
    ] {
        let text = printed(faltung(home, arguments).args(["--resume", "--out=photos-model"]), 1);
        assert!(text.contains(advice) && !text.contains("--overwrite"), "{text}");
    }
    assert!(fs::read(weights).unwrap() == before);
}

#[test]
fn an_epoch_that_is_resumed_at_its_validation_has_no_rate() {
    let home = photos(&[""]);
    let (home, path) = (home.path(), home.path().join("photos-model/checkpoint.safetensors"));
    printed(&mut faltung(home, &format!("{TRAIN} --epochs 1")), 0);
    let position = r#"{"history":[],"batches":6,"pictures":24,"loss_sum":12.0}"#;
    Checkpoint::load(&path).unwrap().value("position", position).save(&path).unwrap();
    let text = printed(&mut faltung(home, "train photos --resume"), 0);
    assert!(text.contains("epoch 1/1  loss 0.5000  validation"), "{text}");
}

#[test]
fn a_warning_of_the_library_comes_once_and_from_the_first_rank() {
    let home = photos(&[""]);
    let (home, scan) = (home.path(), "photos/grün/scan.pgm");
    fs::write(home.join(scan), b"P5 1 1 65535\n\x0f\xff").unwrap();
    let warnings = |command: &mut Command| {
        let text = printed(command, 0);
        text.lines()
            .filter(|line| line.starts_with("warning") && line.contains("scan.pgm has 16-bit"))
            .count()
    };
    assert_eq!(warnings(&mut faltung(home, &format!("{TRAIN} --epochs 2"))), 1);
    let mut classify = faltung(home, &format!("classify --model photos-model {scan} {scan}"));
    assert_eq!(warnings(&mut classify), 1);
    assert_eq!(warnings(classify.env("OMPI_COMM_WORLD_RANK", "1")), 0);
}

#[test]
fn an_error_names_only_the_first_of_many_classes() {
    let home = photos(&["train", "val"]);
    let home = home.path();
    for class in (0..50).map(|class| format!("train/{class:02}")).chain(["val/new".into()]) {
        fs::create_dir(home.join("photos").join(&class)).unwrap();
        fs::write(home.join("photos").join(class).join("0.pgm"), b"P5 1 1 255\n\0").unwrap();
    }
    let text = printed(&mut faltung(home, TRAIN), 1);
    assert!(text.contains("class \"new\"") && text.contains("08, 09 and 43 more"), "{text}");
}

#[test]
fn a_ready_made_split_is_used() {
    let home = photos(&["seg_Train", "val", "test"]);
    let text = printed(&mut faltung(home.path(), &format!("{TRAIN} --epochs 1")), 0);
    assert!(
        text.contains("30 training and 30 validation pictures of 16x16 in 3 classes"),
        "{text}"
    );
    assert!(text.contains("test is not used"), "{text}");
    let text = printed(&mut faltung(home.path(), "train photos/val/grün"), 1);
    assert!(text.contains("at least two subfolders"), "{text}");
}

#[cfg(unix)]
mod interruptions {
    use std::io::{BufRead, BufReader};
    use std::process::{Child, Stdio};
    use std::time::Duration;

    use super::*;

    const LONG: &str = "train photos --model small --size 16 --batch 4 --epochs 60";

    fn kill(signal: &str, child: &Child) {
        Command::new("sh").args(["-c", &format!("kill {signal} {}", child.id())]).status().unwrap();
    }

    #[test]
    fn under_nohup_a_run_outlives_a_hang_up_and_saves_when_it_is_terminated() {
        let home = photos(&[""]);
        let mut command = Command::new("nohup");
        command.current_dir(&home).arg(env!("CARGO_BIN_EXE_faltung")).args(TRAIN.split(' '));
        command.arg("--epochs=100000").stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut epochs = lines.filter(|line| line.starts_with("epoch")).step_by(20);
        epochs.next().unwrap();
        kill("-HUP", &child);
        assert!(epochs.next().is_some(), "the hang-up has ended the run");
        kill("-TERM", &child);
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(130));
        assert!(String::from_utf8_lossy(&output.stderr).contains("stopped and saved"));
    }

    #[test]
    fn a_run_that_is_stopped_and_killed_at_random_ends_as_an_unbroken_one() {
        let home = photos(&[""]);
        let (home, checkpoint) =
            (home.path(), home.path().join("photos-model/checkpoint.safetensors"));
        printed(&mut faltung(home, &format!("{LONG} --out unbroken")), 0);
        faltung::manual_seed(std::process::id().into());
        for round in 0..12 {
            let mut command =
                faltung(home, if round == 0 { LONG } else { "train photos --resume" });
            let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            let mut lines =
                BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
            // The first line of an epoch comes after its checkpoint.
            lines.find(|line| line.starts_with("epoch"));
            std::thread::sleep(Duration::from_micros(
                Tensor::randint(0, 30_000, []).unwrap().item::<i64>().unwrap() as u64,
            ));
            let signal = if round % 3 == 0 { "-INT" } else { "-KILL" };
            kill(signal, &child);
            let status = child.wait().unwrap();
            assert!(round > 0 || status.code() == Some(130), "{status}");
            Checkpoint::load(&checkpoint).map(drop).unwrap();
        }
        printed(&mut faltung(home, "train photos --resume"), 0);
        assert!(
            fs::read(checkpoint).unwrap()
                == fs::read(home.join("unbroken/checkpoint.safetensors")).unwrap()
        );
    }

    #[test]
    fn a_write_that_finds_no_room_keeps_the_checkpoint() {
        let home = photos(&[""]);
        let (home, checkpoint) =
            (home.path(), home.path().join("photos-model/checkpoint.safetensors"));
        printed(&mut faltung(home, &format!("{TRAIN} --epochs 1")), 0);
        let before = fs::read(&checkpoint).unwrap();
        let limited = format!(
            "trap '' XFSZ; ulimit -f {}; exec \"$0\" train photos --resume --epochs 2",
            before.len() / 1200
        );
        let mut command = Command::new("sh");
        let text = printed(
            command.current_dir(home).args(["-c", &limited, env!("CARGO_BIN_EXE_faltung")]),
            1,
        );
        assert!(text.contains("checkpoint.safetensors: File too large"), "{text}");
        assert!(fs::read(checkpoint).unwrap() == before);
        assert_eq!(fs::read_dir(home.join("photos-model")).unwrap().count(), 5);
    }
}
