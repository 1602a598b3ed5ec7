// For kernels in which a workgroup of `TEAM` threads takes one row of a contiguous matrix.

struct Params { rows: i32, len: i32, eps: f32 }

const TEAM = 64;

var<workgroup> shares: array<vec2f, TEAM>;

// The sums or the maxima of what the team's threads have.
fn combined(lane: i32, own: vec2f, is_sum: bool) -> vec2f {
    workgroupBarrier();
    shares[lane] = own;
    for (var half = TEAM / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if lane < half {
            let other = shares[lane + half];
            shares[lane] = select(max(shares[lane], other), shares[lane] + other, is_sum);
        }
    }
    workgroupBarrier();
    return shares[0];
}

@compute @workgroup_size(TEAM)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) lane: u32) {
    let row = group_number(group);
    if row < p.rows {
        on_row(row, i32(lane), row * p.len + i32(lane), (row + 1) * p.len);
    }
}
