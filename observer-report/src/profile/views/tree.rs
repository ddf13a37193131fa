//! All stacks, merged from their roots.

use observer_events::output::json::{push_key, push_string};
use observer_events::output::numeric_table;
use rustc_hash::FxHashMap;

use super::{Scene, cost_fields, entry_fields};
use crate::calltree::{Tree, fold, heaviest_path, rows};

/// Text leaves out what has less than one part in this many of the time.
const SMALLEST_SHOWN: u64 = 1000;
const MAX_INDENT: usize = 128;

pub fn push(scene: &Scene<'_>, out: &mut Vec<u8>) {
    let (style, methods, mut tree) =
        (&scene.request.style, scene.projection.methods(), (scene.projection.tree(), Tree::TOP));
    let entries: FxHashMap<_, _> = methods.iter().zip(&scene.projection.entries).rev().collect();
    if style.fold_cycles {
        tree = fold(&tree.0, tree.1);
    }
    let mut rows = rows(&tree.0, tree.1, true);
    if let Some(measure) = style.path {
        rows = heaviest_path(&rows, measure);
    }
    if style.json {
        let mut open = 0;
        for row in &rows {
            if open > row.level {
                out.extend(b"]}".repeat(open - row.level));
                out.push(b',');
            }
            let start = out.len();
            match entries.get(&row.node.method) {
                Some(entry) => entry_fields(out, entry),
                None => push_string(out, "name", &row.node.method.name),
            }
            cost_fields(out, row.node.cost, Some(row.own));
            // In place of the first key's comma.
            out[start] = b'{';
            push_key(out, "children");
            out.push(b'[');
            open = row.level + 1;
        }
        return out.extend([b"]}".repeat(open), b"\n".into()].concat());
    }
    let all = rows.len();
    rows.retain(|row| scene.weight(row.node.cost) >= scene.weight(scene.total) / SMALLEST_SHOWN);
    let cells = rows.iter().map(|row| {
        let title = entries.get(&row.node.method).map_or(&*row.node.method.name, |entry| &entry.title);
        let cycle = if row.node.cycle().is_empty() { "" } else { " [cycle]" };
        [
            scene.cells(row.own, row.node.cost),
            vec![format!("{}{title}{cycle}", " ".repeat(row.level.min(MAX_INDENT)))],
        ]
        .concat()
    });
    out.extend(numeric_table(&[scene.titles(), vec!["function"]].concat(), cells).bytes());
    if rows.len() < all {
        out.extend(
            format!("{} frames with under 0.1% each are left out; --json has them all\n", all - rows.len())
                .bytes(),
        );
    }
}
