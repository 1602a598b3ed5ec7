//! Python's pickle format, read as inert data: a call is noted, and never made.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use faltung_core::{Error, Result, bail, ensure};

use crate::io::{damaged, failed, read_bytes, read_number, skip_bytes};

/// An index into [`Pickle::values`]. Values refer to each other by index, since they may be shared
/// or cyclic.
pub(super) type Id = usize;

#[derive(Debug)]
pub(super) enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    /// The dotted name of a class or a function.
    Global(String),
    /// A list, a tuple or a set.
    List(Vec<Id>),
    /// Keys and values, interleaved.
    Dict(Vec<Id>),
    /// A call of `function` that is not made, and the `state` that would be set on its result.
    Call {
        function: Id,
        arguments: Id,
        state: Option<Id>,
    },
    /// A persistent id, which refers to data outside the pickle. PyTorch uses it for storages.
    Persistent(Id),
    /// A literal of which only the kind is kept.
    Other(&'static str),
}

#[derive(Default)]
pub(super) struct Pickle {
    pub values: Vec<Value>,
    stack: Vec<Id>,
    /// The height of the stack at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
    /// An estimate of the memory used so far. It is limited, since one byte of a pickle can take
    /// many.
    bytes: usize,
}

/// Enough for 50,000 tensors.
const MAX_BYTES: usize = 1 << 28;
const PER_INSTRUCTION: usize = 100;
const MAX_TEXT: u64 = 1 << 26;
const LONG: Value = Value::Other("an integer beyond 64 bits");
const BYTES: Value = Value::Other("bytes");

fn broken() -> Error {
    damaged("its pickle is malformed")
}

impl Pickle {
    /// Reads one pickle of protocol 2 to 5, and returns it with the id of its root value.
    pub fn read(file: &mut impl BufRead) -> Result<(Pickle, Id)> {
        let mut pickle = Pickle::default();
        loop {
            pickle.bytes += PER_INSTRUCTION;
            ensure!(pickle.bytes <= MAX_BYTES, Format, "its pickle would take more than 256 MiB");
            let code = read_number(&mut *file, 1)? as u8;
            if code == b'.' {
                return pickle.pop().map(|root| (pickle, root));
            }
            match literal(code, file)? {
                Some(value) => pickle.push(value),
                None => pickle.operate(code, file)?,
            }
        }
    }

    fn operate(&mut self, code: u8, file: &mut impl BufRead) -> Result<()> {
        match code {
            0x80 => _ = read_number(file, 1)?,
            0x95 => _ = read_number(file, 8)?,
            b'(' => self.marks.push(self.stack.len()),
            b'0' => _ = self.pop()?,
            b'1' => _ = self.pop_marked()?,
            b'q' | b'r' => {
                let key = read_number(file, if code == b'q' { 1 } else { 4 })?;
                self.memo.insert(key, self.top()?);
            }
            0x94 => _ = self.memo.insert(self.memo.len() as u64, self.top()?),
            b'h' | b'j' => {
                let key = read_number(file, if code == b'h' { 1 } else { 4 })?;
                self.stack.push(*self.memo.get(&key).ok_or_else(broken)?);
            }
            b't' | 0x91 => self.pop_marked().map(|items| self.push(Value::List(items)))?,
            0x85..=0x87 => self
                .pop_some(usize::from(code - 0x84))
                .map(|items| self.push(Value::List(items)))?,
            b'a' => self.pop_some(1).and_then(|items| self.extend(items, Value::List))?,
            b's' => self.pop_some(2).and_then(|items| self.extend(items, Value::Dict))?,
            b'e' | 0x90 => self.pop_marked().and_then(|items| self.extend(items, Value::List))?,
            b'u' => self.pop_marked().and_then(|items| self.extend(items, Value::Dict))?,
            b'Q' => self.pop().map(|description| self.push(Value::Persistent(description)))?,
            0x93 => {
                let (name, module) = (self.pop()?, self.pop()?);
                let (name, module) = self.text(name).zip(self.text(module)).ok_or_else(broken)?;
                self.push(Value::Global(format!("{module:.200}.{name:.200}")));
            }
            b'R' | 0x81 | 0x92 => {
                let parts = self.pop_some(if code == 0x92 { 3 } else { 2 })?;
                let value = self.call(parts[0], parts[1]);
                self.push(value);
            }
            b'b' => {
                let (given, target) = (self.pop()?, self.top()?);
                if let Value::Call { state, .. } = &mut self.values[target] {
                    *state = Some(given);
                }
            }
            _ => bail!(
                Format,
                "its pickle has the instruction {code:#04x}, which PyTorch does not write"
            ),
        }
        Ok(())
    }

    fn call(&mut self, function: Id, arguments: Id) -> Value {
        let first = self.list(arguments).and_then(|all| self.list(*all.first()?));
        self.bytes += first.map_or(0, |items| 2 * size_of_val(items));
        match (self.global(function), self.list(arguments)) {
            // Python 2 gave an ordered dict its items as a list of pairs.
            (Some("collections.OrderedDict"), Some(&[pairs])) => {
                let pairs =
                    self.list(pairs).into_iter().flatten().filter_map(|&pair| self.list(pair));
                Value::Dict(pairs.filter(|pair| pair.len() == 2).flatten().copied().collect())
            }
            (Some("collections.OrderedDict" | "collections.defaultdict"), _) => {
                Value::Dict(Vec::new())
            }
            // Protocol 2 has no instruction for bytes.
            (Some("_codecs.encode"), _) => BYTES,
            _ => Value::Call { function, arguments, state: None },
        }
    }

    /// Appends items to the container on top of the stack. If that is an object, such as a subclass
    /// of `dict`, it is replaced by a plain `container` of the items.
    fn extend(&mut self, items: Vec<Id>, container: fn(Vec<Id>) -> Value) -> Result<()> {
        let target = self.top()?;
        match &mut self.values[target] {
            Value::List(own) | Value::Dict(own) => own.extend(items),
            object @ Value::Call { .. } => *object = container(items),
            _ => return Err(broken()),
        }
        Ok(())
    }

    fn push(&mut self, value: Value) {
        if let Value::Text(text) | Value::Global(text) = &value {
            self.bytes += text.len();
        }
        self.stack.push(self.values.len());
        self.values.push(value);
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(broken)
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(broken)
    }

    fn pop_some(&mut self, count: usize) -> Result<Vec<Id>> {
        let height = self.stack.len().checked_sub(count).ok_or_else(broken)?;
        Ok(self.stack.split_off(height))
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let height = self.marks.pop().filter(|&height| height <= self.stack.len());
        Ok(self.stack.split_off(height.ok_or_else(broken)?))
    }

    pub fn text(&self, id: Id) -> Option<&str> {
        if let Value::Text(text) = &self.values[id] { Some(text) } else { None }
    }

    pub fn global(&self, id: Id) -> Option<&str> {
        if let Value::Global(name) = &self.values[id] { Some(name) } else { None }
    }

    pub fn list(&self, id: Id) -> Option<&[Id]> {
        if let Value::List(items) = &self.values[id] { Some(items) } else { None }
    }

    pub fn size(&self, id: Id) -> Option<usize> {
        if let Value::Int(number) = self.values[id] { number.try_into().ok() } else { None }
    }
}

/// The value that `code` stands for, if it takes nothing from the stack.
fn literal(code: u8, file: &mut impl BufRead) -> Result<Option<Value>> {
    let mut counted = |width| {
        let len = read_number(&mut *file, width)?;
        ensure!(len <= MAX_TEXT, Format, "its pickle has a text of more than 64 MiB");
        read_bytes(&mut *file, len)
    };
    let text = |bytes: Vec<u8>| Value::Text(String::from_utf8_lossy(&bytes).into_owned());
    Ok(Some(match code {
        b'N' => Value::None,
        0x88 | 0x89 => Value::Bool(code == 0x88),
        b')' | b']' | 0x8f => Value::List(Vec::new()),
        b'}' => Value::Dict(Vec::new()),
        0x8c | b'U' => text(counted(1)?),
        b'X' | b'T' => text(counted(4)?),
        0x8d => text(counted(8)?),
        b'C' => skip(file, 1).map(|()| BYTES)?,
        b'B' => skip(file, 4).map(|()| BYTES)?,
        0x8e | 0x96 => skip(file, 8).map(|()| BYTES)?,
        0x8b => skip(file, 4).map(|()| LONG)?,
        0x8a => match &counted(1)?[..] {
            bytes if bytes.len() > 8 => LONG,
            bytes => {
                let sign = -i64::from(bytes.last().is_some_and(|&high| high >= 0x80));
                Value::Int(bytes.iter().rev().fold(sign, |bits, &byte| bits << 8 | i64::from(byte)))
            }
        },
        b'K' => Value::Int(read_number(file, 1)? as i64),
        b'M' => Value::Int(read_number(file, 2)? as i64),
        b'J' => Value::Int((read_number(file, 4)? as i32).into()),
        b'G' => Value::Float(f64::from_bits(read_number(file, 8)?.swap_bytes())),
        b'c' => {
            let (mut lines, mut file) = (String::new(), file.take(1000));
            file.read_line(&mut lines).and_then(|_| file.read_line(&mut lines)).map_err(failed)?;
            Value::Global(lines.trim_end().replace('\n', "."))
        }
        _ => return Ok(None),
    }))
}

/// Reads a length of `width` bytes, and skips that many bytes.
fn skip(file: &mut impl BufRead, width: u64) -> Result<()> {
    let len = read_number(&mut *file, width)?;
    skip_bytes(file, len)
}
