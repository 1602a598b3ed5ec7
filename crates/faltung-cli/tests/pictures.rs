//! `faltung train` on a folder of pictures, and `faltung classify`, run as a user runs them.

use std::fs;
use std::path::Path;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use faltung::{Tensor, image};
use tempfile::TempDir;

const CLASSES: [&str; 3] = ["bleu & ciel", "grün", "red wine"];

/// A working folder whose `photos/PART` has noisy pictures of one colour for each class.
fn photos(parts: &[&str]) -> TempDir {
    let home = TempDir::with_prefix("mes données ").unwrap();
    faltung::manual_seed(0);
    for (part, (class, name)) in
        parts.iter().flat_map(|part| (0..).zip(CLASSES).map(move |class| (part, class)))
    {
        let folder = home.path().join("photos").join(part).join(name);
        fs::create_dir_all(&folder).unwrap();
        let colour =
            Tensor::eye(3).unwrap().select(0, 2 - class).unwrap().reshape([3, 1, 1]).unwrap();
        for (number, extension) in (0..10).zip(["png", "JPG", "webp"].iter().cycle()) {
            let picture = Tensor::rand([3, 20 + number, 30]).unwrap() * 0.5 + &colour * 0.5;
            image::save(&picture, folder.join(format!("été {number}.{extension}"))).unwrap();
        }
    }
    home
}

fn faltung(home: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_faltung"));
    command.current_dir(home).args(arguments.split(' '));
    command
}

/// What a command prints, which must end with this exit code.
#[track_caller]
fn printed(command: &mut Command, code: i32) -> String {
    let output = command.assert().code(code).get_output().clone();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

const TRAIN: &str = "train photos --model small --size 16 --batch 4";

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
#[ignore = "needs the network"]
fn the_manuals_commands_run() {
    let home = photos(&[""]);
    let home = home.path();
    fs::copy(home.join("photos/grün/été 1.JPG"), home.join("new.jpg")).unwrap();
    fs::rename(home.join("photos"), home.join("pets")).unwrap();
    let pages = fs::read_dir("../../docs").unwrap().map(|page| page.unwrap().path());
    let manual = String::from_iter(pages.filter_map(|page| fs::read_to_string(page).ok()));
    let lines = Vec::from_iter(manual.lines().filter_map(|line| line.strip_prefix("faltung ")));
    let commands =
        lines.iter().filter(|line| line.starts_with("train") || line.starts_with("classify"));
    let run = |line: &&str| printed(&mut faltung(home, line.split('#').next().unwrap().trim()), 0);
    assert!(commands.map(run).filter(|text| text.contains('%')).count() >= 4);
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
    use std::process::Stdio;
    use std::time::Duration;

    use faltung::io::Checkpoint;

    use super::*;

    const LONG: &str = "train photos --model small --size 16 --batch 4 --epochs 60";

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
            Command::new("sh")
                .args(["-c", &format!("kill {signal} {}", child.id())])
                .status()
                .unwrap();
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
        assert_eq!(fs::read_dir(home.join("photos-model")).unwrap().count(), 4);
    }
}
