//! A process of its own, since it uses up the file descriptors.
#![cfg(test)]

#[allow(dead_code)]
#[path = "proxy/fixture.rs"]
mod fixture;

use std::fs::File;

use fixture::{Fixture, Server, converse, expect, rest, route, until};
use nix::sys::resource::{Resource, setrlimit};
use tokio::io::AsyncWriteExt;
use tombolo_api::dataplane::Selector;

#[tokio::test]
async fn with_no_descriptor_left_open_connections_go_on_and_new_ones_wait() {
    let server = Server::start().await;
    let fixture = Fixture::start(vec![route(Selector::Rest, server.backend())]).await;
    let (mut client, mut backend) = fixture.reach(b"one", &server).await;
    setrlimit(Resource::RLIMIT_NOFILE, 64, 64).unwrap();
    let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    hoard.pop();
    let mut unlucky = fixture.client(2).await;
    until("accept to fail", async || fixture.drops("accept_failed") > 0).await;

    // No pipe can be made, so this is copied.
    let bulk = vec![7; 1 << 20];
    tokio::join!(backend.write_all(&bulk), expect(&mut client, &bulk)).0.unwrap();

    // One descriptor is enough to accept, but not to reach the backend.
    hoard.pop();
    assert_eq!(rest(&mut unlucky).await.unwrap(), b"");
    assert_eq!(fixture.drops("no_socket"), 1);

    drop(hoard);
    fixture.reach(b"two", &server).await;
    converse(&mut client, &mut backend).await;
}
