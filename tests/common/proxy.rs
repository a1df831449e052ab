//! What stands between a cluster's nodes, and can cut one off from another in either direction.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

/// Bytes that cannot pass are held, as TCP would send them again. So they arrive late once it heals.
#[derive(Clone, Default)]
pub struct Proxy(Arc<(Mutex<BTreeSet<Way>>, Condvar)>);

/// From one node to another.
type Way = (u64, u64);

/// The node that has connected, from the start of its first frame. It is 0 with TLS.
fn sender(hello: &[u8]) -> u64 {
    let find = || {
        let name = hello.get(4 + 1 + 33..).filter(|_| hello[4..6] == [1, 32])?;
        let cluster = name.get(1 + usize::from(name[0])..)?;
        let skipped = if cluster[0] == 0 {
            1
        } else {
            2 + cluster[1..].iter().position(|byte| *byte < 128)?
        };
        let from = cluster.get(skipped..)?;
        Some(if from[0] < 128 {
            from[0].into()
        } else {
            u64::from(from[0] - 128) + 128 * u64::from(from[1])
        })
    };
    find().unwrap_or(0)
}

impl Proxy {
    /// Returns an address that leads to `node`, which listens at `behind`.
    pub fn front(&self, node: u64, behind: SocketAddr) -> SocketAddr {
        let (listener, proxy) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.clone());
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let proxy = proxy.clone();
                thread::spawn(move || proxy.join(near, node, behind));
            }
        });
        address
    }

    fn join(&self, near: TcpStream, node: u64, behind: SocketAddr) -> io::Result<()> {
        let (far, mut hello) = (TcpStream::connect(behind)?, [0; 200]);
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let from = near.peek(&mut hello).map(|_| sender(&hello))?;
        thread::scope(|scope| {
            scope.spawn(|| self.pass(&far, &near, (node, from)));
            self.pass(&near, &far, (from, node));
        });
        Ok(())
    }

    fn pass(&self, mut from: &TcpStream, mut to: &TcpStream, way: Way) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |cuts| cuts.contains(&way)));
            if len == 0 || to.write_all(&buffer[..len]).is_err() {
                return drop(to.shutdown(Shutdown::Both));
            }
        }
    }

    pub fn cut(&self, from: u64, to: u64) {
        self.0.0.lock().unwrap().insert((from, to));
    }

    pub fn heal(&self) {
        self.0.0.lock().unwrap().clear();
        self.0.1.notify_all();
    }
}
