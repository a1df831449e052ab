//! Keeps the jobs that a worker is on from growing idle. It has a thread, since a handler may never
//! yield.

use super::consumer::Consumer;
use crate::types::error::IoContext;
use crate::types::{Result, StreamId};
use crossbeam_channel::{RecvTimeoutError, Sender};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

#[derive(Default)]
pub(super) struct Heartbeat {
    pub running: Arc<Mutex<BTreeSet<StreamId>>>,
    /// The thread ends when its sender is dropped.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Heartbeat {
    /// Without an interval it only keeps the list.
    pub fn start(consumer: &Consumer, interval: Option<Duration>) -> Result<Self> {
        let mut heartbeat = Self::default();
        let Some(interval) = interval else { return Ok(heartbeat) };
        let ((stop, stopped), running, own) =
            (crossbeam_channel::bounded(0), Arc::clone(&heartbeat.running), consumer.lent());
        let beat = move || {
            while stopped.recv_timeout(interval.max(Duration::from_millis(1)))
                == Err(RecvTimeoutError::Timeout)
            {
                let ids = running.lock().clone();
                if !ids.is_empty() {
                    // The end of the job reports whatever fails here.
                    drop(own.submit(|own| own.touch(ids)));
                }
            }
        };
        let thread = thread::Builder::new().name("streamlog-heartbeat".into()).spawn(beat);
        heartbeat.thread =
            Some((stop, thread.during("start a thread for", consumer.group.stream.store.path())?));
        Ok(heartbeat)
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            drop(thread.join());
        }
    }
}
