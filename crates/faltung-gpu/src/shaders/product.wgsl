// What the kernels for matrix products and convolutions share:
//
//     result[group, row, column] = sum over terms of left[group, row, term] right[group, term, column]
//
// No matrix is stored. Each of the four indices has up to four digits, and each digit moves the
// place in the arrays and the left operand's pixel. Outside its picture, the left operand is zero.

// `at` is in the left and right operands, the result and the bias.
struct Place { at: vec4i, pixel: vec3i }
struct Digit { at: vec4i, pixel: vec3i, size: i32 }

const GROUPS = 0;
const ROWS = 1;
const COLUMNS = 2;
const TERMS = 3;

struct Params {
    // Four for each index, the fastest first.
    digits: array<Digit, 16>,
    origin: Place,
    counts: vec4i,
    picture: vec3i,
    // The terms are split into so many parts of `span`, whose sums a further kernel adds.
    parts: i32,
    span: i32,
    factor: f32,
    // For each operand, whether its terms lie closer in memory than its rows or columns.
    left_by_terms: i32,
    right_by_terms: i32,
}

fn moved(place: Place, index: i32, value: i32) -> Place {
    let first = p.digits[4 * index];
    let second = p.digits[4 * index + 1];
    let third = p.digits[4 * index + 2];
    let fourth = p.digits[4 * index + 3];
    let b = u32(value) / u32(first.size);
    let c = b / u32(second.size);
    let d = c / u32(third.size);
    let rests = vec4(value, i32(b), i32(c), i32(d));
    let n = rests - vec4(rests.yzw * vec3(first.size, second.size, third.size), 0);
    return Place(
        place.at + n.x * first.at + n.y * second.at + n.z * third.at + n.w * fourth.at,
        place.pixel + n.x * first.pixel + n.y * second.pixel + n.z * third.pixel + n.w * fourth.pixel,
    );
}

fn left_at(at: i32, pixel: vec3i) -> f32 {
    if all(vec3u(pixel) < vec3u(p.picture)) {
        return left(at);
    }
    return 0.0;
}

// Results are numbered with the columns fastest, then the groups, the rows and the parts.
fn result_count() -> i32 {
    return p.counts[COLUMNS] * p.counts[GROUPS] * p.counts[ROWS];
}

fn result_place(number: i32) -> Place {
    let line = number / p.counts[COLUMNS];
    let row = moved(moved(p.origin, GROUPS, line % p.counts[GROUPS]), ROWS, line / p.counts[GROUPS]);
    return moved(row, COLUMNS, number % p.counts[COLUMNS]);
}

fn finish(place: Place, number: i32, sum: f32) {
    if has_partial {
        set_partial(number, sum);
    } else {
        let whole = sum + bias(place.at.w) + residual(place.at.z);
        set_result(place.at.z, formula(Operands(whole, 0.0, 0.0, 0.0, 0.0, p.factor)));
    }
}
