//! The proxy in a pod, between a VLAN and real Services.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::layout::{CA_CERT, NODE_IP, hosted_name};
use tombolo_lab::{Cmd, Lab, Site, api};

use crate::fixtures::clients::{Connection, ECHO_PORT, echo};
use crate::fixtures::metrics::DataPlane;
use crate::fixtures::standalone::machine;

const LOOP_PORT: u16 = 7008;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn routes_stay_on_the_vlan_and_follow_a_service_that_comes_late_and_moves() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "routes")?;
    let (namespace, oauth) = (&site.namespace, hosted_name("oauth"));
    let oauth_service = format!("oauth-openshift.{}.svc:6443", site.control_plane.namespace);
    let mut routes = vec![
        json!({"port": ECHO_PORT, "target": "late:7"}),
        json!({"port": 443, "hostnames": ["*.tools.example.com"], "target": oauth_service}),
    ];
    let mut infra = site.infra();
    infra["spec"]["infraComponents"]["proxy"]["routes"] = json!(routes);
    site.serve(&infra)?;
    let (vm, pod_ip) = (machine(&site.vlan, 50)?, site.dataplane(0).ip()?);
    let node_curl = || Cmd::line("curl --disable --silent --show-error --max-time 30").args(["--cacert", CA_CERT]);
    let wait_for_drop = |reason: &str| {
        namespace.wait_for(reason, || {
            ensure!(site.dataplane(0).drops("proxy", reason)? == 1);
            Ok(())
        })
    };

    // The control plane is offered on both sides, and the user's routes on the VLAN alone.
    let fetch = |curl: Cmd, name: &str, proxy: &str| {
        curl.args(["--resolve", &format!("{name}:443:{proxy}"), &format!("https://{name}/")])
    };
    assert_eq!(vm.curl([format!("https://{oauth}/")]).run()?, "oauth-openshift");
    assert_eq!(fetch(node_curl(), &oauth, &pod_ip.to_string()).run()?, "oauth-openshift");
    assert_eq!(fetch(vm.curl(["--insecure"]), "git.tools.example.com", "192.168.100.4").run()?, "oauth-openshift");
    let from_a_pod = fetch(node_curl().arg("--insecure"), "git.tools.example.com", &pod_ip.to_string()).json()?;
    assert_eq!(from_a_pod["kind"], "Status", "the API server takes every name that has no route on this side");
    assert_eq!(TcpStream::connect((pod_ip, ECHO_PORT)).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    vm.ip(&format!("route add {pod_ip} via 192.168.100.4")).run()?;
    let crossing = vm.enter(|| Ok(TcpStream::connect((pod_ip, 443))))?;
    assert_eq!(crossing.unwrap_err().kind(), ErrorKind::ConnectionRefused);

    assert!(Connection::open(&vm, ECHO_PORT).is_err());
    wait_for_drop("backend_missing")?;
    let backend = echo(TcpListener::bind((NODE_IP, 0))?)?;
    let services = format!("/api/v1/namespaces/{namespace}/services");
    let create = |slice: &str| -> Result<String> {
        let service = api::create(
            &services,
            &json!({"metadata": {"name": "late"}, "spec": {"ports": [{"name": "echo", "port": 7}]}}),
        )?;
        let endpoints = json!({
            "metadata": {"name": slice, "labels": {"kubernetes.io/service-name": "late"}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [NODE_IP]}],
            "ports": [{"name": "echo", "port": backend.port()}],
        });
        api::create(&format!("/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"), &endpoints)?;
        Ok(api::text(&service, "/spec/clusterIP").to_owned())
    };
    let first_address = create("first")?;
    let mut early = namespace.wait_for("the late Service", || Connection::open(&vm, ECHO_PORT))?;

    // Another Service takes the old address, and rejects whatever is still sent there.
    api::delete(&format!("{services}/late"))?;
    let squatter =
        json!({"metadata": {"name": "squatter"}, "spec": {"clusterIP": first_address, "ports": [{"port": 7}]}});
    namespace.wait_for("the old address to be free", || api::create(&services, &squatter))?;
    namespace.wait_for("the old address to stop working", || {
        ensure!(Connection::open(&vm, ECHO_PORT).is_err());
        Ok(())
    })?;
    assert_ne!(create("second")?, first_address);
    namespace.wait_for("the Service at its new address", || Connection::open(&vm, ECHO_PORT))?;
    wait_for_drop("revoked")?;
    assert!(early.check().is_err(), "a connection outlived its Service");

    routes.push(json!({"port": LOOP_PORT, "target": format!("{pod_ip}:6443")}));
    namespace.patch_infra(Site::INFRA, &json!({"spec": {"infraComponents": {"proxy": {"routes": routes}}}}))?;
    namespace.wait_ready(Site::INFRA)?;
    assert!(Connection::open(&vm, LOOP_PORT).is_err());
    wait_for_drop("loop")
}

mod slow {
    use std::io::Write;
    use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
    use std::{process, thread};

    use anyhow::{Result, ensure};
    use serde_json::json;
    use socket2::{Domain, SockRef, Socket, Type};
    use tombolo_lab::layout::NODE_IP;
    use tombolo_lab::{Cmd, Lab, Site, TIMEOUT};

    use crate::fixtures::clients::{Connection, ECHO_PORT, PROXY, echo_route};
    use crate::fixtures::metrics::DataPlane;
    use crate::fixtures::standalone::machine;

    const STALLED: usize = 1000;
    const ONE_VM: usize = 4096;
    const DOWNLOAD_PORT: u16 = 7009;
    const IDLE_PORT: u16 = 7010;

    /// What the sockets in the output of `ss --memory` have received, have queued to send, and hold in reserve.
    fn socket_bytes(listing: &str) -> u64 {
        let fields = listing.split("skmem:(").skip(1).flat_map(|socket| socket.split(',').take(6));
        fields.filter_map(|field| field.strip_prefix(['r', 'w', 'f'])?.parse::<u64>().ok()).sum()
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test"]
    fn a_vm_with_sixteen_addresses_and_stalled_downloads_gets_one_share_and_another_is_served() -> Result<()> {
        Cmd::line(&format!("prlimit --pid {} --nofile=12000:", process::id())).run()?;
        let lab = Lab::shared()?;
        let site = Site::new(&lab, "stalled")?;
        let (downloads, idle) = (TcpListener::bind((NODE_IP, 0))?, TcpListener::bind((NODE_IP, 0))?);
        SockRef::from(&downloads).set_send_buffer_size(32 << 10)?;
        SockRef::from(&downloads).set_read_timeout(Some(TIMEOUT))?;
        SockRef::from(&idle).listen(4096)?;
        let mut infra = site.infra();
        infra["spec"]["infraComponents"]["proxy"]["routes"] = json!([
            echo_route(ECHO_PORT)?,
            {"port": DOWNLOAD_PORT, "target": downloads.local_addr()?.to_string()},
            {"port": IDLE_PORT, "target": idle.local_addr()?.to_string()},
        ]);
        site.serve(&infra)?;
        thread::spawn(move || idle.incoming().take(ONE_VM).collect::<Vec<_>>());
        let (pod, greedy, modest) = (site.dataplane(0), machine(&site.vlan, 50)?, machine(&site.vlan, 70)?);
        assert_eq!(pod.get()?["spec"]["containers"][0]["resources"]["limits"]["memory"], "1Gi");
        (51..66).try_for_each(|host| greedy.add_address(&format!("192.168.100.{host}/24")))?;
        let connect = |number: usize, port: u16| -> Result<TcpStream> {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.bind(&SocketAddr::from((Ipv4Addr::new(192, 168, 100, 50 + (number % 16) as u8), 0)).into())?;
            socket.connect(&SocketAddr::from((PROXY, port)).into())?;
            Ok(socket.into())
        };
        let metric = |name: &str| pod.metric(&format!("tombolo_proxy_{name}"));

        let open = |number| Ok((connect(number, DOWNLOAD_PORT)?, downloads.accept()?.0));
        let stalled: Vec<_> = greedy.enter(|| (0..STALLED).map(open).collect())?;
        stalled.iter().try_for_each(|(_, backend)| backend.set_nonblocking(true))?;
        site.namespace.wait_for("every download to stall", || {
            let fill = |mut backend: &TcpStream| std::iter::from_fn(|| backend.write(&[0; 64 << 10]).ok()).count();
            let relayed = || metric("relayed_bytes_total{direction=\"to_client\"}");
            let (before, writes) = (relayed()?, stalled.iter().map(|(_, backend)| fill(backend)).sum::<usize>());
            ensure!(writes == 0 && relayed()? == before, "data still moves");
            Ok(())
        })?;
        let held = socket_bytes(&pod.netns()?.command("ss").args(["--tcp", "--numeric", "--memory"]).run()?) >> 20;
        println!("{STALLED} stalled connections hold {held} MiB in socket buffers");
        // The rest of 256 MiB is for pipes and copies.
        assert!((32..=224).contains(&held), "{held} MiB");
        assert_eq!(metric("open_connections")?, STALLED as u64);

        let _idle: Vec<_> = greedy.enter(|| (0..ONE_VM).map(|number| connect(number, IDLE_PORT)).collect())?;
        site.namespace.wait_for("the greedy VM to be held to one share", || {
            let refused = pod.drops("proxy", "source_limit")? + pod.drops("proxy", "memory_limit")?;
            ensure!(refused >= STALLED as u64, "{refused} were refused");
            Ok(())
        })?;
        Connection::open(&modest, ECHO_PORT)?;
        assert_eq!(pod.get()?["status"]["containerStatuses"][0]["restartCount"], 0);
        Ok(())
    }
}
