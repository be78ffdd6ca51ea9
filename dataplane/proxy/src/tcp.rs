//! The options of a relayed connection's sockets.

use std::{io, time::Duration};

use socket2::{Socket, TcpKeepalive};

/// There is no idle limit, so this is what frees the connections of a peer that has vanished: after 90 s. It also keeps
/// quiet ones in the tables of firewalls on the way. With data in flight, the kernel's limit on retransmissions applies
/// instead. `TCP_USER_TIMEOUT` would shorten that, but would also cut a client that has only paused its reading.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(15)).with_retries(4);
/// What a socket takes beyond the data in flight. Otherwise a peer that stops reading ties up megabytes.
const UNSENT_BYTES: u32 = 256 << 10;

/// Sets the options of both legs of a connection. An accepted socket inherits them from its listener.
pub fn tune(socket: &Socket) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
    socket.set_tcp_keepalive(&KEEPALIVE)
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        net::{TcpListener, TcpStream},
    };

    use socket2::SockRef;

    use super::*;

    #[test]
    fn little_is_queued_for_a_client_that_does_not_read() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        tune(&SockRef::from(&listener)).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut accepted, _) = listener.accept().unwrap();
        accepted.set_nonblocking(true).unwrap();
        let taken: usize = std::iter::from_fn(|| accepted.write(&[0; 16 << 10]).ok()).sum();
        let received = SockRef::from(&client).recv_buffer_size().unwrap();
        assert!(taken < received + 2 * UNSENT_BYTES as usize, "{taken}");
    }
}
