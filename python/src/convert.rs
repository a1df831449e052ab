//! Names, times and records, from and to Python.

use crate::error::{invalid, raise};
use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDateTime, PyDelta, PyString};
use std::time::{Duration, UNIX_EPOCH};
use streamlog::{Name, Refs, Timestamp};

/// The last that `datetime` can tell, in the year 9999.
const LATEST: Duration = Duration::from_millis(253_402_300_799_999);

pub fn wrong_type(wanted: &str, found: &Bound<'_, PyAny>) -> PyErr {
    let name = found.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("expected {wanted}, not {name}"))
}

/// A name. One that is not UTF-8 comes and goes as a file's name does.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Text(pub Name);

impl AsRef<[u8]> for Text {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl FromPyObject<'_, '_> for Text {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let object = match object.is_instance_of::<PyString>() {
            true => object.call_method1("encode", ("utf-8", "surrogateescape"))?,
            false => object.to_owned(),
        };
        match object.cast::<PyBytes>().map_err(|_| wrong_type("str or bytes", &object))?.as_bytes()
        {
            name if name.len() > Name::MAX_LEN => {
                Err(raise("TooLargeError", "a name takes at most 64 KiB"))
            }
            name => Ok(Self(Name::new(name))),
        }
    }
}

impl<'py> IntoPyObject<'py> for Text {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        PyBytes::new(py, &self.0).call_method1("decode", ("utf-8", "surrogateescape"))
    }
}

impl Text {
    pub fn repr(py: Python<'_>, name: &Name) -> PyResult<String> {
        Ok(Self(name.clone()).into_pyobject(py)?.repr()?.to_string())
    }
}

/// One name, or several.
#[derive(Clone)]
pub struct Texts(pub Vec<Text>);

impl FromPyObject<'_, '_> for Texts {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let is_one = object.is_instance_of::<PyString>() || object.is_instance_of::<PyBytes>();
        Ok(Self(if is_one { vec![object.extract()?] } else { object.extract()? }))
    }
}

/// The first wait, and the longest.
pub struct Backoff(pub Duration, pub Duration);

impl FromPyObject<'_, '_> for Backoff {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let pair: [Bound<'_, PyAny>; 2] = object
            .extract()
            .map_err(|_| wrong_type("a pair of the first backoff and the longest", &object))?;
        let (Span(first), Span(max)) = (pair[0].extract()?, pair[1].extract()?);
        (first <= max)
            .then_some(Self(first, max))
            .ok_or_else(|| invalid("the first backoff is above the longest"))
    }
}

/// A `timedelta`, or a number of seconds. Infinity is for ever.
#[derive(Clone, Copy)]
pub struct Span(pub Duration);

impl FromPyObject<'_, '_> for Span {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let seconds: f64 = match object.is_instance_of::<PyDelta>() {
            true => object.call_method0("total_seconds")?.extract()?,
            // `block=True` would otherwise mean one second.
            false if object.is_instance_of::<pyo3::types::PyBool>() => {
                return Err(wrong_type("a timedelta or seconds", &object));
            }
            false => object.extract().map_err(|_| wrong_type("a timedelta or seconds", &object))?,
        };
        match seconds >= 0.0 {
            true => Ok(Self(Duration::from_micros((seconds * 1e6).round() as u64))),
            false => Err(invalid("a length of time cannot be negative")),
        }
    }
}

impl<'py> IntoPyObject<'py> for Span {
    type Target = PyDelta;
    type Output = Bound<'py, PyDelta>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        self.0.min(LATEST).into_pyobject(py)
    }
}

/// A `datetime`. As everywhere in Python, one without a zone is in local time.
#[derive(Clone, Copy)]
pub struct Moment(pub Timestamp);

impl FromPyObject<'_, '_> for Moment {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let time = object.cast::<PyDateTime>().map_err(|_| wrong_type("a datetime", &object))?;
        let seconds: f64 = time.call_method0("timestamp")?.extract()?;
        Ok(Self(Timestamp::from_millis((seconds * 1e6).round() as u64 / 1000)))
    }
}

impl<'py> IntoPyObject<'py> for Moment {
    type Target = PyDateTime;
    type Output = Bound<'py, PyDateTime>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        (UNIX_EPOCH + Duration::from_millis(self.0.as_millis()).min(LATEST)).into_pyobject(py)
    }
}

/// An instance of that class of `streamlog.records`, with these fields in their order.
pub struct Record<T>(pub &'static str, pub T);

impl<'py, T: PyCallArgs<'py>> IntoPyObject<'py> for Record<T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        py.import("streamlog.records")?.getattr(self.0)?.call1(self.1)
    }
}

pub fn refs(mode: &str) -> PyResult<Refs> {
    match mode {
        "keep" => Ok(Refs::Keep),
        "delete" => Ok(Refs::Delete),
        "acked" => Ok(Refs::Acked),
        _ => Err(invalid("refs must be 'keep', 'delete' or 'acked'")),
    }
}

/// Sets an option of a builder, if it is given.
pub trait Given: Sized {
    fn given<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        if let Some(value) = value { set(self, value) } else { self }
    }

    fn when(self, is_set: bool, set: impl FnOnce(Self) -> Self) -> Self {
        if is_set { set(self) } else { self }
    }
}

impl<T> Given for T {}
