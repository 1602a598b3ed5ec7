//! All that JavaScript can ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use faltung::autograd::Backward;
use faltung::{Result, Tensor, io};
use faltung_bindings::{OptimizerConfig, Update, Variable, operations};
use faltung_core::ensure;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use crate::call::call;
use crate::models;
use crate::slots::{self, Slot};
use crate::table::{self, dtype_name, dtype_named};

type Handle = usize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Table,
    /// A row of the table, with arguments by position and by name.
    Call(usize, Vec<Json>, Map<String, Json>),
    /// The dtype of the bytes, and their shape.
    FromBytes(String, Vec<usize>),
    /// The elements in this dtype.
    ToBytes(Handle, String),
    Describe(Handle),
    Print(Handle),
    Grad(Handle),
    SetGrad(Handle, Option<Handle>),
    /// The output, its gradient, and whether to retain the graph.
    Backward(Handle, Option<Handle>, bool),
    /// Sets the gradient mode. The reply is the previous one.
    GradMode(bool),
    /// Enters or leaves a scope of direct convolutions. The reply is whether it was inside one
    /// before.
    DirectScope(bool),
    DirectConv(bool),
    Seed(String),
    /// An optimizer's step: its name, its settings, and for each parameter the step's number, the
    /// parameter and its running averages. For each parameter, the reply has the running averages
    /// that this step created, or null if there was no gradient.
    Step(String, Vec<f64>, Vec<(u64, Handle, Vec<Handle>)>),
    Save(BTreeMap<String, Handle>),
    Load,
    LoadModel,
    /// A model, and its inputs by name.
    RunModel(Handle, Vec<(String, Handle)>),
    ReleaseModel(Handle),
    Count,
}

impl Request {
    pub fn answer(self, bytes: &[u8], output: &mut Vec<u8>) -> Result<Json> {
        let (tensor, new) = (|handle| Slot::at(handle).tensor(), |new| Slot::new(new).new_handle());
        Ok(match self {
            Request::Table => table::describe(),
            Request::Call(row, given, options) => {
                call(operations().nth(row).expect("the table has the row"), given, options)?
            }
            Request::FromBytes(dtype, shape) => {
                let made = Tensor::from_bytes(bytes, dtype_named(&dtype)?, shape);
                new(made.map_err(|error| error.during("tensor"))?)
            }
            Request::ToBytes(handle, dtype) => {
                *output = tensor(handle)?.detach().to_dtype(dtype_named(&dtype)?)?.to_bytes()?;
                Json::Null
            }
            Request::Describe(handle) => {
                let own = tensor(handle)?;
                let (dtype, is_leaf) = (dtype_name(own.dtype()), own.grad_fn().is_none());
                json!({ "shape": own.shape(), "dtype": dtype, "requiresGrad": own.is_tracked(), "isLeaf": is_leaf })
            }
            Request::Print(handle) => format!("{:?}", tensor(handle)?).into(),
            Request::Grad(handle) => {
                Slot::at(handle).grad.borrow().clone().map(Slot::new_handle).into()
            }
            Request::SetGrad(handle, grad) => {
                set_grad(&Slot::at(handle), grad.map(tensor).transpose()?)?
            }
            Request::Backward(handle, upstream, retain) => {
                let options = Backward::new().retain_graph(retain);
                let options =
                    upstream.map(tensor).transpose()?.into_iter().fold(options, Backward::upstream);
                slots::backward(&tensor(handle)?, options)?.into()
            }
            Request::GradMode(enabled) => {
                let before = faltung::is_grad_enabled();
                faltung::set_grad_enabled(enabled);
                before.into()
            }
            Request::DirectScope(inside) => faltung::internal::replace_direct_conv(inside).into(),
            Request::DirectConv(direct) => {
                faltung::set_direct_conv(direct);
                Json::Null
            }
            Request::Seed(digits) => {
                faltung::manual_seed(digits.parse().expect("it is a u64"));
                Json::Null
            }
            Request::Step(name, settings, parameters) => {
                step(&OptimizerConfig::new(&name, &settings)?, &parameters)?
            }
            Request::Save(handles) => {
                *output = io::to_bytes(
                    &handles
                        .into_iter()
                        .map(|(name, at)| Ok((name, tensor(at)?)))
                        .collect::<Result<_>>()?,
                )?;
                Json::Null
            }
            Request::Load => io::from_bytes(bytes)?
                .into_iter()
                .map(|(name, own)| json!([name, new(own)]))
                .collect(),
            Request::LoadModel => models::load(bytes)?,
            Request::RunModel(model, inputs) => models::run(model, inputs)?,
            Request::ReleaseModel(model) => {
                models::release(model);
                Json::Null
            }
            Request::Count => slots::count().into(),
        })
    }
}

fn set_grad(slot: &Slot, grad: Option<Tensor>) -> Result<Json> {
    let (own, kind) = (slot.tensor()?, |of: &Tensor| format!("{} {:?}", of.dtype(), of.shape()));
    let fits = grad.as_ref().is_none_or(|grad| kind(grad) == kind(&own));
    ensure!(fits, Shape, "the grad must be {}, as the tensor is", kind(&own));
    slot.grad.replace(grad.map(Slot::new));
    Ok(Json::Null)
}

fn step(config: &OptimizerConfig, parameters: &[(u64, Handle, Vec<Handle>)]) -> Result<Json> {
    let slots = Vec::from_iter(parameters.iter().map(|&(_, handle, _)| Slot::at(handle)));
    let distinct = BTreeSet::from_iter(slots.iter().map(Rc::as_ptr));
    ensure!(distinct.len() == slots.len(), Argument, "step: two of the parameters are one tensor");
    let gradient =
        |slot: &Rc<Slot>| slot.grad.borrow().as_ref().map(|grad| grad.tensor()).transpose();
    let gradients = slots.iter().map(gradient).collect::<Result<Vec<_>>>()?;
    let averages = parameters.iter().flat_map(|(.., handles)| handles).map(|&own| Slot::at(own));
    let averages = Vec::from_iter(averages);
    let variables = Vec::from_iter(slots.iter().chain(&averages).map(|slot| &slot.variable));

    let mut moments: Vec<Vec<Tensor>> = Vec::new();
    Variable::update_all(&variables, |values| {
        // Move the running averages out for the step. A clone would share their memory, which could
        // then not be overwritten.
        let (values, averages) = values.split_at_mut(slots.len());
        let mut taken = averages.iter_mut().map(|own| std::mem::replace(own, 0.into()));
        moments.extend(parameters.iter().map(|own| taken.by_ref().take(own.2.len()).collect()));

        let all = parameters.iter().zip(&gradients).zip(values.iter_mut().zip(&mut moments));
        let updates = all.filter_map(|((&(number, ..), gradient), (value, moments))| {
            Some(config.update(number, value, gradient.as_ref()?, moments))
        });
        let result = updates.collect::<Result<_>>().and_then(Update::apply);
        let old =
            parameters.iter().zip(&mut moments).flat_map(|(own, all)| all.drain(..own.2.len()));
        averages.iter_mut().zip(old).for_each(|(place, moment)| *place = moment);
        result
    })?;
    let lacking = |(gradient, moments): (&Option<Tensor>, Vec<Tensor>)| match gradient {
        Some(_) => moments.into_iter().map(|moment| Slot::new(moment).new_handle()).collect(),
        None => Json::Null,
    };
    Ok(gradients.iter().zip(moments).map(lacking).collect())
}
