//! Training with [`faltung`] across processes and machines. Start the program with `mpirun`.
//!
//! ```
//! use faltung::data::Dataset;
//! use faltung::{Result, Tensor, nn, optim};
//! use faltung_mpi::DataParallel;
//!
//! fn main() -> Result<()> {
//!     faltung_mpi::run(|world| {
//!         faltung::manual_seed(0);
//!         let data = (Tensor::randn([100, 4])?, Tensor::randint(0, 3, [100])?);
//!         let net = nn::Linear::new(4, 3)?;
//!         let mut parallel = DataParallel::new(world, &net)?;
//!         let mut adam = optim::AdamW::new(&net);
//!         for batch in world.share(data.batches(32).shuffled())? {
//!             let (x, labels) = batch?;
//!             let loss = net.forward(&x)?.cross_entropy(&labels)?;
//!             adam.step(&parallel.backward(&loss, labels.numel())?)?;
//!         }
//!         Ok(())
//!     })
//! }
//! ```
//!
//! Nearly all here is *collective*: every rank must call it, in the same order. Ranks that do not
//! are told what each was about to do, and do not hang.

#![forbid(unsafe_code)]

mod buckets;
mod channel;
mod collectives;
mod cores;
mod embedding;
mod launcher;
mod parallel;
mod world;

pub use embedding::ShardedEmbedding;
pub use parallel::DataParallel;
pub use world::{World, run};

/// Runs the manual's program as a test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/distributed.md")]
struct Manual;
