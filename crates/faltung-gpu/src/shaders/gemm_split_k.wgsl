// The second pass of split-K. It adds the partial sums, which are in `a`, and applies the epilogue.

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let number = thread_number(thread);
    if number < result_count() {
        var sum = 0.0;
        for (var split = 0; split < p.splits; split++) {
            sum += a(split * result_count() + number);
        }
        epilogue(result_position(number), number, sum);
    }
}
