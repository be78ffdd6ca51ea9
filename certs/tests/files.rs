//! Certificates from files, as a TLS client sees them. The `openssl` program makes the keys.
#![cfg(test)]

use std::{fs, os::unix::fs::symlink, path::Path, process::Command, sync::Arc, time::Duration};

use prometheus_client::{encoding::text::encode, registry::Registry};
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tombolo_certs::{Certificates, Source, start};

const HOST: &str = "hook.ns.svc";

#[derive(Clone)]
struct Pair {
    cert: String,
    key: String,
}

impl Pair {
    fn new() -> Self {
        Self::valid(2000, 4000)
    }

    fn valid(from_year: i32, to_year: i32) -> Self {
        let mut params = CertificateParams::new([HOST.to_owned()]).unwrap();
        (params.not_before, params.not_after) = (date_time_ymd(from_year, 1, 1), date_time_ymd(to_year, 12, 31));
        let key = KeyPair::generate().unwrap();
        Self { cert: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    }

    /// With the key that `openssl COMMAND` prints.
    fn from_openssl(command: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let openssl = |arguments: &str| {
            let run = Command::new("openssl").args(arguments.split(' ')).current_dir(&folder).output();
            let output = run.expect("these tests need the openssl program");
            assert!(output.status.success(), "openssl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap()
        };
        let key = openssl(command);
        fs::write(folder.path().join("key"), &key).unwrap();
        let extensions = format!("-addext subjectAltName=DNS:{HOST} -addext basicConstraints=CA:FALSE");
        Self { cert: openssl(&format!("req -x509 -key key -subj /CN=test {extensions}")), key }
    }

    fn write(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join("tls.crt"), &self.cert).unwrap();
        fs::write(folder.join("tls.key"), &self.key).unwrap();
    }
}

struct Server {
    certificates: Certificates,
    registry: Registry,
}

impl Server {
    fn start(folder: &Path) -> Result<Self, String> {
        let mut registry = Registry::default();
        let source = Source::Files { cert: folder.join("tls.crt"), key: folder.join("tls.key") };
        let certificates = start(source, &mut registry).map_err(|error| error.to_string())?;
        Ok(Self { certificates, registry })
    }

    /// Whether a client that trusts only `pair` completes a handshake.
    async fn serves(&self, pair: &Pair) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(pair.cert.as_bytes()).unwrap()).unwrap();
        let config = self.certificates.server_config();
        let mut client = ClientConfig::builder_with_provider(config.crypto_provider().clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        client.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        let (near, far) = tokio::io::duplex(1 << 16);
        let connect = TlsConnector::from(Arc::new(client)).connect(HOST.try_into().unwrap(), near);
        let (client, _server) = tokio::join!(connect, TlsAcceptor::from(config).accept(far));
        client.is_ok_and(|stream| stream.get_ref().1.alpn_protocol() == Some(b"http/1.1"))
    }

    fn metric(&self, name: &str) -> i64 {
        let mut text = String::new();
        encode(&mut text, &self.registry).unwrap();
        let prefix = format!("tombolo_certificate_{name} ");
        text.lines().find_map(|line| line.strip_prefix(&prefix)).expect(&text).parse().unwrap()
    }

    async fn until(&self, name: &str, value: i64) {
        let reached = async {
            while self.metric(name) < value {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(Duration::from_secs(60), reached).await.unwrap_or_else(|_| panic!("{name} never reached {value}"));
    }
}

#[tokio::test]
async fn loads_keys_in_every_common_form() {
    for (command, label) in [
        ("genrsa -traditional 2048", "BEGIN RSA PRIVATE KEY"),
        ("genpkey -algorithm RSA", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1", "BEGIN EC PRIVATE KEY"),
        ("ecparam -genkey -name secp384r1 -noout", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256", "BEGIN PRIVATE KEY"),
        ("genpkey -algorithm ED25519", "BEGIN PRIVATE KEY"),
    ] {
        let (folder, pair) = (TempDir::new().unwrap(), Pair::from_openssl(command));
        assert!(pair.key.contains(label), "{command} did not give the form under test");
        pair.write(folder.path());
        assert!(Server::start(folder.path()).expect(command).serves(&pair).await, "{command}");
    }
}

#[tokio::test]
async fn loads_a_combined_file_with_crlf_and_a_certificate_that_never_expires() {
    let (folder, pair) = (TempDir::new().unwrap(), Pair::valid(2000, 9999));
    let both = format!("Bag Attributes\n{}{}", pair.key, pair.cert).replace('\n', "\r\n");
    Pair { cert: both.clone(), key: both }.write(folder.path());
    let server = Server::start(folder.path()).unwrap();
    assert!(server.serves(&pair).await);
    assert_eq!(server.certificates.readiness(), Ok(()));
}

#[tokio::test]
async fn the_handshake_after_a_symlink_swap_uses_the_new_pair() {
    let (folder, old, new) = (TempDir::new().unwrap(), Pair::new(), Pair::valid(2000, 2999));
    let path = |name: &str| folder.path().join(name);
    old.write(&path("first"));
    new.write(&path("second"));
    symlink("first", path("..data")).unwrap();
    symlink("..data/tls.crt", path("tls.crt")).unwrap();
    symlink("..data/tls.key", path("tls.key")).unwrap();
    let server = Server::start(folder.path()).unwrap();
    assert!(server.serves(&old).await && !server.serves(&new).await);

    symlink("second", path("..data_tmp")).unwrap();
    fs::rename(path("..data_tmp"), path("..data")).unwrap();
    server.until("loads_total", 2).await;
    assert!(server.serves(&new).await && !server.serves(&old).await);
    assert_eq!(server.metric(r#"expiry_timestamp_seconds{certificate="leaf"}"#), 32_503_593_600);
}

#[tokio::test]
async fn a_bad_replacement_keeps_the_old_pair_until_it_is_fixed() {
    let (old, new) = (Pair::new(), Pair::new());
    let replacements = [
        Pair { key: old.key.clone(), ..new.clone() },
        Pair { cert: new.cert.chars().take(200).collect(), ..new.clone() },
        Pair { key: String::new(), ..new.clone() },
        Pair::valid(2000, 2001),
        Pair::valid(3000, 4000),
    ];
    let trial = async |replacement: &Pair| {
        let folder = TempDir::new().unwrap();
        old.write(folder.path());
        let server = Server::start(folder.path()).unwrap();
        replacement.write(folder.path());
        server.until("errors_total", 1).await;
        assert!(server.serves(&old).await);
        assert_eq!(server.certificates.readiness(), Ok(()));
        new.write(folder.path());
        server.until("loads_total", 2).await;
        assert!(server.serves(&new).await);
    };
    futures::future::join_all(replacements.iter().map(trial)).await;
}

#[tokio::test]
async fn unusable_files_stop_the_start_and_the_error_names_file_and_cause() {
    let good = Pair::new();
    let cases = [
        (None, "cannot read DIR/tls.crt: No such file"),
        (Some(Pair { cert: good.key.clone(), ..good.clone() }), "DIR/tls.crt: found no PEM block of type CERTIFICATE"),
        (Some(Pair { key: good.cert.clone(), ..good.clone() }), "DIR/tls.key: found no whole, unencrypted PEM key"),
        (Some(Pair { key: Pair::new().key, ..good }), "DIR/tls.key does not belong to the first certificate in DIR/"),
        (Some(Pair::valid(2000, 2001)), "DIR/tls.crt: it expired at 2001-12-31"),
        (Some(Pair::from_openssl("genrsa 1024")), "DIR/tls.key: it is not RSA of 2048"),
    ];
    for (pair, expected) in cases {
        let folder = TempDir::new().unwrap();
        pair.inspect(|pair| pair.write(folder.path()));
        let error = Server::start(folder.path()).err().expect(expected).replace(folder.path().to_str().unwrap(), "DIR");
        assert!(error.contains(expected), "{error}");
    }
}
