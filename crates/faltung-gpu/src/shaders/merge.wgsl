// Merges neighbouring sorted runs of `run` keys, in rows of `len`. Each key finds its place by a
// binary search in the other run, and of equal keys the earlier stays first.

struct Params { count: i32, len: i32, run: i32 }

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let at = thread_number(thread);
    if at >= p.count {
        return;
    }
    let row_end = at - at % p.len + p.len;
    let start = at - at % p.len % (2 * p.run);
    let middle = min(start + p.run, row_end);
    let is_early = at < middle;
    let key = keys(at);
    var low = select(start, middle, is_early);
    var high = select(middle, min(middle + p.run, row_end), is_early);
    while low < high {
        let probe = low + (high - low) / 2;
        if keys(probe) < key || (!is_early && keys(probe) == key) {
            low = probe + 1;
        } else {
            high = probe;
        }
    }
    set_merged_keys(at + low - middle, key);
    set_merged_positions(at + low - middle, positions(at));
}
