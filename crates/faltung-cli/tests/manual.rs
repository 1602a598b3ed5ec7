//! Runs each `faltung` command that the manual shows.

#[expect(dead_code, reason = "the manual gives its own options")]
mod photos;

use std::fs;
use std::path::PathBuf;

use faltung::{Tensor, io};
use photos::{faltung, photos, printed};

#[test]
#[ignore = "needs the network"]
fn the_manuals_commands_run() {
    let pages = fs::read_dir("../../docs").unwrap().map(|page| page.unwrap().path());
    let mut count = 0;
    for page in pages.chain([PathBuf::from("../../README.md")]) {
        let text = fs::read_to_string(&page).unwrap_or_default();
        let home = photos(&[""]);
        let home = home.path();
        fs::copy(home.join("photos/grün/été 1.JPG"), home.join("new.jpg")).unwrap();
        fs::rename(home.join("photos"), home.join("pets")).unwrap();
        fs::copy("../../docs/model.onnx", home.join("model.onnx")).unwrap();
        let pictures = Tensor::rand([2, 3, 224, 224]).unwrap();
        io::save_tensor(&pictures, home.join("pictures.npy")).unwrap();
        let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        for line in blocks.flat_map(str::lines).filter_map(|line| line.strip_prefix("faltung ")) {
            printed(&mut faltung(home, line.split('#').next().unwrap().trim()), 0);
            count += 1;
        }
    }
    assert!(count > 10);
}
