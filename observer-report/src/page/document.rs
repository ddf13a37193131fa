//! Puts a page's markup, style, script and data into one file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, json};

/// The name of a folder of `page`, and the name and the text of each module in it.
type Folder = (&'static str, &'static [(&'static str, &'static str)]);

macro_rules! folder {
    ($folder:literal: $($name:literal),+ $(,)?) => {
        ($folder, &[$(($name, include_str!(concat!("../../page/", $folder, "/", $name, ".js")))),+])
    };
}

const UI: Folder = folder!("ui":
    "canvas", "dom", "flame_bar", "flames", "frames", "grid", "memo", "packed", "paint", "search",
    "shell", "syntax", "table", "url",
);
const MODEL: Folder = folder!("model":
    "bins", "data", "events", "frame_tree", "lanes", "origins", "places", "pools", "samples", "state",
    "sums", "tree",
);
const VIEWS: Folder = folder!("views":
    "calls", "columns", "controls", "details", "disassembly", "event_marks", "events", "flame",
    "flame_chart", "function_details", "functions", "heat_map", "lanes", "listing", "main",
    "overview", "sample_marks", "source", "stack_details", "strip", "threads", "time_axis",
    "timeline", "transforms", "tree",
);
const DIFF: Folder = folder!("diff": "data", "flame", "main");

pub fn report(data: &[u8]) -> String {
    assemble(include_str!("../../page/views/body.html"), &[UI, MODEL, VIEWS], "views/main.js", data)
}

pub fn diff(data: &[u8]) -> String {
    assemble(include_str!("../../page/diff/body.html"), &[UI, DIFF], "diff/main.js", data)
}

/// Each module becomes a `data:` URL, so the page makes no requests. Those have no relative paths, so an import map names them.
fn assemble(body: &str, folders: &[Folder], main: &str, data: &[u8]) -> String {
    let imports = Map::from_iter(folders.iter().flat_map(|(folder, modules)| {
        modules.iter().map(move |(name, text)| {
            let text =
                text.replace(" from \"./", &format!(" from \"{folder}/")).replace(" from \"../", " from \"");
            (
                format!("{folder}/{name}.js"),
                format!("data:text/javascript;base64,{}", STANDARD.encode(text)).into(),
            )
        })
    }));
    let scripts = format!(
        "<script id=\"data\" type=\"text/plain\">{}</script>\n<script type=\"importmap\">{}</script>\n<script type=\"module\">import \"{main}\";</script>",
        STANDARD.encode(data),
        json!({ "imports": imports }),
    );
    let style = concat!(include_str!("../../page/colours.css"), include_str!("../../page/style.css"));
    include_str!("../../page/index.html")
        .replace("/*STYLE*/", style)
        .replace("<!--BODY-->", body)
        .replace("<!--SCRIPTS-->", &scripts)
}
