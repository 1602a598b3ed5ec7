// The first pass of a sort, which makes integer keys. The walk gives the offsets in the keys and in
// the input, and then the index along the sorted dimension.

struct Params { walks: array<Walk, 1>, descending: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step < p.walks[0].count {
        let at = offsets(0, step).low;
        set_keys(at.x, sort_key(input(at.y)) ^ -p.descending);
        set_positions(at.x, at.z);
    }
}
