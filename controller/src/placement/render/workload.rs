//! The API's Deployment and the schema Job.

use serde_json::{Value, json};
use tombolo_api::dataplane::short_hash;
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    API, Config, JOB_SECRET, Renderer,
    config::{FILES, FOLDER, TLS_FOLDER},
    config_suffix,
};
use crate::placement::{
    inputs::CA,
    kinds,
    plan::{PORT, interface_of},
    schema,
};

/// On a pod: the hash of its configuration.
pub const CONFIG_ANNOTATION: &str = "hostedcluster.densityops.com/config";

/// A volume, and where it is mounted.
struct Mount {
    path: String,
    volume: Value,
}

impl Renderer<'_> {
    pub fn deployment(&self, config: &Config) -> Rendered {
        let plan = self.plan;
        let copy = |purpose: &&str| certificate(purpose, &self.key(&config_suffix(config, Some(purpose))).name);
        let mounts = config.certificates.keys().map(copy).collect();
        let mut arguments = vec!["serve".to_owned(), plan.timeout_seconds.to_string()];
        for endpoint in &plan.endpoints {
            let tls = endpoint.tls_secret.as_ref().map(|_| format!("={TLS_FOLDER}/{}", endpoint.interface));
            arguments.push(format!("{}{}", endpoint.pod_port, tls.unwrap_or_default()));
        }
        let scheme = if plan.endpoints[0].tls_secret.is_some() { "HTTPS" } else { "HTTP" };
        // The list of versions needs no token, and asks neither Keystone nor the database.
        let get = json!({"path": "/", "port": PORT, "scheme": scheme});
        let probe = |period: u8, failures: u16| json!({"httpGet": get, "periodSeconds": period, "timeoutSeconds": 10, "failureThreshold": failures});
        let ports = plan.endpoints.each_ref().map(|it| json!({"name": it.interface, "containerPort": it.pod_port}));
        let from_inside = json!({"command": ["python3", format!("{FOLDER}/launch.py"), "probe"]});
        let container = json!({
            "ports": ports,
            "resources": plan.resources,
            "startupProbe": probe(1, 300),
            "readinessProbe": probe(10, 3),
            "livenessProbe": {"exec": from_inside, "periodSeconds": 30, "timeoutSeconds": 20, "failureThreshold": 4},
        });
        let mut template = self.pod(API, &config_suffix(config, None), config, &arguments, mounts, &container);
        let apart =
            json!({"labelSelector": {"matchLabels": self.selector(API)}, "topologyKey": "kubernetes.io/hostname"});
        let apart =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": apart}]});
        template["spec"]["affinity"] = json!({"podAntiAffinity": apart});
        template["spec"]["terminationGracePeriodSeconds"] = (plan.timeout_seconds.min(600) + 5).into();
        let spec = json!({
            "replicas": plan.replicas,
            "selector": {"matchLabels": self.selector(API)},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
            "revisionHistoryLimit": 2,
            "template": template,
        });
        self.child(kinds::DEPLOYMENT, self.owner.key.clone(), json!({"spec": spec}))
    }

    /// A Job cannot be edited, so its name changes with all that is in it.
    pub fn job(&self, config: &Config, schema: &str) -> Rendered {
        let arguments = ["placement-manage", "db", "sync"].map(str::to_owned);
        let container = json!({"resources": self.plan.resources});
        let mounts = self.plan.ca_bundle.iter().map(|name| certificate(CA, name)).collect();
        let mut template = self.pod("db-sync", JOB_SECRET, config, &arguments, mounts, &container);
        // Each try then leaves a pod, with its log.
        template["spec"]["restartPolicy"] = "Never".into();
        let hash: String = short_hash(format!("{schema}{template}").as_bytes()).chars().take(10).collect();
        let spec = json!({"backoffLimit": 4, "template": template});
        let content = json!({"metadata": {"annotations": {schema::ANNOTATION: schema}}, "spec": spec});
        self.child(kinds::JOB, self.key(&format!("db-sync-{hash}")), content)
    }

    /// A template that passes the `restricted` Pod Security level. `more` is merged into its container.
    fn pod(
        &self,
        component: &str,
        config_secret: &str,
        config: &Config,
        arguments: &[String],
        mut mounts: Vec<Mount>,
        more: &Value,
    ) -> Value {
        let mut files = secret("config", &self.key(config_secret).name, FOLDER.to_owned());
        files.volume["secret"]["items"] = FILES.iter().map(|(key, path)| json!({"key": key, "path": path})).collect();
        mounts.extend([files, Mount { path: "/tmp".to_owned(), volume: json!({"name": "tmp", "emptyDir": {}}) }]);

        let env = [("HOME", "/tmp"), ("PYTHONUTF8", "1"), ("PYTHONUNBUFFERED", "1")];
        let mut container = json!({
            "name": component,
            "image": self.image(),
            // The Job and the pods must run the same code, which a tag that moves could not promise with Always.
            "imagePullPolicy": "IfNotPresent",
            "command": ["python3", format!("{FOLDER}/launch.py")],
            "args": arguments,
            "env": env.map(|(name, value)| json!({"name": name, "value": value})),
            "volumeMounts": mounts.iter().map(|it| json!({"name": it.volume["name"], "mountPath": it.path})).collect::<Value>(),
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        });
        json_patch::merge(&mut container, more);

        let mut security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        if let Some(user) = self.settings.placement_run_as_user.0 {
            security["runAsUser"] = user.into();
        }
        let mut metadata = json!({"labels": self.labels(), "annotations": {CONFIG_ANNOTATION: config.hash}});
        json_patch::merge(&mut metadata, &json!({"labels": self.selector(component)}));
        json_patch::merge(&mut metadata, &self.owner.legacy_marks());
        if !self.plan.attachments.is_empty() {
            let namespace = &self.owner.key.namespace;
            let network =
                |name: &String| json!({"name": name, "namespace": namespace, "interface": interface_of(name)});
            let networks: Value = self.plan.attachments.iter().map(network).collect();
            metadata["annotations"]["k8s.v1.cni.cncf.io/networks"] = networks.to_string().into();
        }
        let spec = json!({
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": self.plan.node_selector,
            "securityContext": security,
            "containers": [container],
            "volumes": mounts.into_iter().map(|mount| mount.volume).collect::<Value>(),
        });
        json!({"metadata": metadata, "spec": spec})
    }
}

fn certificate(purpose: &str, name: &str) -> Mount {
    secret(purpose, name, format!("{TLS_FOLDER}/{purpose}"))
}

fn secret(volume: &str, name: &str, path: String) -> Mount {
    Mount { path, volume: json!({"name": volume, "secret": {"secretName": name}}) }
}
