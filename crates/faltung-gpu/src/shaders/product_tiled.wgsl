// A workgroup computes 64 by 64 results, and each thread 4 by 4 of them in registers. Sixteen terms
// at a time pass through workgroup memory, where each thread puts one term of four rows, and one of
// four columns.

const TILE = 64;
const SIDE = 16;
// One more than a term's vectors, which spreads a column over the banks.
const PITCH = 17;

var<workgroup> lefts: array<vec4f, SIDE * PITCH>;
var<workgroup> rights: array<vec4f, SIDE * PITCH>;

// Places past the edge repeat the last one. Their results are not written.
fn inside(base: Place, index: i32, value: i32) -> Place {
    return moved(base, index, min(value, p.counts[index] - 1));
}

fn left_of(row: Place, term: Place) -> f32 {
    return left_at(row.at.x + term.at.x, row.pixel + term.pixel);
}

fn with_term(sums: mat4x4f, term: i32, own: vec2i) -> mat4x4f {
    let l = lefts[term * PITCH + own.x];
    let r = rights[term * PITCH + own.y];
    return mat4x4(fma(l.xxxx, r, sums[0]), fma(l.yyyy, r, sums[1]), fma(l.zzzz, r, sums[2]), fma(l.wwww, r, sums[3]));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tiles = (p.counts.yz + TILE - 1) / TILE;
    let tile = group_number(workgroup) % (tiles.x * tiles.y);
    let sheet = group_number(workgroup) / (tiles.x * tiles.y);
    let group = sheet % p.counts[GROUPS];
    let part = sheet / p.counts[GROUPS];
    if part >= p.parts {
        return;
    }
    let corner = vec2(tile / tiles.y, tile % tiles.y) * TILE;
    let base = moved(p.origin, GROUPS, group);
    let own = vec2(i32(lane) / SIDE, i32(lane) % SIDE);

    // The term and the vector that this thread loads. Neighbours read neighbouring memory.
    let l = select(own, own.yx, p.left_by_terms != 0);
    let r = select(own, own.yx, p.right_by_terms != 0);
    let row = corner.x + 4 * l.y;
    let rows = array(inside(base, ROWS, row), inside(base, ROWS, row + 1), inside(base, ROWS, row + 2), inside(base, ROWS, row + 3));
    let column = min(corner.y + 4 * r.y + vec4(0, 1, 2, 3), vec4(p.counts[COLUMNS] - 1));
    let columns = base.at.y + column * p.digits[4 * COLUMNS].at.y;

    var sums = mat4x4f();
    let end = min((part + 1) * p.span, p.counts[TERMS]);
    for (var first = part * p.span; first < end; first += SIDE) {
        var loaded = mat2x4f();
        if first + l.x < end {
            let term = moved(Place(), TERMS, first + l.x);
            loaded[0] = vec4(left_of(rows[0], term), left_of(rows[1], term), left_of(rows[2], term), left_of(rows[3], term));
        }
        if first + r.x < end {
            let at = columns + moved(Place(), TERMS, first + r.x).at.y;
            loaded[1] = vec4(right(at.x), right(at.y), right(at.z), right(at.w));
        }
        workgroupBarrier();
        lefts[l.x * PITCH + l.y] = loaded[0];
        rights[r.x * PITCH + r.y] = loaded[1];
        workgroupBarrier();
        for (var term = 0; term < SIDE; term += 4) {
            sums = with_term(with_term(sums, term, own), term + 1, own);
            sums = with_term(with_term(sums, term + 2, own), term + 3, own);
        }
    }

    let start = corner + 4 * own;
    for (var i = 0; i < min(4, p.counts[ROWS] - start.x); i++) {
        let line = moved(base, ROWS, start.x + i);
        let number = ((part * p.counts[ROWS] + start.x + i) * p.counts[GROUPS] + group) * p.counts[COLUMNS];
        for (var j = 0; j < min(4, p.counts[COLUMNS] - start.y); j++) {
            let place = Place(line.at + (start.y + j) * p.digits[4 * COLUMNS].at, vec3(0));
            finish(place, number + start.y + j, sums[i][j]);
        }
    }
}
