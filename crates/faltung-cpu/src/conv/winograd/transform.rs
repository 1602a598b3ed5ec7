//! The three linear maps of Toom-Cook correlation, along one axis and over a tile.
//!
//! With `P` points, `P - r + 1` outputs of `r` taps take `P` multiplications:
//!
//! ```text
//! y = moments(evaluate(w) ⊙ basis(x))        dw = moments(evaluate(dy) ⊙ basis(x))
//! ```
//!
//! The points are pairs `±a`, then 0 if `P` is even, and last infinity. A pair shares its even and
//! odd terms, which halves the arithmetic. All loops here have constant bounds and coefficients,
//! and compile to straight formulas.

#![expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]

use crate::conv::rounding::may_have_fill;
use crate::finish::Finish;
use crate::simd::{Isa, MAX_LANES, Simd, Vector, vectorize};

type Lanes<S> = Vector<f32, S>;

const MAX_POINTS: usize = 8;
const MAX_PAIRS: usize = 3;
/// The channels that go through both passes at once, so that what lies between stays in L1.
const PIECE: usize = 4 * MAX_LANES;

/// The coefficients for `P` points.
struct Points<const P: usize>;

impl<const P: usize> Points<P> {
    const PAIRS: usize = (P - 1) / 2;
    /// 1 if zero is a point, and else 0.
    const ZERO: usize = (P - 1) % 2;
    /// The `a` of each pair: the sixteenths that amplify rounding errors least, over all schemes.
    const A: [f64; MAX_PAIRS] = match P {
        5 => [0.5, 1.1875, 0.0],
        6 => [0.6875, 1.4375, 0.0],
        _ => [1.0, 0.5, 2.0],
    };

    /// `POWERS[j][k] = aⱼᵏ`
    const POWERS: [[f32; MAX_POINTS]; MAX_PAIRS] = {
        let (mut powers, mut i) = ([[1.0; MAX_POINTS]; MAX_PAIRS], 0);
        while i < MAX_PAIRS * MAX_POINTS {
            let (j, k) = (i / MAX_POINTS, i % MAX_POINTS);
            powers[j][k] = if k == 0 { 1.0 } else { powers[j][k - 1] * Self::A[j] as f32 };
            i += 1;
        }
        powers
    };

    /// For each `j`, the coefficients in `x²` of `Qⱼ = Π (x² - aᵢ²)` over all `i` but `j`, and the
    /// factor that makes the basis polynomials of `±aⱼ` one there. Row `PAIRS` leaves out no `i`,
    /// and has the factor for the point zero.
    const PRODUCTS: [([f32; MAX_PAIRS + 1], f32); MAX_PAIRS + 1] = {
        let (mut rows, mut j) = ([([0.0; MAX_PAIRS + 1], 0.0); MAX_PAIRS + 1], 0);
        while j <= Self::PAIRS {
            let at = if j < Self::PAIRS { Self::A[j] } else { 0.0 };
            let mut value = if j == Self::PAIRS {
                1.0
            } else if Self::ZERO == 1 {
                2.0 * at * at
            } else {
                2.0 * at
            };
            let (mut q, mut i) = ([1.0, 0.0, 0.0, 0.0], 0);
            while i < Self::PAIRS {
                if i != j {
                    let root = Self::A[i] * Self::A[i];
                    q = [-root * q[0], q[0] - root * q[1], q[1] - root * q[2], q[2] - root * q[3]];
                    value *= at * at - root;
                }
                i += 1;
            }
            rows[j] = ([q[0] as f32, q[1] as f32, q[2] as f32, q[3] as f32], (1.0 / value) as f32);
            j += 1;
        }
        rows
    };

    /// Weighs `P` pixels by the coefficients of each point's Lagrange polynomial.
    #[inline(always)]
    fn basis<S: Simd>(simd: S, x: [Lanes<S>; P]) -> [Lanes<S>; P] {
        let mut result = x;
        for j in 0..Self::PAIRS {
            let ((q, scale), a) = (Self::PRODUCTS[j], Self::POWERS[j][1]);
            let low = weigh(simd, &q[..Self::PAIRS], &x[Self::ZERO..]);
            let high = weigh(simd, &q[..Self::PAIRS], &x[Self::ZERO + 1..]);
            let (even, odd) = if Self::ZERO == 1 {
                ((high, scale), (low, scale * a))
            } else {
                ((low, scale * a), (high, scale))
            };
            let shared = even.0 * Lanes::splat(simd, even.1);
            result[2 * j] = odd.0.mul_add(Lanes::splat(simd, odd.1), shared);
            result[2 * j + 1] = odd.0.mul_add(Lanes::splat(simd, -odd.1), shared);
        }
        let (q, scale) = Self::PRODUCTS[Self::PAIRS];
        if Self::ZERO == 1 {
            for k in 1..=Self::PAIRS {
                let sum = if k == 1 { x[0] } else { result[P - 2] };
                result[P - 2] = x[2 * k].mul_add(Lanes::splat(simd, q[k] * scale), sum);
            }
        }
        result[P - 1] = weigh(simd, &q[..=Self::PAIRS], &x[Self::ZERO..]);
        result
    }

    /// The polynomial with `N` coefficients at each point. At infinity that is the last of them.
    #[inline(always)]
    fn evaluate<S: Simd, const N: usize>(simd: S, c: [Lanes<S>; N]) -> [Lanes<S>; P] {
        let mut result = [c[0]; P];
        for j in 0..Self::PAIRS {
            let (powers, mut sums) = (Self::POWERS[j], [c[0], c[1 % N]]);
            for k in 2..N {
                sums[k % 2] = c[k].mul_add(Lanes::splat(simd, powers[k - k % 2]), sums[k % 2]);
            }
            result[2 * j] = sums[1].mul_add(Lanes::splat(simd, powers[1]), sums[0]);
            result[2 * j + 1] = sums[1].mul_add(Lanes::splat(simd, -powers[1]), sums[0]);
        }
        result[P - 1] = c[N - 1];
        result
    }

    /// The transpose of [`evaluate`](Self::evaluate): the sums of `value * pointᵏ`.
    #[inline(always)]
    fn moments<S: Simd, const N: usize>(simd: S, values: [Lanes<S>; P]) -> [Lanes<S>; N] {
        let mut result = [values[P - 1]; N];
        for j in 0..Self::PAIRS {
            let terms = [values[2 * j] + values[2 * j + 1], values[2 * j] - values[2 * j + 1]];
            for k in 0..N {
                let (term, power) = (terms[k % 2], Lanes::splat(simd, Self::POWERS[j][k]));
                result[k] = match (j, k) {
                    (0, 0) if Self::ZERO == 1 => term + values[P - 2],
                    (0, 0) => term,
                    (_, 0) => term + result[0],
                    (0, _) if k < N - 1 => term * power,
                    _ => term.mul_add(power, result[k]),
                };
            }
        }
        result
    }
}

/// `Σ q[k] x[2k]`, where the last of `q` is 1.
#[inline(always)]
fn weigh<S: Simd>(simd: S, q: &[f32], x: &[Lanes<S>]) -> Lanes<S> {
    let mut sum = x[2 * (q.len() - 1)];
    for k in (0..q.len() - 1).rev() {
        sum = x[2 * k].mul_add(Lanes::splat(simd, q[k]), sum);
    }
    sum
}

/// Pixels or points with adjacent channels, and the distances between rows and between columns.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub start: *mut f32,
    pub steps: [isize; 2],
}

impl Grid {
    #[inline(always)]
    pub fn offset(self, elements: isize) -> Grid {
        Grid { start: self.start.wrapping_offset(elements), ..self }
    }

    #[inline(always)]
    fn transposed(self) -> Grid {
        Grid { steps: [self.steps[1], self.steps[0]], ..self }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_offset(row as isize * self.steps[0] + column as isize * self.steps[1])
    }
}

/// One map, applied to each of `rows` rows.
#[derive(Clone, Copy)]
struct Rows {
    to: Grid,
    from: Grid,
    rows: usize,
    channels: usize,
    /// Into the points: whether to look for fill values.
    checks: bool,
    /// For moments: how many to keep, a value for each channel to add to them, and what follows.
    kept: usize,
    bias: Option<*const f32>,
    finish: Finish<f32>,
}

/// Applies a map, and tells whether it may have read a fill value.
type Kernel = unsafe fn(Isa, &Rows) -> bool;

impl Rows {
    /// Into the points: it reads just the channels, and writes whole vectors.
    #[inline(always)]
    unsafe fn enter<S: Simd, const N: usize, const P: usize>(
        self,
        simd: S,
        map: impl Fn([Lanes<S>; N]) -> [Lanes<S>; P],
    ) -> bool {
        let mut squares = Lanes::zero(simd);
        self.each_vector::<S>(
            #[inline(always)]
            |to, from, _, count| {
                let mut values = [Lanes::zero(simd); N];
                // SAFETY: the caller's grids have these rows, columns and channels.
                unsafe {
                    for i in 0..N {
                        values[i] = Lanes::load_up_to(simd, from.at(0, i), count);
                    }
                    if self.checks {
                        let mut own = values[0] * values[0];
                        for i in 1..N {
                            own = values[i].mul_add(values[i], own);
                        }
                        squares = squares + own;
                    }
                    let results = map(values);
                    for i in 0..P {
                        results[i].store(to.at(0, i));
                    }
                }
            },
        );
        self.checks && may_have_fill(squares)
    }

    /// Out of the points.
    #[inline(always)]
    unsafe fn leave<S: Simd, const P: usize, const N: usize>(self, simd: S) -> bool {
        self.each_vector::<S>(
            #[inline(always)]
            |to, from, channel, count| {
                let mut values = [Lanes::zero(simd); P];
                // SAFETY: the caller's grids and bias have these rows, columns and channels.
                unsafe {
                    for i in 0..P {
                        values[i] = Lanes::load_up_to(simd, from.at(0, i), count);
                    }
                    let mut results = Points::<P>::moments::<S, N>(simd, values);
                    if let Some(bias) = self.bias {
                        let bias = Lanes::load_up_to(simd, bias.add(channel), count);
                        for i in 0..N {
                            results[i] = results[i] + bias;
                        }
                    }
                    if self.kept == N {
                        self.finish.store(
                            simd,
                            [results],
                            #[inline(always)]
                            |_, i| (to.at(0, i), count),
                        );
                    } else {
                        for i in 0..N - 1 {
                            if i < self.kept {
                                self.finish.store(
                                    simd,
                                    [[results[i]]],
                                    #[inline(always)]
                                    |_, _| (to.at(0, i), count),
                                );
                            }
                        }
                    }
                }
            },
        );
        false
    }

    /// Calls `visit(to, from, channel, count)`. Only for the last vector is `count` not a constant.
    #[inline(always)]
    fn each_vector<S: Simd>(self, mut visit: impl FnMut(Grid, Grid, usize, usize)) {
        let lanes = Lanes::<S>::LANES;
        let whole = self.channels - self.channels % lanes;
        for row in 0..self.rows {
            let [to, from] =
                [self.to, self.from].map(|grid| grid.offset(row as isize * grid.steps[0]));
            let mut channel = 0;
            while channel < whole {
                visit(to.offset(channel as isize), from.offset(channel as isize), channel, lanes);
                channel += lanes;
            }
            if whole < self.channels {
                visit(
                    to.offset(whole as isize),
                    from.offset(whole as isize),
                    whole,
                    self.channels % lanes,
                );
            }
        }
    }
}

/// Which map to apply.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Map {
    Basis,
    Evaluate,
    Moments,
}

/// The kernel between `points` points and `len` pixels or coefficients.
fn kernel(map: Map, points: usize, len: usize) -> Kernel {
    macro_rules! kernels {
        ($($P:literal: $($N:literal)*;)*) => {
            // SAFETY: each closure is as unsafe to call as a `Kernel` is.
            unsafe {
                match (map, points, len) {
                    $(
                        (Map::Basis, $P, _) => |isa, &rows| vectorize!(isa, |simd| {
                            rows.enter(simd, #[inline(always)] |x| Points::<$P>::basis(simd, x))
                        }),
                        $(
                            (Map::Evaluate, $P, $N) => |isa, &rows| vectorize!(isa, |simd| {
                                rows.enter(simd, #[inline(always)] |c| Points::<$P>::evaluate::<_,
                                    $N>(simd, c))
                            }),
                            (Map::Moments, $P, $N) => |isa,
                                &rows| vectorize!(isa, |simd| rows.leave::<_, $P, $N>(simd)),
                        )*
                    )*
                    _ => unreachable!("no scheme has {points} points and {len} taps or outputs"),
                }
            }
        };
    }
    kernels! {
        4: 2 3;
        5: 2 3 4;
        6: 2 3 4 5;
        8: 3 4 5 6;
    }
}

/// A map along both axes of a tile. Along an axis with one point, it changes nothing.
pub(super) struct Transform {
    isa: Isa,
    /// The rows and columns that it reads, and those that it writes.
    from: [usize; 2],
    to: [usize; 2],
    kernels: [Option<Kernel>; 2],
}

#[repr(align(64))]
struct Between([f32; MAX_POINTS * MAX_POINTS * PIECE]);

impl Transform {
    /// The map between `points` and `len` pixels or coefficients on each axis.
    pub fn new(isa: Isa, map: Map, points: [usize; 2], len: [usize; 2]) -> Transform {
        let (from, to) = if map == Map::Moments { (points, len) } else { (len, points) };
        let kernels =
            [0, 1].map(|axis| (points[axis] > 1).then(|| kernel(map, points[axis], len[axis])));
        Transform { isa, from, to, kernels }
    }

    /// Takes one tile into the points, and tells whether it may hold a fill value.
    ///
    /// # Safety
    /// `from` is readable for the channels, and `to` is writable for whole vectors of them.
    #[inline]
    pub unsafe fn enter(&self, to: Grid, from: Grid, channels: usize) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.apply(to, from, channels, self.to, (None, Finish::NOTHING)) }
    }

    /// Takes one tile out of the points, as far as `kept` rows and columns.
    ///
    /// # Safety
    /// `from` and `bias` are readable for the channels, and `to` is writable.
    #[inline]
    pub unsafe fn apply(
        &self,
        to: Grid,
        from: Grid,
        channels: usize,
        kept: [usize; 2],
        (bias, finish): (Option<*const f32>, Finish<f32>),
    ) -> bool {
        let along_rows =
            Rows { to, from, rows: kept[0], channels, checks: true, kept: kept[1], bias, finish };
        let down_columns = Rows {
            to: to.transposed(),
            from: from.transposed(),
            rows: self.from[1],
            kept: kept[0],
            ..along_rows
        };
        // SAFETY: the caller's promise. The first pass writes all of `between` that the second
        // reads.
        unsafe {
            let (first, second) = match self.kernels {
                [Some(first), Some(second)] => (first, second),
                [Some(only), None] => return only(self.isa, &down_columns),
                [None, Some(only)] => return only(self.isa, &along_rows),
                [None, None] => unreachable!("a scheme transforms at least one axis"),
            };
            let mut between = std::mem::MaybeUninit::<Between>::uninit();
            let start = (&raw mut (*between.as_mut_ptr()).0).cast();
            let between = Grid { start, steps: [(self.from[1] * PIECE) as isize, PIECE as isize] };
            let mut has_fill = false;
            for channel in (0..channels).step_by(PIECE) {
                let (channels, bias) =
                    (PIECE.min(channels - channel), bias.map(|bias| bias.add(channel)));
                let from = down_columns.from.offset(channel as isize);
                has_fill |= first(
                    self.isa,
                    &Rows {
                        to: between.transposed(),
                        from,
                        channels,
                        bias: None,
                        finish: Finish::NOTHING,
                        ..down_columns
                    },
                );
                second(
                    self.isa,
                    &Rows {
                        to: to.offset(channel as isize),
                        from: between,
                        channels,
                        bias,
                        checks: false,
                        ..along_rows
                    },
                );
            }
            has_fill
        }
    }
}
