//! The type of dataset that training reads, and that the ranks divide among themselves.

use std::sync::Arc;

use faltung::Tensor;
use faltung::data::Dataset;

/// Preprocessed pictures with their labels.
pub type Examples = Arc<dyn Dataset<Item = (Tensor, Tensor)> + Send + Sync>;
