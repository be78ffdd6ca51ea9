//! The API's Deployment and the schema Job.

use k8s_openapi::{
    api::{
        apps::v1::DeploymentSpec,
        batch::v1::{Job, JobSpec},
        core::v1::{Container, HTTPGetAction, KeyToPath, PodSpec, Volume},
    },
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};
use tombolo_api::{
    meta::Meta,
    placement::plan::{CA, PORT, interface_of},
};
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    config::{Config, FILES, FOLDER, TLS_FOLDER},
    renderer::{API, JOB_SECRET, Renderer, config_suffix},
};
use crate::{
    objects::{
        self, default, json_hash,
        network::{NETWORKS_ANNOTATION, Selection},
        pod, selector, strings, to_json,
    },
    placement::schema,
};

/// On a pod: the hash of its configuration.
pub const CONFIG_ANNOTATION: &str = "hostedcluster.densityops.com/config";
/// The component of the Job's pods.
const DB_SYNC: &str = "db-sync";

/// A volume, and where it is mounted.
type Mount = (Volume, String);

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
        let (path, port) = (Some("/".into()), IntOrString::Int(PORT.into()));
        let get = HTTPGetAction { path, port, scheme: Some(scheme.into()), ..default() };
        let from_inside = pod::exec_probe(&["python3", &format!("{FOLDER}/launch.py"), "probe"], 30);
        let container = Container {
            args: Some(arguments),
            ports: Some(plan.endpoints.iter().map(|it| pod::port(it.interface, it.pod_port)).collect()),
            startup_probe: pod::with_limits(pod::http_probe(get.clone(), 1), 10, 300),
            readiness_probe: pod::with_limits(pod::http_probe(get, 10), 10, 3),
            liveness_probe: pod::with_limits(from_inside, 20, 4),
            ..self.container(API)
        };
        let pod = PodSpec {
            affinity: Some(pod::with_anti_affinity(default(), self.pod_labels(API))),
            termination_grace_period_seconds: Some((plan.timeout_seconds.min(600) + 5).into()),
            ..self.pod(container, &config_suffix(config, None), mounts)
        };
        let spec = DeploymentSpec {
            replicas: Some(plan.replicas),
            selector: selector(self.pod_labels(API)),
            strategy: Some(objects::surge()),
            revision_history_limit: Some(2),
            template: pod::template(self.pod_metadata(API, config), pod),
            ..default()
        };
        objects::deployment(self.metadata(&self.owner.key), spec)
    }

    /// A Job cannot be edited, so its name changes with all that is in it.
    pub fn job(&self, config: &Config, schema: &str) -> Rendered {
        let container = Container { args: strings(["placement-manage", "db", "sync"]), ..self.container(DB_SYNC) };
        let mounts = self.plan.ca_bundle.iter().map(|name| certificate(CA, name)).collect();
        // Each try then leaves a pod, with its log.
        let pod = PodSpec { restart_policy: Some("Never".into()), ..self.pod(container, JOB_SECRET, mounts) };
        let template = pod::template(self.pod_metadata(DB_SYNC, config), pod);
        let key = self.key(&format!("{DB_SYNC}-{:.10}", json_hash(&(schema, &template))));
        let metadata = self.metadata(&key).with_annotations([(schema::ANNOTATION, schema)]);
        let spec = Some(JobSpec { backoff_limit: Some(4), template, ..default() });
        Rendered::new(&Job { metadata, spec, status: None })
    }

    fn container(&self, name: &str) -> Container {
        Container {
            command: strings(["python3", &format!("{FOLDER}/launch.py")]),
            env: Some(vec![pod::env("HOME", "/tmp"), pod::env("PYTHONUTF8", "1"), pod::env("PYTHONUNBUFFERED", "1")]),
            resources: serde_json::from_value(self.plan.resources.clone()).ok(),
            termination_message_policy: None,
            // The Job and the pods must run the same code, which a tag that moves could not promise with Always.
            ..pod::container(name, self.image(), "IfNotPresent")
        }
    }

    /// It passes the `restricted` Pod Security level.
    fn pod(&self, container: Container, config_secret: &str, mut mounts: Vec<Mount>) -> PodSpec {
        let mut files = pod::secret_volume("config", &self.key(config_secret).name);
        let items = FILES.map(|(key, path)| KeyToPath { key: key.into(), path: path.into(), mode: None });
        files.secret.get_or_insert_default().items = Some(items.into());
        mounts.extend([(files, FOLDER.into()), (pod::empty_dir("tmp"), "/tmp".into())]);
        let volume_mounts = Some(mounts.iter().map(|(volume, path)| pod::mount(&volume.name, path)).collect());
        PodSpec {
            automount_service_account_token: Some(false),
            enable_service_links: Some(false),
            node_selector: Some(self.plan.node_selector.clone()),
            security_context: Some(pod::non_root(self.settings.placement_run_as_user.0.map(Into::into))),
            containers: vec![Container { volume_mounts, ..container }],
            volumes: Some(mounts.into_iter().map(|(volume, _)| volume).collect()),
            ..default()
        }
    }

    fn pod_metadata(&self, component: &str, config: &Config) -> ObjectMeta {
        let network = |name: &String| Selection::new(&self.beside(name), Some(interface_of(name)));
        let networks: Vec<_> = self.plan.attachments.iter().map(network).collect();
        self.owner
            .marks()
            .with_labels(self.labels())
            .with_labels(self.pod_labels(component))
            .with_annotations([(CONFIG_ANNOTATION, &config.hash)])
            .with_annotations((!networks.is_empty()).then(|| (NETWORKS_ANNOTATION, to_json(&networks))))
    }
}

fn certificate(purpose: &str, secret: &str) -> Mount {
    (pod::secret_volume(purpose, secret), format!("{TLS_FOLDER}/{purpose}"))
}
