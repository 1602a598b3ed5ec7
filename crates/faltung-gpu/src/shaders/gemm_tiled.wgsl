// A workgroup computes a tile of 64 by 64 results, and each thread 4 by 4 of them in registers.
// K advances in blocks of 16 through workgroup memory. For each block, a thread loads one term of
// four rows of `a`, and one term of four columns of `b`.

const TILE = 64;
const SIDE = 16;
// A row of a tile has 16 vectors. One more avoids bank conflicts in workgroup memory.
const PITCH = 17;

var<workgroup> a_tile: array<vec4f, SIDE * PITCH>;
var<workgroup> b_tile: array<vec4f, SIDE * PITCH>;

// Rows past the edge read the last row again. Their results are not written.
fn clamped(base: Position, index: i32, value: i32) -> Position {
    return advance(base, index, min(value, p.counts[index] - 1));
}

fn a_element(row: Position, term: Position) -> f32 {
    return padded_a(row.at.x + term.at.x, row.pixel + term.pixel);
}

fn outer_product_add(sums: mat4x4f, term: i32, own: vec2i) -> mat4x4f {
    let l = a_tile[term * PITCH + own.x];
    let r = b_tile[term * PITCH + own.y];
    return mat4x4(fma(l.xxxx, r, sums[0]), fma(l.yyyy, r, sums[1]), fma(l.zzzz, r, sums[2]), fma(l.wwww, r, sums[3]));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) workgroup: vec3u, @builtin(local_invocation_index) lane: u32) {
    let tiles = (p.counts.yz + TILE - 1) / TILE;
    let tile = group_number(workgroup) % (tiles.x * tiles.y);
    let matrix = group_number(workgroup) / (tiles.x * tiles.y);
    let group = matrix % p.counts[GROUPS];
    let split = matrix / p.counts[GROUPS];
    if split >= p.splits {
        return;
    }
    let corner = vec2(tile / tiles.y, tile % tiles.y) * TILE;
    let base = advance(p.origin, GROUPS, group);
    let own = vec2(i32(lane) / SIDE, i32(lane) % SIDE);

    // The term and the vector that this thread loads. Neighbours read neighbouring memory.
    let l = select(own, own.yx, p.a_is_k_major != 0);
    let r = select(own, own.yx, p.b_is_k_major != 0);
    let row = corner.x + 4 * l.y;
    let rows = array(clamped(base, ROWS, row), clamped(base, ROWS, row + 1), clamped(base, ROWS, row + 2), clamped(base, ROWS, row + 3));
    let column = min(corner.y + 4 * r.y + vec4(0, 1, 2, 3), vec4(p.counts[COLUMNS] - 1));
    let columns = base.at.y + column * p.dims[4 * COLUMNS].at.y;

    var sums = mat4x4f();
    let end = min((split + 1) * p.split_len, p.counts[TERMS]);
    for (var first = split * p.split_len; first < end; first += SIDE) {
        var loaded = mat2x4f();
        if first + l.x < end {
            let term = advance(Position(), TERMS, first + l.x);
            loaded[0] = vec4(a_element(rows[0], term), a_element(rows[1], term), a_element(rows[2], term), a_element(rows[3], term));
        }
        if first + r.x < end {
            let at = columns + advance(Position(), TERMS, first + r.x).at.y;
            loaded[1] = vec4(b(at.x), b(at.y), b(at.z), b(at.w));
        }
        workgroupBarrier();
        a_tile[l.x * PITCH + l.y] = loaded[0];
        b_tile[r.x * PITCH + r.y] = loaded[1];
        workgroupBarrier();
        for (var term = 0; term < SIDE; term += 4) {
            sums = outer_product_add(outer_product_add(sums, term, own), term + 1, own);
            sums = outer_product_add(outer_product_add(sums, term + 2, own), term + 3, own);
        }
    }

    let start = corner + 4 * own;
    for (var i = 0; i < min(4, p.counts[ROWS] - start.x); i++) {
        let line = advance(base, ROWS, start.x + i);
        let number = ((split * p.counts[ROWS] + start.x + i) * p.counts[GROUPS] + group) * p.counts[COLUMNS];
        for (var j = 0; j < min(4, p.counts[COLUMNS] - start.y); j++) {
            let position = Position(line.at + (start.y + j) * p.dims[4 * COLUMNS].at, vec3(0));
            epilogue(position, number + start.y + j, sums[i][j]);
        }
    }
}
