// The implicit GEMM that matrix multiplication and all passes of a convolution share:
//
//     result[group, row, column] = sum over terms of a[group, row, term] b[group, term, column]
//
// The matrices are read in place. Each of the four indices runs over up to four dimensions. Each
// dimension has a stride in every array, and in the pixel coordinates of `a`. Where those are
// outside the image, `a` is zero, which is a convolution's padding.

// `at` has the offsets in `a`, `b`, the result and the bias.
struct Position { at: vec4i, pixel: vec3i }
struct Dim { at: vec4i, pixel: vec3i, size: i32 }

const GROUPS = 0;
const ROWS = 1;
const COLUMNS = 2;
const TERMS = 3;

struct Params {
    // Four for each index, the fastest first.
    dims: array<Dim, 16>,
    origin: Position,
    counts: vec4i,
    image: vec3i,
    // Split-K: each split sums `split_len` terms, and gemm_split_k.wgsl adds the partial sums.
    splits: i32,
    split_len: i32,
    factor: f32,
    // For each operand, whether its terms lie closer in memory than its rows or columns.
    a_is_k_major: i32,
    b_is_k_major: i32,
}

// Moves `position` by `value` steps of one of the four indices.
fn advance(position: Position, index: i32, value: i32) -> Position {
    let first = p.dims[4 * index];
    let second = p.dims[4 * index + 1];
    let third = p.dims[4 * index + 2];
    let fourth = p.dims[4 * index + 3];
    let q1 = u32(value) / u32(first.size);
    let q2 = q1 / u32(second.size);
    let q3 = q2 / u32(third.size);
    let rests = vec4(value, i32(q1), i32(q2), i32(q3));
    let n = rests - vec4(rests.yzw * vec3(first.size, second.size, third.size), 0);
    return Position(
        position.at + n.x * first.at + n.y * second.at + n.z * third.at + n.w * fourth.at,
        position.pixel + n.x * first.pixel + n.y * second.pixel + n.z * third.pixel + n.w * fourth.pixel,
    );
}

fn padded_a(at: i32, pixel: vec3i) -> f32 {
    if all(vec3u(pixel) < vec3u(p.image)) {
        return a(at);
    }
    return 0.0;
}

// Results are numbered with the columns fastest, then the groups, the rows and the splits.
fn result_count() -> i32 {
    return p.counts[COLUMNS] * p.counts[GROUPS] * p.counts[ROWS];
}

fn result_position(number: i32) -> Position {
    let line = number / p.counts[COLUMNS];
    let row = advance(advance(p.origin, GROUPS, line % p.counts[GROUPS]), ROWS, line / p.counts[GROUPS]);
    return advance(row, COLUMNS, number % p.counts[COLUMNS]);
}

fn epilogue(position: Position, number: i32, sum: f32) {
    if has_partial {
        set_partial(number, sum);
    } else {
        let whole = sum + bias(position.at.w) + residual(position.at.z);
        set_result(position.at.z, formula(Operands(whole, 0.0, 0.0, 0.0, 0.0, p.factor)));
    }
}
