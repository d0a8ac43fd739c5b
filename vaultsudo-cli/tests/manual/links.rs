//! Links between the pages.

use vaultsudo_tests::manual::{Page, checkout, pages};

#[test]
fn every_relative_link_and_anchor_resolves() {
    let wrong = ["[a](nowhere.md)", "[a](policy.md#nowhere)", "# Here\n[a](#there)", "![a](a.png)"];
    crate::check(&pages(), &wrong, |page| {
        let broken = links(page).filter(|(_, link)| !resolves(page, link));
        broken.map(|(line, link)| format!("{}: {link} leads nowhere", page.place(line))).collect()
    });
}

#[test]
fn the_readme_leads_to_every_page() {
    let readme = Page::read("README.md");
    let linked: Vec<_> = links(&readme).map(|(_, link)| link).collect();
    let paths = pages().into_iter().map(|page| page.path.display().to_string());
    let lost: Vec<_> =
        paths.filter(|it| it.starts_with("docs/") && !linked.contains(&&it[..])).collect();
    assert_eq!(lost, [""; 0]);
}

fn links(page: &Page) -> impl Iterator<Item = (usize, &str)> {
    let all = page.prose.iter().flat_map(|(number, line)| {
        let outside_code = line.split('`').step_by(2);
        let starts = outside_code.flat_map(|part| part.split("](").skip(1));
        starts.filter_map(|rest| Some((*number, rest.split_once(')')?.0)))
    });
    all.filter(|(_, link)| !link.contains(':'))
}

fn resolves(from: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    if file.is_empty() {
        return has_anchor(from, anchor);
    }
    let path = from.path.with_file_name(file);
    checkout().join(&path).exists() && (anchor.is_empty() || has_anchor(&Page::read(path), anchor))
}

/// By GitHub's rule.
fn has_anchor(page: &Page, anchor: &str) -> bool {
    let mut headings = page.prose.iter().filter(|(_, line)| line.starts_with('#'));
    headings.any(|(_, line)| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).eq(anchor.chars())
    })
}
