//! Writes small ONNX files for tests. It shares no code with the reader, and can write what no
//! exporter would.

#![allow(dead_code, reason = "each test uses a part")]

use faltung::{DType, Tensor};

pub const FLOAT: i64 = 1;
pub const INT32: i64 = 6;
pub const INT64: i64 = 7;
pub const BOOL: i64 = 9;

/// An encoded Protocol Buffers message.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Message {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, field: u64, value: i64) -> Message {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Message {
        let mut message = self.varint(field << 3 | 2).varint(value.as_ref().len() as u64);
        message.0.extend(value.as_ref());
        message
    }

    pub fn each(self, field: u64, values: impl IntoIterator<Item: AsRef<[u8]>>) -> Message {
        values.into_iter().fold(self, |message, value| message.bytes(field, value))
    }

    /// Adds an attribute to a node.
    pub fn with(self, name: &str, value: impl Attribute) -> Message {
        self.bytes(5, value.write(Message::default().bytes(1, name)))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub trait Attribute {
    fn write(self, attribute: Message) -> Message;
}

impl Attribute for f32 {
    fn write(self, attribute: Message) -> Message {
        let mut attribute = attribute.int(20, 1).varint(2 << 3 | 5);
        attribute.0.extend(self.to_le_bytes());
        attribute
    }
}

impl Attribute for i64 {
    fn write(self, attribute: Message) -> Message {
        attribute.int(20, 2).int(3, self)
    }
}

impl Attribute for &str {
    fn write(self, attribute: Message) -> Message {
        attribute.int(20, 3).bytes(4, self)
    }
}

impl Attribute for Graph {
    fn write(self, attribute: Message) -> Message {
        attribute.int(20, 5).bytes(6, self.0)
    }
}

impl<const N: usize> Attribute for [i64; N] {
    fn write(self, attribute: Message) -> Message {
        self.into_iter().fold(attribute.int(20, 7), |attribute, value| attribute.int(8, value))
    }
}

/// A node from a line such as `y = Add a b`. An underscore stands for an absent input.
pub fn node(line: &str) -> Message {
    let (outputs, call) = line.split_once(" = ").unwrap();
    let mut words = call.split(' ').map(|word| if word == "_" { "" } else { word });
    let operator = words.next().unwrap();
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    Message::default()
        .each(1, words)
        .each(2, outputs.split(' '))
        .bytes(4, operator)
        .bytes(7, domain)
}

/// A tensor's name, type and shape, without its elements.
pub fn header(name: &str, element: i64, shape: &[i64]) -> Message {
    shape
        .iter()
        .fold(Message::default(), |own, &size| own.int(1, size))
        .int(2, element)
        .bytes(8, name)
}

#[derive(Clone, Default)]
pub struct Graph(pub Message);

impl Graph {
    pub fn new() -> Graph {
        Graph(Message::default().bytes(2, "test"))
    }

    /// The shape is a list such as `batch 3`, or `*` for any.
    pub fn input(self, name: &str, element: i64, shape: &str) -> Graph {
        Graph(self.0.bytes(11, value_info(name, element, shape)))
    }

    pub fn output(self, name: &str, element: i64, shape: &str) -> Graph {
        Graph(self.0.bytes(12, value_info(name, element, shape)))
    }

    pub fn node(self, node: Message) -> Graph {
        Graph(self.0.bytes(1, node))
    }

    /// Nodes without attributes, separated by semicolons.
    pub fn nodes(self, lines: &str) -> Graph {
        lines.split(';').map(|line| node(line.trim())).fold(self, Graph::node)
    }

    pub fn initializer(self, tensor: Message) -> Graph {
        Graph(self.0.bytes(5, tensor))
    }

    pub fn constant(self, name: &str, tensor: &Tensor) -> Graph {
        let element = match tensor.dtype() {
            DType::F32 => FLOAT,
            DType::I32 => INT32,
            DType::I64 => INT64,
            DType::Bool => BOOL,
            other => panic!("no test needs {other}"),
        };
        let shape = Vec::from_iter(tensor.shape().iter().map(|&size| size as i64));
        self.initializer(header(name, element, &shape).bytes(9, tensor.to_bytes().unwrap()))
    }

    /// A float constant whose elements are all of another file.
    pub fn external(self, name: &str, shape: &[i64], location: &str) -> Graph {
        let entry = Message::default().bytes(1, "location").bytes(2, location);
        self.initializer(header(name, FLOAT, shape).bytes(13, entry).int(14, 1))
    }

    pub fn model(self, opset: i64) -> Message {
        Message::default().int(1, 8).bytes(7, self.0).bytes(8, Message::default().int(2, opset))
    }

    pub fn file(self) -> Vec<u8> {
        self.model(18).0
    }
}

fn value_info(name: &str, element: i64, shape: &str) -> Message {
    let dim = |word: &str| match word.parse() {
        Ok(size) => Message::default().int(1, size),
        Err(_) => Message::default().bytes(2, word),
    };
    let mut tensor = Message::default().int(1, element);
    if shape != "*" {
        tensor = tensor.bytes(2, Message::default().each(1, shape.split_whitespace().map(dim)));
    }
    Message::default().bytes(1, name).bytes(2, Message::default().bytes(1, tensor))
}
