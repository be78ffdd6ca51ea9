//! Many DHCPv6 clients behind one relay, which all begin at once.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv6Addr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{setsockopt, sockopt};

// RFC 8415, 7.3 and 21; RFC 6939.
const SOLICIT: u8 = 1;
const ADVERTISE: u8 = 2;
const REQUEST: u8 = 3;
const REPLY: u8 = 7;
const RELAY_FORWARD: u8 = 12;
const CLIENT_ID: u16 = 1;
const SERVER_ID: u16 = 2;
const IA_NA: u16 = 3;
const IA_ADDRESS: u16 = 5;
const ELAPSED_TIME: u16 = 8;
const RELAY_MESSAGE: u16 = 9;
const CLIENT_CARD: u16 = 79;

pub const ADDRESS: Ipv6Addr = Ipv6Addr::new(0xfd00, 0x100, 0, 0, 0, 0, 0, 0x10);
const SERVER: Ipv6Addr = Ipv6Addr::new(0xfd00, 0x100, 0, 0, 0, 0, 0, 2);
/// When a client would first try again (RFC 8415, 7.6).
pub const RETRY: Duration = Duration::from_secs(1);

pub struct RelayAgent6 {
    socket: UdpSocket,
    last_client: u16,
}

impl RelayAgent6 {
    pub fn open() -> Result<Self> {
        let socket = UdpSocket::bind((ADDRESS, 547))?;
        setsockopt(&socket, sockopt::RcvBufForce, &(4 << 20))?;
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        Ok(Self { socket, last_client: 0 })
    }

    /// Has `count` new clients ask once. Returns how long each that got a lease took, in milliseconds.
    pub fn lease(&mut self, count: u16) -> Result<Vec<f64>> {
        let (mut waiting, mut held, mut latencies) = (HashMap::new(), HashSet::new(), Vec::new());
        for _ in 0..count {
            self.last_client += 1;
            waiting.insert(self.last_client, Instant::now());
            self.send(SOLICIT, self.last_client, &option(IA_NA, &[0; 12]))?;
        }
        let mut buffer = [0; 1500];
        while !waiting.is_empty()
            && let Ok(length) = self.socket.recv(&mut buffer)
        {
            let message = buffer.get(34..length).and_then(|options| find(options, RELAY_MESSAGE));
            let ([kind, _, high, low], options) =
                message.and_then(<[u8]>::split_first_chunk).context("the server sent what is no Relay-reply")?;
            let client = u16::from_be_bytes([*high, *low]);
            let (Some(server), Some(ia)) = (find(options, SERVER_ID), find(options, IA_NA)) else { continue };
            let Some(address) = ia.get(12..).and_then(|ia| find(ia, IA_ADDRESS)?.first_chunk::<16>()) else { continue };
            if *kind == ADVERTISE {
                self.send(REQUEST, client, &[option(SERVER_ID, server), option(IA_NA, ia)].concat())?;
            } else if *kind == REPLY
                && let Some(began) = waiting.remove(&client)
            {
                ensure!(held.insert(*address), "{} was leased twice", Ipv6Addr::from(*address));
                latencies.push(began.elapsed().as_secs_f64() * 1e3);
            }
        }
        Ok(latencies)
    }

    fn send(&self, kind: u8, client: u16, options: &[u8]) -> Result<()> {
        let [high, low] = client.to_be_bytes();
        let card = [0, 1, 2, 0x76, 0, 0, high, low];
        let (id, elapsed) = (option(CLIENT_ID, &[&[0, 3][..], &card].concat()), option(ELAPSED_TIME, &[0, 0]));
        let message = option(RELAY_MESSAGE, &[&[kind, kind, high, low][..], &id, &elapsed, options].concat());
        let peer = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 1, client).octets();
        let packet =
            [&[RELAY_FORWARD, 0][..], &ADDRESS.octets(), &peer, &option(CLIENT_CARD, &card), &message].concat();
        Ok(self.socket.send_to(&packet, (SERVER, 547)).map(drop)?)
    }
}

fn option(code: u16, value: &[u8]) -> Vec<u8> {
    [&code.to_be_bytes()[..], &(value.len() as u16).to_be_bytes(), value].concat()
}

fn find(mut options: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let ([a, b, c, d], rest) = options.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u16::from_be_bytes([*c, *d]).into())?;
        if u16::from_be_bytes([*a, *b]) == wanted {
            return Some(value);
        }
        options = rest;
    }
}
