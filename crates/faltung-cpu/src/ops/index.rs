//! Gather, scatter and scatter-add.

use std::sync::OnceLock;

use faltung_core::{Array, Buffer, DType, Layout, PerDim, Result, bail};

use crate::runtime::Cpu;
use crate::simd::{Number, Ptr, wide, with_number};
use crate::view::copy::{self, GRAIN};
use crate::view::walk::{self, Dim};
use crate::view::{Address, Output};

/// Evaluates `body` with `T` as an integer of the size of `dtype`, for kernels that only move elements.
macro_rules! with_bits {
    ($dtype:expr, |$T:ident| $body:expr) => {
        match $dtype.size() {
            1 => {
                type $T = u8;
                $body
            }
            2 => {
                type $T = u16;
                $body
            }
            4 => {
                type $T = u32;
                $body
            }
            _ => {
                type $T = u64;
                $body
            }
        }
    };
}

pub(crate) fn gather(
    cpu: Cpu,
    input: &Array,
    dim: usize,
    index: &Array,
    layout: &Layout,
) -> Result<Buffer> {
    let output = Output::new(input.dtype, layout)?;
    let pairs =
        Pairs::new(index, (output.address(), layout), (Address::of(input), &input.layout), dim);
    // SAFETY: each element of the new output is written once, from the input.
    unsafe {
        with_bits!(input.dtype, |T| pairs
            .visit::<T>(cpu, true, |value, entry| value.write(entry.read()))?);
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
    let pairs =
        Pairs::new(index, (Address::of(source), &source.layout), (output.address(), layout), dim);
    // SAFETY: only the new output is written, and `dim` is not split among threads.
    unsafe {
        with_number!(dtype, |T| pairs
            .visit::<T>(cpu, false, |value, entry| entry.write(entry.read().plus(value.read())))?);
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
    let pairs =
        Pairs::new(index, (Address::of(source), &source.layout), (start, &target.layout), dim);
    // SAFETY: nobody else has the target, and `dim` is not split among threads.
    unsafe {
        with_bits!(source.dtype, |T| pairs
            .visit::<T>(cpu, false, |value, entry| entry.write(value.read())))
    }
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
    fn new(
        index: &Array,
        values: (Address, &Layout),
        table: (Address, &Layout),
        dim: usize,
    ) -> Pairs {
        let (shape, order) = (index.shape(), values.1.order());
        assert!(matches!(index.dtype, DType::I32 | DType::I64));
        assert!(values.1.shape() == shape && table.1.rank() == shape.len());
        assert!(
            (0..shape.len()).all(|other| other == dim || table.1.shape()[other] == shape[other])
        );
        let describe = |&other: &usize| {
            let in_table = if other == dim { 0 } else { table.1.strides()[other] };
            let strides = [index.layout.strides()[other], values.1.strides()[other], in_table];
            Dim { size: shape[other], strides }
        };
        Pairs {
            starts: [Address::of(index), values.0, table.0],
            dims: order.iter().map(describe).collect(),
            indexed: order.iter().position(|&other| other == dim).expect("the dimension exists"),
            entries: Dim { size: table.1.shape()[dim], strides: [table.1.strides()[dim]] },
        }
    }

    /// Calls `pair(value, entry)` for each value. Only if `shared` may two threads get one entry.
    fn visit<T>(&self, cpu: Cpu, shared: bool, pair: impl Fn(Ptr<T>, Ptr<T>) + Sync) -> Result<()> {
        self.each_line(cpu, shared, &|offsets, line| self.visit_line(offsets, line, &pair))
    }

    /// Shares out the lines of the innermost dimension. `visit` fails with an index that is out of range.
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
        let grain = match cut == Some(self.dims.len() - 1) {
            true => along.size / cpu.threads,
            false => 1,
        };
        let stray = OnceLock::new();
        cpu.split(along.size, grain.max(GRAIN.div_ceil(total / along.size)), &|range| {
            let mut dims = self.dims.clone();
            if let Some(dim) = cut {
                dims[dim].size = range.len();
            }
            let mut dims = walk::coalesce(dims);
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
