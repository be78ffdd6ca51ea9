use tokio::{io::AsyncWriteExt, task::JoinSet};
use tombolo_api::dataplane::Selector;
use tombolo_proxy::Quota;

use crate::{
    fixture::{Fixture, SOON, Server, names, rest, route, until, with_limits},
    hello::{hello, padded_hello},
};

#[tokio::test]
async fn one_source_cannot_starve_another_and_gets_its_share_back() {
    let server = Server::start().await;
    let options = with_limits(|limits| limits.connections = Quota { total: 8, per_source: 100 });
    let fixture = Fixture::with(options, vec![route(names(&["api.test"]), server.backend())]).await;
    let mut held = Vec::new();
    for _ in 0..10 {
        held.push(fixture.client(3).await);
    }
    until("the surplus to be closed", async || fixture.drops("source_limit") == 6).await;
    drop(fixture.reach(&hello("api.test"), &server).await);

    drop(held);
    until("every connection to end", async || fixture.proxy.open_connections() == 0).await;
    let (mut again, preread) = (fixture.client(3).await, hello("api.test"));
    again.write_all(&preread).await.unwrap();
    server.expect(&preread).await;
}

#[tokio::test]
async fn the_total_holds_against_many_sources() {
    let server = Server::start().await;
    let options = with_limits(|limits| limits.connections = Quota { total: 2, per_source: 2 });
    let fixture = Fixture::with(options, vec![route(Selector::Rest, server.backend())]).await;
    let _held = [fixture.client(3).await, fixture.client(4).await];
    fixture.turns_away(b"", "connection_limit").await;
    assert_eq!((fixture.metric("open_connections"), fixture.metric("max_connections")), (2, 2));
}

#[tokio::test]
async fn a_trickle_does_not_extend_the_time_for_a_hello() {
    let server = Server::start().await;
    let fixture =
        Fixture::with(with_limits(|limits| limits.hello = SOON), vec![route(names(&["api.test"]), server.backend())])
            .await;
    fixture.turns_away(b"", "hello_timeout").await;
    let (mut bytes, mut client) = (padded_hello("api.test", 10_000).into_iter(), fixture.client(2).await);
    until("the slow client to be closed", async || {
        let _ = client.write_u8(bytes.next().unwrap()).await;
        fixture.drops("hello_timeout") == 2
    })
    .await;
}

#[tokio::test]
async fn unfinished_hellos_hold_bounded_memory_and_others_are_served() {
    let server = Server::start().await;
    let options = with_limits(|limits| limits.hello_bytes = Quota { total: 100_000, per_source: 10_000 });
    let fixture = Fixture::with(options, vec![route(names(&["api.test"]), server.backend())]).await;
    let mut greedy = fixture.client(3).await;
    let _ = greedy.write_all(&padded_hello("api.test", 20_000)[..15_000]).await;
    assert_eq!(rest(&mut greedy).await.unwrap_or_default(), b"");
    assert_eq!(fixture.drops("hello_memory"), 1);

    // Connections that are past their hello hold none of it.
    let mut open = Vec::new();
    for _ in 0..5 {
        open.push(fixture.reach(&padded_hello("api.test", 5_000), &server).await);
    }
}

#[tokio::test]
async fn stalled_connections_are_cut_at_their_sources_share_of_the_memory_which_then_comes_back() {
    let server = Server::start().await;
    let options = with_limits(|limits| limits.memory = Quota { total: 4 << 20, per_source: 1 << 20 });
    let fixture = Fixture::with(options, vec![route(Selector::Rest, server.backend())]).await;
    let (mut clients, mut senders) = (Vec::new(), JoinSet::new());
    let mut backends = Vec::new();
    for _ in 0..20 {
        let mut client = fixture.client(3).await;
        client.write_all(b"get").await.unwrap();
        backends.push(server.expect(b"get").await);
        clients.push(client);
    }
    for mut backend in backends {
        senders.spawn(async move { while backend.write_all(&[0; 16 << 10]).await.is_ok() {} });
    }
    until("most to be cut", async || fixture.drops("memory_limit") >= 10).await;

    let (mut other, mut backend) = fixture.reach(b"get", &server).await;
    let body = Vec::from_iter(0..251).repeat(40_000);
    let sending = async {
        backend.write_all(&body).await.unwrap();
        backend.shutdown().await.unwrap();
    };
    assert!(tokio::join!(rest(&mut other), sending).0.unwrap() == body);

    drop((clients, other, backend));
    until("every connection to end", async || fixture.proxy.open_connections() == 0).await;
    let mut again = Vec::new();
    for _ in 0..50 {
        let mut client = fixture.client(3).await;
        client.write_all(b"get").await.unwrap();
        again.push((client, server.expect(b"get").await));
    }
}
