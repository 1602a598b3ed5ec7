//! Gather, scatter and scatter-add.

use std::sync::OnceLock;

use faltung_core::{Array, Buffer, DType, Layout, Map, PerDim, Result, bail};

use crate::runtime::Cpu;
use crate::simd::{Number, Ptr, wide, with_bits, with_number};
use crate::view::copy::{self, GRAIN};
use crate::view::walk::{self, Dim};
use crate::view::{Address, Output};

/// A line of fewer elements takes longer to start than to run.
const SHORT_LINE: usize = 8;

pub(crate) fn gather(
    cpu: Cpu,
    input: &Array,
    dim: usize,
    index: &Array,
    layout: &Layout,
) -> Result<Buffer> {
    let output = Output::new(input.dtype, layout)?;
    let pairs = Pairs::new(index, (output.address(), layout), view(input), dim);
    // SAFETY: each element of the new output is written once, from the input.
    unsafe {
        with_bits!(input.dtype, |T| pairs
            .visit::<T>(cpu, true, |to, from| to.write(from.read()))?);
        Ok(output.finish())
    }
}

pub(crate) fn scatter_sum(
    cpu: Cpu,
    source: &Array,
    dim: usize,
    index: &Array,
    layout: &Layout,
) -> Result<Buffer> {
    let (dtype, wide) = (source.dtype, wide(source.dtype));
    if dtype != wide {
        let source = copy::copied(cpu, source, wide, &source.layout.dense_like(source.shape())?)?;
        let sums = Array::new(scatter_sum(cpu, &source, dim, index, layout)?, wide, layout.clone());
        return Ok(copy::copied(cpu, &sums, dtype, layout)?.buffer);
    }
    let output = copy::zeroed(cpu, dtype, layout)?;
    let pairs = Pairs::new(index, view(source), (output.address(), layout), dim);
    // SAFETY: only the new output is written, and `dim` is not split among threads.
    unsafe {
        with_number!(dtype, |T| {
            let add = |value: Ptr<T>, entry: Ptr<T>| entry.write(entry.read().plus(value.read()));
            pairs.visit(cpu, false, add)?
        });
        Ok(output.finish())
    }
}

pub(crate) fn scatter(
    cpu: Cpu,
    target: &mut Array,
    dim: usize,
    index: &Array,
    source: &Array,
) -> Result<()> {
    assert!(target.dtype == source.dtype);
    let start = Address::for_writing(target).expect("the target has one owner");
    let pairs = Pairs::new(index, view(source), (start, &target.layout), dim);
    // SAFETY: nobody else has the target, and `dim` is not split among threads.
    unsafe {
        with_bits!(target.dtype, |T| pairs.visit::<T>(cpu, false, |from, to| to.write(from.read())))
    }
}

pub(crate) fn scatter_reduce(
    cpu: Cpu,
    op: Map,
    target: &mut Array,
    dim: usize,
    index: &Array,
    source: &Array,
) -> Result<()> {
    assert!(target.dtype == source.dtype);
    if target.dtype != wide(target.dtype) || !matches!(op, Map::Maximum | Map::Minimum | Map::Mul) {
        bail!(Unsupported, "the CPU cannot scatter {} by {op:?}", target.dtype);
    }
    let start = Address::for_writing(target).expect("the target has one owner");
    let pairs = Pairs::new(index, view(source), (start, &target.layout), dim);
    // SAFETY: nobody else has the target, and `dim` is not split among threads.
    with_number!(target.dtype, |T| pairs.visit::<T>(cpu, false, move |value, entry| unsafe {
        entry.write(match op {
            Map::Maximum => Number::maximum(entry.read(), value.read()),
            Map::Minimum => Number::minimum(entry.read(), value.read()),
            _ => entry.read().times(value.read()),
        })
    }))
}

/// The first element of an array, and its layout.
type View<'a> = (Address, &'a Layout);

fn view(array: &Array) -> View<'_> {
    (Address::of(array), &array.layout)
}

/// Pairs each of some values with the entry of a table that its index selects.
struct Pairs {
    /// The indices, the values and the table.
    starts: [Address; 3],
    /// The dimensions in the values' memory order. The table's stride on the indexed one is 0.
    dims: PerDim<Dim<3>>,
    /// The place of the indexed dimension in `dims`.
    indexed: usize,
    /// That dimension in the table.
    entries: Dim<1>,
}

type VisitLine<'a> = dyn Fn([isize; 3], Dim<3>) -> Result<(), i64> + Sync + 'a;

impl Pairs {
    fn new(index: &Array, values: View, table: View, dim: usize) -> Pairs {
        let ((first_value, values), (first_entry, table)) = (values, table);
        let shape = index.shape();
        assert!(matches!(index.dtype, DType::I32 | DType::I64));
        assert!(values.shape() == shape && table.rank() == shape.len());
        let (order, mut dims) = (values.order(), PerDim::new());
        for &own in &order {
            assert!(own == dim || table.shape()[own] == shape[own]);
            let in_table = if own == dim { 0 } else { table.strides()[own] };
            let strides = [index.layout.strides()[own], values.strides()[own], in_table];
            dims.push(Dim { size: shape[own], strides });
        }
        Pairs {
            starts: [Address::of(index), first_value, first_entry],
            dims,
            indexed: order.iter().position(|&own| own == dim).expect("the dimension exists"),
            entries: Dim { size: table.shape()[dim], strides: [table.strides()[dim]] },
        }
    }

    /// Calls `pair(value, entry)` for each value. Only if `shared` may two threads get one entry.
    fn visit<T>(&self, cpu: Cpu, shared: bool, pair: impl Fn(Ptr<T>, Ptr<T>) + Sync) -> Result<()> {
        self.each_line(cpu, shared, &|offsets, line| self.visit_line(offsets, line, &pair))
    }

    /// Shares out the innermost lines. `visit` fails with an index that is out of range.
    fn each_line(&self, cpu: Cpu, shared: bool, visit: &VisitLine) -> Result<()> {
        let total = walk::count(&self.dims);
        if total == 0 {
            return Ok(());
        }
        // Threads share out the outermost dimension that is long enough, or else the longest.
        let allowed = || (0..self.dims.len()).filter(|&dim| shared || dim != self.indexed);
        let cut = (allowed().find(|&dim| self.dims[dim].size >= 2 * cpu.threads))
            .or_else(|| allowed().max_by_key(|&dim| self.dims[dim].size));
        let along = cut.map_or(Dim::UNIT, |dim| self.dims[dim]);
        let is_innermost = cut == Some(self.dims.len() - 1);
        let grain = if is_innermost { along.size / cpu.threads } else { 1 };
        let stray = OnceLock::new();
        cpu.split(along.size, grain.max(GRAIN.div_ceil(total / along.size)), &|range| {
            let mut dims = PerDim::from_slice(&self.dims);
            if let Some(dim) = cut {
                dims[dim].size = range.len();
            }
            let mut dims = walk::coalesce(dims.iter().copied());
            if let [.., outer, inner] = &mut dims[..]
                && inner.size < SHORT_LINE.min(outer.size)
            {
                // The values of one entry keep their order, since only one dimension is indexed.
                std::mem::swap(outer, inner);
            }
            let line = dims.pop().unwrap_or(Dim::UNIT);
            walk::for_each(&dims, along.advance([0; 3], range.start), &mut |offsets| {
                if let Err(index) = visit(offsets, line) {
                    stray.get_or_init(|| index);
                }
            });
            Ok(())
        })?;
        if let Some(index) = stray.get() {
            bail!(Index, "the index {index} is out of range for a size of {}", self.entries.size);
        }
        Ok(())
    }

    /// Stops at an index that is out of range, and returns it.
    #[inline]
    fn visit_line<T>(
        &self,
        offsets: [isize; 3],
        line: Dim<3>,
        pair: &impl Fn(Ptr<T>, Ptr<T>),
    ) -> Result<(), i64> {
        let (starts, entries) = (self.starts, self.entries);
        let locate = |[index, value, entry]: [isize; 3]| {
            // SAFETY: the offset is that of an element of the index array.
            let index = unsafe {
                match starts[0].dtype {
                    DType::I32 => starts[0].cast::<i32>().offset(index).read().into(),
                    _ => starts[0].cast::<i64>().offset(index).read(),
                }
            };
            if index as u64 >= entries.size as u64 {
                return Err(index);
            }
            let [entry] = entries.advance([entry], index as usize);
            Ok([starts[1].cast::<T>().offset(value), starts[2].cast::<T>().offset(entry)])
        };
        if line.strides == [0, 1, 1] {
            // One index selects a whole row, and this loop vectorises.
            let [values, row] = locate(offsets)?;
            (0..line.size).for_each(|i| pair(values.add(i), row.add(i)));
        } else {
            for i in 0..line.size {
                let [value, entry] = locate(line.advance(offsets, i))?;
                pair(value, entry);
            }
        }
        Ok(())
    }
}
