//! Maps the lines that Kotlin invents for inlined code back to the source, by a class's `SourceDebugExtension` (JSR 45).

use rustc_hash::FxHashMap;

/// A line number has 16 bits, and a class with more than a few hundred ranges is rare.
const MAX_RANGES: usize = 1 << 14;
const START: &[u8] = b"SMAP\n";
/// The first stratum says where the code was written, and the second where it was called.
const STRATA: [&str; 2] = ["Kotlin", "KotlinDebug"];

/// `count` lines of `file` from `input` on, each of which became `step` lines from `output` on.
struct LineRange {
    stratum: usize,
    is_own_file: bool,
    input: u32,
    count: u32,
    output: u32,
    step: u32,
}

pub struct SourceMap(Vec<LineRange>);

impl SourceMap {
    /// The attribute comes after the constants, which may hold a copy, and follows its length.
    pub fn of_class(class_file: &[u8]) -> Option<Self> {
        let (before, rest) = class_file.split_at(memchr::memmem::rfind(class_file, START)?);
        let text = rest.get(..u32::from_be_bytes(*before.last_chunk()?) as usize)?;
        Some(Self::parse(&String::from_utf8_lossy(text)))
    }

    fn parse(text: &str) -> Self {
        let (own_file, mut all) = (text.lines().nth(1), Vec::new());
        let (mut stratum, mut section, mut files, mut file) = (None, "", FxHashMap::default(), 0);
        for line in text.lines() {
            if let Some(name) = line.strip_prefix("*S ") {
                (stratum, files, file) =
                    (STRATA.iter().position(|known| *known == name), FxHashMap::default(), 0);
            } else if line.starts_with('*') {
                section = line;
            } else if section == "*F" {
                let entry = line.trim_start_matches("+ ").split_once(' ');
                files.extend(entry.and_then(|(id, name)| Some((id.parse::<u32>().ok()?, name))));
            } else if let (Some(stratum), "*L", Some([input, id, count, output, step])) =
                (stratum, section, numbers(line))
            {
                file = id.unwrap_or(file);
                all.extend(input.zip(output).map(|(input, output)| LineRange {
                    stratum,
                    is_own_file: files.get(&file).copied() == own_file,
                    input,
                    count: count.unwrap_or(1),
                    output,
                    step: step.unwrap_or(1).max(1),
                }));
            }
        }
        all.truncate(MAX_RANGES);
        Self(all)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    /// The line of the class's own file: the inlined one if it is there, and else the call. `None` if there is neither.
    pub fn own_line(&self, line: u32) -> Option<u32> {
        self.0.iter().filter(|lines| lines.is_own_file).find_map(|lines| {
            let position = Some(line.checked_sub(lines.output)? / lines.step)
                .filter(|position| *position < lines.count)?;
            // Older compilers give a call of several lines a count, where they mean a step.
            lines.input.checked_add(if lines.stratum == 0 { position } else { 0 })
        })
    }
}

/// Parses `input#file,count:output,step`.
fn numbers(line: &str) -> Option<[Option<u32>; 5]> {
    fn split(text: &str, mark: char) -> (&str, &str) {
        text.split_once(mark).unwrap_or((text, ""))
    }
    let (before, after) = line.split_once(':')?;
    let ((place, count), (output, step)) = (split(before, ','), split(after, ','));
    let (input, file) = split(place, '#');
    Some([input, file, count, output, step].map(|number| number.parse().ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAP: &str = "SMAP\nA.kt\nKotlin\n*S Kotlin\n*F\n+ 1 A.kt\nAKt\n+ 2 B.kt\nb/BKt\n*L\n1#1,19:1\n3#1,4:20\n\
        70#2,2:24\n80#2:26\n*S KotlinDebug\n*F\n+ 1 A.kt\nAKt\n*L\n11#1:20,4\n12#1,2:24\n*E\n";

    #[test]
    fn inlined_lines_of_this_file_are_kept_and_those_of_others_go_to_the_call() {
        let class =
            [b"\0\x05SMAP\nx", &(MAP.len() as u32).to_be_bytes()[..], MAP.as_bytes(), b"\0\x01"].concat();
        let map = SourceMap::of_class(&class).unwrap();
        let expected = [Some(10), Some(5), Some(12), Some(12), None, None];
        assert_eq!([10, 22, 24, 25, 26, 65_100].map(|line| map.own_line(line)), expected);
    }

    #[test]
    fn a_damaged_map_causes_no_panic() {
        for at in 0..MAP.len() {
            for damage in ["", "0", "4294967295", ",", "*"] {
                let map = SourceMap::parse(&[&MAP[..at], damage, &MAP[at + 1..]].concat());
                assert!([0, 22, u32::MAX].iter().filter_map(|line| map.own_line(*line)).count() <= 3);
            }
        }
    }
}
