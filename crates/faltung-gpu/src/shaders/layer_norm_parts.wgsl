// Parts of the gradients of a layer norm's weight and bias, with the operands of layer_norm_grad.wgsl.

struct Params { rows: i32, len: i32, parts: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let part = thread_number(thread) / p.len;
    let column = thread_number(thread) % p.len;
    if part >= p.parts {
        return;
    }
    var sums = vec2(0.0);
    for (var row = part; row < p.rows; row += p.parts) {
        let at = row * p.len + column;
        sums += a(at) * vec2((b(at) - d(2 * row)) * d(2 * row + 1), 1.0);
    }
    set_result(2 * part * p.len + column, sums.x);
    set_result((2 * part + 1) * p.len + column, sums.y);
}
