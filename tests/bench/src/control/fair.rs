//! A webhook that answers with a patch that it was given, asks for one access review, and does nothing else.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::time::{ClockId, clock_gettime};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde::Deserialize;
use serde_json::value::RawValue;
use tombolo_lab::CHART_NAMESPACE;

use super::fleet::Tenant;
use super::https::{self, Connection, Head, Request};
use super::operator::{Component, serving_file};

pub struct Fair {
    /// The one whose Infra it admits.
    tenant: Tenant,
    /// In base64.
    patch: String,
    /// Whether it also makes the two requests with which ours records a grant.
    records: bool,
    token: String,
    cpu_nanos: AtomicU64,
}

#[derive(Deserialize)]
struct Review<'a> {
    #[serde(borrow)]
    request: Reviewed<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reviewed<'a> {
    uid: &'a str,
    operation: &'a str,
    #[serde(borrow)]
    user_info: User<'a>,
}

#[derive(Deserialize)]
struct User<'a> {
    #[serde(borrow)]
    username: &'a RawValue,
    uid: &'a RawValue,
    groups: &'a RawValue,
    extra: &'a RawValue,
}

impl Fair {
    /// Serves until this process ends. Returns its address too.
    pub fn start(tenant: Tenant, patch: String, records: bool) -> Result<(Arc<Self>, String)> {
        let chain = CertificateDer::pem_file_iter(serving_file("crt"))?.collect::<Result<_, _>>()?;
        let config = ServerConfig::builder_with_provider(https::provider()).with_safe_default_protocol_versions()?;
        let key = PrivateKeyDer::from_pem_file(serving_file("key"))?;
        let config = Arc::new(config.with_no_client_auth().with_single_cert(chain, key)?);
        let token = Component::Webhook.token()?;
        let fair = Arc::new(Self { tenant, patch, records, token, cpu_nanos: AtomicU64::new(0) });
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let started = (fair.clone(), listener.local_addr()?.to_string());
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (fair, config) = (fair.clone(), config.clone());
                // A failure closes the connection, and so fails the create.
                thread::spawn(move || {
                    fair.serve(socket, config).inspect_err(|error| eprintln!("fair webhook: {error:#}"))
                });
            }
        });
        Ok(started)
    }

    /// What its reviews have taken so far.
    pub fn cpu(&self) -> Duration {
        Duration::from_nanos(self.cpu_nanos.load(Relaxed))
    }

    fn serve(&self, socket: TcpStream, config: Arc<ServerConfig>) -> Result<()> {
        socket.set_nodelay(true)?;
        let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, socket));
        let (mut api, mut counted) = (Connection::open(&self.token)?, Duration::ZERO);
        while let Ok(head) = Head::read(&mut stream) {
            let body = head.body(&mut stream)?;
            let Review { request } = serde_json::from_str(&body)?;
            let verdict = match (head.first_line.contains("/mutate"), request.operation) {
                (true, _) => format!(r#""allowed":true,"patchType":"JSONPatch","patch":"{}""#, self.patch),
                (false, "CREATE") => format!(r#""allowed":{}"#, self.validate(&request, &mut api)?),
                _ => r#""allowed":true"#.to_owned(),
            };
            let response = format!(r#"{{"uid":"{}",{verdict}}}"#, request.uid);
            let review =
                format!(r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{response}}}"#);
            let head = format!("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}", review.len());
            stream.get_mut().write_all(format!("{head}\r\n\r\n{review}").as_bytes())?;
            let used = Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)?);
            self.cpu_nanos.fetch_add((used - std::mem::replace(&mut counted, used)).as_nanos() as u64, Relaxed);
        }
        Ok(())
    }

    fn validate(&self, request: &Reviewed, api: &mut Connection) -> Result<bool> {
        let (User { username, uid, groups, extra }, plane) = (&request.user_info, self.tenant.control_plane());
        let right =
            format!(r#"{{"verb":"create","resource":"pods","subresource":"portforward","namespace":"{plane}"}}"#);
        let user = format!(r#""user":{username},"uid":{uid},"groups":{groups},"extra":{extra}"#);
        let review = format!(r#"{{"spec":{{{user},"resourceAttributes":{right}}}}}"#);
        let answer = api.send(&Request::create("/apis/authorization.k8s.io/v1/subjectaccessreviews", review))?;
        if self.records {
            let (status, _) = api.exchange(&Request::get(self.tenant.infra_path()))?;
            ensure!(status == 404, "an Infra that is yet to be stored got {status}");
            let (name, grants) = (request.uid, "x".repeat(500));
            let record = format!(r#"{{"metadata":{{"name":"tombolo-grant-{name}"}},"data":{{"grants":"{grants}"}}}}"#);
            api.send(&Request::create(format!("/api/v1/namespaces/{CHART_NAMESPACE}/configmaps"), record))?;
        }
        Ok(answer.contains(r#""allowed":true"#))
    }
}
