//! What the tests of PlacementAPI share.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::layout::{OPENSTACK_IMAGE, repository};
use tombolo_lab::{CHART_NAMESPACE, Lab, Namespace, OpenStack, TIMEOUT, kubectl, poll_within};

/// Each password has the word `hush`, which no escaping changes.
pub const SERVICE_PASSWORD: &str = r#" 'hush' @ %s $HOME ${x} $$ \$ \n "#;
pub const DATABASE_PASSWORD: &str = r#" hush@/:?#%41 $x \$ 'a' "b" é€ "#;

pub fn switch_on(lab: &Lab) -> Result<()> {
    let image = format!("image={OPENSTACK_IMAGE}");
    lab.switch_on("placementApi", &[&image, "keystoneRecheck=15s", "keystoneDeletionTimeout=20s"])
}

/// A namespace for a PlacementAPI named `placement`. Its name is also that of a region and of Keystone's user.
pub struct Scene {
    pub namespace: Namespace,
    pub openstack: &'static OpenStack,
}

impl Scene {
    pub fn new(lab: &Lab, name: &str) -> Result<Self> {
        switch_on(lab)?;
        let scene = Self { openstack: lab.openstack()?, namespace: lab.namespace(name)? };
        scene.openstack.add_region(scene.region())?;
        Ok(scene)
    }

    pub fn region(&self) -> &str {
        self.namespace.name()
    }

    /// Also the name of its user.
    pub fn database(&self) -> String {
        self.region().replace('-', "_")
    }

    pub fn create_database(&self, name: &str, user: &str, password: &str) -> Result<()> {
        let password = password.replace('\\', r"\\").replace('\'', r"\'");
        let statements = format!("CREATE DATABASE {name}; GRANT ALL ON {name}.* TO {user} IDENTIFIED BY '{password}';");
        self.openstack.sql(&statements).map(drop)
    }

    /// Creates a Secret, or merges `entries` into it.
    pub fn secret(&self, name: &str, entries: Value) -> Result<()> {
        let (all, secret) =
            (self.path("/api/v1", "secrets"), json!({"metadata": {"name": name}, "stringData": entries}));
        match api::find(&format!("{all}/{name}"))? {
            Some(_) => api::merge_patch(&format!("{all}/{name}"), &secret).map(drop),
            None => api::create(&all, &secret).map(drop),
        }
    }

    /// The three that the example names.
    pub fn direct_secrets(&self) -> Result<()> {
        let (host, name) = (&self.openstack.host, self.database());
        self.secret("placement-secret", json!({"PlacementPassword": SERVICE_PASSWORD}))?;
        self.secret(
            "placement-database",
            json!({"host": host, "database": name, "username": name, "password": DATABASE_PASSWORD}),
        )?;
        let login = json!({
            "OS_AUTH_URL": self.openstack.auth_url(),
            "OS_USERNAME": "admin",
            "OS_PASSWORD": OpenStack::ADMIN_PASSWORD,
            "OS_PROJECT_NAME": "admin",
            "OS_REGION_NAME": self.region(),
        });
        self.secret("keystone-admin", login)
    }

    /// Applies the example, with `spec` merged in.
    pub fn apply(&self, spec: Value) -> Result<()> {
        let mut object: Value =
            serde_saphyr::from_str(&fs::read_to_string(repository("examples/placement-api.yaml"))?)?;
        object["spec"]["serviceUser"] = self.region().into();
        // On a busy machine, a pod that asks for nothing gets next to nothing. The API server respells this amount.
        object["spec"]["resources"] = json!({"requests": {"cpu": "0.06"}});
        json_patch::merge(&mut object["spec"], &spec);
        self.namespace.apply(object).map(drop)
    }

    pub fn path(&self, api: &str, plural: &str) -> String {
        format!("{api}/namespaces/{}/{plural}", self.namespace)
    }

    pub fn own_path(&self) -> String {
        self.path("/apis/placement.openstack.org/v1beta1", "placementapis/placement")
    }

    pub fn patch(&self, spec: Value) -> Result<Value> {
        api::merge_patch(&self.own_path(), &json!({"spec": spec}))
    }

    /// Repeats the token that a refusal ends in.
    pub fn permit(&self, refusal: &str) -> Result<()> {
        let token: String = refusal.rsplit('=').next().unwrap_or_default().chars().take(17).collect();
        let annotations = json!({"hostedcluster.densityops.com/allow-disruption": token});
        api::merge_patch(&self.own_path(), &json!({"metadata": {"annotations": annotations}})).map(drop)
    }

    /// Waits for a condition that describes the current spec, has this reason and says `words`. Returns the object.
    pub fn wait_for(&self, condition: &str, reason: &str, words: &str) -> Result<Value> {
        self.wait_until(&format!("{condition} to be {reason}: {words}"), |object| {
            let found = api::condition(object, condition).unwrap_or(&Value::Null);
            found["reason"] == reason && text(found, "/message").contains(words)
        })
    }

    pub fn wait_ready(&self) -> Result<Value> {
        self.wait_for("Ready", "Ready", "")
    }

    /// Waits until it is Ready with other pods than in `before`.
    pub fn wait_rolled(&self, before: &Value) -> Result<Value> {
        self.wait_until("a new configuration", |now| {
            now["status"]["hash"]["input"] != before["status"]["hash"]["input"]
        })?;
        self.wait_ready()
    }

    pub fn wait_until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        // One wait may span a Job and a pod, each of which starts Python.
        let found = poll_within(2 * TIMEOUT, what, || {
            let object = api::get(&self.own_path())?;
            let is_current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
            ensure!(is_current && holds(&object), "{}", object["status"]);
            Ok(object)
        });
        found.map_err(|error| anyhow!("{error:#}\n{}", self.namespace.diagnostics()))
    }

    pub fn wait_gone(&self, path: &str) -> Result<()> {
        self.namespace.wait_for(&format!("{path} to go"), || {
            let found = api::find(path)?;
            ensure!(found.is_none(), "{found:?}");
            Ok(())
        })
    }

    /// The API's one pod, once no other is left.
    pub fn pod(&self) -> Result<Value> {
        self.namespace.wait_for("one pod", || {
            let mut pods = api::list(&self.path("/api/v1", "pods?labelSelector=app.kubernetes.io/component%3Dapi"))?;
            ensure!(pods.len() == 1, "there are {}", pods.len());
            Ok(pods.remove(0))
        })
    }

    pub fn jobs(&self) -> Result<Vec<Value>> {
        api::list(&self.path("/apis/batch/v1", "jobs"))
    }

    /// The names of the Secrets that the controller made, of those that start so.
    pub fn own_secrets(&self, start: &str) -> Result<Vec<String>> {
        let all = api::list(&self.path("/api/v1", "secrets?labelSelector=service%3Dplacement"))?;
        Ok(all.iter().map(|it| text(it, "/metadata/name").to_owned()).filter(|name| name.starts_with(start)).collect())
    }

    /// The region's endpoints, but for Keystone's own.
    pub fn endpoints(&self) -> Result<Vec<Value>> {
        let all = self.openstack.keystone("GET", &format!("endpoints?region_id={}", self.region()), Value::Null)?;
        Ok(api::items(&all, "/endpoints").iter().filter(|it| it["url"] != self.openstack.auth_url()).cloned().collect())
    }

    /// Each is an interface and a URL.
    pub fn wait_for_endpoints(&self, wanted: &[&str]) -> Result<()> {
        self.namespace.wait_for(&format!("the endpoints {wanted:?}"), || {
            let describe = |endpoint| format!("{} {}", text(endpoint, "/interface"), text(endpoint, "/url"));
            let endpoints = self.endpoints()?;
            let mut found: Vec<_> = endpoints.iter().map(describe).collect();
            found.sort();
            ensure!(found == wanted, "{found:?}");
            Ok(())
        })
    }

    /// Fails if a password is in any object but a Secret, or in any log.
    pub fn assert_discreet(&self) -> Result<()> {
        let everything = self.namespace.kubectl(["get", "configmaps,events,all", "--output=json"]).run()?;
        let mut texts = vec![everything, api::get(&self.own_path())?["status"].to_string()];
        for (namespace, labels) in
            [(self.region(), "service=placement"), (CHART_NAMESPACE, "app.kubernetes.io/name=tombolo")]
        {
            let logs =
                kubectl(["logs", "--tail=-1", "--ignore-errors", "--namespace", namespace, "--selector", labels])
                    .run()?;
            ensure!(!logs.is_empty(), "no logs in {namespace}");
            texts.push(logs);
        }
        let lines = texts.iter().flat_map(|text| text.lines());
        let leaks: BTreeSet<_> = lines.filter(|line| line.contains("hush") || line.contains("pa$$word")).collect();
        ensure!(leaks.is_empty(), "{leaks:#?}");
        Ok(())
    }
}
