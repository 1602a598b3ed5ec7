//! Tree reductions, with one kernel call for each level.

use faltung_core::{Array, DType, Layout, PerDim, Reduce, Result, bail};

use crate::Gpu;
use crate::kernel::shader;
use crate::walk::Walk;

/// The most terms that one thread combines.
const FAN_IN: usize = 64;

/// What is reduced; see `reduce.wgsl`.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub a: &'a Array,
    pub b: Option<&'a Array>,
    /// It has the result's shape.
    pub centre: Option<&'a Array>,
    /// For the later levels of an argmax, each element's index in the original input. It has the
    /// layout of `a`.
    pub positions: Option<&'a Array>,
}

impl<'a> Terms<'a> {
    pub fn of(a: &'a Array) -> Terms<'a> {
        Terms { a, b: None, centre: None, positions: None }
    }
}

pub fn reduce(gpu: &Gpu, op: Reduce, terms: Terms, layout: &Layout) -> Result<Array> {
    let result = gpu.allocate(op.result_dtype(terms.a.dtype), layout)?;
    let divisor = match terms.a.layout.numel().checked_div(layout.numel()) {
        Some(0) if op == Reduce::Mean => f64::NAN,
        Some(count) if op == Reduce::Mean => count as f64,
        _ => 1.0,
    };
    level(gpu, op, terms, divisor, &result)?;
    Ok(result)
}

fn level(gpu: &Gpu, op: Reduce, terms: Terms, divisor: f64, result: &Array) -> Result<()> {
    let (Terms { a, b, centre, positions }, layout) = (terms, &result.layout);
    let (order, is_search) = match op {
        Reduce::Sum | Reduce::Mean => (0, false),
        Reduce::Max | Reduce::ArgMax => (1, op == Reduce::ArgMax),
        Reduce::Min | Reduce::ArgMin => (-1, op == Reduce::ArgMin),
        _ => bail!(Unsupported, "the GPU has no kernel for {op:?}"),
    };
    let sizes = a.shape().iter().zip(layout.shape());
    let reduced: PerDim<usize> =
        sizes.map(|(&size, &kept)| if size == kept { 1 } else { size }).collect();
    let absent = Layout::SCALAR;
    let [b_layout, centre_layout] = [b, centre].map(|own| own.map_or(&absent, |own| &own.layout));
    let [outer, inner] = [layout.shape(), &reduced].map(|shape| {
        Walk::over(shape).with(&a.layout).with(b_layout).with(centre_layout).with(layout)
    });
    let (results, splits) = (outer.steps(), inner.steps().div_ceil(FAN_IN).max(1));
    let fastest = a.layout.order().into_iter().rfind(|&dim| a.shape()[dim] > 1);
    let splits_inside = fastest.is_some_and(|dim| reduced[dim] > 1);

    let dtype = if a.dtype.is_float() { a.dtype } else { DType::I64 };
    let run = |values: Option<&Array>, winners: Option<&Array>, divisor: f64| {
        let kernel = gpu.kernel(shader!("reduce", "walk"), dtype)?.define("ORDER", order);
        let kernel = kernel
            .input("a", a)?
            .input("b", b)?
            .input("centre", centre)?
            .indices("positions", positions)?;
        let kernel = kernel.output("result", values)?.output_indices("winners", winners)?;
        kernel
            .walk(&outer)?
            .walk(&inner)?
            .sizes([splits, splits_inside.into()])?
            .floats([divisor])
            .iterations(inner.steps() / splits)
            .run(results * splits)
    };
    if splits == 1 {
        return run((!is_search).then_some(result), is_search.then_some(result), divisor);
    }
    let partial = &match splits_inside {
        true => Layout::contiguous(&[results, splits])?,
        false => Layout::contiguous(&[splits, results])?.permute(&[1, 0]),
    };
    let values =
        &gpu.allocate(dtype.promote(if dtype.is_float() { DType::F32 } else { dtype }), partial)?;
    let winners = is_search.then(|| gpu.allocate(DType::I32, partial)).transpose()?;
    run(Some(values), winners.as_ref(), 1.0)?;
    let terms = Terms { positions: winners.as_ref(), ..Terms::of(values) };
    level(gpu, op, terms, divisor, &result.view(Layout::contiguous(&[results, 1])?))
}
