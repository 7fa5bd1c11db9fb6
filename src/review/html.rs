//! A review as one page that needs nothing else.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt::Write;

use super::groups::{Concern, Group};
use super::markup::escape;
use super::{Report, actor, changes, heading, local_time};
use crate::access::Citation;
use crate::history::view::Changes;
use crate::present;

/// Deeper directories are counted with the one above them.
const MOST_DEPTH: usize = 24;
/// The table has them all.
const MOST_ALARMS: usize = 8;

/// What matters most comes first: attempts on the guard and on secrets, and then what was changed.
pub fn page(report: &Report, mut history: Option<Changes>) -> String {
    let groups = report.groups.sorted();
    let summary: String =
        report.summary().iter().map(|(label, text)| format!("<dt>{label}</dt><dd>{}</dd>", escape(text))).collect();
    let rows: String = groups.iter().map(|group| row(report, group)).collect();
    let mut tree = Branch::default();
    groups.iter().filter(|group| group.calls.is_empty()).for_each(|group| tree.add(group));
    let [changed, diffs] =
        [changes::section, changes::diffs].map(|part| history.as_mut().map(part).unwrap_or_default());
    let parts = [summary, alarms(report, &groups), changed, rows, diffs, timeline(report), tree.children_html()];
    // The template is cut at its slots, so that no text can be taken for a later one.
    let mut filling = parts.iter().map(String::as_str).chain([""]);
    include_str!("page.html")
        .split("<!-- slot -->")
        .flat_map(|fixed| [fixed, filling.next().unwrap_or_default()])
        .collect()
}

fn alarms(report: &Report, groups: &[&Group]) -> String {
    let alarming = groups.iter().filter(|group| matches!(group.concern(), Concern::Guard | Concern::Secret));
    let item = |group: &&Group| {
        let (record, subject) = (&group.first, escape(report.subject(group)));
        let (who, verb) = (escape(actor(record)), present::words(record.kind).verb);
        format!("<li>{who} tried in vain to {verb} <span class=\"path\">{subject}</span></li>")
    };
    let items: String = alarming.take(MOST_ALARMS).map(item).collect();
    if items.is_empty() { items } else { format!("<ul class=\"alarms\">{items}</ul>") }
}

fn row(report: &Report, group: &Group) -> String {
    let record = &group.first;
    let optional = |text: Option<&str>| text.map(escape).unwrap_or_default();
    format!(
        "<tr class=\"{:?}\"><td><span class=\"tag\">{}</span></td><td class=\"count\">{}</td><td>{}</td><td class=\"path\">{}</td>\
         <td>{}<small>{}</small></td><td>{}<small>{}</small><small>{}</small></td></tr>\n",
        group.concern(),
        heading(group.concern()),
        group.count,
        present::words(record.kind).name,
        escape(report.subject(group)),
        escape(actor(record)),
        escape(present::layout::shorten(&record.process.command, 160)),
        present::fate(record),
        optional(record.rule.as_ref().map(Citation::as_str)),
        optional(record.reason.as_deref()),
    )
}

fn timeline(report: &Report) -> String {
    let buckets = report.groups.timeline();
    let (Some((first, _)), Some((last, _))) = (buckets.first(), buckets.last()) else {
        return "<p>Nothing was logged.</p>".into();
    };
    let peak =
        buckets.iter().map(|(_, totals)| totals.blocked.saturating_add(totals.allowed)).max().unwrap_or(1).max(1);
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

#[derive(Default)]
struct Branch<'a> {
    count: u64,
    children: BTreeMap<&'a OsStr, Branch<'a>>,
}

impl<'a> Branch<'a> {
    fn add(&mut self, group: &'a Group) {
        let mut branch = self;
        for name in group.only_path().unwrap_or(&group.directory).iter().take(MOST_DEPTH) {
            branch = branch.children.entry(name).or_default();
            branch.count += group.count;
        }
    }

    fn children_html(&self) -> String {
        let item = |(name, mut branch): (&&OsStr, &Self)| {
            let mut label = std::path::PathBuf::from(name);
            // A run of directories with nothing else in them is one line.
            while let Some((name, only)) =
                branch.children.first_key_value().filter(|(_, only)| only.count == branch.count)
            {
                label.push(name);
                branch = only;
            }
            let label = format!("<span class=\"path\">{}</span> <b>{}</b>", escape(label), branch.count);
            match branch.children.len() {
                0 => format!("<li>{label}</li>"),
                many => format!(
                    "<li><details{}><summary>{label}</summary>{}</details></li>",
                    if many <= 12 { " open" } else { "" },
                    branch.children_html()
                ),
            }
        };
        format!("<ul>{}</ul>", self.children.iter().map(item).collect::<String>())
    }
}
