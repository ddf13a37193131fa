//! Stacks as jvmscope gives them, and as `Witness.java` says they were.

use std::collections::HashMap;

use serde_json::Value;

use super::{Event, Finished};

#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// `method` is `java.lang.Thread.run`, say.
    Java {
        method: String,
        line: Option<i64>,
    },
    Native {
        method: String,
    },
    /// Any number of frames.
    Unknown,
}

impl Frame {
    /// From `Deep.main(Deep.java:17)`.
    pub fn parse(printed: &str) -> Frame {
        let (method, place) = printed.trim_end_matches(')').split_once('(').unwrap();
        let method = method.to_owned();
        match place {
            "Native Method" => Frame::Native { method },
            _ => Frame::Java { method, line: place.split_once(':').map(|(_, line)| line.parse().unwrap()) },
        }
    }

    fn from_json(frame: &Value) -> Frame {
        let text = |field: &str| frame[field].as_str().unwrap();
        let method = || format!("{}.{}", text("class").replace('/', "."), text("method"));
        match text("kind") {
            "unknown" => Frame::Unknown,
            "native" => Frame::Native { method: method() },
            _ => Frame::Java { method: method(), line: frame["line"].as_i64() },
        }
    }

    pub fn method(&self) -> &str {
        match self {
            Frame::Java { method, .. } | Frame::Native { method } => method,
            Frame::Unknown => "",
        }
    }

    /// Whether it is `truth`, or would be if it had a line.
    fn could_be(&self, truth: &Frame) -> bool {
        self == truth || matches!(self, Frame::Java { method, line: None } if method == truth.method())
    }
}

impl Event {
    #[track_caller]
    pub fn json_frames(&self) -> &[Value] {
        self.0["stack"].as_array().unwrap_or_else(|| panic!("no stack in {}", self.0))
    }

    #[track_caller]
    pub fn frames(&self) -> Vec<Frame> {
        self.json_frames().iter().map(Frame::from_json).collect()
    }
}

/// Whether `seen` says nothing false about `truth`. Unless it is `complete`, it may stop short.
pub fn is_consistent(seen: &[Frame], truth: &[Frame], complete: bool) -> bool {
    match seen {
        [] => truth.is_empty() || !complete,
        [Frame::Unknown, rest @ ..] => {
            (0..=truth.len()).any(|skipped| is_consistent(rest, &truth[skipped..], complete))
        }
        [frame, rest @ ..] => {
            truth.first().is_some_and(|first| frame.could_be(first))
                && is_consistent(rest, &truth[1..], complete)
        }
    }
}

/// The stacks of a fixture's `Throwable`s, by number, with each frame as Java prints it.
pub struct Testimony<'a>(HashMap<i64, Vec<&'a str>>);

impl<'a> Testimony<'a> {
    pub fn of(jvm: &'a Finished) -> Self {
        let numbered = |fact: &'a str| {
            let mut parts = fact.split('\t');
            (parts.next().unwrap().parse().unwrap(), parts.collect())
        };
        Testimony(jvm.facts("STACK").map(numbered).collect())
    }

    pub fn printed(&self, number: i64) -> &[&'a str] {
        &self.0[&number]
    }

    pub fn frames(&self, number: i64) -> Vec<Frame> {
        self.printed(number).iter().copied().map(Frame::parse).collect()
    }

    pub fn all(&self) -> Vec<Vec<Frame>> {
        self.0.keys().map(|number| self.frames(*number)).collect()
    }
}
