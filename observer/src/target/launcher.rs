//! Finds the JDK that a command will start, before it is launched.

use std::ffi::OsStr;
use std::fs::File;
use std::path::PathBuf;

use super::Library;

/// Where libjvm is, from a JDK's home. The last two are for JDK 8 and for its JRE.
const LIBJVM_PLACES: [&str; 3] =
    ["lib/server/libjvm.so", "jre/lib/amd64/server/libjvm.so", "lib/amd64/server/libjvm.so"];

/// Whether `program` is a launcher, such as `java` or `javac`, of a JDK that was built without USDT probes.
pub fn is_launcher_without_usdt(program: &OsStr) -> bool {
    let libjvm = || {
        let home = PathBuf::from(which::which(program).ok()?.canonicalize().ok()?.parent()?.parent()?);
        let path = LIBJVM_PLACES.iter().map(|place| home.join(place)).find(|path| path.is_file())?;
        Library::read(File::open(&path).ok()?, &path, 0).ok()
    };
    libjvm().is_some_and(|libjvm| !libjvm.has_hotspot_marks())
}
