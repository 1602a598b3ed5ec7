// Adds or writes the source at indices. `keys` has the sorted indices, and `positions` where each
// came from. The first thread of each run of equal indices handles the whole run in order, so sums
// are deterministic and need no atomics.

struct Params {
    // The offsets in the source, the sorted indices, and the result without its indexed dimension,
    // and then the index along that dimension, of which this call takes `len` from `first` on.
    walks: array<Walk, 1>,
    len: i32,
    first: i32,
    size: i32,
    source_stride: i32,
    result_stride: i32,
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step >= p.walks[0].count {
        return;
    }
    let at = offsets(0, step).low;
    let index = keys(at.y);
    if (at.w > 0 && keys(at.y - 1) == index) || !is_index(index, p.size) {
        return;
    }
    let base = at.x - (p.first + at.w) * p.source_stride;
    let place = at.z + index * p.result_stride;
    var value = result(place);
    for (var next = 0; at.w + next < p.len && keys(at.y + next) == index; next++) {
        let term = source(base + positions(at.y + next) * p.source_stride);
        value = plus(select(T(0), value, SUM), term);
    }
    set_result(place, value);
}
