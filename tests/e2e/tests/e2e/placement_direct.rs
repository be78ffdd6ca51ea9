//! Direct mode, with the real Placement, Keystone and MariaDB.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::layout::{OPENSTACK_IMAGE, TOOLBOX_IMAGE};
use tombolo_lab::{CHART_NAMESPACE, Cmd, Lab, OpenStack, kubectl};

use crate::admission_scene::assert_says;
use crate::placement_scene::{DATABASE_PASSWORD, SERVICE_PASSWORD, Scene};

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
    scene.apply(json!({"preserveJobs": true}))?;
    scene.wait_for("InputReady", "SecretMissing", "waiting for the Secret placement-secret")?;
    scene.wait_for("DBReady", "SecretMissing", "placement-database")?;
    scene.direct_secrets()?;

    let ready = scene.wait_ready()?;
    assert_eq!(ready["spec"]["containerImage"], OPENSTACK_IMAGE, "the controller's default is written down");
    assert_eq!(
        json!([ready["status"]["readyCount"], ready["status"]["databaseHostname"]]),
        json!([1, scene.openstack.host])
    );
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
    a_new_image_runs_the_job_first(&scene)?;
    another_database_is_refused(&scene)?;

    // As a namesake in another cluster would mark it.
    let ours = scene.endpoints()?.remove(0);
    let mut others = json!({"service_id": ours["service_id"], "region_id": scene.region(), "interface": "admin", "url": "http://other", "tombolo": ours["tombolo"]});
    others["tombolo"]["uid"] = "another".into();
    scene.openstack.keystone("POST", "endpoints", json!({"endpoint": others}))?;
    api::delete(&scene.own_path())?;
    scene.wait_gone(&scene.own_path())?;
    assert_eq!(scene.endpoints()?.iter().map(|endpoint| &endpoint["url"]).collect::<Vec<_>>(), ["http://other"]);
    scene.wait_gone(&scene.path("/apis/apps/v1", "deployments/placement"))?;
    scene.wait_gone(&scene.path("/api/v1", "secrets/placement-config-data"))?;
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

    let password = r#""hush" # ; = é€ \"#;
    scene.secret("placement-secret", json!({"PlacementPassword": password}))?;
    let rolled = scene.wait_rolled(ready)?;
    let second = scene.pod()?;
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

    scene.patch(json!({"preserveJobs": false}))?;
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

    scene.patch(json!({"serviceUser": scene.region()}))?;
    scene.wait_ready()?;
    let [internal, public] = urls(&scene);
    let ours = scene.endpoints()?;
    let path_of = |interface| {
        let endpoint = ours.iter().find(|endpoint| endpoint["interface"] == interface).context("no such endpoint")?;
        anyhow::Ok(format!("endpoints/{}", text(endpoint, "/id")))
    };
    let user = keystone("GET", &format!("users?name={}", scene.region()), Value::Null)?;
    keystone(
        "PATCH",
        &format!("users/{}", text(&user, "/users/0/id")),
        json!({"user": {"password": "lost", "enabled": false}}),
    )?;
    keystone("PATCH", &path_of("internal")?, json!({"endpoint": {"url": "http://edited"}}))?;
    // The rival comes first, so that no repair falls between the two.
    let rival = json!({"service_id": ours[0]["service_id"], "region_id": scene.region(), "interface": "public", "url": "http://rival"});
    let rival = keystone("POST", "endpoints", json!({"endpoint": rival}))?;
    keystone("DELETE", &path_of("public")?, Value::Null)?;
    scene.wait_for("KeystoneEndpointReady", "EndpointTaken", "another public endpoint")?;
    scene.wait_for_endpoints(&[&internal, "public http://rival"])?;
    scene.namespace.wait_for("the user", || scene.openstack.token_of(scene.region(), SERVICE_PASSWORD, "service"))?;
    keystone("DELETE", &format!("endpoints/{}", text(&rival, "/endpoint/id")), Value::Null)?;
    scene.wait_for_endpoints(&[&internal, &public])?;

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
