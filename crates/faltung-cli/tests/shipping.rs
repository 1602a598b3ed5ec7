//! From a folder of pictures to an ONNX file: the options of `train`, and `eval` and `export`.

mod photos;

use std::fs;
use std::path::Path;
use std::process::Command;

use faltung::io::Checkpoint;
use faltung::nn::{Layer, Module};
use faltung::{Tensor, image};
use faltung_models::Classifier;
use photos::{CLASSES, TRAIN, faltung, photos, printed};

#[track_caller]
fn run(home: &Path, arguments: &str) -> String {
    printed(&mut faltung(home, arguments), 0)
}

#[track_caller]
fn refused(home: &Path, arguments: &str, message: &str) {
    let text = printed(&mut faltung(home, arguments), 1);
    assert!(text.contains(message), "{text}");
}

fn rows(text: &str) -> Vec<csv::StringRecord> {
    csv::Reader::from_reader(text.as_bytes()).records().map(Result::unwrap).collect()
}

/// Swaps the labels of one picture each of the first two classes.
fn mislabel(folder: &Path) {
    for (from, to) in [(0, 1), (1, 0)] {
        let target = folder.join(CLASSES[to]).join("<b>stray.png");
        fs::rename(folder.join(CLASSES[from]).join("été 0.png"), target).unwrap();
    }
}

#[test]
#[ignore = "needs ONNX Runtime and the network"]
fn a_frozen_model_gives_the_same_labels_in_onnx_runtime() {
    let home = photos(&["train", "test"]);
    let home = home.path();
    let text =
        run(home, "train photos --freeze --model timm/mobilenetv3_small_100.lamb_in1k --size 64");
    assert!(text.contains("test accuracy 100.0%"), "{text}");
    assert!(run(home, "eval photos --model photos-model").contains("accuracy 100.0% (30/30)"));
    run(home, "export photos-model --out model.onnx");
    fs::write(home.join("ours.csv"), run(home, "classify photos/test --model photos-model --csv"))
        .unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/exported.py");
    let status =
        Command::new("python").args([script, "model.onnx", "ours.csv"]).current_dir(home).status();
    assert!(status.unwrap().success());
}

#[test]
fn freezing_changes_only_the_last_layer_and_the_export_agrees() {
    let home = photos(&[""]);
    let home = home.path();
    run(home, &format!("{TRAIN} --epochs 2 --out base"));
    refused(home, &format!("{TRAIN} --freeze"), "needs a pretrained model");
    fs::rename(home.join("photos").join(CLASSES[0]), home.join("photos/=azure")).unwrap();
    assert!(run(home, "train photos --model base --freeze").contains("validation accuracy 100.0%"));
    assert!(run(home, "train photos --resume --epochs 31").contains("epoch 31/31"));
    let [base, tuned] =
        ["base", "photos-model"].map(|name| Classifier::load(home.join(name)).unwrap());
    for (name, value) in base.state_dict() {
        assert_eq!(value == tuned.state_dict()[&name], !name.starts_with("fc."), "{name}");
    }

    let text = run(home, "export photos-model --out m.onnx");
    assert!(text.contains("float [batch, 3, 16, 16], to logits, float [batch, 3]"), "{text}");
    refused(home, "export photos-model --out m.onnx", "--overwrite");
    let file = faltung_graph::Model::load(home.join("m.onnx")).unwrap();
    let properties = &file.metadata().properties;
    assert_eq!(properties["labels"], r#"["=azure","grün","red wine"]"#);
    assert!(properties["preprocessing"].contains(r#""input_size":[3,16,16]"#));
    let x = Tensor::randn([4, 3, 16, 16]).unwrap();
    let error = file.forward(&x).unwrap() - tuned.forward(&x).unwrap();
    assert!(error.abs().unwrap().max().unwrap().item::<f32>().unwrap() < 1e-4);

    // What `classify` prints stays text in a spreadsheet, and serves as labels again.
    let table = run(home, "classify photos --model photos-model --csv");
    assert!(table.starts_with("path,label,probability\n") && rows(&table).len() == 30, "{table}");
    assert_eq!(&rows(&table)[0][1], "'=azure");
    fs::write(home.join("guesses.csv"), table).unwrap();
    let text = run(home, "eval photos --model photos-model --labels guesses.csv");
    assert!(text.contains("accuracy 100.0% (30/30)"), "{text}");
    let wide = run(home, "classify photos --model photos-model --csv --top 9");
    assert!(wide.lines().next().unwrap().ends_with(",label_3,probability_3"), "{wide}");
}

#[test]
fn the_best_epoch_is_kept_through_a_resume() {
    // The validation labels are shifted, so the more the model learns, the worse it scores.
    let home = photos(&["train", "val"]);
    let (home, val) = (home.path(), home.path().join("photos/val"));
    for [from, to] in
        [[CLASSES[0], "x"], [CLASSES[1], CLASSES[0]], [CLASSES[2], CLASSES[1]], ["x", CLASSES[2]]]
    {
        fs::rename(val.join(from), val.join(to)).unwrap();
    }
    assert!(run(home, &format!("{TRAIN} --epochs 4")).contains("number 1 did best"));
    let weights = || fs::read(home.join("photos-model/model.safetensors")).unwrap();
    let kept = weights();
    fs::remove_file(home.join("photos-model/model.safetensors")).unwrap();
    run(home, "train photos --resume --epochs 5");
    assert!(weights() == kept);

    let history = fs::read_to_string(home.join("photos-model/history.csv")).unwrap();
    assert!(history.starts_with("epoch,training_loss,validation_loss,validation_accuracy,"));
    assert_eq!(Vec::from_iter(rows(&history).iter().map(|row| &row[5])), ["1", "0", "0", "0", "0"]);
    let (model, last) = (
        Classifier::load(home.join("photos-model")).unwrap(),
        home.join("photos-model/checkpoint.safetensors"),
    );
    let best = model.state_dict();
    Checkpoint::load(last).unwrap().restore_model("model", &model).unwrap();
    assert!(model.state_dict() != best);
}

/// Fills `photos/NAME` with pictures.
fn fill(home: &Path, name: &str, count: usize, picture: impl Fn() -> Tensor) {
    let folder = home.join("photos").join(name);
    fs::create_dir_all(&folder).unwrap();
    (0..count).for_each(|at| image::save(&picture(), folder.join(format!("{at}.png"))).unwrap());
}

fn probability_of(home: &Path, arguments: &str, picture: &str, label: &str) -> f32 {
    run(home, &format!("{TRAIN} --overwrite {arguments}"));
    let model = Classifier::load(home.join("photos-model")).unwrap();
    let all = model.classify(&image::load(home.join(picture)).unwrap()).unwrap();
    all.iter().find(|own| own.label == label).unwrap().probability
}

#[test]
fn without_mirroring_left_and_right_can_be_learned() {
    let home = tempfile::tempdir().unwrap();
    let ramp = Tensor::linspace(0.0, 1.0, 18).unwrap().expand([3, 18, 18]).unwrap();
    fill(home.path(), "right", 20, || ramp.clone());
    fill(home.path(), "left", 20, || ramp.flip(2).unwrap());
    let share = |arguments| probability_of(home.path(), arguments, "photos/left/0.png", "left");
    assert!(share("--epochs 6 --no-mirror") > 0.95 && share("--epochs 6") < 0.8);
    refused(home.path(), "train photos --resume --no-mirror", "has no --no-mirror");
}

#[test]
fn balancing_removes_the_preference_for_the_larger_class() {
    let home = tempfile::tempdir().unwrap();
    for (name, count) in [("common", 45), ("rare", 5)] {
        fill(home.path(), name, count, || Tensor::ones([3, 16, 16]).unwrap());
    }
    let share = |arguments| probability_of(home.path(), arguments, "photos/rare/0.png", "rare");
    assert!(share("--epochs 4") < 0.2 && (share("--epochs 4 --balance") - 0.5).abs() < 0.2);
}

#[test]
fn eval_gives_precision_and_recall_and_shows_the_mistakes() {
    let home = photos(&[""]);
    let home = home.path();
    run(home, &format!("{TRAIN} --epochs 5"));
    mislabel(&home.join("photos"));
    fs::rename(home.join("photos/red wine/été 0.png"), home.join("photos/grün/red.png")).unwrap();
    fs::write(home.join("photos/grün/broken.png"), "").unwrap();
    let text = run(home, "eval photos --model photos-model --out report.html");
    for line in [
        "30 pictures in photos; 1 more could not be read",
        "    90.0%    90.0%        10  bleu & ciel",
        "    90.0%    81.8%        11  grün",
        "    90.0%   100.0%         9  red wine",
        "accuracy 90.0% (27/30); mean recall of the classes 90.6%",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let report = fs::read_to_string(home.join("report.html")).unwrap();
    assert_eq!(report.matches("src=\"data:image/jpeg;base64,").count(), 3);
    assert!(report.contains("&lt;b&gt;stray.png") && report.contains("bleu &amp; ciel"));
    assert!(!report.contains("<b>stray"));
    refused(home, "eval photos --model photos-model --out report.html", "--overwrite");
    fs::rename(home.join("photos/grün"), home.join("photos/green")).unwrap();
    refused(home, "eval photos --model photos-model", "\"green\", which is none of the model's");
}

#[test]
fn labels_are_read_as_spreadsheets_save_them() {
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    fill(home, "all", 4, || Tensor::rand([3, 16, 16]).unwrap());
    let train = |labels: &[u8], options: &str, code| {
        fs::write(home.join("labels.csv"), labels).unwrap();
        let arguments = format!("{TRAIN} --epochs 1 --overwrite --labels labels.csv{options}");
        printed(&mut faltung(home, &arguments), code)
    };
    let weights = || fs::read(home.join("photos-model/model.safetensors")).unwrap();
    let clean = "file,label\n0.png,\"a, b\"\n1.png,\"a, b\"\n2.png,é\n3.png,é\n";
    assert!(train(clean.as_bytes(), "", 0).contains("classes: a, b, é"));
    let expected = weights();
    let wide = "\u{feff}0.png\ta, b\r\n1.png\ta, b\r\n2.png\té\r\n3.png\té\r\n";
    for (labels, options) in [
        (Vec::from_iter(wide.encode_utf16().flat_map(u16::to_le_bytes)), ""),
        ("\u{feff}sep=;\r\nMy labels;;\r\n;;\r\nKind;Id;\r\né;3;\r\n é ;2;\r\n;;\r\na, b;1;\r\na, b;0;".into(), ""),
        (",Class,path,by\r0,é,ALL\\3.PNG,x\r1,é,./all/2.png,x\r2,\"a, b\",1.png,x\r3,\"a, b\",0.png,x".into(), ""),
        ("file|kind|by\n0.png|a, b|x\n1.png|a, b|x\n2.png|é|x\n3.png|é|y\n".into(), " --label-column Kind"),
        ("row,image,label\n0,3,é\n1,2,e\u{301}\n2,1,\"a, b\"\n3,0,\"a, b\"\n".into(), ""),
        ("C:\\me\\0.png;a, b\n/me/all/1.png;a, b\n2.png; \"é\"\n3.png;é\n".into(), ""),
    ] {
        let text = train(&labels, options, 0);
        assert!(!text.contains("warning") && weights() == expected, "{text}");
    }
    let text = train(b"9.png,a\n0.png,a\n1.png,a\n2.png,b\n3.png,\n", "", 0);
    assert!(text.contains("\"9.png\" in line 1") && text.contains("have no label"), "{text}");
    for (labels, message) in [
        (&b"0.png,caf\xe9\n"[..], "CSV UTF-8"),
        (b"file,kind,by\n0.png,a,x\n", "--label-column; the columns are [\"kind\", \"by\"]"),
        (b"0.png,a\n1.png,b\n0.png,b\n", "0.png is both \"a\" and, in line 3, \"b\""),
        (b"0,1,a\n1,0,b\n", "the columns 1 and 2 could both name the pictures"),
        (b"file,label,note\n0.png,,ok\n1.png,,blurred\n", "number 2, is empty"),
        (b"x.png,a\n", "none of its columns names the pictures"),
        (b"0.png\n1.png\n", "no column of labels"),
    ] {
        let text = train(labels, "", 1);
        assert!(text.contains(message), "{text}");
    }
    fs::rename(home.join("photos/all/1.png"), home.join("photos/all/001.png")).unwrap();
    let text = train(b"0,cat\n1,cat\n2,CAT\n3,CAT\n", "", 0);
    assert!(text.contains("2 training and 2") && text.contains("count as two classes"), "{text}");
    refused(home, "train photos --model mobilenetv3_small --out other", "--labels");
    let mistyped = "train photos --labels labels.csv --model mobilenetv3_small --out other";
    refused(home, mistyped, "mobilenetv3_small_100");
    fill(home, "more", 1, || Tensor::rand([3, 16, 16]).unwrap());
    assert!(train(clean.as_bytes(), "", 1).contains("\"0.png\" in line 2 could be"));
}
