//! A review as one self-contained HTML page.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Write;

use super::groups::{Concern, Group};
use super::markup::escape;
use super::{Overview, actor, changes, heading, local_time};
use crate::access::Citation;
use crate::history::view::Changes;
use crate::present;

/// How deep the tree of paths goes. Deeper directories are counted with the one above them.
const MAX_DEPTH: usize = 24;
/// How many attempts on the guard and on secrets are listed at the top. The table has them all.
const MAX_ALARMS: usize = 8;
/// A directory in the tree is expanded from the start if it has no more entries than this.
const MAX_EXPANDED: usize = 12;

/// The whole page. What matters most comes first: attempts on the guard and on secrets, and then what was changed.
pub fn page(overview: &Overview, history: Option<Changes>) -> String {
    let groups = overview.groups.sorted();
    let summary: String =
        overview.summary().iter().map(|(label, text)| format!("<dt>{label}</dt><dd>{}</dd>", escape(text))).collect();
    let rows: String = groups.iter().map(|group| row(overview, group)).collect();
    let mut tree = PathTree::default();
    for group in groups.iter().filter(|group| group.calls.is_empty()) {
        tree.add(group);
    }
    let mut changed = String::new();
    let mut diffs = String::new();
    if let Some(mut history) = history {
        changed = changes::table(&mut history);
        diffs = changes::diffs(&mut history);
    }
    fill_template(&[summary, alarms(overview, &groups), changed, rows, diffs, timeline(overview), tree.children_html()])
}

/// Puts `parts` into the template's slots, in order. The template is cut at its slots first, so that no text in a part
/// can be taken for a later slot.
fn fill_template(parts: &[String]) -> String {
    let mut page = String::new();
    for (index, fixed) in include_str!("page.html").split("<!-- slot -->").enumerate() {
        page += fixed;
        if let Some(part) = parts.get(index) {
            page += part;
        }
    }
    page
}

/// The list of attempts on the guard and on secrets. The text is empty if there were none.
fn alarms(overview: &Overview, groups: &[&Group]) -> String {
    let alarming = groups.iter().filter(|group| matches!(group.concern(), Concern::Guard | Concern::Secret));
    let item = |group: &&Group| {
        let who = escape(actor(&group.first));
        let verb = present::words(group.first.kind).verb;
        let subject = escape(overview.subject(group));
        format!("<li>{who} tried in vain to {verb} <span class=\"path\">{subject}</span></li>")
    };
    let items: String = alarming.take(MAX_ALARMS).map(item).collect();
    if items.is_empty() { items } else { format!("<ul class=\"alarms\">{items}</ul>") }
}

/// One row of the table of accesses.
fn row(overview: &Overview, group: &Group) -> String {
    let record = &group.first;
    let optional = |text: Option<&str>| text.map(escape).unwrap_or_default();
    format!(
        "<tr class=\"{:?}\"><td><span class=\"tag\">{}</span></td><td class=\"count\">{}</td><td>{}</td><td class=\"path\">{}</td>\
         <td>{}<small>{}</small></td><td>{}<small>{}</small><small>{}</small></td></tr>\n",
        group.concern(),
        heading(group.concern()),
        group.count,
        present::words(record.kind).name,
        escape(overview.subject(group)),
        escape(actor(record)),
        escape(present::layout::shorten(&record.process.command, 160)),
        present::outcome(record),
        optional(record.rule.as_ref().map(Citation::as_str)),
        optional(record.reason.as_deref()),
    )
}

/// A bar chart of the accesses over time.
fn timeline(overview: &Overview) -> String {
    let buckets = overview.groups.timeline();
    let (Some((first, _)), Some((last, _))) = (buckets.first(), buckets.last()) else {
        return "<p>Nothing was logged.</p>".into();
    };
    let peak =
        buckets.iter().map(|(_, totals)| totals.blocked.saturating_add(totals.allowed)).max().unwrap_or(1).max(1);
    // A bar is at least 3% high, so that a single access still shows.
    let height = |count: u64| if count == 0 { 0.0 } else { (count as f64 * 100.0 / peak as f64).max(3.0) };
    let mut html = "<div class=\"timeline\">".to_owned();
    for (time, totals) in &buckets {
        let _ = write!(
            html,
            "<div title=\"{}: {} blocked, {} approved\"><i class=\"Approved\" style=\"height:{:.0}%\"></i><i class=\"Blocked\" style=\"height:{:.0}%\"></i></div>",
            local_time(*time),
            totals.blocked,
            totals.allowed,
            height(totals.allowed),
            height(totals.blocked),
        );
    }
    html + &format!(
        "</div><p class=\"axis\"><span>{}</span><span>tallest bar: {peak}</span><span>{}</span></p>",
        local_time(*first),
        local_time(*last)
    )
}

/// A directory or a file in the tree of accessed paths.
#[derive(Default)]
struct PathTree<'a> {
    /// How many accesses were at or beneath this path.
    count: u64,
    children: BTreeMap<&'a OsStr, PathTree<'a>>,
}

impl<'a> PathTree<'a> {
    fn add(&mut self, group: &'a Group) {
        let mut node = self;
        for name in group.only_path().unwrap_or(&group.directory).iter().take(MAX_DEPTH) {
            node = node.children.entry(name).or_default();
            node.count += group.count;
        }
    }

    fn children_html(&self) -> String {
        let items: String = self.children.iter().map(|(name, child)| child.item_html(name)).collect();
        format!("<ul>{items}</ul>")
    }

    fn item_html(&self, name: &OsStr) -> String {
        let mut path = std::path::PathBuf::from(name);
        let mut node = self;
        // A run of directories with nothing else in them is one line.
        while let Some((name, child)) = node.children.first_key_value()
            && child.count == node.count
        {
            path.push(name);
            node = child;
        }
        let label = format!("<span class=\"path\">{}</span> <b>{}</b>", escape(path), node.count);
        if node.children.is_empty() {
            return format!("<li>{label}</li>");
        }
        let open = if node.children.len() <= MAX_EXPANDED { " open" } else { "" };
        format!("<li><details{open}><summary>{label}</summary>{}</details></li>", node.children_html())
    }
}
