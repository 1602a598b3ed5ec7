//! Winograd's transforms: the loops that apply a Toom-Cook matrix along each axis of many tiles.

#![expect(clippy::needless_range_loop, reason = "constant indices keep the arrays in registers")]

use std::mem::MaybeUninit;

use super::toom_cook::{Lanes, MAX_POINTS, Points};
use crate::conv::rounding::may_have_fill;
use crate::gemm::Sink;
use crate::simd::{Isa, MAX_LANES, Ptr, Simd, vectorize};
use crate::view::Address;

/// The channels that go through both passes at once, so that what lies between stays in L1.
const PIECE: usize = 4 * MAX_LANES;

/// Pixels or points with adjacent channels, and the distances between rows and between columns.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub start: Ptr<f32>,
    pub steps: [isize; 2],
}

impl Grid {
    #[inline(always)]
    pub fn offset(self, elements: isize) -> Grid {
        Grid { start: self.start.offset(elements), ..self }
    }

    #[inline]
    pub fn sink(self) -> Sink {
        Sink::plain(Address::new(self.start))
    }
}

/// Where one tile lies in the sink and in the source, and the rows and columns of its result that
/// are stored.
#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub to: isize,
    pub from: isize,
    pub kept: [usize; 2],
}

/// One matrix, applied to each row of some tiles.
#[derive(Clone, Copy)]
struct Rows {
    to: Sink,
    to_steps: [isize; 2],
    from: Grid,
    /// Whether a tile's offsets apply to the sink and to the source. They do not to the buffer
    /// between two passes.
    moves: [bool; 2],
    /// The axis of the tile that a row runs along.
    axis: usize,
    /// The rows of a tile, if not as many as are kept.
    rows: Option<usize>,
    channels: usize,
    /// Into the points: whether to look for fill values.
    checks: bool,
    /// Out of the points: the distance in the sink to what is prefetched for a later tile, or 0.
    ahead: isize,
}

/// Applies a matrix, and tells whether it may have read a fill value.
type Kernel = unsafe fn(Isa, &Rows, &[Tile]) -> bool;

impl Rows {
    /// # Safety
    /// The source has the rows, with `N` columns of the channels. The sink is plain, and has `P`
    /// columns of whole vectors.
    #[inline(always)]
    unsafe fn into_points<S: Simd, const WHOLE: bool, const N: usize, const P: usize>(
        self,
        simd: S,
        tiles: &[Tile],
        matrix: impl Fn([Lanes<S>; N]) -> [Lanes<S>; P],
    ) -> bool {
        let mut squares = Lanes::zero(simd);
        self.each_vector::<S, WHOLE>(
            tiles,
            #[inline(always)]
            |row, from, channel, count, _| {
                let to = self.to.start.cast().offset(row).add(channel);
                let mut values = [Lanes::zero(simd); N];
                // SAFETY: the caller's promise.
                unsafe {
                    for i in 0..N {
                        let pixel = from.offset(i as isize * self.from.steps[1]);
                        values[i] = match WHOLE {
                            true => Lanes::load_up_to(simd, pixel, count),
                            false => Lanes::load_first(simd, pixel, count),
                        };
                    }
                    if self.checks {
                        let mut own = values[0] * values[0];
                        for i in 1..N {
                            own = values[i].mul_add(values[i], own);
                        }
                        squares = squares + own;
                    }
                    let results = matrix(values);
                    for i in 0..P {
                        results[i].store(to.offset(i as isize * self.to_steps[1]));
                    }
                }
            },
        );
        self.checks && may_have_fill(squares)
    }

    /// # Safety
    /// The source has the rows, with `P` columns of the channels, and the sink has those kept.
    #[inline(always)]
    unsafe fn out_of_points<S: Simd, const P: usize, const N: usize>(
        self,
        simd: S,
        tiles: &[Tile],
    ) -> bool {
        self.each_vector::<S, true>(
            tiles,
            #[inline(always)]
            |row, from, channel, count, kept| {
                let mut values = [Lanes::zero(simd); P];
                let (mut tile, mut pixels) = ([[Lanes::zero(simd)]; N], [0; N]);
                // SAFETY: the caller's promise.
                unsafe {
                    for i in 0..P {
                        let point = from.offset(i as isize * self.from.steps[1]);
                        values[i] = Lanes::load_up_to(simd, point, count);
                    }
                    let results = Points::<P>::moments::<S, N>(simd, values);
                    for i in 0..N {
                        (tile[i], pixels[i]) = ([results[i]], row + i as isize * self.to_steps[1]);
                    }
                    if self.ahead != 0 {
                        for i in 0..N {
                            self.to.prefetch::<f32>(simd, pixels[i] + self.ahead, channel);
                        }
                    }
                    // Results beyond the image's edge repeat the store of the last one kept.
                    if kept < N {
                        std::hint::cold_path();
                        for i in 1..N {
                            if i >= kept {
                                (tile[i], pixels[i]) = (tile[i - 1], pixels[i - 1]);
                            }
                        }
                    }
                    self.to.store(simd, tile, pixels, channel, count);
                }
            },
        );
        false
    }

    /// Calls `visit(offset of the sink's row, source, channel, lanes, results kept)` for each vector
    /// of each row. With `WHOLE`, whole vectors get a loop of their own, in which the lanes are a
    /// constant.
    #[inline(always)]
    fn each_vector<S: Simd, const WHOLE: bool>(
        &self,
        tiles: &[Tile],
        mut visit: impl FnMut(isize, Ptr<f32>, usize, usize, usize),
    ) {
        if const { !S::TUNED } {
            unreachable!("only tuned instruction sets are offered Winograd's algorithm");
        }
        let (lanes, axis) = (Lanes::<S>::LANES, self.axis % 2);
        for tile in tiles {
            let mut to = if self.moves[0] { tile.to } else { 0 };
            let mut from = self.from.start.offset(if self.moves[1] { tile.from } else { 0 });
            let kept = tile.kept[axis];
            for _ in 0..self.rows.unwrap_or(tile.kept[1 - axis]) {
                let mut channel = 0;
                while const { WHOLE } && channel + lanes <= self.channels {
                    visit(to, from.add(channel), channel, lanes, kept);
                    channel += lanes;
                }
                while channel < self.channels {
                    let count = if WHOLE {
                        self.channels % lanes
                    } else {
                        lanes.min(self.channels - channel)
                    };
                    visit(to, from.add(channel), channel, count, kept);
                    channel += lanes;
                }
                (to, from) = (to + self.to_steps[0], from.offset(self.from.steps[0]));
            }
        }
    }
}

/// The input, the filter and the output transform.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Matrix {
    B,
    G,
    A,
}

/// The kernel between `points` points and `len` pixels or taps.
fn kernel(matrix: Matrix, points: usize, len: usize) -> Kernel {
    macro_rules! kernels {
        ($($P:literal: $($N:literal)*;)*) => {
            // SAFETY: each closure is as unsafe to call as a `Kernel` is.
            unsafe {
                match (matrix, points, len) {
                    $((Matrix::B, $P, _) => |isa, rows, tiles| vectorize!(isa, |simd| {
                        rows.into_points::<_, true, _, _>(simd, tiles, #[inline(always)] |x| {
                            Points::<$P>::basis(simd, x)
                        })
                    }),
                    $((Matrix::G, $P, $N) => |isa, rows, tiles| vectorize!(isa, |simd| {
                        rows.into_points::<_, false, _, _>(simd, tiles, #[inline(always)] |w| {
                            Points::<$P>::evaluate::<_, $N>(simd, w)
                        })
                    }),
                    (Matrix::A, $P, $N) => |isa, rows, tiles| vectorize!(isa, |simd| {
                        rows.out_of_points::<_, $P, $N>(simd, tiles)
                    }),)*)*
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

/// A matrix along both axes of a tile. Along an axis with one point, it changes nothing.
pub(super) struct Transform {
    isa: Isa,
    points: [usize; 2],
    /// The rows and columns that it writes.
    results: [usize; 2],
    /// The columns that it reads.
    columns: usize,
    kernels: [Option<Kernel>; 2],
}

/// A tile between the pass down its columns and the pass along its rows.
#[repr(align(64))]
struct Between(#[expect(dead_code)] [f32; MAX_POINTS * MAX_POINTS * PIECE]);

impl Transform {
    /// The transform between `points` and `len` pixels or taps on each axis.
    pub fn new(isa: Isa, matrix: Matrix, points: [usize; 2], len: [usize; 2]) -> Transform {
        let along = |axis: usize| kernel(matrix, points[axis], len[axis]);
        let kernels = [0, 1].map(|axis| (points[axis] > 1).then(|| along(axis)));
        let (results, columns) =
            if matrix == Matrix::A { (len, points[1]) } else { (points, len[1]) };
        Transform { isa, points, results, columns, kernels }
    }

    /// A tile whose results are all stored.
    pub fn whole_tile(&self, to: isize, from: isize) -> Tile {
        Tile { to, from, kept: self.results }
    }

    /// Applies the transform to some tiles, and tells whether they may hold a fill value.
    ///
    /// # Safety
    /// At each tile, `from` is readable for the channels. The sink has those at these steps, and
    /// for `Bᵀ` and `G` whole vectors of them.
    pub unsafe fn apply(
        &self,
        to: Sink,
        to_steps: [isize; 2],
        from: Grid,
        channels: usize,
        tiles: &[Tile],
    ) -> bool {
        let swapped = |[rows, columns]: [isize; 2]| [columns, rows];
        // The result is far from the cache, and its stores would wait for it one after the other.
        let ahead = match tiles {
            [first, second, ..] => (second.to - first.to) * if self.points[0] > 1 { 2 } else { 4 },
            _ => 0,
        };
        let (moves, checks) = ([true; 2], true);
        let along_rows =
            Rows { to, to_steps, from, moves, axis: 1, rows: None, channels, checks, ahead };
        let from = Grid { steps: swapped(from.steps), ..from };
        let (to_steps, rows) = (swapped(to_steps), Some(self.columns));
        let down_columns = Rows { to_steps, from, axis: 0, rows, ..along_rows };
        // SAFETY: the caller's promise. The first pass writes all that the second reads.
        unsafe {
            let (first, second) = match self.kernels {
                [Some(first), Some(second)] => (first, second),
                [Some(only), None] => return only(self.isa, &down_columns, tiles),
                [None, Some(only)] => return only(self.isa, &along_rows, tiles),
                [None, None] => unreachable!("a scheme transforms at least one axis"),
            };
            let mut room = MaybeUninit::<Between>::uninit();
            let steps = [(self.columns * PIECE) as isize, PIECE as isize];
            let between = Grid { start: Ptr::new(room.as_mut_ptr(), 1).cast(), steps };
            let mut has_fill = false;
            for channel in (0..channels).step_by(PIECE) {
                let channels = PIECE.min(channels - channel);
                let first_rows = Rows {
                    to: between.sink(),
                    to_steps: swapped(steps),
                    from: from.offset(channel as isize),
                    moves: [false, true],
                    channels,
                    ahead: 0,
                    ..down_columns
                };
                let second_rows = Rows {
                    to: to.at(0, channel),
                    from: between,
                    moves: [true, false],
                    channels,
                    checks: false,
                    ..along_rows
                };
                for tile in tiles.chunks(1) {
                    has_fill |= first(self.isa, &first_rows, tile);
                    second(self.isa, &second_rows, tile);
                }
            }
            has_fill
        }
    }
}
