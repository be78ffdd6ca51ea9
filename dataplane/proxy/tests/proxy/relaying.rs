use std::{io::ErrorKind, time::Duration};

use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tombolo_api::dataplane::Selector;
use tombolo_proxy::{Options, Side};

use crate::{
    fixture::{Fixture, SOON, Server, TIMEOUT, converse, expect, names, rest, route, unhurried, until, with_limits},
    hello::hello,
};

async fn connected(options: Options) -> (Fixture, TcpStream, TcpStream) {
    let server = Server::start().await;
    let fixture = Fixture::with(options, vec![route(Selector::Rest, server.backend())]).await;
    let (client, backend) = fixture.reach(b"hello", &server).await;
    (fixture, client, backend)
}

/// A prime period, so that a lost or repeated buffer shows.
fn pattern(length: usize, period: u8) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..period).repeat(length / usize::from(period) + 1);
    bytes.truncate(length);
    bytes
}

fn reset(stream: TcpStream) {
    SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
}

#[tokio::test]
async fn bulk_data_passes_both_ways_at_once_with_pipes_or_without() {
    for pipes in [0, 1, 8] {
        let (fixture, mut client, mut backend) = connected(with_limits(|limits| limits.pipes = pipes)).await;
        let (up, down) = (pattern(12 << 20, 251), pattern(9 << 20, 241));
        let exchange = async |stream: &mut TcpStream, send: &[u8], wanted: &[u8]| {
            let (mut reader, mut writer) = stream.split();
            let mut received = vec![0; wanted.len()];
            tokio::try_join!(writer.write_all(send), tokio::io::AsyncReadExt::read_exact(&mut reader, &mut received))
                .unwrap();
            assert!(received == wanted);
        };
        tokio::join!(exchange(&mut client, &up, &down), exchange(&mut backend, &down, &up));
        assert_eq!(fixture.metric("relayed_bytes_total{direction=\"to_client\"}"), 9 << 20);
        assert_eq!(fixture.metric("busy_pipes"), 0, "an idle connection holds a pipe");
        converse(&mut client, &mut backend).await;
    }
}

#[tokio::test]
async fn the_response_arrives_whole_after_the_client_shuts_down_its_writing_side() {
    let (fixture, mut client, mut backend) = connected(unhurried()).await;
    client.shutdown().await.unwrap();
    assert_eq!(rest(&mut backend).await.unwrap(), b"");
    let response = pattern(8 << 20, 251);
    let respond = async {
        backend.write_all(&response).await.unwrap();
        drop(backend);
    };
    assert!(tokio::join!(rest(&mut client), respond).0.unwrap() == response);
    until("the connection to end", async || fixture.proxy.open_connections() == 0).await;
    assert_eq!(fixture.drops("reset"), 0);
}

#[tokio::test]
async fn the_client_may_go_on_after_the_backend_shuts_down_its_writing_side() {
    let (_fixture, mut client, mut backend) = connected(unhurried()).await;
    backend.shutdown().await.unwrap();
    assert_eq!(rest(&mut client).await.unwrap(), b"");
    client.write_all(b"more").await.unwrap();
    drop(client);
    assert_eq!(rest(&mut backend).await.unwrap(), b"more");
}

#[tokio::test]
async fn a_slow_client_gets_all_that_a_closed_backend_sent_even_if_it_writes_again() {
    let (fixture, mut client, mut backend) = connected(unhurried()).await;
    SockRef::from(&client).set_recv_buffer_size(64 << 10).unwrap();
    let response = pattern(400 << 10, 251);
    let respond = async {
        backend.write_all(&response).await.unwrap();
        drop(backend);
    };
    let read = async {
        // The client reads only while that is what keeps the proxy from taking the whole response.
        let mut read = 0;
        until("the proxy to take the response", async || {
            let is_taken = fixture.metric("relayed_bytes_total{direction=\"to_client\"}") == response.len() as u64;
            read += if is_taken { 0 } else { client.try_read(&mut [0; 8192]).unwrap_or(0) };
            is_taken
        })
        .await;
        read
    };
    let ((), read) = tokio::join!(respond, read);
    for _ in 0..20 {
        client.write_all(b"window update").await.unwrap();
        tokio::task::yield_now().await;
    }
    assert!(rest(&mut client).await.unwrap() == response[read..]);
}

#[tokio::test]
async fn a_reset_is_passed_on_after_the_data_before_it() {
    let (fixture, mut client, mut backend) = connected(unhurried()).await;
    backend.write_all(b"413 too large").await.unwrap();
    reset(backend);
    expect(&mut client, b"413 too large").await;
    assert_eq!(rest(&mut client).await, Err(ErrorKind::ConnectionReset));
    assert_eq!(fixture.drops("reset"), 1);

    let (_fixture, client, mut backend) = connected(unhurried()).await;
    reset(client);
    assert_eq!(rest(&mut backend).await, Err(ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn a_client_that_stops_reading_and_then_leaves_frees_its_pipe() {
    let (fixture, client, mut backend) = connected(unhurried()).await;
    let flood = tokio::spawn(async move { while backend.write_all(&[0; 1 << 16]).await.is_ok() {} });
    // A flow can also stall on a short copy. Reading a little moves it on.
    until("a pipe to fill", async || {
        fixture.metric("busy_pipes") == 1 || {
            let _ = client.try_read(&mut vec![0; 1 << 20]);
            false
        }
    })
    .await;
    drop(client);
    until("the connection to end", async || fixture.proxy.open_connections() == 0).await;
    flood.await.unwrap();
    assert_eq!((fixture.metric("busy_pipes"), fixture.metric("open_connections")), (0, 0));
}

#[tokio::test]
async fn a_quiet_connection_outlasts_every_deadline_that_the_proxy_has() {
    let server = Server::start().await;
    let options = with_limits(|limits| (limits.hello, limits.connect) = (4 * SOON, 4 * SOON));
    let fixture = Fixture::with(options, vec![route(names(&["api.test"]), server.backend())]).await;
    let (mut client, mut backend) = fixture.reach(&hello("api.test"), &server).await;
    // The quiet is the input.
    tokio::time::sleep(12 * SOON).await;
    converse(&mut client, &mut backend).await;
}

#[tokio::test]
async fn both_legs_have_a_keepalive_timer() {
    let (fixture, client, backend) = connected(unhurried()).await;
    let listener = fixture.proxy.local_addresses(Side::Vlan).await[0];
    let legs =
        [(listener, client.local_addr().unwrap()), (backend.peer_addr().unwrap(), backend.local_addr().unwrap())];
    for (local, remote) in
        legs.map(|(local, remote)| (format!(":{:04X}", local.port()), format!(":{:04X}", remote.port())))
    {
        // The sixth column is the kind of timer, where 2 is keepalive, and its time left in hundredths of a second.
        until("a keepalive timer within 30 s", async || {
            std::fs::read_to_string("/proc/net/tcp").unwrap().lines().any(|line| {
                let columns: Vec<_> = line.split_whitespace().collect();
                let left = columns[5].strip_prefix("02:").map(|left| u64::from_str_radix(left, 16).unwrap());
                columns[1].ends_with(&local) && columns[2].ends_with(&remote) && left.is_some_and(|left| left <= 3000)
            })
        })
        .await;
    }
}

#[tokio::test]
async fn the_tail_of_a_long_burst_arrives_though_the_stream_stays_open() {
    let (_fixture, mut client, mut backend) = connected(unhurried()).await;
    for length in [(16 << 20) + 1, 1, (5 << 20) + 3000, 20_000] {
        let (sent, mut received) = (pattern(length, 251), vec![0; length]);
        let exchange = async { tokio::try_join!(backend.write_all(&sent), client.read_exact(&mut received)) };
        timeout(TIMEOUT, exchange).await.unwrap().unwrap();
        assert!(sent == received);
    }
}
