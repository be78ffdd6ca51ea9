use tokio::io::AsyncWriteExt;
use tombolo_api::dataplane::Selector;
use tombolo_proxy::Options;

use crate::{
    fixture::{Fixture, SOON, Server, names, route, unhurried, with_limits},
    hello::hello,
};

pub fn request(headers: &str) -> Vec<u8> {
    format!("GET /a?b HTTP/1.1\r\nAccept: */*\r\n{headers}\r\n\r\n").into()
}

async fn start(options: Options, server: &Server) -> Fixture {
    let mut fixture = Fixture::with(options, vec![route(names(&["*.apps.test"]), server.backend())]).await;
    fixture.edit(|config| config.listeners[0].http = true).await;
    fixture
}

#[tokio::test]
async fn the_host_names_a_request_in_any_case_and_with_any_port_and_tls_still_works() {
    let (apps, console) = (Server::start().await, Server::start().await);
    let mut fixture = start(unhurried(), &apps).await;
    fixture
        .edit(|config| config.listeners[0].routes.push(route(names(&["console.apps.test"]), console.backend())))
        .await;
    for host in ["Host: console.apps.test", "hOST:\tConsole.APPS.test:8080 ", "host:console.apps.test.:"] {
        fixture.reach(&request(host), &console).await;
    }
    fixture.reach(&request("X-Forwarded-Host: console.apps.test\r\nHost: a.apps.test"), &apps).await;
    fixture.reach(b"\r\nGET / HTTP/1.0\nHost: a.apps.test\n\n", &apps).await;
    fixture.reach(&hello("console.apps.test"), &console).await;
}

#[tokio::test]
async fn a_request_in_single_bytes_or_with_large_headers_or_a_body_arrives_unchanged() {
    let server = Server::start().await;
    let fixture = start(unhurried(), &server).await;
    let (mut client, small) = (fixture.client(2).await, request("Host: a.apps.test"));
    for byte in &small {
        client.write_u8(*byte).await.unwrap();
        tokio::task::yield_now().await;
    }
    server.expect(&small).await;
    fixture.reach(&request(&format!("Cookie: {}\r\nHost: a.apps.test", "c".repeat(60_000))), &server).await;
    fixture.reach(&[small, vec![0; 70_000]].concat(), &server).await;
}

#[tokio::test]
async fn what_names_no_route_is_closed_and_counted_or_goes_to_the_rest() {
    let (apps, other) = (Server::start().await, Server::start().await);
    let mut fixture = start(unhurried(), &apps).await;
    let cases = [
        (request("Host: other.test"), "unknown_name"),
        (request("Host: [::1]:80"), "unknown_name"),
        (request("Host: a.apps.test:http"), "unknown_name"),
        (request("Host:"), "no_route"),
        (b"GET / HTTP/1.0\r\n\r\nHost: a.apps.test\r\n\r\n".to_vec(), "no_route"),
        (request("Host: a.apps.test\r\nHost: b.apps.test"), "not_http"),
        (request(&format!("Host: a.apps.test\r\nCookie: {}", "c".repeat(66_000))), "not_http"),
        (request(&format!("{}Host: a.apps.test", "A: b\r\n".repeat(200))), "not_http"),
        (vec![b'\n'; 200], "not_http"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), "not_http"),
        (vec![0], "not_http"),
    ];
    for (bytes, reason) in &cases {
        fixture.turns_away(bytes, reason).await;
    }
    fixture.edit(|config| config.listeners[0].routes.push(route(Selector::Rest, other.backend()))).await;
    for (bytes, _) in &cases {
        fixture.reach(bytes, &other).await;
    }
}

#[tokio::test]
async fn headers_that_never_end_time_out() {
    let fixture = start(with_limits(|limits| limits.hello = SOON), &Server::start().await).await;
    fixture.turns_away(b"GET / HTTP/1.1\r\nHost: a.apps.test\r\n", "hello_timeout").await;
}

#[tokio::test]
async fn other_ports_do_not_read_the_host() {
    let fixture = Fixture::start(vec![route(names(&["*.apps.test"]), Server::start().await.backend())]).await;
    fixture.turns_away(&request("Host: a.apps.test"), "not_tls").await;
}
