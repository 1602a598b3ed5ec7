//! The tensors that JavaScript holds handles to.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use faltung::autograd::Backward;
use faltung::{Result, Tensor};
use faltung_bindings::Variable;
use serde_json::{Value as Json, json};

/// The state of a JavaScript tensor. Several handles may refer to one slot: each read of `grad`
/// makes a new one.
pub struct Slot {
    pub variable: Variable,
    pub grad: RefCell<Option<Rc<Slot>>>,
}

#[derive(Default)]
struct Handles {
    slots: Vec<Option<Rc<Slot>>>,
    unused: Vec<usize>,
}

thread_local! {
    static HANDLES: RefCell<Handles> = RefCell::default();
}

impl Slot {
    pub fn new(value: Tensor) -> Rc<Slot> {
        Slot::of(Variable::new(value))
    }

    pub fn of(variable: Variable) -> Rc<Slot> {
        Rc::new(Slot { variable, grad: None.into() })
    }

    pub fn at(handle: usize) -> Rc<Slot> {
        HANDLES.with_borrow(|handles| handles.slots[handle].clone()).expect("the handle is live")
    }

    pub fn tensor(&self) -> Result<Tensor> {
        self.variable.value()
    }

    /// Makes a new handle to this slot, and returns it as JSON for a reply.
    pub fn new_handle(self: Rc<Slot>) -> Json {
        HANDLES.with_borrow_mut(|Handles { slots, unused }| {
            let handle = unused.pop().unwrap_or_else(|| {
                slots.push(None);
                slots.len() - 1
            });
            slots[handle] = Some(self);
            json!({ "tensor": handle })
        })
    }
}

pub fn release(handle: usize) {
    HANDLES.with_borrow_mut(|handles| {
        handles.slots[handle] = None;
        handles.unused.push(handle);
    });
}

pub fn count() -> usize {
    HANDLES.with_borrow(|handles| handles.slots.len() - handles.unused.len())
}

/// Adds each leaf's gradient to the `grad` of its slots.
pub fn backward(output: &Tensor, options: Backward) -> Result<()> {
    let mut gradients = BTreeMap::new();
    output.backward_each(options, |leaf, gradient| Ok(_ = gradients.insert(leaf, gradient)))?;
    let mut slots = HANDLES.with_borrow(|all| Vec::from_iter(all.slots.iter().flatten().cloned()));
    slots.sort_by_key(Rc::as_ptr);
    slots.dedup_by_key(|slot| Rc::as_ptr(slot));
    for slot in slots {
        let Some(gradient) = slot.variable.leaf().and_then(|leaf| gradients.get(&leaf)) else {
            continue;
        };
        match &mut *slot.grad.borrow_mut() {
            Some(sum) => sum.variable.update(|sum| sum.add_(gradient))?,
            none => *none = Some(Slot::new(gradient.clone())),
        }
    }
    Ok(())
}
