//! The socket options that neither nix nor socket2 has.

use std::{
    io,
    net::Ipv4Addr,
    os::fd::{AsFd, AsRawFd},
};

use libc::c_int;
use tombolo_api::value::Mac;

const SO_NO_CHECK: c_int = 11;
const SO_MEMINFO: c_int = 55;

/// Sends UDP with no checksum, which IPv4 allows.
pub fn omit_checksums(socket: impl AsFd) -> io::Result<()> {
    set(socket, libc::SOL_SOCKET, SO_NO_CHECK, 1)
}

/// The largest window that a TCP socket offers. Older kernels do not raise it when the receive buffer is set.
pub fn set_window_clamp(socket: impl AsFd, bytes: usize) -> io::Result<()> {
    set(socket, libc::IPPROTO_TCP, libc::TCP_WINDOW_CLAMP, c_int::try_from(bytes).unwrap_or(c_int::MAX))
}

/// The kernel memory that a TCP socket holds for data which its peer has not acknowledged.
pub fn send_queue_memory(socket: impl AsFd) -> io::Result<usize> {
    let [_, _, _, _, _, queued, ..] = memory_info(socket)?;
    Ok(queued as usize)
}

/// How many packets a socket has dropped, as when its receive buffer was full. The count wraps.
pub fn drops(socket: impl AsFd) -> io::Result<u32> {
    memory_info(socket).map(|[.., drops]| drops)
}

/// From `SK_MEMINFO_RMEM_ALLOC` to `SK_MEMINFO_DROPS` (sock_diag(7)).
#[allow(unsafe_code, reason = "no safe crate wraps this option")]
fn memory_info(socket: impl AsFd) -> io::Result<[u32; 9]> {
    let (socket, mut info) = (socket.as_fd(), [0_u32; 9]);
    let mut size = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the descriptor is open, and the kernel writes at most `size` bytes to a live array of that size.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_MEMINFO, info.as_mut_ptr().cast(), &raw mut size)
    };
    if result == 0 { Ok(info) } else { Err(io::Error::last_os_error()) }
}

/// The card that the neighbour table has for `address`, in one call on any IPv4 socket (arp(7)).
#[allow(unsafe_code, reason = "no safe crate wraps this request")]
pub(crate) fn neighbour_card(socket: impl AsFd, interface: &str, address: Ipv4Addr) -> Option<Mac> {
    let empty = libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data: [0; 14] };
    let mut request = libc::arpreq { arp_pa: empty, arp_ha: empty, arp_flags: 0, arp_netmask: empty, arp_dev: [0; 16] };
    // The address follows the two bytes of a port.
    request.arp_pa.sa_data.iter_mut().skip(2).zip(address.octets()).for_each(|(to, from)| *to = from as libc::c_char);
    request.arp_dev.iter_mut().take(15).zip(interface.bytes()).for_each(|(to, from)| *to = from as libc::c_char);
    // SAFETY: the descriptor is open, and the pointer is to a live `arpreq`, which is what SIOCGARP reads and writes.
    let result = unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCGARP as _, &raw mut request) };
    let card = Mac(request.arp_ha.sa_data.first_chunk()?.map(|byte| u8::from_ne_bytes(byte.to_ne_bytes())));
    (result == 0 && request.arp_flags & libc::ATF_COM != 0 && card.is_unicast()).then_some(card)
}

#[allow(unsafe_code, reason = "no safe crate wraps these options")]
fn set(socket: impl AsFd, level: c_int, option: c_int, value: c_int) -> io::Result<()> {
    let (socket, size) = (socket.as_fd(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the descriptor is open, and the pointer is to a live integer of the size given.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, (&raw const value).cast(), size) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, net::UdpSocket};

    use super::*;

    #[test]
    fn each_datagram_is_either_queued_or_among_the_drops() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket2::SockRef::from(&socket).set_recv_buffer_size(4096).unwrap();
        socket.connect(socket.local_addr().unwrap()).unwrap();
        socket.set_nonblocking(true).unwrap();
        (0..100).for_each(|_| _ = socket.send(b"full").unwrap());
        let (mut queued, deadline) = (0, std::time::Instant::now() + std::time::Duration::from_secs(30));
        while queued + drops(&socket).unwrap() != 100 {
            assert!(std::time::Instant::now() < deadline);
            queued += u32::from(socket.recv(&mut [0; 4]).is_ok());
        }
        assert!(queued < 100);
    }

    #[test]
    fn the_kernels_refusal_is_returned() {
        assert_eq!(omit_checksums(File::open("/dev/null").unwrap()).unwrap_err().raw_os_error(), Some(libc::ENOTSOCK));
    }
}
