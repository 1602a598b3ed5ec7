// The start of a sort. The walk is in the keys, the input, and along the sorted dimension.

struct Params { walks: array<Walk, 1>, descending: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step < p.walks[0].count {
        let at = places(0, step).low;
        set_keys(at.x, sort_key(input(at.y)) ^ -p.descending);
        set_positions(at.x, at.z);
    }
}
