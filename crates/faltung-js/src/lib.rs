//! The module that `js/src/engine.ts` talks to. A message in either direction is JSON, with raw
//! bytes beside it, so the module needs no generated glue.

mod call;
mod models;
mod request;
mod slots;
mod table;

use std::cell::{Cell, RefCell};

use faltung::{Error, ErrorKind, catch_warnings};
use faltung_core::text::printable;
use serde_json::json;

thread_local! {
    static INBOX: Cell<Vec<u8>> = Cell::default();
    /// The reply's text and bytes.
    static OUTBOX: RefCell<[Vec<u8>; 2]> = RefCell::default();
}

/// Allocates `len` bytes, which the caller fills with a request's JSON and then its raw bytes.
/// Returns null if memory is short.
#[unsafe(no_mangle)]
pub extern "C" fn reserve(len: usize) -> *mut u8 {
    let mut inbox = Vec::new();
    if inbox.try_reserve_exact(len).is_err() {
        return std::ptr::null_mut();
    }
    inbox.resize(len, 0);
    let start = inbox.as_mut_ptr();
    INBOX.set(inbox);
    start
}

/// Answers the request, whose text has this length.
#[unsafe(no_mangle)]
pub extern "C" fn answer(text_len: usize) {
    let inbox = INBOX.take();
    let (text, bytes) = inbox.split_at(text_len);
    let request = serde_json::from_slice::<request::Request>(text)
        .map_err(|error| Error::new(ErrorKind::Argument, error.to_string()));
    let mut output = Vec::new();
    let (result, warnings) =
        catch_warnings(|| request.and_then(|request| request.answer(bytes, &mut output)));
    let mut reply = match result {
        Ok(value) => json!({ "value": value }),
        Err(error) => json!({ "error": error.to_string() }),
    };
    if !warnings.is_empty() {
        reply["warnings"] = warnings.iter().map(|warning| printable(warning)).collect();
    }
    OUTBOX.set([reply.to_string().into_bytes(), output]);
}

/// The address of the reply's text, which is part 0, or of its bytes.
#[unsafe(no_mangle)]
pub extern "C" fn reply_start(part: usize) -> *const u8 {
    OUTBOX.with_borrow(|outbox| outbox[part].as_ptr())
}

/// The length of that part.
#[unsafe(no_mangle)]
pub extern "C" fn reply_len(part: usize) -> usize {
    OUTBOX.with_borrow(|outbox| outbox[part].len())
}

/// Frees a tensor's handle.
#[unsafe(no_mangle)]
pub extern "C" fn release(handle: usize) {
    slots::release(handle);
}
