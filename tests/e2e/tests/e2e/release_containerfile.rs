//! The `Containerfile`, built by buildah. The lab has no route out, so this machine's compilers stand in for the Rust image.

mod slow {
    use std::os::unix::fs::symlink;
    use std::path::{Path, PathBuf};
    use std::time::Duration;
    use std::{env, fs};

    use anyhow::{Context, Result};
    use serde_json::json;
    use tombolo_lab::host::release::buildah;
    use tombolo_lab::image::{Root, architecture};
    use tombolo_lab::layout::repository;
    use tombolo_lab::oci::{Compression, Layout};
    use tombolo_lab::{Cmd, Lab};

    use crate::fixtures::next_release::{Unpacked, VERSION};

    const IMAGE: &str = "localhost/built:1";

    /// Writes a base image that is little more than mount points, and returns the volumes that fill it.
    fn rust_image(archive: &Path) -> Result<Vec<String>> {
        let toolchain = Cmd::line("rustc --print sysroot").run()?;
        let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from).context("CARGO_HOME is not set")?;
        let (root, mut layout) = (Root::new()?, Layout::new()?);
        for folder in ["bin", "lib", "lib64", "sbin"] {
            symlink(format!("usr/{folder}"), root.path(folder))?;
        }
        fs::create_dir(root.path("tmp"))?;
        let variables = [
            format!("PATH={toolchain}/bin:/usr/bin"),
            format!("CARGO_HOME={}", cargo_home.display()),
            "CARGO_NET_OFFLINE=true".to_owned(),
        ];
        let image = layout.add_image(&root.path(""), architecture(), &json!({"Env": variables}), Compression::None)?;
        layout.write("rust:local", image, archive)?;

        let mut volumes = Vec::from(["/usr", "/etc/alternatives", &toolchain].map(|it| format!("{it}:{it}:ro")));
        volumes.push(format!("{0}:{0}:O", cargo_home.display()));
        // As a cache: cargo compiles only what is out of date, and its writes stay in the container.
        let built = repository("target/release");
        volumes.extend(built.exists().then(|| format!("{}:/source/target/release:O", built.display())));
        Ok(volumes)
    }

    fn listing(root: &Path) -> Result<Vec<String>> {
        let printed = Cmd::new("find").arg(root).args(["-mindepth", "1", "-printf", "%P %y %m %U:%G\n"]).run()?;
        let mut lines = Vec::from_iter(printed.lines().map(str::to_owned));
        lines.sort();
        Ok(lines)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn it_builds_an_image_that_runs_and_has_the_contents_of_xtasks() -> Result<()> {
        let (lab, folder) = (Lab::without_chart()?, tempfile::tempdir()?);
        let file = |name: &str| folder.path().join(name);
        fs::write(file("policy.json"), json!({"default": [{"type": "insecureAcceptAnything"}]}).to_string())?;
        let prefix = buildah()?;
        let buildah = |verb: &str| {
            let command =
                Cmd::new(prefix.join("bin/buildah")).env("CONTAINERS_HELPER_BINARY_DIR", prefix.join("lib/podman"));
            let command = command.arg("--storage-driver=overlay").arg("--root").arg(file("storage"));
            command.arg("--runroot").arg(file("run")).args([verb, "--signature-policy"]).arg(file("policy.json"))
        };
        let volumes = rust_image(&file("rust.tar"))?;
        buildah("build")
            // Its defaults are above what some machines allow.
            .args(["--ulimit=nproc=4096:4096", "--ulimit=nofile=4096:4096"])
            .args(["--isolation=chroot", "--tag", IMAGE, &format!("--from=oci-archive:{}", file("rust.tar").display())])
            .args(volumes.iter().map(|volume| format!("--volume={volume}")))
            .arg("--file")
            .args([repository("Containerfile"), repository("")])
            .timeout(Duration::from_secs(3600))
            .run()?;
        buildah("push").args([IMAGE, &format!("oci-archive:{}:{IMAGE}", file("built.tar").display())]).run()?;

        lab.load_image(&file("built.tar"))?;
        let namespace = lab.privileged_namespace("containerfile")?;
        for (program, command) in
            [("tombolo", &["--"][..]), ("tombolo-dataplane", &["--command", "--", "/tombolo-dataplane"])]
        {
            let run =
                namespace.kubectl(["run", program, "--restart=Never", "--image-pull-policy=Never", "--image", IMAGE]);
            run.args(command).arg("--version").run()?;
            namespace
                .kubectl(["wait", "pod", program, "--for=jsonpath={.status.phase}=Succeeded", "--timeout=2m"])
                .run()?;
            assert_eq!(namespace.kubectl(["logs", program]).run()?, format!("{program} {VERSION}"));
        }

        let built = Unpacked::from(&file("built.tar"), architecture())?;
        Cmd::line("xtask image --binary")
            .arg(built.root.join("tombolo"))
            .arg("--output")
            .arg(file("packed.tar"))
            .run()?;
        let packed = Unpacked::from(&file("packed.tar"), architecture())?;
        assert_eq!(listing(&built.root)?, listing(&packed.root)?);
        Cmd::line("diff --recursive").args([&built.root, &packed.root]).run()?;
        for field in ["User", "Entrypoint", "Cmd"] {
            assert_eq!(built.config["config"][field], packed.config["config"][field], "{field}");
        }
        Ok(())
    }
}
