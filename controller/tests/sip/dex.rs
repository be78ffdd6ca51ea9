//! The rendered Dex, against what `dex.yaml` notes of its source.

use serde_json::{Value, json};

use crate::fixture::*;

struct Dex {
    config: Value,
    pod: Value,
    service: Value,
}

fn dex_source() -> Value {
    serde_saphyr::from_str(include_str!("dex.yaml")).unwrap()
}

impl Dex {
    fn of(auth: Value) -> Self {
        let objects = render(&edited("/services/auth/0", auth), &[]).unwrap();
        let named = |kind| named(&objects, kind, "tenant-auth-0");
        // Dex reads the file as YAML, whatever its name.
        let config = serde_saphyr::from_str(named("ConfigMap")["data"]["config.json"].as_str().unwrap()).unwrap();
        Self { config, pod: named("Deployment")["spec"]["template"]["spec"].clone(), service: named("Service").clone() }
    }

    fn container(&self) -> &Value {
        &self.pod["containers"][0]
    }

    /// The value of a Secret's key is `<NAME/KEY $>`. The kubelet makes `$` of `$$`.
    fn variable(&self, name: &str) -> String {
        let Some(set) = items(&self.container()["env"]).iter().find(|it| it["name"] == name) else {
            return String::new();
        };
        let from = |field: &str| set["valueFrom"]["secretKeyRef"][field].as_str().unwrap();
        set["value"]
            .as_str()
            .map_or_else(|| format!("<{}/{} $>", from("name"), from("key")), |it| it.replace("$$", "$"))
    }

    /// As `expandEnvInMap` does with Go's `os.ExpandEnv`: once, and not in a list of lists.
    fn expand(&self, value: &Value) -> Value {
        match value {
            Value::Object(fields) => fields.iter().map(|(name, it)| (name.clone(), self.expand(it))).collect(),
            Value::Array(all) => {
                all.iter().map(|it| if it.is_array() { it.clone() } else { self.expand(it) }).collect()
            }
            Value::String(text) => {
                let mut parts = text.split('$');
                let start = parts.next().unwrap().to_owned();
                let expanded = parts.map(|part| {
                    let (name, rest) =
                        part.strip_prefix('{').and_then(|it| it.split_once('}')).expect("a bare $ is lost");
                    self.variable(name) + rest
                });
                (start + &expanded.collect::<String>()).into()
            }
            other => other.clone(),
        }
    }

    /// The volume that holds a file.
    fn volume_of(&self, file: &Value) -> (&Value, String) {
        let (folder, name) = file.as_str().unwrap().rsplit_once('/').unwrap();
        let mount = items(&self.container()["volumeMounts"]).iter().find(|it| it["mountPath"] == folder).unwrap();
        (items(&self.pod["volumes"]).iter().find(|it| it["name"] == mount["name"]).unwrap(), name.to_owned())
    }
}

#[test]
fn every_field_is_one_that_dex_reads_and_none_that_it_needs_is_missing() {
    let facts = dex_source();
    let kinds = facts["connectors"].as_object().unwrap();
    let connectors: Vec<_> = kinds.keys().map(|kind| json!({"id": kind, "type": kind})).collect();
    let private = json!({"id": "web", "redirectURIs": ["https://a.example/back"], "secretFrom": {"name": "web", "key": "secret"}});
    let dex = Dex::of(
        json!({"issuer": "https://a.example/dex/", "connectors": connectors, "clients": [{"id": "cli"}, private]}),
    );

    for (name, known) in facts["fields"].as_object().unwrap() {
        let found = if name.is_empty() { &dex.config } else { &dex.config[name] };
        for block in found.as_array().map_or(std::slice::from_ref(found), Vec::as_slice) {
            assert!(block.as_object().unwrap().keys().all(|field| items(known).contains(&json!(field))), "{block}");
            let is_set = |field: &Value| ![json!(null), json!(""), json!([])].contains(&block[field.as_str().unwrap()]);
            assert!(items(&facts["required"][name]).iter().all(is_set), "{block}");
        }
    }
    assert!(items(&facts["storages"]).contains(&dex.config["storage"]["type"]));
    assert_eq!(items(&dex.config["connectors"]).len(), kinds.len());
    for (connector, redirects) in items(&dex.config["connectors"]).iter().zip(kinds.values()) {
        let expected = (redirects == true).then_some("https://a.example/dex/callback");
        assert_eq!(connector["config"]["redirectURI"].as_str(), expected, "{connector}");
    }
    let [public, private] = items(&dex.config["staticClients"]) else { panic!("{}", dex.config) };
    assert_eq!((&public["public"], &private["public"]), (&json!(true), &json!(null)));
    assert_eq!(dex.variable(private["secretEnv"].as_str().unwrap()), "<web/secret $>");
}

#[test]
fn the_pod_gives_dex_the_files_and_ports_that_its_configuration_names() {
    let (dex, facts) = (Dex::of(json!({})), dex_source());
    let (container, web) = (dex.container(), &dex.config["web"]);
    assert_eq!(
        (&container["image"], &dex.pod["securityContext"]["runAsUser"]),
        (
            &json!(
                "ghcr.io/dexidp/dex:v2.45.1@sha256:8499afd690c437f52301efd2b05b2455da5bd2dfc20332cd697dc9937f808462"
            ),
            &facts["user"]
        )
    );
    let [program, verb, file] = items(&container["command"]) else { panic!("{container}") };
    let (volume, name) = dex.volume_of(file);
    assert_eq!(
        json!([program, verb, volume["configMap"]["name"], name]),
        json!(["dex", "serve", "tenant-auth-0", "config.json"])
    );
    for (field, key) in [("tlsCert", "tls.crt"), ("tlsKey", "tls.key")] {
        let (volume, name) = dex.volume_of(&web[field]);
        assert_eq!(json!([volume["secret"]["secretName"], name]), json!(["tenant-auth-tls", key]));
    }
    let port = &dex.service["spec"]["ports"][0];
    assert_eq!(
        (&web["https"], &web["http"], &port["nodePort"]),
        (&json!(format!(":{}", port["targetPort"])), &json!(null), &json!(30024))
    );
    for probe in ["readinessProbe", "livenessProbe"].map(|name| &container[name]["httpGet"]) {
        let port = items(&container["ports"]).iter().find(|port| port["name"] == probe["port"]).unwrap();
        assert_eq!(dex.config["telemetry"]["http"], format!(":{}", port["containerPort"]));
        assert!(items(&facts["probes"]).contains(&probe["path"]));
    }
    assert_eq!(
        dex.config["staticClients"],
        json!([{"id": "kubernetes", "name": "kubernetes", "redirectURIs": [], "public": true}])
    );
}

#[test]
fn a_users_text_reaches_the_connector_as_written_and_a_secret_only_through_the_environment() {
    let text = "$HOME ${TOMBOLO_SECRET_2} $$ {{ .Env.A }} \"\n\u{85}\u{2028}é😀 $";
    let mut config = json!({"bindDN": text, "userSearch": {"filters": [text, [text], {"a": text}], "port": 636}});
    let from = json!({"bindPW": {"name": "ldap", "key": "password"}});
    let dex = Dex::of(
        json!({"connectors": [{"id": "a", "type": "ldap", "name": text, "config": config, "configFrom": from}]}),
    );
    config["bindPW"] = "<ldap/password $>".into();
    let connector = &dex.config["connectors"][0];
    assert_eq!((dex.expand(&connector["config"]), &connector["name"]), (config, &json!(text)));
    assert_eq!(dex.variable("DEX_EXPAND_ENV"), "true");
}

#[test]
fn only_the_sidecar_has_a_token_and_only_for_the_secret_of_its_own_issuer() {
    let store_of = |auth: Value| Dex::of(auth).pod["serviceAccountName"].as_str().unwrap().to_owned();
    let (dex, store) = (Dex::of(json!({})), store_of(json!({})));
    assert_eq!(store_of(json!({"nodePort": 30099, "clients": [{"id": "other"}]})), store);
    assert_ne!(store_of(json!({"issuer": "https://other.example"})), store);

    let objects = render(&example(), &[]).unwrap();
    let rule =
        json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [store], "verbs": ["get", "patch"]});
    assert_eq!(named(&objects, "Role", &store)["rules"], json!([rule]));
    assert_eq!(named(&objects, "Secret", &store).get("data"), None, "the controller would undo the sidecar's writes");
    let has_token = |container: &Value| items(&container["volumeMounts"]).iter().any(|it| it["name"] == "token");
    assert_eq!([&dex.pod["initContainers"][0], dex.container()].map(has_token), [true, false]);
    assert_eq!(dex.pod["automountServiceAccountToken"], false);
    let (volume, file) = dex.volume_of(&dex.config["storage"]["config"]["kubeConfigFile"]);
    let files = &named(&objects, "ConfigMap", volume["configMap"]["name"].as_str().unwrap())["data"];
    assert!(files[file].as_str().unwrap().contains("http://127.0.0.1:"));
}

#[test]
fn two_entries_with_one_issuer_are_valid_get_a_warning_and_never_have_the_same_store() {
    let with_ports = |ports: &[u16]| {
        let entry =
            |port: &u16| edited("/services/auth/0", json!({"nodePort": port}))["spec"]["services"]["auth"][0].take();
        edited("/services", json!({"auth": Vec::from_iter(ports.iter().map(entry))}))
    };
    let stores = |ports: &[u16]| {
        let objects = render(&with_ports(ports), &[]).unwrap();
        let pod = |index| &named(&objects, "Deployment", &format!("tenant-auth-{index}"))["spec"]["template"]["spec"];
        Vec::from_iter((0..ports.len()).map(|index| pod(index)["serviceAccountName"].clone()))
    };
    let found = admit(&with_ports(&[30098, 30099]));
    assert_eq!((found.errors.len(), found.warnings.len()), (0, 2), "{found:#?}");
    let warning = found.warnings[1].to_string();
    assert!(warning.contains("auth[1].issuer") && warning.contains("another entry has it too"), "{warning}");

    let both = stores(&[30098, 30099]);
    assert_ne!(both[0], both[1]);
    assert_eq!(stores(&[30099, 30098]), [both[1].clone(), both[0].clone()]);
    assert_ne!(stores(&[30099])[0], both[0], "the second inherits the users of the first");
}
