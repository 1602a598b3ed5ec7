//! The walk through a pickle's containers and objects, which gives each value a dotted name.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;

use faltung_core::{Result, bail, ensure};

use super::pickle::{Id, Pickle, Value};
use super::view::View;
use crate::Tensor;
use crate::io::elements::Stored;
use crate::io::entries::{Entries, Entry};
use crate::io::{about, damaged, too_large};

/// The function with which PyTorch pickles a tensor subclass, or a tensor with attributes.
const WRAPPER: &str = "torch._tensor._rebuild_from_type_v2";
const MODULE: &str = "a pickled module; save its state_dict() to load its tensors";

/// The named values in a pickle, before any storage is read.
pub(super) struct Contents<'a> {
    pickle: &'a Pickle,
    found: Vec<(String, Found<'a>)>,
    /// The type and the number of the elements in each storage that a dense tensor needs.
    pub storages: BTreeMap<&'a str, (Stored, usize)>,
    /// The values that enclose the present one, and whether each is known to lie on a cycle.
    path: Vec<(Id, bool)>,
    /// The objects that are skipped whole, with their kinds. They are not walked again.
    opaque: HashMap<Id, &'a str>,
    /// A measure of the walk's work so far, mostly the total length of the names. It is limited,
    /// since lists that share their items can expand to exponentially many names.
    work: usize,
}

enum Found<'a> {
    Number(Tensor),
    View(Box<View<'a>>),
    Skipped(String),
}

impl<'a> Contents<'a> {
    pub fn of(pickle: &'a Pickle, root: Id) -> Result<Contents<'a>> {
        let (found, storages, path, opaque) = Default::default();
        let mut contents = Contents { pickle, found, storages, path, opaque, work: 0 };
        contents.collect(root, "")?;
        contents.refuse_lone_model()?;
        Ok(contents)
    }

    fn collect(&mut self, id: Id, name: &str) -> Result<()> {
        self.work += name.len() + 128;
        ensure!(
            self.path.len() < 64 && self.work < 1 << 27,
            Format,
            "its containers hold more than a million values, or are nested 64 deep"
        );
        if let Some(start) = self.path.iter().position(|&(outer, _)| outer == id) {
            self.path[start..].iter_mut().for_each(|(_, is_on_cycle)| *is_on_cycle = true);
            return self.skip(name, "a container inside itself");
        }
        self.path.push((id, false));
        self.value(id, name)?;
        self.path.pop();
        Ok(())
    }

    fn value(&mut self, id: Id, name: &str) -> Result<()> {
        let pickle = self.pickle;
        let mut inner = |key: &dyn Display, id| {
            let dot = if name.is_empty() { "" } else { "." };
            self.collect(id, &format!("{name}{dot}{key}"))
        };
        match &pickle.values[id] {
            Value::List(items) => (0..).zip(items).try_for_each(|(at, &id)| inner(&at, id)),
            Value::Dict(items) => (0..).zip(items.chunks_exact(2)).try_for_each(|(at, pair)| {
                match &pickle.values[pair[0]] {
                    Value::Text(key) => inner(key, pair[1]),
                    Value::Int(key) => inner(key, pair[1]),
                    _ => inner(&at, pair[1]),
                }
            }),
            &Value::Call { function, arguments, state } => {
                self.call(id, (function, arguments), state, name)
            }
            &Value::Bool(value) => self.add(name, Found::Number(Tensor::new(value)?)),
            &Value::Int(value) => self.add(name, Found::Number(Tensor::new(value)?)),
            &Value::Float(value) => self.add(name, Found::Number(Tensor::new(value)?)),
            Value::None => Ok(()),
            Value::Text(_) => self.skip(name, "text"),
            Value::Global(global) => self.skip(name, global),
            Value::Persistent(_) => self.skip(name, "a storage without a tensor"),
            Value::Other(kind) => self.skip(name, kind),
        }
    }

    fn call(&mut self, id: Id, call: (Id, Id), state: Option<Id>, name: &str) -> Result<()> {
        let pickle = self.pickle;
        let resolve = |(function, arguments)| {
            (pickle.global(function).unwrap_or("an object"), pickle.list(arguments).unwrap_or(&[]))
        };
        let (function, arguments) = match resolve(call) {
            (WRAPPER, &[function, _, arguments, _]) => resolve((function, arguments)),
            call => call,
        };
        match (function.strip_prefix("torch._utils._rebuild_"), arguments) {
            (Some(kind @ ("tensor" | "tensor_v2" | "tensor_v3")), _) => {
                let view = View::of(pickle, arguments, kind == "tensor_v3");
                let wrong = || damaged("the tensor is described wrongly").about(name);
                self.view(view.ok_or_else(wrong)?, name)
            }
            (Some("parameter" | "parameter_with_state"), &[tensor, ..]) => {
                self.collect(tensor, name)
            }
            (Some("sparse_tensor"), _) => self.skip(name, "a sparse tensor"),
            (Some("qtensor"), _) => self.skip(name, "a quantised tensor"),
            (Some(kind), _) => self.skip(name, &format!("a {}", kind.replace('_', " "))),
            (None, _) => {
                // NumPy's arrays and Python's own objects are made by a function of their class.
                let class = arguments.first().filter(|_| function.contains("._reconstruct"));
                let class = class.and_then(|&class| pickle.global(class)).unwrap_or(function);
                self.object(id, class, state, name)
            }
        }
    }

    /// Reads an object as the dict of its attributes, such as the options in a `Namespace`.
    fn object(&mut self, id: Id, class: &'a str, state: Option<Id>, name: &str) -> Result<()> {
        if let Some(&kind) = self.opaque.get(&id) {
            return self.skip(name, kind);
        }
        let (pickle, start) = (self.pickle, self.found.len());
        let kind = match state.map(|state| (state, &pickle.values[state])) {
            Some((_, Value::Dict(fields)))
                if fields.iter().any(|&field| pickle.text(field) == Some("_parameters")) =>
            {
                MODULE
            }
            Some((state, Value::Dict(_))) => {
                self.collect(state, name)?;
                // The attributes of an object on a cycle, such as a node of an OmegaConf
                // configuration, are its internals. Only tensors among them are worth having.
                let is_on_cycle = self.path.last().is_some_and(|&(_, is_on_cycle)| is_on_cycle);
                let is_view = |(_, found): &(_, Found)| matches!(found, Found::View(_));
                if !is_on_cycle || self.found[start..].iter().any(is_view) {
                    return Ok(());
                }
                self.found.truncate(start);
                class
            }
            _ => class,
        };
        self.opaque.insert(id, kind);
        self.skip(name, kind)
    }

    fn view(&mut self, view: View<'a>, name: &str) -> Result<()> {
        let Some(elements) = view.elements() else {
            return self.skip(name, &format!("the dtype {}", view.dtype()));
        };
        let known = *self.storages.entry(view.storage.key).or_insert(elements);
        ensure!(
            known == elements,
            Format,
            "{name}: it shares its memory with a tensor of another dtype"
        );
        self.add(name, Found::View(Box::new(view)))
    }

    fn skip(&mut self, name: &str, kind: &str) -> Result<()> {
        self.work += kind.len();
        self.add(name, Found::Skipped(kind.into()))
    }

    fn add(&mut self, name: &str, found: Found<'a>) -> Result<()> {
        self.found.try_reserve(1).map_err(|_| too_large())?;
        self.found.push((name.into(), found));
        Ok(())
    }

    /// If nothing would load and the file holds a whole pickled module, fails with advice on how to
    /// convert it.
    fn refuse_lone_model(&self) -> Result<()> {
        let is_module = |found: &Found| matches!(found, Found::Skipped(kind) if kind == MODULE);
        if self.found.iter().all(|(_, found)| matches!(found, Found::Skipped(_)))
            && let Some((name, _)) = self.found.iter().find(|(_, found)| is_module(found))
        {
            let key = if name.is_empty() { String::new() } else { format!("[{name:?}]") };
            bail!(
                Format,
                "it holds a whole pickled model, which only its own Python code can rebuild. If \
                 you trust the file, convert it there with \
                 torch.save(torch.load(path, weights_only=False){key}.state_dict(), new_path)"
            );
        }
        Ok(())
    }

    /// The entries, with each tensor as a view of its loaded storage.
    pub fn into_entries(self, storages: &BTreeMap<&str, Entry>) -> Result<Entries> {
        let mut entries = Entries::new();
        for (name, found) in self.found {
            let entry = match found {
                Found::Number(number) => Entry::Tensor(number),
                Found::Skipped(kind) => Entry::Skipped(kind),
                Found::View(view) => about(&name, || match storages.get(view.storage.key) {
                    Some(Entry::Tensor(storage)) => view.tensor(storage).map(Entry::Tensor),
                    Some(Entry::Skipped(kind)) => Ok(Entry::Skipped(kind.clone())),
                    None => Err(damaged("its elements are missing")),
                })?,
            };
            match (entries.get(&name), &entry) {
                (Some(Entry::Tensor(_)), Entry::Tensor(_)) => {
                    bail!(Format, "two values would both get the name {name}")
                }
                (Some(Entry::Tensor(_)), Entry::Skipped(_)) => {}
                _ => _ = entries.insert(name, entry),
            }
        }
        Ok(entries)
    }
}
