// A walk over a shape, with a place in each of up to eight operands. The shader's `Params` start
// with an array of them called `walks`.

struct Places { low: vec4i, high: vec4i }
// The last of the strides is the dimension's size.
struct Walk { count: i32, rank: i32, origin: Places, dims: array<Places, 8> }

fn places(walk: i32, step: i32) -> Places {
    var found = p.walks[walk].origin;
    var rest = u32(step);
    for (var dim = 0; dim < p.walks[walk].rank; dim++) {
        let strides = p.walks[walk].dims[dim];
        let outer = rest / u32(strides.high.w);
        let index = i32(rest) - i32(outer) * strides.high.w;
        found = Places(found.low + index * strides.low, found.high + index * strides.high);
        rest = outer;
    }
    return found;
}
