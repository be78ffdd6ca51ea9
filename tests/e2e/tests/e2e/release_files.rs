//! What `cargo xtask dist --pin` writes for both architectures, used by someone who has nothing else.

mod slow {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::PathBuf;

    use anyhow::{Context, Result};
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde_json::Value;
    use tombolo_lab::api::{items, text};
    use tombolo_lab::host::{Tools, release};
    use tombolo_lab::layout::repository;
    use tombolo_lab::{Arm64Machine, Cmd, Lab, Registry, Site, image, oci, refresh_garbage_collector};

    use crate::fixtures::assertions::assert_contains;
    use crate::fixtures::clients::infra_with_echo;
    use crate::fixtures::next_release::{Elsewhere, Unpacked, VERSION, commands, ensure_served, infra_with_echo_at};
    use crate::fixtures::standalone::ADDRESSES;

    const REPOSITORY: &str = "registry.example.com/tombolo";
    const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];

    fn file(elsewhere: &Elsewhere, ending: &str) -> PathBuf {
        elsewhere.path(&format!("target/dist/tombolo-{VERSION}{ending}"))
    }

    fn sbom(elsewhere: &Elsewhere, architecture: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&fs::read(file(elsewhere, &format!("-linux-{architecture}.spdx.json")))?)?)
    }

    /// The command line's program for arm64, under emulation and with the libraries of that image.
    fn emulated(elsewhere: &Elsewhere, image: &Unpacked) -> Result<Vec<PathBuf>> {
        oci::untar(&file(elsewhere, "-linux-arm64.tar.gz"), &elsewhere.path(""))?;
        let program = elsewhere.path(&format!("tombolo-{VERSION}-linux-arm64/tombolo"));
        Ok(vec![release::qemu_aarch64()?, "-L".into(), image.root.clone(), program])
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn the_arm64_programs_validate_render_and_serve_a_vlan_under_emulation() -> Result<()> {
        let (lab, elsewhere) = (Lab::without_chart()?, Elsewhere::with("dist")?);
        let image = Unpacked::from(&file(&elsewhere, ".oci.tar"), "arm64")?;
        let program = emulated(&elsewhere, &image)?;
        let arm64 = || Cmd::new("env").args(&program);
        for (verb, example, code) in
            [("validate", "infra", 0), ("validate", "refused/dns-inside-range", 1), ("render", "infra", 0)]
        {
            let files = ["attachments", example].map(|name| repository(&format!("examples/{name}.yaml")));
            let run = |tombolo: Cmd| tombolo.arg(verb).arg("-f").arg(&files[0]).arg("-f").arg(&files[1]).output();
            let (emulated, native) = (run(arm64())?, run(Cmd::new("tombolo"))?);
            assert_eq!((emulated.code, emulated.to_string()), (code, native.to_string()));
        }
        let version =
            Cmd::new("env").args(&program[..3]).arg(image.root.join(image::DATAPLANE_BINARY)).arg("--version");
        assert_eq!(version.run()?, format!("tombolo-dataplane {VERSION}"));
        let links = Cmd::line("readelf --dynamic --wide").arg(&program[3]).run()?;
        assert!(!links.contains("PATH)"), "it looks for libraries where it was built:\n{links}");

        let (vlan, infra) = (lab.vlan()?, infra_with_echo_at("127.0.0.2:7"));
        fs::write(image.root.join("infra.yaml"), infra.to_string())?;
        let script = format!(
            "for address in {}; do ip address add $address dev eth0; done
             nc -ll -p 7 -e cat &
             /tombolo dataplane --interface eth0 --infra /infra.yaml --state-dir /state",
            ADDRESSES.join(" ")
        );
        let machine = Arm64Machine::boot(&vlan, &image.root, &script, "ready")?;
        ensure_served(&vlan).with_context(|| machine.console())?;
        assert!(!machine.console().contains("ERROR"), "{}", machine.console());
        Ok(())
    }

    /// A crate's messages for panics name its source folder, such as `registry/src/INDEX/tokio-1.48.0/`.
    fn crates_named_in(program: &[u8]) -> BTreeSet<String> {
        let text = String::from_utf8_lossy(program);
        text.split("/registry/src/").skip(1).filter_map(|rest| rest.split('/').nth(1)).map(str::to_owned).collect()
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn each_sbom_is_valid_and_agrees_with_its_image_and_the_notices() -> Result<()> {
        let (_lab, elsewhere) = (Lab::without_chart()?, Elsewhere::with("dist")?);
        elsewhere.shell("cd target/dist && sha256sum --check --strict SHA256SUMS").run()?;
        for architecture in ARCHITECTURES {
            let document = file(&elsewhere, &format!("-linux-{architecture}.spdx.json"));
            Cmd::new(release::spdx_validator()?).arg("--infile").arg(document).run()?;
            let (sbom, image) =
                (sbom(&elsewhere, architecture)?, Unpacked::from(&file(&elsewhere, ".oci.tar"), architecture)?);

            let in_image = Cmd::line("env --chdir").arg(&image.root).args(["find", ".", "-type", "f", "-executable"]);
            let in_image = in_image.args(["-o", "-name", "*.so*"]).run()?;
            let stated: BTreeSet<_> = items(&sbom, "/files").iter().map(|it| text(it, "/fileName")).collect();
            assert_eq!(stated, in_image.lines().collect());
            for file in items(&sbom, "/files") {
                let real = oci::hash("sha256sum", &image.root.join(text(file, "/fileName")))?;
                assert_eq!(text(file, "/checksums/1/checksumValue"), real);
            }

            let of_kind = |kind: &'static str| {
                let packages = items(&sbom, "/packages").iter();
                let packages =
                    packages.filter(move |it| text(it, "/externalRefs/0/referenceLocator").starts_with(kind));
                packages.map(|it| (text(it, "/name"), text(it, "/versionInfo")))
            };
            let notice =
                |name: &str| fs::read_to_string(image.root.join("licenses").join(name)).context(name.to_owned());
            assert_eq!(Vec::from_iter(of_kind("pkg:deb/").map(|(name, _)| name)), ["libc6", "libgcc-s1"]);
            assert_contains(&notice("libc6.txt")?, &["its package glibc 2.", "Free Software Foundation"]);
            assert_contains(&notice("common-licenses/LGPL-2.1")?, &["GNU LESSER GENERAL PUBLIC LICENSE"]);
            let notices = notice("crates.txt")?;
            for (name, version) in of_kind("pkg:cargo/") {
                assert!(notices.contains(&format!("\n{name} {version} (")), "{name} has no notice");
                assert!(!["proptest", "serde_derive", "cc"].contains(&name), "{name} is not linked");
            }
            oci::untar(&file(&elsewhere, &format!("-linux-{architecture}.tar.gz")), &elsewhere.path(""))?;
            let shipped = elsewhere.path(&format!("tombolo-{VERSION}-linux-{architecture}/licenses/crates.txt"));
            assert!(fs::read_to_string(shipped)? == notices);

            // A standard library that was built from source would name its own crates in the same way.
            if architecture == image::architecture() {
                let listed = of_kind("pkg:cargo/").map(|(name, version)| format!("{name}-{version}")).collect();
                let named = crates_named_in(&fs::read(image.root.join("tombolo"))?);
                assert!(named.len() > 50, "{named:?}");
                assert_eq!(Vec::from_iter(named.difference(&listed)), [""; 0], "linked, and not in the SBOM");
            }
        }
        Ok(())
    }

    fn crane(args: &[&str]) -> Result<String> {
        Cmd::new("crane").args(args).run()
    }

    /// Returns the image's digest.
    fn publish(elsewhere: &Elsewhere) -> Result<String> {
        let path = format!("PATH={}:$PATH", Tools::only("cosign")?.with_file_name("").display());
        let shell = |script: &str| elsewhere.shell(&format!("export COSIGN_PASSWORD= {path}\n{script}"));
        let (tagged, publish) =
            (format!("{REPOSITORY}:{VERSION}"), commands("docs/releasing.md", "Publish to your own registry")?);
        let publish =
            publish.lines().find(|line| line.contains("xtask publish")).context("the manual does not publish")?;
        shell("cosign generate-key-pair && cosign generate-key-pair --output-key-prefix other").run()?;

        // The last release's manual pushes one architecture, and that is not the image of this chart.
        let archive = format!("oci-archive:{}", file(elsewhere, ".oci.tar").display());
        Cmd::line("skopeo --insecure-policy copy").args([archive, format!("docker://{tagged}")]).run()?;
        assert_contains(&shell(publish).refused()?, &[&format!("{tagged} is another image already")]);
        crane(&["delete", &format!("{REPOSITORY}@{}", crane(&["digest", &tagged])?)])?;
        let changed = shell(&format!("cp -r target/dist changed && echo >> changed/install.yaml && {publish} changed"));
        assert_contains(&changed.refused()?, &["is not as `cargo xtask dist` wrote it", "install.yaml"]);

        let printed = shell(publish).run()?;
        assert_eq!(shell(publish).run()?, printed, "a second run must change nothing");
        let digest = crane(&["digest", &tagged])?;
        assert!(printed.starts_with(&format!("image={REPOSITORY}\nimage-digest={digest}\nbundle=")), "{printed}");
        assert_eq!(printed.lines().count(), 6, "the workflow takes each line as an output");

        let verify = commands("docs/releasing.md", "Verify with your key")?;
        shell(&verify).run()?;
        for command in verify.replace("\\\n", "").lines().filter(|line| line.starts_with("cosign")) {
            shell(&command.replace("cosign.pub", "other.pub")).refused()?;
        }
        for architecture in ARCHITECTURES {
            let own = crane(&["digest", "--platform", &format!("linux/{architecture}"), &tagged])?;
            let verify = "cosign verify-attestation --key cosign.pub --insecure-ignore-tlog --type spdxjson";
            let attested = shell(&format!("{verify} {REPOSITORY}@{own}")).run()?;
            let envelope: Value = serde_json::from_str(attested.lines().next().unwrap_or_default())?;
            let statement: Value = serde_json::from_slice(&STANDARD.decode(text(&envelope, "/payload"))?)?;
            assert!(statement["predicate"] == sbom(elsewhere, architecture)?, "{architecture} has another SBOM");
        }

        let pull = format!("helm pull oci://registry.example.com/charts/tombolo --version {VERSION}");
        shell(&format!("{pull} && cmp tombolo-{VERSION}.tgz target/dist/tombolo-{VERSION}.tgz")).run()?;
        let pull =
            format!("mkdir bundle && crane export {REPOSITORY}-bundle:{VERSION} - | tar --extract --directory bundle");
        shell(&format!("{pull} && diff --recursive --exclude Containerfile bundle target/dist/bundle")).run()?;
        Ok(digest)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn it_is_published_and_verified_and_its_chart_and_image_serve_a_vlan_without_the_checkout() -> Result<()> {
        let (lab, elsewhere, _registry) =
            (Lab::without_chart()?, Elsewhere::with("dist")?, Registry::start_distribution()?);
        let digest = publish(&elsewhere)?;
        let by_hand = commands("docs/install.md", "Build a release")?.replace("skopeo", "skopeo --insecure-policy");
        elsewhere.shell(by_hand.lines().find(|line| line.starts_with("skopeo")).context("no push")?).run()?;
        assert_eq!(crane(&["digest", &format!("{REPOSITORY}:{VERSION}")])?, digest);

        elsewhere.shell(&commands("docs/install.md", "Install with Helm")?).run()?;
        refresh_garbage_collector()?;
        let site = Site::new(&lab, "released")?;
        site.serve(&infra_with_echo(&site)?)?;
        assert_eq!(site.dataplane(0).get()?["spec"]["containers"][0]["image"], format!("{REPOSITORY}@{digest}"));
        ensure_served(&site.vlan)?;

        // Each command line reaches the API server over TLS, and finds that lease.
        let image = Unpacked::from(&file(&elsewhere, ".oci.tar"), "arm64")?;
        oci::untar(&file(&elsewhere, &format!("-linux-{}.tar.gz", image::architecture())), &elsewhere.path(""))?;
        let native = elsewhere.path(&format!("tombolo-{VERSION}-linux-{}/tombolo", image::architecture()));
        for program in [vec![native], emulated(&elsewhere, &image)?] {
            let leases =
                Cmd::new("env").args(program).args(["leases", Site::INFRA, "--namespace", site.namespace.name()]);
            assert_contains(&leases.run()?, &["192.168.100."]);
        }
        Ok(())
    }
}
