//! A thread that adds up gradients while the backward pass goes on.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use faltung::internal::Ranks;
use faltung::{Error, ErrorKind, Result, Tensor};

use crate::channel::Channel;

type Job = (Vec<Tensor>, Sender<Result<Vec<Tensor>>>);

fn jobs() -> MutexGuard<'static, Option<Sender<Job>>> {
    static JOBS: Mutex<Option<Sender<Job>>> = Mutex::new(None);
    JOBS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Reducer(JoinHandle<()>);

impl Reducer {
    pub fn start() -> Reducer {
        let ((sender, queue), (ready, started)) = (channel::<Job>(), channel());
        *jobs() = Some(sender);
        let thread = std::thread::spawn(move || {
            let channel = Channel::background();
            _ = ready.send(());
            for (bucket, reply) in queue {
                _ = reply.send(faltung::with_threads(1, || sum(&channel, bucket)));
            }
        });
        // Making its channel is collective on the main one.
        _ = started.recv();
        Reducer(thread)
    }

    pub fn stop(self) {
        *jobs() = None;
        _ = self.0.join();
    }
}

/// Sums that are under way.
pub struct Pending(Receiver<Result<Vec<Tensor>>>);

impl Pending {
    /// Starts on tensors of one dtype and device.
    pub fn start(bucket: Vec<Tensor>) -> Pending {
        let (reply, result) = channel();
        _ = jobs().as_ref().map(|jobs| jobs.send((bucket, reply)));
        Pending(result)
    }

    pub fn wait(self) -> Result<Vec<Tensor>> {
        self.0.recv().map_err(|_| Error::new(ErrorKind::Task, "the job has ended"))?
    }
}

fn sum(channel: &Channel, bucket: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let flat = bucket.iter().map(|own| own.flatten(0, -1)).collect::<Result<Vec<_>>>()?;
    let joined = if let [only] = &flat[..] { only.clone() } else { Tensor::cat(&flat, 0)? };
    channel.agree(&format!("{} gradients of {}", joined.numel(), joined.dtype()))?;
    let sums =
        channel.sum(&joined)?.split_sizes(Vec::from_iter(bucket.iter().map(Tensor::numel)), 0)?;
    sums.iter().zip(&bucket).map(|(sum, own)| sum.reshape(own.shape())).collect()
}
