//! What the command line adds to a script.

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The values of `$1`, `@1` and so on.
    pub arguments: Vec<String>,
    /// The name and source of each `*.stp` and `*.stpm` in the `-I` folders. Only what a script uses counts.
    pub libraries: Vec<(String, String)>,
    /// `-G`: the initial values of globals.
    pub globals: Vec<(String, String)>,
    /// `-D`: limits, under SystemTap's names.
    pub defines: Vec<(String, String)>,
    pub host: Host,
}

/// What a script can learn of the machine and of jvmscope's own process.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// As `uname -r` prints it, for `kernel_v` and `kernel_vr` in the preprocessor.
    pub kernel_release: String,
    /// The values of `uid()` and `gid()` in handlers that run on no JVM's thread.
    pub uid: u32,
    pub gid: u32,
}
