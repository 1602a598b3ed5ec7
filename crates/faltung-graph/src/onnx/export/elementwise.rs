//! Functions of each element.

use faltung::{DType, Result};
use faltung_core::{Map, bail};

use super::writer::{Name, Setting, Writer};
use crate::trace::Step;

/// The operands are combined in `dtype`.
pub(super) fn map(
    writer: &mut Writer<'_>,
    step: &Step,
    function: Map,
    dtype: DType,
) -> Result<Name> {
    // ONNX has no arithmetic on bools and no order of them, and runtimes lack much of it on bytes.
    let is_logic = matches!(function, Map::Copy | Map::Eq | Map::Ne) || logic(function).is_some();
    let wide = match dtype {
        DType::Bool if !is_logic => DType::I32,
        DType::U8 if function != Map::Copy => DType::I32,
        // A plain number keeps its range and precision beside 16-bit floats.
        DType::F16 | DType::BF16 if function != Map::Copy => DType::F32,
        _ => dtype,
    };
    let mut operands = Vec::new();
    for (index, source) in step.inputs.iter().enumerate() {
        let is_condition = function == Map::Where && index == 0;
        operands.push(writer.value(source, if is_condition { DType::Bool } else { wide })?);
    }
    let result = Formula { writer, dtype: wide }.write(function, &operands)?;
    Ok(writer.cast(result, function.result_dtype(wide), step.dtype))
}

/// The operator that is this function on bools.
fn logic(function: Map) -> Option<&'static str> {
    Some(match function {
        Map::Mul | Map::Minimum | Map::BitAnd => "And",
        Map::Add | Map::Maximum | Map::BitOr => "Or",
        Map::BitXor => "Xor",
        _ => return None,
    })
}

/// The operator that is this function, with the same operands and no attributes.
fn operator(function: Map) -> Option<&'static str> {
    Some(match function {
        Map::Neg => "Neg",
        Map::Abs => "Abs",
        Map::Sign => "Sign",
        Map::Sqrt => "Sqrt",
        Map::Exp => "Exp",
        Map::Log => "Log",
        Map::Sin => "Sin",
        Map::Cos => "Cos",
        Map::Tan => "Tan",
        Map::Atan => "Atan",
        Map::Tanh => "Tanh",
        Map::Sigmoid => "Sigmoid",
        Map::Erf => "Erf",
        Map::Floor => "Floor",
        Map::Ceil => "Ceil",
        Map::Round => "Round",
        Map::Relu => "Relu",
        Map::Gelu => "Gelu",
        Map::Hardswish => "HardSwish",
        Map::Mish => "Mish",
        Map::Prelu => "PRelu",
        Map::Add => "Add",
        Map::Sub => "Sub",
        Map::Mul => "Mul",
        Map::Div => "Div",
        Map::Pow => "Pow",
        Map::BitAnd => "BitwiseAnd",
        Map::BitOr => "BitwiseOr",
        Map::BitXor => "BitwiseXor",
        Map::Maximum => "Max",
        Map::Minimum => "Min",
        Map::Eq => "Equal",
        Map::Lt => "Less",
        Map::Le => "LessOrEqual",
        Map::Where => "Where",
        _ => return None,
    })
}

/// Writes nodes on values of one dtype.
struct Formula<'a, 'b> {
    writer: &'a mut Writer<'b>,
    dtype: DType,
}

impl Formula<'_, '_> {
    fn of<const N: usize>(&mut self, operator: &str, operands: [&Name; N]) -> Name {
        self.writer.node(operator, &operands.map(Name::clone), [])
    }

    fn with_number(&mut self, operator: &str, value: &Name, number: f64) -> Result<Name> {
        let number = self.writer.number(number, self.dtype)?;
        Ok(self.of(operator, [value, &number]))
    }

    fn write(&mut self, function: Map, operands: &[Name]) -> Result<Name> {
        let own = logic(function).filter(|_| self.dtype == DType::Bool).or(operator(function));
        if let Some(operator) = own {
            return Ok(self.writer.node(operator, operands, []));
        }
        let (a, is_float) = (&operands[0], self.dtype.is_float());
        let mut with =
            |operator, name, setting| self.writer.node(operator, operands, [(name, setting)]);
        Ok(match (function, &operands[1..]) {
            (Map::Copy, []) => a.clone(),
            (Map::Elu(alpha), []) => with("Elu", "alpha", Setting::Float(alpha)),
            (Map::LeakyRelu(slope), []) => with("LeakyRelu", "alpha", Setting::Float(slope)),
            (Map::GeluTanh, []) => with("Gelu", "approximate", Setting::Text("tanh")),
            (Map::Hardsigmoid, []) => with("HardSigmoid", "alpha", Setting::Float(1.0 / 6.0)),
            (Map::Fmod, [_]) => with("Mod", "fmod", true.into()),
            (Map::Remainder, [_]) if !is_float => with("Mod", "fmod", false.into()),
            (Map::Rsqrt, []) => {
                let root = self.of("Sqrt", [a]);
                self.of("Reciprocal", [&root])
            }
            (Map::Silu, []) => {
                let gate = self.of("Sigmoid", [a]);
                self.of("Mul", [a, &gate])
            }
            (Map::Relu6, []) => {
                let [low, high] = [0.0, 6.0].map(|end| self.writer.number(end, self.dtype));
                self.of("Clip", [a, &low?, &high?])
            }
            (Map::Expm1, []) => self.expm1(a)?,
            (Map::Log1p, []) => self.log1p(a)?,
            (Map::AddScaled(factor), [b]) => {
                let term = self.with_number("Mul", b, factor)?;
                self.of("Add", [a, &term])
            }
            (Map::Ne, [b]) => {
                let is_equal = self.of("Equal", [a, b]);
                self.of("Not", [&is_equal])
            }
            (Map::Clamp, [low, high]) => {
                let raised = self.of("Max", [a, low]);
                self.of("Min", [&raised, high])
            }
            (Map::Remainder, [b]) => self.float_remainder(a, b)?,
            (Map::TruncDiv, [b]) if !is_float => self.of("Div", [a, b]),
            (Map::TruncDiv | Map::FloorDiv, [b]) => {
                let of_rest = if function == Map::TruncDiv { Map::Fmod } else { Map::Remainder };
                let rest = self.write(of_rest, operands)?;
                let multiple = self.of("Sub", [a, &rest]);
                let quotient = self.of("Div", [&multiple, b]);
                if is_float { self.of("Round", [&quotient]) } else { quotient }
            }
            _ => bail!(Unsupported, "faltung cannot save it as ONNX"),
        })
    }

    /// `tanh(a / 2) (eᵃ + 1)`, which unlike `eᵃ - 1` is accurate near 0.
    fn expm1(&mut self, a: &Name) -> Result<Name> {
        let (half, power) = (self.with_number("Mul", a, 0.5)?, self.of("Exp", [a]));
        let (slope, sum) = (self.of("Tanh", [&half]), self.with_number("Add", &power, 1.0)?);
        Ok(self.of("Mul", [&slope, &sum]))
    }

    /// `log(1 + a)`, but near 0, where the sum would lose `a`, `2 atanh(a / (2 + a))`.
    fn log1p(&mut self, a: &Name) -> Result<Name> {
        let (sum, divisor) = (self.with_number("Add", a, 1.0)?, self.with_number("Add", a, 2.0)?);
        let (far, ratio, size) =
            (self.of("Log", [&sum]), self.of("Div", [a, &divisor]), self.of("Abs", [a]));
        let half = self.of("Atanh", [&ratio]);
        let (near, is_near) =
            (self.with_number("Mul", &half, 2.0)?, self.with_number("Less", &size, 0.5)?);
        Ok(self.of("Where", [&is_near, &near, &far]))
    }

    /// C's remainder, moved by one divisor where their signs differ.
    fn float_remainder(&mut self, a: &Name, b: &Name) -> Result<Name> {
        let rest = self.write(Map::Fmod, &[a.clone(), b.clone()])?;
        let (sign, moved) = (self.of("Sign", [b]), self.of("Add", [&rest, b]));
        let product = self.of("Mul", [&rest, &sign]);
        let differs = self.with_number("Less", &product, 0.0)?;
        Ok(self.of("Where", [&differs, &moved, &rest]))
    }
}
