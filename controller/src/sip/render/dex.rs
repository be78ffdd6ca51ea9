//! Dex. `tests/sip/dex.yaml` says what its source asks of the configuration.

use serde_json::{Value, json};
use tombolo_api::{
    kinds,
    sip::plan::{Auth, SecretKey},
};
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    Scope,
    workload::{REVISION_ANNOTATION, container, mount},
};

const IMAGE: &str = "ghcr.io/dexidp/dex:v2.45.1";
/// The image's own user, which it gives by name.
const USER_ID: u32 = 1001;
const PORT: u16 = 5556;
const TELEMETRY_PORT: u16 = 5558;
const CONFIG: &str = "/etc/tombolo/dex";
const FILE: &str = "config.json";
const TLS: &str = "/etc/tombolo/tls";
/// Dex expands variables in a connector's strings, once, and has no escape. So a `$` is written as this variable.
const DOLLAR: &str = "TOMBOLO_DOLLAR";

pub(super) fn render(scope: &Scope<'_>, auth: &Auth) -> Vec<Rendered> {
    let mut env = vec![json!({"name": "DEX_EXPAND_ENV", "value": "true"}), json!({"name": DOLLAR, "value": "$$"})];
    let config = as_yaml(&config(auth, &mut env));
    let probe = |path, period| json!({"httpGet": {"path": path, "port": "metrics"}, "periodSeconds": period, "timeoutSeconds": 5});
    let dex = json!({
        // Past the image's entry point, which may run the file as a template.
        "command": ["dex", "serve", format!("{CONFIG}/{FILE}")],
        "env": env,
        "ports": [{"name": "https", "containerPort": PORT}, {"name": "metrics", "containerPort": TELEMETRY_PORT}],
        "readinessProbe": probe("/healthz/ready", 5),
        "livenessProbe": probe("/healthz/live", 30),
        "volumeMounts": [mount("config", CONFIG), mount("tls", TLS)],
    });
    // Dex reads its configuration once, and does not notice when the kubelet swaps a certificate.
    let template = json!({
        "metadata": {"annotations": {REVISION_ANNOTATION: scope.digest(&config)}},
        "spec": {
            "securityContext": scope.run_as(USER_ID),
            "containers": [container("dex", auth.image.as_deref().unwrap_or(IMAGE), dex)],
            "volumes": [
                {"name": "config", "configMap": {"name": scope.name}},
                {"name": "tls", "secret": {"secretName": auth.tls_secret}},
            ],
        },
    });
    // Its signing keys are in memory, so two pods would disagree. But one that cannot start must not end the last.
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    vec![
        scope.object(kinds::CONFIG_MAP, scope.name, &json!({"data": {FILE: config}})),
        scope.deployment(&json!({}), json!({"replicas": 1, "strategy": strategy, "template": template})),
        scope.node_port_service(|_| (443, PORT)),
    ]
}

/// Adds a variable to `env` for each value that is in a Secret.
fn config(auth: &Auth, env: &mut Vec<Value>) -> Value {
    let mut variable = |SecretKey { name, key }: &SecretKey| {
        let variable = format!("TOMBOLO_SECRET_{}", env.len());
        env.push(json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}}));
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
        "storage": {"type": "memory"},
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
