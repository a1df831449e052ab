//! Optimistic locking.

use super::stream::Stream;
use crate::commit::Version;
use crate::types::Result;

/// Tells whether a stream has changed. Ask it inside a [transaction](crate::Store::transaction),
/// to act on what was read before without having held anybody up meanwhile.
#[derive(Debug)]
pub struct Watch {
    stream: Stream,
    version: Version,
}

impl Stream {
    /// Starts to watch this name. As in Redis, a change is a commit that adds or removes entries,
    /// sets or clears the expiry time, or creates, deletes or renames the stream. What groups do
    /// is none.
    ///
    /// ```
    /// # let dir = tempfile::tempdir().unwrap();
    /// # let orders = streamlog::Store::open(&dir)?.stream("orders");
    /// let watch = orders.watch()?;
    /// orders.append([("order_id", "1001")])?;
    /// assert!(watch.has_changed()?);
    /// # Ok::<(), streamlog::Error>(())
    /// ```
    #[doc(alias = "WATCH")]
    pub fn watch(&self) -> Result<Watch> {
        self.store.check_caller()?;
        Ok(Watch {
            version: self.store.engine().commits().watch(&self.name)?,
            stream: self.clone(),
        })
    }
}

impl Watch {
    /// Whether there has been a change since the watch began.
    pub fn has_changed(&self) -> Result<bool> {
        Ok(self.stream.store.engine().commits().version(&self.stream.name)? != Some(self.version))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.stream.store.engine().commits().unwatch(&self.stream.name);
    }
}
