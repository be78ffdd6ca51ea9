//! The socket options that neither nix nor socket2 has.

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
};

use libc::c_int;

const SO_NO_CHECK: c_int = 11;

/// Sends UDP with no checksum, which IPv4 allows.
pub fn omit_checksums(socket: impl AsFd) -> io::Result<()> {
    set(socket, SO_NO_CHECK, 1)
}

/// Keeps a TCP socket from being reported as readable until it holds this much, or its stream has ended.
pub fn set_receive_low_water(socket: impl AsFd, bytes: usize) -> io::Result<()> {
    set(socket, libc::SO_RCVLOWAT, c_int::try_from(bytes).unwrap_or(c_int::MAX))
}

#[allow(unsafe_code, reason = "no safe crate wraps these options")]
fn set(socket: impl AsFd, option: c_int, value: c_int) -> io::Result<()> {
    let (socket, size) = (socket.as_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the descriptor is open, and the pointer is to a live integer of the size given.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, (&raw const value).cast(), size) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, io::Write, net::TcpListener};

    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn a_socket_is_readable_only_from_its_low_water_mark() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let reader = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        set_receive_low_water(&reader, 4).unwrap();
        let mut writer = listener.accept().unwrap().0;
        writer.write_all(b"ab").unwrap();
        tokio::select! {
            _ = reader.readable() => panic!("two bytes were reported"),
            () = tokio::time::sleep(std::time::Duration::from_millis(20)) => {}
        }
        set_receive_low_water(&reader, 1).unwrap();
        reader.readable().await.unwrap();
    }

    #[test]
    fn the_kernels_refusal_is_returned() {
        assert_eq!(omit_checksums(File::open("/dev/null").unwrap()).unwrap_err().raw_os_error(), Some(libc::ENOTSOCK));
    }
}
