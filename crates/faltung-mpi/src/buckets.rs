//! A thread that all-reduces buckets of gradients while the backward pass goes on.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use faltung::internal::Ranks;
use faltung::{Error, ErrorKind, Result, Tensor};

use crate::channel::Channel;

type Request = (Vec<Tensor>, Sender<Result<Vec<Tensor>>>);

fn requests() -> MutexGuard<'static, Option<Sender<Request>>> {
    static REQUESTS: Mutex<Option<Sender<Request>>> = Mutex::new(None);
    REQUESTS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Reducer(JoinHandle<()>);

impl Reducer {
    pub fn start() -> Reducer {
        let ((sender, queue), (ready, started)) = (channel::<Request>(), channel());
        *requests() = Some(sender);
        let thread = std::thread::spawn(move || {
            let channel = Channel::background();
            _ = ready.send(());
            for (bucket, reply) in queue {
                _ = reply.send(faltung::with_threads(1, || all_reduce(&channel, bucket)));
            }
        });
        // Duplicating the world communicator is a collective on it, so the main thread must not use
        // it until that is done.
        _ = started.recv();
        Reducer(thread)
    }

    pub fn stop(self) {
        *requests() = None;
        _ = self.0.join();
    }
}

/// An all-reduce that is under way.
pub struct Pending(Receiver<Result<Vec<Tensor>>>);

impl Pending {
    /// Queues a bucket, whose tensors have one dtype and device.
    pub fn start(bucket: Vec<Tensor>) -> Pending {
        let (reply, result) = channel();
        _ = requests().as_ref().map(|requests| requests.send((bucket, reply)));
        Pending(result)
    }

    pub fn wait(self) -> Result<Vec<Tensor>> {
        self.0.recv().map_err(|_| Error::new(ErrorKind::Task, "the job has ended"))?
    }
}

fn all_reduce(channel: &Channel, bucket: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let flat = bucket.iter().map(|own| own.flatten(0, -1)).collect::<Result<Vec<_>>>()?;
    let joined = if let [only] = &flat[..] { only.clone() } else { Tensor::cat(&flat, 0)? };
    channel.agree(&format!("{} gradients of {}", joined.numel(), joined.dtype()))?;
    let sums = channel
        .all_reduce(&joined)?
        .split_sizes(Vec::from_iter(bucket.iter().map(Tensor::numel)), 0)?;
    sums.iter().zip(&bucket).map(|(sum, own)| sum.reshape(own.shape())).collect()
}
