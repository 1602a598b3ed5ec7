//! Work that runs without blocking its caller.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};

use crate::{Error, ErrorKind, Result, context};
use faltung_cpu::fork::{Guard, Lock};

/// Starts `work` on a thread of its own, with the caller's gradient mode and thread limit, and a
/// generator that is split from the caller's.
///
/// ```
/// # use faltung::*;
/// let task = spawn(|| Tensor::ones([3])?.sum(..));
/// assert_eq!(task.wait()?, 3.);
/// # Ok::<(), Error>(())
/// ```
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
    let (task, inherited) =
        (Task(Arc::new(Lock::new(State::Running(None)))), context::CapturedContext::for_child());
    let own = Task(task.0.clone());
    let started = std::thread::Builder::new().name("faltung task".into()).spawn(move || {
        let outcome =
            catch_unwind(AssertUnwindSafe(|| inherited.run(work))).unwrap_or_else(|panic| {
                let text = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                Err(failure(format!("the work panicked: {}", text.unwrap_or("no message"))))
            });
        own.complete(outcome);
    });
    if let Err(error) = started {
        task.complete(Err(failure(format!("no thread could be started: {error}"))));
    }
    task
}

fn failure(message: String) -> Error {
    Error::new(ErrorKind::Task, message).during("spawn")
}

/// The result of [`spawn`]: wait for it, `.await` it on any runtime, or give it a callback.
/// Dropping it does not stop the work.
#[must_use = "an error in the work would go unseen"]
pub struct Task<T>(Arc<Lock<State<T>>>);

enum State<T> {
    Running(Option<Waker>),
    AwaitedByCallback(Box<dyn FnOnce(Result<T>) + Send>),
    Finished(Result<T>),
    Delivered,
}

impl<T: Send + 'static> Task<T> {
    /// Whether the result is there, so that [`wait`](Task::wait) would not block.
    ///
    /// ```
    /// # use faltung::*;
    /// let task = spawn(|| Ok(1));
    /// while !task.is_finished() {}
    /// # Ok::<(), Error>(())
    /// ```
    pub fn is_finished(&self) -> bool {
        !matches!(*self.state(), State::Running(_))
    }

    /// Blocks until the result is there.
    ///
    /// ```
    /// # use faltung::*;
    /// assert!(spawn(|| Tensor::ones([3])?.sum(5)).wait().is_err());
    /// # Ok::<(), Error>(())
    /// ```
    pub fn wait(self) -> Result<T> {
        let (sender, receiver) = mpsc::channel();
        self.on_complete(move |result| _ = sender.send(result));
        receiver.recv().unwrap_or_else(|_| Err(failure("the result was already awaited".into())))
    }

    /// Calls `callback` with the result: on the work's thread, or here if it is there already.
    ///
    /// ```
    /// # use faltung::*;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// spawn(|| Tensor::ones([3])?.sum(..)).on_complete(move |sum| sender.send(sum).unwrap());
    /// assert_eq!(receiver.recv().unwrap()?, 3.);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn on_complete(self, callback: impl FnOnce(Result<T>) + Send + 'static) {
        let mut state = self.state();
        match std::mem::replace(&mut *state, State::Delivered) {
            State::Running(_) => *state = State::AwaitedByCallback(Box::new(callback)),
            State::Finished(result) => {
                drop(state);
                callback(result);
            }
            _ => {}
        }
    }

    fn complete(&self, result: Result<T>) {
        let mut state = self.state();
        match std::mem::replace(&mut *state, State::Delivered) {
            State::AwaitedByCallback(callback) => {
                drop(state);
                callback(result);
            }
            before => {
                *state = State::Finished(result);
                drop(state);
                if let State::Running(Some(waker)) = before {
                    waker.wake();
                }
            }
        }
    }

    fn state(&self) -> Guard<'_, State<T>> {
        self.0.lock()
    }
}

impl<T: Send + 'static> Future for Task<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let mut state = self.state();
        match std::mem::replace(&mut *state, State::Delivered) {
            State::Running(_) => {
                *state = State::Running(Some(context.waker().clone()));
                Poll::Pending
            }
            State::Finished(result) => Poll::Ready(result),
            _ => Poll::Ready(Err(failure("the result was already awaited".into()))),
        }
    }
}
