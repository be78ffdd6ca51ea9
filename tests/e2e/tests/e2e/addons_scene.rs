//! What the tests of NetworkAddonsConfig share.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::image::Root;
use tombolo_lab::layout::{CNI_BIN, TOOLBOX_IMAGE};
use tombolo_lab::{Cmd, Lab, kubectl, poll};

pub const CONFIG: &str = "/apis/networkaddonsoperator.network.kubevirt.io/v1/networkaddonsconfigs/cluster";
pub const HOME: &str = "tombolo-network-addons";
pub const PLUGINS_IMAGES: [&str; 2] = ["lab-cni-plugins:1", "lab-cni-plugins:2"];
const MARKER_IMAGE: &str = "lab-bridge-marker:1";

/// There is one config, so tests take turns. It is deleted at the end of each.
pub struct Addons<'a> {
    lab: &'a Lab,
    _turn: MutexGuard<'static, ()>,
}

impl<'a> Addons<'a> {
    pub fn new(lab: &'a Lab) -> Result<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        static IMAGES: OnceLock<Result<()>> = OnceLock::new();
        let addons = Self { lab, _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) };
        IMAGES.get_or_init(load_images).as_ref().map_err(|error| anyhow!("building the images: {error:#}"))?;
        addons.upgrade(PLUGINS_IMAGES[0])?;
        Ok(addons)
    }

    /// The images of KubeMacPool, nmstate and OVS stay missing. Multus' has only a shell.
    pub fn upgrade(&self, plugins_image: &str) -> Result<()> {
        let values = [
            format!("cniBinDir={CNI_BIN}"),
            format!("images.linuxBridge={plugins_image}"),
            format!("images.linuxBridgeMarker={MARKER_IMAGE}"),
            format!("images.multus={TOOLBOX_IMAGE}"),
        ];
        self.lab.switch_on("networkAddons", &values.each_ref().map(String::as_str))
    }

    /// Merges `spec` into the config as if there were no webhook. Those of other kinds go on working.
    pub fn store_unjudged(&self, spec: &Value) -> Result<()> {
        let select = |selector: Value| {
            [("mutating", "mutate"), ("validating", "validate")].into_iter().try_for_each(|(kind, verb)| {
                let name = format!("{verb}.networkaddonsconfigs.networkaddonsoperator.network.kubevirt.io");
                let patch = json!({"webhooks": [{"name": name, "objectSelector": selector}]});
                let configuration = format!("{kind}webhookconfiguration/tombolo");
                kubectl(["patch", &configuration, "--patch", &patch.to_string()]).run().map(drop)
            })
        };
        let has_webhooks = |wanted: bool| {
            poll("the API server to follow its webhooks", || {
                let probe = json!({"spec": {"imagePullPolicy": "probe", "kubeMacPool": {"rangeStart": null, "rangeEnd": null}}});
                let patch =
                    kubectl("patch networkaddonsconfig cluster --type=merge --dry-run=server --output=json".split(' '));
                let answer = patch.arg(format!("--patch={probe}")).output()?;
                let is_untouched = answer.success()
                    && serde_json::from_str::<Value>(&answer.stdout)?["spec"]["kubeMacPool"] == json!({});
                ensure!(
                    if wanted { answer.stderr.contains("spec.imagePullPolicy: Invalid") } else { is_untouched },
                    "{}",
                    answer.stderr
                );
                Ok(())
            })
        };
        select(json!({"matchLabels": {"matches": "nothing"}}))?;
        let stored = has_webhooks(false).and_then(|()| api::merge_patch(CONFIG, &json!({"spec": spec})));
        select(Value::Null)?;
        stored.and_then(|_| has_webhooks(true))
    }

    /// Waits for a true condition that describes the current spec and says each of `words`. Returns the config.
    pub fn wait_for(&self, condition: &str, words: &[&str]) -> Result<Value> {
        self.wait_until(&format!("{condition} {words:?}"), |config| {
            let found = api::condition(config, condition).unwrap_or(&Value::Null);
            let is_current = found["observedGeneration"] == config["metadata"]["generation"];
            is_current && found["status"] == "True" && words.iter().all(|word| found.to_string().contains(word))
        })
    }

    pub fn wait_until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        self.lab.wait_for(what, || {
            let config = api::get(CONFIG)?;
            ensure!(holds(&config), "{}", config["status"]);
            Ok(config)
        })
    }
}

impl Drop for Addons<'_> {
    fn drop(&mut self) {
        let _ = delete_config();
    }
}

/// Returns when the garbage collector has taken the workloads and their rights.
pub fn delete_config() -> Result<()> {
    let delete = || kubectl(["delete", "networkaddonsconfig", "cluster", "--ignore-not-found"]);
    if let Some(token) = delete().output()?.stderr.split_whitespace().find(|word| word.contains("allow-disruption=")) {
        kubectl(["annotate", "--overwrite", "networkaddonsconfig", "cluster", token]).run()?;
    }
    delete().run()?;
    poll("the add-ons to go", || {
        let left = children()?;
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
}

/// Such as `daemonset.apps/multus`.
pub fn children() -> Result<Vec<String>> {
    let kinds = "ds,deploy,svc,cm,sa,role,rolebinding,clusterrole,clusterrolebinding,mutatingwebhookconfiguration";
    let names = kubectl(["get", kinds, "--namespace", HOME, "--output=name"]);
    Ok(names.arg("--selector=hostedcluster.densityops.com/network-addon").run()?.lines().map(str::to_owned).collect())
}

/// The UID and the image of each of an add-on's pods.
pub fn pods(addon: &str) -> Result<Vec<(String, String)>> {
    let selector = format!("labelSelector=hostedcluster.densityops.com/network-addon%3D{addon}");
    let pods = api::list(&format!("/api/v1/namespaces/{HOME}/pods?{selector}"))?;
    let describe = |pod| (text(pod, "/metadata/uid").to_owned(), text(pod, "/spec/containers/0/image").to_owned());
    Ok(pods.iter().map(describe).collect())
}

pub fn config(spec: Value) -> Value {
    let version = "networkaddonsoperator.network.kubevirt.io/v1";
    json!({"apiVersion": version, "kind": "NetworkAddonsConfig", "metadata": {"name": "cluster"}, "spec": spec})
}

/// `kubectl apply` of a config whose images no node tries to pull.
pub fn applying(mut spec: Value) -> Cmd {
    spec["imagePullPolicy"] = "Never".into();
    kubectl(["apply", "--filename=-", "--output=json"]).stdin(config(spec))
}

/// The packaged plugins, where the real image has them. The marker is not packaged, so a stand-in answers its probe.
fn load_images() -> Result<()> {
    let config = || json!({"Env": ["PATH=/bin"]});
    for name in PLUGINS_IMAGES {
        let root = Root::new()?;
        root.add_busybox()?;
        for plugin in ["bridge", "tuning"] {
            let inside = format!("usr/src/github.com/containernetworking/plugins/bin/{plugin}");
            root.add_program(&Path::new(CNI_BIN).join(plugin), &inside)?;
        }
        root.load(name, config())?;
    }
    let root = Root::new()?;
    root.add_busybox()?;
    root.add_script("touch /tmp/healthz; trap exit TERM; httpd -f -p 8081 -h /tmp & wait", "marker")?;
    root.load(MARKER_IMAGE, config())
}
