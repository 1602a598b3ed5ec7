// Gathers along one dimension. The walk gives the offsets in the result,
// the index, and the input without its indexed dimension.

struct Params { walks: array<Walk, 1>, size: i32, stride: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step < p.walks[0].count {
        let at = offsets(0, step).low;
        let chosen = index(at.y);
        var value = T(0);
        if is_index(chosen, p.size) {
            value = input(at.z + chosen * p.stride);
        }
        set_result(at.x, value);
    }
}
