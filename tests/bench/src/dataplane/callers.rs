//! Both ends of proxied connections: the clients, and the backend that their server name leads to.
//!
//! A thread takes a batch through each step in turn, with blocking calls, which is about the least that two ends can cost.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};
use socket2::{Domain, SockRef, Socket, Type};

use super::wiring::{BEHIND, PROXY, client};

const NAME: &str = "app.example.net";
const TIMEOUT: Duration = Duration::from_secs(10);
const REPLY: [u8; 1024] = [7; 1024];

pub struct Callers {
    /// The default backend is another port, where nothing listens.
    backend: TcpListener,
    hello: Vec<u8>,
}

/// Open connections, each after one exchange.
pub struct Calls {
    clients: Vec<TcpStream>,
    backends: Vec<TcpStream>,
}

impl Callers {
    pub fn new() -> Result<Self> {
        let backend = TcpListener::bind((BEHIND, 9000))?;
        SockRef::from(&backend).listen(1024)?;
        // It limits accept, and the sockets that are accepted inherit it.
        SockRef::from(&backend).set_read_timeout(Some(TIMEOUT))?;
        Ok(Self { backend, hello: client_hello() })
    }

    pub fn wait_for_proxy(&self) -> Result<()> {
        tombolo_lab::poll("the proxy to relay", || self.open(1)?.close())
    }

    /// Opens `count` connections at once. Each sends a ClientHello, and gets a reply.
    pub fn open(&self, count: u8) -> Result<Calls> {
        let mut clients = (0..count).map(|index| self.call(index)).collect::<Result<Vec<_>>>()?;
        let (mut hello, mut reply) = (vec![0; self.hello.len()], [0; REPLY.len()]);
        let mut backends = Vec::new();
        for _ in 0..count {
            let (mut backend, _) = self.backend.accept().context("no connection reached the backend for its name")?;
            backend.read_exact(&mut hello)?;
            ensure!(hello == self.hello, "the backend got other bytes than were sent");
            backend.write_all(&REPLY)?;
            backends.push(backend);
        }
        for client in &mut clients {
            client.read_exact(&mut reply)?;
            ensure!(reply == REPLY, "a client got other bytes than were sent");
        }
        Ok(Calls { clients, backends })
    }

    fn call(&self, index: u8) -> Result<TcpStream> {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
        socket.bind(&SocketAddr::from((client(index), 0)).into())?;
        socket.connect(&SocketAddr::from((PROXY, 8443)).into())?;
        let mut stream = TcpStream::from(socket);
        stream.write_all(&self.hello)?;
        Ok(stream)
    }
}

impl Calls {
    /// The clients close first, and each backend waits to hear of it.
    pub fn close(self) -> Result<()> {
        drop(self.clients);
        for mut backend in self.backends {
            ensure!(backend.read(&mut [0])? == 0, "a backend got bytes that were not sent");
        }
        Ok(())
    }

    /// Has each backend send `mebibytes` to its client, all at once. Returns the bytes that arrived.
    pub fn download(self, mebibytes: usize) -> Result<usize> {
        let send = |mut backend: TcpStream| {
            let block = vec![7; 1 << 20];
            (0..mebibytes).try_for_each(|_| backend.write_all(&block))
        };
        let receive = |client: TcpStream| -> Result<usize> {
            let (mut buffer, mut total) = (vec![0; 1 << 20], 0);
            loop {
                // MSG_TRUNC discards the bytes, which saves the load's core a copy.
                match recv(client.as_raw_fd(), &mut buffer, MsgFlags::MSG_TRUNC)? {
                    0 => break,
                    length => total += length,
                }
            }
            ensure!(total == mebibytes << 20, "{total} bytes of {mebibytes} MiB arrived");
            Ok(total)
        };
        thread::scope(|scope| {
            // A sender that fails leaves its receiver short.
            self.backends.into_iter().for_each(|backend| drop(scope.spawn(move || send(backend))));
            let receivers = Vec::from_iter(self.clients.into_iter().map(|client| scope.spawn(move || receive(client))));
            receivers.into_iter().map(|receiver| receiver.join().map_err(|_| anyhow!("a receiver panicked"))?).sum()
        })
    }
}

/// 517 bytes, as most clients pad theirs to (RFC 8446 §4.1.2, RFC 6066 §3, RFC 7685).
fn client_hello() -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes()[..], bytes].concat();
    let server_name = sized(&sized(&[&[0][..], &sized(NAME.as_bytes())].concat()));
    let padding = sized(&vec![0; 459 - server_name.len()]);
    let extensions = sized(&[&[0, 0][..], &server_name, &[0, 21], &padding].concat());
    let body = [&[3, 3][..], &[7; 32], &[0], &sized(&[0x13, 1]), &[1, 0], &extensions].concat();
    [&[22, 3, 1][..], &sized(&[&[1, 0][..], &sized(&body)].concat())].concat()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hello_has_the_usual_size() {
        assert_eq!(super::client_hello().len(), 517);
    }
}
