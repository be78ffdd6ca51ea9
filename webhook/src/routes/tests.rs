use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tombolo_api::infra::{GROUP, KIND};
use tombolo_runtime::process::{Limits, Shutdown, serve};

use super::*;
use crate::ClusterOptions;

async fn start(cluster: Option<Cluster>, limits: Limits) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let webhook = Webhook {
        cluster,
        metrics: Metrics::new(&mut Default::default(), &[]),
        kinds: vec![&tombolo_api::InfraKind],
        budget: Budget::default(),
    };
    tokio::spawn(serve(listener, None, router(Arc::new(webhook)), limits, Shutdown::new()));
    address
}

/// Sends bytes, and reads until the server closes the connection.
async fn exchange(address: SocketAddr, request: &str) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    timeout(Duration::from_secs(60), stream.read_to_string(&mut response)).await.unwrap().unwrap();
    response
}

fn post(path: &str, length: usize, body: &str) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
}

async fn review(address: SocketAddr, path: &str, object: &Value, old: Option<&Value>) -> Value {
    let request = json!({
        "uid": "7",
        "kind": {"group": GROUP, "version": "v1alpha1", "kind": KIND},
        "resource": {"group": GROUP, "version": "v1alpha1", "resource": "infras"},
        "operation": if old.is_some() { "UPDATE" } else { "CREATE" },
        "namespace": "clusters",
        "userInfo": {"username": "someone", "addedInALaterRelease": 1},
        "object": object,
        "oldObject": old,
        "addedInALaterRelease": {},
    });
    let body = json!({"request": request}).to_string();
    let response = exchange(address, &post(path, body.len(), &body)).await;
    let review: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!((&review["kind"], &review["response"]["uid"]), (&json!("AdmissionReview"), &json!("7")));
    review["response"].clone()
}

fn infra(gateway: &str, dhcp: Value) -> Value {
    let network = json!({"cidr": "10.0.0.0/24", "gateway": gateway, "networkAttachmentDefinition": "vlan"});
    let metadata = json!({"name": "a", "addedInALaterRelease": true});
    json!({"metadata": metadata, "spec": {"networkConfig": network, "infraComponents": {"dhcp": dhcp}}})
}

#[tokio::test]
async fn mutate_answers_with_a_patch_that_leaves_nothing_to_patch() {
    let address = start(None, Limits::default()).await;
    let mut object = infra("10.0.0.1", json!({"leaseTime": null, "fromANewerCrd": 1}));
    let response = review(address, "/mutate", &object, None).await;
    let patch: json_patch::Patch =
        serde_json::from_slice(&STANDARD.decode(response["patch"].as_str().unwrap()).unwrap()).unwrap();
    json_patch::patch(&mut object, &patch).unwrap();
    let dhcp = &object["spec"]["infraComponents"]["dhcp"];
    assert_eq!(json!([dhcp["serverIP"], dhcp["leaseTime"], dhcp["fromANewerCrd"]]), json!(["10.0.0.2", "1h", 1]));
    assert_eq!(review(address, "/mutate", &object, None).await, json!({"uid": "7", "allowed": true}));
}

#[tokio::test]
async fn a_wrong_type_is_denied_by_field_before_the_schema_can_hide_the_other_errors() {
    let address = start(None, Limits::default()).await;
    let status = &review(address, "/mutate", &infra("10.9.9.9", json!({"leaseTime": 3600})), None).await["status"];
    assert_eq!(json!([status["code"], status["reason"]]), json!([422, "Invalid"]));
    let fields: Vec<_> = status["details"]["causes"].as_array().unwrap().iter().map(|cause| &cause["field"]).collect();
    assert_eq!(json!(fields), json!(["spec.infraComponents.dhcp.leaseTime", "spec.networkConfig.gateway"]));
    assert!(status["message"].as_str().unwrap().contains("outside the CIDR"), "{status}");
}

#[tokio::test]
async fn an_unsafe_change_is_forbidden_and_an_unchanged_invalid_spec_is_allowed() {
    let address = start(None, Limits::default()).await;
    let mut old = infra("10.0.0.1", Value::Null);
    old["status"] = json!({"applied": old["spec"]});
    let invalid = infra("10.9.9.9", Value::Null);
    assert_eq!(review(address, "/validate", &invalid, Some(&old)).await["status"]["code"], 403);
    assert_eq!(review(address, "/validate", &invalid, Some(&invalid)).await["allowed"], true);
}

#[tokio::test]
async fn nothing_is_allowed_before_the_caches_are_synced() {
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client =
        kube::Config::new(format!("http://{}", silent.local_addr().unwrap()).parse().unwrap()).try_into().unwrap();
    let cluster = Cluster::watch(ClusterOptions {
        client,
        trusted_user: None,
        namespace: "tombolo-system".to_owned(),
        shared_attachment_namespaces: vec![],
        ranges: vec![],
    });
    let address = start(Some(cluster), Limits::default()).await;
    for path in ["/mutate", "/validate"] {
        let response = review(address, path, &infra("10.0.0.1", json!({})), None).await;
        assert_eq!(json!([response["allowed"], response["status"]["code"]]), json!([false, 503]));
        assert!(response["status"]["message"].as_str().unwrap().contains("not yet read the cluster's Infras"));
    }
}

#[tokio::test]
async fn refuses_a_body_that_is_too_large_too_deep_too_slow_or_no_review() {
    let address = start(None, Limits::default()).await;
    let deep = format!(r#"{{"request":{{"object":{{"spec":{}"#, "[".repeat(200));
    let wide = format!("[{}1]", "1,".repeat(MAX_VALUES));
    for (request, code, reason) in [
        (post("/validate", wide.len(), &wide), "413", "limit of 500000 values"),
        (post("/validate", MAX_BODY + 1, ""), "413", "limit of 7 MiB"),
        (post("/validate", deep.len(), &deep), "400", "recursion limit"),
        (post("/validate", 2, "{}"), "400", "missing field `request`"),
        (post("/validate", 100, "{"), "408", "within 5s"),
    ] {
        let response = exchange(address, &request).await;
        assert!(response.starts_with(&format!("HTTP/1.1 {code}")) && response.contains(reason), "{response}");
    }
}

#[tokio::test]
async fn silent_and_stalled_clients_give_up_their_place() {
    let brief = Duration::from_secs(1);
    let address = start(None, Limits { greeting: brief, idle: brief, ..Limits::default() }).await;
    let (silent, stalled) = tokio::join!(exchange(address, ""), exchange(address, "POST /validate HT"));
    assert_eq!((silent.as_str(), stalled.as_str()), ("", ""));
    assert_eq!(review(address, "/validate", &infra("10.0.0.1", json!({})), None).await["allowed"], true);
}

#[tokio::test]
async fn a_crowd_of_idle_connections_makes_way_for_a_review() {
    let long = Duration::from_secs(3600);
    let address = start(None, Limits { connections: 4, greeting: long, idle: long }).await;
    let mut crowd = Vec::new();
    for _ in 0..4 {
        crowd.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(review(address, "/validate", &infra("10.0.0.1", json!({})), None).await["allowed"], true);
    assert_eq!(crowd[0].read(&mut [0]).await.unwrap(), 0, "the oldest is closed");
}

#[tokio::test]
async fn stalled_uploads_lose_their_room_and_a_review_is_still_answered() {
    let address = start(None, Limits::default()).await;
    let unfinished = post("/validate", MAX_BODY, &" ".repeat(MAX_BODY - 1));
    let mut stalled = Vec::new();
    for _ in 0..12 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(unfinished.as_bytes()).await.unwrap();
        stalled.push(stream);
    }
    assert_eq!(review(address, "/validate", &infra("10.0.0.1", json!({})), None).await["allowed"], true);
    let mut answer = [0; 12];
    stalled[0].read_exact(&mut answer).await.unwrap();
    assert_eq!(&answer, b"HTTP/1.1 503");
}
