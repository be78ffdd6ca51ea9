use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};
use tombolo_api::{kind::Kind, sip::SipKind};

use crate::fixture::*;

const WORKER: &str = "/nodes/Worker";
const BALANCER: &str = "/services/loadBalancerWorker/0";
const JUMP: &str = "/services/jumpHost/0";
const AUTH: &str = "/services/auth/0";
const CONNECTOR: &str = "/services/auth/0/connectors/0";
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

#[test]
fn the_charts_copy_of_the_crd_is_current() {
    let chart: Value = serde_saphyr::from_str(include_str!("../../../charts/tombolo/files/sip-cluster.yaml")).unwrap();
    assert!(
        chart == *SipKind.crd(),
        "run: cargo run -p tombolo -- crds sip-cluster > charts/tombolo/files/sip-cluster.yaml"
    );
}

#[test]
fn each_mistake_is_one_error_that_names_its_field() {
    let select = |selector| json!({"labelSelector": selector});
    let rule = |rule| select(json!({"matchExpressions": [rule]}));
    let key = |line: String| json!({"sshAuthorizedKeys": [line]});
    let ldap = json!({"id": "a", "type": "ldap"});
    for (pointer, patch, expected) in [
        ("", json!({"nodes": null}), "spec.nodes: Required value"),
        ("/nodes", json!({"worker": {}}), "nodes.worker: Unknown field: did you mean \"Worker\""),
        (WORKER, json!({"count": null}), "Worker.count: Required value"),
        (WORKER, json!({"count": {"standby": -1}}), "count.standby: Invalid value: -1"),
        (WORKER, json!({"count": {"active": i64::MAX}}), "count.active: Invalid value: 9223372036854775807"),
        (WORKER, json!({"count": {"active": 500}}), "Worker.count: Invalid value: 501"),
        (WORKER, json!({"topologyKey": "a b"}), "Worker.topologyKey: Invalid"),
        (
            WORKER,
            json!({"topologyKey": "a", "labelSelector": {"topologyKey": "b"}}),
            "labelSelector.topologyKey: Invalid",
        ),
        (WORKER, select(json!({"matchLabel": {"a": "b"}})), "matchLabel: Unknown field: did you mean \"matchLabels\""),
        (WORKER, select(json!({"matchLabels": "a"})), "matchLabels: Invalid value: \"a\": must be a block"),
        (WORKER, select(json!({"rack": 7})), "labelSelector[rack]: Invalid value: 7: must be a string"),
        (WORKER, select(json!({"rack": "x".repeat(64)})), "labelSelector[rack]: Invalid"),
        (WORKER, rule(json!({"key": "a", "operator": "Gt", "values": ["1"]})), "[0].operator: Invalid"),
        (WORKER, rule(json!({"key": "a", "operator": "In"})), "[0].values: Required"),
        (WORKER, rule(json!({"key": "a", "operator": "Exists", "values": ["1"]})), "[0].values: Invalid"),
        (WORKER, rule(json!({"operator": "Exists"})), "[0].key: Required"),
        (BALANCER, json!({"nodePortRange": null}), "[0].nodePortRange: Required"),
        (BALANCER, json!({"nodePort": 30099}), "[0].nodePort: Invalid value: 30099: give nodePortRange or nodePort"),
        (BALANCER, json!({"nodePortRange": {"start": 0}}), "nodePortRange.start: Invalid value: 0: not a port"),
        (
            BALANCER,
            json!({"nodePortRange": {"end": 32000}}),
            "nodePortRange.end: Invalid value: 32000: a range has at most",
        ),
        (BALANCER, json!({"nodeInterfaceId": ""}), "[0].nodeInterfaceId: Required"),
        (BALANCER, json!({"clusterIP": "None"}), "[0].clusterIP: Invalid"),
        (BALANCER, json!({"nodeLabels": {"a b": "c"}}), "[0].nodeLabels: Invalid"),
        (
            JUMP,
            json!({"nodePort": 30022}),
            "jumpHost[0].nodePort: Duplicate value: 30022: also in spec.services.loadBalancerWorker[0]",
        ),
        (JUMP, json!({"image": null}), "jumpHost[0].image: Required"),
        (JUMP, json!({"nodeSSHPrivateKeys": "../other"}), "nodeSSHPrivateKeys: Invalid"),
        (JUMP, key(format!("{KEY}\n{KEY}")), "not one line"),
        (JUMP, key(KEY.replace("ssh-ed25519", "ssh-rsa")), "not a whole ssh-rsa key"),
        (JUMP, key(KEY.replace("HR4f", "")), "not a whole ssh-ed25519 key"),
        (JUMP, key(format!("no-ptty {KEY}")), "sshd knows no option \"no-ptty\""),
        (JUMP, key(format!("command=\"open {KEY}")), "not a public key"),
        (JUMP, key("-----BEGIN OPENSSH PRIVATE KEY-----\nabc".into()), "\"(not repeated)\": this is a private key"),
        (AUTH, json!({"issuer": "http://a.example"}), "issuer: Invalid"),
        (AUTH, json!({"issuer": "https://a.example/?b"}), "issuer: Invalid"),
        (AUTH, json!({"issuer": "https://a.example:70000"}), "issuer: Invalid"),
        (AUTH, json!({"tlsSecretName": null}), "tlsSecretName: Required"),
        (AUTH, json!({"connectors": []}), "connectors: Required"),
        (AUTH, json!({"connectors": [ldap, ldap]}), "connectors[1].id: Duplicate"),
        (
            AUTH,
            json!({"clients": [{"id": "a", "secretFrom": {"name": "b", "key": "c"}}]}),
            "clients[0].redirectURIs: Required",
        ),
        (CONNECTOR, json!({"config": (0..17).fold(json!(1), |inner, _| json!({"a": inner}))}), "nested more than 16"),
        (CONNECTOR, json!({"type": "authproxy"}), "[0].type: Invalid"),
        (CONNECTOR, json!({"config": {"bindpw": "hunter2"}}), "config.bindpw: Forbidden"),
        (CONNECTOR, json!({"configFrom": {"clientid": {"name": "a", "key": "b"}}}), "config.clientID: Duplicate"),
        (CONNECTOR, json!({"configFrom": {"clientSecret": {"key": null}}}), "configFrom[clientSecret].key: Required"),
    ] {
        let errors: Vec<_> = admit(&edited(pointer, patch)).errors.iter().map(ToString::to_string).collect();
        assert!(
            matches!(&errors[..], [only] if only.contains(expected) && !only.contains("hunter2")),
            "{expected}: {errors:#?}"
        );
    }
}

#[test]
fn what_works_but_may_surprise_gets_one_warning() {
    assert_eq!(admit(&example()), Default::default());
    let options = format!("restrict,command=\"echo \\\"a, b\\\"\",from=\"192.0.2.0/24\"\t{KEY} a comment\n");
    assert_eq!(admit(&edited(JUMP, json!({"sshAuthorizedKeys": [options]}))), Default::default());
    for (pointer, patch, expected) in [
        (WORKER, json!({"labelSelector": null}), "selects every free host"),
        (WORKER, json!({"labelSelector": {"rack": "1"}}), "a flat map"),
        (WORKER, json!({"labelSelector": {"topologyKey": "rack"}}), "is taken as the role's topologyKey"),
        ("/nodes", json!({"Worker": null}), "has no host to send to"),
        (BALANCER, json!({"image": "haproxy"}), "image: is ignored"),
        (JUMP, json!({"nodePort": 7022}), "is outside 30000-32767"),
        (JUMP, json!({"sshAuthorizedKeys": []}), "nobody can log in"),
    ] {
        let found = admit(&edited(pointer, patch));
        assert!(
            found.errors.is_empty() && matches!(&found.warnings[..], [only] if only.to_string().contains(expected)),
            "{found:#?}"
        );
    }
}

#[test]
fn each_type_of_key_that_sshd_takes_is_admitted_and_no_other() {
    let is_admitted = |name: &str, fields: &[&[u8]]| {
        let with_length = |field: &[u8]| [&(field.len() as u32).to_be_bytes(), field].concat();
        let blob: Vec<_> = [name.as_bytes()].iter().chain(fields).flat_map(|field| with_length(field)).collect();
        let line = format!("{name} {}", STANDARD.encode(blob));
        admit(&edited(JUMP, json!({"sshAuthorizedKeys": [line]}))).errors.is_empty()
    };
    assert!(is_admitted("ssh-rsa", &[&[1, 0, 1], &[&[0][..], &[0xff; 384]].concat()]));
    for (curve, point) in [("nistp256", &[4; 65][..]), ("nistp384", &[4; 97]), ("nistp521", &[4; 133])] {
        assert!(is_admitted(&format!("ecdsa-sha2-{curve}"), &[curve.as_bytes(), point]), "{curve}");
    }
    assert!(is_admitted("sk-ssh-ed25519@openssh.com", &[&[1; 32], b"ssh:"]));
    assert!(is_admitted("sk-ecdsa-sha2-nistp256@openssh.com", &[b"nistp256", &[4; 65], b"ssh:"]));
    assert!(!is_admitted("sk-ssh-ed25519@openssh.com", &[&[1; 32], b""]));
    assert!(!is_admitted("ecdsa-sha2-nistp256", &[b"nistp256", &[2; 33]]));
    assert!(!is_admitted("ssh-ed25519", &[&[1; 32], b"more"]));
    assert!(!is_admitted("ssh-ed25519", &[&[1; 33]]));
    assert!(!is_admitted("ssh-dss", &[&[1], &[1], &[1], &[1]]));
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let inner: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.replace('/', "~1"), value)).collect(),
        other => items(other).iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
    };
    inner
        .into_iter()
        .flat_map(|(step, value)| pointers(value, &format!("{at}/{step}")))
        .chain([at.to_owned()])
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_is_put_anywhere_it_is_rendered_just_if_it_is_admitted(
        place in any::<Index>(),
        value in prop_oneof![
            any::<i64>().prop_map(Value::from),
            (-2..3_i64).prop_map(Value::from),
            "\\PC{0,12}".prop_map(Value::from),
            proptest::sample::select(vec![json!(null), json!([]), json!([null]), json!({}), json!({"a": [1]}), json!(true), json!(0.5)]),
        ],
    ) {
        let mut cluster = example();
        let pointer = place.get(&pointers(&cluster["spec"], "/spec")).clone();
        *cluster.pointer_mut(&pointer).unwrap() = value;
        prop_assert_eq!(admit(&cluster).errors.is_empty(), render(&cluster, &[]).is_ok());
    }
}
