use std::fmt;
use std::sync::Arc;

use faltung_core::Result;

use super::{Module, Visitor, layer};
use crate::{Activation, Tensor};

/// A module that maps one tensor to another, and so can stand in a [`Sequential`].
pub trait Layer: Module {
    /// The output for `input`.
    fn forward(&self, input: &Tensor) -> Result<Tensor>;
}

/// Layers that run one after the other, and are named by their positions.
///
/// ```
/// # use faltung::*;
/// use nn::Module;
/// let net = nn::Sequential::new()
///     .then(nn::Conv2d::new(1, 4, 3, Conv::new())?)
///     .then(Activation::Relu)
///     .then_fn(|x| x.flatten(1, -1))
///     .then(nn::Linear::new(16, 2)?);
/// assert_eq!(net.forward(&Tensor::randn([5, 1, 4, 4])?)?.shape(), [5, 2]);
/// assert!(net.state_dict().contains_key("3.weight"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Sequential(Vec<Box<dyn Stage>>);

trait Stage: Layer + Send + Sync {
    fn boxed_clone(&self) -> Box<dyn Stage>;
}

impl<L: Layer + Clone + Send + Sync + 'static> Stage for L {
    fn boxed_clone(&self) -> Box<dyn Stage> {
        Box::new(self.clone())
    }
}

impl Sequential {
    /// No layers, which pass the input on as it is.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Sequential::new().forward(&Tensor::new(2)?)?, 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new() -> Sequential {
        Sequential::default()
    }

    /// Appends a layer.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Sequential::new().then(Activation::Relu).forward(&Tensor::new(-2)?)?, 0);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn then(mut self, layer: impl Layer + Clone + Send + Sync + 'static) -> Sequential {
        self.0.push(Box::new(layer));
        self
    }

    /// Appends a function, which takes a position as a layer does. What it captures is neither
    /// trained nor saved.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(nn::Sequential::new().then_fn(Tensor::abs).forward(&Tensor::new(-2)?)?, 2);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn then_fn(
        self,
        function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Sequential {
        self.then(Function(Arc::new(function)))
    }

    /// The layers in their order, such as to freeze some, or to run them one by one.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let net = nn::Sequential::new().then(nn::Linear::new(2, 2)?).then(nn::Linear::new(2, 1)?);
    /// net.layers()[..1].freeze();
    /// assert!(net.summary().ends_with("9 parameters, 6 frozen"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn layers(&self) -> Vec<&dyn Layer> {
        self.0.iter().map(|layer| &**layer as &dyn Layer).collect()
    }

    /// Runs all layers.
    ///
    /// ```
    /// # use faltung::*;
    /// let net = nn::Sequential::new().then_fn(Tensor::square).then_fn(Tensor::neg);
    /// assert_eq!(net.forward(&Tensor::new(3)?)?, -9);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0.iter().try_fold(input.clone(), |x, layer| layer.forward(&x))
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind("Sequential");
        self.0.visit(visitor);
    }
}

layer!(for Sequential);

impl Clone for Sequential {
    fn clone(&self) -> Sequential {
        Sequential(self.0.iter().map(|layer| layer.boxed_clone()).collect())
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())
    }
}

type Mapping = dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync;

#[derive(Clone)]
struct Function(Arc<Mapping>);

crate::module!(Function { .. });

impl Layer for Function {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.0(input)
    }
}

impl Module for Activation {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind(&format!("{self:?}"));
    }
}

impl Layer for Activation {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.apply(input)
    }
}
