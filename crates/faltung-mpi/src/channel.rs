//! Moving elements between ranks, without gradients.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use bytemuck::{Pod, cast_slice_mut};
use faltung::internal::{self, Ranks};
use faltung::{Create, DType, Element, Error, ErrorKind, Result, Tensor};
use faltung_core::{bail, ensure};
use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Equivalence, Root};

/// The elements of one message. MPI counts in 32 bits, and each message is copied twice.
const PIECE: usize = if cfg!(test) { 12 } else { 1 << 22 };

/// A communicator. One thread uses it at a time.
pub struct Channel {
    ranks: SimpleCommunicator,
    /// How long a wait for the others may keep a core busy.
    patience: Duration,
    /// Room for a sum and what is sent for it. Fresh pages would cost more than the sum.
    room: Cell<Vec<u64>>,
}

impl Channel {
    pub fn main() -> Result<Channel> {
        ensure!(!mpi::environment::is_finalized(), Task, "the job has ended");
        Ok(Channel::new(SimpleCommunicator::world(), Duration::from_micros(200)))
    }

    /// One for a thread that works beside the computation.
    pub fn background() -> Channel {
        Channel::new(SimpleCommunicator::world().duplicate(), Duration::ZERO)
    }

    fn new(ranks: SimpleCommunicator, patience: Duration) -> Channel {
        Channel { ranks, patience, room: Cell::default() }
    }

    pub fn size(&self) -> usize {
        self.ranks.size() as usize
    }

    /// Each rank's `count`, once all are about to do `what`. Everything collective starts so.
    pub fn meet(&self, what: &str, count: usize) -> Result<Vec<usize>> {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        let all = self.gather(&[hasher.finish(), count as u64]);
        let Some(other) = all.iter().position(|own| own[0] != all[0][0]) else {
            return Ok(all.iter().map(|own| own[1] as usize).collect());
        };
        // Of a long description, the first line that differs tells most.
        let [first, second] = [0, other].map(|rank| self.text_of(rank, what));
        let same = first.lines().zip(second.lines()).take_while(|(a, b)| a == b).count();
        let [first, second] =
            [&first, &second].map(|text| text.lines().nth(same).unwrap_or("nothing more"));
        bail!(Argument, "the ranks differ: rank 0 has {first}, but rank {other} has {second}")
    }

    fn text_of(&self, rank: usize, own: &str) -> String {
        let (root, mut bytes, mut len) =
            (self.ranks.process_at_rank(rank as i32), own.as_bytes().to_vec(), own.len());
        root.broadcast_into(&mut len);
        bytes.resize(len, 0);
        root.broadcast_into(&mut bytes[..]);
        String::from_utf8_lossy(&bytes).into()
    }

    /// The sum of vectors. Sixteen-bit floats are added in `f32`.
    pub fn sum(&self, own: &Tensor) -> Result<Tensor> {
        let mut result = Assembly::like(own, own.numel());
        for start in (0..own.numel()).step_by(PIECE) {
            result.put(start, self.add(&piece(own, start, PIECE)?, 1)?)?;
        }
        result.finish()
    }

    /// This rank's part of the sum of vectors, which consist of parts of these lengths.
    pub fn sum_parts(&self, own: &Tensor, lens: &[usize]) -> Result<Tensor> {
        let (parts, len) = (own.split_sizes(lens, 0)?, lens[self.rank()]);
        let mut result = Assembly::like(own, len);
        for (start, block) in self.rounds(lens) {
            let blocks =
                parts.iter().map(|part| padded(part, start, block)).collect::<Result<Vec<_>>>()?;
            let sum = self.add(&Tensor::cat(&blocks, 0)?, self.size())?;
            result.put(start, piece(&sum, 0, len.saturating_sub(start))?)?;
        }
        result.finish()
    }

    /// All ranks' vectors, which have these lengths, one after the other.
    pub fn join(&self, own: &Tensor, lens: &[usize]) -> Result<Tensor> {
        let mut result = Assembly::like(own, lens.iter().sum());
        for (start, block) in self.rounds(lens) {
            let sent = padded(own, start, block)?.to_bytes()?;
            let mut received = vec![0; sent.len() * self.size()];
            self.ranks.all_gather_into(&sent[..], &mut received[..]);
            let mut first = 0;
            for (bytes, &len) in received.chunks(sent.len()).zip(lens) {
                let whole = Tensor::from_bytes(bytes, own.dtype(), [block])?;
                result.put(first + start, piece(&whole, 0, len.saturating_sub(start))?)?;
                first += len;
            }
        }
        result.finish()
    }

    /// The vector of the rank `root`.
    pub fn copy(&self, own: &Tensor, root: usize) -> Result<Tensor> {
        let mut result = Assembly::like(own, own.numel());
        for start in (0..own.numel()).step_by(PIECE) {
            let part = piece(own, start, PIECE)?;
            let mut bytes = part.to_bytes()?;
            self.ranks.process_at_rank(root as i32).broadcast_into(&mut bytes[..]);
            result.put(start, Tensor::from_bytes(&bytes, own.dtype(), part.shape())?)?;
        }
        result.finish()
    }

    /// The start and the length of the block that each part gives to each message.
    fn rounds(&self, lens: &[usize]) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (longest, most) =
            (lens.iter().copied().max().unwrap_or(0), PIECE.div_ceil(self.size()));
        (0..longest).step_by(most).map(move |start| (start, most.min(longest - start)))
    }

    /// The sum of one message, or with several `parts`, this rank's part of it.
    fn add(&self, own: &Tensor, parts: usize) -> Result<Tensor> {
        match own.dtype() {
            DType::F64 => self.add_as::<f64>(own, parts),
            dtype if dtype.is_float() => self.add_as::<f32>(own, parts),
            _ => self.add_as::<i64>(own, parts),
        }
    }

    fn add_as<T: Element + Equivalence + Pod>(&self, own: &Tensor, parts: usize) -> Result<Tensor> {
        let (mut room, len) = (self.room.take(), own.numel() + own.numel() / parts);
        room.resize(room.len().max((len * size_of::<T>()).div_ceil(8)), 0);
        let (sent, sum) = cast_slice_mut::<_, T>(&mut room)[..len].split_at_mut(own.numel());
        internal::download(&own.detach().to_dtype(T::DTYPE)?, cast_slice_mut(sent))?;
        match parts {
            1 => self.ranks.all_reduce_into(sent, sum, SystemOperation::sum()),
            _ => self.ranks.reduce_scatter_block_into(sent, sum, SystemOperation::sum()),
        }
        let sum = Tensor::from_slice(sum, [sum.len()]);
        self.room.set(room);
        sum?.to_dtype(own.dtype())
    }
}

impl Ranks for Channel {
    fn rank(&self) -> usize {
        self.ranks.rank() as usize
    }

    fn agree(&self, what: &str) -> Result<()> {
        self.meet(what, 0).map(drop)
    }

    /// This is where a rank waits for slower ones, and MPI's own waits spin.
    fn gather(&self, numbers: &[u64]) -> Vec<Vec<u64>> {
        let (mut all, start) = (vec![0; numbers.len() * self.size()], Instant::now());
        mpi::request::scope(|scope| {
            let mut request = self.ranks.immediate_all_gather_into(scope, numbers, &mut all[..]);
            while let Err(unfinished) = request.test() {
                request = unfinished;
                if start.elapsed() > self.patience {
                    std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(2)));
                }
            }
        });
        all.chunks(numbers.len()).map(Vec::from).collect()
    }

    fn all_succeed(&self, own: Result<()>) -> Result<()> {
        let failures = self.meet("a result to share", own.is_err().into())?;
        let Some(rank) = failures.iter().position(|&failed| failed > 0) else { return Ok(()) };
        let cause =
            self.text_of(rank, &own.as_ref().err().map(Error::to_string).unwrap_or_default());
        own.and(Err(Error::new(ErrorKind::Io, format!("on rank {rank}: {cause}"))))
    }
}

/// At most `len` elements from `start` on.
fn piece(vector: &Tensor, start: usize, len: usize) -> Result<Tensor> {
    let start = start.min(vector.numel());
    vector.narrow(0, start, len.min(vector.numel() - start))
}

fn padded(vector: &Tensor, start: usize, len: usize) -> Result<Tensor> {
    let part = piece(vector, start, len)?;
    if part.numel() == len { Ok(part) } else { part.pad([0, (len - part.numel()) as isize]) }
}

/// A vector that arrives in pieces.
struct Assembly {
    options: Create,
    device: faltung::Device,
    len: usize,
    vector: Option<Tensor>,
}

impl Assembly {
    fn like(other: &Tensor, len: usize) -> Assembly {
        Assembly { options: Create::like(other), device: other.device(), len, vector: None }
    }

    fn put(&mut self, start: usize, piece: Tensor) -> Result<()> {
        let (mut piece, range) =
            (piece.to_device(self.device)?, start as isize..(start + piece.numel()) as isize);
        if range.is_empty() {
            return Ok(());
        }
        if range.len() < self.len {
            let mut whole = self.finish()?;
            whole.slice_scatter_(piece, 0, range)?;
            piece = whole;
        }
        self.vector = Some(piece);
        Ok(())
    }

    fn finish(&mut self) -> Result<Tensor> {
        self.vector.take().map_or_else(|| Tensor::zeros_with([self.len], self.options), Ok)
    }
}
