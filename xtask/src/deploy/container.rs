//! Builds the image, and runs it as the DaemonSet would, beside a JVM in another container.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};
use yaml_rust2::{Yaml, YamlLoader};

use super::{add_workload, script};
use crate::{debian, packages, root, workspace};

const DEADLINE_SECONDS: &str = "600";

pub fn test(sh: &Shell, binary: &Path) -> Result<()> {
    packages::apt_install(sh, &["podman", "runc", "iproute2", "ca-certificates"])?;
    let base = debian::root_file_system(sh, "debian-12", &[])?;
    let folder = workspace::fresh_folder(sh, "deploy-container")?;
    sh.copy_file(binary, sh.create_dir(folder.join("binary"))?.join("jvmscope"))?;
    cmd!(sh, "cp --parents /etc/ssl/certs/ca-certificates.crt {folder}/binary").quiet().run()?;
    add_workload(sh, &sh.create_dir(folder.join("workload"))?)?;

    let daemonset = YamlLoader::load_from_str(&sh.read_file("deploy/daemonset.yaml")?)?;
    let pod = &daemonset.first().context("the DaemonSet's file is empty")?["spec"]["template"]["spec"];
    // These namespaces stand for the node, so the daemon sees no other JVM, and its port is reachable from nowhere else.
    root::command(sh, "run containers", "timeout")
        .args(["--foreground", "--signal=KILL", DEADLINE_SECONDS])
        .args(["unshare", "--pid", "--net", "--fork", "--mount-proc", "--kill-child", "sh"])
        .args([&script("container.sh"), &base, &folder])
        .args(podman_arguments(pod).context("cannot turn the DaemonSet into options for podman")?)
        .quiet()
        .run()
        .context("the image failed under podman")?;
    Ok(sh.remove_path(folder)?)
}

/// What follows `podman run`. Debian 12's `podman kube play` does not take a DaemonSet.
fn podman_arguments(pod: &Yaml) -> Result<Vec<String>> {
    let text =
        |value: &Yaml| value.as_str().map(str::to_owned).context("a setting is missing, or is not text");
    let list = |value: &Yaml| value.as_vec().cloned().unwrap_or_default();
    let container = &pod["containers"][0];
    let security = &container["securityContext"];
    ensure!(
        text(&security["seccompProfile"]["type"])? == "RuntimeDefault",
        "its seccomp profile is not podman's"
    );

    let mut arguments = vec![
        format!("--user={}", security["runAsUser"].as_i64().context("it has no runAsUser")?),
        format!("--memory={}", text(&container["resources"]["limits"]["memory"])?.replace("Mi", "m")),
        format!("--security-opt=apparmor={}", text(&security["appArmorProfile"]["type"])?.to_lowercase()),
    ];
    if pod["hostPID"].as_bool() == Some(true) {
        arguments.push("--pid=host".into());
    }
    if security["readOnlyRootFilesystem"].as_bool() == Some(true) {
        // Kubernetes gives such a container no writable /tmp.
        arguments.extend(["--read-only".into(), "--read-only-tmpfs=false".into()]);
    }
    for change in ["drop", "add"] {
        for capability in list(&security["capabilities"][change]) {
            arguments.push(format!("--cap-{change}={}", text(&capability)?));
        }
    }
    for mount in list(&container["volumeMounts"]) {
        let volume = list(&pod["volumes"]).into_iter().find(|volume| volume["name"] == mount["name"]);
        let on_host = text(&volume.context("a mount has no volume")?["hostPath"]["path"])?;
        arguments.push(format!("--volume={on_host}:{}", text(&mount["mountPath"])?));
    }
    arguments.push(text(&container["image"])?);
    for argument in list(&container["args"]) {
        arguments.push(text(&argument)?);
    }
    Ok(arguments)
}
