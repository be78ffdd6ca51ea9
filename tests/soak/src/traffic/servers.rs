//! The backends, which listen in both families for as long as this process runs. Each says who it is.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use tombolo_lab::{Netns, Vm};

/// After its name, it echoes.
pub fn serve_stream(host: &Netns, port: u16, name: String) -> Result<()> {
    listen(host, port, move |mut stream| {
        stream.write_all(format!("{name}\n").as_bytes())?;
        io::copy(&mut { stream }, &mut stream).map(drop)
    })
}

/// Each file holds the server's name and its own path.
pub fn serve_http(host: &Netns, port: u16, name: &'static str) -> Result<()> {
    listen(host, port, move |mut stream| {
        let head = Vec::from_iter(BufReader::new(stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
        let file = format!("{name} {}", head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default());
        write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{file}", file.len())
    })
}

/// The same, in one block (RFC 1350).
pub fn serve_tftp(host: &Vm, name: &'static str) -> Result<()> {
    answer(&host.netns(), 69, move |request| {
        let file = request.strip_prefix(&[0, 1])?.split(|byte| *byte == 0).next()?;
        Some([&[0, 3, 0, 1], name.as_bytes(), b" ", file].concat())
    })
}

pub fn serve_datagrams(host: &Netns, port: u16, name: String) -> Result<()> {
    answer(host, port, move |_| Some(name.clone().into_bytes()))
}

fn listen(
    host: &Netns,
    port: u16,
    serve: impl Fn(&TcpStream) -> io::Result<()> + Clone + Send + 'static,
) -> Result<()> {
    let listener = host.enter(|| Ok(TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))?))?;
    let start = move |stream: TcpStream| {
        let serve = serve.clone();
        // With no timeout, a proxy that vanished would leave a thread behind.
        thread::spawn(move || stream.set_read_timeout(Some(Duration::from_secs(600))).and_then(|()| serve(&stream)));
    };
    thread::spawn(move || listener.incoming().flatten().for_each(start));
    Ok(())
}

fn answer(host: &Netns, port: u16, reply: impl Fn(&[u8]) -> Option<Vec<u8>> + Send + 'static) -> Result<()> {
    let socket = host.enter(|| Ok(UdpSocket::bind((Ipv6Addr::UNSPECIFIED, port))?))?;
    let once = move || {
        let mut buffer = [0; 512];
        let (length, from) = socket.recv_from(&mut buffer).ok()?;
        socket.send_to(&reply(buffer.get(..length)?)?, from).ok()
    };
    thread::spawn(move || std::iter::repeat_with(once).for_each(drop));
    Ok(())
}
