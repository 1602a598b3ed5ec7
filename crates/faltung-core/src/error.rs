use std::fmt;

/// The result of anything in faltung that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that react to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes do not fit each other, or a size overflows.
    Shape,
    /// The operation does not take this dtype.
    DType,
    /// An option or a value is outside what the operation accepts.
    Argument,
    /// A dimension or an index is out of range.
    Index,
    /// Tensors are on different devices, or a device failed.
    Device,
    /// Memory could not be allocated.
    OutOfMemory,
    /// A gradient cannot be computed.
    Autograd,
    /// Work that was spawned could not start, or panicked.
    Task,
    /// A file could not be read, written or fetched.
    Io,
    /// A file does not hold what it should.
    Format,
    /// A device has no kernel for this call.
    Unsupported,
}

/// An error that names the operation, the broken rule and the values received.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    operation: Option<&'static str>,
    message: String,
}

impl Error {
    /// An error of `kind` that prints as `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        let message = message.into();
        Error(Box::new(Details { kind, operation: None, message }))
    }

    /// Names the operation that failed. The last name given wins, so that users read the operation
    /// they called and not one that it is made of.
    #[cold]
    pub fn during(mut self, operation: &'static str) -> Error {
        self.0.operation = Some(operation);
        self
    }

    /// Prefixes the message with its subject, such as the name of a file or a tensor.
    #[cold]
    pub fn about(mut self, subject: impl fmt::Display) -> Error {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(operation) = self.0.operation {
            write!(f, "{operation}: ")?;
        }
        f.write_str(&self.0.message)
    }
}

/// Prints the message, since this is what `unwrap` and a `main` that returns an error show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Returns an [`Error`] of the given [`ErrorKind`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format!($($message)+)))
    };
}

/// Returns an [`Error`] of the given [`ErrorKind`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($kind, $($message)+);
        }
    };
}
