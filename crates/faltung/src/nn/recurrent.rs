//! LSTM and GRU. They share the loop over layers, directions and time, and differ in the cell's
//! step.

use faltung_core::{Result, ensure};

use super::{Dropout, Module, Param, Visitor};
use crate::ops::named;
use crate::{Create, Tensor};

/// The options of [`Lstm`] and [`Gru`].
///
/// ```
/// # use faltung::*;
/// let options = nn::Recurrent::new().num_layers(2).bidirectional(true).batch_first(true);
/// let gru = nn::Gru::new(3, 8, options.dropout(0.1).bias(false))?;
/// let (output, hidden) = gru.forward(&Tensor::randn([5, 20, 3])?, None)?;
/// assert_eq!((output.shape(), hidden.shape()), (&[5, 20, 16][..], &[4, 5, 8][..]));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Recurrent {
    num_layers: usize,
    bidirectional: bool,
    batch_first: bool,
    dropout: f64,
    bias: bool,
}

impl Default for Recurrent {
    fn default() -> Recurrent {
        Recurrent {
            num_layers: 1,
            bidirectional: false,
            batch_first: false,
            dropout: 0.0,
            bias: true,
        }
    }
}

impl Recurrent {
    /// One layer with biases, which runs forward through `[time, batch, features]`.
    pub fn new() -> Recurrent {
        Recurrent::default()
    }

    /// Sets how many layers are stacked.
    pub fn num_layers(self, num_layers: usize) -> Recurrent {
        Recurrent { num_layers, ..self }
    }

    /// Also runs backward through time, which doubles the output's features.
    pub fn bidirectional(self, bidirectional: bool) -> Recurrent {
        Recurrent { bidirectional, ..self }
    }

    /// Takes and gives `[batch, time, features]`. States keep their shape.
    pub fn batch_first(self, batch_first: bool) -> Recurrent {
        Recurrent { batch_first, ..self }
    }

    /// Sets the chance of dropout between layers.
    pub fn dropout(self, dropout: f64) -> Recurrent {
        Recurrent { dropout, ..self }
    }

    /// Sets whether the gates have biases.
    pub fn bias(self, bias: bool) -> Recurrent {
        Recurrent { bias, ..self }
    }
}

/// Long short-term memory.
#[derive(Clone, Debug)]
pub struct Lstm(Stack);

impl Lstm {
    /// A layer from `input_size` features to `hidden_size` in each direction.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let lstm = nn::Lstm::new(3, 8, nn::Recurrent::new())?;
    /// assert_eq!(lstm.state_dict()["weight_ih_l0"].shape(), [32, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(input_size: usize, hidden_size: usize, options: Recurrent) -> Result<Lstm> {
        Stack::new("Lstm", 4, [input_size, hidden_size], options).map(Lstm)
    }

    /// The output at every time, and the last hidden and cell states. Those start as `state` or as
    /// zeros, and are `[layers × directions, batch, hidden_size]`. The batch may be left out.
    ///
    /// ```
    /// # use faltung::*;
    /// let (lstm, x) = (nn::Lstm::new(3, 8, nn::Recurrent::new())?, Tensor::randn([20, 5, 3])?);
    /// let (_, state) = lstm.forward(&x, None)?;
    /// assert_eq!(lstm.forward(&x, Some(&state))?.0.shape(), [20, 5, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(
        &self,
        input: &Tensor,
        state: Option<&(Tensor, Tensor)>,
    ) -> Result<(Tensor, (Tensor, Tensor))> {
        let state = state.map(|(hidden, cell)| [hidden, cell]);
        let (output, state) = self.0.run(input, state, |from_input, from_hidden, [_, cell]| {
            let [input, forget, new, output] = gates(&from_input.add(from_hidden)?)?;
            let cell = forget.sigmoid()?.mul(cell)?.add(input.sigmoid()?.mul(new.tanh()?)?)?;
            Ok([output.sigmoid()?.mul(cell.tanh()?)?, cell])
        })?;
        Ok((output, state.into()))
    }
}

/// A gated recurrent unit.
#[derive(Clone, Debug)]
pub struct Gru(Stack);

impl Gru {
    /// A layer from `input_size` features to `hidden_size` in each direction.
    ///
    /// ```
    /// # use faltung::*;
    /// use nn::Module;
    /// let gru = nn::Gru::new(3, 8, nn::Recurrent::new())?;
    /// assert_eq!(gru.state_dict()["weight_hh_l0"].shape(), [24, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new(input_size: usize, hidden_size: usize, options: Recurrent) -> Result<Gru> {
        Stack::new("Gru", 3, [input_size, hidden_size], options).map(Gru)
    }

    /// The output at every time, and the last hidden state. That starts as `state` or as zeros, and
    /// is `[layers × directions, batch, hidden_size]`. The batch may be left out.
    ///
    /// ```
    /// # use faltung::*;
    /// let gru = nn::Gru::new(3, 8, nn::Recurrent::new())?;
    /// assert_eq!(gru.forward(&Tensor::randn([20, 3])?, None)?.1.shape(), [1, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn forward(&self, input: &Tensor, state: Option<&Tensor>) -> Result<(Tensor, Tensor)> {
        let state = state.map(|hidden| [hidden]);
        let (output, [hidden]) =
            self.0.run(input, state, |from_input, from_hidden, [hidden]| {
                let [reset, update, new] = gates(from_input)?;
                let [hidden_reset, hidden_update, hidden_new] = gates(from_hidden)?;
                let new = reset.add(hidden_reset)?.sigmoid()?.mul(hidden_new)?.add(new)?.tanh()?;
                Ok([update.add(hidden_update)?.sigmoid()?.mul(hidden.sub(&new)?)?.add(new)?])
            })?;
        Ok((output, hidden))
    }
}

fn gates<const N: usize>(joined: &Tensor) -> Result<[Tensor; N]> {
    Ok(joined.chunk(N, -1)?.try_into().expect("the hidden size is positive"))
}

#[derive(Clone, Debug)]
struct Stack {
    name: &'static str,
    /// The input size and the hidden size.
    sizes: [usize; 2],
    /// The weights, indexed by layer and then by direction.
    layers: Vec<Vec<Weights>>,
    batch_first: bool,
    dropout: Dropout,
}

/// The parameters of one layer and direction. Each pair is `[input to hidden, hidden to hidden]`.
#[derive(Clone, Debug)]
struct Weights {
    weights: [Param; 2],
    biases: [Option<Param>; 2],
}

impl Stack {
    fn new(
        name: &'static str,
        gates: usize,
        sizes: [usize; 2],
        options: Recurrent,
    ) -> Result<Stack> {
        named(name, || {
            let Recurrent { num_layers, bidirectional, batch_first, dropout, bias } = options;
            let ([input, hidden], directions) = (sizes, 1 + usize::from(bidirectional));
            ensure!(
                hidden > 0 && num_layers > 0,
                Argument,
                "hidden_size and num_layers must be positive, but are {hidden} and {num_layers}"
            );
            let rows = hidden.saturating_mul(gates);
            let weight = |columns: usize| Param::uniform(&[rows, columns], hidden as f64);
            let bias = || bias.then(|| Param::uniform(&[rows], hidden as f64)).transpose();
            let weights = |layer: usize| {
                let input = if layer == 0 { input } else { hidden * directions };
                Ok(Weights {
                    weights: [weight(input)?, weight(hidden)?],
                    biases: [bias()?, bias()?],
                })
            };
            let layer = |layer| (0..directions).map(|_| weights(layer)).collect();
            let layers = (0..num_layers).map(layer).collect::<Result<_>>()?;
            Ok(Stack { name, sizes, layers, batch_first, dropout: Dropout::new(dropout) })
        })
    }

    /// Runs all layers. `step` computes one time step from the projected input, the projected
    /// hidden state and the `N` previous states, of which the hidden state is first.
    fn run<const N: usize>(
        &self,
        input: &Tensor,
        state: Option<[&Tensor; N]>,
        step: impl Fn(&Tensor, &Tensor, &[Tensor; N]) -> Result<[Tensor; N]>,
    ) -> Result<(Tensor, [Tensor; N])> {
        named(self.name, || {
            let time = isize::from(self.batch_first && input.rank() == 3);
            let initial = self.initial_states(input, time, state)?;
            let (mut x, mut last) = (input.clone(), Vec::new());
            for (index, layer) in self.layers.iter().enumerate() {
                x = if index == 0 { x } else { self.dropout.forward(&x)? };
                let mut outputs = Vec::new();
                for (direction, Weights { weights, biases }) in layer.iter().enumerate() {
                    let linear = |x: &Tensor, of: usize| {
                        x.linear(&weights[of].get(), biases[of].as_ref().map(Param::get).as_ref())
                    };
                    // Project the inputs of all time steps at once. The loop replaces each by that
                    // step's output.
                    let mut steps = linear(&x, 0)?.unbind(time)?;
                    let mut state = initial.each_ref().map(|states| states[last.len()].clone());
                    for count in 0..steps.len() {
                        let at = if direction == 0 { count } else { steps.len() - 1 - count };
                        state = step(&steps[at], &linear(&state[0], 1)?, &state)?;
                        steps[at] = state[0].clone();
                    }
                    outputs.push(Tensor::stack(&steps, time)?);
                    last.push(state);
                }
                x = Tensor::cat(&outputs, -1)?;
            }
            let stacked = |of| Tensor::stack(&Vec::from_iter(last.iter().map(|own| &own[of])), 0);
            let states = (0..N).map(stacked).collect::<Result<Vec<_>>>()?;
            Ok((x, states.try_into().expect("there are N")))
        })
    }

    /// Checks the shapes, and splits each state by layer and direction.
    fn initial_states<const N: usize>(
        &self,
        input: &Tensor,
        time: isize,
        state: Option<[&Tensor; N]>,
    ) -> Result<[Vec<Tensor>; N]> {
        let (shape, [features, hidden]) = (input.shape(), self.sizes);
        ensure!(
            matches!(shape.len(), 2 | 3) && shape.ends_with(&[features]) && input.size(time)? > 0,
            Shape,
            "the input must have 2 or 3 dimensions, {features} features and a time step, but its \
             shape is {shape:?}"
        );
        let batch = shape[..shape.len() - 1].get(1 - time as usize).copied();
        let count = self.layers.iter().flatten().count();
        let expected = Vec::from_iter([count].into_iter().chain(batch).chain([hidden]));
        let zeros = Tensor::zeros_with(&expected, Create::like(input))?;
        let mut states = [const { Vec::new() }; N];
        for (states, given) in states.iter_mut().zip(state.unwrap_or([&zeros; N])) {
            let own = given.shape();
            ensure!(own == expected, Shape, "a state must be {expected:?}, but it is {own:?}");
            *states = given.unbind(0)?;
        }
        Ok(states)
    }

    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.kind(self.name);
        for (index, layer) in self.layers.iter().enumerate() {
            for (Weights { weights, biases }, suffix) in layer.iter().zip(["", "_reverse"]) {
                visitor.field(format_args!("weight_ih_l{index}{suffix}"), &weights[0]);
                visitor.field(format_args!("weight_hh_l{index}{suffix}"), &weights[1]);
                visitor.field(format_args!("bias_ih_l{index}{suffix}"), &biases[0]);
                visitor.field(format_args!("bias_hh_l{index}{suffix}"), &biases[1]);
            }
        }
        visitor.field("dropout", &self.dropout);
    }
}

impl Module for Lstm {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.visit(visitor);
    }
}

impl Module for Gru {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.0.visit(visitor);
    }
}
