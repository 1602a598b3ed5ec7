//! All that JavaScript can ask for.

use std::collections::BTreeMap;
use std::rc::Rc;

use faltung::autograd::Backward;
use faltung::{Result, Tensor, io};
use faltung_bindings::{Descent, operations};
use faltung_core::ensure;
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use crate::call::call;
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
    /// It answers with the mode before.
    GradMode(bool),
    /// Whether convolutions are plain sums within a scope. It answers with the mode before.
    DirectScope(bool),
    DirectConv(bool),
    Seed(String),
    /// The optimizer, its settings, the step's number, the parameter and its running averages. It
    /// answers with the averages that were lacking, or with null if there is no gradient.
    Step(String, Vec<f64>, u64, Handle, Vec<Handle>),
    Save(BTreeMap<String, Handle>),
    Load,
    Count,
}

impl Request {
    pub fn answer(self, bytes: &[u8], output: &mut Vec<u8>) -> Result<Json> {
        let (tensor, new) = (|handle| Slot::at(handle).tensor(), |new| Slot::new(new).hand_out());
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
                *output = tensor(handle).detach().to_dtype(dtype_named(&dtype)?)?.to_bytes()?;
                Json::Null
            }
            Request::Describe(handle) => {
                let own = tensor(handle);
                let (dtype, is_leaf) = (dtype_name(own.dtype()), own.grad_fn().is_none());
                json!({ "shape": own.shape(), "dtype": dtype, "requiresGrad": own.is_tracked(), "isLeaf": is_leaf })
            }
            Request::Print(handle) => format!("{:?}", tensor(handle)).into(),
            Request::Grad(handle) => {
                Slot::at(handle).grad.borrow().clone().map(Slot::hand_out).into()
            }
            Request::SetGrad(handle, grad) => set_grad(&Slot::at(handle), grad.map(tensor))?,
            Request::Backward(handle, upstream, retain) => {
                let options = Backward::new().retain_graph(retain);
                let options = upstream.map(tensor).into_iter().fold(options, Backward::upstream);
                slots::backward(&tensor(handle), options)?.into()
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
            Request::Step(name, settings, number, parameter, moments) => {
                let moments = Vec::from_iter(moments.into_iter().map(Slot::at));
                step(&Descent::new(&name, &settings)?, number, &Slot::at(parameter), &moments)?
            }
            Request::Save(handles) => {
                *output = io::to_bytes(
                    &handles.into_iter().map(|(name, at)| (name, tensor(at))).collect(),
                )?;
                Json::Null
            }
            Request::Load => io::from_bytes(bytes)?
                .into_iter()
                .map(|(name, own)| json!([name, new(own)]))
                .collect(),
            Request::Count => slots::count().into(),
        })
    }
}

fn set_grad(slot: &Slot, grad: Option<Tensor>) -> Result<Json> {
    let (own, kind) = (slot.tensor(), |of: &Tensor| format!("{} {:?}", of.dtype(), of.shape()));
    let fits = grad.as_ref().is_none_or(|grad| kind(grad) == kind(&own));
    ensure!(fits, Shape, "the grad must be {}, as the tensor is", kind(&own));
    slot.grad.replace(grad.map(Slot::new));
    Ok(Json::Null)
}

fn step(descent: &Descent, number: u64, parameter: &Slot, moments: &[Rc<Slot>]) -> Result<Json> {
    let Some(gradient) = parameter.grad.borrow().as_ref().map(|grad| grad.tensor()) else {
        return Ok(Json::Null);
    };
    // Their memory is reused only if the slots give it up meanwhile.
    let mut values = Vec::from_iter(moments.iter().map(|slot| slot.value.replace(0.into())));
    let result = descent.step(number, &mut parameter.value.borrow_mut(), &gradient, &mut values);
    let mut values = values.into_iter();
    moments.iter().zip(&mut values).for_each(|(slot, value)| _ = slot.value.replace(value));
    result.map(|()| values.map(|value| Slot::new(value).hand_out()).collect())
}
