//! A process of its own, since it uses up the file descriptors.
#![cfg(test)]

#[allow(dead_code)]
#[path = "dns/fixture.rs"]
mod fixture;

use std::{fs::File, net::UdpSocket};

use fixture::{API, Fixture, data, query, until};
use hickory_proto::{op::ResponseCode, rr::RecordType};
use nix::sys::resource::{Resource, setrlimit};

#[tokio::test]
async fn with_no_descriptor_left_our_names_are_served_and_tcp_clients_wait() {
    let upstream = UdpSocket::bind("127.0.0.1:0").unwrap();
    let fixture = Fixture::start(&[upstream.local_addr().unwrap()]).await;
    let udp = fixture.udp(2).await;
    setrlimit(Resource::RLIMIT_NOFILE, 64, 64).unwrap();
    let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
    hoard.pop();
    let mut tcp = fixture.tcp(2).await;
    until("accept to fail", async || fixture.drops("accept_failed") > 0).await;

    assert_eq!(data(&udp.ask(&query(API, RecordType::A)).await), ["10.1.0.4"]);
    assert_eq!(udp.ask(&query("a.test.", RecordType::A)).await.metadata.response_code, ResponseCode::ServFail);
    assert_eq!(fixture.metric("upstream_results_total{result=\"no_socket\"}"), 1);
    assert!(fixture.dns.upstreams()[0].up);

    drop(hoard);
    assert_eq!(data(&tcp.ask(&query(API, RecordType::A)).await), ["10.1.0.4"]);
}
