//! What jvmscope saves is private, whole, and free of the JVM's secrets.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::harness::{Jdk, Launch, Scratch};

fn jvmscope(scratch: &Scratch, arguments: &str) -> std::process::Command {
    let mut command = Jdk::jdk17().jvmscope(arguments);
    command.current_dir(scratch.path());
    command
}

#[test]
fn recordings_and_reports_are_private_and_hold_no_value_of_an_option() {
    let scratch = Scratch::new();
    scratch.write("old.jvms", "");
    scratch.write("old.html", "");
    let options = "-Xmx77m -Xrunjdwp:transport=dt_socket,server=y,suspend=n,address=127.0.0.1:0 -XX:ErrorFile=/tmp/hunter2";
    let jvm = Jdk::jdk17().java(&format!("{options} Spinner")).start_ready();
    for name in ["new", "old"] {
        fs::set_permissions(scratch.join("old.html"), Permissions::from_mode(0o644)).unwrap();
        jvmscope(&scratch, &format!("profile -p {} --duration 0.3s -o {name}.jvms", jvm.pid()))
            .run()
            .succeeded();
        jvmscope(&scratch, &format!("report {name}.jvms -o {name}.html")).run().succeeded();
        for ending in ["jvms", "html"] {
            let mode = scratch.join(&format!("{name}.{ending}")).metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o777, 0o600, "{name}.{ending}");
        }
    }
    let shown = jvmscope(&scratch, "report new.jvms --json").run().succeeded().stdout;
    assert!(shown.contains("-Xmx77m") && shown.contains("-Xrunjdwp:..."), "{shown}");
    assert!(!shown.contains("dt_socket") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_report_that_is_not_finished_leaves_the_old_one() {
    let (scratch, jvm) = (Scratch::new(), Jdk::jdk17().java("Spinner").start_ready());
    scratch.write("page.html", "the old report");
    let profile = format!("profile -p {} -o page.html", jvm.pid());
    let killed = jvmscope(&scratch, &profile).start_tracing();
    killed.signal(Signal::KILL);
    killed.wait();

    let mut short_of_room = Jdk::jdk17().command("env", "--ignore-signal=XFSZ prlimit --fsize=20000");
    short_of_room.arg(crate::harness::binary()).args(profile.split(' ')).args(["--duration", "0.3s"]);
    short_of_room
        .current_dir(scratch.path())
        .run()
        .exited(1)
        .assert_says_once(&["cannot write to page.html"]);
    assert_eq!(scratch.read("page.html"), "the old report");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
}

#[test]
fn a_report_that_is_empty_replaces_the_old_one_too() {
    let (scratch, jvm) = (Scratch::new(), Jdk::jdk17().java("Spinner").start_ready());
    scratch.write("stacks.txt", "the old report");
    let profile =
        format!("profile -p {} --thread nobody --duration 0.1s --format folded -o stacks.txt", jvm.pid());
    jvmscope(&scratch, &profile).run().succeeded();
    assert_eq!(scratch.read("stacks.txt"), "");
}
