// Applies a sparse matrix in CSR form along one dimension. The walk gives the offsets in the result
// and in the input without that dimension, and then the matrix's row.

struct Params { walks: array<Walk, 1>, stride: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step < p.walks[0].count {
        let at = offsets(0, step).low;
        var sum = 0.0;
        for (var entry = starts(at.z); entry < starts(at.z + 1); entry++) {
            sum += weights(entry) * input(at.y + columns(entry) * p.stride);
        }
        set_result(at.x, sum);
    }
}
