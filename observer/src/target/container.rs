//! A process's container and pod, from its cgroup paths.

use observer_events::event::jvm::Container;

use super::Process;

impl Process {
    pub fn container(&self) -> Container {
        from_cgroups(&String::from_utf8_lossy(&std::fs::read(self.entry("cgroup")).unwrap_or_default()))
    }
}

/// Where containers nest, the innermost counts.
fn from_cgroups(listing: &str) -> Container {
    let directories = || listing.lines().flat_map(|line| line.rsplit('/'));
    Container { id: directories().find_map(container_id), pod_uid: directories().find_map(pod_uid) }
}

/// `ID`, `RUNTIME-ID.scope` or `SLICE:RUNTIME:ID`.
fn container_id(directory: &str) -> Option<String> {
    let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    directory.split(['-', '.', ':']).find(is_id).map(String::from)
}

/// `podUID`, or from systemd `kubepods-CLASS-podUID.slice` with `_` for `-`. A static pod's has no dashes.
fn pod_uid(directory: &str) -> Option<String> {
    let uid = directory.strip_prefix("pod").or(directory.rsplit_once("-pod").map(|(_, rest)| rest))?;
    let uid = uid.split('.').next()?.replace('_', "-");
    let is_uid =
        matches!(uid.len(), 32 | 36) && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_uid.then_some(uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_and_cgroup_driver_is_understood() {
        let (id, uid) = ("0123456789abcdef".repeat(4), "5f0c1e2a-3b4d-4c5e-8f60-718293a4b5c6");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for (listing, in_container, in_pod) in [
            (format!("0::/system.slice/docker-{id}.scope"), true, false),
            (format!("5:cpu:/docker/{id}\n0::/"), true, false),
            (format!("0::/machine.slice/libpod-{id}.scope/container"), true, false),
            (format!("0::/kubepods/burstable/pod{uid}/{id}"), true, true),
            (format!("0::/../../{slice}/cri-containerd-{id}.scope"), true, true),
            (format!("0::/system.slice/containerd.service/{slice}:cri-containerd:{id}"), true, true),
            (format!("0::/docker/{}/kubepods/pod{uid}/crio-{id}", "f".repeat(64)), true, true),
            ("0::/user.slice/podman-12.scope".into(), false, false),
        ] {
            let expected =
                Container { id: in_container.then(|| id.clone()), pod_uid: in_pod.then(|| uid.into()) };
            assert_eq!(from_cgroups(&listing), expected, "{listing}");
        }
    }
}
