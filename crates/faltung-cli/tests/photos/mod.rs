//! A folder of pictures, and the command that works on it.

use std::fs;
use std::path::Path;
use std::process::Command;

use assert_cmd::assert::OutputAssertExt;
use faltung::{Tensor, image};
use tempfile::TempDir;

pub const CLASSES: [&str; 3] = ["bleu & ciel", "grün", "red wine"];

/// A working folder whose `photos/PART` has noisy pictures of one colour for each class.
pub fn photos(parts: &[&str]) -> TempDir {
    let home = TempDir::with_prefix("mes données ").unwrap();
    faltung::manual_seed(0);
    for (part, (class, name)) in
        parts.iter().flat_map(|part| (0..).zip(CLASSES).map(move |class| (part, class)))
    {
        let folder = home.path().join("photos").join(part).join(name);
        fs::create_dir_all(&folder).unwrap();
        let colour =
            Tensor::eye(3).unwrap().select(0, 2 - class).unwrap().reshape([3, 1, 1]).unwrap();
        for (number, extension) in (0..10).zip(["png", "JPG", "webp", "bmp", "tif"].iter().cycle())
        {
            let picture = Tensor::rand([3, 20 + number, 30]).unwrap() * 0.5 + &colour * 0.5;
            image::save(&picture, folder.join(format!("été {number}.{extension}"))).unwrap();
        }
    }
    home
}

pub fn faltung(home: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_faltung"));
    command.current_dir(home).args(arguments.split(' '));
    command
}

/// What a command prints, which must end with this exit code.
#[track_caller]
pub fn printed(command: &mut Command, code: i32) -> String {
    let output = command.assert().code(code).get_output().clone();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

pub const TRAIN: &str = "train photos --model small --size 16 --batch 4";
