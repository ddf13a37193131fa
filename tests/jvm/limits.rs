//! Goes past limits that the docs give, under caps on memory and time. Each gives a refusal or a visible mark.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Daemon, Finished, Host, Jdk, Launch, NativeAgent, Scratch, capped};

const SYMBOL_TABLE: u8 = 2;
const STRING_TABLE: u8 = 3;
const WORK: &str = "--instrument --include Excess$Work";

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// The cap on memory is for jvmscope alone.
fn launch(jdk: Jdk, options: &str, arguments: &str) -> Finished {
    capped(&format!("{options} -- prlimit --data=unlimited {} {arguments}", jdk.java_path().display())).run()
}

/// A folder with the classes of this source.
fn compiled(source: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("Main.java", source);
    Jdk::jdk17().command("javac", "-J-Xss16m Main.java").current_dir(scratch.path()).run().succeeded();
    scratch
}

#[test]
fn options() {
    for (options, limit) in [
        ("--ring-size 128K", "256K"),
        ("--ring-size 2G", "1G"),
        ("--stack-depth 2049", "2048"),
        ("calls --max-nodes 15", "16"),
        ("calls --max-nodes 16777217", "16777216"),
    ] {
        launch(Jdk::jdk17(), options, "Hello").assert_refused(2, &[limit]);
    }
    let patterns = format!("--instrument --include {}", "a".repeat(1 << 16));
    launch(Jdk::jdk17(), &patterns, "Hello").assert_refused(1, &["65536 bytes of patterns"]);
}

#[test]
fn a_scripts_files() {
    capped("/dev/zero").run().assert_refused(2, &["limit of 1048576 bytes"]);
    let folder = Scratch::new();
    (0..=4096).for_each(|n| folder.write(&format!("{n}.stp"), ""));
    let mut command = capped("-e probe(begin){} -I");
    command.arg(folder.path()).run().assert_refused(2, &["over 4096 scripts"]);
}

#[test]
fn reads_at_one_probe() {
    let jvm = Jdk::jdk17().java("Idlers").start_ready();
    for (count, read) in [(17, "user_char"), (9, "user_string")] {
        let reads = numbered(count, |n| format!("print({read}($arg1 + {n}));"));
        let mut command = capped(&format!("-p {} -e", jvm.pid()));
        command.arg(format!(r#"probe process.mark("class__loaded") {{ {reads} }}"#));
        command.run().assert_refused(1, &["at most 16 numbers and 8 strings"]);
    }
}

#[test]
fn a_librarys_notes_sections_and_headers() {
    let jvm = Jdk::jdk17().java("Idlers").start_ready();
    let assert_refused = |library: NativeAgent, words: &str| {
        let mut command = capped(&format!("-p {} -e", jvm.pid()));
        command.arg(format!(r#"probe process({:?}).mark("any") {{ exit() }}"#, library.path));
        command.run().assert_refused(1, &[words]);
    };
    let plain = || NativeAgent::build("spin", "");
    let notes = ".section .note.stapsdt, \"\", @note\n.fill 3 * 65537, 4, 0";
    assert_refused(NativeAgent::build("spin", notes), "more than 65536");
    assert_refused(plain().inflate(&[SYMBOL_TABLE], (256 << 20) + 1), "a section is over 268435456");
    assert_refused(plain().inflate(&[SYMBOL_TABLE, STRING_TABLE], 180 << 20), "sections are over 536870912");

    // With these in the file's header, the first section's gives the count.
    for (in_header, escape, in_first) in [(0x38, u16::MAX, 44), (0x3c, 0, 32)] {
        let library = plain();
        library.damage(library.section_headers(&[0])[0] + in_first, &(1u32 << 29).to_le_bytes());
        library.damage(in_header, &escape.to_le_bytes());
        assert_refused(library, "more than 4096 segments or sections");
    }
}

#[test]
fn marks_and_sites() {
    let marks = numbered(2049, |n| format!(r#"process("libspin.so").mark("m{n}"),"#));
    let script = format!("probe {marks} begin {{}}");
    capped("--check -e").arg(script).run().assert_refused(2, &["limit of 2048 marks"]);

    let notes = numbered(8193, |n| {
        format!(
            r#".text; 0: nop; .section .note.stapsdt, "", @note; .balign 4; .4byte 8, 2f - 1f, 3; .asciz "stapsdt"
            1: .8byte 0b, 0, 0; .asciz "p", "m", "8@${n}"; 2: .balign 4
            "#
        )
    });
    let library = NativeAgent::build("spin", &notes);
    let jvm = Jdk::jdk17().java(&format!("-agentpath:{} Idlers", library.path.display())).start_ready();
    let mut command = capped(&format!("-p {} -e", jvm.pid()));
    command.arg(format!(r#"probe process({:?}).mark("m") {{ print($arg1) }}"#, library.path));
    command.run().assert_refused(1, &["at most 8192 distinct probe sites"]);
}

#[test]
fn the_processes_of_a_command() {
    let library = NativeAgent::offspring();
    let arguments = format!("Offspring {} 16400 sharers", library.path.display());
    let run = launch(Jdk::jdk17(), "--events thread", &arguments).succeeded();
    run.assert_says_once(&["17 times", "could not be followed"]);
}

#[test]
fn the_threads_that_the_agents_buffers_serve() {
    let mut jvm = Jdk::jdk17().java("Crowd 300").start_ready();
    let options = "--instrument --events method --include Crowd$App --ring-size 256K";
    let tracer = capped(&format!("{options} -p {}", jvm.pid())).start_tracing();
    jvm.send_line("");
    jvm.finish().succeeded();
    let run = tracer.wait().succeeded();
    run.assert_says_once(&["more threads making calls than the 224"]);
    run.assert_says_once(&["raise --ring-size"]);
    let (events, lost) = run.summary();
    assert!(events + lost == 600 && lost >= 300 - 256, "{events} events, {lost} lost");
}

#[test]
fn a_launched_jvm_runs_on_with_more_threads_than_the_agents_buffers_serve() {
    let options = "--instrument --events method --include Crowd$App --ring-size 256K -o /dev/null";
    let run = launch(Jdk::jdk17(), options, "Crowd 1000").succeeded();
    let (events, lost) = run.summary();
    assert!(events + lost == 2000 && lost >= 1000 - 256, "{events} events, {lost} lost");
    assert_eq!(run.messages_with(&["could not be followed"]), [""; 0]);
}

#[test]
fn the_bytes_of_a_jvms_libraries() {
    let agents = [(); 6].map(|()| NativeAgent::build("spin", "").inflate(&[STRING_TABLE], 100 << 20));
    let stacks = NativeAgent::profile(&agents, "--format folded").stdout;
    assert!(stacks.contains("spin ") && stacks.contains("libspin.so "), "{stacks}");
}

#[test]
fn levels_of_a_tree_and_frames_of_a_thread() {
    let run = launch(Jdk::jdk17(), &format!("calls {WORK}"), "Excess deep 1048600").succeeded();
    assert!(run.stdout.contains("[level 2048] -- pruned calls") && !run.stdout.contains("[level 2049]"));
    run.assert_says_once(&["0 lost, 24 left out"]);
}

#[test]
fn the_depth_of_a_recorded_thread() {
    let scratch = Scratch::new();
    let options = format!("record {WORK} -o {}", scratch.join("deep.jvms").display());
    let run = launch(Jdk::jdk17(), &options, "Excess deep 1048600").exited(1);
    run.assert_says_once(&["over 1048576 calls deep"]);
}

#[test]
fn unmounted_virtual_threads() {
    let options = format!("{WORK} --events method -o /dev/null");
    let run = launch(Jdk::jdk21(), &options, "-XX:TieredStopAtLevel=1 Excess virtual 131200").succeeded();
    run.assert_says_once(&["0 lost", "left out for returning with no entry"]);
}

#[test]
fn threads_inside_calls_in_a_replay() {
    let scratch = Scratch::new();
    let (file, jdk) = (scratch.join("crowd.jvms"), Jdk::jdk21());
    let options = format!("record {WORK} --events method -o {}", file.display());
    launch(jdk, &options, "-XX:TieredStopAtLevel=1 -Xmx2g Excess virtual 560000").succeeded();
    let replay = |command: &str| capped(&format!("{command} --replay {}", file.display())).run();
    assert!(replay("").succeeded().stdout.contains("entry lost"));
    replay("calls -o /dev/null").succeeded().assert_says_once(&["over 262144 threads are inside calls"]);
}

#[test]
fn open_initialisations() {
    let chain = numbered(1030, |n| format!("class C{n} {{ static int x = C{}.x; }}\n", n + 1));
    let main = "public class Main { public static void main(String[] a) { System.exit(C0.x); } }";
    let classes = compiled(&format!("{main} {chain} class C1030 {{ static int x; }}"));
    let arguments = format!("-Xss16m -cp {} Main", classes.path().display());
    let run = launch(Jdk::jdk17(), "--json --events init --include C*", &arguments).succeeded();
    let is_timed = |class: &str| {
        let class = format!(r#""class":"{class}""#);
        let end = run.stdout.lines().rfind(|line| line.contains(&class)).unwrap();
        serde_json::from_str::<serde_json::Value>(end).unwrap()["duration_ns"].is_u64()
    };
    assert_eq!(["C0", "C10"].map(is_timed), [false, true]);
}

#[test]
fn a_main_class_and_a_request() {
    let (host, package) = (Host::new(), ["p".repeat(200), "q".repeat(200)].join("."));
    let main = r#"public static void main(String[] a) throws Exception { System.out.println("READY"); System.in.read(); }"#;
    let classes = compiled(&format!("package {package}; public class Main {{ {main} }}"));
    let folder = classes.join(&package.replace('.', "/"));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::rename(classes.join("Main.class"), folder.join("Main.class")).unwrap();
    let jvm = host
        .enter(&Jdk::jdk17().java(&format!("-cp {} {package}.Main", classes.path().display())))
        .start_ready();
    let daemon = Daemon::of(&mut host.enter(&capped("serve --listen 127.0.0.1:0")));
    daemon.process.await_tracing(&jvm);
    let label = format!(r#"main_class="{}""#, &package[..256]);
    crate::harness::wait_until("the JVM is served", || daemon.scrape().contains(&label));

    let mut connection = TcpStream::connect(&daemon.address).unwrap();
    connection.write_all(format!("GET /metrics HTTP/1.1\r\nA: {}", "a".repeat(16 << 10)).as_bytes()).unwrap();
    let mut status = [0; 12];
    connection.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 431");
}
