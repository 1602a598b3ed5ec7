// A thread for each result, for depthwise convolutions and other products that would leave a tile
// mostly empty. With their channels innermost, neighbouring threads read neighbouring memory.

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let number = thread_number(thread);
    let split = number / result_count();
    if split >= p.splits {
        return;
    }
    let base = result_position(number % result_count());
    let fastest = p.dims[4 * TERMS];
    let end = min((split + 1) * p.split_len, p.counts[TERMS]);
    var sum = 0.0;
    for (var term = split * p.split_len; term < end;) {
        var position = advance(base, TERMS, term);
        for (let stop = min(end, term - term % fastest.size + fastest.size); term < stop; term++) {
            sum = fma(padded_a(position.at.x, position.pixel), b(position.at.y), sum);
            position = Position(position.at + fastest.at, position.pixel + fastest.pixel);
        }
    }
    epilogue(base, number, sum);
}
