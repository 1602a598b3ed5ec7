//! Copies of a program's constants on devices other than the CPU.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use faltung::{Device, Tensor};

/// A constant is copied to a device when a step first needs it there.
pub(super) struct Placement {
    pub device: Device,
    pub constants: Vec<OnceLock<Tensor>>,
}

#[derive(Default)]
pub(super) struct Placements(Mutex<Vec<Arc<Placement>>>);

impl Placements {
    pub fn on(&self, device: Device, constants: usize) -> Arc<Placement> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = all.iter().find(|known| known.device == device) {
            return known.clone();
        }
        let new = Arc::new(Placement { device, constants: vec![OnceLock::new(); constants] });
        all.push(new.clone());
        new
    }
}
