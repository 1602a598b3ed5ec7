// The last dispatch of each batch. It records the batch's number only if the one before is recorded,
// so after an aborted batch the record stays behind for good. The number arrives with the batch's
// uploads, so the same happens if those are aborted.

struct Status { fault: array<i32, 3>, last_batch: i32 }

@group(0) @binding(0) var<uniform> batch: i32;
@group(0) @binding(1) var<storage, read_write> status: Status;

@compute @workgroup_size(1)
fn main() {
    if status.last_batch + 1 == batch {
        status.last_batch = batch;
    }
}
