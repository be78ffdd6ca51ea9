//! How long a tenant waits for the API server, with our webhook and with one that allows everything.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Background, Cmd, api, poll};

use super::batch::Batch;
use super::fleet::{self, Tenant};
use super::operator::{self, Component};
use super::server::{self, Requests};
use crate::samples::percentile;
use crate::{Goal, Row, Setting, usage};

const PEER: &str = "always-allow";
const PEER_ADDRESS: &str = "127.0.0.1:9444";
const USER: &str = "deployer";
/// Until the connections are open and the API server's caches are warm.
const WARM_UP: usize = 50;

pub fn measure(setting: &Setting) -> Result<Vec<Row>> {
    let (present, turns) = setting.pick((1000, 1000), (100, 200));
    // Each is the first of its namespace, and the namespace picks the webhook.
    let (ours, theirs) = (Tenant(present), Tenant(present + 10));
    operator::install()?;
    fleet::prepare(0..theirs.0 + 1)?;
    let webhook = Component::Webhook.start()?;
    fleet::add_infras(0..present)?;
    let manifests = [(ours, with_defaults(ours)?), (theirs, with_defaults(theirs)?)];
    let _peer = start_peer(setting)?;
    divert(theirs)?;
    let mut batch = Batch::with_token(&enrol([ours, theirs])?);
    for (tenant, complete) in manifests.iter().cycle().take(2 * (WARM_UP + turns)) {
        let path = format!("{}/{}", tenant.infras(), tenant.name());
        batch.create(&tenant.infras(), &tenant.infra());
        batch.delete(&path);
        batch.create(&tenant.infras(), complete);
        batch.patch(&path, &json!({"spec": {"infraComponents": {"dhcp": {"leaseTime": "2h"}}}}));
        batch.delete(&path);
    }

    server::wait_until_quiet()?;
    let count = || {
        let reviews = Component::Webhook.counter("tombolo_webhook_reviews_total")?;
        anyhow::Ok((reviews, Requests::so_far()?.access_reviews(), usage::cpu(webhook.running.pid())?))
    };
    let before = count()?;
    let times = batch.time_each()?;
    let after = count()?;
    let per_turn = |count: f64| count / (WARM_UP + turns) as f64;
    let (reviews, access_reviews) = (per_turn(after.0 - before.0), per_turn(after.1 - before.1));
    ensure!(reviews == 6.0, "our webhook had {reviews} reviews in a turn of three writes, so the sides were mixed up");
    ensure!(access_reviews == 2.0, "the tenant's rights were checked {access_reviews} times in a turn of two creates");

    let mut rows = Vec::new();
    for (step, what) in [(0, "create with defaults to write"), (2, "create with every field"), (3, "edit")] {
        let at = |step, percent| percentile(times.iter().copied().skip(10 * WARM_UP + step).step_by(10), percent);
        let row = |name: &str, percent| {
            Row::new(format!("Admission, {what}: {name}"), "ms", at(step, percent)).beside(PEER, at(5 + step, percent))
        };
        rows.extend([row("median", 50).goal(Goal::RatioAtMost(1.15)), row("p99", 99)]);
    }
    let cpu = per_turn((after.2 - before.2).as_secs_f64()) * 1000.0 / reviews;
    rows.push(Row::new("The webhook's CPU for a review, its watches included", "ms", cpu));
    rows.push(Row::new("An access review alone: median", "ms", time_access_review(ours, turns)?));
    Ok(rows)
}

fn with_defaults(tenant: Tenant) -> Result<Value> {
    let defaulted = api::create(&format!("{}?dryRun=All", tenant.infras()), &tenant.infra())?;
    let mut infra = tenant.infra();
    json_patch::merge(&mut infra, &json!({"spec": defaulted.get("spec")}));
    Ok(infra)
}

/// The question that the webhook puts to the API server during each create.
fn time_access_review(tenant: Tenant, turns: usize) -> Result<f64> {
    let right = json!({"verb": "create", "resource": "pods", "subresource": "portforward", "namespace": tenant.control_plane()});
    let review =
        json!({"spec": {"user": format!("system:serviceaccount:default:{USER}"), "resourceAttributes": right}});
    let mut batch = Batch::with_token(&Component::Webhook.token()?);
    (0..turns).for_each(|_| batch.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review));
    Ok(percentile(batch.time_each()?, 50))
}

/// HAProxy, which finds the review's UID and answers with no backend. No webhook could do less.
fn start_peer(setting: &Setting) -> Result<Background> {
    let folder = std::env::temp_dir();
    let pem = fs::read_to_string(operator::serving_file("crt"))? + &fs::read_to_string(operator::serving_file("key"))?;
    fs::write(folder.join("peer.pem"), pem)?;
    let review = r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"%[var(txn.uid)]","allowed":true}}"#;
    let config = format!(
        "frontend allow
           mode http
           timeout client 100s
           bind {PEER_ADDRESS} ssl crt {}/peer.pem
           option http-buffer-request
           http-request set-var(txn.uid) req.body,json_query('$.request.uid')
           http-request return content-type application/json lf-string '{review}'\n",
        folder.display()
    );
    fs::write(folder.join("peer.cfg"), config)?;
    let peer = setting.program("haproxy").arg("-f").arg(folder.join("peer.cfg")).spawn()?;
    poll("HAProxy to listen", || {
        std::net::TcpStream::connect(PEER_ADDRESS).map_err(|_| anyhow::anyhow!(peer.printed()))
    })?;
    Ok(peer)
}

/// Gives each of the chart's webhooks a twin at the peer, which takes over the tenant's namespace.
fn divert(tenant: Tenant) -> Result<()> {
    operator::edit_webhooks(|hook| {
        let select = |mut hook, operator| {
            let term = json!({"key": "kubernetes.io/metadata.name", "operator": operator, "values": [tenant.home()]});
            json_patch::merge(&mut hook, &json!({"namespaceSelector": {"matchExpressions": [term]}}));
            hook
        };
        let mut twin = operator::aimed_at(hook, PEER_ADDRESS);
        json_patch::merge(&mut twin, &json!({"name": format!("{}.example.com", api::text(hook, "/name"))}));
        vec![select(hook.clone(), "NotIn"), select(twin, "In")]
    })
}

/// The token of a ServiceAccount with the least rights that these tenants' Infras need.
fn enrol(tenants: [Tenant; 2]) -> Result<String> {
    let run = |line: String| Cmd::line(&format!("kubectl create {line}")).run();
    run(format!("serviceaccount {USER}"))?;
    run("clusterrole forward --verb=create --resource=pods/portforward".to_owned())?;
    for tenant in tenants {
        for (role, namespace) in [("tombolo-edit", tenant.home()), ("forward", tenant.control_plane())] {
            run(format!("rolebinding {USER} -n {namespace} --clusterrole={role} --serviceaccount=default:{USER}"))?;
        }
    }
    operator::token("default", USER)
}
