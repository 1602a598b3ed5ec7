//! A step that changes all of its parameters, or none.
//!
//! It has two phases. `prepare` checks and allocates, and changes no value. `commit` only writes to
//! memory that already exists, which cannot fail on the CPU.

use faltung_core::{Result, ensure};

use super::{Optimizer, Rule, Step};
use crate::ops::named;
use crate::{Tensor, headroom, no_grad};

/// One parameter's part in a step.
pub struct Update<'a, R: ?Sized = dyn Rule> {
    pub(super) rule: &'a R,
    pub(super) step: Step,
    pub(super) value: &'a mut Tensor,
    /// The running averages. Those that are missing start as zeros.
    pub(super) moments: &'a mut Vec<Tensor>,
    pub(super) gradient: Tensor,
    /// The rows of a table that the gradient is for, if not all.
    pub(super) ids: Option<Tensor>,
}

/// What is left for the second phase.
enum Pending {
    /// The rule is to run in the parameter's own memory, with this gradient.
    InPlace(Tensor),
    /// The rule has run on copies, and gave this value and these running averages.
    Computed(Tensor, Vec<Tensor>),
}

impl<'a> Update<'a> {
    /// Step `number` of `optimizer`, for a value whose running averages are kept elsewhere.
    pub fn new(
        optimizer: &'a Optimizer,
        number: u64,
        value: &'a mut Tensor,
        gradient: &Tensor,
        moments: &'a mut Vec<Tensor>,
    ) -> Result<Update<'a>> {
        let shape = value.shape();
        let check = || {
            let fits = moments.iter().chain([gradient]).all(|other| other.shape() == shape);
            ensure!(fits, Shape, "the gradient or the state does not fit a parameter of {shape:?}");
            optimizer.check()
        };
        check().map_err(|error| error.during(optimizer.name()))?;
        let (step, gradient) =
            (Step { rates: optimizer.rates, number, sparse: false }, gradient.clone());
        Ok(Update { rule: &optimizer.rule, step, value, moments, gradient, ids: None })
    }
}

impl<R: Rule + ?Sized> Update<'_, R> {
    /// Makes all of the updates or, after an error, none.
    pub fn apply(mut updates: Vec<Self>) -> Result<()> {
        let Some(name) = updates.first().map(|update| update.rule.name()) else { return Ok(()) };
        named(name, || {
            no_grad(|| {
                let pending = updates.iter_mut().map(Self::prepare).collect::<Result<Vec<_>>>()?;
                // Check for free memory now. Committing keeps no new memory, so the periodic checks
                // inside it will pass too, and cannot fail halfway through the step.
                headroom::check()?;
                updates.into_iter().zip(pending).try_for_each(|(own, pending)| own.commit(pending))
            })
        })
    }

    fn prepare(&mut self) -> Result<Pending> {
        let (dtype, device, count) =
            (self.value.dtype(), self.value.device(), self.rule.moments().len());
        ensure!(dtype.is_float(), DType, "a parameter must hold floats, but one is {dtype}");
        let gradient = self.gradient.detach().to_device(device)?.to_dtype(dtype)?.widened()?;
        let (wide, is_narrow) = (gradient.dtype(), gradient.dtype() != dtype);

        while self.moments.len() < count {
            self.moments.push(new_moment(self.value, None)?);
        }
        let layout = self.value.layout().dense_like(self.value.shape())?;
        let moments = &mut self.moments[..count];
        for moment in moments.iter_mut() {
            let is_alike = (moment.dtype(), moment.device()) == (wide, device)
                && moment.layout().lies_as(&layout);
            if !is_alike {
                *moment = new_moment(self.value, Some(moment))?;
            }
        }
        if self.ids.is_some() || !is_narrow {
            self.value.make_writable()?;
            moments.iter_mut().try_for_each(Tensor::make_writable)?;
        }
        if self.ids.is_none() && !is_narrow {
            return Ok(Pending::InPlace(gradient));
        }
        // Run the rule on copies: in `f32` for a 16-bit parameter, and of just the touched rows for
        // a sparse gradient.
        let part = |whole: &Tensor| match &self.ids {
            Some(ids) => whole.index_select(0, ids)?.widened(),
            None => whole.detach().widened(),
        };
        let mut value = part(self.value)?;
        let mut moments = moments.iter().map(part).collect::<Result<Vec<_>>>()?;
        self.rule.update(self.step, &mut value, gradient, &mut moments)?;
        Ok(Pending::Computed(value.to_dtype(dtype)?, moments))
    }

    fn commit(self, pending: Pending) -> Result<()> {
        let Update { rule, step, value, moments, ids, .. } = self;
        let moments = &mut moments[..rule.moments().len()];
        let parts = match pending {
            Pending::InPlace(gradient) => return rule.update(step, value, gradient, moments),
            Pending::Computed(value, moments) => [value].into_iter().chain(moments),
        };
        for (whole, part) in [value].into_iter().chain(moments).zip(parts) {
            match &ids {
                Some(ids) => whole.set_rows(ids, &part)?,
                None => *whole = part.with_edge(whole.edge().cloned()),
            }
        }
        Ok(())
    }
}

/// A running average for `value`, on its device and in its memory order, with the elements of
/// `start` or zeros. It has at least 32 bits: in `f16` the square of a typical gradient underflows
/// to zero, and in `bf16` multiplying by 0.999 changes nothing.
pub(super) fn new_moment(value: &Tensor, start: Option<&Tensor>) -> Result<Tensor> {
    let mut moment = value.zeros_like()?.widened()?;
    start.map_or(Ok(()), |start| moment.copy_(start.detach()))?;
    Ok(moment)
}
