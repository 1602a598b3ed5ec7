// One optimizer step. It is Adam if there are two moments, `first` and `second`. Otherwise it is
// SGD, and `first`, if there is one, is the momentum buffer.

struct Params {
    count: i32,
    lr: f32,
    weight_decay: f32,
    momentum: f32,
    nesterov: f32,
    shrink: f32,
    first_rate: f32,
    second_rate: f32,
    eps: f32,
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let at = thread_number(thread);
    if at >= p.count {
        return;
    }
    var g = gradient(at) + select(p.weight_decay * value(at), 0.0, p.weight_decay == 0.0);
    if has_second {
        let m = first(at) + p.first_rate * (g - first(at));
        let v = second(at) + p.second_rate * (g * g - second(at));
        set_first(at, m);
        set_second(at, v);
        g = m / (root(v) + p.eps);
    } else if has_first {
        let velocity = p.momentum * first(at) + g;
        set_first(at, velocity);
        g = select(velocity, g + p.momentum * velocity, p.nesterov != 0.0);
    }
    set_value(at, p.shrink * value(at) - p.lr * g);
}
