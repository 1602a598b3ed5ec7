use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use faltung_core::{DType, Result, ensure};

use super::state::{Cell, with_tracking};
use super::visitor::{Found, slots, walk};
use super::{Misfits, Param, Visitor, loading, summary};
use crate::ops::{AllReduce, named};
use crate::{Device, Tensor, io};

/// Tensors by their dotted names, such as `blocks.3.conv.weight`.
pub type StateDict = BTreeMap<String, Tensor>;

/// Something that holds parameters. Implement it with [`module!`](crate::module).
///
/// A clone shares its parameters, buffers and mode with the original; a
/// [`snapshot`](Module::snapshot) does not.
pub trait Module {
    /// Calls `visitor` for each field that is a module. All other methods are implemented with this
    /// one.
    fn visit(&self, visitor: &mut Visitor<'_>);

    /// The parameters with their dotted names, in the order of the fields. One that is shared comes
    /// once, under its first name.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let layers = vec![nn::Linear::new(2, 3)?];
    /// assert_eq!(layers.named_parameters()[1].0, "0.bias");
    /// # Ok::<(), Error>(())
    /// ```
    fn named_parameters(&self) -> Vec<(String, Param)> {
        let mut seen = HashSet::new();
        let all = slots(self).into_iter();
        all.filter(|(_, slot)| slot.is_param && seen.insert(slot.cell.address()))
            .map(|(name, slot)| (name, Param { cell: slot.cell, is_shard: slot.is_shard }))
            .collect()
    }

    /// The parameters, each once.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// assert_eq!(nn::Linear::new(2, 3)?.parameters().len(), 2);
    /// # Ok::<(), Error>(())
    /// ```
    fn parameters(&self) -> Vec<Param> {
        self.named_parameters().into_iter().map(|(_, param)| param).collect()
    }

    /// The parameters and buffers under PyTorch's names, untracked. Later training does not change
    /// them.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// assert_eq!(nn::Linear::new(2, 3)?.state_dict()["weight"].shape(), [3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    fn state_dict(&self) -> StateDict {
        let (names, slots): (Vec<_>, Vec<_>) = slots(self).into_iter().unzip();
        Cell::with_all(slots.iter().map(|slot| &slot.cell), |values| {
            let values = slots.iter().map(|slot| values[&slot.cell.address()].detach());
            names.into_iter().zip(values).collect()
        })
    }

    /// Takes all values from `state`, and converts them to the module's dtype and device. If a
    /// tensor is missing, extra or of another shape, nothing changes, and the error names the
    /// first few of each kind. [`load_matching`](Module::load_matching) returns all the names.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let (layer, other) = (nn::Linear::new(2, 3)?, nn::Linear::new(2, 3)?);
    /// layer.load_state_dict(&other.state_dict())?;
    /// assert_eq!(layer.weight.get(), other.weight.get());
    /// # Ok::<(), Error>(())
    /// ```
    fn load_state_dict(&self, state: &StateDict) -> Result<()> {
        named("load_state_dict", || loading::load(&slots(self), state, true).map(drop))
    }

    /// Takes the values from `state` that fit, and tells which did not: PyTorch's `strict=False`.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let other = nn::Linear::new(5, 3)?.state_dict();
    /// assert_eq!(nn::Linear::new(2, 3)?.load_matching(&other)?.misshapen, ["weight"]);
    /// # Ok::<(), Error>(())
    /// ```
    fn load_matching(&self, state: &StateDict) -> Result<Misfits> {
        named("load_matching", || loading::load(&slots(self), state, false))
    }

    /// Writes the [`state_dict`](Module::state_dict) as [`io::save`] does.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("net.safetensors");
    /// nn::Linear::new(2, 3)?.save(&path)?;
    /// assert_eq!(io::load(&path)?["weight"].shape(), [3, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        if let Some(name) = shard_names(self).next() {
            let message =
                format!("{name} has only one rank's rows; save a Checkpoint with World::save");
            return Err(crate::Error::new(crate::ErrorKind::Argument, message).during("save"));
        }
        io::save(&self.state_dict(), path)
    }

    /// [`load_state_dict`](Module::load_state_dict) from anything that [`io::load`] reads. If the
    /// file holds the module's tensors once under a prefix, such as `model.` or `module.`, those
    /// are taken.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("net.safetensors");
    /// let (layer, other) = (nn::Linear::new(2, 3)?, nn::Linear::new(2, 3)?);
    /// other.save(&path)?;
    /// layer.load(&path)?;
    /// assert_eq!(layer.weight.get(), other.weight.get());
    /// # Ok::<(), Error>(())
    /// ```
    fn load(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        let (slots, state) = (slots(self), io::load(&path)?);
        io::in_file("load", path.as_ref(), || {
            loading::load(&slots, &loading::strip_best_prefix(&slots, state)?, true).map(drop)
        })
    }

    /// Turns on dropout, and has normalisation use and track each batch's statistics.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let dropout = nn::Dropout::new(1.);
    /// dropout.train();
    /// assert_eq!(dropout.forward(&Tensor::ones([1])?)?, [0.]);
    /// # Ok::<(), Error>(())
    /// ```
    fn train(&self) {
        set_training(self, true);
    }

    /// Turns off dropout, and has normalisation use its running statistics. To record no gradients
    /// as well, use [`no_grad`](crate::no_grad).
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let dropout = nn::Dropout::new(1.);
    /// dropout.eval();
    /// assert_eq!(dropout.forward(&Tensor::ones([1])?)?, [1.]);
    /// # Ok::<(), Error>(())
    /// ```
    fn eval(&self) {
        set_training(self, false);
    }

    /// Stops tracking the parameters, so that they get no gradients and optimizers leave them be.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let layer = nn::Linear::new(2, 3)?;
    /// layer.freeze();
    /// assert!(!layer.forward(&Tensor::ones([2])?)?.is_tracked());
    /// # Ok::<(), Error>(())
    /// ```
    fn freeze(&self) {
        self.parameters().iter().for_each(|param| param.update(|value| *value = value.detach()));
    }

    /// Tracks the parameters again.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let layer = nn::Linear::new(2, 3)?;
    /// layer.freeze();
    /// layer.bias.unfreeze();
    /// assert!(layer.forward(&Tensor::ones([2])?)?.is_tracked());
    /// # Ok::<(), Error>(())
    /// ```
    fn unfreeze(&self) {
        for param in self.parameters().iter().filter(|param| !param.get().is_tracked()) {
            param.update(|value| *value = value.requires_grad().expect("parameters are floats"));
        }
    }

    /// Converts the parameters and the floating-point buffers, in this module and its clones.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let layer = nn::Linear::new(2, 3)?;
    /// layer.to_dtype(DType::F64)?;
    /// assert_eq!(layer.weight.get().dtype(), DType::F64);
    /// # Ok::<(), Error>(())
    /// ```
    fn to_dtype(&self, dtype: DType) -> Result<()> {
        named("to_dtype", || {
            ensure!(dtype.is_float(), DType, "a module must hold floats, and {dtype} is none");
            convert(self, |value| {
                if value.dtype().is_float() { value.to_dtype(dtype) } else { Ok(value.clone()) }
            })
        })
    }

    /// Moves the parameters and buffers, in this module and its clones.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let layer = nn::Linear::new(2, 3)?;
    /// layer.to_device(Device::cpu())?;
    /// assert_eq!(layer.weight.get().device(), Device::cpu());
    /// # Ok::<(), Error>(())
    /// ```
    fn to_device(&self, device: Device) -> Result<()> {
        named("to_device", || convert(self, |value| value.to_device(device)))
    }

    /// An independent module, as from PyTorch's `deepcopy`. It shares memory with this one until
    /// either changes. What the module holds only by reference stays shared.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let w = nn::Param::new(Tensor::new(1.)?)?;
    /// let best = w.snapshot();
    /// w.set(&Tensor::new(2.)?)?;
    /// assert_eq!(best.get(), 1.);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    fn snapshot(&self) -> Self
    where
        Self: Clone,
    {
        let handle = |found: &Found<'_>| match found {
            Found::Tensor(slot) => std::ptr::from_ref(slot.cell).addr(),
            Found::Mode(cell) => std::ptr::from_ref(*cell).addr(),
            Found::AllReduce(cell) => std::ptr::from_ref(*cell).addr(),
            Found::Kind(_) => 0,
        };
        let (copy, mut own) = (self.clone(), HashSet::new());
        walk(self, |_, found| _ = own.insert(handle(&found)));
        let mut copies = HashMap::new();
        walk(&copy, |_, found| match found {
            _ if own.contains(&handle(&found)) => {}
            Found::Tensor(slot) => {
                slot.cell.point_at(copies.entry(slot.cell.address()).or_insert_with(|| {
                    let value = slot.cell.get();
                    Cell::new(with_tracking(&value, value.is_tracked()).expect("it was tracked"))
                }));
            }
            Found::Mode(cell) => cell.point_at(&Cell::new(cell.get())),
            Found::AllReduce(cell) => cell.point_at(&Cell::new(cell.get())),
            Found::Kind(_) => {}
        });
        copy
    }

    /// A table of the layers with their shapes and numbers of parameters, for people to read.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// assert!(nn::Linear::new(2, 3)?.summary().ends_with("9 parameters, 0 frozen"));
    /// # Ok::<(), Error>(())
    /// ```
    fn summary(&self) -> String {
        summary::table(self)
    }
}

/// Makes each batch norm take its statistics over the batches of all ranks.
pub(crate) fn sync_batch_norm(module: &(impl Module + ?Sized), all_reduce: AllReduce) {
    walk(module, |_, found| {
        if let Found::AllReduce(cell) = found {
            cell.with(|own| *own = Some(all_reduce));
        }
    });
}

/// The state dict's keys for the tensors that are one rank's shard of a table.
pub(crate) fn shard_names(module: &(impl Module + ?Sized)) -> impl Iterator<Item = String> {
    slots(module).into_iter().filter(|(_, slot)| slot.is_shard).map(|(name, _)| name)
}

fn set_training(module: &(impl Module + ?Sized), training: bool) {
    walk(module, |_, found| {
        if let Found::Mode(cell) = found {
            cell.with(|own| *own = training);
        }
    });
}

/// Replaces each parameter and buffer by `change` of it. If that fails for any, none is replaced.
fn convert(
    module: &(impl Module + ?Sized),
    change: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<()> {
    let slots = slots(module);
    let changed = |old: Tensor| match crate::no_grad(|| change(&old))? {
        new if new.is(&old) => Ok(old),
        new => with_tracking(&new, old.is_tracked()),
    };
    let values: Result<Vec<_>> = slots.iter().map(|(_, slot)| changed(slot.cell.get())).collect();
    slots.iter().zip(values?).for_each(|((_, slot), value)| slot.cell.with(|own| *own = value));
    Ok(())
}
