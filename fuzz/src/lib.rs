//! Functions of arbitrary bytes, none of which may panic, hang or abort for lack of memory.

mod files;
#[path = "../../crates/faltung-cli/src/data/idx/parse.rs"]
mod idx;
mod operations;

use std::alloc::{GlobalAlloc, Layout, System};

use arbitrary::Unstructured;

/// It tells whether faltung accepted the input.
pub type Target = fn(&[u8]) -> bool;

/// Each has examples in the folder of its name under `seeds`, unless any bytes will do.
pub const TARGETS: [(&str, Target); 7] = [
    ("idx", |bytes| idx::parse(bytes).is_ok()),
    ("weights", files::weights),
    ("checkpoint", files::checkpoint),
    ("configuration", files::configuration),
    ("onnx", files::onnx),
    ("geometry", |bytes| operations::call(bytes, true)),
    ("operations", |bytes| operations::call(bytes, false)),
];

/// Refuses what no small input should need, so that an unchecked request aborts.
struct Frugal;

#[global_allocator]
static ALLOCATOR: Frugal = Frugal;

// SAFETY: it passes each call on, or reports a failure.
unsafe impl GlobalAlloc for Frugal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        if layout.size() > 8 << 20 { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn byte(bytes: &mut Unstructured) -> usize {
    bytes.arbitrary::<u8>().unwrap_or(0).into()
}

/// Mostly a small number, and else one near a large power of two.
fn integer(bytes: &mut Unstructured) -> i64 {
    match byte(bytes) {
        code @ ..200 => [1, 2, 0, 3, 1, 2, -1, 4, 5, -2][code % 10],
        code @ ..220 => code as i64 - 203,
        code => {
            let power = 1i64 << [26, 31, 32, 40, 59, 60, 61, 62, 63][code % 9];
            let near = power.wrapping_add(byte(bytes) as i64 % 3 - 1);
            if code < 247 { near } else { near.wrapping_neg() }
        }
    }
}

fn float(bytes: &mut Unstructured) -> f64 {
    let notable = [0.5, 1e-5, 1.5, 1e-300, 1e300, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    notable.get(byte(bytes) % 16).copied().unwrap_or_else(|| integer(bytes) as f64)
}
