//! MPI's collectives on flat tensors, in chunks and without gradients.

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
const CHUNK: usize = if cfg!(test) { 12 } else { 1 << 22 };

/// A communicator. One thread uses it at a time.
pub struct Channel {
    comm: SimpleCommunicator,
    /// How long a wait for the other ranks spins before it sleeps.
    spin_time: Duration,
    /// The send and receive buffers of a reduction. They are kept, because faulting in new pages
    /// would take longer than the reduction.
    scratch: Cell<Vec<u64>>,
}

impl Channel {
    pub fn main() -> Result<Channel> {
        ensure!(!mpi::environment::is_finalized(), Task, "the job has ended");
        Ok(Channel::new(SimpleCommunicator::world(), Duration::from_micros(200)))
    }

    /// A duplicate of the world communicator, for a thread that communicates during computation.
    pub fn background() -> Channel {
        Channel::new(SimpleCommunicator::world().duplicate(), Duration::ZERO)
    }

    fn new(comm: SimpleCommunicator, spin_time: Duration) -> Channel {
        Channel { comm, spin_time, scratch: Cell::default() }
    }

    pub fn size(&self) -> usize {
        self.comm.size() as usize
    }

    /// Checks that all ranks are about to do `what`, and returns each one's `count`. Every
    /// collective starts with this, so ranks that call different ones get an error and do not hang.
    pub fn rendezvous(&self, what: &str, count: usize) -> Result<Vec<usize>> {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        let all = self.gather(&[hasher.finish(), count as u64]);
        let Some(other) = all.iter().position(|own| own[0] != all[0][0]) else {
            return Ok(all.iter().map(|own| own[1] as usize).collect());
        };
        // A description may be long, so the message quotes only the first line that differs.
        let [first, second] = [0, other].map(|rank| self.broadcast_text(rank, what));
        let same = first.lines().zip(second.lines()).take_while(|(a, b)| a == b).count();
        let [first, second] =
            [&first, &second].map(|text| text.lines().nth(same).unwrap_or("nothing more"));
        bail!(Argument, "the ranks differ: rank 0 has {first}, but rank {other} has {second}")
    }

    fn broadcast_text(&self, rank: usize, own: &str) -> String {
        let (root, mut bytes, mut len) =
            (self.comm.process_at_rank(rank as i32), own.as_bytes().to_vec(), own.len());
        root.broadcast_into(&mut len);
        bytes.resize(len, 0);
        root.broadcast_into(&mut bytes[..]);
        String::from_utf8_lossy(&bytes).into()
    }

    /// The sum of vectors. Sixteen-bit floats are added in `f32`.
    pub fn all_reduce(&self, own: &Tensor) -> Result<Tensor> {
        let mut result = Output::like(own, own.numel());
        for start in (0..own.numel()).step_by(CHUNK) {
            result.put(start, self.reduce_chunk(&chunk(own, start, CHUNK)?, 1)?)?;
        }
        result.finish()
    }

    /// This rank's segment of the sum of all ranks' vectors. `lens` has each segment's length.
    pub fn reduce_scatter(&self, own: &Tensor, lens: &[usize]) -> Result<Tensor> {
        let (segments, len) = (own.split_sizes(lens, 0)?, lens[self.rank()]);
        let mut result = Output::like(own, len);
        for (start, block) in self.rounds(lens) {
            let blocks = segments
                .iter()
                .map(|segment| padded(segment, start, block))
                .collect::<Result<Vec<_>>>()?;
            let sum = self.reduce_chunk(&Tensor::cat(&blocks, 0)?, self.size())?;
            result.put(start, chunk(&sum, 0, len.saturating_sub(start))?)?;
        }
        result.finish()
    }

    /// All ranks' vectors, which have these lengths, one after the other.
    pub fn all_gather(&self, own: &Tensor, lens: &[usize]) -> Result<Tensor> {
        let mut result = Output::like(own, lens.iter().sum());
        for (start, block) in self.rounds(lens) {
            let sent = padded(own, start, block)?.to_bytes()?;
            let mut received = vec![0; sent.len() * self.size()];
            self.comm.all_gather_into(&sent[..], &mut received[..]);
            let mut first = 0;
            for (bytes, &len) in received.chunks(sent.len()).zip(lens) {
                let whole = Tensor::from_bytes(bytes, own.dtype(), [block])?;
                result.put(first + start, chunk(&whole, 0, len.saturating_sub(start))?)?;
                first += len;
            }
        }
        result.finish()
    }

    /// The vector of the rank `root`.
    pub fn broadcast(&self, own: &Tensor, root: usize) -> Result<Tensor> {
        let mut result = Output::like(own, own.numel());
        for start in (0..own.numel()).step_by(CHUNK) {
            let sent = chunk(own, start, CHUNK)?;
            let mut bytes = sent.to_bytes()?;
            self.comm.process_at_rank(root as i32).broadcast_into(&mut bytes[..]);
            result.put(start, Tensor::from_bytes(&bytes, own.dtype(), sent.shape())?)?;
        }
        result.finish()
    }

    /// For each message, the start and the length of the block that it carries of every segment.
    fn rounds(&self, lens: &[usize]) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (longest, most) =
            (lens.iter().copied().max().unwrap_or(0), CHUNK.div_ceil(self.size()));
        (0..longest).step_by(most).map(move |start| (start, most.min(longest - start)))
    }

    /// All-reduces one message, or reduce-scatters it if it has several `segments`.
    fn reduce_chunk(&self, own: &Tensor, segments: usize) -> Result<Tensor> {
        match own.dtype() {
            DType::F64 => self.reduce_chunk_as::<f64>(own, segments),
            dtype if dtype.is_float() => self.reduce_chunk_as::<f32>(own, segments),
            _ => self.reduce_chunk_as::<i64>(own, segments),
        }
    }

    fn reduce_chunk_as<T: Element + Equivalence + Pod>(
        &self,
        own: &Tensor,
        segments: usize,
    ) -> Result<Tensor> {
        let (mut scratch, len) = (self.scratch.take(), own.numel() + own.numel() / segments);
        scratch.resize(scratch.len().max((len * size_of::<T>()).div_ceil(8)), 0);
        let (sent, sum) = cast_slice_mut::<_, T>(&mut scratch)[..len].split_at_mut(own.numel());
        internal::download(&own.detach().to_dtype(T::DTYPE)?, cast_slice_mut(sent))?;
        match segments {
            1 => self.comm.all_reduce_into(sent, sum, SystemOperation::sum()),
            _ => self.comm.reduce_scatter_block_into(sent, sum, SystemOperation::sum()),
        }
        let sum = Tensor::from_slice(sum, [sum.len()]);
        self.scratch.set(scratch);
        sum?.to_dtype(own.dtype())
    }
}

impl Ranks for Channel {
    fn rank(&self) -> usize {
        self.comm.rank() as usize
    }

    fn agree(&self, what: &str) -> Result<()> {
        self.rendezvous(what, 0).map(drop)
    }

    /// Ranks wait for slower ones here. MPI's blocking calls spin, so this polls and sleeps.
    fn gather(&self, numbers: &[u64]) -> Vec<Vec<u64>> {
        let (mut all, start) = (vec![0; numbers.len() * self.size()], Instant::now());
        mpi::request::scope(|scope| {
            let mut request = self.comm.immediate_all_gather_into(scope, numbers, &mut all[..]);
            while let Err(unfinished) = request.test() {
                request = unfinished;
                if start.elapsed() > self.spin_time {
                    std::thread::sleep((start.elapsed() / 8).min(Duration::from_millis(2)));
                }
            }
        });
        all.chunks(numbers.len()).map(Vec::from).collect()
    }

    fn all_succeed(&self, own: Result<()>) -> Result<()> {
        let failures = self.rendezvous("a result to share", own.is_err().into())?;
        let Some(rank) = failures.iter().position(|&failed| failed > 0) else { return Ok(()) };
        let cause = self
            .broadcast_text(rank, &own.as_ref().err().map(Error::to_string).unwrap_or_default());
        own.and(Err(Error::new(ErrorKind::Io, format!("on rank {rank}: {cause}"))))
    }
}

/// At most `len` elements from `start` on.
fn chunk(vector: &Tensor, start: usize, len: usize) -> Result<Tensor> {
    let start = start.min(vector.numel());
    vector.narrow(0, start, len.min(vector.numel() - start))
}

fn padded(vector: &Tensor, start: usize, len: usize) -> Result<Tensor> {
    let segment = chunk(vector, start, len)?;
    if segment.numel() == len {
        Ok(segment)
    } else {
        segment.pad([0, (len - segment.numel()) as isize])
    }
}

/// A result vector that is filled chunk by chunk.
struct Output {
    options: Create,
    device: faltung::Device,
    len: usize,
    vector: Option<Tensor>,
}

impl Output {
    fn like(other: &Tensor, len: usize) -> Output {
        Output { options: Create::like(other), device: other.device(), len, vector: None }
    }

    fn put(&mut self, start: usize, chunk: Tensor) -> Result<()> {
        let (mut chunk, range) =
            (chunk.to_device(self.device)?, start as isize..(start + chunk.numel()) as isize);
        if range.is_empty() {
            return Ok(());
        }
        if range.len() < self.len {
            let mut whole = self.finish()?;
            whole.slice_scatter_(chunk, 0, range)?;
            chunk = whole;
        }
        self.vector = Some(chunk);
        Ok(())
    }

    fn finish(&mut self) -> Result<Tensor> {
        self.vector.take().map_or_else(|| Tensor::zeros_with([self.len], self.options), Ok)
    }
}
