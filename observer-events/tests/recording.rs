//! Simulated runs are recorded and replayed, and the released samples are read whole, cut and damaged.

use std::fs;
use std::path::{Path, PathBuf};

use observer_events::event::Sink;
use observer_events::event::sample::SampleTypes;
use observer_events::notice;
use observer_events::output::{JsonSink, TextSink};
use observer_events::probe::{Alias, Catalog, Plan, Requirement};
use observer_events::recording::chunk::{self, HEADER_BYTES, Header};
use observer_events::recording::*;
use observer_events::stream::Filter;
use observer_events::stream::simulation::{self, Step, any_steps, seeded, steps};
use observer_report::calltree::{Builder, Options, Printer, Probes, Style};
use observer_report::model::{Input, Mode};
use observer_report::report::Report;
use observer_report::{Output, Request, View};
use proptest::prelude::*;
use tempfile::NamedTempFile;

const SCRIPT: &str = r#"
    probe hotspot.method_*, hotspot.gc_* { printdln(" ", probestr, tid(), cpu(), java_thread_name(), gettimeofday_ns()) }
    probe timer.ms(300) { println(local_clock_ns()) }
    probe jvmscope.call { if (depth == 1) print_call_tree() }
    probe begin, end { println(gettimeofday_ns(), target()) }"#;

type Consumer = (Plan, Box<dyn Sink>);

fn plan_groups(stack_depth: u16) -> (Plan, Vec<&'static Alias>) {
    let aliases = Vec::from_iter(
        catalog().aliases.iter().filter(|alias| ["method", "gc", "monitor", "wait"].contains(&&*alias.group)),
    );
    (Plan::of_aliases(aliases.iter().copied(), Requirement::Default, stack_depth).unwrap(), aliases)
}

fn json(stack_depth: u16) -> Consumer {
    let (plan, aliases) = plan_groups(stack_depth);
    (plan, Box::new(JsonSink::new(&aliases)))
}

fn text(stack_depth: u16) -> Consumer {
    let (plan, aliases) = plan_groups(stack_depth);
    (plan, Box::new(TextSink::new(&aliases, false)))
}

fn calls() -> Consumer {
    let mut plan = Plan::default();
    let parts = Probes::plan(&mut plan, catalog(), |group| match group {
        "method" => Some(Requirement::Named),
        "safepoint" => None,
        _ => Some(Requirement::Default),
    });
    plan.time_calls(true, false);
    (
        plan,
        Box::new(Printer::new(
            Builder::new(parts, Options::default()),
            Default::default(),
            Style { min_ns: Some(0), ..Style::default() },
            None,
        )),
    )
}

fn script() -> Consumer {
    let mut plan = Plan::default();
    let program = observer_script::compile("test.stp", SCRIPT, &Default::default(), &mut plan).unwrap();
    (plan, Box::new(observer_script::Evaluator::new(program)))
}

fn profile(output: Output, mode: Mode, function: Option<&str>) -> Consumer {
    let aliases = [&catalog().profile];
    let mut plan = Plan::of_aliases(aliases, Requirement::Default, 0).unwrap();
    plan.sampling.wall = true;
    let request = Request { mode, function: function.map(Into::into), ..Request::new(output) };
    (plan, Box::new(Report::new(request, Input::Samples(SampleTypes::NONE), &aliases)))
}

fn recorder(file: &Path, max_bytes: Option<u64>) -> Consumer {
    let (mut plan, aliases) = plan_groups(0);
    plan.time_calls(true, false);
    let file = ChunkWriter::new(fs::File::create(file).unwrap(), max_bytes).unwrap();
    (plan, Box::new(Recorder::new(file, &aliases, 0, Selection::default())))
}

fn live(steps: &[Step], (plan, sink): Consumer, filter: Filter) -> String {
    simulation::run(steps, catalog(), plan, filter, sink)
}

fn record(steps: &[Step], max_bytes: Option<u64>) -> Vec<u8> {
    let file = NamedTempFile::new().unwrap();
    live(steps, recorder(file.path(), max_bytes), Filter::default());
    fs::read(file).unwrap()
}

/// Its output, and what it said of the file or of single probes, or why it refused it.
fn replayed(bytes: &[u8], (plan, sink): Consumer, filter: Filter) -> (String, String) {
    let (input, mut output) = (NamedTempFile::new().unwrap(), Vec::new());
    fs::write(&input, bytes).unwrap();
    notice::take_messages();
    let outcome = Recording::open(input.path()).and_then(|recording| {
        let request = Replay { recording, plan, filter, duration: None, interrupted: Default::default() };
        replay(request, catalog(), sink, &mut output)?.status
    });
    let of_file = notice::take_messages().into_iter().filter(|line| {
        line.starts_with(&format!("warning: {}", input.path().display())) || line.contains(" hotspot.")
    });
    (
        String::from_utf8(output).unwrap(),
        of_file.chain(outcome.err().map(|error| format!("{error:#}"))).collect(),
    )
}

fn sample(name: &str) -> Vec<u8> {
    fs::read(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../tests/recordings").join(name)).unwrap()
}

fn chunks(mut bytes: &[u8]) -> Vec<&[u8]> {
    std::iter::from_fn(|| bytes.split_off(..HEADER_BYTES + Header::parse(bytes)?.length as usize)).collect()
}

/// Each chunk's records, changed and packed again with good checksums.
fn rewritten(bytes: &[u8], mut change: impl FnMut(&mut Vec<u8>)) -> Vec<u8> {
    let file = NamedTempFile::new().unwrap();
    let mut writer = ChunkWriter::new(file.reopen().unwrap(), None).unwrap();
    for chunk in chunks(bytes) {
        let mut records = Vec::new();
        std::io::copy(&mut flate2::read::DeflateDecoder::new(&chunk[HEADER_BYTES..]), &mut records).unwrap();
        change(&mut records);
        writer.write(1, [&records, &[]]).unwrap();
    }
    fs::read(file).unwrap()
}

#[test]
fn the_version_1_samples_open_whole() {
    let expected = |name| (String::from_utf8(sample(name)).unwrap(), String::new());
    assert_eq!(replayed(&sample("v1.jvms"), text(3), Filter::default()), expected("v1.trace.txt"));
    assert_eq!(replayed(&sample("v1.jvms"), calls(), Filter::default()), expected("v1.calls.txt"));
    let (trees, said) = replayed(&sample("v1-wrapped.jvms"), calls(), Filter::default());
    assert_eq!(trees, expected("v1-wrapped.calls.txt").0);
    assert!(said.ends_with("which --max-size dropped"), "{said}");
}

#[test]
fn the_version_1_profile_opens_whole() {
    let shown = |view, function| {
        replayed(
            &sample("v1-profile.jvms"),
            profile(Output::View(view), Mode::Machine, function),
            Filter::default(),
        )
    };
    let (all, said): (String, String) = [(View::Functions, None), (View::Disassembly, Some("stir"))]
        .map(|(view, function)| shown(view, function))
        .into_iter()
        .unzip();
    assert_eq!((all, said), (String::from_utf8(sample("v1-profile.txt")).unwrap(), String::new()));
}

#[test]
fn a_profile_that_lost_its_frames_keeps_its_samples_and_says_so() {
    let bytes = sample("v1-profile.jvms");
    let mut kept = chunks(&bytes);
    kept.remove(1);
    let (stacks, said) =
        replayed(&kept.concat(), profile(Output::Folded, Mode::User, None), Filter::default());
    assert!(
        stacks.contains("in_a_damaged_part_of_the_recording>") && said.contains("are missing"),
        "{stacks}{said}"
    );
}

fn three_chunks() -> Vec<u8> {
    let bytes = record(&steps("a b c1 . i600000 d g5 . i600000 e c3 . ."), None);
    assert_eq!(chunks(&bytes).len(), 3);
    bytes
}

fn fired(output: &str) -> String {
    let fired = output.lines().filter(|line| !line.ends_with(')') || line.contains("gc_"));
    Vec::from_iter(fired.filter_map(|line| {
        line.split_once("p/C.")
            .map(|(before, name)| format!("{}{}", before.trim_end().chars().last().unwrap(), &name[..1]))
    }))
    .join(" ")
}

#[test]
fn a_copy_cut_at_any_byte_gives_its_whole_chunks_and_a_message() {
    let bytes = three_chunks();
    let ends = Vec::from_iter(
        chunks(&bytes).iter().scan(0, |end, chunk| Some(*end + chunk.len()).inspect(|next| *end = *next)),
    );
    for length in 0..bytes.len() {
        let (output, said) = replayed(&bytes[..length], text(0), Filter::default());
        let whole = ends.iter().filter(|end| **end <= length).count();
        assert_eq!(fired(&output), ["", ">a >b =b", ">a >b =b >d =d"][whole], "at {length}");
        assert!(said.contains(if length == 0 { "is empty" } else { "cut short" }), "at {length}: {said}");
    }
}

#[test]
fn a_flipped_bit_costs_its_own_chunk_and_gives_a_message() {
    let bytes = three_chunks();
    let owners = chunks(&bytes)
        .into_iter()
        .enumerate()
        .flat_map(|(owner, chunk)| std::iter::repeat_n(owner, chunk.len()));
    for (position, owner) in owners.enumerate() {
        let mut damaged = bytes.clone();
        damaged[position] ^= 1 << (position % 8);
        let (output, said) = replayed(&damaged, text(0), Filter::default());
        assert_eq!(
            fired(&output),
            [">d =d >e =e =a", ">a >b =b >e =e =a", ">a >b =b >d =d"][owner],
            "at {position}"
        );
        assert!(
            said.contains(["3 events are missing", "4 events are missing", "cut short"][owner]),
            "at {position}: {said}"
        );
    }
}

#[test]
fn a_call_that_spans_a_missing_chunk_keeps_its_time_and_is_marked() {
    let bytes = three_chunks();
    let [first, second, third] = chunks(&bytes)[..] else { unreachable!() };
    for (kept, mark) in [([first, third], "(events lost)"), ([second, third], "dropped calls)")] {
        let (trees, _) = replayed(&kept.concat(), calls(), Filter::default());
        let root = trees.lines().find(|line| line.contains("p.C.a()")).unwrap();
        assert!(root.trim().starts_with("1200.009") && root.ends_with(mark), "{trees}");
    }
}

#[test]
fn a_thread_goes_on_after_another_jvm_has_ended() {
    let steps = steps("a b c1 & . c . .");
    let expected = (live(&steps, json(0), Filter::default()), String::new());
    assert_eq!(replayed(&record(&steps, None), json(0), Filter::default()), expected);
}

#[test]
fn a_limited_file_keeps_the_newest_calls_in_order() {
    let mut random = fastrand::Rng::with_seed(1);
    let calls = (0..30_000)
        .flat_map(|_| [Step::Enter(random.lowercase()), Step::Compute(random.u64(..100_000)), Step::Leave]);
    let steps = Vec::from_iter([Step::Enter('m')].into_iter().chain(calls).chain([Step::Leave]));
    let (bytes, whole) = (record(&steps, Some(MIN_MAX_BYTES)), live(&steps, json(0), Filter::default()));
    assert!((MIN_MAX_BYTES / 2..=MIN_MAX_BYTES).contains(&(bytes.len() as u64)));
    let (output, said) = replayed(&bytes, json(0), Filter::default());
    let newest =
        Vec::from_iter(output.split_inclusive('\n').skip_while(|line| line.contains("began_earlier")));
    assert!(output.contains("began_earlier") && newest.len() > 3000 && whole.ends_with(&newest.concat()));
    assert!(
        said.contains(&format!("and {} events, which --max-size dropped", 60_002 - newest.len())),
        "{said}"
    );
}

#[test]
fn a_limited_file_with_no_end_keeps_the_call_of_a_quiet_thread() {
    let mut random = fastrand::Rng::with_seed(1);
    let busy = (0..30_000).flat_map(|_| [Step::Enter('b'), Step::Idle(random.u64(..100_000)), Step::Leave]);
    let mut bytes = record(&Vec::from_iter(steps("t1 q t0").into_iter().chain(busy)), Some(MIN_MAX_BYTES));
    let headers = (0..bytes.len()).filter_map(|at| Some((Header::parse(&bytes[at..])?.sequence, at)));
    let (_, newest) = headers.max().unwrap();
    bytes[newest] = 0;
    let (trees, said) = replayed(&bytes, calls(), Filter::default());
    let [row] = Vec::from_iter(trees.lines().filter(|line| line.contains("p.C.q()")))[..] else {
        panic!("not one tree of the quiet thread: {said}")
    };
    assert!(row.contains("(still open) (began earlier") && row.contains("(CPU time known only"), "{row}");
    let elapsed_ms: f64 = row.split_whitespace().next().unwrap().parse().unwrap();
    assert!(said.contains(&format!("is cut short at {:.3}s", elapsed_ms / 1e3)), "{row}\n{said}");
}

#[test]
fn other_files_are_refused_by_name() {
    let refusal = |bytes: &[u8]| replayed(bytes, text(0), Filter::default()).1;
    let mut newer = three_chunks();
    let header = Header { version: 2, ..Header::parse(&newer).unwrap() };
    newer[..HEADER_BYTES].copy_from_slice(&header.to_bytes());
    assert!(refusal(&newer).contains("format version 2, and this jvmscope reads up to version 1"));
    assert!(refusal(b"FLR\0\0\x02").contains("but a Java Flight Recorder file"));
    assert!(refusal(b"     0 main(1):=> Hello.main").contains("but text"));
    assert!(refusal(&[0; 5000]).contains("not a jvmscope recording"));
    assert!(refusal(&[three_chunks(), sample("v1.jvms")].concat()).contains("bytes that are not part of it"));
}

#[test]
fn the_probes_that_a_recorded_group_lacks_are_named() {
    let renamed = rewritten(&record(&steps("a b . ."), None), |records| {
        let place = records.windows(12).position(|name| name == b"method_entry").unwrap();
        records[place] = b'x';
    });
    let (_, said) = replayed(&renamed, text(0), Filter::default());
    assert_eq!(said, "warning: hotspot.method_entry were not recorded, so none are shown");

    // A profile keeps only the probes that its timeline needs.
    let (_, said) = replayed(&sample("v1-profile.jvms"), text(0), Filter::default());
    assert!(said.contains("hotspot.monitor_notify") && !said.contains("contended_enter"), "{said}");
}

#[test]
fn records_of_later_releases_are_skipped() {
    let bytes = three_chunks();
    let extended =
        rewritten(&bytes, |records| records.extend([encoding::kind::LENGTH_PREFIXED, 3, 100, 1, 2]));
    assert_eq!(replayed(&extended, text(0), Filter::default()), replayed(&bytes, text(0), Filter::default()));
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn a_replay_gives_what_the_live_run_did(steps in any_steps(true)) {
        let bytes = record(&steps, None);
        for consumer in [|| json(0), calls, script] {
            let expected = (live(&steps, consumer(), Filter::default()), String::new());
            prop_assert_eq!(replayed(&bytes, consumer(), Filter::default()), expected);
        }
    }

    #[test]
    fn a_replay_selects_as_a_live_run_does(steps in any_steps(false)) {
        let filter = || Filter::new(&[], &["*::b".into()], &[], &["t0".into(), "t2".into()]);
        let copy = NamedTempFile::new().unwrap();
        replayed(&record(&steps, None), recorder(copy.path(), None), Filter::default());
        for consumer in [|| text(0), calls] {
            prop_assert_eq!(replayed(&fs::read(&copy).unwrap(), consumer(), filter()).0, live(&steps, consumer(), filter()));
        }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn nonsense_under_good_checksums_ends_in_output_or_a_message(changes: [(prop::sample::Index, u8); 3]) {
        let bytes = rewritten(&sample("v1.jvms"), |records| {
            for (place, byte) in changes {
                *place.get_mut(records) = byte;
            }
        });
        for consumer in [|| json(3), calls] {
            let (output, said) = replayed(&bytes, consumer(), Filter::default());
            prop_assert!(!output.is_empty() || !said.is_empty());
        }
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn nonsense_in_a_profile_ends_in_output_or_a_message(changes: [(prop::sample::Index, u8); 2]) {
        let bytes = rewritten(&sample("v1-profile.jvms"), |records| {
            for (place, byte) in changes {
                *place.get_mut(records) = byte;
            }
        });
        for output in [Output::Page, Output::View(View::Timeline), Output::View(View::Tree), Output::View(View::Disassembly)] {
            let (output, said) = replayed(&bytes, profile(output, Mode::Expert, None), Filter::default());
            prop_assert!(!output.is_empty() || !said.is_empty());
        }
    }
}

#[test]
fn a_chunk_that_unpacks_past_the_limit_is_damaged() {
    use std::io::Write;
    let good = record(&steps("a b c1 . ."), None);
    let first = chunks(&good)[0];
    let mut packer = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::copy(&mut flate2::read::DeflateDecoder::new(&first[HEADER_BYTES..]), &mut packer).unwrap();
    packer.write_all(&vec![0; chunk::MAX_BYTES]).unwrap();
    let body = packer.finish().unwrap();
    let (length, checksum) = (body.len() as u32, crc32fast::hash(&body));
    let header = Header { length, checksum, ..Header::parse(first).unwrap() };
    let (output, said) = replayed(&[header.to_bytes(), body].concat(), text(0), Filter::default());
    assert!(output.is_empty() && !said.is_empty(), "{said}");
}

fn catalog() -> &'static Catalog {
    static CATALOG: std::sync::LazyLock<Catalog> = std::sync::LazyLock::new(observer_script::catalog);
    &CATALOG
}
