use faltung::DType;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// Each dtype with its names in PyTorch. The first is also NumPy's.
const NAMES: [(DType, &[&str]); 8] = [
    (DType::Bool, &["bool"]),
    (DType::U8, &["uint8"]),
    (DType::I32, &["int32"]),
    (DType::I64, &["int64", "long"]),
    (DType::F16, &["float16", "half"]),
    (DType::BF16, &["bfloat16"]),
    (DType::F32, &["float32"]),
    (DType::F64, &["float64", "double"]),
];

/// The type of a tensor's elements.
#[pyclass(name = "dtype", module = "faltung", frozen)]
pub struct PyDType(pub DType);

#[pymethods]
impl PyDType {
    fn __repr__(&self) -> String {
        format!("faltung.{}", self.__reduce__())
    }

    /// A dtype is pickled as its name in the package.
    fn __reduce__(&self) -> &'static str {
        NAMES[index(self.0)].1[0]
    }

    /// Whether this is a floating-point type.
    #[getter]
    fn is_floating_point(&self) -> bool {
        self.0.is_float()
    }

    /// The bytes that one element takes.
    #[getter]
    fn itemsize(&self) -> usize {
        self.0.size()
    }
}

fn index(dtype: DType) -> usize {
    NAMES.iter().position(|&(other, _)| other == dtype).expect("every dtype has a name")
}

/// The one object for `dtype`, so that `is` compares them.
pub fn object(py: Python<'_>, dtype: DType) -> PyResult<Py<PyDType>> {
    static OBJECTS: PyOnceLock<Vec<Py<PyDType>>> = PyOnceLock::new();
    let all = OBJECTS.get_or_try_init(py, || {
        NAMES.iter().map(|&(dtype, _)| Py::new(py, PyDType(dtype))).collect()
    })?;
    Ok(all[index(dtype)].clone_ref(py))
}

pub fn add_all(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyDType>()?;
    for (dtype, names) in NAMES {
        names.iter().try_for_each(|name| module.add(*name, object(module.py(), dtype)?))?;
    }
    Ok(())
}
