//! Any operation, on small tensors with wild arguments.

use arbitrary::Unstructured;
use faltung::{DType, Result, Tensor};
use faltung_bindings::{Operation, Type, Value, operations};

use crate::{byte, float, integer};

const DTYPES: [DType; 8] = [
    DType::F32,
    DType::F64,
    DType::F16,
    DType::BF16,
    DType::I64,
    DType::I32,
    DType::U8,
    DType::Bool,
];

const WORDS: &str = "same valid reflect replicate circular constant nearest nearest-exact linear \
                     bilinear trilinear bicubic area floor trunc none sum relu NHWC HWIO cpu";

/// Draws arguments. Most tensors get the same rank, size and dtype, so that they fit each other.
struct Source<'a> {
    bytes: Unstructured<'a>,
    rank: usize,
    size: usize,
    dtype: DType,
}

/// Calls an operation that has windows, or one of the others, and takes its gradient.
pub fn call(bytes: &[u8], has_windows: bool) -> bool {
    let mut bytes = Unstructured::new(bytes);
    let is_wanted = |operation: &&Operation| {
        let words = ["conv", "pool", "interpolate", "pad", "stft"];
        words.iter().any(|word| operation.name.contains(word)) == has_windows
    };
    let Ok(&operation) = bytes.choose(&Vec::from_iter(operations().filter(is_wanted))) else {
        return false;
    };
    let [rank, size, dtype] = [(); 3].map(|()| byte(&mut bytes));
    let spatial = ["1d", "2d", "3d"].iter().position(|word| operation.name.contains(word));
    let (rank, size) = (spatial.map_or(rank % 6, |axes| axes + 3), 1 + size % 4);
    let mut source = Source { bytes, rank, size, dtype: DTYPES[(dtype % 16).saturating_sub(8)] };
    let arguments = Vec::from_iter(operation.parameters.iter().map(|own| match own.default {
        Some(default) if source.byte() < 128 => default(),
        _ => source.value(own.takes),
    }));
    if std::env::var_os("SHOW").is_some() {
        eprintln!("{}{}", operation.name, Value::List(arguments.clone()));
    }
    faltung::manual_seed(0);
    faltung::with_threads(1, || run(operation, &arguments).is_ok())
}

fn run(operation: &Operation, arguments: &[Value]) -> Result<()> {
    let result = match arguments {
        [Value::Tensor(target), rest @ ..] if operation.is_in_place(arguments) => {
            return operation.call_in_place(&mut target.detach(), rest);
        }
        _ => operation.call(arguments)?,
    };
    if let Value::Tensor(result) | Value::Indexed(result, _) | Value::Updated(result, _) = result
        && result.is_tracked()
        && result.numel() < 1 << 12
    {
        result.sum(..)?.backward()?;
    }
    Ok(())
}

impl Source<'_> {
    fn byte(&mut self) -> usize {
        byte(&mut self.bytes)
    }

    fn value(&mut self, takes: Type) -> Value {
        match takes {
            Type::Bool => Value::Bool(self.byte() % 2 == 1),
            Type::Int | Type::Count => integer(&mut self.bytes).into(),
            Type::Float => float(&mut self.bytes).into(),
            Type::Text => WORDS.split(' ').cycle().nth(self.byte()).unwrap().into(),
            Type::DType => Value::DType(DTYPES[self.byte() % 8]),
            Type::Tensor => self.tensor().map_or(Value::None, Value::Tensor),
            Type::List(&item) | Type::Variadic(&item) => {
                let lens = [self.rank.saturating_sub(2), self.rank, 2, 1, 0, 4];
                Value::List((0..lens[self.byte() % 6]).map(|_| self.value(item)).collect())
            }
            Type::Either(all) => {
                let choice = all[self.byte() % all.len()];
                self.value(choice)
            }
            _ => Value::None,
        }
    }

    fn tensor(&mut self) -> Result<Tensor> {
        let [rank, dtype, flags] = [(); 3].map(|()| self.byte());
        let rank = if rank < 200 { self.rank } else { rank % 6 };
        let dtype = if dtype < 200 { self.dtype } else { DTYPES[dtype % 8] };
        let size = |_| match self.byte() {
            ..200 => self.size,
            code => code % 7,
        };
        let mut shape = Vec::from_iter((0..rank).map(size));
        // Without elements, a size costs its sender nothing.
        if flags % 16 == 5 && rank > 1 {
            shape[self.byte() % rank] = 1 << 40;
            shape[self.byte() % rank] = 0;
        }
        let mut tensor = Tensor::randint(0, 3, &shape)?;
        if flags > 224 {
            tensor = if dtype.is_float() {
                tensor.mul(float(&mut self.bytes))?
            } else {
                tensor.mul(integer(&mut self.bytes))?
            };
        }
        tensor = tensor.to_dtype(dtype)?;
        if flags % 4 == 3 && rank > 0 {
            tensor = tensor.flip(-1)?.transpose(0, -1)?;
        }
        if dtype.is_float() { tensor.requires_grad() } else { Ok(tensor) }
    }
}
