//! Runs the target that `TARGET` names, under `cargo fuzz`, or else on the files that are given.

#![cfg_attr(fuzzing, no_main)]

fn run(input: &[u8]) {
    let name = std::env::var("TARGET").unwrap_or_default();
    let known = faltung_fuzz::TARGETS.map(|(name, _)| name);
    let index = known.iter().position(|&own| own == name);
    faltung_fuzz::TARGETS[index.unwrap_or_else(|| panic!("set TARGET to one of {known:?}"))].1(
        input,
    );
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| run(input));

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    std::env::args().skip(1).try_for_each(|path| std::fs::read(path).map(|input| run(&input)))
}
