//! A balancer and its hosts, each on a loopback address of its own. The check of `/readyz` is tested in the lab.

#![cfg(test)]

use std::{
    collections::BTreeMap,
    io::Write,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tombolo_api::balancer::{Check, Config, VERSION};
use tombolo_proxy::Balancer;
use tombolo_runtime::process::{Trust, client_tls};

fn at(last: u8) -> IpAddr {
    Ipv4Addr::new(127, 9, 0, last).into()
}

/// Below the kernel's range, so that no client has it.
struct Fixture {
    port: u16,
    balancer: Balancer,
    registry: Registry,
}

impl Fixture {
    fn new(port: u16) -> Self {
        let mut registry = Registry::default();
        Self {
            port,
            balancer: Balancer::new(Some(at(100)), client_tls(Trust::Anyone).unwrap(), &mut registry),
            registry,
        }
    }

    fn config(&self, hosts: &[IpAddr], check: Check) -> Config {
        Config { version: VERSION, ports: [self.port].into(), hosts: hosts.iter().copied().collect(), check }
    }

    async fn balance(&mut self, hosts: &[IpAddr], healthy: usize) {
        self.balancer.reload(&self.config(hosts, Check::Connect)).await.unwrap();
        self.wait_for_healthy(healthy).await;
    }

    /// It says its name, then echoes.
    async fn host(&self, address: IpAddr, name: char) -> std::io::Result<AbortOnDropHandle<()>> {
        let listener = TcpListener::bind((address, self.port)).await?;
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                tokio::spawn(async move {
                    stream.write_u8(name as u8).await?;
                    let (mut from, mut to) = stream.split();
                    copy(&mut from, &mut to).await
                });
            }
        })))
    }

    async fn connect(&self) -> std::io::Result<(char, TcpStream)> {
        let mut stream = TcpStream::connect((at(100), self.port)).await?;
        Ok((stream.read_u8().await?.into(), stream))
    }

    /// Who answers twelve connections, and how often.
    async fn shares(&self) -> Vec<(char, usize)> {
        let mut shares = BTreeMap::new();
        for _ in 0..12 {
            *shares.entry(self.connect().await.unwrap().0).or_default() += 1;
        }
        shares.into_iter().collect()
    }

    async fn wait_for_healthy(&self, count: usize) {
        self.wait_for(&format!("healthy_hosts{{port=\"{}\"}} {count}\n", self.port)).await;
    }

    async fn wait_for(&self, line: &str) {
        let mut text = String::new();
        let seen = async {
            while !text.contains(line) {
                sleep(Duration::from_millis(10)).await;
                text.clear();
                encode(&mut text, &self.registry).unwrap();
            }
        };
        assert!(timeout(Duration::from_secs(60), seen).await.is_ok(), "no {line} in {text}");
    }
}

async fn echoes(stream: &mut TcpStream) -> bool {
    stream.write_u8(7).await.is_ok() && stream.read_u8().await.ok() == Some(7)
}

#[tokio::test]
async fn hosts_take_turns_and_one_that_goes_costs_no_client_its_connection() {
    let mut fixture = Fixture::new(10_601);
    let (_a, b) = (fixture.host(at(1), 'a').await.unwrap(), fixture.host(at(2), 'b').await.unwrap());
    fixture.balance(&[at(1), at(2), at(3)], 2).await;
    assert_eq!(fixture.shares().await, [('a', 6), ('b', 6)]);

    b.abort();
    let _ = b.await;
    assert_eq!(fixture.shares().await, [('a', 12)]);
    fixture.wait_for_healthy(1).await;

    let _late = fixture.host(at(3), 'c').await.unwrap();
    fixture.wait_for_healthy(2).await;
    assert_eq!(fixture.shares().await, [('a', 6), ('c', 6)]);
}

#[tokio::test]
async fn a_reload_drops_no_connection_and_a_shutdown_cuts_what_is_left() {
    let mut fixture = Fixture::new(10_602);
    let _hosts = (fixture.host(at(1), 'a').await.unwrap(), fixture.host(at(2), 'b').await.unwrap());
    fixture.balance(&[at(1)], 1).await;
    let (_, mut old) = fixture.connect().await.unwrap();
    fixture.balance(&[at(2)], 1).await;
    assert_eq!(fixture.shares().await, [('b', 12)]);
    assert!(echoes(&mut old).await);

    let newer = Config { version: VERSION + 1, ..fixture.config(&[], Check::Connect) };
    assert!(fixture.balancer.reload(&newer).await.unwrap_err().to_string().contains("version 2"));
    assert_eq!(fixture.shares().await, [('b', 12)]);

    fixture.balancer.reload(&Config { ports: [].into(), ..fixture.config(&[], Check::Connect) }).await.unwrap();
    assert_eq!(fixture.connect().await.unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
    assert!(echoes(&mut old).await);
    fixture.balancer.shutdown(Duration::ZERO).await;
    assert!(!echoes(&mut old).await);
}

#[tokio::test]
async fn a_host_that_speaks_no_tls_fails_the_check_of_readyz_and_then_clients_are_turned_away() {
    let mut fixture = Fixture::new(10_603);
    let _host = fixture.host(at(1), 'a').await.unwrap();
    fixture.balance(&[at(1)], 1).await;
    fixture.balancer.reload(&fixture.config(&[at(1)], Check::Readyz)).await.unwrap();
    fixture.wait_for_healthy(0).await;
    assert!(fixture.connect().await.is_err());
    fixture.wait_for("drops_total{reason=\"no_healthy_host\"} 1\n").await;
}

#[tokio::test]
async fn hosts_of_both_families_share_a_port() {
    let mut fixture = Fixture::new(10_604);
    let Ok(_six) = fixture.host(Ipv6Addr::LOCALHOST.into(), '6').await else {
        return writeln!(std::io::stderr(), "NOT RUN: an IPv6 host, since this machine has no ::1").unwrap();
    };
    let _four = fixture.host(at(1), '4').await.unwrap();
    fixture.balance(&[at(1), Ipv6Addr::LOCALHOST.into()], 2).await;
    assert_eq!(fixture.shares().await, [('4', 6), ('6', 6)]);
}
