use crate::simd::{Float, Simd, Vector};

/// What is done to a complete sum before it is stored: a residual is added, and it is held between
/// zero and a ceiling.
#[derive(Clone, Copy)]
pub(crate) struct Finish<T> {
    /// Moved by a result's address, this points at its residual.
    residual: Option<*const T>,
    ceiling: Option<T>,
}

impl<T: Float> Finish<T> {
    pub const NOTHING: Finish<T> = Finish { residual: None, ceiling: None };

    /// `starts` are those of the result and of the residual, which have one layout.
    pub fn new(starts: Option<[*mut T; 2]>, ceiling: Option<T>) -> Finish<T> {
        let residual =
            starts.map(|[result, residual]| residual.wrapping_byte_sub(result.addr()).cast_const());
        Finish { residual, ceiling }
    }

    /// This for the last of several terms, and nothing for the others.
    #[inline(always)]
    pub fn if_last(self, is_last: bool) -> Finish<T> {
        if is_last { self } else { Finish::NOTHING }
    }

    /// Finishes and stores rows of vectors. `place(row, vector)` gives where each goes, and how many
    /// of its lanes do.
    ///
    /// # Safety
    /// Those are writable, and unless this is nothing, elements of the result that `new` was given.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]
    pub unsafe fn store<S: Simd, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        mut sums: [[Vector<T, S>; VECTORS]; ROWS],
        place: impl Fn(usize, usize) -> (*mut T, usize),
    ) {
        if let Some(residual) = self.residual {
            for row in 0..ROWS {
                for v in 0..VECTORS {
                    let (to, count) = place(row, v);
                    // SAFETY: the residual has each element that the result has.
                    let term = unsafe {
                        Vector::load_up_to(simd, residual.wrapping_byte_add(to.addr()), count)
                    };
                    sums[row][v] = sums[row][v] + term;
                }
            }
        }
        if let Some(ceiling) = self.ceiling {
            let (low, high) = (Vector::zero(simd), Vector::splat(simd, ceiling));
            for row in 0..ROWS {
                for v in 0..VECTORS {
                    sums[row][v] = sums[row][v].clamp(low, high);
                }
            }
        }
        for row in 0..ROWS {
            for v in 0..VECTORS {
                let (to, count) = place(row, v);
                // SAFETY: the caller's promise.
                unsafe { sums[row][v].store_up_to(to, count) };
            }
        }
    }
}
