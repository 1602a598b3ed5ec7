// A thread for each result, for depthwise convolutions and other products that would leave a tile
// mostly empty. With their channels innermost, neighbouring threads read neighbouring memory.

@compute @workgroup_size(THREADS)
fn main(@builtin(global_invocation_id) thread: vec3u) {
    let number = thread_number(thread);
    let part = number / result_count();
    if part >= p.parts {
        return;
    }
    let base = result_place(number % result_count());
    let fastest = p.digits[4 * TERMS];
    let end = min((part + 1) * p.span, p.counts[TERMS]);
    var sum = 0.0;
    for (var term = part * p.span; term < end;) {
        var place = moved(base, TERMS, term);
        for (let stop = min(end, term - term % fastest.size + fastest.size); term < stop; term++) {
            sum = fma(left_at(place.at.x, place.pixel), right(place.at.y), sum);
            place = Place(place.at + fastest.at, place.pixel + fastest.pixel);
        }
    }
    finish(base, number, sum);
}
