// Strided indexing: turns a linear index into a shape into an offset in each of up to seven
// operands. A shader's `Params` start with an array of these walks, called `walks`.

struct Offsets { low: vec4i, high: vec4i }
// Each of `dims` has a dimension's seven strides, and then its size.
struct Walk { count: i32, rank: i32, origin: Offsets, dims: array<Offsets, 8> }

fn offsets(walk: i32, step: i32) -> Offsets {
    var found = p.walks[walk].origin;
    var rest = u32(step);
    for (var dim = 0; dim < p.walks[walk].rank; dim++) {
        let strides = p.walks[walk].dims[dim];
        let outer = rest / u32(strides.high.w);
        let index = i32(rest) - i32(outer) * strides.high.w;
        found = Offsets(found.low + index * strides.low, found.high + index * strides.high);
        rest = outer;
    }
    return found;
}
