// Adds the parts of a split sum, which are the left operand.

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let number = thread_number(thread);
    if number < result_count() {
        var sum = 0.0;
        for (var part = 0; part < p.parts; part++) {
            sum += left(part * result_count() + number);
        }
        finish(result_place(number), number, sum);
    }
}
