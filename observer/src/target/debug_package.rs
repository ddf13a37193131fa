//! Names the package that has a stripped libjvm's symbols, from where its JDK is installed.

use std::path::Path;

/// What to do to get the symbols of the libjvm at `libjvm`, a path in the target's root.
pub fn debug_symbols_remedy(libjvm: &Path, release: u32) -> String {
    let home = libjvm.strip_prefix("/usr/lib/jvm").ok().and_then(|inside| inside.iter().next()?.to_str());
    let package = match home.unwrap_or_default() {
        home if home.contains("amazon-corretto") => {
            let version = if release == 8 { "1.8.0".into() } else { release.to_string() };
            format!("install the package java-{version}-amazon-corretto-debugsymbols")
        }
        home if home.ends_with("-openjdk-amd64") || home.ends_with("-openjdk-arm64") => {
            format!("install the package openjdk-{release}-dbg")
        }
        // Red Hat's folders have the package's whole version after this.
        home if let Some((name, _)) = home.split_once("-openjdk-") => {
            format!("run `dnf debuginfo-install {name}-openjdk-headless`")
        }
        // Alpine has such folders too, and no package of symbols.
        home if home.ends_with("-openjdk") => {
            return format!(
                "on Red Hat, run `dnf debuginfo-install {home}-headless`; elsewhere, use Temurin, which keeps its symbols"
            );
        }
        _ => {
            return format!(
                "put its vendor's libjvm.debuginfo for this very build beside {}",
                libjvm.display()
            );
        }
    };
    format!("{package}, where the JVM runs")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_vendors_folder_gives_its_package() {
        for (home, release, expected) in [
            ("/usr/lib/jvm/java-17-openjdk-amd64", 17, "package openjdk-17-dbg,"),
            (
                "/usr/lib/jvm/java-21-amazon-corretto.x86_64",
                21,
                "package java-21-amazon-corretto-debugsymbols,",
            ),
            (
                "/usr/lib/jvm/java-17-openjdk-17.0.9.0.9-2.el9.x86_64",
                17,
                "debuginfo-install java-17-openjdk-headless`",
            ),
            ("/usr/lib/jvm/java-21-openjdk", 21, "debuginfo-install java-21-openjdk-headless`"),
            ("/opt/jdk", 25, "libjvm.debuginfo for this very build beside /opt/jdk/lib/server/libjvm.so"),
        ] {
            let remedy = debug_symbols_remedy(&Path::new(home).join("lib/server/libjvm.so"), release);
            assert!(remedy.contains(expected), "{remedy}");
        }
    }
}
