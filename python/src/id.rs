//! An entry's ID.

use crate::convert::Moment;
use crate::error::invalid;
use pyo3::prelude::*;

/// An entry's ID: a time in milliseconds and a sequence number.
///
/// Make one as StreamId("1700000000000-0") or StreamId(1700000000000, 0). IDs compare and hash.
#[pyclass(module = "streamlog", frozen, eq, ord, hash, from_py_object)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub streamlog::StreamId);

#[pymethods]
impl StreamId {
    #[new]
    #[pyo3(signature = (ms, seq=None, /))]
    fn new(ms: &Bound<'_, PyAny>, seq: Option<u64>) -> PyResult<Self> {
        match ms.extract::<&str>().ok().filter(|_| seq.is_none()) {
            Some(text) => text.parse().map(Self).map_err(invalid),
            None => Ok(Self(streamlog::StreamId::new(ms.extract()?, seq.unwrap_or(0)))),
        }
    }

    /// The first half: for an automatic ID, milliseconds since the Unix epoch.
    #[getter]
    fn ms(&self) -> u64 {
        self.0.ms()
    }

    /// The second half, which orders the entries of one millisecond.
    #[getter]
    fn seq(&self) -> u64 {
        self.0.seq()
    }

    /// The first half as a datetime in UTC.
    #[getter]
    fn time(&self) -> Moment {
        Moment(self.0.time())
    }

    fn __getnewargs__(&self) -> (u64, u64) {
        (self.0.ms(), self.0.seq())
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("StreamId('{}')", self.0)
    }
}
