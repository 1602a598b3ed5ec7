// Partial sums of the gradients of a layer norm's weight and bias. Each split takes every
// `splits`-th row. The operands are those of layer_norm_grad.wgsl.

struct Params { rows: i32, len: i32, splits: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let split = thread_number(thread) / p.len;
    let column = thread_number(thread) % p.len;
    if split >= p.splits {
        return;
    }
    var sums = vec2(0.0);
    for (var row = split; row < p.rows; row += p.splits) {
        let at = row * p.len + column;
        sums += a(at) * vec2((b(at) - d(2 * row)) * d(2 * row + 1), 1.0);
    }
    set_result(2 * split * p.len + column, sums.x);
    set_result((2 * split + 1) * p.len + column, sums.y);
}
