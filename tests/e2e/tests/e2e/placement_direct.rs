//! Direct mode, with the real Placement, Keystone and MariaDB.

use std::fs;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::layout::{CA_CERT, NODE_IP, OPENSTACK_IMAGE, TOOLBOX_IMAGE};
use tombolo_lab::{CHART_NAMESPACE, Cmd, Lab, OpenStack, Signal, kubectl};

use crate::admission_scene::assert_says;
use crate::ban::Ban;
use crate::placement_relay::Relay;
use crate::placement_scene::{DATABASE_PASSWORD, SERVICE_PASSWORD, Scene};

const CLUSTER_ANNOTATION: &str = "hostedcluster.densityops.com/keystone-cluster";

fn urls(scene: &Scene) -> [String; 2] {
    ["internal", "public"]
        .map(|interface| format!("{interface} http://placement-{interface}.{}.svc:8778", scene.namespace))
}

/// The names of the resource providers, through the public Service.
fn providers(scene: &Scene) -> Result<Value> {
    let address = scene.namespace.get("service", "placement-public")?["spec"]["clusterIP"].take();
    let token = scene.openstack.token_of("admin", OpenStack::ADMIN_PASSWORD, "admin")?;
    let curl = Cmd::line("curl --disable --silent --show-error --fail-with-body --max-time 60");
    let reply = curl
        .arg(format!("-HX-Auth-Token: {token}"))
        .arg(format!("http://{}:8778/resource_providers", text(&address, "")))
        .json()?;
    Ok(api::items(&reply, "/resource_providers").iter().map(|provider| provider["name"].clone()).collect())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn it_serves_a_real_client_and_keeps_its_data_through_every_change_and_its_deletion() -> Result<()> {
    let lab = Lab::shared()?;
    let scene = Scene::new(&lab, "placement-direct")?;
    scene.create_database(&scene.database(), &scene.database(), DATABASE_PASSWORD)?;
    scene.apply(json!({"preserveJobs": true, "tls": {"caBundleSecretName": "ca"}}))?;
    scene.wait_for("InputReady", "SecretMissing", "waiting for the Secret placement-secret")?;
    scene.wait_for("DBReady", "SecretMissing", "placement-database")?;
    scene.direct_secrets()?;

    let (database, plain_logins) = Relay::database_without_tls(scene.openstack)?;
    scene.secret("placement-database", json!({"host": NODE_IP, "port": database.port.to_string(), "tls": "true"}))?;
    scene.secret("ca", json!({"tls-ca-bundle.pem": fs::read_to_string(CA_CERT)?}))?;
    let failed = scene.wait_for("DBSyncReady", "SchemaFailed", "")?;
    assert_eq!(plain_logins.load(Ordering::Relaxed), 0, "the Job logged in without TLS");
    assert_says(text(api::condition(&failed, "Ready")?, "/message"), &["offers no TLS"]);
    scene.secret("placement-database", json!({"tls": "false"}))?;

    let ready = scene.wait_ready()?;
    assert_eq!(ready["spec"]["containerImage"], OPENSTACK_IMAGE, "the controller's default is written down");
    assert_eq!(json!([ready["status"]["readyCount"], ready["status"]["databaseHostname"]]), json!([1, NODE_IP]));
    assert!(api::items(&ready, "/status/conditions").iter().all(|condition| condition["status"] == "True"));
    assert_eq!(scene.jobs()?.iter().map(|job| &job["status"]["succeeded"]).collect::<Vec<_>>(), [1]);
    scene.wait_for_endpoints(&urls(&scene).each_ref().map(String::as_str))?;

    // The openstack command logs in, and finds Placement in Keystone's catalogue.
    scene.openstack.publish(&scene.namespace)?;
    let client = |words: &str| scene.openstack.client(scene.region()).args(words.split(' ')).json();
    let made = client("resource provider create compute-0 --format=json")?;
    assert_eq!(client(&format!("resource provider show {} --format=json", text(&made, "/uuid")))?["name"], "compute-0");
    scene.assert_discreet()?;

    changes_roll_the_pods(&scene, &ready)?;
    assert_eq!(plain_logins.load(Ordering::Relaxed), 0, "a pod logged in without TLS");
    a_new_image_runs_the_job_first(&scene)?;
    another_database_is_refused(&scene)?;

    // As a namesake in another cluster would mark it.
    let ours = scene.endpoints()?.remove(0);
    let mut others = json!({"service_id": ours["service_id"], "region_id": scene.region(), "interface": "admin", "url": "http://other", "tombolo": ours["tombolo"]});
    json_patch::merge(&mut others["tombolo"], &json!({"uid": "another", "cluster": "another"}));
    scene.openstack.keystone("POST", "endpoints", json!({"endpoint": others}))?;
    // Only the saved login still leads to Keystone.
    scene.secret("keystone-admin", json!({"OS_AUTH_URL": format!("http://{}:3306", scene.openstack.host)}))?;
    api::delete(&scene.own_path())?;
    scene.wait_gone(&scene.own_path())?;
    assert_eq!(scene.endpoints()?.iter().map(|endpoint| &endpoint["url"]).collect::<Vec<_>>(), ["http://other"]);
    let user = scene.openstack.keystone("GET", &format!("users?name={}", scene.region()), Value::Null)?;
    assert_eq!(user.pointer("/users/0/tombolo/cluster"), Some(&Value::Null), "another cluster may take it over");
    scene.wait_gone(&scene.path("/apis/apps/v1", "deployments/placement"))?;
    scene
        .namespace
        .wait_for("its Secrets to go", || scene.own_secrets("")?.is_empty().then_some(()).context("some stay"))?;
    assert_eq!(scene.openstack.sql(&format!("SELECT name FROM {}.resource_providers", scene.database()))?, "compute-0");
    Ok(())
}

fn changes_roll_the_pods(scene: &Scene, ready: &Value) -> Result<()> {
    let first = scene.pod()?;
    scene.secret("placement-secret", json!({"PlacementPassword": "hush\n[api]\nauth_strategy = noauth2"}))?;
    let held = scene.wait_for(
        "InputReady",
        "SecretInvalid",
        "PlacementPassword of the Secret placement-secret holds a line break",
    )?;
    assert_eq!(held["status"]["hash"], ready["status"]["hash"]);

    // The new pod cannot start, so the old one must keep its files and its password, even through a restart.
    scene.secret("placement-database", json!({"tls": "true"}))?;
    let password = r#""hush" # ; = é€ \"#;
    scene.secret("placement-secret", json!({"PlacementPassword": password}))?;
    let stuck = scene.wait_for("DeploymentReady", "PodFailing", "offers no TLS")?;
    scene.wait_for("KeystoneServiceReady", "Ready", "")?;
    restart(scene, text(&first, "/metadata/name"))?;
    assert_eq!(scene.namespace.wait_for("the old pod to serve", || providers(scene))?, json!(["compute-0"]));

    scene.secret("placement-database", json!({"tls": "false"}))?;
    let rolled = scene.wait_rolled(&stuck)?;
    let second = scene.pod()?;
    scene.namespace.wait_for("the earlier configurations to go", || {
        let left = scene.own_secrets("placement-config-")?;
        ensure!(left.len() == 2, "there is more than one with its CA bundle: {left:?}");
        Ok(())
    })?;
    assert_ne!(second["metadata"]["uid"], first["metadata"]["uid"]);
    assert!(scene.openstack.token_of(scene.region(), SERVICE_PASSWORD, "service").is_err());
    // Placement can check a token only if it has read the password as Keystone has it.
    assert_eq!(providers(scene)?, json!(["compute-0"]));

    scene.patch(
        json!({"customServiceConfig": "[DEFAULT]\ndebug = true\n[keystone_authtoken]\nmemcache_secret_key = hush\n"}),
    )?;
    scene.wait_rolled(&rolled)?;
    let third = scene.pod()?;
    assert_ne!(third["metadata"]["uid"], second["metadata"]["uid"]);
    assert_eq!(providers(scene)?, json!(["compute-0"]));
    assert_says(
        &scene.namespace.pod(text(&third, "/metadata/name")).logs()?,
        &[" DEBUG ", "placement_database.connection"],
    );
    assert_eq!(scene.jobs()?.len(), 1, "only an image or a database needs the Job");
    scene.assert_discreet()
}

fn restart(scene: &Scene, name: &str) -> Result<()> {
    // That has the kubelet refresh the pod's volumes.
    scene.namespace.kubectl(["annotate", "pod", name, "refresh=now"]).run()?;
    let pod = scene.namespace.pod(name);
    pod.signal(Signal::SIGKILL)?;
    scene.namespace.wait_for("the container to be back", || {
        let container = pod.get()?["status"]["containerStatuses"][0].take();
        ensure!(container["restartCount"] == 1 && container["ready"] == true, "{container}");
        Ok(())
    })
}

fn a_new_image_runs_the_job_first(scene: &Scene) -> Result<()> {
    let before = scene.pod()?;
    scene.patch(json!({"containerImage": TOOLBOX_IMAGE}))?;
    scene.wait_for("DBSyncReady", "SchemaFailed", r#""python3": executable file not found"#)?;
    assert_eq!(scene.pod()?["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(providers(scene)?, json!(["compute-0"]));

    let image = scene.openstack.tag("next")?;
    scene.patch(json!({"containerImage": image}))?;
    scene.wait_ready()?;
    let (pod, jobs) = (scene.pod()?, scene.jobs()?);
    let job = jobs.iter().find(|job| text(job, "/spec/template/spec/containers/0/image") == image).context("no Job")?;
    assert_eq!(text(&pod, "/spec/containers/0/image"), image);
    let ended = text(job, "/status/completionTime");
    assert!(!ended.is_empty() && ended <= text(&pod, "/metadata/creationTimestamp"), "{job}");
    assert_eq!(jobs.len(), 2, "the two that succeeded are preserved");
    assert_eq!(providers(scene)?, json!(["compute-0"]));

    let ban =
        Ban::new(scene.namespace.name(), "deletions", "request.operation != 'DELETE'", &["delete", "jobs", "--all"])?;
    scene.patch(json!({"preserveJobs": false}))?;
    scene.wait_for("Ready", "ApplyFailed", "banned here")?;
    drop(ban);
    scene.namespace.wait_for("the Jobs to go", || scene.jobs()?.is_empty().then_some(()).context("one is left"))
}

fn another_database_is_refused(scene: &Scene) -> Result<()> {
    let before = scene.wait_ready()?;
    let refusal = scene.patch(json!({"databaseInstance": "openstack", "databaseSecret": null, "keystoneSecret": null}));
    assert_says(
        &refusal.unwrap_err().to_string(),
        &["spec.databaseInstance", "from direct mode to instance openstack is unsafe", "403"],
    );

    scene.secret("placement-database", json!({"database": "elsewhere"}))?;
    let held = scene.wait_for("Ready", "UnsafeChange", "/elsewhere is unsafe")?;
    assert!(held["status"]["hash"] == before["status"]["hash"] && scene.jobs()?.is_empty());
    scene.secret("placement-database", json!({"database": scene.database()}))?;
    scene.wait_ready().map(drop)
}

/// It has no pods, which Keystone does not notice.
#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn it_repairs_what_is_its_own_in_keystone_takes_nothing_else_and_does_not_wait_for_ever() -> Result<()> {
    let lab = Lab::shared()?;
    let scene = Scene::new(&lab, "placement-keystone")?;
    let keystone = |method, path: &str, body| scene.openstack.keystone(method, path, body);
    scene.create_database(&scene.database(), &scene.database(), DATABASE_PASSWORD)?;
    scene.direct_secrets()?;
    scene.secret("keystone-admin", json!({"OS_PASSWORD": "hush, but wrong"}))?;
    let theirs =
        keystone("POST", "users", json!({"user": {"name": "theirs", "domain_id": "default", "password": "theirs"}}))?;
    scene.apply(json!({"replicas": 0, "serviceUser": "theirs"}))?;
    scene.wait_for("KeystoneServiceReady", "LoginRefused", "does not accept the login")?;
    scene.secret("keystone-admin", json!({"OS_PASSWORD": OpenStack::ADMIN_PASSWORD, "OS_REGION_NAME": "nowhere"}))?;
    scene.wait_for("KeystoneServiceReady", "RegionMissing", "no internal endpoint of its own")?;
    scene.secret("keystone-admin", json!({"OS_REGION_NAME": scene.region()}))?;
    scene.wait_for(
        "KeystoneServiceReady",
        "UserTaken",
        "user theirs was not made for this PlacementAPI, and does not have",
    )?;
    let password = json!({"user": {"password": SERVICE_PASSWORD}});
    keystone("PATCH", &format!("users/{}", text(&theirs, "/user/id")), password)?;
    scene.wait_for("KeystoneServiceReady", "UserTaken", "lacks the role service")?;

    // A namesake in another cluster keeps its user, unless this one is restored from there.
    let mark = |cluster: Value| json!({"owner": format!("{}/placement", scene.namespace), "region": scene.region(), "uid": "another", "cluster": cluster});
    let restore_from = |cluster: &str| {
        api::merge_patch(&scene.own_path(), &json!({"metadata": {"annotations": {CLUSTER_ANNOTATION: cluster}}}))
    };
    let [east, west] = ["00000000000000ea", "00000000000000e5"];
    let namesakes =
        json!({"name": scene.region(), "domain_id": "default", "password": "theirs", "tombolo": mark(east.into())});
    keystone("POST", "users", json!({"user": namesakes}))?;
    scene.patch(json!({"serviceUser": scene.region()}))?;
    scene.wait_for("KeystoneServiceReady", "UserTaken", &format!("{CLUSTER_ANNOTATION}={east}"))?;
    restore_from(east)?;
    let restored = scene.wait_until("the annotation to name this cluster", |object| {
        object["metadata"]["annotations"][CLUSTER_ANNOTATION] != east
    })?;
    let here = restored["metadata"]["annotations"][CLUSTER_ANNOTATION].clone();
    scene.wait_ready()?;
    let [internal, public] = urls(&scene);
    let ours = scene.endpoints()?;
    let path_of = |interface| {
        let endpoint = ours.iter().find(|endpoint| endpoint["interface"] == interface).context("no such endpoint")?;
        anyhow::Ok(format!("endpoints/{}", text(endpoint, "/id")))
    };
    let user = keystone("GET", &format!("users?name={}", scene.region()), Value::Null)?;
    // The marks are those of a deleted forerunner here, and of one under a release that named no cluster.
    keystone(
        "PATCH",
        &format!("users/{}", text(&user, "/users/0/id")),
        json!({"user": {"password": "lost", "enabled": false, "tombolo": mark(here)}}),
    )?;
    let edited = json!({"endpoint": {"url": "http://edited", "tombolo": mark(Value::Null)}});
    keystone("PATCH", &path_of("internal")?, edited)?;
    // The rival comes first, so that no repair falls between the two.
    let rival = json!({"service_id": ours[0]["service_id"], "region_id": scene.region(), "interface": "public", "url": "http://rival"});
    let rival = keystone("POST", "endpoints", json!({"endpoint": rival}))?;
    keystone("DELETE", &path_of("public")?, Value::Null)?;
    scene.wait_for("KeystoneEndpointReady", "EndpointTaken", "another public endpoint")?;
    scene.wait_for_endpoints(&[&internal, "public http://rival"])?;
    scene.namespace.wait_for("the user", || scene.openstack.token_of(scene.region(), SERVICE_PASSWORD, "service"))?;
    let namesakes = json!({"endpoint": {"tombolo": mark(west.into())}});
    keystone("PATCH", &format!("endpoints/{}", text(&rival, "/endpoint/id")), namesakes)?;
    scene.wait_for("KeystoneEndpointReady", "EndpointTaken", &format!("{CLUSTER_ANNOTATION}={west}"))?;
    scene.wait_for_endpoints(&[&internal, "public http://rival"])?;
    restore_from(west)?;
    scene.wait_for_endpoints(&[&internal, &public])?;
    scene.wait_until("the takeover to end", |object| object["metadata"]["annotations"][CLUSTER_ANNOTATION] != west)?;

    scene.patch(json!({"override": {"service": {"public": {"endpointURL": "https://placement.example.com/api"}}}}))?;
    scene.wait_for_endpoints(&[&internal, "public https://placement.example.com/api"])?;
    let ready = scene.wait_ready()?;
    // The repair of a Service is a whole reconcile, and must write nothing else.
    let service = scene.path("/api/v1", "services/placement-public");
    let deployment =
        || anyhow::Ok(scene.namespace.get("deployment", "placement")?["metadata"]["resourceVersion"].take());
    let version = deployment()?;
    api::delete(&service)?;
    scene.namespace.wait_for("the Service to be back", || api::get(&service))?;
    assert!(api::get(&scene.own_path())? == ready && deployment()? == version);

    // Another spelling of the same Keystone makes the controller compare everything again, and it finds nothing to write.
    let writes = || {
        let log = kubectl(["logs", "deployment/tombolo-placement-api", "--namespace", CHART_NAMESPACE]).run()?;
        anyhow::Ok(log.lines().filter(|it| it.contains(scene.region()) && it.contains("writing to Keystone")).count())
    };
    let before = writes()?;
    scene.secret(
        "keystone-admin",
        json!({"OS_AUTH_URL": format!("http://{}.cluster.local:5000", scene.openstack.host)}),
    )?;
    scene.wait_rolled(&ready)?;
    assert!(before > 0 && writes()? == before);

    // With its token, another database is taken up, and gets a schema.
    let next = format!("{}_next", scene.database());
    scene.create_database(&next, &scene.database(), DATABASE_PASSWORD)?;
    scene.secret("placement-database", json!({"database": next}))?;
    let held = scene.wait_for("DBReady", "UnsafeChange", "allow-disruption=")?;
    scene.permit(text(api::condition(&held, "DBReady")?, "/message"))?;
    scene.wait_rolled(&held)?;
    assert_eq!(scene.openstack.sql(&format!("SELECT COUNT(*) FROM {next}.resource_providers"))?, "0");

    // The Secret is edited in place, so it no longer says where the endpoints are.
    let (other, at_first) = (Relay::other_keystone(scene.openstack, b'x')?, scene.wait_ready()?);
    scene.secret("keystone-admin", json!({"OS_AUTH_URL": format!("http://{NODE_IP}:{}", other.port)}))?;
    scene.wait_rolled(&at_first)?;
    let is_in_the_first = |endpoint: &Value| endpoint["service_id"] == ours[0]["service_id"];
    assert_eq!(scene.endpoints()?.iter().map(is_in_the_first).collect::<Vec<_>>(), [false; 2]);
    drop(other);

    // MariaDB answers there, and not in HTTP.
    scene.secret("keystone-admin", json!({"OS_AUTH_URL": format!("http://{}:3306", scene.openstack.host)}))?;
    let unreachable = scene.wait_for("KeystoneServiceReady", "KeystoneUnreachable", "its answer is not HTTP")?;
    assert!(!unreachable["status"].to_string().contains("MariaDB"));
    api::delete(&scene.own_path())?;
    scene.wait_gone(&scene.own_path())?;
    let events = scene.namespace.kubectl(["events", "--types=Warning"]).run()?;
    assert_says(&events, &["UserTaken", "EndpointsLeft", "to be deleted by hand"]);
    ensure!(scene.endpoints()?.len() == 2 && !events.contains("hush"), "{events}");
    Ok(())
}
