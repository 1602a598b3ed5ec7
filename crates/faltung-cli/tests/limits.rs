//! Files past the limits are refused with their cause, under a cap of 1 GiB of memory.

#![cfg(target_os = "linux")]

#[path = "../../faltung-graph/tests/writer/mod.rs"]
mod writer;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use flate2::{Compression, Crc, write::GzEncoder};
use tempfile::TempDir;

/// Runs the command beside a sound `model` and `picture.png`, after these files have been written.
#[track_caller]
fn refuses(arguments: &str, files: &[(&str, &[u8])], cause: &str) {
    let (home, stored) = (TempDir::new().unwrap(), Path::new("tests/version1"));
    fs::create_dir(home.path().join("model")).unwrap();
    for name in ["model/config.json", "model/model.safetensors"] {
        fs::copy(stored.join(name), home.path().join(name)).unwrap();
    }
    fs::copy(stored.join("pictures/dark/0.png"), home.path().join("picture.png")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(home.path().join(name), bytes).unwrap());
    let script = format!("ulimit -v 1048576 && exec \"$0\" --threads 2 {arguments}");
    let mut command = Command::new("sh");
    let output = command
        .args(["-c", &script, env!("CARGO_BIN_EXE_faltung")])
        .current_dir(&home)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && text.contains(cause),
        "{}: {text:.500}",
        output.status
    );
}

const CLASSIFY: &str = "classify picture.png --model model";

#[track_caller]
fn weights(bytes: &[u8], cause: &str) {
    refuses(CLASSIFY, &[("model/model.safetensors", bytes)], cause);
}

fn safetensors(shape: &str) -> Vec<u8> {
    let header = format!(r#"{{"a":{{"dtype":"U8","shape":[{shape}1],"data_offsets":[0,1]}}}}"#);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0]].concat()
}

#[test]
fn headers() {
    weights(&safetensors(&"1,".repeat(64)), "at most 64 dimensions");
    weights(&safetensors(&"1,".repeat(40_000_000)), "more than 2²¹ keys and values");
    weights(b"\xff\xff\xff\xff\0\0\0\0{", "over 100 MB");
}

#[test]
fn pickles() {
    let start = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.";
    let pickle = |parts: &[&[u8]]| [start, &parts.concat()[..], b"."].concat();
    weights(&pickle(&[&b"]".repeat(50_000_000)]), "more than 256 MiB");
    weights(&pickle(&[b"X\xff\xff\xff\xff"]), "more than 64 MiB");
    // Each list holds the one before it twice.
    weights(&pickle(&[b"K\0", &b"q\0h\0\x86".repeat(40)]), "more than a million values");
    // One long list of pairs becomes a dict again and again.
    let list = [
        &b"ccollections\nOrderedDict\nq\0NN\x86q\x01("[..],
        &b"h\x01".repeat(100_000),
        b"t\x85q\x02",
    ];
    weights(&pickle(&[&list.concat(), &b"h\0h\x02R".repeat(100_000)]), "more than 256 MiB");
}

#[test]
fn archives() {
    let npz = fs::read("../../fuzz/seeds/weights/compressed.npz").unwrap();
    let mut bomb = npz.clone();
    for at in (0..npz.len()).filter(|&at| npz[at..].starts_with(b"PK\x01\x02")) {
        bomb[at + 24..][..4].copy_from_slice(&0xf000_0000u32.to_le_bytes());
    }
    weights(&bomb, "more than 4 GiB and 20 times its size");
}

#[test]
fn configurations() {
    let config =
        fs::read_to_string("tests/version1/model/config.json").unwrap().replace(['\n', ' '], "");
    for (old, new, cause) in [
        ("classes\":2", "classes\":16000000", "but the weights have only"),
        ("0.875", "5", "a crop_pct of 5"),
        ("0.875", "null", "expected f64 at line 1 column"),
        ("pretrained_cfg", "other", "not in timm's form"),
        ("0.229", "0", "a std other than 0"),
        ("0.229", "1e-300", "scores are not finite"),
        ("[3,8,8]", "[3,4000,4000]", "but the weights have only"),
        ("[3,8,8]", "[3,40000,40000]", "2²⁶ pixels"),
        ("[3,8,8]", &"[1],".repeat(2_000_000), "more than 2²¹ keys and values"),
    ] {
        refuses(CLASSIFY, &[("model/config.json", config.replace(old, new).as_bytes())], cause);
    }
}

#[test]
fn pictures() {
    let mut png = fs::read("tests/version1/pictures/dark/0.png").unwrap();
    for (side, cause) in [(16_385u32, "more than 2²⁸ pixels"), (16_384, "not enough memory")] {
        png[16..24].copy_from_slice(&side.to_be_bytes().repeat(2));
        let mut checksum = Crc::new();
        checksum.update(&png[12..29]);
        png[29..33].copy_from_slice(&checksum.sum().to_be_bytes());
        refuses(CLASSIFY, &[("picture.png", &png)], cause);
    }
}

#[test]
fn idx_files() {
    let gzip = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
    };
    for (count, cause) in [(4097u32, "more than 4 GiB"), (2048, "memory")] {
        let header = [0x0803, count, 1024, 1024].map(u32::to_be_bytes).concat();
        let bomb = [gzip(&header), gzip(&vec![0; 1 << 20]).repeat(count as usize)].concat();
        refuses(
            "train .",
            &[("train-images-idx3-ubyte.gz", &bomb), ("train-labels-idx1-ubyte", b"")],
            cause,
        );
    }
}

#[test]
fn onnx_constants_that_fold_into_gigabytes() {
    let size = faltung::Tensor::new([1i64 << 25]).unwrap();
    let mut graph = writer::Graph::new().constant("size", &size);
    // Each of these fits, but not all do.
    for name in (0..40).map(|index| format!("y{index}")) {
        graph = graph.nodes(&format!("{name} = ConstantOfShape size")).output(
            &name,
            writer::FLOAT,
            "*",
        );
    }
    refuses("run large.onnx", &[("large.onnx", &graph.file())], "a constant that is too large");
}
