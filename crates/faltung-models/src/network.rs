//! What a classifier needs of its network.

use faltung::nn::{Linear, Module};
use faltung::{Result, Tensor};

pub(crate) trait Network: Module {
    /// The input of the last layer, `[batch, features]`, for normalised pictures.
    fn embed(&self, pictures: &Tensor) -> Result<Tensor>;

    /// The last layer.
    fn head(&self) -> &Linear;

    fn head_mut(&mut self) -> &mut Linear;

    /// Merges the norms and scales into the layers before them, for inference.
    fn fold(&mut self) -> Result<()>;
}
