//! Finds out how a tensor that is computed from no input depends on the batch size.

use faltung::{DType, Result, Tensor};
use faltung_core::bail;

use super::PerRun;

/// A tensor as a function of the batch size.
pub(crate) enum Constant {
    /// It is the same for every batch size.
    Fixed(Tensor),
    /// A tensor that is broadcast to a shape, such as a recurrent layer's first state.
    Repeated(Tensor, Linear),
    /// One whole number, such as the end of a slice or the divisor of a mean.
    Number(Linear),
}

/// The integers `offsets + slopes * batch`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Linear {
    pub offsets: Vec<i64>,
    pub slopes: Vec<i64>,
}

impl Linear {
    /// The rule that gives each run's list of numbers, if there is one.
    pub fn fit(lists: PerRun<&[i64]>, batches: PerRun<usize>) -> Option<Linear> {
        let batches = batches.map(|batch| batch as i64);
        let line = |index: usize| {
            let values = lists.map(|list| list[index]);
            let slope =
                values[1].checked_sub(values[0])?.checked_div(batches[1] - batches[0]).unwrap_or(0);
            let offset = values[0].checked_sub(slope.checked_mul(batches[0])?)?;
            let at = |batch: i64| offset.checked_add(slope.checked_mul(batch)?);
            (batches.map(at) == values.map(Some)).then_some((offset, slope))
        };
        let (offsets, slopes) = (0..lists[0].len()).map(line).collect::<Option<_>>()?;
        Some(Linear { offsets, slopes })
    }

    pub fn of_shapes(shapes: PerRun<&[usize]>, batches: PerRun<usize>) -> Result<Linear> {
        let lists = shapes.map(|shape| Vec::from_iter(shape.iter().map(|&size| size as i64)));
        match Linear::fit(lists.each_ref().map(Vec::as_slice), batches) {
            Some(rule) => Ok(rule),
            None => bail!(
                Unsupported,
                "a shape is {shapes:?} at the batch sizes {batches:?}, and a trace can follow only \
                 sizes that grow in step with the batch"
            ),
        }
    }
}

impl Constant {
    pub fn of(values: &PerRun<Tensor>, batches: PerRun<usize>) -> Result<Constant> {
        let shapes = values.each_ref().map(Tensor::shape);
        let is_repeated = |dim: usize| {
            let has_size = shapes.iter().all(|shape| shape[dim] > 0);
            let is_broadcast = values[0].strides()[dim] == 0 && shapes[0][dim] > 1;
            has_size && (is_broadcast || shapes.iter().any(|shape| shape[dim] != shapes[0][dim]))
        };
        let repeated = Vec::from_iter((0..shapes[0].len()).filter(|&dim| is_repeated(dim)));
        let core =
            repeated.iter().try_fold(values[0].clone(), |x, &dim| x.narrow(dim as isize, 0, 1))?;
        let repeats_core =
            |own: &Tensor| core.expand(own.shape()).is_ok_and(|all| is_same(&all, own));
        if values.iter().all(repeats_core) {
            let is_small =
                shapes.iter().all(|shape| shape == &shapes[0]) && values[0].numel() <= SMALL;
            return Ok(match repeated.is_empty() || is_small {
                true => Constant::Fixed(values[0].clone()),
                false => Constant::Repeated(core, Linear::of_shapes(shapes, batches)?),
            });
        }
        if let [Some(a), Some(b), Some(c)] = values.each_ref().map(whole_number)
            && let Some(rule) = Linear::fit([&[a], &[b], &[c]], batches)
        {
            return Ok(Constant::Number(rule));
        }
        bail!(
            Unsupported,
            "it takes a tensor {:?} that is not computed from the input, yet differs between calls \
             at the batch sizes {batches:?}. A trace cannot hold state that changes, or values \
             made from the batch size",
            shapes[0]
        )
    }
}

/// Up to this many elements, a broadcast tensor is written out, so that passes see a constant.
const SMALL: usize = 1 << 14;

/// Whether two tensors of one shape have the same bits.
fn is_same(a: &Tensor, b: &Tensor) -> bool {
    faltung::internal::is_same_view(a, b)
        || matches!((a.to_bytes(), b.to_bytes()), (Ok(a), Ok(b)) if a == b)
}

fn whole_number(tensor: &Tensor) -> Option<i64> {
    let whole = tensor.item::<i64>().ok().filter(|_| tensor.dtype() != DType::Bool)?;
    (tensor.item::<f64>().ok()? == whole as f64).then_some(whole)
}
