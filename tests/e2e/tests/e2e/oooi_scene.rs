//! A cluster as oooi leaves it. Its images are not run: these objects are shaped after its source.

use std::io::{Write, stderr};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::layout::{TOOLBOX_IMAGE, repository};
use tombolo_lab::{INFRA_API, Namespace, Vlan, Vm, kubectl, open_crd, poll};

const GROUP: &str = "hostedcluster.densityops.com";
pub const CRD: &str = "infras.hostedcluster.densityops.com";
const SAMPLES: [&str; 3] = ["readme-example.yaml", "infra.yaml", "openshift-example.yaml"];

/// BusyBox's server, with each lease logged in oooi's words. It outlives SIGTERM, and so answers until it is killed.
const DHCP_SERVER: &str = r#"
printf 'interface net1\nstart %s\nend %s\nlease_file /leases\npidfile /pid\nauto_time 1\n' "$START" "$END" > /conf
printf 'opt subnet 255.255.255.0\nopt lease 3600\n' >> /conf
touch /leases
udhcpd -f -a 20 /conf &
while sleep 1; do
  [ -n "$IS_LOGGED" ] && dumpleases -f /leases | while read mac address rest; do
    [ "$mac" = Mac ] || echo "time=\"now\" level=info msg=\"found IP address $address for MAC $mac\" prefix=\"plugins/range\""
  done
done"#;

/// oooi's CRD and three Infras, or else some of our own in their likeness.
pub fn samples() -> Result<(String, Vec<Value>)> {
    let folder = repository("../shared/samples/oooi");
    if !folder.exists() {
        // Past the harness's capture, so that it shows though the test passes.
        writeln!(
            stderr(),
            "NOT RUN: oooi's own CRD and Infras were not used, since {} does not exist",
            folder.display()
        )?;
        // As in oooi's. The API server refuses to add a short name later that equals the singular.
        let mut crd: Value = serde_saphyr::from_str(&crd_of("Infra"))?;
        crd["spec"]["names"]["shortNames"] = json!(["infra"]);
        return Ok((crd.to_string(), ["a", "b", "c"].map(likeness).into()));
    }
    let read = |file: &str, kind: &str| {
        let documents: Vec<Value> = serde_saphyr::from_multiple(&std::fs::read_to_string(folder.join(file))?)?;
        documents.into_iter().find(|it| it["kind"] == kind).with_context(|| format!("{file} has no {kind}"))
    };
    let infras = SAMPLES.iter().map(|file| read(file, "Infra")).collect::<Result<_>>()?;
    Ok((read("infras.crd.yaml", "CustomResourceDefinition")?.to_string(), infras))
}

fn likeness(name: &str) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1alpha1"), "kind": "Infra", "metadata": {"name": name}, "spec": {
        "networkConfig": {"cidr": "192.168.100.0/24", "gateway": "192.168.100.1", "networkAttachmentDefinition": name},
        "infraComponents": {
            "dhcp": {"serverIP": "192.168.100.2", "rangeStart": "192.168.100.100", "rangeEnd": "192.168.100.200"},
            "dns": {"serverIP": "192.168.100.3", "baseDomain": "example.com", "clusterName": "hosted"},
            "proxy": {"serverIP": "192.168.100.4"},
        },
    }})
}

fn crd_of(kind: &str) -> String {
    open_crd(GROUP, "v1alpha1", kind, &json!({"status": {}}))
}

/// As `make deploy` does, with an operator that does nothing.
pub fn install(crd: String, home: &Namespace) -> Result<()> {
    let labels = json!({"app.kubernetes.io/name": "oooi", "control-plane": "controller-manager"});
    let operator = deployment("oooi-controller-manager", &labels, &json!({}), &json!({"name": "manager"}));
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "oooi-manager-role"}});
    let mut items = vec![crd, operator.to_string(), role.to_string()];
    items.extend(["DHCPServer", "DNSServer", "ProxyServer"].map(crd_of));
    home.apply(items.join("\n"))?;
    poll("oooi's kinds", || kubectl(["get", "infras,dhcpservers,dnsservers,proxyservers"]).run()).map(drop)
}

fn deployment(name: &str, labels: &Value, annotations: &Value, container: &Value) -> Value {
    let mut container = container.clone();
    container["image"] = json!(TOOLBOX_IMAGE);
    container["securityContext"] = json!({"runAsUser": 0, "capabilities": {"add": ["NET_RAW", "NET_BIND_SERVICE"]}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"terminationGracePeriodSeconds": 2, "containers": [container]},
        }},
    })
}

fn owned_by(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true}])
}

/// An Infra on a VLAN of its own, with the status that oooi gives it.
pub struct Served<'a> {
    pub name: String,
    pub vlan: Vlan,
    /// As stored under oooi's CRD.
    pub infra: Value,
    namespace: &'a Namespace,
}

impl<'a> Served<'a> {
    /// Only its namespace, and its attachment's, differ from the sample's.
    pub fn store(namespace: &'a Namespace, vlan: Vlan, mut infra: Value) -> Result<Self> {
        infra["metadata"]["namespace"] = json!(namespace.name());
        infra["spec"]["networkConfig"]["networkAttachmentNamespace"] = json!(namespace.name());
        namespace.attachment(text(&infra, "/spec/networkConfig/networkAttachmentDefinition"), &vlan.macvlan())?;
        namespace.apply(&infra)?;
        let name = text(&infra, "/metadata/name").to_owned();
        let ready = json!({"type": "Ready", "status": "True", "reason": "ReconciliationSucceeded", "message": "provisioned", "lastTransitionTime": "2025-01-01T00:00:00Z"});
        let status =
            json!({"status": {"observedGeneration": 1, "conditions": [ready], "componentStatus": {"dhcpReady": true}}});
        let infra = api::merge_patch(&format!("{INFRA_API}/namespaces/{namespace}/infras/{name}/status"), &status)?;
        Ok(Self { name, vlan, infra, namespace })
    }

    pub fn field(&self, path: &str) -> &str {
        text(&self.infra, &format!("/spec/infraComponents/{path}"))
    }

    /// Starts `dhcp`, `dns` or `proxy`. The last two only hold their addresses.
    pub fn start(&self, component: &str, kind: &str, is_logged: bool) -> Result<()> {
        let (name, namespace) = (format!("{}-{component}", self.name), self.namespace.name());
        let child = json!({"apiVersion": self.infra["apiVersion"], "kind": kind, "metadata": {"name": name, "ownerReferences": owned_by(&self.infra)}});
        let child = api::create(&format!("{INFRA_API}/namespaces/{namespace}/{component}servers"), &child)?;

        let address = format!("{}/24", self.field(&format!("{component}/serverIP")));
        let networks = json!([{"name": self.attachment(), "namespace": namespace, "ips": [address]}]);
        let labels = json!({"app": format!("{component}-server"), GROUP: name});
        let mut container = json!({"name": format!("{component}-server")});
        if component == "dhcp" {
            let variables = [
                ("START", self.field("dhcp/rangeStart")),
                ("END", self.field("dhcp/rangeEnd")),
                ("IS_LOGGED", if is_logged { "yes" } else { "" }),
            ];
            container["env"] = json!(variables.map(|(name, value)| json!({"name": name, "value": value})));
            container["command"] = json!(["sh", "-c", DHCP_SERVER]);
        }
        let annotations = json!({"k8s.v1.cni.cncf.io/networks": format!("{networks:#}")});
        let mut deployment = deployment(&name, &labels, &annotations, &container);
        deployment["metadata"]["ownerReferences"] = owned_by(&child);
        api::create(&format!("/apis/apps/v1/namespaces/{namespace}/deployments"), &deployment).map(drop)
    }

    /// A running KubeVirt VM, whose guest agent may report an address.
    pub fn vm(&self, name: &str, reported: Option<&str>) -> Result<Vm> {
        let vm = self.vlan.vm()?;
        let instance = json!({
            "apiVersion": "kubevirt.io/v1",
            "kind": "VirtualMachineInstance",
            "metadata": {"name": name},
            "spec": {"networks": [{"name": "nic", "multus": {"networkName": self.attachment()}}]},
            "status": {"phase": "Running", "interfaces": [{"name": "nic", "mac": vm.mac()?, "ipAddress": reported}]},
        });
        api::create(&format!("/apis/kubevirt.io/v1/namespaces/{}/virtualmachineinstances", self.namespace), &instance)?;
        Ok(vm)
    }

    fn attachment(&self) -> &str {
        text(&self.infra, "/spec/networkConfig/networkAttachmentDefinition")
    }
}
