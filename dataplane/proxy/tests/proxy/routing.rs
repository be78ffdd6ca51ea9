use tokio::io::AsyncWriteExt;
use tombolo_api::dataplane::{Route, Selector};
use tombolo_proxy::Side;

use crate::{
    fixture::{Fixture, SOON, Server, connect, expect, names, rest, route, until, with_limits},
    hello::{NO_NAME, hello, in_records, message, padded_hello},
};

#[tokio::test]
async fn each_name_reaches_its_backend_and_no_name_reaches_the_default() {
    let [exact, wildcard, nameless] = [Server::start().await, Server::start().await, Server::start().await];
    let fixture = Fixture::start(vec![
        route(names(&["*.apps.test"]), wildcard.backend()),
        route(names(&["oauth.test", "console.apps.test"]), exact.backend()),
        route(Selector::NoName, nameless.backend()),
    ])
    .await;
    for (name, server) in
        [("OAuth.Test", &exact), ("console.apps.test", &exact), ("a.b.apps.test", &wildcard), (NO_NAME, &nameless)]
    {
        fixture.reach(&hello(name), server).await;
    }
}

#[tokio::test]
async fn a_hello_in_tiny_segments_or_records_or_of_16_kib_reaches_the_right_backend() {
    let (right, wrong) = (Server::start().await, Server::start().await);
    let fixture =
        Fixture::start(vec![route(names(&["oauth.test"]), right.backend()), route(Selector::Rest, wrong.backend())])
            .await;
    let (small, large) = (hello("oauth.test"), padded_hello("oauth.test", 16_400));
    assert!(message(&large).len() > 16_384);
    for bytes in [&large, &in_records(&message(&large), 1), &padded_hello("oauth.test", 60_000)] {
        fixture.reach(bytes, &right).await;
    }

    let mut client = fixture.client(2).await;
    for byte in &small {
        client.write_u8(*byte).await.unwrap();
        tokio::task::yield_now().await;
    }
    right.expect(&small).await;
}

#[tokio::test]
async fn data_that_follows_the_hello_at_once_is_not_lost() {
    let server = Server::start().await;
    let fixture = Fixture::start(vec![route(names(&["api.test"]), server.backend())]).await;
    fixture.reach(&[hello("api.test"), vec![23; 40_000]].concat(), &server).await;
}

#[tokio::test]
async fn what_no_route_takes_is_closed_and_counted() {
    let server = Server::start().await;
    let fixture = Fixture::start(vec![route(names(&["api.test", "*.apps.test"]), server.backend())]).await;
    for name in ["localhost", "apps.test", "api.test.evil.test"] {
        fixture.turns_away(&hello(name), "unknown_name").await;
    }
    fixture.turns_away(&hello(NO_NAME), "no_route").await;
    fixture.turns_away(b"CONNECT api.test:443 HTTP/1.1\r\n\r\n", "not_tls").await;
    fixture.turns_away(&[22, 3, 1, 0, 0], "hello_malformed").await;
    fixture.turns_away(&[22, 3, 1, 0, 4, 1, 0xff, 0xff, 0xff], "hello_malformed").await;
    drop(fixture.send(&hello("api.test")[..50]).await);
    until("a hello cut short", async || fixture.drops("hello_cut_short") == 1).await;
    // It is the first connection that the backend sees.
    fixture.reach(&hello("api.test"), &server).await;
}

#[tokio::test]
async fn the_rest_takes_other_names_and_other_protocols() {
    let (named, other) = (Server::start().await, Server::start().await);
    let fixture =
        Fixture::start(vec![route(names(&["api.test"]), named.backend()), route(Selector::Rest, other.backend())])
            .await;
    for bytes in [hello("other.test"), hello(NO_NAME), b"G".to_vec()] {
        fixture.reach(&bytes, &other).await;
    }
}

#[tokio::test]
async fn a_port_with_no_named_route_lets_the_server_speak_first() {
    let server = Server::start().await;
    let fixture = Fixture::start(vec![route(Selector::Rest, server.backend())]).await;
    let (mut client, mut backend) = fixture.reach(b"", &server).await;
    backend.write_all(b"220 ready").await.unwrap();
    expect(&mut client, b"220 ready").await;
}

#[tokio::test]
async fn a_silent_client_goes_to_the_rest_once_the_time_for_a_hello_is_up() {
    let (named, other) = (Server::start().await, Server::start().await);
    let routes = vec![route(names(&["api.test"]), named.backend()), route(Selector::Rest, other.backend())];
    let fixture = Fixture::with(with_limits(|limits| limits.hello = SOON), routes).await;
    let (mut client, mut backend) = fixture.reach(b"", &other).await;
    backend.write_all(b"220 ready").await.unwrap();
    expect(&mut client, b"220 ready").await;
}

#[tokio::test]
async fn the_pod_network_sees_only_its_own_routes_and_ports() {
    let (shared, private) = (Server::start().await, Server::start().await);
    let mut fixture = Fixture::start(vec![route(names(&["db.test"]), private.backend())]).await;
    assert!(fixture.proxy.local_addresses(Side::PodNetwork).await.is_empty());

    let both = Route { pod_network: true, ..route(names(&["api.test"]), shared.backend()) };
    fixture.edit(|config| config.listeners[0].routes.push(both)).await;
    let address = ([127, 0, 0, 1], fixture.proxy.local_addresses(Side::PodNetwork).await[0].port()).into();
    let (mut allowed, mut barred, preread) = (connect(address, 2).await, connect(address, 2).await, hello("api.test"));
    allowed.write_all(&preread).await.unwrap();
    shared.expect(&preread).await;
    barred.write_all(&hello("db.test")).await.unwrap();
    assert_eq!(rest(&mut barred).await.unwrap_or_default(), b"");
    assert_eq!(fixture.drops("unknown_name"), 1);
    fixture.reach(&hello("db.test"), &private).await;
}
