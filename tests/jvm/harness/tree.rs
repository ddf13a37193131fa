//! A node of `calls --json`.

use serde_json::Value;

use super::Finished;

pub struct Tree(pub Value);

impl Tree {
    pub fn parse(line: &str) -> Tree {
        Tree(serde_json::from_str(line).unwrap())
    }

    /// Those of a run that lost nothing.
    #[track_caller]
    pub fn all(run: &Finished) -> Vec<Tree> {
        assert_eq!(run.summary().1, 0, "events were lost");
        run.stdout.lines().map(Tree::parse).collect()
    }

    #[track_caller]
    pub fn number(&self, key: &str) -> u64 {
        self.0[key].as_u64().unwrap_or_else(|| panic!("no {key} in {}", self.0))
    }

    fn children(&self) -> impl Iterator<Item = Tree> {
        self.0["children"].as_array().unwrap().iter().cloned().map(Tree)
    }

    #[track_caller]
    pub fn child(&self, method: &str) -> Tree {
        self.children()
            .find(|child| child.0["method"] == method)
            .unwrap_or_else(|| panic!("no {method} in {}", self.0))
    }

    pub fn waited_ns(&self, kind: &str) -> u64 {
        let waits = self.0["waits"].as_array().unwrap().iter().filter(|wait| wait["kind"] == kind);
        waits.map(|wait| wait["elapsed_ns"].as_u64().unwrap()).sum()
    }

    /// Such as `handle(parse*3 fetch)`.
    pub fn shape(&self) -> String {
        let mut shape = self.0["method"].as_str().unwrap().to_owned();
        shape.extend((self.number("count") > 1).then(|| format!("*{}", self.number("count"))));
        let children = Vec::from_iter(self.children().map(|child| child.shape()));
        shape.extend((!children.is_empty()).then(|| format!("({})", children.join(" "))));
        shape
    }
}
