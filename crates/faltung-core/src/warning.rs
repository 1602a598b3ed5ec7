//! Warnings: what the user should hear about although the call succeeds.

use std::cell::RefCell;
use std::io::{Write, stderr};

use crate::text::printable;

thread_local! {
    /// `Some` inside [`catch_warnings`].
    static CAUGHT: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Prints a warning to standard error, unless [`catch_warnings`] collects it.
#[doc(hidden)]
#[cold]
pub fn warn(message: String) {
    CAUGHT.with_borrow_mut(|caught| match caught {
        Some(caught) => caught.push(message),
        None => _ = writeln!(stderr(), "warning: {}", printable(&message)),
    });
}

/// Runs `work`, and returns its result with the warnings that it gave on this thread. Outside such
/// a call, warnings go to standard error.
///
/// ```
/// # use faltung_core::catch_warnings;
/// let (sum, warnings) = catch_warnings(|| 1 + 1);
/// assert_eq!((sum, warnings.len()), (2, 0));
/// ```
pub fn catch_warnings<R>(work: impl FnOnce() -> R) -> (R, Vec<String>) {
    struct Restore(Option<Vec<String>>);

    impl Drop for Restore {
        fn drop(&mut self) {
            CAUGHT.set(self.0.take());
        }
    }

    let _outer = Restore(CAUGHT.replace(Some(Vec::new())));
    (work(), CAUGHT.take().unwrap_or_default())
}

#[test]
fn each_warning_goes_to_the_innermost_catcher() {
    let (inner, outer) = catch_warnings(|| {
        warn("before".into());
        let ((), inner) = catch_warnings(|| warn("inside".into()));
        warn("after".into());
        inner
    });
    assert_eq!((inner, outer), (vec!["inside".into()], vec!["before".into(), "after".into()]));
}
