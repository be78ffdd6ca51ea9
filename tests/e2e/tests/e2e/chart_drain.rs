//! What a rollout relies on from a webhook that has been told to stop.

use anyhow::{Result, ensure};
use tombolo_lab::{Cmd, Lab, Signal, poll};

use crate::fixtures::tls::{RSA, self_signed};

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_stopping_webhook_still_answers_and_asks_its_clients_to_reconnect() -> Result<()> {
    let _lab = Lab::without_chart()?;
    let folder = tempfile::tempdir()?;
    let [cert, key] = ["tls.crt", "tls.key"].map(|name| folder.path().join(name).display().to_string());
    self_signed(RSA, "webhook", &key).args(["-addext", "subjectAltName=IP:127.0.0.1", "-out", &cert]).run()?;
    let mut webhook = Cmd::line("tombolo webhook --offline --shutdown-delay=600 --listen=127.0.0.1:19443")
        .args(["--metrics-listen=127.0.0.1:0", "--tls-cert", &cert, "--tls-key", &key])
        .spawn()?;
    let headers = || {
        Cmd::line("curl --disable --silent --show-error --include --json {} https://127.0.0.1:19443/validate")
            .args(["--cacert", &cert])
            .run()
    };
    assert!(!poll("the webhook to answer", headers)?.contains("connection: close"));

    webhook.signal(Signal::SIGTERM)?;
    poll("a response that ends its connection", || {
        let headers = headers()?;
        ensure!(headers.contains("connection: close"), "{headers}");
        Ok(())
    })
}
