// For kernels in which a workgroup of `ROW_THREADS` threads takes one row of a contiguous matrix.

struct Params { rows: i32, len: i32, eps: f32 }

const ROW_THREADS = 64;

var<workgroup> partials: array<vec2f, ROW_THREADS>;

// The sum or the maximum of `own` over the workgroup's threads.
fn reduce_workgroup(lane: i32, own: vec2f, is_sum: bool) -> vec2f {
    workgroupBarrier();
    partials[lane] = own;
    for (var half = ROW_THREADS / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if lane < half {
            let other = partials[lane + half];
            partials[lane] = select(max(partials[lane], other), partials[lane] + other, is_sum);
        }
    }
    workgroupBarrier();
    return partials[0];
}

@compute @workgroup_size(ROW_THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let row = group_number(group);
    if row < p.rows {
        on_row(row, i32(lane), row * p.len + i32(lane), (row + 1) * p.len);
    }
}
