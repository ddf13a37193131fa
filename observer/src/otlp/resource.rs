//! Says which JVM a profile is of, in OpenTelemetry's semantic conventions. A JVM's arguments and flags are left out.

use std::collections::BTreeMap;

use observer_events::event::jvm::JvmInfo;
use observer_report::export::otlp::Value;

pub struct Resources {
    host_name: Option<String>,
    /// These are the user's. Each takes the place of any earlier one of its name, and of jvmscope's own.
    given: Vec<(String, String)>,
}

impl Resources {
    pub fn new(given: Vec<(String, String)>) -> Self {
        let host_name =
            nix::sys::utsname::uname().ok().map(|system| system.nodename().to_string_lossy().into_owned());
        Self { host_name, given }
    }

    pub fn of(&self, jvm: &JvmInfo) -> BTreeMap<String, Value> {
        let texts = [
            ("service.name", Some(&*jvm.main_class)),
            ("host.name", self.host_name.as_deref()),
            ("process.executable.name", jvm.executable.file_name().and_then(|name| name.to_str())),
            ("process.executable.path", jvm.executable.to_str()),
            ("process.runtime.version", jvm.version.as_deref()),
            ("container.id", jvm.container.id.as_deref()),
            ("k8s.pod.uid", jvm.container.pod_uid.as_deref()),
        ];
        let known =
            texts.into_iter().filter_map(|(key, text)| Some((key, text.filter(|text| !text.is_empty())?)));
        let given = self.given.iter().map(|(key, text)| (&**key, &**text));
        let mut attributes = BTreeMap::from([("process.pid".into(), Value::Number(jvm.pid.0.into()))]);
        attributes.extend(known.chain(given).map(|(key, text)| (key.into(), Value::Text(text.into()))));
        attributes
    }
}

#[cfg(test)]
mod tests {
    use observer_events::event::jvm::Container;

    use super::*;

    #[test]
    fn a_container_and_a_pod_are_named_and_the_users_attributes_come_first() {
        let container = Container { id: Some("c0ffee".into()), pod_uid: Some("1-2".into()) };
        let resources = Resources::new(vec![("host.name".into(), "node-7".into())]);
        let attributes = resources.of(&JvmInfo { container, ..JvmInfo::example(7, "Shop") });
        for (key, text) in [
            ("container.id", "c0ffee"),
            ("k8s.pod.uid", "1-2"),
            ("host.name", "node-7"),
            ("service.name", "Shop"),
        ] {
            assert_eq!(attributes[key], Value::Text(text.into()));
        }
    }
}
