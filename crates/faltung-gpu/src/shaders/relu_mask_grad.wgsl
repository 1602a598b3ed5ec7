// Zeros the gradient where relu_mask.wgsl has set the mask.

struct Params { count: i32, words: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let at = thread_number(thread);
    if at < p.count {
        let is_clamped = ((bits(at % p.words) >> u32(at / p.words)) & 1) == 1;
        set_result(at, select(source(at), 0.0, is_clamped));
    }
}
