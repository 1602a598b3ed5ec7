// Clamps elements between 0 and a ceiling. Bit `b` of the mask's word `w` is set if the element
// `b * words + w` is at a bound. In this order, neighbouring threads touch neighbouring elements.

struct Params { count: i32, words: i32, ceiling: f32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let word = thread_number(thread);
    if word >= p.words {
        return;
    }
    var flags = 0;
    for (var bit = 0; bit * p.words + word < p.count; bit++) {
        let at = bit * p.words + word;
        let x = source(at);
        let is_clamped = at_most(x, 0.0) || (is_finite(p.ceiling) && at_most(p.ceiling, x));
        flags |= i32(is_clamped) << u32(bit);
        set_result(at, minimum(maximum(x, 0.0), p.ceiling));
    }
    set_bits(word, flags);
}
