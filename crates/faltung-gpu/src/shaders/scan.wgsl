// Prefix sums within chunks of the middle dimension of `[outer, len, inner]`. Each chunk starts
// from its carry, the sum of all chunks before it. It writes the sums, or each chunk's total.

struct Params { count: i32, len: i32, inner: i32, chunk: i32, chunks: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step >= p.count {
        return;
    }
    let chunk = step / p.inner % p.chunks;
    let base = step / p.inner / p.chunks * p.len * p.inner + step % p.inner;
    var sum = T(0);
    if chunk > 0 {
        sum = carries(step - p.inner);
    }
    for (var i = chunk * p.chunk; i < min((chunk + 1) * p.chunk, p.len); i++) {
        sum = plus(sum, input(base + i * p.inner));
        set_result(base + i * p.inner, sum);
    }
    set_totals(step, sum);
}
