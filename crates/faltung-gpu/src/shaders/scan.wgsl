// Running sums within chunks of the lines of `[outer, len, inner]`, each from what the chunks before
// it carry. It writes those sums, or the total of each chunk.

struct Params { count: i32, len: i32, inner: i32, chunk: i32, chunks: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step >= p.count {
        return;
    }
    let chunk = step / p.inner % p.chunks;
    let line = step / p.inner / p.chunks * p.len * p.inner + step % p.inner;
    var sum = T(0);
    if chunk > 0 {
        sum = carries(step - p.inner);
    }
    for (var i = chunk * p.chunk; i < min((chunk + 1) * p.chunk, p.len); i++) {
        sum = plus(sum, input(line + i * p.inner));
        set_result(line + i * p.inner, sum);
    }
    set_totals(step, sum);
}
