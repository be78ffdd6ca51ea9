//! Upstream servers that do as a test says.

use std::{net::SocketAddr, sync::Arc};

use hickory_proto::{
    op::{Message, ResponseCode},
    rr::{
        Name, RData, Record,
        rdata::{CNAME, SOA},
    },
};
use parking_lot::Mutex;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, UdpSocket},
};
use tombolo_dns::Transport;

use crate::fixture::{Tcp, framed, until};

pub struct Upstream {
    pub address: SocketAddr,
    socket: Arc<UdpSocket>,
    heard: Arc<Mutex<Vec<(Message, SocketAddr)>>>,
}

impl Upstream {
    /// Sends whatever `script` returns for each query.
    pub async fn start(script: impl Fn(&Message, Transport) -> Vec<Message> + Send + Sync + 'static) -> Self {
        let (listener, socket) = loop {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            if let Ok(socket) = UdpSocket::bind(listener.local_addr().unwrap()).await {
                break (listener, Arc::new(socket));
            }
        };
        let upstream = Self { address: socket.local_addr().unwrap(), socket: socket.clone(), heard: Arc::default() };
        let heard = upstream.heard.clone();
        tokio::spawn(async move {
            let mut buffer = [0; 4096];
            loop {
                tokio::select! {
                    Ok((length, from)) = socket.recv_from(&mut buffer) => {
                        let query = Message::from_vec(&buffer[..length]).unwrap();
                        heard.lock().push((query.clone(), from));
                        for reply in script(&query, Transport::Udp) {
                            socket.send_to(&reply.to_vec().unwrap(), from).await.unwrap();
                        }
                    }
                    Ok((stream, _)) = listener.accept() => {
                        let mut client = Tcp(stream);
                        for reply in script(&client.receive().await.unwrap(), Transport::Tcp) {
                            client.0.write_all(&framed(&reply)).await.unwrap();
                        }
                    }
                }
            }
        });
        upstream
    }

    /// Answers every name with 192.0.2.`host`.
    pub async fn answering(host: u8) -> Self {
        Self::start(move |query, _| vec![answer(query, [host], 300)]).await
    }

    pub async fn silent() -> Self {
        Self::start(|_, _| Vec::new()).await
    }

    /// The queries that came over UDP, and from where.
    pub fn heard(&self) -> Vec<(Message, SocketAddr)> {
        self.heard.lock().clone()
    }

    /// Waits for query number `index`, and answers it with 192.0.2.`host`.
    pub async fn answer_late(&self, index: usize, host: u8) {
        until("a query at the upstream", async || self.heard().len() > index).await;
        self.send(index, &answer(&self.heard()[index].0, [host], 300).to_vec().unwrap()).await;
    }

    /// Sends `bytes` to where query number `index` came from.
    pub async fn send(&self, index: usize, bytes: &[u8]) {
        self.socket.send_to(bytes, self.heard()[index].1).await.unwrap();
    }
}

/// A port of our own at which the kernel answers "unreachable", since its socket hears only itself.
pub async fn closed_port() -> (SocketAddr, UdpSocket) {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    socket.connect(address).await.unwrap();
    (address, socket)
}

pub fn reply(query: &Message, code: ResponseCode) -> Message {
    let mut reply = query.clone().into_response();
    reply.metadata.response_code = code;
    reply.metadata.authentic_data = false;
    reply.metadata.recursion_available = true;
    reply
}

pub fn answer(query: &Message, hosts: impl IntoIterator<Item = u8>, ttl: u32) -> Message {
    let mut reply = reply(query, ResponseCode::NoError);
    let record = |host| {
        Record::from_rdata(
            query.queries[0].name.clone(),
            ttl,
            RData::A(std::net::Ipv4Addr::new(192, 0, 2, host).into()),
        )
    };
    reply.add_answers(hosts.into_iter().map(record));
    reply
}

pub fn alias(owner: &str, target: &str) -> Record {
    let name = |text| Name::from_ascii(text).unwrap();
    Record::from_rdata(name(owner), 300, RData::CNAME(CNAME(name(target))))
}

pub fn address(owner: &str, host: u8) -> Record {
    Record::from_rdata(Name::from_ascii(owner).unwrap(), 300, RData::A(std::net::Ipv4Addr::new(192, 0, 2, host).into()))
}

pub fn soa(ttl: u32, minimum: u32) -> Record {
    let name = Name::from_ascii("test.").unwrap();
    Record::from_rdata(name.clone(), ttl, RData::SOA(SOA::new(name.clone(), name, 1, 2, 3, 4, minimum)))
}
