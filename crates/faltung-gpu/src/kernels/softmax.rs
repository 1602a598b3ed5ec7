//! Softmax and log-softmax of each row of a matrix.

use faltung_core::{Array, Layout, Result};

use super::rowwise::Rowwise;
use crate::Gpu;
use crate::kernel::shader;

pub fn forward(gpu: &Gpu, log: bool, inputs: &[&Array], layouts: &[Layout]) -> Result<Vec<Array>> {
    let call = Rowwise::new(gpu, inputs, layouts)?;
    call.run(call.kernel(shader!("softmax", "rowwise"), 0)?.define("LOG", log))?;
    Ok(call.results)
}

pub fn backward(gpu: &Gpu, log: bool, inputs: &[&Array], layouts: &[Layout]) -> Result<Vec<Array>> {
    let call = Rowwise::new(gpu, inputs, layouts)?;
    call.run(call.kernel(shader!("softmax_grad", "rowwise"), 0)?.define("LOG", log))?;
    Ok(call.results)
}
