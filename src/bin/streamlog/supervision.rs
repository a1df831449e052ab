//! What `serve` and its supervisor tell each other: signals, and systemd's notifications.

use std::io;

#[cfg(not(unix))]
pub use other::*;
#[cfg(unix)]
pub use unix::*;

/// What the supervisor wants.
#[derive(PartialEq, Eq)]
pub enum Request {
    Stop,
    #[cfg_attr(not(unix), expect(dead_code))]
    Reload,
}

#[cfg(unix)]
mod unix {
    use super::{Request, io};
    use sd_notify::NotifyState;
    use tokio::signal::unix::{Signal, SignalKind, signal};

    pub struct Signals([Signal; 3]);

    impl Signals {
        pub fn catch() -> io::Result<Self> {
            Ok(Self([
                signal(SignalKind::terminate())?,
                signal(SignalKind::interrupt())?,
                signal(SignalKind::hangup())?,
            ]))
        }

        pub async fn next(&mut self) -> Request {
            let [terminate, interrupt, hangup] = &mut self.0;
            tokio::select! {
                _ = terminate.recv() => Request::Stop,
                _ = interrupt.recv() => Request::Stop,
                _ = hangup.recv() => Request::Reload,
            }
        }
    }

    pub fn tell_ready() {
        tell(NotifyState::Ready);
    }

    pub fn tell_stopping() {
        tell(NotifyState::Stopping);
    }

    fn tell(state: NotifyState<'_>) {
        if let Err(error) = sd_notify::notify(&[state]) {
            tracing::warn!(%error, "cannot notify systemd");
        }
    }
}

#[cfg(not(unix))]
mod other {
    use super::{Request, io};

    pub struct Signals;

    impl Signals {
        pub fn catch() -> io::Result<Self> {
            Ok(Self)
        }

        pub async fn next(&mut self) -> Request {
            drop(tokio::signal::ctrl_c().await);
            Request::Stop
        }
    }

    pub fn tell_ready() {}

    pub fn tell_stopping() {}
}
