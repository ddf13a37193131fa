//! The `jvmscope` commands of the manual and of `--help` run as written, and the help fits a screen.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;

use crate::harness::{Host, Jdk, Launch, Scratch, binary, fixture_classes, repository, wait_until};

const COMMANDS: [&str; 14] = [
    "",
    "list",
    "tool",
    "record",
    "calls",
    "threads",
    "profile",
    "report",
    "diff",
    "instrument",
    "ps",
    "doctor",
    "top",
    "serve",
];

fn help(command: &str) -> String {
    Jdk::jdk17().jvmscope(&format!("{command} --help")).run().succeeded().stdout
}

/// A command goes on while one of its quotes is open.
fn commands_in(text: &str) -> Vec<String> {
    let (mut commands, mut lines) = (Vec::new(), text.lines());
    while let Some(line) = lines.next() {
        let line = line.trim_start().trim_start_matches("$ ").trim_start_matches("sudo ");
        if let Some(command) = line.strip_prefix("jvmscope ") {
            let mut command = command.split("  # ").next().unwrap().to_owned();
            while command.matches('\'').count() % 2 == 1 {
                command = format!("{command}\n{}", lines.next().unwrap());
            }
            commands.push(command);
        }
    }
    commands
}

/// In order, since one may read what another wrote. Each that attaches is ended once the JVM has done some work.
fn run_all(commands: &[String]) {
    let (host, scratch) = (Host::new(), Scratch::new());
    symlink(repository("tests/fixtures"), scratch.join("src")).unwrap();
    let mut jar = Jdk::jdk17().command("jar", "cf app.jar -C");
    jar.arg(fixture_classes()).arg("com").current_dir(scratch.path()).run().succeeded();
    let jvm = host.enter(&Jdk::jdk17().java("-XX:+DTraceMethodProbes com.acme.web.Server")).start_ready();
    for command in commands {
        let words = command.replace("-p PID", "-p 4242").replace("4242", &jvm.host_pid().to_string());
        let mut shell = Jdk::jdk17().command("sh", "-c");
        shell.arg(format!("cd \"$1\" && exec \"$0\" </dev/null {words}")).arg(binary()).arg(scratch.path());
        let run = host.enter(&shell).start();
        let (attached, mut rounds) = (format!("tracing pid {} ", jvm.host_pid()), None);
        wait_until(&format!("`{command}` has run"), || {
            let served = jvm.stdout().lines().count();
            run.has_ended() || run.stderr().contains(&attached) && served > *rounds.get_or_insert(served) + 2
        });
        if !run.has_ended() {
            run.signal_inside(Signal::INT);
        }
        run.finish().succeeded();
    }
}

#[test]
fn the_manuals_commands_run() {
    let mut pages =
        Vec::from_iter(fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path()));
    // Those two have tests of their own, which check what each command prints.
    pages.retain(|page| {
        page.extension().unwrap() == "md"
            && !page.ends_with("one-liners.md")
            && !page.ends_with("profiling-tutorial.md")
    });
    pages.sort();
    let text = String::from_iter(
        [repository("README.md")].into_iter().chain(pages).map(|page| fs::read_to_string(page).unwrap()),
    );
    let blocks =
        text.split("\n```").filter(|block| block.starts_with("sh\n") || block.starts_with("console\n"));
    let commands = Vec::from_iter(blocks.flat_map(commands_in));
    assert!(commands.len() > 30, "{commands:?}");
    run_all(&commands);
}

#[test]
fn each_help_fits_a_screen_and_ends_with_examples_that_run() {
    let mut commands = Vec::new();
    for command in COMMANDS {
        let text = help(command);
        assert!(text.lines().count() <= 50 && text.lines().all(|line| line.len() <= 110), "{text}");
        let examples = text.split_once("\nExamples:\n").unwrap_or_else(|| panic!("{text}")).1;
        assert_eq!(commands_in(examples).len(), examples.lines().count(), "{text}");
        commands.extend(commands_in(examples));
    }
    let listed =
        help("").split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty()).count();
    assert_eq!(listed, COMMANDS.len() - 1);
    run_all(&commands);
}

#[test]
fn each_message_in_the_troubleshooting_page_exists() {
    let program = fs::read(binary()).unwrap();
    let rows = include_str!("../../docs/troubleshooting.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let (known, unknown): (Vec<_>, Vec<_>) =
        rows.partition(|words| memchr::memmem::find(&program, words.as_bytes()).is_some());
    assert!(known.len() > 30 && unknown.is_empty(), "{unknown:?}");
}
