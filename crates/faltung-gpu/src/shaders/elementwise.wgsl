// result = formula(a, b, c, d, e), element by element.

struct Params { walks: array<Walk, 1>, factor: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step < p.walks[0].count {
        let at = offsets(0, step);
        let operands = Operands(a(at.low.y), b(at.low.z), c(at.low.w), d(at.high.x), e(at.high.y), bitcast<T>(p.factor));
        set_result(at.low.x, formula(operands));
    }
}
