//! Runs the manual's Rust programs as tests, in this folder. One that is marked `ignore` downloads a
//! model. The programs of `devices.md` and `distributed.md` are tested by the crates that they need.

#[cfg(doctest)]
#[doc = concat!(
    include_str!("../README.md"),
    include_str!("export.md"),
    include_str!("formats.md"),
    include_str!("models.md"),
    include_str!("onnx.md"),
    include_str!("operations.md"),
    include_str!("rust.md"),
    include_str!("tutorial.md"),
)]
struct Manual;
