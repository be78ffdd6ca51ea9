//! Many requests to the API server from one curl, which keeps its connections open.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tombolo_lab::Cmd;
use tombolo_lab::layout::{ADMIN_CERT, ADMIN_KEY, API_SERVER, CA_CERT};

/// As many as the controller has under way.
const CONCURRENCY: u8 = 16;

pub struct Batch {
    /// In the form of curl's configuration file, as is `requests`.
    identity: String,
    requests: Vec<String>,
}

impl Batch {
    pub fn as_admin() -> Self {
        Self { identity: format!("cert {ADMIN_CERT}\nkey {ADMIN_KEY}"), requests: Vec::new() }
    }

    pub fn with_token(token: &str) -> Self {
        Self { identity: format!("oauth2-bearer {token}"), requests: Vec::new() }
    }

    pub fn create(&mut self, collection: &str, object: &Value) {
        self.add("POST", collection, "application/json", object);
    }

    pub fn patch(&mut self, path: &str, patch: &Value) {
        self.add("PATCH", path, "application/merge-patch+json", patch);
    }

    pub fn delete(&mut self, path: &str) {
        self.add("DELETE", path, "application/json", &Value::Object(Default::default()));
    }

    fn add(&mut self, method: &str, path: &str, content_type: &str, body: &Value) {
        let body = body.to_string().replace('\\', r"\\").replace('"', r#"\""#);
        // The API server would indent its replies for curl's own user agent.
        let request = format!(
            r#"{}
               cacert {CA_CERT}
               http1.1
               user-agent bench
               request {method}
               url {API_SERVER}{path}
               header "Content-Type: {content_type}"
               data-raw "{body}"
               write-out "%{{stderr}}%{{http_code}} %{{time_pretransfer}} %{{time_total}} %{{method}} %{{url}}\n"
            "#,
            self.identity
        );
        self.requests.push(request);
    }

    /// Starts them in order, several at once.
    pub fn send(&self) -> Result<()> {
        self.run(&format!("--parallel --parallel-immediate --parallel-max {CONCURRENCY}")).map(drop)
    }

    /// How long [`Batch::send`] takes, less the time that curl needs to read its orders.
    pub fn time_all(&self) -> Result<Duration> {
        let started = Instant::now();
        self.curl("--version").run()?;
        let reading = started.elapsed();
        self.send()?;
        Ok(started.elapsed().saturating_sub(2 * reading))
    }

    /// Sends one after another, and returns the milliseconds that each took.
    pub fn time_each(&self) -> Result<Vec<f64>> {
        self.run("")
    }

    fn curl(&self, options: &str) -> Cmd {
        let curl = Cmd::line(&format!("curl --disable --no-progress-meter --config - {options}"));
        curl.stdin(self.requests.join("next\n")).timeout(super::TIMEOUT)
    }

    fn run(&self, options: &str) -> Result<Vec<f64>> {
        let output = self.curl(options).output()?;
        let refusal =
            || output.stdout.lines().find(|reply| reply.contains(r#""status":"Failure""#)).unwrap_or_default();
        let time = |line: &str| {
            ensure!(line.starts_with("20"), "a request failed: {line}\n{}", refusal());
            let figure =
                |index| line.split(' ').nth(index).context("curl printed no time")?.parse::<f64>().context("a time");
            Ok((figure(2)? - figure(1)?) * 1000.0)
        };
        let times = output.stderr.lines().map(time).collect::<Result<Vec<_>>>()?;
        ensure!(times.len() == self.requests.len(), "{} of {} requests were sent", times.len(), self.requests.len());
        Ok(times)
    }
}
