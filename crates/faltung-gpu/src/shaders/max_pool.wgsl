// Max pooling. The walk gives the offsets of the result and of the input's channel, and then the
// output's depth, height and width coordinates.

struct Params {
    walks: array<Walk, 1>,
    size: vec3i,
    kernel: vec3i,
    stride: vec3i,
    dilation: vec3i,
    padding: vec3i,
    pitch: vec3i,
}

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let step = thread_number(thread);
    if step >= p.walks[0].count {
        return;
    }
    let at = offsets(0, step);
    let corner = vec3(at.low.zw, at.high.x) * p.stride - p.padding;
    var best = lowest(0);
    var winner = -1;
    for (var tap = 0; tap < p.kernel.x * p.kernel.y * p.kernel.z; tap++) {
        let row = tap / p.kernel.z;
        let pixel = corner + vec3(row / p.kernel.y, row % p.kernel.y, tap % p.kernel.z) * p.dilation;
        if all(pixel >= vec3(0)) && all(pixel < p.size) {
            let x = input(at.low.y + dot(pixel, p.pitch));
            if winner < 0 || is_nan(x) || less(best, x) {
                best = x;
                winner = (pixel.x * p.size.y + pixel.y) * p.size.z + pixel.z;
            }
        }
    }
    set_result(at.low.x, best);
    set_positions(at.low.x, max(winner, 0));
}
