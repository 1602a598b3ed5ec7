use std::hash::{BuildHasher, RandomState};

use crate::{Result, Tensor};

/// A source of random numbers that gives the same ones on every machine, with any number of
/// threads.
///
/// It only counts its draws: each is a ChaCha8 stream of its own, keyed by the seed and that count.
/// So a clone replays the same numbers. Use it through [`with_generator`](crate::with_generator).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generator {
    seed: u64,
    /// Tells apart the generators that were split from one.
    lineage: u128,
    draws: u64,
}

impl Generator {
    /// The generator that [`manual_seed`](crate::manual_seed) would install.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_ne!(Generator::new(1), Generator::new(2));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(seed: u64) -> Generator {
        Generator { seed, lineage: 0, draws: 0 }
    }

    pub(crate) fn from_entropy() -> Generator {
        Generator::new(RandomState::new().hash_one(0))
    }

    /// A generator whose numbers are independent of this one's, for another thread or a data
    /// loader.
    ///
    /// ```
    /// # use faltung::*;
    /// let mut parent = Generator::new(1);
    /// let mut draw = || with_generator(&mut parent.split(), || Tensor::rand([3]));
    /// assert_ne!(draw()?, draw()?);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn split(&mut self) -> Generator {
        // 2¹²⁸ over the golden ratio, made odd, spreads small differences over all the bits.
        const SPREAD: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
        self.draws = self.draws.wrapping_add(1);
        let lineage = (self.lineage.rotate_left(64) ^ u128::from(self.draws)).wrapping_mul(SPREAD);
        Generator { seed: self.seed, lineage, draws: 0 }
    }

    /// The whole state, as a checkpoint holds it.
    pub(crate) fn to_words(&self) -> [u64; 4] {
        [self.seed, self.lineage as u64, (self.lineage >> 64) as u64, self.draws]
    }

    pub(crate) fn from_words([seed, low, high, draws]: [u64; 4]) -> Generator {
        Generator { seed, lineage: u128::from(high) << 64 | u128::from(low), draws }
    }

    pub(crate) fn to_tensor(&self) -> Result<Tensor> {
        Tensor::new(self.to_words().map(u64::cast_signed))
    }

    pub(crate) fn from_tensor(words: &Tensor) -> Result<Generator> {
        let words = words.to_vec::<i64>()?;
        Ok(Generator::from_words(std::array::from_fn(|index| words[index].cast_unsigned())))
    }

    /// The generator for a rank: this one for rank 0, and an independent one for each other rank.
    pub(crate) fn for_rank(&self, rank: usize) -> Generator {
        let draws = self.draws ^ (rank as u64).reverse_bits();
        if rank == 0 { self.clone() } else { Generator { draws, ..*self }.split() }
    }

    /// Advances the generator, and returns the ChaCha8 key for one random tensor.
    pub(crate) fn next_key(&mut self) -> [u64; 4] {
        self.draws = self.draws.wrapping_add(1);
        self.to_words()
    }
}
