//! Dex. `tests/sip/dex.yaml` says what its source asks of the configuration.

use k8s_openapi::api::{
    apps::v1::DeploymentSpec,
    core::v1::{Container, EnvVar, EnvVarSource, PodSpec, Probe, SecretKeySelector},
};
use serde_json::{Value, json};
use tombolo_api::sip::plan::{Auth, SecretKey};
use tombolo_runtime::reconcile::children::Rendered;

use super::{dex_store, scope::Scope, workload::container};
use crate::objects::{config_map, default, pod, strings, surge};

const IMAGE: &str =
    "ghcr.io/dexidp/dex:v2.45.1@sha256:8499afd690c437f52301efd2b05b2455da5bd2dfc20332cd697dc9937f808462";
/// The image's own user, which it gives by name.
const USER_ID: i64 = 1001;
const PORT: u16 = 5556;
const TELEMETRY_PORT: u16 = 5558;
const CONFIG: &str = "/etc/tombolo/dex";
const FILE: &str = "config.json";
const KUBECONFIG: &str = "store.json";
const TLS: &str = "/etc/tombolo/tls";
/// Dex expands variables in a connector's strings, once, and has no escape. So a `$` is written as this variable.
const DOLLAR: &str = "TOMBOLO_DOLLAR";

pub(super) fn render(scope: &Scope<'_>, auth: &Auth) -> Vec<Rendered> {
    let mut env = vec![pod::env("DEX_EXPAND_ENV", "true"), pod::env(DOLLAR, "$$")];
    let config = as_yaml(&config(auth, &mut env));
    let probe =
        |path, period| Probe { timeout_seconds: Some(5), ..pod::http_probe(pod::http_get(path, "metrics"), period) };
    let dex = Container {
        // Past the image's entry point, which may run the file as a template.
        command: strings(["dex", "serve", &format!("{CONFIG}/{FILE}")]),
        env: Some(env),
        ports: Some(vec![pod::port("https", PORT), pod::port("metrics", TELEMETRY_PORT)]),
        readiness_probe: Some(probe("/healthz/ready", 5)),
        liveness_probe: Some(probe("/healthz/live", 30)),
        volume_mounts: Some(vec![pod::mount("config", CONFIG), pod::mount("tls", TLS)]),
        ..container("dex", auth.image.as_deref().unwrap_or(IMAGE))
    };
    let store = dex_store::name(scope, auth);
    let pod = PodSpec {
        security_context: scope.run_as(USER_ID),
        service_account_name: Some(store.clone()),
        init_containers: Some(vec![dex_store::sidecar(scope, &store)]),
        containers: vec![dex],
        volumes: Some(vec![
            pod::config_map_volume("config", scope.name),
            pod::secret_volume("tls", &auth.tls_secret),
            dex_store::token_volume(),
        ]),
        ..default()
    };
    // Only one pod knows of a sign-in that is under way. But one that cannot start must not end the last.
    let rollout = DeploymentSpec { replicas: Some(1), strategy: Some(surge()), ..default() };
    let mut objects = dex_store::objects(scope, &store);
    objects.extend([
        config_map(
            scope.metadata(scope.name),
            [(FILE, config.as_str()), (KUBECONFIG, &dex_store::kubeconfig().to_string())],
        ),
        // Dex reads its configuration once, and does not notice when the kubelet swaps a certificate.
        scope.deployment(&default(), Some(scope.revision(&config)), pod, rollout),
        scope.node_port_service(|_| (443, PORT)),
    ]);
    objects
}

/// Adds a variable to `env` for each value that is in a Secret.
fn config(auth: &Auth, env: &mut Vec<EnvVar>) -> Value {
    let mut variable = |SecretKey { name, key }: &SecretKey| {
        let variable = format!("TOMBOLO_SECRET_{}", env.len());
        let secret_key_ref = Some(SecretKeySelector { name: name.clone(), key: key.clone(), optional: None });
        env.push(pod::env_from(&variable, EnvVarSource { secret_key_ref, ..default() }));
        variable
    };
    let mut connectors = Vec::new();
    for connector in &auth.connectors {
        let mut config = Value::Object(connector.config.clone());
        escape(&mut config);
        for (field, secret) in &connector.secrets {
            config[field] = format!("${{{}}}", variable(secret)).into();
        }
        connectors.push(json!({"type": connector.kind, "id": connector.id, "name": connector.name, "config": config}));
    }
    let clients = auth.clients.iter().map(|client| {
        let mut entry = json!({"id": client.id, "name": client.name, "redirectURIs": client.redirect_uris});
        match &client.secret {
            Some(secret) => entry["secretEnv"] = variable(secret).into(),
            None => entry["public"] = true.into(),
        }
        entry
    });
    json!({
        "issuer": auth.issuer,
        "storage": {"type": "kubernetes", "config": {"kubeConfigFile": format!("{CONFIG}/{KUBECONFIG}")}},
        "web": {"https": format!(":{PORT}"), "tlsCert": format!("{TLS}/tls.crt"), "tlsKey": format!("{TLS}/tls.key")},
        "telemetry": {"http": format!(":{TELEMETRY_PORT}")},
        "connectors": connectors,
        "staticClients": clients.collect::<Vec<_>>(),
    })
}

/// Only where Dex expands, which is not in a list of lists.
fn escape(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace('$', &format!("${{{DOLLAR}}}")),
        Value::Object(fields) => fields.values_mut().for_each(escape),
        Value::Array(items) => items.iter_mut().filter(|item| !item.is_array()).for_each(escape),
        _ => {}
    }
}

/// JSON is YAML, but for some characters that YAML refuses or reads as line breaks.
fn as_yaml(config: &Value) -> String {
    let is_awkward =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    format!("{config:#}")
        .chars()
        .map(|c| if is_awkward(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() })
        .collect()
}
