//! Relays on the node that make the lab's one MariaDB and one Keystone look like others.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::Result;
use tombolo_lab::OpenStack;
use tombolo_lab::layout::NODE_IP;

/// `CLIENT_SSL`, in the second byte of either side's capabilities.
const TLS_FLAG: u8 = 0x08;

/// It takes connections until it is dropped.
pub struct Relay {
    pub port: u16,
    _alive: Arc<()>,
}

/// What one read gave.
struct Chunk<'a> {
    bytes: &'a mut [u8],
    is_first: bool,
    is_from_client: bool,
}

impl Relay {
    /// MariaDB, with no offer of TLS in its greeting. Counts the clients that wanted TLS, and spoke all the same.
    pub fn database_without_tls(openstack: &OpenStack) -> Result<(Self, Arc<AtomicUsize>)> {
        let plain_logins = Arc::new(AtomicUsize::new(0));
        let count = plain_logins.clone();
        let relay = Self::start(openstack, 3306, move |Chunk { bytes, is_first, is_from_client }| {
            if is_first && is_from_client {
                count.fetch_add(usize::from(bytes[5] & TLS_FLAG != 0), Ordering::Relaxed);
            } else if is_first {
                // After the version's NUL: a connection ID of 4 bytes, a salt of 8, a filler, and the capabilities.
                let version_end = 5 + bytes[5..].iter().position(|byte| *byte == 0).unwrap();
                bytes[version_end + 15] &= !TLS_FLAG;
            }
        })?;
        Ok((relay, plain_logins))
    }

    /// Keystone, with a service and endpoints for Placement of its own: in requests, their type ends in `letter`.
    pub fn other_keystone(openstack: &OpenStack, letter: u8) -> Result<Self> {
        Self::start(openstack, 5000, move |Chunk { bytes, .. }| {
            for named in [&b"type=placement"[..], br#""type":"placement"#] {
                if let Some(at) = bytes.windows(named.len()).position(|window| window == named) {
                    bytes[at + named.len() - 1] = letter;
                }
            }
        })
    }

    fn start(openstack: &OpenStack, port: u16, edit: impl Fn(Chunk<'_>) + Clone + Send + 'static) -> Result<Self> {
        let (listener, target) = (TcpListener::bind((NODE_IP, 0))?, (openstack.pod().ip()?, port));
        let (port, alive) = (listener.local_addr()?.port(), Arc::new(()));
        let watched = Arc::downgrade(&alive);
        let join = move |client: TcpStream| {
            let server = TcpStream::connect(target)?;
            for (from, to, is_from_client) in
                [(client.try_clone()?, server.try_clone()?, true), (server, client, false)]
            {
                let edit = edit.clone();
                thread::spawn(move || pump(from, to, is_from_client, edit));
            }
            anyhow::Ok(())
        };
        thread::spawn(move || {
            let clients = listener.incoming().flatten().take_while(|_| watched.strong_count() > 0);
            clients.for_each(|client| drop(join(client)));
        });
        Ok(Self { port, _alive: alive })
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, is_from_client: bool, edit: impl Fn(Chunk<'_>)) {
    let (mut buffer, mut is_first) = (vec![0; 1 << 16], true);
    let _ = to.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        edit(Chunk { bytes: &mut buffer[..length], is_first: std::mem::take(&mut is_first), is_from_client });
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}
