//! The `jvmscope` commands of the manual and of `--help` run as written, and the help fits a screen.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;

use crate::harness::{Host, Jdk, Launch, Process, Scratch, binary, fixture_classes, repository, wait_until};

const COMMANDS: [&str; 15] = [
    "",
    "trace",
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

/// Starts a command as the manual writes it after `jvmscope`, in the scratch folder.
pub fn start(command: &str, host: &Host, jvm: &Process, scratch: &Scratch) -> Process {
    let mut words = command.replace("-p PID", "-p 4242").replace("4242", &jvm.host_pid().to_string());
    // Tests run side by side, so only one of them could have the default port.
    if words.starts_with("serve") && !words.contains("--listen") {
        words += " --listen 127.0.0.1:0";
    }
    let mut shell = Jdk::jdk17().command("sh", "-c");
    shell.arg(format!("cd \"$1\" && exec \"$0\" </dev/null {words}")).arg(binary()).arg(scratch.path());
    host.enter(&shell).start()
}

/// In order, since one may read what another wrote. Each that attaches is ended once the JVM has done some work.
fn run_all(commands: &[String]) {
    let (host, scratch) = (Host::new(), Scratch::new());
    symlink(repository("tests/fixtures"), scratch.join("src")).unwrap();
    let mut jar = Jdk::jdk17().command("jar", "cf app.jar -C");
    jar.arg(fixture_classes()).arg("com").current_dir(scratch.path()).run().succeeded();
    let jvm = host.enter(&Jdk::jdk17().java("-XX:+DTraceMethodProbes com.acme.web.Server")).start_ready();
    for command in commands {
        let run = start(command, &host, &jvm, &scratch);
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
        page.extension().unwrap() == "md" && !page.ends_with("one-liners.md") && !page.ends_with("guide.md")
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
fn the_readmes_command_for_each_symptom_runs() {
    let rows = include_str!("../../README.md")
        .lines()
        .filter(|line| line.starts_with("| [") && line.contains("guide.md#"));
    let commands = Vec::from_iter(rows.flat_map(|row| row.split('`').skip(1).step_by(2)).map(|command| {
        // The test has neither that program nor last night.
        command.replace("-jar app.jar", "Hello").replace("--from 02:55 --to 03:10", "--from -15m")
    }));
    assert_eq!(commands.len(), 11);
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
    let first = help("");
    assert!(first.lines().count() <= 36 && first.lines().all(|line| line.len() <= 80), "{first}");
    assert!(COMMANDS[1..].iter().all(|command| first.contains(&format!("\n  {command} "))), "{first}");
    run_all(&commands);
}

#[test]
fn each_help_gives_its_own_default_events() {
    for (command, last) in [("trace", "thread]"), ("calls", "thread,wait]"), ("record", "thread,wait]")] {
        assert!(help(command).contains(&format!("[default: method,gc,monitor,{last}")), "{command}");
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let folders = ["", "docs", "demo", "tapsets"].map(|folder| fs::read_dir(repository(folder)).unwrap());
    let paths = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let (mut links, mut broken) = (0, Vec::new());
    for page in paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let prose = String::from_iter(text.split('`').step_by(2));
        let targets = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for target in targets.filter(|target| !target.starts_with("http")) {
            let (file, wanted) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading =
                |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
            if !file.exists() || !wanted.is_empty() && !fs::read_to_string(file).is_ok_and(has_heading) {
                broken.push(format!("{}: {target}", page.display()));
            }
            links += 1;
        }
    }
    assert!(links > 100 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn a_mistyped_command_gets_a_suggestion() {
    for (words, advice) in [
        ("profil -p 4242", "`jvmscope profile`?"),
        ("profil -p 4242 --wall", "`jvmscope profile`?"),
        ("profil --wall -o dump", "`jvmscope profile`?"),
        ("-v jstack", "`jvmscope threads`?"),
        ("-o dump profile --wall", "the command comes before its options"),
        ("gc -p 4242", "`jvmscope tool gc`?"),
        ("-p 4242 profile --wall", "the command comes before its options"),
        ("-p 4242 threads", "the command comes before its options"),
    ] {
        Jdk::jdk17().jvmscope(words).run().assert_refused(2, &[advice]);
    }
}

#[test]
fn an_unknown_option_of_an_alias_is_not_taken_for_an_unknown_command() {
    Jdk::jdk17().jvmscope("jstack --bogus").run().assert_refused(2, &["unexpected argument '--bogus'"]);
}

#[test]
fn trace_gives_the_version_as_plain_jvmscope_does() {
    let [plain, trace] =
        ["-V", "trace -V"].map(|words| Jdk::jdk17().jvmscope(words).run().succeeded().stdout);
    assert_eq!(trace, plain);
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
