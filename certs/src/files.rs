//! A certificate and key in files that something else renews.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use rustls::{
    crypto::ring::sign::any_supported_type,
    pki_types::{PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use tokio::{task::spawn_blocking, time::sleep};

use crate::{Error, certificate::Certificate, metrics::Metrics, serving::Serving};

/// Reading by path sees a rewrite, a rename and the kubelet's symlink swap alike, on any file system. inotify does not.
const POLL: Duration = Duration::from_millis(500);

pub fn start(cert: PathBuf, key: PathBuf, serving: Arc<Serving>, metrics: Metrics) -> Result<(), Error> {
    let files = Files { cert, key };
    let mut in_use = files.read()?;
    files.load(&in_use, &serving, Timestamp::now())?;
    tokio::spawn(async move {
        let mut complaint = None;
        loop {
            sleep(POLL).await;
            let reader = files.clone();
            let Ok(read) = spawn_blocking(move || reader.read()).await else { return };
            let outcome = read.and_then(|contents| {
                if contents != in_use {
                    files.load(&contents, &serving, Timestamp::now())?;
                    in_use = contents;
                }
                Ok(())
            });
            let error = outcome.err().map(|error| error.to_string());
            serving.explain(error.as_deref().unwrap_or("its files have not been renewed"));
            if let Some(error) = error.as_ref().filter(|_| error != complaint) {
                metrics.errors.inc();
                tracing::warn!(%error, "keeping the certificate in use");
            }
            complaint = error;
        }
    });
    Ok(())
}

#[derive(Clone)]
struct Files {
    cert: PathBuf,
    key: PathBuf,
}

#[derive(PartialEq)]
struct Contents {
    cert: Vec<u8>,
    key: Vec<u8>,
}

impl Files {
    fn read(&self) -> Result<Contents, Error> {
        let read = |path: &Path| fs::read(path).map_err(|cause| Error::Unreadable { path: path.into(), cause });
        Ok(Contents { cert: read(&self.cert)?, key: read(&self.key)? })
    }

    /// Puts the pair into use, unless clients would refuse it.
    fn load(&self, contents: &Contents, serving: &Serving, now: Timestamp) -> Result<(), Error> {
        let bad_certificate = |cause: String| Error::Certificate { path: self.cert.clone(), cause };
        let bad_key = |cause: &str| Error::Key { path: self.key.clone(), cause: cause.into() };

        let chain = Certificate::chain_from_pem(&contents.cert).map_err(bad_certificate)?;
        let (not_before, not_after) = chain.first().map(|leaf| (leaf.not_before, leaf.not_after)).unwrap_or_default();
        if now > not_after {
            return Err(bad_certificate(format!("it expired at {not_after}")));
        }
        // Its issuer's clock may be ahead. That is worth waiting out only while there is something else to serve.
        if now < not_before && serving.readiness(now).is_ok() {
            return Err(bad_certificate(format!("it is not valid until {not_before}")));
        }

        let key = PrivateKeyDer::from_pem_slice(&contents.key)
            .map_err(|_| bad_key("found no whole, unencrypted PEM key in PKCS#1, PKCS#8 or SEC1 form"))?;
        let key = any_supported_type(&key)
            .map_err(|_| bad_key("it is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"))?;
        let pair = CertifiedKey::new(chain.into_iter().map(|certificate| certificate.der).collect(), key);
        pair.keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => Error::Mismatch { cert: self.cert.clone(), key: self.key.clone() },
            other => bad_certificate(other.to_string()),
        })?;
        serving.replace(pair, not_before, not_after);
        Ok(())
    }
}
