//! The manual's one-liners run as written, and each prints what its comment promises.

use crate::harness::{Jdk, Launch, binary};

/// A part of what each prints for the fixture, in the manual's order.
const EXPECTED: [&str; 20] = [
    "EveryGroup$Item\n",
    "n[\"java/lang\"]=",
    "EveryGroup$Broken\n",
    " G1 full System.gc()\n",
    "n[\"full\",\"System.gc()\"]=1\n",
    "value |---",
    "G1 Old Gen ",
    "n[\"G1CollectFull\"]=1\n",
    "    2000 EveryGroup.hot\n",
    "\n",
    "main\n",
    "):java/util/concurrent/locks/LockSupport.unpark\n",
    "n[\"Contention$Lock\",\"contender\"]=1\n",
    "class='EveryGroup$Signal',timeout=17)\n",
    " @max=23 ",
    " waiter\n",
    " java/lang/String\n",
    " 256 |@",
    "n[\"FindClass\"]=",
    "EveryGroup shared=0\n",
];

#[test]
fn every_one_liner_runs() {
    let manual = include_str!("../../docs/one-liners.md");
    let commands: Vec<_> =
        manual.lines().filter_map(|line| line.strip_prefix("sudo jvmscope -p PID ")).collect();
    assert_eq!(commands.len(), EXPECTED.len());
    for (options, expected) in commands.into_iter().zip(EXPECTED) {
        let line = format!("\"$0\" {options} -c 'java -XX:+UseG1GC -Xbatch EveryGroup'");
        let run = Jdk::jdk25().command("sh", "-c").arg(line).arg(binary()).run().succeeded();
        let printed: String =
            run.stdout.split_inclusive('\n').filter(|line| !line.starts_with("ELAPSED_NS")).collect();
        assert!(printed.contains(expected), "{options} did not print {expected:?}:\n{printed:.2000}");
        assert_eq!(run.messages_with(&["warning"]), [""; 0]);
    }
}
