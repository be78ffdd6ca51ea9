//! Every object at once, for `tombolo render`, with a word in capitals for each value that only a cluster knows.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tombolo_runtime::reconcile::legacy_health::text;

use super::{Config, JOB_SECRET, Renderer, operators::DESCRIPTION};
use crate::placement::{
    ini::Line,
    inputs::{Database, Identity, Inputs},
    plan::{Mode, Plan},
    schema,
    url::Url,
};

impl Renderer<'_> {
    pub fn preview(&self) -> Vec<Value> {
        let inputs = unknown_inputs(self.plan);
        let config = Config::new(self.plan, &inputs);
        let mut objects = Vec::from(self.plan.endpoints.each_ref().map(|endpoint| self.service(endpoint)));
        objects.extend([
            self.secret(JOB_SECRET, &config.data),
            self.job(&config, &schema::hash(self.image(), &inputs.database.address())),
        ]);
        objects.extend(self.config_secrets(&config).into_iter().chain([self.deployment(&config)]));
        if let Mode::Operators { instance, account } = &self.plan.mode {
            objects.splice(0..0, [self.database(instance), self.account(account)]);
            objects.extend([self.keystone_service(DESCRIPTION), self.keystone_endpoint()]);
        }
        objects.into_iter().map(|rendered| readable(rendered.object)).collect()
    }
}

fn unknown_inputs(plan: &Plan) -> Inputs {
    let [host, name, user, password] = ["HOST", "DATABASE", "USER", "PASSWORD"].map(str::to_owned);
    let keystone = || "KEYSTONE".to_owned();
    let url = Url { is_tls: true, host: keystone(), port: 443, authority: keystone(), path: "/v3".to_owned() };
    let copy =
        |(purpose, name)| (purpose, json!({"KEYS": BASE64_STANDARD.encode(format!("THOSE OF THE SECRET {name}"))}));
    Inputs {
        password: Line::of(&password),
        database: Database { host, port: 3306, name, user, password, is_tls: false },
        identity: Identity { internal: url.clone(), public: url, region: Some(Line::of("REGION")) },
        certificates: plan.tls_secrets().into_iter().map(copy).collect(),
        salt: "SALT".to_owned(),
    }
}

/// So that a difference between two configurations can be read.
fn readable(mut object: Value) -> Value {
    if let Some(Value::Object(data)) = object.as_object_mut().and_then(|fields| fields.shift_remove("data")) {
        let decode =
            |value| String::from_utf8_lossy(&BASE64_STANDARD.decode(text(&value)).unwrap_or_default()).into_owned();
        object["stringData"] = data.into_iter().map(|(key, value)| (key, decode(value))).collect();
    }
    object
}
