//! Fields, as writers give them.

/// A field to append: a pair of name and value, or a reference to one.
pub trait Field {
    /// Its two halves.
    fn name_and_value(&self) -> (&[u8], &[u8]);
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> Field for (N, V) {
    #[inline]
    fn name_and_value(&self) -> (&[u8], &[u8]) {
        (self.0.as_ref(), self.1.as_ref())
    }
}

impl<F: Field + ?Sized> Field for &F {
    #[inline]
    fn name_and_value(&self) -> (&[u8], &[u8]) {
        F::name_and_value(self)
    }
}
